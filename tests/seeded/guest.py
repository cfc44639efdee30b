"""In a guest: `python3 -m seeded.guest JOB SEED SECONDS TASK...`, with the records in /share."""

from __future__ import annotations

import os
import subprocess
import sys
import time
from pathlib import Path

from conformance.lab.job import SHARE
from conformance.outcome import SetupError

from . import blind_spots, exploring, legal, reproducers, runs, score, switches, yardstick
from .faults import layers_of
from .records import Records

JOBS = {
    "score": score,
    "explore": exploring,
    "legal": legal,
    "blind-spots": blind_spots,
    "yardstick": yardstick,
    "reproducers": reproducers,
}


def work(name: str, seed: int, seconds: float, tasks: list[str]) -> int:
    job, records, board = JOBS[name], Records(Path(SHARE), name), switches.Switches()
    deadline = time.monotonic() + seconds
    for task in tasks:
        began = time.monotonic()
        records.put(task, {"error": "The guest was lost."})  # stands if the kernel dies
        try:
            record = job.perform(task, board, seed, records)
            outcome = job.describe(record)
        except (SetupError, runs.OutOfTime) as error:
            record = {"error": str(error) or "It ran out of time."}
            outcome = f"ERROR: {record['error']}"
        record["seconds"] = round(time.monotonic() - began, 1)
        records.put(task, record)
        print(f"{task}: {outcome} ({record['seconds']} s)", flush=True)
        if time.monotonic() > deadline:
            break
    return 0


def run_under(faults: list[str], command: list[str]) -> int:
    with switches.Switches().set(faults) as fired:
        status = subprocess.run(command).returncode
    print("Fired:", ", ".join(f"{fault} {fired[fault]}" for fault in faults))
    return status


def main(words: list[str]) -> int:
    if not switches.is_installed():
        environment = switches.install(layers_of(words))
        again = [sys.executable, "-m", "seeded.guest", *words]
        os.execve(sys.executable, again, {**os.environ, **environment})
    if words[0] == "under":
        return run_under(words[1].split(","), words[2:])
    return work(words[0], int(words[1]), float(words[2]), words[3:])


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
