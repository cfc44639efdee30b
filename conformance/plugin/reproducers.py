"""Getting a run's failures their reproducers, within the run's time for that."""

from __future__ import annotations

import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from conformance.calls import text, trace
from conformance.plugin.child import Child, ChildLost
from conformance.plugin.collect import Job
from conformance.plugin.plan import SHRINKING_SECONDS, Plan
from conformance.plugin.serving import Reduce, RunCase
from conformance.results.exploring import names_findings
from conformance.results.folder import device_folder_name
from conformance.results.model import CaseResult

_TRYING_SECONDS = 120.0


class Reproducers:
    """Only the first failure of a function and a check is worked on: the rest are much alike."""

    def __init__(self, seconds: float) -> None:
        self._left = seconds
        self._seen: set[tuple[str, ...]] = set()

    def wants(self, label: str, result: CaseResult) -> bool:
        if result.verdict in ("hang", "crash"):
            # The first time, it may have left the device as no second run should find it.
            worthwhile = "left_behind" not in result.evidence
        else:
            worthwhile = result.surprise and "record" in result.evidence
        check = result.evidence.get("check", {}).get("name", result.verdict)
        kind = (label, *result.id.split("/")[:2], check)
        if names_findings(result.id):  # of which each is reported once, and so has its own
            kind = (label, result.id)
        if not worthwhile or kind in self._seen or self._left <= 0:
            return False
        self._seen.add(kind)
        return True

    def work_on(
        self, result: CaseResult, request: RunCase, limit: float, new_child: Callable[[], Child]
    ) -> None:
        """Nothing that happens here changes the verdict."""
        began = time.monotonic()
        if "record" not in result.evidence:
            _record_again(result, request, limit, new_child())
        if "record" in result.evidence and result.surprise:
            _reduce(result, request, min(self._left, SHRINKING_SECONDS), new_child())
        self._left -= time.monotonic() - began


def trace_file(plan: Plan, job: Job) -> Path | None:
    """Under --trace. If the kernel stops, it stays beside the port's results."""
    if not (plan.options.trace and plan.options.out):
        return None
    folder = device_folder_name(job.target.port.device, job.target.port.number)
    return plan.options.out.absolute() / folder / trace.file_name(job.case.id)


def take_trace(result: CaseResult, file: Path) -> None:
    if result.verdict in ("hang", "crash"):
        with suppress(OSError, text.Unreadable):
            if record := trace.record_in(file.read_text(encoding="utf-8"), result.verdict):
                result.evidence["record"] = text.encode(record)
    file.unlink(missing_ok=True)


def _record_again(result: CaseResult, request: RunCase, limit: float, child: Child) -> None:
    with tempfile.TemporaryDirectory(prefix="rdma-conformance-") as folder:
        file, began = Path(folder, "trace"), time.monotonic()
        child.send(request._replace(trace=file))
        try:
            while not child.receive(limit, began).final:
                pass
        except ChildLost as lost:
            if lost.verdict == result.verdict:
                take_trace(result, file)
        finally:
            child.kill()


def _reduce(result: CaseResult, request: RunCase, seconds: float, child: Child) -> None:
    child.send(Reduce(request.item, request.round, result, seconds))
    try:
        while evidence := child.receive(seconds + _TRYING_SECONDS):
            result.evidence.update(evidence)
    except ChildLost as lost:
        unfinished = {"outcome": "could not tell", "why": f"The process that tried it {lost}."}
        result.evidence.setdefault("reproducer", unfinished)
    finally:
        child.kill()
