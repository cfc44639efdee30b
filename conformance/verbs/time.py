"""Waiting, and taking the time."""

from __future__ import annotations

import time

from conformance.calls.time import ReadClock, Sleep, StartClock
from conformance.verbs.objects import Objects, performs


@performs(Sleep)
def sleep(objects: Objects, call: Sleep) -> None:
    time.sleep(call.seconds)


@performs(StartClock)
def start_clock(objects: Objects, call: StartClock) -> None:
    objects.clock_started = time.monotonic()


@performs(ReadClock)
def read_clock(objects: Objects, call: ReadClock) -> int:
    return round((time.monotonic() - objects.clock_started) * 1e6)
