"""The record: every call of a case, at both ends and in order, with its result and its checks."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from conformance.calls.conditions import Condition
from conformance.calls.kinds import Call, call

# Ends the name of a failed check of bytes, if each wrong one is the inverse of the right one.
INVERTED = ".inverted"


class Check(NamedTuple):
    """In a log, its place for a result holds its subject: the result that it is about.

    Without a condition, all that is known is that its subjects decided it, or with none, that the
    calls before it did.
    """

    name: str
    condition: Condition | Completed | None = None


class Completed(NamedTuple):
    """Of a list of completions: it is for these requests of this QP, in order, with this status.

    That makes the checks NAME.status, NAME.wr_id, NAME.qp_num and NAME.count.
    """

    wr_ids: Sequence[int]
    qp_num: int
    status: int | None  # None: any but success


# What a case writes while it runs: each call or Check, with its result.
Log = list[tuple[Call, Any]]


@call("repeating")
class Repeat(NamedTuple):
    """Stands for rounds that were too many to keep: the steps up to EndRepeat are made so often."""

    times: int


@call("repeating")
class EndRepeat(NamedTuple):
    pass


class Step(NamedTuple):
    call: Call
    result: Any = None
    # The rule is broken unless each of these is met.
    must: tuple[Condition, ...] = ()
    # If one of these is met, the failure has not recurred, and later steps would mean nothing.
    clears: tuple[Condition, ...] = ()
    # Unless each of these is met, things went another way, and later steps would mean nothing.
    assumes: tuple[Condition, ...] = ()


class Record(NamedTuple):
    """The steps up to a failure. Only the check that failed is left, wherever it was made."""

    check: str  # its name; or "hang" or "crash", and then the last call never returned
    steps: tuple[Step, ...]
