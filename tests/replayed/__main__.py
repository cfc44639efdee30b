"""`python -m tests.replayed`: see docs/contributing/replayed-bugs.md."""

from __future__ import annotations

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path

from conformance.lab.host import termination_as_interrupt
from conformance.outcome import SetupError
from tests.seeded.exploring import describe, headline, median_calls, reasons, survivors
from tests.seeded.records import Records, folder_for

from . import exploring, table
from .bugs import HERE, bugs
from .score import score

UNFINISHED = 3


def default_folder(seed: int) -> Path:
    """Named after the source, so that a run resumes only while nothing has changed."""
    return folder_for("replayed", [HERE], seed)


def parse(argv: Sequence[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m tests.replayed", description=__doc__)
    parser.add_argument("only", nargs="*", metavar="BUG", help="do just these bugs")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--out", type=Path, metavar="DIR", help="where the records are kept")
    parser.add_argument(
        "--table", action="store_true", help="renew docs/contributing/replayed-bugs.md"
    )
    parser.add_argument(
        "--explore",
        type=float,
        metavar="SECONDS",
        help="by generated programs alone, so long for each",
    )
    options = parser.parse_args(argv)
    if unknown := [name for name in options.only if name not in bugs()]:
        parser.error(f"there is no bug {unknown[0]!r}. See tests/replayed/bugs/.")
    if (options.only or options.explore) and options.table:
        parser.error("the table needs every bug, and the written cases. Give --table alone.")
    return options


def attempt(name: str, options: argparse.Namespace) -> dict:
    if options.explore:
        return exploring.score(bugs()[name], options.seed, options.explore)
    return score(bugs()[name], options.seed)


def main(argv: Sequence[str] | None = None) -> int:
    options = parse(argv)
    records, found = (
        Records(
            options.out or default_folder(options.seed), "explore" if options.explore else "score"
        ),
        {},
    )
    real = [name for name, bug in bugs().items() if bug.real]
    in_areas = [name for name in real if name not in reasons("outside")]
    try:
        with termination_as_interrupt():
            for name in options.only or (in_areas if options.explore else bugs()):
                found[name] = records.get(name) or attempt(name, options)
                records.put(name, found[name])
                case = found[name]["caught"]
                outcome = f"{case['verdict']} in {case['id']}" if case else "SURVIVED"
                print(
                    f"{name}: {describe(found[name]) if options.explore else outcome}", flush=True
                )
    except (SetupError, OSError) as error:
        print(error, file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        print("Interrupted. The same command carries on.", file=sys.stderr)
        return UNFINISHED
    if options.table:
        table.write(found)
    if options.explore:
        line, good = headline("bugs", options.only or real, found)
        print(line, *survivors(found), median_calls(found.values()), sep="\n")
    else:
        good = all(record["caught"] for record in found.values())
        print(table.headline(found), table.headline(found, real=False))
    print(f"The records are in {records.folder}.")
    return 0 if good else 1


if __name__ == "__main__":
    sys.exit(main())
