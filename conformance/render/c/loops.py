"""Turning statements that repeat, but for their numbers, into loops."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

# A whole number outside a string, with the tag that `printers.tagged` gave it.
_NUMBER = re.compile(r'(?:<(\w+)>)?(?<![\w.\\"])(0x[0-9a-f]+(?:ull)?|\d+)(?![\w."])')
_LONGEST_BODY, _MOST_CANDIDATES = 600, 40
_NUMBERS_PER_LINE = 12


class _Line(NamedTuple):
    shape: str
    numbers: tuple[str, ...]
    meanings: tuple[str, ...]

    def text(self, numbers: Sequence[str]) -> str:
        return self.shape.format(*numbers)


def _parsed(statement: str) -> _Line:
    found = _NUMBER.findall(statement)
    shape = _NUMBER.sub("{}", statement.replace("{", "{{").replace("}", "}}"))
    return _Line(shape, tuple(number for _, number in found), tuple(tag for tag, _ in found))


def untagged(statement: str) -> str:
    return re.sub(r"<\w+>(?=[\d-])", "", statement)


class Folder:
    def __init__(self) -> None:
        self._names: Counter[str] = Counter()

    def fold(self, statements: Sequence[str], counters: str = "ij") -> list[str]:
        lines = [_parsed(each) for each in statements]
        numbers: dict[str, int] = {}
        # A brace is like no other line, so no loop takes in half a block.
        shapes = [
            numbers.setdefault(f"{at}" if s.endswith(("{", "}")) else line.shape, len(numbers))
            for at, (s, line) in enumerate(zip(statements, lines))
        ]
        folded, at = list[str](), 0
        while at < len(lines):
            length, times = _best_repeat(shapes, at) if counters else (0, 0)
            loop = self._loop(lines[at : at + length * times], length, counters) if times else None
            folded += loop or statements[at : at + 1]
            at += length * times if loop else 1
        return folded

    def _loop(self, lines: list[_Line], length: int, counters: str) -> list[str] | None:
        times, counter, names = len(lines) // length, counters[0], self._names.copy()
        tables: dict[tuple[int, ...], tuple[str, str]] = {}
        body = []
        for place, line in enumerate(lines[:length]):
            columns = zip(*(each.numbers for each in lines[place::length]))
            numbers = [self._column(*each, counter, tables) for each in zip(columns, line.meanings)]
            body.append(line.text(numbers))
        body = self.fold(body, counters[1:])
        cost = sum(1 + len(values) // _NUMBERS_PER_LINE for values in tables)
        if len(body) + cost + 3 >= len(lines):
            self._names = names
            return None
        head = f"for (long {counter} = 0; {counter} < {times}; {counter}++) {{"
        return [head, *(declaration for _, declaration in tables.values()), *body, "}"]

    def _column(
        self,
        texts: tuple[str, ...],
        meaning: str,
        counter: str,
        tables: dict[tuple[int, ...], tuple[str, str]],
    ) -> str:
        values = tuple(int(text.removesuffix("ull"), 0) for text in texts)
        tag, is_wide = f"<{meaning}>" * bool(meaning), texts[0].endswith("ull")
        if len(set(values)) == 1:
            return tag + texts[0]
        stride = values[1] - values[0]
        if not is_wide and all(b - a == stride for a, b in zip(values, values[1:])):
            step = f"{abs(stride)} * {counter}" if abs(stride) > 1 else counter
            if not values[0]:
                return step
            return f"({tag}{texts[0]} {'+' if stride > 0 else '-'} {step})"
        periods = (n for n in range(2, len(values) // 2 + 1) if values[n:] == values[:-n])
        period = next(periods, len(values))
        index = counter if period == len(values) else f"{counter} % {period}"
        values = values[:period]
        for known, (name, _) in tables.items():
            shifts = {ours - theirs for ours, theirs in zip(values, known)}
            if len(known) == period and len(shifts) == 1 and not (is_wide and shifts != {0}):
                shift = shifts.pop()
                moved = f"({name}[{index}] {'+' if shift > 0 else '-'} {abs(shift)})"
                return moved if shift else f"{name}[{index}]"
        self._names[meaning] += 1
        name = f"{meaning or 'value'}_{self._names[meaning]}"
        kind, listed = "uint64_t" if is_wide else "long", ", ".join(texts[:period])
        tables[values] = name, f"static const {kind} {name}[] = {{ {listed} }};"
        return f"{name}[{index}]"


def _best_repeat(shapes: list[int], at: int) -> tuple[int, int]:
    """The length and the count of the repetition from here that saves the most lines."""
    best, saved, end = (0, 0), 3, min(len(shapes), at + _LONGEST_BODY)
    starts = [other for other in range(at + 1, end) if shapes[other] == shapes[at]]
    for other in starts[:_MOST_CANDIDATES]:
        body, times = shapes[at:other], 1
        while shapes[at + times * len(body) : other + times * len(body)] == body:
            times += 1
        if (times - 1) * len(body) > saved and (times > 2 or len(body) > 30):
            best, saved = (len(body), times), (times - 1) * len(body)
    return best
