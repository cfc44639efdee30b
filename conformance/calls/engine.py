"""Handing queues to the native race engine, whose own calls are too fast to record."""

from __future__ import annotations

from typing import NamedTuple

from conformance.calls.data import Buffer, Handle, Route
from conformance.calls.kinds import call


class End(NamedTuple):
    """struct end of the engine's plan.h."""

    qp: Handle
    route: Route | None
    noise: Buffer
    sink: Buffer
    inbox: Buffer


@call("the race engine")
class RunRace(NamedTuple):
    """One run of trials. `race.driver` carries it out."""

    name: str
    initiator: End
    target: End
    scratch: Buffer
    word: Buffer
    sizes: tuple[int, ...]
    lanes: tuple[End, ...]
    plan: dict[str, int]  # the other fields of struct plan
