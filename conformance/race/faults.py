"""Putting what the engine found into one sentence."""

from __future__ import annotations

import ctypes
import errno
import os

from conformance.calls.data import SEND_INLINE, Op, Status
from conformance.outcome import Missed, SetupError, Violation
from conformance.race.layout import NO_OP, Fault, Tally

_SENTENCES = {
    Fault.REFUSED: "Expected {what} to succeed, but it returned {code}.",
    Fault.MISSING: "Expected {expected} {what} completion{s}, but {count} came.",
    Fault.STATUS: "Expected the {what} to complete with SUCCESS, but its status was {status}.",
    Fault.FIELD: "Expected {what} to be {expected:#x}, but it was {seen:#x}.",
    Fault.BYTES: (
        "Expected {what} to hold the right bytes, but {seen} differ, the first at offset "
        "{expected}."
    ),
    Fault.LATE: "Expected {what} to hold the right bytes at once, but some came only later.",
    Fault.TORN: "Expected {what} to change to {expected:#x} at once, but it was seen as {seen:#x}.",
    Fault.UNSEEN: "Expected {what}, but the time ran out.",
    Fault.NO_EVENT: "Expected an event for a completion that was added {what}, but none came.",
    Fault.NO_ENTRY: "Expected a completion once its event was fetched, but the CQ was empty.",
    Fault.EXTRA_EVENT: "Expected no event once every arm had had its own, but another came.",
    Fault.STRANGER: (
        "Expected each completion to match a pending request, but one had {what} {seen:#x}."
    ),
    Fault.TWICE: "Expected each {what} to complete once, but number {seen} completed again.",
    Fault.ORDER: "Expected each {what} to keep its place, but number {seen} overtook {expected}.",
}


class Unseen(Violation):
    """A change to memory never showed."""


def problem_of(tally: Tally) -> Exception | None:
    if not tally.fault:
        return None
    fault, what = Fault(tally.fault), ctypes.string_at(tally.what).decode()
    if fault is Fault.LOST:
        return Missed("Unreliable messages kept being lost.")
    code = ctypes.c_int64(tally.seen).value
    if fault is Fault.SYSTEM:
        return SetupError(f"The race could not {what} ({os.strerror(code)}). Raise `ulimit -u`.")
    name = errno.errorcode.get(abs(code))
    sentence = _SENTENCES[fault].format(
        what=what,
        expected=tally.expected,
        seen=tally.seen,
        s="s" * (tally.expected != 1),
        count=tally.seen or "none",
        code=f"{code} ({'-' * (code < 0)}{name})" if name else code,
        status=Status.describe(tally.seen),
    )
    kind = Unseen if fault is Fault.UNSEEN else Violation
    name = "race." + fault.name.lower().replace("_", "-")
    if tally.op == NO_OP:
        return kind(sentence).named(name)
    inline = " inline" * bool(tally.flags & SEND_INLINE)
    request = f"{tally.size}-byte{inline} {Op(tally.op).name}"
    sentence += f" The request: {request}."
    return kind(sentence, request=request, send_flags=tally.flags).named(name)
