"""What the host makes of the journals that a lost guest has left."""

from __future__ import annotations

import re
from collections.abc import Mapping
from pathlib import Path

from conformance.results.folder import JOURNAL, RESULTS
from conformance.results.history import History, read_history, unfinished_case
from conformance.results.journal import note, recover, write_results
from conformance.results.kernel_log import excerpt, report_in, sentence, untimed
from conformance.results.model import DeviceResults

REBOOTS = 30
_SECONDS_OF_AN_OOPS = 2.0
CONSOLES = ("console", "peer-console")


def histories(out: Path) -> dict[Path, History]:
    return {path.parent: read_history(path.parent) for path in sorted(out.glob(f"*/{JOURNAL}"))}


def progress(out: Path) -> tuple[int, list[list[str]]]:
    """Something that changes whenever a boot gets anywhere."""
    found = histories(out).values()
    verdicts = sum(each.rounds or 1 for history in found for each in history.results.values())
    return verdicts, [sorted(history.open) for history in found if history.open]


def wedged(out: Path) -> bool:
    return any(history.wedged for history in histories(out).values())


def last_words(console: str) -> tuple[str | None, str]:
    """The report that ends a console, and the lines around it."""
    lines = console.splitlines()
    # After a panic the whole log is printed again, with the reports of earlier cases.
    panic = next((n for n, line in enumerate(lines) if "Kernel panic - " in line), None)
    lines = lines[-100:] if panic is None else lines[_start_of_death(lines, panic) : panic + 30]
    reports = filter(None, (report_in(untimed(line)) for line in lines))
    fatal = next((each for each in reports if not each.startswith(("WARN", "Kernel panic"))), None)
    return fatal, excerpt(lines)


def _start_of_death(lines: list[str], panic: int) -> int:
    """An oops with a deep stack is long, but all of it is printed just before the panic."""
    stamps = [re.match(r"\[ *([0-9]+\.[0-9]+)\]", line) for line in lines[: panic + 1]]
    times = [float(stamp[1]) if stamp else 0.0 for stamp in stamps]
    start = max(0, panic - 70)
    while start and times[start - 1] > times[panic] - _SECONDS_OF_AN_OOPS > 0:
        start -= 1
    return start


def note_loss(out: Path, cause: str) -> bool:
    """Tell the journals why their open cases never ended. False if none was open."""
    console = out / f"{CONSOLES[cause.startswith('the peer')]}.log"
    report, log = last_words(console.read_text("utf-8", "replace") if console.exists() else "")
    cause = f"{cause}. {sentence(report)}" if report else f"{cause}."
    folders = [folder for folder, history in histories(out).items() if history.open]
    for folder in folders:
        note(folder, "died", cause=cause, kernel_log=log)
    return bool(folders)


def note_fault(out: Path, cause: str) -> dict[Path, list[str]]:
    """Give the open cases the lab's own error. Returns them, by their ports' folders."""
    spoilt = {}
    for folder, history in histories(out).items():
        # A suspect of an earlier death stays one.
        spoilt[folder] = [each for each in history.open if each not in history.suspects]
        for case_id in spoilt[folder]:
            result = unfinished_case(case_id, "error", f"The lab failed during this case: {cause}.")
            result.round = history.round_of(case_id)
            note(folder, "result", case=result.to_json())
        if history.open:
            note(folder, "stopped", reason=f"The lab failed: {cause}.")
    return spoilt


def keep_errors(spoilt: Mapping[Path, list[str]]) -> None:
    """The lab's own reboot leaves them for the user to see. The user's --resume runs them again."""
    for folder, case_ids in spoilt.items():
        if case_ids:
            note(folder, "retried", ids=case_ids)


def note_stop(out: Path, reason: str) -> None:
    """Spare the open cases, which are not why the run ended."""
    for folder, history in histories(out).items():
        if history.open and not history.death:
            note(folder, "stopped", reason=reason)


def keep_consoles(out: Path) -> Path | None:
    """Number the last boot's consoles, which the next would overwrite. Returns the guest's."""
    number = 1
    while (out / f"console-{number}.log").exists():
        number += 1
    for name in CONSOLES:
        if (out / f"{name}.log").exists():
            (out / f"{name}.log").replace(out / f"{name}-{number}.log")
    kept = out / f"console-{number}.log"
    return kept if kept.exists() else None


def conclude(out: Path) -> dict[Path, DeviceResults]:
    """Write the results that the guest never did."""
    unwritten = [folder for folder in histories(out) if not (folder / RESULTS).exists()]
    recovered = {folder: recover(folder) for folder in unwritten}
    for folder, results in recovered.items():
        write_results(folder, results)
    return recovered


def surprised(out: Path) -> bool:
    return any(case.surprise for folder in histories(out) for case in recover(folder).cases)
