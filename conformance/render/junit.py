"""JUnit XML, in the dialect that Jenkins and GitLab read."""

from __future__ import annotations

from collections import Counter
from html import escape

from conformance.render.case import describe
from conformance.render.overview import Overview
from conformance.render.text import one_line, shortened, verdict_label
from conformance.results.model import FAILURES, CaseResult
from conformance.results.status import run_problems

_LONGEST_TEXT = 50_000


def junit(overview: Overview) -> str:
    run, cases = overview.results.run, all_cases(overview)
    tags = [_tag(case, overview.strict) for case in cases]
    counts = Counter(tags)
    totals = (
        f'tests="{len(cases)}" failures="{counts["failure"]}" errors="{counts["error"]}" '
        f'time="{sum(case.duration or 0 for case in cases):.3f}"'
    )
    started = f" timestamp={_quoted(run['started'][:19])}" if "started" in run else ""
    properties = [*overview.system, *((key, run[key]) for key in ("profile", "seed") if key in run)]
    properties += [("scope", overview.caveat)] if overview.caveat else []
    suite = escape(overview.label)
    lines = [
        '<?xml version="1.0" encoding="UTF-8"?>',
        f'<testsuites name="rdma-conformance" {totals}>',
        f'<testsuite name="{suite}" {totals} skipped="{counts["skipped"]}"{started}>',
        "<properties>",
        *(f'<property name="{name}" value={_quoted(value)}/>' for name, value in properties),
        "</properties>",
    ]
    # GitLab merges cases of one class and name, even from different files.
    place = f"{overview.model}-model" if overview.model else run.get("lab")
    prefix = f"{place}.{overview.port}" if place else overview.port
    classes = {rule: _quoted(f"{prefix}.{rule}") for rule in {case.rule for case in cases}}
    lines += [
        f"<testcase classname={classes[case.rule]} name={_quoted(case.id)} "
        f'time="{case.duration or 0:.3f}">{_body(case, tag)}</testcase>'
        for case, tag in zip(cases, tags)
    ]
    return "\n".join([*lines, "</testsuite>", "</testsuites>", ""])


def all_cases(overview: Overview) -> list[CaseResult]:
    return [*overview.results.cases, *run_problems(overview.results, overview.strict)]


def _tag(case: CaseResult, strict: bool) -> str:
    if case.verdict in FAILURES:
        return "failure" if strict or case.surprise else "skipped"
    return {"pass": "", "observed": "", "error": "error"}.get(case.verdict, "skipped")


def _body(case: CaseResult, tag: str) -> str:
    if not tag:
        observed = case.observed and escape(one_line(case.observed))
        return f"<system-out>observed: {observed}</system-out>" if observed else ""
    message = f"{verdict_label(case)}: {case.message or 'no reason was given'}"
    text = ""
    if case.verdict in (*FAILURES, "error"):
        text = escape(shortened(describe(case), _LONGEST_TEXT), quote=False)
    return (
        f'<{tag} type="{case.verdict}" message={_quoted(shortened(message, 1000))}>{text}</{tag}>'
    )


def _quoted(value: object) -> str:
    return f'"{escape(one_line(value))}"'
