"""Prints cases that pass as C, and runs that on the same device: `passing [EVERY [DEVICE]]`.

It takes one row of every so many functions. A program that does not build, or that exits 1, is a
fault of the record or of its printing, and would have blamed a correct device.
"""

from __future__ import annotations

import importlib
import os
import subprocess
import sys
import tempfile
import zlib
from collections import Counter
from pathlib import Path
from unittest.mock import patch

from conformance import outcome
from conformance.calls import judging, text
from conformance.calls.engine import RunRace
from conformance.calls.record import Check, Completed, Log, Record
from conformance.calls.time import Sleep
from conformance.harness.rig import Rig
from conformance.plugin.inventory import Case, all_cases
from conformance.render import c
from conformance.results.standing import grouped
from conformance.setting import Port, Setting
from conformance.verbs import discovery

_ENDINGS = (outcome.Violation, outcome.Unsupported, outcome.Inconclusive)


def log_of(case: Case, port: Port) -> Log:
    """Empty unless the case passes."""
    module = importlib.import_module("conformance.suites." + case.file[:-3].replace("/", "."))
    function, logs, leave = getattr(module, case.function), [], Rig.__exit__
    tables = [mark.args[1] for mark in function.pytestmark if mark.name == "parametrize"]
    row = [each.values[0] for table in tables for each in table if case.id.endswith(f"/{each.id}")]

    record = outcome.Record()

    def note_and_leave(rig: Rig, *how: object) -> None:
        logs.extend([rig.session.log[:]] * rig.is_case)
        leave(rig, *how)

    try:
        with patch.object(Rig, "__exit__", note_and_leave):
            function(Setting(port, profile="quick"), record, *row)
    except _ENDINGS:
        return []
    return logs[-1] if record.observed is None else []


def record_of(log: Log) -> Record | None:
    """Up to its last race or check, as if that had been the one to fail."""
    races = [at for at, (made, _) in enumerate(log) if isinstance(made, RunRace)]
    checks = [at for at, (made, _) in enumerate(log) if isinstance(made, Check)]
    if trials := [at for at in races if not log[at][0].plan.get("control")]:
        return judging.record_of([*log[: trials[-1] + 1], (Check("race"), None)], "race")
    if not checks:
        return None
    name, condition = log[checks[-1]][0]
    name += ".wr_id" * isinstance(condition, Completed)
    return judging.record_of([*log[: checks[-1] + 1], (Sleep(0), None)], name)


def outcome_of(record: Record, port: Port, file: Path) -> tuple[str, str]:
    file.write_text(
        c.program(text.decode(text.encode(record)), ["A case that passed."], "The end.")
    )
    flags = ["-Wall", "-Wextra", "-Werror", "-libverbs", "-lrdmacm", "-lpthread"]
    program = file.with_suffix("")
    for command in ["cc", "-o", program, file, *flags], ["timeout", "60", program, port.device]:
        environment = {**os.environ, "TRY_SECONDS": "0.1"}
        done = subprocess.run(command, capture_output=True, text=True, env=environment)
        if done.returncode:
            return "not built" if command[0] == "cc" else str(done.returncode), done.stderr[-400:]
    return "0", ""


def main(every: str = "1", device: str = "") -> int:
    port = next(port for port in discovery.list_ports() if device in ("", port.device))
    functions = grouped(all_cases(), lambda case: (case.file, case.function))
    tally: Counter[str] = Counter()
    with tempfile.TemporaryDirectory() as folder:
        for rows in list(functions.values())[:: int(every)]:
            case = min(rows, key=lambda case: zlib.crc32(f"{port.driver} {case.id}".encode()))
            if record := record_of(log_of(case, port)):
                status, said = outcome_of(record, port, Path(folder, "case.c"))
                tally[status] += 1
                if status != "0":
                    print(f"{status}: {case.id}\n  {said.strip()}", flush=True)
    print(", ".join(f"{count} gave {status}" for status, count in tally.items()))
    return int(not tally["0"] or bool(tally.keys() - {"0", "2"}))


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
