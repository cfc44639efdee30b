"""Waiting, and taking the time."""

from __future__ import annotations

from typing import NamedTuple

from conformance.calls.kinds import Effect, call


@call("sleeping")
class Sleep(NamedTuple):
    seconds: float


@call("starting the clock")
class StartClock(NamedTuple):
    pass


@call("reading the clock", Effect.OBSERVES)
class ReadClock(NamedTuple):
    """Returns the microseconds since StartClock."""
