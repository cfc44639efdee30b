"""Reading a journal back, however its run ended."""

from __future__ import annotations

import json
import re
import stat
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, Any

from conformance.results.checking import LARGEST_FILE, case_from
from conformance.results.data import plain
from conformance.results.exploring import names_findings
from conformance.results.folder import JOURNAL, OUT_OF_ROOM, FolderError
from conformance.results.model import FAILURES, FORMAT, CaseResult, in_rounds, merge_rounds

LONGEST_LINE = 32 << 20
MOST_BAD_LINES = 1000
_RESULT_LINE = b'{"event": "result"'
_FAILURE_LINE = re.compile(
    rb'.*?"id": "([^"]+)", "rule": "[^"]*", "verdict": "(?:%s)' % "|".join(FAILURES).encode()
)
_AFRESH = "run again with a new --out"


class Verdicts(dict[str, CaseResult]):
    """Each case's result, with a soak's rounds merged."""

    def __init__(self) -> None:
        super().__init__()
        # Each case's latest round, and what stood before it, so that it can be withdrawn.
        self.latest: dict[str, tuple[CaseResult, CaseResult | None]] = {}

    def add(self, result: CaseResult) -> None:
        earlier = None if result.round is None else self.get(result.id)
        self.latest[result.id] = result, earlier
        self[result.id] = result if result.round is None else merge_rounds(earlier, result)

    def reset(self, case_id: str, merged: CaseResult | None) -> None:
        self.latest.pop(case_id, None)
        if merged is None:
            self.pop(case_id, None)
        else:
            self[case_id] = merged

    def copy(self) -> Verdicts:
        twin = Verdicts()
        twin.update(self)
        twin.latest = dict(self.latest)
        return twin


@dataclass
class History:
    """What a journal says. The defaults describe one that says nothing."""

    device: dict[str, Any] = field(default_factory=dict)
    run: dict[str, Any] = field(default_factory=dict)
    facts: dict[str, Any] = field(default_factory=dict)
    planned: list[str] = field(default_factory=list)
    selected: list[str] = field(default_factory=list)  # fewer, if pytest's -k or the like chose
    results: Verdicts = field(default_factory=Verdicts)
    findings: dict[str, CaseResult] = field(default_factory=dict)  # of generated programs
    # The cases that had started and not ended when the journal broke off, with their rounds.
    open: dict[str, int] = field(default_factory=dict)
    # Cases that were open together when the run died, and have not run alone since.
    suspects: list[str] = field(default_factory=list)
    # The cause and the kernel's log, if someone outside saw how the run died.
    death: dict[str, str] = field(default_factory=dict)
    # The cases in which the run has died. A soak does not try them again.
    fatal: set[str] = field(default_factory=set)
    # Cases that get no further try while the run is unfinished, so that it gets on.
    retried: set[str] = field(default_factory=set)
    remarks: list[str] = field(default_factory=list)
    damaged_lines: list[int] = field(default_factory=list)
    # Cases that failed, and whose line about it was cut short.
    torn: set[str] = field(default_factory=set)
    resumptions: int = 0
    stopped: str | None = None
    wedged: bool = False  # it stopped because the device did
    complete: bool = False
    finished: str | None = None
    length: int = 0  # of the whole lines, in bytes
    _ids: set[str] = field(default_factory=set)

    def take(self, event: dict[str, Any]) -> None:
        name = event["event"]
        if not self.run:
            if name != "run" or event["format"] != FORMAT:
                raise ValueError("no heading of this format")
            self.device, self.facts = dict(plain(event["device"])), dict(plain(event["facts"]))
            self.run = dict(plain(event["run"]))
        elif name == "selected":
            self.selected = [str(case_id) for case_id in event["ids"]]
            self.planned, self._ids = self.planned or self.selected, set(self.selected)
        elif name == "start":
            case_id, number = self._known(event["id"]), int(event["round"])
            if self.open.get(case_id, number) != number:
                raise ValueError("the result of its last round is missing")
            if event.get("alone"):  # any others have ended, though their results are on the way
                self.open.clear()
            self.open[case_id] = number
        elif name in ("result", "rounds"):
            self._take_result(case_from(event["case"], "the case"), merged=name == "rounds")
        elif name == "found":
            finding = case_from(event["case"], "the case")
            self.findings[finding.id] = finding
        elif name == "withdrawn":
            earlier = event["earlier"] and case_from(event["earlier"], "the case")
            self.results.reset(self._known(event["id"]), earlier or None)
        elif name == "retried":
            self.retried.update(map(str, event["ids"]))
        elif name == "damage":
            self.damaged_lines = sorted({*self.damaged_lines, *map(int, event["lines"])})
            self.torn.update(map(str, event["torn"]))
        elif name == "stopped":
            self.stopped, self.wedged = str(event["reason"]), bool(event.get("wedged"))
            self.open.clear()
        elif name == "end":
            self.complete = bool(event["complete"])
            self.finished = str(event.get("finished") or "") or None
            self.open.clear()
        elif name == "remark":
            self.remarks.append(str(event["text"]))
        elif name == "died":
            self.death = {key: str(event[key]) for key in ("cause", "kernel_log")}
        elif name == "resumed":
            self.suspects = [self._known(each) for each in event["suspects"]]
            self.fatal, self.resumptions = set(map(str, event["fatal"])), int(event["count"])
            self.death = {key: str(text) for key, text in event["death"].items()}
            self.open, self.stopped, self.wedged = {}, None, False
            self.complete, self.finished = False, None
        else:
            raise ValueError("an unknown event")

    def _known(self, case_id: object) -> str:
        if not isinstance(case_id, str) or case_id not in self._ids:
            raise ValueError("a case that was not selected")
        return case_id

    def _take_result(self, result: CaseResult, merged: bool) -> None:
        self._known(result.id)
        if result.verdict == "not-run":
            raise ValueError("no result")
        if merged:
            self.results.reset(result.id, result)
        elif result.round is None and result.id in self.results:
            raise ValueError("a second result")
        else:
            self.results.add(result)
        self.open.pop(result.id, None)
        self.suspects = [each for each in self.suspects if each != result.id]

    def round_of(self, case_id: str) -> int | None:
        """Of an open case, if the run is a soak."""
        return self.open.get(case_id) if in_rounds(self.run) else None

    def blamed(self, case_id: str) -> CaseResult:
        """The verdict of a case in which the run died."""
        cause = self.death.get("cause", "the kernel crashed or froze, or the runner was killed.")
        result = unfinished_case(case_id, "crash", f"The run died during this case: {cause}")
        if log := self.death.get("kernel_log"):
            result.evidence["kernel_log"] = log
        result.round = self.round_of(case_id)
        return result

    def damage(self, results: Verdicts) -> list[str]:
        """Why a failure may be missing from these results."""
        found = [f"Line {number} of the journal is damaged." for number in self.damaged_lines]
        return found + [
            f"{case_id} failed, but the journal's line about that is cut short."
            for case_id in sorted(self.torn)
            if case_id not in results or results[case_id].verdict not in FAILURES
            if not names_findings(case_id)  # whose batch was still open, and so runs again
        ]


def read_history(folder: Path) -> History:
    """A damaged line is named and skipped. The last may be torn by a kill or a full disk."""
    path = folder / JOURNAL
    try:
        status = path.stat()
        if not stat.S_ISREG(status.st_mode):
            raise _refusal(path, "is not a regular file")
        if status.st_size > LARGEST_FILE:
            raise _refusal(path, f"is larger than {LARGEST_FILE >> 20} MiB, which no run writes")
        with path.open("rb") as file:
            history, torn = _read_lines(path, file)
    except OSError as error:
        raise FolderError(f"Cannot read {path}: {error.strerror}.") from None
    if not history.planned:
        raise _refusal(path, "ends before its list of cases")
    if failure := _FAILURE_LINE.match(torn):
        history.torn.add(failure[1].decode(errors="replace"))
    if len(history.open) == 1 and torn and _RESULT_LINE.startswith(torn[: len(_RESULT_LINE)]):
        history.open.clear()  # it had ended, and only the line about that is lost
    if (folder / OUT_OF_ROOM).exists() and not history.complete:
        history.open.clear()
        history.stopped = history.stopped or "The journal could not be written."
    history.complete &= all(case_id in history.results for case_id in history.selected)
    return history


def _read_lines(path: Path, file: IO[bytes]) -> tuple[History, bytes]:
    """Also returns what follows the last line's end."""
    history, number, bad = History(), 0, 0
    while (line := file.readline(LONGEST_LINE)).endswith(b"\n"):
        number += 1
        history.length += len(line)
        # After a power cut, what was never synced may read as zeros, with a whole line behind.
        _, zero, rest = line.rpartition(b"\0")
        if not zero and _taken(history, line, path, number):
            continue
        if (bad := bad + 1) > MOST_BAD_LINES:
            raise _refusal(path, f"has more than {MOST_BAD_LINES} damaged or empty lines")
        if not line.strip():
            continue
        if not history.planned:
            raise FolderError(
                f"Line {number} of {path} is damaged, or not what this release writes in a "
                f"journal. Use the release that wrote it, or {_AFRESH}."
            )
        history.damaged_lines.append(number)
        history.open.clear()  # their results may have been here
        if zero:
            _taken(history, rest, path, number)
    if len(line) == LONGEST_LINE:
        raise _refusal(path, f"has a line of more than {LONGEST_LINE >> 20} MiB, line {number + 1}")
    return history, line.partition(b"\0")[0]


def _taken(history: History, line: bytes, path: Path, number: int) -> bool:
    try:
        history.take(json.loads(line))
    except RecursionError:
        raise _refusal(path, f"nests more than 100 levels in line {number}") from None
    except (ValueError, TypeError, KeyError, AttributeError, OverflowError):
        return False
    return True


def _refusal(path: Path, problem: str) -> FolderError:
    return FolderError(f"{path} {problem}. Copy it again, or {_AFRESH}.")


def unfinished_case(case_id: str, verdict: str = "not-run", why: str | None = None) -> CaseResult:
    return CaseResult(case_id, case_id.partition("/")[0], verdict, message=why)
