"""Builds the reproducer of each known failure in some results, and runs it where that was seen."""

from __future__ import annotations

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path
from typing import NamedTuple

from conformance.lab.adapter import running_model
from conformance.lab.job import SHARE, Job
from conformance.lab.machine import run_job
from conformance.lab.models import MODELS
from conformance.render import reproducer
from conformance.results.model import CaseResult, DeviceResults
from conformance.results.reading import find

GOAL = 0.95
_BUILD = "cc -Wall -Wextra -Werror -o $name $name.c -libverbs -lrdmacm -lpthread"
# A guest builds only what the host could not, or what does not start there.
_RUN = f"""
cd "$1"
for file in *.c; do
    name=${{file%.c}}
    ./$name 2>&1 | grep -q usage || LD_PRELOAD= {_BUILD} || continue
    timeout 60 ./$name "$2" >$name.said 2>&1
    echo $? >$name.status
done
"""


class Trial(NamedTuple):
    case: CaseResult
    lines: int
    status: str  # of the program, or why there is none
    said: str = ""


def measure(results: DeviceResults, guest: str | None, folder: Path) -> list[Trial]:
    known = [case for case in results.cases if case.known]
    sources = [reproducer.source_or_none(case, results.facts) for case in known]
    for number, source in enumerate(sources):
        if source:
            (folder / f"{number}.c").write_text(source)
            subprocess.run(["sh", "-c", f"name={number}; {_BUILD}"], cwd=folder, check=False)
    if any(sources):
        _run_all(results, guest, folder, seconds=60 + 20 * len(known))

    def trial(number: int, case: CaseResult, source: str | None) -> Trial:
        status = folder / f"{number}.status"
        if not source or not status.exists():
            return Trial(case, 0, "not built" if source else "no record")
        said = status.with_suffix(".said").read_text().splitlines()[-2:]
        return Trial(case, source.count("\n"), status.read_text().strip(), " / ".join(said))

    return [trial(number, *each) for number, each in enumerate(zip(known, sources))]


def _run_all(results: DeviceResults, guest: str | None, folder: Path, seconds: float) -> None:
    device, script = results.device["name"], ["sh", "-c", _RUN, "sh"]
    if model := results.facts.get("model"):
        with running_model(MODELS[model], 0) as adapter:
            environment = {**os.environ, **adapter.environment}
            subprocess.run([*script, folder, device], env=environment, timeout=seconds, check=False)
    else:
        guest = guest or results.run["lab"]
        run_job(Job([*script, SHARE, device], guest=guest, share=folder, timeout=seconds))


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m tests.reproducers", description=__doc__)
    parser.add_argument("results", nargs="+", type=Path, metavar="DIR", help="of `lab`")
    parser.add_argument("--guest", help="run them in this one, to see what it has fixed")
    options, good = parser.parse_args(), True
    for found in (each for path in options.results for each in find(path)):
        with tempfile.TemporaryDirectory() as folder:
            trials = measure(found.results, options.guest, Path(folder))
        hits = [each for each in trials if each.status == "1"]
        lines = statistics.median([each.lines for each in trials if each.lines] or [0])
        print(f"{found.below}: {len(hits)} of {len(trials)} exit 1; the median has {lines} lines")
        if options.guest:
            by_cause = Counter((t.case.known["cause"][:70], t.status) for t in trials)
            for (cause, status), cases in by_cause.items():
                print(f"  {status}, {cases} times: {cause}")
            continue
        for each in trials:
            if each.status != "1":
                print(f"  {each.status}: {each.case.id}: {each.said}")
        good &= len(hits) >= GOAL * len(trials)
    return 0 if good else 1


if __name__ == "__main__":
    sys.exit(main())
