"""Unified diffs, as git, quilt and diff -u write them."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass

_HUNK = re.compile(r"@@ -\d+(?:,(\d+))? \+\d+(?:,(\d+))? @@")
_GIT_HEADER = re.compile(
    r"(old|new|new file|deleted file) mode |(dis)?similarity index |index |(rename|copy) (from|to) "
)
# What may follow a hunk, though it begins as a changed line does.
_NO_CHANGE = re.compile(r"--+ ?$|--- |--\S")


class Damaged(ValueError):
    """Its message says where, and how."""


@dataclass(frozen=True)
class FileChange:
    old: str | None  # None: the file is new
    new: str | None  # None: it is deleted
    hunks: str
    moved: str = ""  # "rename" or "copy"


def parse_diff(text: str) -> list[FileChange]:
    """Whatever stands between the files' changes, such as a commit's message, is passed over."""
    return list(_changes(text.removesuffix("\n").split("\n")))


def _changes(lines: list[str]) -> Iterator[FileChange]:
    at = 0
    while at < len(lines):
        header: list[str] = []
        if lines[at].startswith("diff --git "):
            header, at = [lines[at]], at + 1
            while at < len(lines) and _GIT_HEADER.match(lines[at]):
                header, at = [*header, lines[at]], at + 1
        moves = dict(re.findall(r"^((?:rename|copy) \w+) (.*)", "\n".join(header), re.MULTILINE))
        moved = next(iter(moves), "").partition(" ")[0]
        if moved and "similarity index 100%" in header:
            yield FileChange(moves.get(f"{moved} from"), moves.get(f"{moved} to"), "", moved)
        elif [line[:4] for line in lines[at : at + 3]] == ["--- ", "+++ ", "@@ -"]:
            old, new = map(_path, lines[at : at + 2])
            hunks, at = _hunks(lines, at + 2)
            yield FileChange(old, new, hunks, moved)
        elif header and not any(line.startswith("old mode") for line in header):
            raise Damaged(f"`{header[0]}` has no lines of text after it")
        elif not header:
            if _HUNK.match(lines[at]):
                raise Damaged(f"the hunk `{lines[at]:.60}` belongs to no file")
            at += 1


def _path(line: str) -> str | None:
    name, _, date = line[4:].partition("\t")
    is_absent = name.strip() == "/dev/null" or date.startswith(("1970-01-01", "1969-12-31"))
    return None if is_absent else name.strip()


def _hunks(lines: list[str], at: int) -> tuple[str, int]:
    """patch(1) would drop the lines that a hunk has beyond its count, and still succeed."""
    kept = []
    while at < len(lines) and lines[at].startswith("@@ -"):
        head = lines[at]
        counts = _HUNK.match(head)
        if not counts:
            raise Damaged(f"`{head:.60}` is not the head of a hunk")
        old, new = (int(count or 1) for count in counts.groups())
        kept.append(head)
        at += 1
        while old > 0 or new > 0 or (at < len(lines) and lines[at].startswith("\\")):
            # Editors and mailers drop the space of an empty line.
            line = (lines[at] or " ") if at < len(lines) else "end"
            old, new = old - (line[0] in " -"), new - (line[0] in " +")
            if line[0] not in " +-\\" or min(old, new) < 0:
                raise Damaged(f"the hunk `{head:.60}` is cut short, or a line of it was wrapped")
            kept.append(line)
            at += 1
        rest = next((line for line in lines[at : at + 20] if line[:1] != " "), "")
        if rest.startswith(("+", "-")) and not _NO_CHANGE.match(rest):
            raise Damaged(f"the hunk `{head:.60}` has more lines than it says")
    return "".join(f"{line}\n" for line in kept), at
