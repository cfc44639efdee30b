"""Limits on what is handed to the parsers of TOML and regular expressions.

Both recurse on nesting, and a dotted key costs the square of its length in memory.
"""

from __future__ import annotations

import re
from itertools import accumulate

DEEPEST_TOML = 16
LONGEST_WORD = 1000
DEEPEST_GROUPS = 100

# Every closing mark is optional, so that an open one is not tried again at each later place.
_TEXT_OR_COMMENT = re.compile(
    r'"""(?:[^"\\]+|\\.|"(?!""))*"{0,5}'
    r"|'''(?:[^']+|'(?!''))*'{0,5}"
    r'|"(?:[^"\\\n]+|\\.)*"?'
    r"|'[^'\n]*'?|#[^\n]*",
    re.DOTALL,
)
_ESCAPE_OR_SET = re.compile(r"\\.|\[\^?\]?(?:[^\]\\]+|\\.)*\]?", re.DOTALL)


def excess_in_toml(text: str) -> str | None:
    """Which limit the text passes, if any."""
    bare = _TEXT_OR_COMMENT.sub("", text)
    if _depth(bare, "[{", "]}") > DEEPEST_TOML:
        return f"nests more than {DEEPEST_TOML} brackets"
    if re.search(rf"(?:\.[^.=,\n]*){{{DEEPEST_TOML}}}", bare):
        return f"has a key of more than {DEEPEST_TOML} dotted parts"
    if max(map(len, re.findall(r"\w+", bare)), default=0) > LONGEST_WORD:
        return f"has a key or a number of more than {LONGEST_WORD} characters"
    return None


def group_depth(expression: str) -> int:
    return _depth(_ESCAPE_OR_SET.sub("", expression), "(", ")")


def _depth(text: str, opening: str, closing: str) -> int:
    marks = re.findall(f"[{re.escape(opening + closing)}]", text)
    return max(accumulate(1 if mark in opening else -1 for mark in marks), default=0)
