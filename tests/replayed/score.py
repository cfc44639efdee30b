"""Does `standard` catch a bug?"""

from __future__ import annotations

import json
import os
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import closing
from pathlib import Path

from conformance.lab.cache import locked
from conformance.lab.host import child, say
from conformance.outcome import SetupError
from conformance.results.folder import JOURNAL
from conformance.results.model import FAILURES

from .bugs import Bug, put_back
from .source import clean_tree

_POLL_SECONDS = 0.1
_SECONDS_FOR_A_RUN = 1200


def score(bug: Bug, seed: int) -> dict:
    """The first failure that the clean tree does not give, or else how many cases were run."""
    # The shorter time limit is for the bugs that hang.
    common = [f"--model={bug.model}", "--profile=standard", "--timeout-scale=0.4", f"--seed={seed}"]
    common.append("--shrink=0")
    clean = clean_tree()
    tree, tried = clean.with_name("edited"), set()
    with locked(tree.with_suffix(".lock"), lambda: say("waiting for another score")):
        put_back(bug, clean, tree)
        for selection in [f"--rule={','.join(bug.rules)}"], []:
            with closing(results_on(tree, [*common, *selection])) as results:
                for result in results:
                    suspect = result["verdict"] in FAILURES and "known" not in result
                    if suspect and _holds_on(clean, result["id"], common):
                        return {"seed": seed, "caught": result}
                    tried.add(result["id"])
    return {"seed": seed, "caught": None, "cases": len(tried)}


def _holds_on(tree: Path, case: str, common: Sequence[str]) -> bool:
    verdicts = {
        each["id"]: each["verdict"] for each in results_on(tree, [*common, f"--case={case}"])
    }
    return verdicts.get(case) == "pass"


def results_on(tree: Path, arguments: Sequence[str]) -> Iterator[dict]:
    """Each case's result as it reaches the journal. Closing the iterator ends the run."""
    with tempfile.TemporaryDirectory(prefix="rdma-replayed-") as scratch:
        out, output = Path(scratch, "out"), Path(scratch, "output")
        words = ["lab", f"--rdma-core={tree}", f"--out={out}", *arguments]
        command = [sys.executable, "-m", "conformance", *words]
        with output.open("wb") as log, child(command, stdout=log, stderr=subprocess.STDOUT) as run:
            for event in _events(run, out):
                if event["event"] in ("result", "found"):
                    yield event["case"]
                elif event["event"] == "end" and event["complete"]:
                    return
        raise SetupError(f"The run did not finish: {output.read_text().strip()[-2000:]}")


def _events(run: subprocess.Popen[bytes], out: Path) -> Iterator[dict]:
    """A run may rewrite its journal, whose events then come again."""
    offsets: Counter[int] = Counter()
    ended, deadline = False, time.monotonic() + _SECONDS_FOR_A_RUN
    while not ended and time.monotonic() < deadline:
        time.sleep(_POLL_SECONDS)
        ended = run.poll() is not None
        for journal in out.glob(f"**/{JOURNAL}"):
            with journal.open("rb") as file:
                inode = os.fstat(file.fileno()).st_ino
                file.seek(offsets[inode])
                lines = [line for line in file if line.endswith(b"\n")]
            offsets[inode] += sum(map(len, lines))
            yield from map(json.loads, lines)
