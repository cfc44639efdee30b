"""The functions of C source in Linux's style, and which of them call which."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from fnmatch import fnmatchcase

from conformance.outcome import SetupError

_NOT_CODE = re.compile(r"""/\*.*?\*/|//[^\n]*|"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'""", re.DOTALL)
_FUNCTION = re.compile(
    r"(?P<name>\w+)\s*\((?:[^;{}()]|\([^;{}()]*\))*\)\s*\n\{"
    # A block under #ifdef may have its braces in the first column too.
    r"(?P<body>.*?)^\}(?!\n#endif\n\t)",
    re.DOTALL | re.MULTILINE,
)
_MACRO = re.compile(r"^#\s*define\s+(?P<name>\w+)\((?P<body>(?:\\\n|.)*)", re.MULTILINE)
_CALL = re.compile(r"(?<![\w.])(?<!->)(\w+)\s*\(")


@dataclass(frozen=True)
class Function:
    """Or a macro, which has no lines of its own but passes calls on."""

    file: str
    name: str
    lines: range
    calls: frozenset[str]


def functions_in(file: str, text: str) -> Iterator[Function]:
    code = _NOT_CODE.sub(lambda found: " " + "\n" * found[0].count("\n"), text)
    for found in _MACRO.finditer(code):
        yield Function(file, found["name"], range(0), frozenset(_CALL.findall(found["body"])))
    code = _MACRO.sub(lambda found: "\n" * found[0].count("\n"), code)
    for found in _FUNCTION.finditer(code):
        first, last = (code.count("\n", 0, at) + 1 for at in found.span())
        calls = frozenset(_CALL.findall(found["body"]))
        yield Function(file, found["name"], range(first, last + 1), calls)


def reached_from(patterns: Collection[str], functions: Collection[Function]) -> set[Function]:
    """The functions with these names, and all that they call, however indirectly."""
    named: Mapping[str, list[Function]] = defaultdict(list)
    for function in functions:
        named[function.name].append(function)
    waiting = []
    for pattern in patterns:
        matching = [function for function in functions if fnmatchcase(function.name, pattern)]
        if not matching:
            raise SetupError(f"No function is named {pattern}. Correct tests/coverage/scope.toml.")
        waiting += matching
    reached = set()
    while waiting:
        if (caller := waiting.pop()) not in reached:
            reached.add(caller)
            for name in caller.calls:
                # A static function hides others of its name.
                waiting += [each for each in named[name] if each.file == caller.file] or named[name]
    return reached
