"""A model of CQ arming that admits every legal behaviour.

It keeps two bounds. From below: once an arm has been followed by a completion that it covers, an
event must be fetched. Either the arm took effect, or it was ignored because an earlier event was
still unfetched, as on Mellanox adapters; an event comes both ways. From above: each event uses up
an arm that something could have triggered. That may be a completion that was already queued, or
one that was polled just before its notification ran.
"""

from __future__ import annotations

import itertools
import random
from collections.abc import Iterator, Sequence
from typing import NamedTuple

ARM, ARM_SOLICITED = "arm", "arm-solicited"
COMPLETE, COMPLETE_SOLICITED, FAIL = "complete", "complete-solicited", "fail"
POLL, FETCH = "poll", "fetch"
ARMS = (ARM, ARM_SOLICITED)
COMPLETIONS = (COMPLETE, COMPLETE_SOLICITED, FAIL)
STEPS = (*ARMS, *COMPLETIONS, POLL, FETCH)


class Breach(NamedTuple):
    rule: str
    expected: str
    seen: str

    @property
    def check(self) -> str:
        if self.expected.startswith(("an event", "no ")):
            return "event.missing" if self.expected == "an event" else "event.unexpected"
        return "completion.count" if self.rule == "cq.poll-once" else "event.before-entry"


class Model:
    """Follows one CQ from its creation. `upgrades`: whether mixed arms add up to arm-for-any."""

    def __init__(self, upgrades: bool) -> None:
        self._upgrades = upgrades
        self.queued = 0  # completions that have been caused and not polled
        self.owed: str | None = None  # the rule under which an event must come
        self._live: set[str] = set()  # the arms since the last event
        self._dormant: list[str] = []  # arms that nothing can have triggered yet
        self._triggerable = 0
        self._last: str | None = None
        self._ever_polled = self._entry_due = False

    def arm(self, kind: str) -> None:
        self._live.add(kind)
        if kind == ARM_SOLICITED and self.owed == "cq.armed-fires" and not self._upgrades:
            self.owed = None  # the completion may still be on its way, and then meets this arm
        trailing = self._last is not None and (kind == ARM or self._last != COMPLETE)
        if self.queued or trailing:
            self._triggerable += 1
        else:
            self._dormant.append(kind)

    def complete(self, kind: str) -> None:
        self.queued += 1
        self._last = kind
        still = [arm for arm in self._dormant if arm == ARM_SOLICITED and kind == COMPLETE]
        self._triggerable += len(self._dormant) - len(still)
        self._dormant = still
        self.owed = self.owed or self._rule_for(kind)

    def fetched(self) -> Breach | None:
        """An event was fetched."""
        self.owed = None
        self._live.clear()
        if self._triggerable:
            self._triggerable -= 1
            self._entry_due = not self._ever_polled
            return None
        if not self._dormant:
            return Breach("cq.one-shot", "no more events than arms", "there was one more")
        self._dormant.pop()
        if self._last is None:
            return Breach("cq.entry-before-event", "no event before a completion", "one came")
        return Breach("cq.unsolicited-is-silent", "no event for a solicited-only arm", "one came")

    def nothing_fetched(self) -> Breach | None:
        """No event came, even after a generous wait if one was owed."""
        rule, self.owed = self.owed, None
        if rule is None:
            return None
        self._live.clear()
        return Breach(rule, "an event", "none came")

    def polled(self, at_once: int, in_all: int) -> Breach | None:
        """The CQ was drained: so many entries at the first poll, and so many in the end."""
        due, entry_due = self.queued, self._entry_due
        self.queued, self._entry_due = 0, False
        self._ever_polled |= due > 0
        if in_all != due:
            return Breach("cq.poll-once", f"{due} completions", f"{in_all} were polled")
        if entry_due and not at_once:
            return Breach("cq.entry-before-event", "an entry after the event", "the CQ was empty")
        return None

    def _rule_for(self, completion: str) -> str | None:
        if self._live == {ARM}:
            return "cq.armed-fires"
        if not self._live:
            return None
        if ARM in self._live and self._upgrades:
            return "cq.arm-upgrade"
        solicited = {COMPLETE_SOLICITED: "cq.solicited-fires", FAIL: "cq.error-is-solicited"}
        return solicited.get(completion)


def short_sequences(longest: int) -> Iterator[tuple[str, ...]]:
    """All sequences up to this length, shortest first, but for those that repeat a shorter one.

    Every sequence is followed by a last fetch and poll, so none ends in one. Nothing is learnt
    either from a poll with nothing queued, or from a fetch before any arm or right after a fetch.
    Beyond three steps, only a completion at the end can show what the steps before it did.
    """
    for length in range(1, longest + 1):
        for steps in itertools.product(STEPS, repeat=length):
            if steps[-1] in (
                COMPLETIONS if length > 3 else (*ARMS, *COMPLETIONS)
            ) and _every_step_counts(steps):
                yield steps


def _every_step_counts(steps: Sequence[str]) -> bool:
    queued = armed = False
    for previous, step in zip((None, *steps), steps):
        if (step == POLL and not queued) or (step == FETCH and (previous == FETCH or not armed)):
            return False
        armed |= step in ARMS
        queued = step != POLL and (queued or step in COMPLETIONS)
    return armed or len(steps) <= 2


# In each round one rule alone decides whether there is an event, so no other can stand in for it.
_ROUNDS = (
    (ARM, COMPLETE, FETCH, COMPLETE, FETCH),
    (ARM, COMPLETE_SOLICITED, FETCH),
    (ARM, FAIL, FETCH),
    (COMPLETE, ARM, COMPLETE, FETCH),
    (ARM_SOLICITED, COMPLETE_SOLICITED, FETCH),
    (ARM_SOLICITED, FAIL, FETCH),
    (COMPLETE, POLL, ARM_SOLICITED, COMPLETE, FETCH, COMPLETE_SOLICITED, FETCH),
)
_BETWEEN_ROUNDS = ((), (POLL,), (COMPLETE,), *((each, FETCH, POLL) for each in COMPLETIONS))


def long_sequence(source: random.Random, length: int) -> tuple[str, ...]:
    """Every orderly round, which keeps both bounds tight, and then a disorderly tail."""
    steps = [ARM, FETCH, COMPLETE, FETCH, POLL]  # only a new CQ shows an event ahead of its entry
    while len(steps) < length // 2:
        for each in source.sample(_ROUNDS, len(_ROUNDS)):
            steps += (*each, *source.choice(_BETWEEN_ROUNDS))
    # These come late, because two arms for one event loosen the upper bound for good.
    for arms in source.sample((ARMS, ARMS[::-1]), 2):
        steps += (POLL, *arms, COMPLETE, FETCH)
    return (*steps, *source.choices(STEPS, (3, 3, 3, 2, 1, 2, 4), k=length // 3))
