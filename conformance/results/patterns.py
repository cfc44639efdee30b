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
    if name == pattern:
        return True
    # Compiling a glob is slow, and most are a name or its beginning.
    stem = pattern.rstrip("*")
    if not _WILDCARD.search(stem):
        return name.startswith(stem if stem != pattern else f"{pattern}/")
    return fnmatchcase(name, pattern) or fnmatchcase(name, f"{pattern}/*")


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
