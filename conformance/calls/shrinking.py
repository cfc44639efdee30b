"""Making a record smaller, for as long as it still fails."""

from __future__ import annotations

from collections.abc import Callable

from conformance.calls import rounds
from conformance.calls.record import Record


def shrink(record: Record, fails: Callable[[Record], bool], has_time: Callable[[], bool]) -> Record:
    """Tries without all that can go, then without each half of it, and so on."""
    while True:
        smaller = _one_pass(record, fails, has_time)
        if len(smaller.steps) == len(record.steps):
            return record
        record = smaller


def _one_pass(
    record: Record, fails: Callable[[Record], bool], has_time: Callable[[], bool]
) -> Record:
    parts = [*map(set, rounds.bystanders(record.steps)), *map(set, rounds.rounds(record.steps))]
    best, dropped, pending = record, set[int](), [parts]
    while pending and has_time():
        if not (group := pending.pop(0)):
            continue
        trial = dropped.union(*group)
        candidate = record._replace(steps=rounds.without(record.steps, trial))
        if len(candidate.steps) == len(best.steps):
            continue
        if fails(candidate):
            best, dropped = candidate, trial
        elif len(group) > 1:
            pending += group[: len(group) // 2], group[len(group) // 2 :]
    return best
