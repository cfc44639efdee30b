"""The gap between the two racing calls at zero delay, in the engine and in a bare loop."""

from __future__ import annotations

import ctypes
import statistics
import subprocess
from collections.abc import Callable
from pathlib import Path

from benchmarks.round_trips import ready_race
from conformance.harness.rig import Rig
from conformance.race.model import Shot
from conformance.race.sweep import Sweep

_TRIALS = 150


def build(folder: Path) -> ctypes.CDLL:
    source, probe = Path(__file__).with_suffix(".c"), folder / "gap.so"
    flags = ["-O2", "-Wall", "-Wextra", "-Werror", "-shared", "-fPIC", "-pthread"]
    subprocess.run(["cc", *flags, "-o", str(probe), str(source), "-libverbs"], check=True)
    return ctypes.CDLL(str(probe))


def measure(rig: Rig, probe: ctypes.CDLL, threads: int, repeats: int) -> dict[str, float]:
    race = ready_race(rig)
    plan, gaps = ctypes.byref(race.plan), (ctypes.c_uint64 * _TRIALS)()
    trials, team = ctypes.c_uint64(_TRIALS), ctypes.c_uint64(threads)
    loops: dict[str, Callable[[], object]] = {
        "engine": lambda: Sweep(rig).run(race, Shot(_TRIALS, threads=threads, seconds=600)),
        "bare": lambda: probe.gap_bare_loop(plan, trials, team),
        "clock_alone": lambda: probe.gap_of_nothing(gaps, trials),
    }
    samples: dict[str, list[int]] = {name: [] for name in loops}
    for _ in range(repeats):
        for name, loop in loops.items():
            probe.gap_watch(plan, gaps)
            loop()
            samples[name] += gaps
    return {name: statistics.median(each) for name, each in samples.items()}
