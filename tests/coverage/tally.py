"""What the runs in a folder have reached of a provider, function by function."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from tests.seeded.faults import read_toml

from . import build
from .functions import Function, functions_in, reached_from
from .gcov import lines_run

DATA_PATH, QUEUES, REST = "data-path", "queues", "rest"


@dataclass(frozen=True)
class Reach:
    part: build.Part
    function: Function
    scope: str
    run: frozenset[int]
    left: frozenset[int]


def tally(provider: str, runs: Path) -> list[Reach]:
    return [each for part in build.parts(provider) for each in _of_part(part, runs / provider)]


def share(reaches: Iterable[Reach], *scopes: str) -> tuple[int, int]:
    """The lines that ran, and all lines."""
    chosen = [each for each in reaches if each.scope in scopes]
    run = sum(len(each.run) for each in chosen)
    return run, run + sum(len(each.left) for each in chosen)


def _of_part(part: build.Part, runs: Path) -> Iterator[Reach]:
    for run in runs.glob("*"):
        part.claim(run)
    dumps = [file.read_bytes() for file in runs.rglob(f"{part.name}.counters")]
    lines = lines_run(part.binary, sorted(part.folder.glob("*.gcno")), dumps, part.gcov)
    files = [file for file in part.folder.glob("*.[ch]") if file.name in lines or file.match("*.h")]
    functions = [each for file in sorted(files) for each in functions_in(file.name, source(file))]
    entries = read_toml(build.HERE / "scope.toml")[part.name]
    scopes = {name: reached_from(entries[name], functions) for name in (DATA_PATH, QUEUES)}
    for function in functions:
        ran = lines.get(function.file, {})
        if counted := frozenset(ran).intersection(function.lines):
            scope = next((name for name, members in scopes.items() if function in members), REST)
            run = frozenset(line for line in counted if ran[line])
            yield Reach(part, function, scope, run, counted - run)


def source(file: Path) -> str:
    return file.read_text(encoding="utf-8", errors="replace")
