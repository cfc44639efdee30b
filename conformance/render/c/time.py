"""Waiting, taking the time, and repeating."""

from __future__ import annotations

from conformance.calls.record import EndRepeat, Repeat
from conformance.calls.time import ReadClock, Sleep, StartClock
from conformance.render.c.printers import Spelling, prints


@prints(Sleep)
def sleep(c: Spelling, call: Sleep) -> str:
    return f"usleep({round(call.seconds * 1e6)});"


@prints(StartClock)
def start_clock(c: Spelling, call: StartClock) -> str:
    return "clock_started = seconds_now();"


@prints(ReadClock)
def read_clock(c: Spelling, call: ReadClock) -> str:
    return "n = (long)((seconds_now() - clock_started) * 1e6)"


@prints(Repeat)
def repeat(c: Spelling, call: Repeat) -> str:
    return f"for (long lap = 0; lap < {call.times}; lap++) {{"


@prints(EndRepeat)
def end_repeat(c: Spelling, call: EndRepeat) -> str:
    return "}"
