"""The exit status of a run."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from conformance.results.kernel_log import BETWEEN_CASES
from conformance.results.model import FAILURES, JUDGED, CaseResult, DeviceResults
from conformance.results.wording import count
from conformance.rules import catalogue

NO_SURPRISE, SURPRISE, WRONG_USAGE, NO_VERDICT = 0, 1, 2, 3


def unmet(requirements: Iterable[str], cases: Iterable[CaseResult]) -> list[str]:
    """The required rules that were not judged, and the areas in which no rule was."""
    judged = {case.rule for case in cases if case.verdict in JUDGED}
    judged |= {rule.partition(".")[0] for rule in judged}
    return [name for name in requirements if name not in judged]


def exit_status(
    devices: Sequence[DeviceResults], strict: bool, untested: Sequence[str] = ()
) -> tuple[int, str]:
    """The status and the reason for it. `untested` names ports that could not be tested."""
    cases = [case for device in devices for case in device.cases]
    known = sum(case.verdict in FAILURES and not case.surprise for case in cases)
    if new := sum(case.surprise for case in cases):
        return SURPRISE, count(new, "new failure")
    if lacking := {each["feature"] for device in devices for each in device.missing_features}:
        return SURPRISE, f"{count(len(lacking), 'missing feature')}: {', '.join(sorted(lacking))}"
    if strict and known:
        return SURPRISE, f"{count(known, 'known failure')}, and the run is strict"
    if errors := sum(case.verdict == "error" for case in cases):
        return NO_VERDICT, f"{count(errors, 'case')} ended in an error"
    if untested:
        return NO_VERDICT, f"{', '.join(untested)} could not be tested"
    if not all(device.run["complete"] for device in devices):
        return NO_VERDICT, "the run did not finish"
    if any(device.run.get("damage") for device in devices):
        return NO_VERDICT, "the journal is damaged, so a failure may be missing"
    remarks = [str(text) for device in devices for text in device.run.get("remarks", ())]
    if any(text.endswith(BETWEEN_CASES) for text in remarks):
        return NO_VERDICT, "the kernel reported a fault between cases"
    for device in devices:
        if nothing := _nothing_judged(device.cases):
            where = f" on {device.label}" if len(devices) > 1 else ""
            return NO_VERDICT, f"{nothing}{where}; select cases that the device supports"
    if not devices:
        return NO_VERDICT, "no port was tested"
    if missing := {name for device in devices for name in device.unmet_requirements}:
        return NO_VERDICT, f"required but not judged: {', '.join(sorted(missing))}"
    return NO_SURPRISE, f"no surprise, {count(known, 'known failure')}" if known else "no surprise"


def run_problems(results: DeviceResults, strict: bool) -> list[CaseResult]:
    """What no case's verdict shows, as cases, lest a reader of verdicts take it for success."""
    problems = [
        CaseResult(f"run/has-{each['feature']}", "run", "fail", message=lacks(each))
        for each in results.missing_features
    ]
    status, reason = exit_status([results], strict)
    damage = [str(text) for text in results.run.get("damage", ())]
    if causes := damage if results.run["complete"] else [results.run["stopped"], *damage]:
        reason = " ".join(causes)
    elif status != NO_VERDICT or results.counts().get("error"):
        return problems
    elif why := Counter(case.message for case in results.cases if case.message).most_common(1):
        reason = f"{reason}. {why[0][0]}" if _nothing_judged(results.cases) else reason
    return [*problems, CaseResult("run/usable-verdict", "run", "error", message=reason)]


def lacks(missing: Mapping[str, Any]) -> str:
    return (
        f"{missing['feature']} is missing in {count(missing['cases'], 'case')}, although "
        f"{missing['source']} promises it. {missing['reason']}"
    )


def _nothing_judged(cases: Sequence[CaseResult]) -> str | None:
    """Observations are enough only for a run that asked for nothing else."""
    verdicts = {case.verdict for case in cases}
    if verdicts & {"pass", "fail"}:
        return None
    if "observed" not in verdicts:
        return "no rule was judged"
    unjudged = (catalogue().get(case.rule) for case in cases if case.verdict != "observed")
    binding = any(rule is None or rule.level != "observe" for rule in unjudged)
    return "no binding rule was judged" if binding else None


def gravest(statuses: Sequence[int]) -> int:
    for status in (SURPRISE, WRONG_USAGE):
        if status in statuses:
            return status
    return NO_VERDICT if any(statuses) else 0
