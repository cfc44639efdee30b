"""`rdma-conformance lab --model`: run the suite on the host, over a software adapter."""

from __future__ import annotations

import os
import signal
import subprocess
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

import conformance
from conformance.lab import recovery
from conformance.lab.adapter import running_model
from conformance.lab.host import child, say, termination_as_interrupt
from conformance.lab.models import Model
from conformance.results.status import NO_VERDICT, SURPRISE, WRONG_USAGE, gravest

_SECONDS_TO_STOP = 20.0
# Not `python -m`, which would take a package of that name from the current folder.
_RUN = "import sys; sys.path[0] = sys.argv.pop(1); import conformance.cli as c; sys.exit(c.main())"


def run_models(
    models: Sequence[Model],
    run_args: Sequence[str],
    out: Path,
    seed: int,
    libraries: Mapping[str, str],
) -> int:
    """Run `run` with `run_args` on each model in turn, and return the gravest exit status.

    `libraries` are the variables that choose another rdma-core.
    """
    statuses: list[int] = []
    for model in models:
        if WRONG_USAGE not in statuses:
            statuses.append(_run_on(model, run_args, out / model.name, seed, libraries))
    return gravest(statuses)


def _run_on(
    model: Model, run_args: Sequence[str], out: Path, seed: int, libraries: Mapping[str, str]
) -> int:
    if "--resume" in run_args:  # which refuses a folder that the earlier run did not get to
        out.mkdir(parents=True, exist_ok=True)
    home = str(Path(conformance.__file__).parents[1])
    command = [sys.executable, "-c", _RUN, home, "run", "--disruptive", "--out", str(out)]
    with termination_as_interrupt(), running_model(model, seed) as adapter:
        say(f"running lib{model.family} over the {model.name} model")
        environment = {**os.environ, **libraries, **adapter.environment}
        environment["RDMA_CONFORMANCE_LAB"] = model.name
        with child([*command, *run_args], env=environment) as runner:
            try:
                status = runner.wait()
            except KeyboardInterrupt:
                runner.send_signal(signal.SIGINT)
                with suppress(subprocess.TimeoutExpired):
                    runner.wait(_SECONDS_TO_STOP)
                raise
        trouble = adapter.trouble()
    if not 0 <= status <= NO_VERDICT:
        trouble = trouble or f"the runner died with status {status}."
    if trouble is None:
        return status
    say(f"{model.name}: {trouble} --resume carries on")
    return SURPRISE if recovery.surprised(out) else NO_VERDICT
