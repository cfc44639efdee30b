"""Running tests on the counted providers. Each run has a folder, and their counts add up."""

from __future__ import annotations

import json
import os
import subprocess
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from conformance.lab.adapter import running_model
from conformance.lab.cache import cache_key
from conformance.lab.job import SHARE
from conformance.lab.model_run import run_models
from conformance.lab.models import MODELS
from conformance.lab.project import GUEST_FOLDER
from conformance.lab.shell import run_in_guest
from conformance.outcome import SetupError
from conformance.results.folder import JOURNAL, RESULTS
from tests.seeded.yardstick import FOLDER as THEIR_FOLDER

from . import build
from .guest import COUNTED_MODULE, COUNTERS_VARIABLE

SUITE, THEIRS = "suite", "rdma-core"
TARGETS = (*MODELS, "rxe", "siw")
SEED = 1
SUMMARY = "summary.json"

_THEIR_OUTCOMES = "outcomes.json"
_GIDS = {"rxe": 1, "siw": 0, "mlx5-roce": 3}
_SECONDS_TO_BOOT_AND_STOP = 180
_SECONDS_FOR_THEIRS = 3600
_IN_GUEST = f"{GUEST_FOLDER}/tests/coverage"


def provider_of(target: str) -> str:
    return MODELS[target].family if target in MODELS else target


@dataclass(frozen=True)
class Run:
    out: Path
    tests: str
    target: str
    arguments: Sequence[str] = ()  # of `rdma-conformance run`

    @property
    def folder(self) -> Path:
        name = f"{self.target}-{cache_key(list(self.arguments))}"
        return self.out / self.tests / provider_of(self.target) / name

    @property
    def finished(self) -> bool:
        return (self.folder / SUMMARY).exists()


def advance(run: Run, seconds: float) -> None:
    """Finish the run, or stop the suite in a guest after so many seconds."""
    run.folder.mkdir(parents=True, exist_ok=True)
    for part in build.parts(provider_of(run.target)):
        part.claim(run.folder)
    counts = _run_theirs(run) if run.tests == THEIRS else _run_suite(run, seconds)
    if counts:
        summary = {"target": run.target, "arguments": list(run.arguments), "counts": counts}
        (run.folder / SUMMARY).write_text(json.dumps(summary))


def _run_suite(run: Run, seconds: float) -> dict[str, int] | None:
    words = [f"--seed={SEED}", "--shrink=0", *run.arguments]
    words += ["--resume"] * any(run.folder.rglob(JOURNAL))
    before = _progress(run)
    if run.target in MODELS:
        run_models([MODELS[run.target]], words, run.folder, SEED, _on_host(run))
    else:
        # The counters would go down with the kernel.
        words += ["--", "-m", "not rdma_stops_kernel"]
        start = ["rdma-conformance", "run", f"--soft={run.target}", "--disruptive", "--jobs=2"]
        _boot(run, seconds, *start, f"--out={SHARE}/results", *words)
    for file in run.folder.rglob(RESULTS):
        results = json.loads(file.read_text())
        if results["run"]["complete"]:
            return results["counts"]
    if _progress(run) == before:
        raise SetupError(f"No case ran on {run.target}. The output above says why.")
    return None


def _progress(run: Run) -> int:
    return sum(file.read_bytes().count(b'"verdict"') for file in run.folder.rglob(JOURNAL))


def _run_theirs(run: Run) -> dict[str, int]:
    outcomes = run.folder / _THEIR_OUTCOMES
    gid = f"--gid={_GIDS.get(run.target, 0)}"
    if run.target in MODELS:
        # The guest's Python has the pyverbs and the tests that belong to these libraries.
        python = build.guest_program("python3", build.libraries().folder)
        words = [build.HERE / "their_tests.py", f"{build.guest_root()}{THEIR_FOLDER}", outcomes]
        with running_model(MODELS[run.target], SEED) as adapter:
            environment = {**os.environ, **_on_host(run), **adapter.environment}
            environment["PATH"] = f"{build.HERE / 'bin'}:{os.environ['PATH']}"
            device = f"--dev={MODELS[run.target].device}"
            subprocess.run([*python, "-I", *words, device, gid], env=environment)
    else:
        words = [f"{_IN_GUEST}/their_tests.py", THEIR_FOLDER, f"{SHARE}/{_THEIR_OUTCOMES}"]
        _boot(run, _SECONDS_FOR_THEIRS, "python3", *words, f"--dev={run.target}0", gid)
    if not outcomes.exists():
        raise SetupError(f"rdma-core's tests broke off on {run.target}. See the output above.")
    return dict(Counter(json.loads(outcomes.read_text()).values()))


def _on_host(run: Run) -> dict[str, str]:
    return {**build.libraries().environment, COUNTERS_VARIABLE: str(run.folder)}


def _boot(run: Run, seconds: float, *command: str) -> None:
    module, libraries = build.module(run.target), build.libraries()
    run_in_guest(
        ["python3", f"{_IN_GUEST}/guest.py", module.name, str(seconds), *command],
        share=run.folder,
        timeout=seconds + _SECONDS_TO_BOOT_AND_STOP,
        environment=libraries.guest_environment,
        files={**libraries.guest_files, COUNTED_MODULE: module.binary},
    )
