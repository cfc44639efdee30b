"""Live progress: one line that is redrawn on a terminal, and a line now and then in a log."""

from __future__ import annotations

import contextlib
import os
import shutil
import sys
import time
from collections import Counter
from typing import TextIO

from conformance.render.text import printable, tally
from conformance.results.exploring import RULE, totals
from conformance.results.folder import WriteError
from conformance.results.model import CaseResult
from conformance.results.wording import count

REDRAW_SECONDS = 0.2
LOG_SECONDS = 15.0


def say(text: str, stream: TextIO | None = None, end: str = "\n") -> None:
    """Print, but never lose a run to a closed pipe, a full disk or a narrow encoding."""
    with contextlib.suppress(OSError):
        _write(text + end, stream or sys.stdout)


def emit(text: str, end: str = "\n", encoding: str | None = None) -> None:
    """Print what a command is run for. Only a reader that has seen enough excuses a failure."""
    try:
        _write(text + end, sys.stdout, encoding)
    except BrokenPipeError:
        pass
    except OSError as error:
        raise WriteError(f"Cannot write the output: {error.strerror}.") from None


def _write(text: str, stream: TextIO, encoding: str | None = None) -> None:
    try:
        if encoding:
            stream.buffer.write(text.encode(encoding))
        else:
            narrow = stream.encoding or "ascii"
            stream.write(text.encode(narrow, "backslashreplace").decode(narrow))
        stream.flush()
    except OSError:
        # Or Python would try again as it exits, and end with a status of its own.
        with contextlib.suppress(OSError), open(os.devnull, "w") as nowhere:
            os.dup2(nowhere.fileno(), stream.fileno())
        raise


def complain(message: str) -> None:
    say(f"rdma-conformance: {printable(message)}", sys.stderr)


class Progress:
    def __init__(self, label: str, total: int) -> None:
        self._label, self._total = printable(label), total
        self._redraws = sys.stdout.isatty() and os.environ.get("TERM", "dumb") != "dumb"
        self._counts: Counter[str] = Counter()
        self._announced: set[tuple[str, str]] = set()
        self._programs = 0
        self._began = self._shown = time.monotonic()

    def add(self, result: CaseResult) -> None:
        self._counts[result.verdict] += 1
        self._programs += totals([result])["explored"]["programs"]
        self.announce(result)
        now = time.monotonic()
        if now - self._shown >= (REDRAW_SECONDS if self._redraws else LOG_SECONDS):
            self._shown = now
            self._show(result, int(now - self._began))

    def announce(self, result: CaseResult) -> None:
        kind = (result.rule, result.verdict)
        if (result.surprise or result.verdict == "error") and kind not in self._announced:
            self._announced.add(kind)
            self.clear()
            say(f"  {self._label} {result.verdict}: {printable(result.id)}")

    def clear(self) -> None:
        if self._redraws:
            say("\r\x1b[K", end="")

    def _show(self, latest: CaseResult, seconds: int) -> None:
        place = f"{(sum(self._counts.values()) - 1) % self._total + 1}/{self._total}"
        if latest.round:
            place = f"round {latest.round}, {place}"
        if latest.rule == RULE:
            place = f"{place}, {count(self._programs, 'program')}"
        clock = f"{seconds // 60}:{seconds % 60:02}"
        line = f"  {self._label} {clock} {place}: {tally(self._counts)} [{latest.rule}]"
        if self._redraws:
            say(f"\r{line[: shutil.get_terminal_size().columns - 1]}\x1b[K", end="")
        else:
            say(line)
