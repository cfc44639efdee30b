"""Globs over rule and case ids, in any letter case."""

from __future__ import annotations

import re
from bisect import bisect_left
from collections.abc import Iterable
from fnmatch import fnmatchcase

_WILDCARD = re.compile(r"[*?\[]")


def matches(pattern: str, name: str) -> bool:
    """A pattern also matches what lies below it: `rule/case` stands for all rows of that case."""
    pattern, name = pattern.lower(), name.lower()
    return name == pattern or _fits(name, pattern) or _fits(name, f"{pattern}/*")


def _fits(name: str, glob: str) -> bool:
    if "?" in glob or "[" in glob:
        return fnmatchcase(name, glob)
    # Compiling thousands of globs is slow, and nearly all have only stars.
    first, *parts = glob.split("*")
    if not parts or not name.startswith(first):
        return name == glob
    place = len(first)
    for part in parts[:-1]:
        if (place := name.find(part, place)) < 0:
            return False
        place += len(part)
    return name.endswith(parts[-1], place)


def matching(pattern: str, names: Iterable[str]) -> list[str]:
    return [name for name in names if matches(pattern, name)]


class Index:
    """Finds what a glob matches among many names, without trying each."""

    def __init__(self, names: Iterable[tuple[int, str]]) -> None:
        """Takes each name with its place. A name may have several."""
        self._places: dict[str, list[int]] = {}
        for place, name in names:
            self._places.setdefault(name.lower(), []).append(place)
        self._names = sorted(self._places)
        self._found: dict[str, set[int]] = {}

    def find(self, patterns: Iterable[str]) -> set[int]:
        return set().union(*(self._find(pattern.lower()) for pattern in patterns))

    def _find(self, pattern: str) -> set[int]:
        if pattern not in self._found:
            start, *rest = _WILDCARD.split(pattern)
            first, last = (bisect_left(self._names, start + end) for end in ("", "\U0010ffff"))
            inner = "" if "[" in pattern else max(rest, key=len, default="")
            names = matching(pattern, [name for name in self._names[first:last] if inner in name])
            self._found[pattern] = {place for name in names for place in self._places[name]}
        return self._found[pattern]
