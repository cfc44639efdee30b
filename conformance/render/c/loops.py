"""Turning statements that repeat, but for their numbers, into loops."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import NamedTuple

# A whole number outside a string, with the tag that `printers.tagged` gave it.
_NUMBER = re.compile(r'(?:<(\w+)>)?(?<![\w.\\"])(0x[0-9a-f]+(?:ull)?|\d+)(?![\w."])')
_LONGEST_BODY, _MOST_CANDIDATES = 600, 40
_SHORT_BODY, _CHARACTERS_PER_LINE = 8, 90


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


def fold(
    statements: Sequence[str], counters: str = "ij", longest: int = _LONGEST_BODY
) -> list[str]:
    lines = [_parsed(each) for each in statements]
    numbers: dict[str, int] = {}
    # A brace is like no other line, so no loop takes in half a block.
    shapes = [
        numbers.setdefault(f"{at}" if s.endswith(("{", "}")) else line.shape, len(numbers))
        for at, (s, line) in enumerate(zip(statements, lines))
    ]
    folded, at = list[str](), 0
    while at < len(lines):
        length, times = _best_repeat(shapes, at, longest) if counters else (0, 0)
        end = at + max(1, length * times)
        choices = [list(statements[at:end])]
        if length > _SHORT_BODY:  # the shorter loops within it may do better by themselves
            choices = [fold(choices[0], counters, _SHORT_BODY)]
        if times:
            choices.append(_loop(lines[at:end], length, counters))
        folded += min(choices, key=_cost)
        at = end
    return folded


def _loop(lines: list[_Line], length: int, counters: str) -> list[str]:
    times, counter = len(lines) // length, counters[0]
    tables: dict[tuple[int, ...], tuple[str, str]] = {}
    body = []
    for place, line in enumerate(lines[:length]):
        columns = zip(*(each.numbers for each in lines[place::length]))
        numbers = [_column(*each, counter, tables) for each in zip(columns, line.meanings)]
        body.append(line.text(numbers))
    head = f"for (long {counter} = 0; {counter} < {times}; {counter}++) {{"
    declarations = [declaration for _, declaration in tables.values()]
    return [head, *declarations, *fold(body, counters[1:]), "}"]


def _column(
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
    stem = f"{meaning or 'value'}s" + "_within" * (counter != "i")
    number = 1 + sum(name.startswith(stem) for name, _ in tables.values())
    name = stem + f"_{number}" * (number > 1)
    kind, listed = "uint64_t" if is_wide else "long", ", ".join(texts[:period])
    tables[values] = name, f"static const {kind} {name}[] = {{ {listed} }};"
    return f"{name}[{index}]"


def _cost(statements: list[str]) -> int:
    """About as many lines as they will take."""
    return sum(1 + len(each) // _CHARACTERS_PER_LINE for each in statements)


def _best_repeat(shapes: list[int], at: int, longest: int) -> tuple[int, int]:
    """The length and the count of the repetition from here that saves the most lines."""
    best, saved, end = (0, 0), 3, min(len(shapes), at + longest + 1)
    starts = [other for other in range(at + 1, end) if shapes[other] == shapes[at]]
    for other in starts[:_MOST_CANDIDATES]:
        body, times = shapes[at:other], 1
        while shapes[at + times * len(body) : other + times * len(body)] == body:
            times += 1
        if (times - 1) * len(body) > saved and (times > 2 or len(body) > 30):
            best, saved = (len(body), times), (times - 1) * len(body)
    return best
