"""The results of generated programs.

A batch of programs is a case like any other. What it finds is a further result, under the rule
that was broken, with an id that is the same whichever program found it.
"""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import replace

from conformance.results.model import FAILURES, TALLIES, CaseResult
from conformance.results.wording import count

RULE = "explore.programs"
_FUNCTION = "explored"
_VERBS_MODULE = re.compile(
    r"verbs/(cq|post|qp|mw|memory|device)\.py"
)  # in a stack, innermost first


def finding_id(rule: str, params: Mapping[str, str]) -> str:
    return f"{rule}/{_FUNCTION}/{','.join(f'{key}={value}' for key, value in params.items())}"


def names_findings(pattern: str) -> bool:
    return pattern.lower().split("/")[1:2] == [_FUNCTION]


def split(result: CaseResult) -> tuple[CaseResult, CaseResult | None]:
    """A batch's own result, and its finding if it has one."""
    if result.rule != RULE or result.verdict not in FAILURES:
        return result, None
    evidence = dict(result.evidence)
    params = {"check": result.verdict}
    if module := _VERBS_MODULE.search(str(evidence.get("stacks"))):
        params["in"] = module[1]
    about = evidence.pop("finding", {"rule": RULE, "params": params})
    name, rule, params = finding_id(**about), about["rule"], about["params"]
    finding = CaseResult(name, rule, result.verdict, params, result.message, evidence=evidence)
    measurements = {**result.measurements, "found": {name: 1}}
    batch = replace(result, verdict="observed", observed="found a failure", message=None)
    return replace(batch, evidence={}, measurements=measurements, known=None), finding


def supersedes(finding: CaseResult, earlier: CaseResult | None) -> bool:
    """Equal findings are kept once, but a known one does not stand for one that is not."""
    return earlier is None or (finding.surprise and not earlier.surprise)


def totals(cases: Iterable[CaseResult]) -> dict[str, Counter[str]]:
    sums = {name: Counter[str]() for name in TALLIES}
    for case in cases:
        for name in TALLIES if case.rule == RULE else ():
            tally = case.measurements.get(name)
            if isinstance(tally, dict):
                sums[name].update({key: n for key, n in tally.items() if isinstance(n, int)})
    return sums


def sentences(cases: Iterable[CaseResult]) -> list[str]:
    explored, steered, found = totals(cases).values()
    if not (explored or found):
        return []
    lines = [
        f"Explored {count(explored['programs'], 'program')} with {explored['calls']} calls and "
        f"{explored['completions']} completions; {sum(found.values())} ended in a finding."
    ]
    if steered:
        each = ", ".join(f"{name} {times}" for name, times in steered.most_common())
        lines.append(
            f"Steered round known deviations {count(sum(steered.values()), 'time')}: {each}."
        )
    return lines
