"""One attempt at a case: how long it waits, how much it does, and what it notes down."""

from __future__ import annotations

import random
from typing import Any

from conformance.harness import probes
from conformance.harness.scope import Scope
from conformance.outcome import Unsupported


class Trial(Scope):
    spoilt = 0  # earlier attempts of this case that showed nothing

    @property
    def settle_time(self) -> float:
        """How long to wait for something that must not happen."""
        return 3 * probes.latency(self)

    @property
    def async_settle_time(self) -> float:
        """The same for flushes and asynchronous events, which take an adapter's slow path.

        A Mellanox adapter's flush can take over 20 ms.
        """
        return max(0.06, 2 * self.settle_time)

    # The names that the first release gave to the four waits.
    patience = property(lambda self: self.timeout)
    moment = property(lambda self: self.short_timeout)
    quiet, lull = settle_time, async_settle_time

    @property
    def may_lose(self) -> bool:
        return self.row.get("qp") in ("uc", "ud")

    def count(self, quick: int, standard: int) -> int:
        """How many rounds a case makes in this profile."""
        return quick if self.setting.profile == "quick" else standard

    def rounds(self, quick: int, standard: int = 0) -> range:
        """Like `count`, but halved for each attempt that a lost message has spoilt."""
        halvings = self.spoilt if self.may_lose else 0
        return range(max(1, self.count(quick, standard or quick) >> halvings))

    def new_group(self) -> int:
        """The number of a multicast group. Not seeded: runs side by side must not share one."""
        high, low = (random.SystemRandom().randrange(1, 255) for _ in range(2))
        return high << 8 | low

    def observe(self, value: str, **measurements: Any) -> None:
        self.record.observed = value
        self.record.measurements.update(measurements)

    def observe_only(self) -> None:
        """For the part of a binding rule on which devices legally differ."""
        self.record.binding = False

    def control(self, evidence: str) -> None:
        if evidence not in self.record.controls:
            self.record.controls.append(evidence)

    def require_shared_memory(self) -> None:
        if self.there.link is not None:
            raise Unsupported(
                "This case needs both ends in one process, so it runs without a peer."
            )
