"""Many runs, sorted into one series for each device. A run shrinks to a byte for each case."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from datetime import datetime, timezone
from pathlib import Path
from typing import NamedTuple

from conformance.results.checking import verdict_from
from conformance.results.diff import system_of
from conformance.results.folder import JOURNAL, RESULTS, FolderError
from conformance.results.model import FAILURES, VERDICTS, DeviceResults
from conformance.results.reading import read, result_files
from conformance.results.standing import STATES, grouped

# A case's byte is its verdict's place here.
CODES = ("absent", *VERDICTS)
_CODE = {verdict: code for code, verdict in enumerate(CODES)}
_RANK = {state: rank for rank, state in enumerate(STATES)}
_DEEPEST = 7  # YEAR/MONTH/DAY, and a run's own folders
_LONGEST_MESSAGE = 400
# These may differ every night, and do not change what a case meets.
_INCIDENTAL = ("run.selection.", "run.label")


class Device(NamedTuple):
    name: str
    provider: str
    model: str
    lab: str
    host: str


class Failure(NamedTuple):
    message: str
    known: bool


@dataclass
class Run:
    file: Path
    started: datetime
    finished: str
    seed: int | None
    label: str
    complete: bool
    # Runs on equal systems share one object.
    system: dict[str, str]
    # By the places of `Runs.cases` and `Runs.rules`, as far as those went when the run was read.
    verdicts: bytes
    states: list[str]
    failures: dict[int, Failure]


@dataclass
class Runs:
    series: dict[Device, list[Run]] = field(default_factory=dict)
    left_out: dict[Path, str] = field(default_factory=dict)
    cases: dict[str, int] = field(default_factory=dict)
    rule_of: list[str] = field(default_factory=list)
    rules: dict[str, None] = field(default_factory=dict)
    _systems: dict[frozenset[tuple[str, str]], dict[str, str]] = field(default_factory=dict)

    def add(self, file: Path) -> None:
        results = read(file, verdict_from)
        run, started = results.run, _start_of(results, file)
        if run.get("damage"):
            raise FolderError(f"{file} may lack a failure: {run['damage'][0]}")
        verdicts, states, failures = self._shrunk(results)
        device = _device_of(results)
        self.series.setdefault(device, []).append(
            Run(
                file=file,
                started=started,
                finished=run.get("finished", ""),
                seed=run.get("seed"),
                label=str(run.get("label") or ""),
                complete=run["complete"],
                system=self._system(results),
                verdicts=verdicts,
                states=states,
                failures=failures,
            )
        )

    def _system(self, results: DeviceResults) -> dict[str, str]:
        facts = {k: v for k, v in system_of(results).items() if not k.startswith(_INCIDENTAL)}
        if results.facts.get("model"):
            facts.pop("host", None)
        return self._systems.setdefault(frozenset(facts.items()), facts)

    def _shrunk(self, results: DeviceResults) -> tuple[bytes, list[str], dict[int, Failure]]:
        verdicts = bytearray(len(self.cases))
        ranks: dict[str, int] = {}
        failures = {}
        for case in results.cases:
            place = self.cases.setdefault(case.id, len(self.cases))
            if place == len(verdicts):
                verdicts.append(0)
                self.rule_of.append(case.rule)
            state = case.verdict
            verdicts[place] = _CODE[state]
            if state in FAILURES:
                state = "known" if case.known else "new"
                message = sys.intern((case.message or "")[:_LONGEST_MESSAGE])
                failures[place] = Failure(message, bool(case.known))
            if _RANK[state] < ranks.get(case.rule, len(STATES)):
                ranks[case.rule] = _RANK[state]
        self.rules.update(dict.fromkeys(ranks))
        states = [STATES[ranks[rule]] if rule in ranks else "absent" for rule in self.rules]
        return bytes(verdicts), states, failures


def read_runs(paths: Iterable[Path]) -> Runs:
    runs = Runs()
    for file in list(_files(paths, runs.left_out)):
        try:
            runs.add(file)
        except FolderError as error:
            runs.left_out[file] = str(error)
    runs.series = {device: _in_order(series) for device, series in _joined(runs.series)}
    return runs


def _files(paths: Iterable[Path], left_out: dict[Path, str]) -> Iterator[Path]:
    """Each once, although a link such as `latest` may lead to it too."""
    files = []
    for path in paths:
        if not os.path.exists(path):
            raise FolderError(f"Cannot find {path}. Name runs' folders, or one that holds them.")
        try:
            found = list(result_files(path, _DEEPEST)) if path.is_dir() else [path]
        except OSError as error:
            left_out[path] = f"Cannot read {error.filename}: {error.strerror}."
            continue
        if not found:
            left_out[path] = f"{path} holds no {RESULTS} and no {JOURNAL}."
        files += found
    for real, names in grouped(files, os.path.realpath).items():
        yield min(names, key=lambda name: os.path.abspath(name) != real)


def _start_of(results: DeviceResults, file: Path) -> datetime:
    try:
        started = datetime.fromisoformat(results.run.get("started", "").replace("Z", "+00:00"))
        return started.replace(tzinfo=started.tzinfo or timezone.utc).astimezone(timezone.utc)
    except (ValueError, OverflowError):
        raise FolderError(f"{file} does not say when its run started.") from None


def _device_of(results: DeviceResults) -> Device:
    """A guest or a model is the same device on whichever host it runs."""
    model, lab = str(results.facts.get("model") or ""), results.run.get("lab") or ""
    host = "" if model or lab else str(results.facts.get("host") or "")
    return Device(results.label, results.device["provider"], model, lab, host)


def _joined(series: dict[Device, list[Run]]) -> Iterator[tuple[Device, list[Run]]]:
    """A port that was unusable gave no facts. It joins its namesake, if it has only one."""
    for namesakes in grouped(sorted(series), lambda d: (d.name, d.provider, d.lab)).values():
        if len(namesakes) == 2 and not (namesakes[0].host or namesakes[0].model):
            unnamed, named = namesakes
            if not any(run.system.get("kernel") for run in series[unnamed]):
                yield named, series[named] + series[unnamed]
                continue
        yield from ((device, series[device]) for device in namesakes)


def _in_order(series: list[Run]) -> list[Run]:
    """Of a run's copies, such as one from before --resume, the last to finish stays."""
    ordered = sorted(series, key=lambda run: (run.started, run.finished))
    return list({(run.started, run.seed): run for run in ordered}.values())
