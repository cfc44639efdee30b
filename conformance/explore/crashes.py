"""Finding and shrinking the program of a batch that kills its process."""

from __future__ import annotations

import os
import signal
import tempfile
import time
from pathlib import Path
from typing import Any

from conformance.calls import text, trace
from conformance.explore import search
from conformance.explore.program import Program
from conformance.explore.shrinking import shrink
from conformance.harness.rig import Rig


def shrunk(rig: Rig, seconds: float) -> dict[str, Any]:
    """Evidence in place of the batch's own. There is none if no program crashes by itself."""
    search.traits_of(rig, rig.timeout)  # here, or every process would probe
    patience, end = search.short_patience(rig), time.monotonic() + seconds

    def crashes(program: Program, file: Path | None = None) -> bool:
        if not (pid := os.fork()):
            try:
                signal.signal(signal.SIGALRM, signal.SIG_DFL)
                signal.setitimer(signal.ITIMER_REAL, rig.timeout)
                with trace.writing_to(file):
                    search.play(rig, program, patience)
            finally:
                os._exit(0)
        return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]) not in (0, -signal.SIGALRM)

    program = next(filter(crashes, search.programs_of(rig, search.PROGRAMS)), None)
    if program is None:
        return {}
    program = shrink(program, crashes, lambda: time.monotonic() < end)
    with tempfile.TemporaryDirectory(prefix="rdma-conformance-") as folder:
        file = Path(folder, "trace")
        record = crashes(program, file) and trace.record_in(file.read_text("utf-8"), "crash")
    return {"program": program.lines(), "record": text.encode(record)} if record else {}
