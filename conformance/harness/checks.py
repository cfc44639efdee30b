"""Checks. Each has a stable name, goes into the record, and fails with one sentence.

Give them a call's result itself, not a copy: that is how a reproducer learns what to look at.
"""

from __future__ import annotations

import functools
import re
from collections.abc import Sequence
from typing import Any

from conformance.calls.conditions import Compare, Fails, GuardsIntact, Holds, is_met
from conformance.calls.data import Completion, Contents, Refusal, Status, WcOpcode, describe_errno
from conformance.calls.patterns import blank
from conformance.calls.record import INVERTED, Check, Completed
from conformance.harness.session import current
from conformance.outcome import Violation

_SOME, _NONE = Compare("count", ">=", 1), Compare("count", "<", 1)
_INTACT = GuardsIntact()


@functools.lru_cache(maxsize=512)
def name_of(text: str) -> str:
    """A check's name, or a part of one, from its words. Numbers are left out, since they vary."""
    words = re.findall(r"\b[a-z][a-z0-9_]*", text.lower().replace("'s", ""))
    return "-".join(word for word in words if word not in ("a", "an", "the"))


def violation(
    expected: str, seen: str, name: str = "", about: Sequence[object] | None = None, **evidence: Any
) -> Violation:
    """What `expect` raises."""
    subjects = None if about is None else list(about)
    return current().failed(Check(name or name_of(expected)), subjects, expected, seen, **evidence)


def expect(
    holds: object, expected: str, seen: str, name: str = "", about: Sequence[object] | None = None
) -> None:
    """For what no other check says. `about` lists the results that decide it.

    A reproducer can only look whether those turn out as they did; without them, whether all do.
    """
    if not holds:
        raise violation(expected, seen, name, about)
    current().passed(name, None, None)


def expect_equal(
    what: str, expected: object, seen: object, name: str = "", about: Sequence[object] | None = None
) -> None:
    if seen != expected:
        raise violation(*_unequal(what, expected, seen), name or name_of(what), about)
    current().passed(name, None, None)


def expect_that(result: Any, condition: Compare, expected: str, seen: str, name: str = "") -> None:
    """`result` is that of a call, or one of a poll's completions."""
    session, name = current(), name or name_of(expected)
    if not is_met(condition, result, session.known):
        raise session.failed(Check(name, condition), result, expected, seen)
    session.passed(name, condition, result)


def expect_some(result: object, expected: str, seen: str, name: str = "") -> None:
    """The call that waited for a completion, an event or a change got one."""
    expect_that(result, _SOME, expected, seen, name)


def expect_none(result: object, expected: str, seen: str, name: str = "") -> None:
    expect_that(result, _NONE, expected, seen, name)


def expect_refused(what: str, result: object, with_errno: bool = False) -> None:
    """`result` is that of `Caller.attempt`."""
    session, condition = current(), Fails(with_errno)
    name = "refusal.errno" if isinstance(result, Refusal) else "refusal.missing"
    if not is_met(condition, result, session.known):
        seen = (
            f"it gave {describe_errno(result.code)}"
            if isinstance(result, Refusal)
            else "it was not"
        )
        expected = f"{what} to be refused" + " with a positive errno" * with_errno
        raise session.failed(Check(name, condition), result, expected, seen)
    session.passed(name, condition, result)


def expect_field(
    what: str, result: Any, field: str, expected: int, name: str = "", mask: int | None = None
) -> None:
    """A field of a completion or of another result. `status` and `opcode` are shown by name."""
    name, seen = name or name_of(what), getattr(result, field)
    if mask is not None:
        seen &= mask
    condition = Compare(field, "==", int(expected), None, mask)
    if seen != expected:
        names = {"status": Status.describe, "opcode": WcOpcode.describe}.get(field, lambda v: v)
        words = _unequal(what, names(expected), names(seen))
        raise current().failed(Check(name, condition), result, *words)
    current().passed(name, condition, result)


def expect_opcode(what: str, expected: WcOpcode, seen: Completion) -> None:
    name = "receive.opcode" if expected >= WcOpcode.RECV else "send.opcode"
    expect_field(f"the opcode of the {what}", seen, "opcode", expected, name)


def expect_completions(
    what: str,
    seen: Sequence[Completion],
    wr_ids: Sequence[int],
    qp_num: int,
    status: Status | None = Status.SUCCESS,
) -> None:
    """These requests, in this order, with this status; with None, any status but success."""
    session, name, due = current(), name_of(what), Completed(wr_ids, qp_num, status)
    as_due = [completion[:3] for completion in seen] == [(n, status, qp_num) for n in wr_ids]
    if not as_due and (fault := _first_fault(what, seen, due)):
        aspect, expected, found = fault
        raise session.failed(Check(name, due), seen, expected, found, f".{aspect}")
    if wr_ids:
        session.passed(name, due, seen)


def _first_fault(what: str, seen: Sequence[Completion], due: Completed) -> Sequence[str] | None:
    wr_ids, qp_num, status = due
    for position, (completion, wr_id) in enumerate(zip(seen, wr_ids)):
        which = f"{what} {position + 1} of {len(wr_ids)}" if len(wr_ids) > 1 else f"the {what}"
        if completion.status == Status.SUCCESS if status is None else completion.status != status:
            ending = "an error" if status is None else Status.describe(status)
            found = f"its status was {Status.describe(completion.status)}"
            return "status", f"{which} to complete with {ending}", found
        if completion.wr_id != wr_id:
            return "wr_id", *_unequal(f"the wr_id of {which}", wr_id, completion.wr_id)
        if completion.qp_num != qp_num:
            return "qp_num", *_unequal(f"the qp_num of {which}", qp_num, completion.qp_num)
    if len(seen) == len(wr_ids):
        return None
    plural = "s" * (len(wr_ids) != 1)
    return "count", f"{len(wr_ids)} {what} completion{plural}", f"{len(seen) or 'none'} came"


def expect_contents(what: str, expected: bytes, seen: Contents, skip: int = 0) -> None:
    """Checks the bytes after the first `skip`, and the guard bytes around every entry."""
    expect_bytes(what, expected, seen, skip)
    expect_guards(what, seen)


def expect_bytes(what: str, expected: bytes, seen: Contents, skip: int = 0) -> None:
    name, condition = "bytes." + name_of(what), Holds(expected, skip)
    if seen.data.startswith(expected, skip):
        return current().passed(name, condition, seen)
    data = seen.data[skip : skip + len(expected)]
    wrong = [at for at, (ours, theirs) in enumerate(zip(expected, data)) if ours != theirs]
    first = wrong[0] if wrong else len(data)
    if not wrong:
        found = f"it held {len(data)} bytes"
    elif data == blank(len(data)):
        found = "nothing was written"
    else:
        found = f"{len(wrong)} differ, the first at offset {first}"
    # Cases change a buffer by inverting it, so this tells a late read from other corruption.
    is_inverted = len(wrong) > 1 and all(expected[at] ^ data[at] == 0xFF for at in wrong)
    raise current().failed(
        Check(name, condition),
        seen,
        f"{what} to hold the right {len(expected)} bytes",
        found,
        INVERTED * is_inverted,
        first_difference=first,
        expected_bytes=expected[first : first + 16].hex(" "),
        seen_bytes=data[first : first + 16].hex(" "),
    )


def expect_unlike(data: bytes, seen: Contents, offset: int, *words: str) -> None:
    """Memory does not hold these bytes there. `words`: what was expected and seen, and the name."""
    expected, found, name = words
    condition = Holds(data, offset, equal=False)
    if seen.data.startswith(data, offset):
        raise current().failed(Check(name, condition), seen, expected, found)
    current().passed(name, condition, seen)


def expect_guards(what: str, seen: Contents) -> None:
    name = "guards." + name_of(what)
    if seen.damage:
        expected = f"nothing outside {what} to change"
        raise current().failed(Check(name, _INTACT), seen, expected, seen.damage)
    current().passed(name, _INTACT, seen)


def _unequal(what: str, expected: object, seen: object) -> tuple[str, str]:
    return f"{what} to be {_shown(expected)}", f"it was {_shown(seen)}"


def _shown(value: object) -> str:
    return f"{value:#x}" if isinstance(value, int) and value > 1 << 24 else str(value)
