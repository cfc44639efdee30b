"""`python -m tests.seeded`: see docs/contributing/seeded-bugs.md."""

from __future__ import annotations

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path

from conformance.lab.job import Job
from conformance.lab.machine import run_job
from conformance.lab.project import GUEST_FOLDER
from conformance.outcome import SetupError
from conformance.setting import LAB_VARIABLE

from . import stability, table
from .build import guest_files
from .faults import CORE, HERE, LIBRARIES, all_faults, guest_of, layers_of
from .guest import JOBS
from .records import Records, folder_for

UNFINISHED = 3
_ROOT = HERE.parents[1]
_LONGEST_TASK_SECONDS = 900
_ALL_JOBS = {**JOBS, "stability": stability}


def default_folder() -> Path:
    """Named after the source, so that a run resumes only while nothing has changed."""
    return folder_for("seeded", [HERE])


def boot(words: Sequence[str], seconds: float, share: Path) -> int:
    job = Job(
        ["python3", "-m", "seeded.guest", *words],
        guest=guest_of(words),
        timeout=seconds + _LONGEST_TASK_SECONDS,
        share=share,
        console=share / "console.log",
        environment={"PYTHONPATH": f"{GUEST_FOLDER}/tests", LAB_VARIABLE: guest_of(words)},
        files=guest_files(layers_of(words)),
    )
    return run_job(job)


def stack_of(task: str) -> tuple[str, bool]:
    """Tasks that share it can share a boot."""
    return guest_of([task]), not layers_of([task]).isdisjoint((LIBRARIES, CORE))


def work(options: argparse.Namespace) -> int:
    job, records = _ALL_JOBS[options.command], Records(options.out, options.command)
    for name in options.only:
        if not job.tasks([name]):
            raise SetupError(
                f"{options.command} has no {name!r}. See docs/contributing/seeded-bugs.md."
            )
    if options.command == "explore":
        records.put("duration", {"seconds": options.seconds})
    tasks, seconds = job.tasks(options.only), options.minutes * 60
    while waiting := records.missing(tasks):
        if job is stability:
            records.put(waiting[0], stability.perform(waiting[0], options.seed, records))
        else:
            try:
                alike = [task for task in waiting if stack_of(task) == stack_of(waiting[0])]
                words = [options.command, str(options.seed), str(seconds), *alike]
                boot(words, seconds, options.out)
            except SetupError as error:
                print(error, file=sys.stderr)
        left = records.missing(tasks)
        if left == waiting:
            raise SetupError("The guest finished no task. Its output above says why.")
        if left and options.once:
            print(f"{len(left)} tasks are left. The same command carries on.")
            return UNFINISHED
    lines, good = job.conclude(records, options.only)
    print(*lines, f"The records are in {records.folder}.", sep="\n")
    return 0 if good else 1


def run_under(options: argparse.Namespace) -> int:
    for name in options.faults.split(","):
        if name not in (fault.id for fault in all_faults()):
            raise SetupError(f"There is no fault {name!r}. See tests/seeded/faults/.")
    return boot(["under", options.faults, *options.words], 0, options.out)


def parse(argv: Sequence[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m tests.seeded")
    commands = parser.add_subparsers(dest="command", required=True)
    for name, job in _ALL_JOBS.items():
        command = commands.add_parser(name, help=job.__doc__, description=job.__doc__)
        command.set_defaults(act=work)
        command.add_argument("only", nargs="*", metavar="NAME", help="do just these")
        command.add_argument("--seed", type=int, default=1)
        command.add_argument("--minutes", type=float, default=10, help="reboot after this long")
        command.add_argument("--once", action="store_true", help="stop after one boot")
    commands.choices["explore"].add_argument(
        "--seconds", type=float, default=600, help="for each bug; a variant gets a tenth"
    )
    command = commands.add_parser("under", help="run a command in a guest, with faults on")
    command.set_defaults(act=run_under)
    command.add_argument("faults", metavar="FAULT[,FAULT]")
    command.add_argument("words", nargs="+", metavar="COMMAND")
    command = commands.add_parser(
        "table", help="write the results into docs/contributing/seeded-bugs.md"
    )
    command.set_defaults(act=lambda options: table.write(options.out, _ROOT))
    for command in commands.choices.values():
        command.add_argument("--out", type=Path, metavar="DIR", help="where the records are kept")
    return parser.parse_args(argv)


def main(argv: Sequence[str] | None = None) -> int:
    options = parse(argv)
    try:
        options.out = (options.out or default_folder()).absolute()
        options.out.mkdir(parents=True, exist_ok=True)
        return options.act(options)
    except (SetupError, OSError) as error:
        print(error, file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return UNFINISHED


if __name__ == "__main__":
    sys.exit(main())
