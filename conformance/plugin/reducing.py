"""What a child does with a new failure's record: it shrinks it, and tries its reproducer."""

from __future__ import annotations

import os
import signal
import subprocess
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from conformance import outcome
from conformance.calls import text
from conformance.calls.engine import RunRace
from conformance.calls.record import Record
from conformance.calls.shrinking import shrink
from conformance.explore import crashes
from conformance.harness.replay import BROKEN, CANNOT_TELL, replay
from conformance.harness.rig import Rig
from conformance.harness.testbed import Testbed
from conformance.race import build
from conformance.render import reproducer
from conformance.results import exploring
from conformance.results.model import CaseResult
from conformance.setting import Setting

_OUTCOMES = {0: "did not reproduce", 1: "reproduced", 2: "could not tell"}


def reduce(
    result: CaseResult, setting: Setting, facts: dict[str, Any], seconds: float
) -> Iterator[dict[str, Any]]:
    """Yields evidence, each time better. The last has the reproducer's `outcome`."""
    testbed = Testbed(setting.port, setting.fabric, setting.peer)
    is_alone = not (setting.peer.host or setting.peer.separate_process)
    if result.verdict == "crash" and exploring.names_findings(result.id) and is_alone:
        smaller = crashes.shrunk(Rig(setting, outcome.Record(), {}, testbed), seconds)
        result.evidence.update(smaller)
        yield {"record": result.evidence["record"], **smaller}
    record = whole = text.decode(result.evidence["record"])
    about: dict[str, Any] = {"recorded_steps": len(whole.steps)}
    if setting.peer.host:
        yield {"reproducer": {**about, "outcome": "not tried", "why": "The target is on a peer."}}
        return
    can_replay = result.verdict == "fail" and not isinstance(record.steps[-1].call, RunRace)
    # A generated program has been shrunk by one who knows which of its calls depend on which.
    if can_replay and "program" not in result.evidence and not setting.peer.separate_process:
        end = time.monotonic() + seconds
        record = shrink(
            whole, lambda each: _fails(each, testbed, end), lambda: time.monotonic() < end
        )
    devices = setting.port.device, (setting.peer.device or setting.port.device)
    # C is quicker than the replay, so the smaller record has to prove itself again.
    for each in (record, whole)[: 1 + (record is not whole)]:
        result.evidence["record"] = stored = text.encode(each)
        tried = _try(
            reproducer.source(result, facts), devices, 2 * setting.fabric.wait_seconds + 15
        )
        if each is record or tried["outcome"] == _OUTCOMES[BROKEN]:
            yield {"record": stored, "reproducer": {**about, "steps": len(each.steps), **tried}}
        if tried["outcome"] in (_OUTCOMES[BROKEN], "not tried"):
            return


def _fails(record: Record, testbed: Testbed, end: float) -> bool:
    import conformance.verbs.executor  # noqa: F401 (once, and not in every process)

    if not (pid := os.fork()):
        status = CANNOT_TELL
        try:
            signal.signal(signal.SIGALRM, signal.SIG_DFL)
            signal.setitimer(signal.ITIMER_REAL, max(0.001, end - time.monotonic()))
            status = replay(record, testbed)
        finally:
            os._exit(status)
    return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]) == BROKEN


def _try(source: str, devices: tuple[str, str], seconds: float) -> dict[str, str]:
    with tempfile.TemporaryDirectory(prefix="rdma-conformance-") as folder:
        program = Path(folder, "reproducer")
        try:
            build.program(source, program)
            done = subprocess.run(
                [program, *devices], capture_output=True, errors="replace", timeout=seconds
            )
        except build.Unavailable as reason:
            return {"outcome": "not tried", "why": f"{str(reason)[0].upper()}{str(reason)[1:]}"}
        except (OSError, subprocess.TimeoutExpired) as error:
            why = getattr(error, "strerror", "it did not end")
            return {"outcome": _OUTCOMES[CANNOT_TELL], "why": f"It could not be run: {why}."}
    said = done.stderr.strip().splitlines()[-1:]
    ending = _OUTCOMES.get(done.returncode, _OUTCOMES[CANNOT_TELL])
    return {"outcome": ending, **({"why": said[0][:300]} if said else {})}
