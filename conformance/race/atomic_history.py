"""Whether the atomics that contended for one word form a single serial history."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from conformance.outcome import Violation

_WORD = (1 << 64) - 1


class Step(NamedTuple):
    """What one atomic found in the word, and so what it left there."""

    old: int
    new: int


def add(operand: int, old: int) -> Step:
    return Step(old, (old + operand) & _WORD)


def swap(compare: int, value: int, old: int) -> Step:
    return Step(old, value if old == compare else old)


def check(initial: int, histories: Sequence[Sequence[Step]], final: int) -> int:
    """Takes each QP's atomics in posting order. The word must never take a value twice.

    Returns how often the word passed from one QP to another, which shows how much they contended.
    """
    changes: dict[int, tuple[int, int]] = {}
    for qp, history in enumerate(histories):
        for old, new in history:
            if old != new and old in changes:
                raise _broken(
                    f"Expected one atomic to change the word from {old:#x}, but two did, "
                    f"on QPs {changes[old][1]} and {qp}."
                )
            if old != new:
                changes[old] = new, qp
    value, rank, owners = initial, {initial: 0}, []
    while value in changes:
        value, qp = changes.pop(value)
        rank[value] = len(rank)
        owners.append(qp)
    for qp, history in enumerate(histories):
        _check_order(qp, history, rank)
    if final != value:
        raise _broken(f"Expected the word to end as {value:#x}, but it was {final:#x}.")
    return sum(one != other for one, other in zip(owners, owners[1:]))


def check_adds(initial: int, adds: Sequence[Sequence[tuple[int, int]]], final: int) -> int:
    """Like `check`, for each QP's (operand, old value) pairs."""
    return check(initial, [[add(*each) for each in history] for history in adds], final)


def overlaps(histories: Sequence[Sequence[Step]], lists: Sequence[Sequence[range]]) -> int:
    """How many atomics ran in the midst of a list of another QP, for a word that only grows.

    `lists` has each QP's positions that were posted by one call. Taking turns counts for nothing.
    """
    spans = [
        (qp, histories[qp][each[0]].old, histories[qp][each[-1]].old)
        for qp, of_qp in enumerate(lists)
        for each in of_qp
    ]
    return sum(
        any(other != qp and _within(step, first, last) for other, first, last in spans)
        for qp, history in enumerate(histories)
        for step in history
    )


def _within(step: Step, first: int, last: int) -> bool:
    """After an atomic that found `first`, and before one that found `last`."""
    return first < step.new and step.old < last


def _check_order(qp: int, history: Sequence[Step], rank: dict[int, int]) -> None:
    reached = 0
    for number, (old, new) in enumerate(history):
        if old not in rank:
            raise _broken(
                f"Expected atomic {number} of QP {qp} to return a value that the other atomics "
                f"explain, but it returned {old:#x}."
            )
        if rank[old] < reached:
            raise _broken(
                f"Expected atomic {number} of QP {qp} to see its predecessor's result or a later "
                f"one, but it returned the earlier {old:#x}."
            )
        reached = rank[new]


def _broken(sentence: str) -> Violation:
    return Violation(sentence).named("atomic.history")
