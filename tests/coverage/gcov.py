"""From the raw bytes of gcc's counters to the lines that ran, by way of gcov. For gcc 12 on."""

from __future__ import annotations

import json
import re
import shutil
import struct
import subprocess
import tempfile
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from conformance.outcome import SetupError

# Atomic, because gcov derives most counts from the others: a lost one shows as a line that ran.
FLAGS = ("-fprofile-arcs", "-ftest-coverage", "-fprofile-update=atomic", "-fprofile-info-section")

_FUNCTION, _ARC_COUNTS = 0x01000000, 0x01A10000
_COUNTER = 8

# By source file's name and line number, whether it ran.
Lines = dict[str, dict[int, bool]]


def counter_ranges(symbols: str) -> dict[tuple[str, str], range]:
    """By source file and function, its counters' bytes in their section. From `objdump -ht`."""
    starts = dict(re.findall(r"^ *\d+ (\S+) +\w{8} +(\w{16}) ", symbols, re.MULTILINE))
    ranges, file = {}, ""
    for address, section, size, name in re.findall(
        r"^(\w{16}) .{7} (\S+)\t(\w{16}) +(\S+)$", symbols, re.MULTILINE
    ):
        if section == "*ABS*":
            file = name
        elif name.startswith("__gcov0."):
            start = int(address, 16) - int(starts[section], 16)
            ranges[file, name.removeprefix("__gcov0.")] = range(start, start + int(size, 16))
    return ranges


def added(dumps: Sequence[bytes], size: int) -> bytes:
    """The sum of the first `size` bytes of each. What lies between counters is never read."""
    layout = struct.Struct(f"<{size // _COUNTER}Q")
    columns = zip(*(layout.unpack_from(dump) for dump in (bytes(size), *dumps)))
    return layout.pack(*(sum(column) % 2**64 for column in columns))


def _functions(notes: bytes) -> Iterator[tuple[str, bytes]]:
    """Each function of a .gcno file: its name, and its number and checksums."""
    (folder_size,) = struct.unpack_from("<I", notes, 16)
    at = 20 + folder_size + 4
    while at < len(notes):
        tag, size = struct.unpack_from("<II", notes, at)
        body, at = notes[at + 8 : at + 8 + size], at + 8 + size
        if tag == _FUNCTION:
            yield body[16:].partition(b"\0")[0].decode(), body[:12]


def _data_file(notes: bytes, counters: Mapping[str, bytes]) -> bytes:
    """The .gcda file that libgcov would have written."""
    parts = [b"adcg", notes[4:16]]
    for name, identity in _functions(notes):
        parts += [struct.pack("<II", _FUNCTION, len(identity)), identity]
        parts += [struct.pack("<II", _ARC_COUNTS, len(counters[name])), counters[name]]
    return b"".join(parts) + bytes(4)


def lines_run(
    binary: Path, notes: Sequence[Path], dumps: Sequence[bytes], gcov: Sequence[str] = ("gcov",)
) -> Lines:
    """`notes` are the binary's .gcno files, and each dump is the section of its counters."""
    ranges = counter_ranges(_output("objdump", "-ht", str(binary)))
    total = added(dumps, max(span.stop for span in ranges.values()))
    lines: Lines = defaultdict(dict)
    with tempfile.TemporaryDirectory() as scratch:
        for file in (file for file in notes if any(_functions(file.read_bytes()))):
            source = f"{file.name.partition('.')[0]}.c"
            counters = {
                function: total[span.start : span.stop]
                for (name, function), span in ranges.items()
                if name == source
            }
            copy = Path(shutil.copy(file, scratch))
            copy.with_suffix(".gcda").write_bytes(_data_file(file.read_bytes(), counters))
            report = json.loads(_output(*gcov, "--json-format", "--stdout", str(copy)))
            home = _folder_of(source, report["files"])
            for each in (each for each in report["files"] if Path(each["file"]).parent == home):
                known = lines[Path(each["file"]).name]
                for line in each["lines"]:
                    number = line["line_number"]
                    known[number] = known.get(number, False) or line["count"] > 0
    return dict(lines)


def _folder_of(source: str, files: Sequence[dict]) -> Path | None:
    paths = (Path(file["file"]) for file in files)
    return next((path.parent for path in paths if path.name == source), None)


def _output(*command: str) -> str:
    done = subprocess.run(command, capture_output=True, text=True)
    # gcov exits 0 after it has refused a data file.
    if done.returncode or done.stderr:
        raise SetupError(f"{command[-1]} could not be read: {done.stderr.strip()}")
    return done.stdout
