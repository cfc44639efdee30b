"""The register of calls, and what can be said of one without knowing its type."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from enum import Enum
from typing import Any, NamedTuple, TypeVar

from conformance.calls.data import Handle

Call = tuple[Any, ...]
Type = TypeVar("Type", bound=type)


class Effect(Enum):
    CREATES = "makes the object that its first field names"
    DESTROYS = "ends the object that its first field names"
    OBSERVES = "is made for its result"
    ACTS = "does anything else"


class Kind(NamedTuple):
    verb: str  # as messages name it
    effect: Effect


KINDS: dict[type, Kind] = {}


def call(verb: str, effect: Effect = Effect.ACTS) -> Callable[[Type], Type]:
    """Makes a NamedTuple a call. Records are stored by field, so only ever add fields."""

    def register(kind: Type) -> Type:
        KINDS[kind] = Kind(verb, effect)
        return kind

    return register


def effect_of(made: Call) -> Effect:
    return KINDS[type(made)].effect


def handles_in(value: object) -> Iterator[Handle]:
    """In the order of the fields. The first that exists already says at which end a call runs."""
    if isinstance(value, str):
        if value.endswith("]"):
            yield value
    elif isinstance(value, (tuple, list, dict)):
        for part in value.values() if isinstance(value, dict) else value:
            yield from handles_in(part)
