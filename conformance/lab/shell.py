"""Run any command in a guest or on a model: `python -m conformance.lab.shell -- ibv_devinfo`."""

from __future__ import annotations

import argparse
import os
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from conformance.config.candidate_flags import add_candidate_flags
from conformance.config.errors import UsageError
from conformance.lab.adapter import running_model, take_notes
from conformance.lab.candidate import STOCK, Candidate, parse_candidate
from conformance.lab.equip import equip
from conformance.lab.guests import DEFAULT_GUEST, GUESTS
from conformance.lab.host import child, say, termination_as_interrupt
from conformance.lab.job import PEER, SHARE, Job
from conformance.lab.machine import run_job
from conformance.lab.models import MODELS, Model
from conformance.outcome import SetupError

# As for env(1) and timeout(1): our own failure, apart from any usual status of the command.
_LAB_FAILED = 125
_INTERRUPTED = 130
_OF_THE_JOB = (
    "command",
    "guest",
    "pair",
    "loss_percent",
    "soft",
    "cpus",
    "timeout",
    "share",
    "console",
)


def run_in_guest(
    command: Sequence[str], candidate: Candidate = STOCK, **options: Any
) -> subprocess.CompletedProcess[str]:
    """Run a command, showing its output and returning it too. The options are those of `Job`."""
    stdout: list[str] = []
    stderr: list[str] = []

    def on_stdout(text: str) -> None:
        stdout.append(text)
        print(text, end="", flush=True)

    def on_stderr(text: str) -> None:
        stderr.append(text)
        print(text, end="", file=sys.stderr, flush=True)

    status = run_job(equip(Job(command, **options), candidate), on_stdout, on_stderr)
    return subprocess.CompletedProcess(command, status, "".join(stdout), "".join(stderr))


def run_on_model(model: Model, command: Sequence[str], seed: int, timeout: float) -> int:
    """Run a command on the host, with the model as its one device, and say what that saw."""
    with termination_as_interrupt(), running_model(model, seed) as adapter:
        try:
            with child(command, env={**os.environ, **adapter.environment}) as process:
                status = process.wait(timeout)
        except OSError as error:
            raise SetupError(f"cannot run {command[0]}: {error.strerror}.") from None
        except subprocess.TimeoutExpired:
            raise SetupError(f"{command[0]} reached its time limit of {timeout:g} s") from None
        finally:
            for note in take_notes(adapter.folder):
                say(f"the model saw: {note}")
    return status if status >= 0 else 128 - status


def parse_job(argv: Sequence[str] | None) -> tuple[Job, Candidate, Model | None, int]:
    parser = argparse.ArgumentParser(
        prog="python -m conformance.lab.shell",
        description="Run a command as root in a fresh guest, in a copy of the suite's source.",
        epilog=f"The exit status is the command's, or {_LAB_FAILED} if the lab itself fails.",
    )
    add = parser.add_argument
    add("--guest", choices=list(GUESTS), default=DEFAULT_GUEST)
    add("--pair", action="store_true", help=f"boot a second guest, reached by 'ssh {PEER}'")
    add("--loss", dest="loss_percent", type=float, default=0.0, metavar="PERCENT",
        help="lose and reorder this share of the RDMA packets between a pair")  # fmt: skip
    add("--no-soft", dest="soft", action="store_false", help="do not make rxe0 and siw0")
    add("--cpus", type=int, default=Job.cpus, metavar="N")
    add("--timeout", type=float, default=Job.timeout, metavar="SECONDS")
    add("--share", type=Path, metavar="DIR", help=f"mount this folder, writable, at {SHARE}")
    add("--console", type=Path, metavar="FILE", help="write the kernel's console here")
    add_candidate_flags(add)
    add("--model", choices=list(MODELS), help="run it on the host instead, over this adapter")
    add("--seed", type=int, default=0, metavar="N", help="of the model's delays")
    add("command", nargs="+", metavar="COMMAND")
    arguments = parser.parse_args(argv)
    try:
        candidate = parse_candidate(arguments)
    except UsageError as error:
        parser.error(str(error))
    model, seed = MODELS.get(arguments.model), arguments.seed
    job = Job(**{name: getattr(arguments, name) for name in _OF_THE_JOB})
    if model and (job, candidate) != (Job(job.command, timeout=job.timeout), STOCK):
        parser.error("--model boots no guest, so it goes with --seed and --timeout only")
    if not 0 <= job.loss_percent < 100:
        parser.error("--loss must be at least 0 and below 100")
    if job.loss_percent and not job.pair:
        parser.error("--loss needs a link to lose packets on: add --pair")
    if job.cpus < 1 or not job.timeout > 0:
        parser.error("--cpus and --timeout must be above 0")
    if job.share and not job.share.is_dir():
        parser.error(f"--share: {job.share} is not a folder")
    return job, candidate, model, seed


def main(argv: Sequence[str] | None = None) -> int:
    try:
        job, candidate, model, seed = parse_job(argv)
        if model:
            return run_on_model(model, job.command, seed, job.timeout)
        with termination_as_interrupt():
            return run_job(equip(job, candidate))
    except SetupError as error:
        say(str(error))
        return _LAB_FAILED
    except KeyboardInterrupt:
        return _INTERRUPTED


if __name__ == "__main__":
    sys.exit(main())
