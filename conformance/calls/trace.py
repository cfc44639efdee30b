"""Calls that are written down before they are made, for a case that may never come back.

That is too slow for every case, so one that has hung or crashed is run again with it.
"""

from __future__ import annotations

import os
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from conformance.calls import judging, rounds, text
from conformance.calls.kinds import Call
from conformance.calls.patterns import Describer
from conformance.calls.record import Log, Record, Step

_open: list[int] = []


def file_name(case_id: str) -> str:
    return f"trace-{zlib.crc32(case_id.encode()):08x}.txt"


@contextmanager
def writing_to(path: Path | None, durably: bool = False) -> Iterator[None]:
    """If `durably`, each call is on the disk before it is made, and so outlasts the kernel."""
    if path:
        flags = os.O_WRONLY | os.O_CREAT | os.O_TRUNC | os.O_DSYNC * durably
        _open.append(os.open(path, flags, 0o644))
    try:
        yield
    finally:
        if path:
            os.close(_open.pop())


def traced(perform: Callable[[Any], Any], session: object) -> Callable[[Any], Any]:
    """The function itself, unless a trace is being written."""
    if not _open:
        return perform
    descriptor, describer = _open[-1], Describer()

    def perform_traced(call: Call) -> Any:
        os.write(descriptor, f"{id(session)} > {text.line_of(Step(call), describer)}\n".encode())
        result = perform(call)
        done = text.line_of(Step(call, judging.worth_keeping(call, result)), describer)
        os.write(descriptor, f"{id(session)} < {done}\n".encode())
        return result

    return perform_traced


def record_in(trace: str, verdict: str) -> Record | None:
    """Up to the call that never returned. None if all did. Raises `text.Unreadable`."""
    lines = [line.split(" ", 2) for line in trace.splitlines(keepends=True) if line[-1] == "\n"]
    if not lines or lines[-1][1:2] != [">"]:
        return None
    ours = [line[-1] for line in lines if line[:2] == [lines[-1][0], "<"]]
    steps = text.steps_in([*ours, lines[-1][-1]])
    # An earlier session may have had the same id, but each begins by opening the same context.
    first = max(at for at, step in enumerate(steps) if step.call == steps[0].call)
    log: Log = [(step.call, step.result) for step in steps[first:]]
    return judging.record_of(rounds.folded(log) if len(log) > rounds.MOST_STEPS else log, verdict)
