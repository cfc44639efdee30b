"""Reading TOML as people save it, with errors that name the file, the entry and the cure."""

from __future__ import annotations

import codecs
import re
import sys
from collections.abc import Collection
from datetime import date
from pathlib import Path
from typing import Any, NoReturn

from conformance.config.errors import UsageError, suggest
from conformance.config.limits import excess_in_toml

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

FORMAT = 1
LARGEST_FILE = 4 << 20
_A_DAY = "a day, written as year-month-day"


def read_toml(path: Path) -> dict[str, Any]:
    try:
        with path.open("rb") as file:
            raw = file.read(LARGEST_FILE + 1)
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}. Name a TOML file.") from None
    if len(raw) > LARGEST_FILE:
        raise UsageError(f"{path} is larger than {LARGEST_FILE >> 20} MiB. Is it the right file?")
    wide = raw.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        text = raw.decode("utf-16" if wide else "utf-8-sig")
    except UnicodeDecodeError as error:
        line = raw.count(b"\n", 0, error.start) + 1
        raise UsageError(f"{path}, line {line}: not UTF-8 text. Save it as UTF-8.") from None
    text = re.sub(r"\r\n?", "\n", text)
    if excess := excess_in_toml(text):
        raise UsageError(f"{path} {excess}. Is it the right file?")
    try:
        return tomllib.loads(text)
    except ValueError as error:
        raise UsageError(f"{path} is not valid TOML: {error}. {_cure(text, error)}") from None


def _cure(text: str, error: Exception) -> str:
    place = re.search(r"at line (\d+)", str(error))
    line = text.split("\n")[int(place[1]) - 1 if place else -1]
    if re.search("[\u2018\u2019\u201c\u201d]", line):
        return "Replace the curly quotes with straight ones."
    if re.search("[\u00a0\u200b\ufeff]", line):
        return "Remove the invisible or no-break space."
    if re.match(r'\s*\[[^"]*:', line):
        return 'Put a name with a colon in quotes, as in [port."mlx5_0:1"].'
    if "\\" in line:
        return "Put text with backslashes in 'single quotes'."
    return 'Write key = value, once for each key, with text in "quotes".'


def normal_key(key: str) -> str:
    return re.sub(r"[-\s]+", "_", key.strip().lower())


class Table:
    """One TOML table, whose keys are read in any letter case and checked against a list."""

    def __init__(self, data: object, where: str, keys: Collection[str] | None) -> None:
        self.where = where
        self.values: dict[str, Any] = {}
        if not isinstance(data, dict):
            self.refuse(f"expected a table of key = value lines, not {data!r}.")
        for written, value in data.items():
            key = normal_key(written)
            if keys is not None and key not in keys:
                self.refuse(f"unknown key {written!r}. {suggest(key, keys)}")
            if key in self.values:
                self.refuse(f"{key} is given twice. Keep one.")
            self.values[key] = value

    def __contains__(self, key: str) -> bool:
        return key in self.values

    def refuse(self, problem: str) -> NoReturn:
        raise UsageError(f"{self.where}: {problem}")

    def _wrong(self, key: str, wanted: str) -> NoReturn:
        if key not in self.values:
            self.refuse(f"{key} is missing. Add it: it must be {wanted}.")
        self.refuse(f"{key} must be {wanted}, not {self.values[key]!r}.")

    def check_format(self) -> None:
        if "format" in self and self.integer("format", 1, 1 << 31) != FORMAT:
            self.refuse(f"this release reads only format {FORMAT}. Upgrade rdma-conformance.")

    def text(self, key: str) -> str:
        value = self.values.get(key)
        if not isinstance(value, str) or not value.strip() or "\0" in value:
            self._wrong(key, 'some text in "quotes"')
        return value.strip()

    def words(self, key: str) -> tuple[str, ...]:
        """One word or a list of them, in lower case. Empty if the key is absent."""
        if key not in self:
            return ()
        value = self.values[key]
        items = value if isinstance(value, list) else [value]
        words = tuple(str(item).strip().lower() for item in items)
        if not words or not all(words) or not all(isinstance(item, (str, int)) for item in items):
            self._wrong(key, 'some text in "quotes", or a list of such')
        return words

    def choices(self, key: str, allowed: Collection[str]) -> tuple[str, ...]:
        words = self.words(key)
        for word in words:
            if word not in allowed:
                self.refuse(f"{key} cannot be {word!r}. {suggest(word, allowed)}")
        return words

    def integer(self, key: str, low: int, high: int) -> int:
        value = self.values.get(key)
        if isinstance(value, str):
            value = parse_integer(value)
        if isinstance(value, bool) or not isinstance(value, int) or not low <= value <= high:
            self._wrong(key, f"a whole number from {low} to {high}")
        return value

    def number(self, key: str, low: float, high: float) -> float:
        value = self.values.get(key)
        if isinstance(value, str) and re.fullmatch(r"[0-9]+(\.[0-9]+)?", value.strip()):
            value = float(value)
        if isinstance(value, bool) or not isinstance(value, (int, float)):
            self._wrong(key, "a number")
        if not low <= value <= high:
            self._wrong(key, f"a number from {low:g} to {high:g}")
        return float(value)

    def day(self, key: str) -> date:
        """A TOML date, with or without quotes. Other orders of day and month are ambiguous."""
        found = re.match(
            r"([0-9]{4})[-/]([0-9]{1,2})[-/]([0-9]{1,2})(?![0-9])", str(self.values[key]).strip()
        )
        try:
            return date(*map(int, found.groups())) if found else self._wrong(key, _A_DAY)
        except ValueError:
            self._wrong(key, _A_DAY)

    def flag(self, key: str) -> bool:
        word = str(self.values.get(key, False)).strip().lower()
        if word not in ("true", "false"):
            self._wrong(key, "true or false")
        return word == "true"


def parse_integer(text: str) -> int | None:
    text = text.strip().lower()
    if not re.fullmatch(r"[-+]?[0-9]{1,30}|0x[0-9a-f]{1,30}", text):
        return None
    return int(text, 16 if text.startswith("0x") else 10)
