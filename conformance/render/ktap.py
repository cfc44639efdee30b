"""KTAP version 1, for kernel CI: a test for each rule, with its cases nested in it."""

from __future__ import annotations

from collections.abc import Iterator

from conformance.render.bug import replay
from conformance.render.junit import all_cases
from conformance.render.overview import Overview
from conformance.render.text import one_line, shortened
from conformance.results.model import FAILURES, CaseResult
from conformance.results.standing import grouped

_DIRECTIVES = {"hang": " # TIMEOUT", "error": " # ERROR"}


def ktap(overview: Overview) -> str:
    rules = grouped(all_cases(overview), lambda case: case.rule)
    lines = ["KTAP version 1", f"1..{len(rules)}", f"# {_safe(overview.verdict)}"]
    lines += [f"# {overview.caveat}"] if overview.caveat else []
    lines += [f"# {name}: {_safe(value)}" for name, value in overview.system]
    for number, (rule, cases) in enumerate(rules.items(), 1):
        endings = [_ending(case, overview.strict) for case in cases]
        lines += ["  KTAP version 1", f"  # Subtest: {_safe(rule)}", f"  1..{len(cases)}"]
        for place, (case, (result, directive)) in enumerate(zip(cases, endings), 1):
            lines += _diagnostics(case)
            lines.append(f"  {result} {place} {_safe(case.id)}{directive}")
        directives = {directive for _, directive in endings}
        if any(result == "not ok" for result, _ in endings):
            result, directive = "not ok", ""
        elif " # XFAIL" in directives:
            result, directive = "ok", " # XFAIL"
        else:
            result, directive = "ok", "" if "" in directives else " # SKIP"
        lines.append(f"{result} {number} {_safe(rule)}{directive}")
    return "\n".join(lines) + "\n"


def _ending(case: CaseResult, strict: bool) -> tuple[str, str]:
    if case.verdict in ("pass", "observed"):
        return "ok", ""
    if case.known and not strict:
        return "ok", " # XFAIL"
    if case.verdict in (*FAILURES, "error"):
        return "not ok", _DIRECTIVES.get(case.verdict, "")
    return "ok", f" # SKIP {case.verdict}" + (f": {_safe(case.message)}" if case.message else "")


def _diagnostics(case: CaseResult) -> Iterator[str]:
    if case.observed:
        yield f"  # observed: {_safe(case.observed)}"
    if case.verdict in (*FAILURES, "error"):
        yield f"  # {case.verdict}: {_safe(case.message or '')}"
        if case.known:
            yield f"  # known: {_safe(case.known['cause'])}"
        if replay(case):
            yield f"  # replay: {_safe(replay(case))}"


def _safe(text: str) -> str:
    """A hash sign would start a directive, and some parsers look for a version line anywhere."""
    return (
        shortened(one_line(text), 1000).replace("#", "\\x23").replace("TAP version", "TAP-version")
    )
