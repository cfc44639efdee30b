"""Time and memory for some trials, and for ten times as many."""

from __future__ import annotations

import re
import statistics
import time
from pathlib import Path
from typing import Any

from benchmarks.round_trips import ready_race
from conformance.harness.rig import Rig
from conformance.race.model import Race, Shot
from conformance.race.sweep import Sweep

TRIALS = 500
_RESET_PEAK = "5"


def measure(rig: Rig, repeats: int) -> dict[str, Any]:
    """Ten short runs stand beside each long one, so that both meet as much of the host's noise."""
    race = ready_race(rig)
    short, long = [], []
    for _ in range(3 * repeats):
        runs = [_run(rig, race, TRIALS) for _ in range(5)]
        long.append(_run(rig, race, 10 * TRIALS))
        runs += [_run(rig, race, TRIALS) for _ in range(5)]
        short.append((statistics.mean(run[0] for run in runs), runs[0][1]))
    return {
        "trials": [TRIALS, 10 * TRIALS],
        "seconds": [round(statistics.mean(run[0] for run in runs), 4) for runs in (short, long)],
        "peak_kib": [max(run[1] for run in runs) for runs in (short, long)],
    }


def _run(rig: Rig, race: Race, trials: int) -> tuple[float, int]:
    Path("/proc/self/clear_refs").write_text(_RESET_PEAK)
    sweep, began = Sweep(rig), time.monotonic()
    sweep.run(race, Shot(trials, seconds=600))
    sweep.conclude("the window was hit")
    seconds = time.monotonic() - began
    return seconds, int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0])
