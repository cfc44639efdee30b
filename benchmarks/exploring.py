"""The speed and memory of `--suite explore` on a model: `python -m benchmarks.exploring`."""

from __future__ import annotations

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from conformance.render.text import columns
from conformance.results.exploring import totals
from conformance.results.reading import find

SCALE = 10
LEAST_PROGRAMS, LEAST_CALLS, MOST_GROWTH = 20, 50, 1.1


def measure(model: str, seconds: float) -> tuple[float, float, float, float]:
    """Programs a second, by the clock and by processor time; their calls; and the peak MiB.

    The last is that of the largest process. The processor time includes the adapter's.
    """
    with tempfile.TemporaryDirectory() as out:
        words = [f"--model={model}", "--suite=explore", f"--duration={seconds:g}s", f"--out={out}"]
        command = [sys.executable, "-m", "conformance", "lab", *words]
        _, status, usage = os.wait4(subprocess.Popen(command, stdout=subprocess.DEVNULL).pid, 0)
        if status:
            raise SystemExit(f"This has failed, so run it by hand: {' '.join(command)}")
        explored = totals(find(Path(out))[0].results.cases)["explored"]
    programs, spent = explored["programs"], usage.ru_utime + usage.ru_stime
    return (
        programs / seconds,
        programs / spent,
        explored["calls"] / programs,
        usage.ru_maxrss / 1024,
    )


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="mlx5")
    parser.add_argument("--seconds", type=float, default=15, help="of the shorter run")
    arguments = parser.parse_args()
    durations = arguments.seconds, SCALE * arguments.seconds
    short, long = costs = [measure(arguments.model, each) for each in durations]
    rows = [[f"{value:.1f}" for value in (each, *cost)] for each, cost in zip(durations, costs)]
    heads = ["seconds", "programs/s", "programs/CPU s", "calls each", "peak MiB"]
    print("\n".join(columns([heads, *rows])))
    growth = long[3] / short[3]
    met = long[0] >= LEAST_PROGRAMS and long[2] >= LEAST_CALLS and growth <= MOST_GROWTH
    print(
        f"{SCALE} times as long takes {growth:.2f} times the memory: {'met' if met else 'MISSED'}."
    )
    return 0 if met else 1


if __name__ == "__main__":
    sys.exit(main())
