"""The figures and what is left, as the last part of docs/contributing/code-coverage.md."""

from __future__ import annotations

import json
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from fnmatch import fnmatchcase
from pathlib import Path

from tests.seeded.faults import read_toml

from .build import HERE
from .measure import SUITE, SUMMARY, THEIRS
from .tally import DATA_PATH, QUEUES, REST, Reach, share, source

PAGE = HERE.parents[1] / "docs/contributing/code-coverage.md"
MARK = "<!-- `python -m tests.coverage report --table` writes what follows. -->\n"
GOAL = 0.85
UNEXPLAINED = "not looked into"

_COLUMNS = {
    "data path": (DATA_PATH,),
    "with queues": (DATA_PATH, QUEUES),
    "all": (DATA_PATH, QUEUES, REST),
}

# By provider, and then by whose tests ran.
Tallies = Mapping[str, Mapping[str, Sequence[Reach]]]


def shortfalls(tallies: Tallies) -> Iterator[str]:
    for provider, by_tests in tallies.items():
        run, lines = share(by_tests[SUITE], DATA_PATH)
        if run < GOAL * lines:
            yield f"{provider}: the suite runs less than {GOAL:.0%} of the data path."
        ours, theirs = (share(by_tests[tests], DATA_PATH, QUEUES) for tests in (SUITE, THEIRS))
        if not theirs[0]:
            yield f"{provider}: rdma-core's tests were not measured."
        elif ours <= theirs:
            yield f"{provider}: the suite runs no more than rdma-core's tests."


def figures(tallies: Tallies) -> Iterator[str]:
    heads = (f"{name}: lines | suite | rdma-core" for name in _COLUMNS)
    yield f"| provider | {' | '.join(heads)} |"
    yield "|---|" + "--:|" * 3 * len(_COLUMNS)
    for provider, by_tests in tallies.items():
        cells = [provider]
        for scopes in _COLUMNS.values():
            (ours, lines), (theirs, _) = (share(by_tests[t], *scopes) for t in (SUITE, THEIRS))
            cells += [f"{lines:,}", _percent(ours, lines), _percent(theirs, lines)]
        yield f"| {' | '.join(cells)} |"


def _percent(part: int, whole: int) -> str:
    """Rounded down, so that a figure just short of the goal does not seem to meet it."""
    return f"{1000 * part // whole / 10}%"


def what_ran(out: Path) -> Iterator[str]:
    yield from ("| tests | on | outcomes |", "|---|---|---|")
    for tests, usual in (SUITE, "`standard`"), (THEIRS, "rdma-core's"):
        runs = [json.loads(file.read_text()) for file in out.glob(f"{tests}/*/*/{SUMMARY}")]
        for run in sorted(runs, key=lambda run: (run["arguments"], run["target"])):
            name = f"`{' '.join(run['arguments'])}`" if run["arguments"] else usual
            counts = ", ".join(f"{count:,} {name}" for name, count in run["counts"].items())
            yield f"| {name} | {run['target']} | {counts} |"


def left_by_function(reaches: Sequence[Reach]) -> Iterator[str]:
    reasons, groups = read_toml(HERE / "left.toml"), defaultdict(list)
    for each in (each for each in reaches if each.scope == DATA_PATH and each.left):
        fitting = (
            reason
            for reason, patterns in reasons.get(each.part.name, {}).items()
            if any(fnmatchcase(each.function.name, pattern) for pattern in patterns)
        )
        groups[each.part.name, next(fitting, UNEXPLAINED)].append(each)
    yield from ("| in | lines | mainly | functions |", "|---|--:|---|---|")
    for (part, reason), members in sorted(groups.items(), key=lambda g: (g[0][0], -_left(g[1]))):
        members.sort(key=lambda each: (-len(each.left), each.function.name))
        names = ", ".join(f"`{each.function.name}` {len(each.left)}" for each in members)
        yield f"| {part} | {_left(members)} | {reason} | {names} |"


def _left(reaches: Sequence[Reach]) -> int:
    return sum(len(each.left) for each in reaches)


def left_by_line(reaches: Sequence[Reach]) -> Iterator[str]:
    for each in (each for each in reaches if each.scope == DATA_PATH and each.left):
        text = source(each.part.folder / each.function.file).split("\n")
        lines = len(each.left) + len(each.run)
        yield f"{each.part.name}: {each.function.name}: {len(each.left)} of {lines}"
        for line in sorted(each.left):
            yield f"    {each.function.file}:{line}: {text[line - 1].strip()}"


def write(tallies: Tallies, out: Path) -> None:
    lines = [PAGE.read_text(encoding="utf-8").partition(MARK)[0] + MARK]
    lines += ["## Figures", "", *figures(tallies), "", *what_ran(out), ""]
    lines += ["## What is left of the data path", ""]
    lines += [*left_by_function([each for by in tallies.values() for each in by[SUITE]]), ""]
    PAGE.write_text("\n".join(lines), encoding="utf-8")
