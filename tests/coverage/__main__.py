"""`python -m tests.coverage`: see docs/contributing/code-coverage.md."""

from __future__ import annotations

import argparse
import sys
import time
from collections.abc import Sequence
from pathlib import Path

from conformance.lab.host import termination_as_interrupt
from conformance.outcome import SetupError
from tests.seeded.records import folder_for

from . import table
from .build import PROVIDERS
from .measure import SUITE, TARGETS, THEIRS, Run, advance, provider_of
from .tally import tally

UNFINISHED = 3


def default_folder() -> Path:
    """Named after the source, so that runs add up only while the suite has not changed."""
    return folder_for("coverage")


def parse(argv: Sequence[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m tests.coverage", description=__doc__)
    commands = parser.add_subparsers(dest="command", required=True)
    add = commands.add_parser("measure", help="run tests; words after -- go to `run`").add_argument
    add("--tests", choices=(SUITE, THEIRS), help="run only these")
    add("--minutes", type=float, default=10, help="reboot a guest after this long")
    add("--once", action="store_true", help="stop after one boot or model")
    add = commands.add_parser("report", help="add up the runs so far").add_argument
    add("--lines", action="store_true", help="print each line of the data path that is left")
    add("--table", action="store_true", help="renew docs/contributing/code-coverage.md")
    for command in commands.choices.values():
        command.add_argument("only", nargs="*", metavar="TARGET", help=", ".join(TARGETS))
        command.add_argument("--out", type=Path, metavar="DIR", help="where the runs are kept")
        command.set_defaults(lines=False, table=False)
    own = argv.index("--") if "--" in argv else len(argv)
    options = parser.parse_args(argv[:own], argparse.Namespace(arguments=argv[own + 1 :]))
    if unknown := [name for name in options.only if name not in TARGETS]:
        parser.error(f"there is no target {unknown[0]!r}. Choose from {', '.join(TARGETS)}.")
    if options.only and options.table:
        parser.error("the table needs every provider. Name none.")
    if options.arguments and (options.command == "report" or options.tests == THEIRS):
        parser.error("the words after -- are for a run of the suite. Leave them out.")
    if options.command == "measure" and not options.minutes >= 1:
        parser.error("--minutes must be at least 1.")
    return options


def measure(options: argparse.Namespace) -> int:
    kinds = [options.tests] if options.tests else [SUITE] if options.arguments else [SUITE, THEIRS]
    targets = options.only or TARGETS
    runs = [Run(options.out, kind, each, options.arguments) for each in targets for kind in kinds]
    while run := next((run for run in runs if not run.finished), None):
        began = time.monotonic()
        advance(run, options.minutes * 60)
        print(f"{run.tests} on {run.target}: {time.monotonic() - began:.0f} s", flush=True)
        if options.once and not all(run.finished for run in runs):
            print("The same command carries on.", file=sys.stderr)
            return UNFINISHED
    return report(options)


def report(options: argparse.Namespace) -> int:
    providers = list(dict.fromkeys(map(provider_of, options.only or PROVIDERS)))
    for name in providers:
        if not any((options.out / tests / name).is_dir() for tests in (SUITE, THEIRS)):
            raise SetupError(f"{options.out} has no run on {name}. Use `measure` first.")
    tallies = {
        name: {tests: tally(name, options.out / tests) for tests in (SUITE, THEIRS)}
        for name in providers
    }
    if options.table:
        table.write(tallies, options.out)
    for by_tests in tallies.values() if options.lines else ():
        print(*table.left_by_line(by_tests[SUITE]), sep="\n")
    missed = list(table.shortfalls(tallies))
    print(*table.figures(tallies), *missed, f"The runs are in {options.out}.", sep="\n")
    return 1 if missed else 0


def main(argv: Sequence[str]) -> int:
    options = parse(argv)
    options.out = (options.out or default_folder()).absolute()
    try:
        with termination_as_interrupt():
            return measure(options) if options.command == "measure" else report(options)
    except (SetupError, OSError) as error:
        print(error, file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        print("Interrupted. The same command carries on.", file=sys.stderr)
        return UNFINISHED


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
