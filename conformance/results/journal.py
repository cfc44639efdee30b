"""One device's results as they arrive: a line in the journal each, and results.json at the end."""

from __future__ import annotations

import contextlib
import json
import os
from collections.abc import Callable, Iterable, Sequence
from datetime import datetime, timezone
from pathlib import Path
from typing import Any

from conformance.results.exploring import names_findings, supersedes
from conformance.results.folder import (
    JOURNAL,
    MATRIX,
    OUT_OF_ROOM,
    PAGE,
    REPORTS,
    RESULTS,
    cannot_write,
    discard,
    holds_earlier_run,
    write_atomically,
)
from conformance.results.history import History, read_history, unfinished_case
from conformance.results.model import FORMAT, CaseResult, DeviceResults, in_rounds
from conformance.results.status import unmet
from conformance.results.wording import count
from conformance.results.writing import results_json

COMPACT_BYTES = 64 << 20


def _line(event: str, **data: Any) -> bytes:
    return (json.dumps({"event": event, **data}) + "\n").encode()


def now() -> str:
    return datetime.now(timezone.utc).isoformat(timespec="seconds")


def recover(folder: Path) -> DeviceResults:
    """What there is of a device's folder that has only a journal. Raises FolderError."""
    history = read_history(folder)
    results = history.results
    blamed = [*history.open] or history.suspects
    for case_id in blamed:
        result = history.blamed(case_id)
        if len(blamed) > 1:
            result.message = (
                f"{result.message} {len(blamed)} cases were open; --resume runs each alone."
            )
        results.add(result)
    cases = [results.get(case_id) or unfinished_case(case_id) for case_id in history.selected]
    cases += history.findings.values()
    written = datetime.fromtimestamp((folder / JOURNAL).stat().st_mtime, timezone.utc)
    run = {**history.run, "finished": history.finished or written.isoformat(timespec="seconds")}
    run.update(_story(history.remarks, history.resumptions, history.damage(results)))
    run["complete"] = history.complete
    if not history.complete:
        run["stopped"] = history.stopped or "The run died, or still runs. --resume carries on."
    return DeviceResults(history.device, run, history.facts, cases)


def note(folder: Path, event: str, **data: Any) -> None:
    """Add an event to the journal of a dead run, for whoever saw from outside how it ended."""
    history = read_history(folder)
    with (folder / JOURNAL).open("r+b") as file:
        file.truncate(history.length)
        file.seek(history.length)
        file.write(_damage_line(history) + _line(event, **data))


def _damage_line(history: History) -> bytes:
    """What must stay known when the lines that show it are gone."""
    if not (history.damaged_lines or history.torn):
        return b""
    return _line("damage", lines=history.damaged_lines, torn=sorted(history.torn))


def write_results(folder: Path, results: DeviceResults) -> None:
    write_atomically(folder / RESULTS, results_json(results))


def _story(remarks: Sequence[str], resumptions: int, damage: list[str]) -> dict[str, Any]:
    story = {"remarks": list(remarks), "resumed": resumptions, "damage": damage}
    return {key: value for key, value in story.items() if value}


def _sync_folder(folder: Path) -> None:
    with contextlib.suppress(OSError):  # not every file system can
        descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


class Journal:
    """A new journal, or with `earlier`, the one that said so. `cases` are all `not-run`."""

    def __init__(
        self,
        folder: Path,
        device: dict[str, Any],
        run: dict[str, Any],
        facts: dict[str, Any],
        cases: Iterable[CaseResult] = (),
        earlier: History | None = None,
    ) -> None:
        self.folder = folder
        self.earlier = earlier or History()
        started = self.earlier.run.get("started") or now()
        self.device, self.run, self.facts = device, {**run, "started": started}, facts
        self.selected = list(cases)
        self.results = self.earlier.results.copy()
        self.findings = dict(self.earlier.findings)
        self.remarks = list(self.earlier.remarks)
        self.fatal = set(self.earlier.fatal)
        self.suspects = list(self.earlier.suspects)
        self.stopped: str | None = None
        self.wedged = False
        self.was_finished = False  # before it was resumed, with nothing to try again
        self._resumptions = self.earlier.resumptions
        self._retried = set(self.earlier.retried)
        self._surprise_unwritten = False
        self._ended: str | None = None
        self._writable = True
        self._growth = 0
        self._pending = _damage_line(self.earlier)
        self._heading = _line("run", format=FORMAT, device=device, run=self.run, facts=facts)
        if self.selected:
            self._heading += _line("selected", ids=[case.id for case in self.selected])
        try:
            if earlier is None:
                self._create()
            self._file = os.open(folder / JOURNAL, os.O_WRONLY | os.O_APPEND)
            if earlier:
                os.ftruncate(self._file, earlier.length)
                chosen = set(earlier.selected)
                self.selected = [case for case in self.selected if case.id in chosen]
        except FileExistsError:
            raise holds_earlier_run(folder.parent) from None
        except OSError as error:
            raise cannot_write(folder, error) from None

    def _create(self) -> None:
        """The journal appears with its heading whole, or not at all."""
        self.folder.mkdir(exist_ok=True)
        new = self.folder / f".{JOURNAL}-{os.getpid()}"
        write_atomically(new, self._heading)
        try:
            os.link(new, self.folder / JOURNAL)
        except OSError:
            if (self.folder / JOURNAL).exists():
                raise
            new.replace(self.folder / JOURNAL)  # a file system without links
        finally:
            new.unlink(missing_ok=True)
        self._discard_outputs()  # those of a port that could not be tested at first
        _sync_folder(self.folder)
        _sync_folder(self.folder.parent)

    def _discard_outputs(self) -> None:
        discard(self.folder, (RESULTS, PAGE, *REPORTS, OUT_OF_ROOM))
        discard(self.folder.parent, [MATRIX])

    def resume(
        self, complete: Callable[[CaseResult], CaseResult], stored: Iterable[CaseResult] = ()
    ) -> None:
        """Blame the case that was open, with what `complete` adds. Several become suspects.

        `stored` are the cases of results.json, which may know more than the journal.
        """
        earlier = self.earlier
        still_open = self._adopt(stored)
        if not self._retry() and earlier.complete:
            self.was_finished, self._ended = True, earlier.finished
            return
        if len(still_open) == 1:
            [case_id] = still_open
            if case_id in self.suspects:  # which clears the others
                self.suspects = []
            self.add(complete(earlier.blamed(case_id)))
            self.fatal.add(case_id)
        else:
            self.suspects = list(dict.fromkeys([*self.suspects, *still_open]))
        self._resumptions += 1
        self._pending += self._resumed_line()
        self.flush(sync=True)
        if self._writable:
            self._discard_outputs()

    def _adopt(self, stored: Iterable[CaseResult]) -> list[str]:
        """Take over what a full disk or damage has kept from the journal. Returns who is open."""
        still_open, chosen = list(self.earlier.open), {case.id for case in self.selected}
        for case in stored:
            if names_findings(case.id):
                self.found(case)
            ours = self.results.get(case.id)
            if case.id not in chosen or case.verdict == "not-run":
                continue
            if ours and (ours.rounds or 0) >= (case.rounds or 0):
                continue
            if case.verdict == "crash" and case.id in (*still_open, *self.suspects):
                continue  # only `recover`'s guess
            still_open = [each for each in still_open if each != case.id]
            if case.round is None:
                self.add(case)
            else:
                self.results.reset(case.id, case)
                self._pending += _line("rounds", case=case.to_json())
        return still_open

    def _retry(self) -> bool:
        """Withdraw the results that the environment may have spoilt. True if there were any."""
        earlier = self.earlier
        if earlier.complete and in_rounds(self.run):
            return False  # its time is spent
        spoilt = ("error", "inconclusive") if earlier.wedged else ("error",)
        ids = [
            case_id
            for case_id, (result, _) in self.results.latest.items()
            if result.verdict in spoilt and (earlier.complete or case_id not in self._retried)
        ]
        for case_id in ids:
            self.withdraw(case_id)
        if ids:
            self._retried.update(ids)
            self._pending += _line("retried", ids=ids)
            self.remark(
                f"--resume ran {count(len(ids), 'case')} again, from {ids[0]} on, for want of a "
                "verdict. The journal has what happened at first."
            )
        return bool(ids)

    def _resumed_line(self) -> bytes:
        return _line(
            "resumed",
            count=self._resumptions,
            fatal=sorted(self.fatal),
            suspects=self.suspects,
            death=self.earlier.death if self.suspects else {},
        )

    def select(self, cases: Iterable[CaseResult]) -> None:
        """Name the cases of this run, each with the verdict `not-run`."""
        self.selected = list(cases)
        self._append("selected", ids=[case.id for case in self.selected])

    def start(self, case_id: str, round_number: int, alone: bool = False) -> None:
        """One sync puts this on the disk together with the last case's result."""
        self._append("start", id=case_id, round=round_number, **{"alone": True} if alone else {})

    def remark(self, text: str) -> None:
        if text not in self.remarks:
            self.remarks.append(text)
            self._append("remark", text=text)

    def add(self, result: CaseResult) -> None:
        """The line waits for the next event or `flush`: a write to a shared folder is slow."""
        self.results.add(result)
        self._surprise_unwritten |= result.surprise
        self._pending += _line("result", case=result.to_json())
        if result.id in self.suspects:
            self.suspects.remove(result.id)
        if result.round is not None and self._growth + len(self._pending) > COMPACT_BYTES:
            self._compact()

    def found(self, finding: CaseResult) -> bool:
        """Keeps a finding of a generated program, unless it has an equal one. True if it does."""
        if is_new := supersedes(finding, self.findings.get(finding.id)):
            self.findings[finding.id] = finding
            self._surprise_unwritten |= finding.surprise
            self._pending += _line("found", case=finding.to_json())
        return is_new

    def withdraw(self, case_id: str) -> CaseResult | None:
        """Take back a case's result, or in a soak its latest round, and return that."""
        if case_id not in self.results.latest:
            return None
        result, earlier = self.results.latest[case_id]
        self.results.reset(case_id, earlier)
        self._pending += _line("withdrawn", id=case_id, earlier=earlier and earlier.to_json())
        return result

    def flush(self, sync: bool = False) -> None:
        lines, self._pending = self._pending, b""
        self._growth += len(lines)
        try:
            while lines and self._writable:
                lines = lines[os.write(self._file, lines) :]
            if sync and self._writable:
                os.fdatasync(self._file)
            self._surprise_unwritten &= not self._writable
        except OSError as error:
            self._give_up(error)

    def stop(self, reason: str, wedged: bool = False) -> None:
        """Mark the run as cut short. The first reason stands."""
        if self.stopped is None and self._ended is None:
            self.stopped, self.wedged = reason, wedged
            self._append("stopped", reason=reason, wedged=wedged)

    def end(self) -> None:
        """Nothing that happens later concerns this device."""
        self._ended = self._ended or now()

    def snapshot(self, required: Sequence[str] = ()) -> DeviceResults:
        cases = [self.results.get(case.id, case) for case in self.selected]
        cases += self.findings.values()
        complete = self.stopped is None and all(case.verdict != "not-run" for case in cases)
        run = {**self.run, "finished": self._ended or now(), "complete": complete}
        run.update(_story(self.remarks, self._resumptions, self.earlier.damage(self.results)))
        if not complete:
            run["stopped"] = self.stopped or "The run ended before every case had run."
        missed = unmet(required, cases)
        return DeviceResults(self.device, run, self.facts, cases, unmet_requirements=missed)

    def close(self, results: DeviceResults) -> None:
        self._append("end", complete=results.run["complete"], finished=results.run["finished"])
        if not (self._writable or self._surprise_unwritten):
            with contextlib.suppress(OSError):
                (self.folder / OUT_OF_ROOM).touch()
        self._writable = False
        os.close(self._file)
        write_results(self.folder, results)

    def _compact(self) -> None:
        """Fold the rounds so far into one line a case, or a long soak would fill the disk."""
        lines = [self._heading]
        selected = _line("selected", ids=[case.id for case in self.selected])
        lines += [] if self._heading.endswith(selected) else [selected]
        lines += [_line("rounds", case=result.to_json()) for result in self.results.values()]
        lines += [_line("found", case=finding.to_json()) for finding in self.findings.values()]
        lines += [_line("remark", text=text) for text in self.remarks]
        lines += [_damage_line(self.earlier), _line("retried", ids=sorted(self._retried))]
        lines += [self._resumed_line()] if self._resumptions else []
        self._growth, self._pending = 0, b""
        try:
            write_atomically(self.folder / JOURNAL, b"".join(lines))
            old, self._file = self._file, os.open(self.folder / JOURNAL, os.O_WRONLY | os.O_APPEND)
            os.close(old)
            _sync_folder(self.folder)
        except OSError as error:
            self._give_up(error)

    def _append(self, event: str, **data: Any) -> None:
        self._pending += _line(event, **data)
        self.flush(sync=True)

    def _give_up(self, error: OSError) -> None:
        self._writable = False
        self.stopped = self.stopped or f"Cannot write the journal: {error.strerror}."
