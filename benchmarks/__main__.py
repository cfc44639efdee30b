"""`python -m benchmarks --json FILE`: measures a guest and the models, against the goals."""

from __future__ import annotations

import argparse
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from benchmarks import goals
from conformance.lab.adapter import running_model
from conformance.lab.job import SHARE, Job
from conformance.lab.machine import run_job
from conformance.lab.models import MODELS, Model
from conformance.outcome import SetupError

_SECONDS = 1200
_UNFINISHED = "The measurements did not finish. The output above says why."


def parse(argv: Sequence[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("--json", type=Path, metavar="FILE", help="write all figures here")
    parser.add_argument("--repeats", type=int, default=5, metavar="N", help="of each measurement")
    options = parser.parse_args(argv)
    if options.repeats < 1:
        parser.error("--repeats must be at least 1")
    if options.json and (options.json.is_dir() or not options.json.parent.is_dir()):
        parser.error(f"--json: {options.json} must name a file in a folder that exists")
    return options


def measure_guest(repeats: int) -> Any:
    with tempfile.TemporaryDirectory(prefix="rdma-benchmarks-") as share:
        command = ["python3", "-m", "benchmarks.guest", f"{SHARE}/figures.json", str(repeats)]
        if run_job(Job(command, share=Path(share), timeout=_SECONDS)):
            raise SetupError(_UNFINISHED)
        return json.loads(Path(share, "figures.json").read_text())


def round_trips_on(model: Model, repeats: int) -> Any:
    print(f"measuring the engine on the model of {model.name}", flush=True)
    command = [sys.executable, "-m", "benchmarks.round_trips", str(repeats)]
    with running_model(model, seed=1) as adapter:
        environment = {**os.environ, **adapter.environment}
        done = subprocess.run(command, env=environment, stdout=subprocess.PIPE, timeout=_SECONDS)
    if done.returncode:
        raise SetupError(_UNFINISHED)
    return json.loads(done.stdout)


def main(argv: Sequence[str] | None = None) -> int:
    options = parse(argv)
    try:
        measured = measure_guest(options.repeats)
        for name, model in MODELS.items():
            trips = round_trips_on(model, options.repeats)
            measured["round_trips_per_second"][f"{name}_model"] = trips
        figures = goals.with_ratios(measured)
        print(*goals.table(figures), sep="\n")
        if options.json:
            options.json.write_text(json.dumps(figures, indent=2) + "\n")
    except (SetupError, OSError) as error:
        print(error, file=sys.stderr)
        return 3
    except KeyboardInterrupt:
        return 130
    return 0


if __name__ == "__main__":
    sys.exit(main())
