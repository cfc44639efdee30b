"""Making a program smaller and plainer, for as long as it fails in the same way.

Hypothesis would do this for a device that answered the same each time, and soon. Here a try may
take a whole timeout, and a race may not recur, which Hypothesis takes for an error in the test.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

from conformance.explore.program import Post, Program, Work

_KEPT = ("end", "works", "op", "qp")


def shrink(
    program: Program, fails: Callable[[Program], bool], has_time: Callable[[], bool]
) -> Program:
    tried = {program}

    def improves(candidate: Program) -> bool:
        nonlocal program
        if candidate in tried or not has_time():
            return False
        tried.add(candidate)
        if is_better := fails(candidate):
            program = candidate
        return is_better

    while True:
        before = program
        span = max(1, len(program.actions) // 2)
        while span:
            for start in reversed(range(0, len(program.actions), span)):
                actions = program.actions[:start] + program.actions[start + span :]
                improves(program._replace(actions=actions))
            span //= 2
        for reductions in _smaller, _plainer:
            while any(map(improves, reductions(program))):
                pass
        if program == before:
            return program


def _smaller(program: Program) -> Iterator[Program]:
    for number in reversed(range(len(program.connections))) if program.connections[1:] else ():
        yield _without_connection(program, number)
    for place, action in enumerate(program.actions):
        if isinstance(action, Post):
            for at in range(len(action.works)) if action.works[1:] else ():
                works = action.works[:at] + action.works[at + 1 :]
                yield _with_action(program, place, action._replace(works=works))
            for fewer in {"times": 1}, {"times": action.times // 2 or 1}, {"overflows": False}:
                yield _with_action(program, place, action._replace(**fewer))


def _plainer(program: Program) -> Iterator[Program]:
    for place, action in enumerate(program.actions):
        for at, work in enumerate(action.works) if isinstance(action, Post) else ():
            for plain in Work(), *_towards_defaults(work):
                works = (*action.works[:at], plain, *action.works[at + 1 :])  # type: ignore[union-attr]
                yield _with_action(program, place, action._replace(works=works))  # type: ignore[call-arg]
        for simpler in _towards_defaults(action):
            yield _with_action(program, place, simpler)
    for at, connection in enumerate(program.connections):
        for plain in _towards_defaults(connection):
            connections = (*program.connections[:at], plain, *program.connections[at + 1 :])
            yield program._replace(connections=connections)
    yield program._replace(events=False)


def _towards_defaults(value: Any) -> Iterator[Any]:
    """All fields at once, and then each by itself."""
    # Unlimited retries are the default, but not every device can be asked for them.
    skipped = (*_KEPT, "rnr_retry", "mw_type")
    changes = {
        name: default
        for name, default in value._field_defaults.items()
        if name not in skipped and getattr(value, name) != default
    }
    for change in [changes] * (len(changes) > 1) + [{name: changes[name]} for name in changes]:
        yield value._replace(**change)


def _with_action(program: Program, place: int, action: Any) -> Program:
    actions = (*program.actions[:place], action, *program.actions[place + 1 :])
    return program._replace(actions=actions)


def _without_connection(program: Program, number: int) -> Program:
    kept = [each for at, each in enumerate(program.connections) if at != number]
    connections = tuple(
        each._replace(beside=max(0, each.beside - (each.beside >= number))) for each in kept
    )
    actions = tuple(
        each._replace(end=each.end - 2 * (each.end // 2 > number))
        for each in program.actions
        if each.end // 2 != number
    )
    return program._replace(connections=connections, actions=actions)
