"""An inline buffer is overwritten within nanoseconds of the post."""

from __future__ import annotations

import pytest

from conformance.calls.data import MOST, OUTBOUND, Op
from conformance.harness.rig import Rig
from conformance.outcome import Unsupported
from conformance.race import races, sizes
from conformance.race.layout import ROUND
from conformance.race.sweep import Sweep
from conformance.suites.declare import APIS, QPS, rule


@rule("inline.reusable-on-return", qp=QPS, op=OUTBOUND, api=APIS)
@pytest.mark.rdma_exclusive
def test_overwritten_at_once(rig: Rig, qp: str, op: Op) -> None:
    local = (qp, op) != ("rc", Op.WRITE)  # that one can be read back from a peer
    pair, spare = (races.connect(rig, local, inline=MOST) for _ in range(2))
    race = races.race("overwrite", pair, sizes.inline(pair), op=op)
    control = races.race("overwrite", spare, sizes.inline(spare), op=op)

    sweep = Sweep(rig, weight=1 if qp == "rc" else 0.5)
    sweep.from_zero(race, control)

    sweep.conclude(
        "the buffer was overwritten before the send had completed",
        "an ordinary buffer arrived changed",
    )


@rule("inline.reusable-on-return", api=APIS)
@pytest.mark.rdma_exclusive
def test_long_stream_overwritten_at_once(rig: Rig) -> None:
    pair = races.connect(rig, inline=MOST)
    if pair.inline_limit < ROUND:
        raise Unsupported(f"The device grants fewer than {ROUND} bytes of inline data.")
    # The READs keep some devices from sending before the post returns.
    race = races.rounds(pair, ops=(*OUTBOUND, Op.READ), lengths=sizes.inline(pair), all_inline=True)

    sweep = Sweep(rig)
    sweep.steadily(race)

    sweep.conclude("a request of a stream was posted, and any inline buffer overwritten at once")
