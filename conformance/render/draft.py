"""Drafting an expectation file from the new failures of one or more runs."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator, Sequence

from conformance.render.text import one_line
from conformance.results.causes import LIST, VARYING
from conformance.results.kernel_log import REPORTED
from conformance.results.model import IN_TEARDOWN, CaseResult, DeviceResults
from conformance.results.standing import function_of, grouped
from conformance.results.versions import BRANCH_NUMBERS, dotted, parse_version

HEADING = """\
# Known deviations, drafted by `rdma-conformance draft`. Pass this file with --expect.
# Each entry hides a real failure from the exit status. Write its cause, or delete it.
format = 1
"""
_LONGEST_MESSAGE = 200


def draft(runs: Sequence[DeviceResults]) -> tuple[str, int]:
    """The file's text, and how many entries it has.

    Runs on the same provider and versions are pooled, which shows the intermittent failures.
    """
    entries = [
        entry
        for conditions, alike in grouped(runs, _conditions).items()
        for entry in _entries(conditions, [case for run in alike for case in run.cases])
    ]
    return "\n".join([HEADING, *entries]), len(entries)


def _conditions(results: DeviceResults) -> tuple[str, ...]:
    lines = [f"provider = {_quoted(results.device['provider'])}"]
    if model := results.facts.get("model"):
        lines.append(f"model = {_quoted(str(model))}")
    for fact in ["rdma_core"] if model else BRANCH_NUMBERS:
        version = parse_version(str(results.facts.get(fact)))
        if version and any(version):
            lines.append(f'{fact} = "=={dotted(version[: BRANCH_NUMBERS[fact]])}"')
    return tuple(lines)


def _entries(conditions: Sequence[str], cases: Sequence[CaseResult]) -> Iterator[str]:
    passed = {case.id for case in cases if "pass" in (case.verdict, *case.round_verdicts)}
    failures = grouped(
        (case for case in cases if case.surprise),
        lambda case: (function_of(case), case.verdict, case.id in passed),
    )
    for (_, verdict, intermittent), group in failures.items():
        ids = "".join(f"    {_quoted(each)},\n" for each in dict.fromkeys(c.id for c in group))
        lines = ["[[deviation]]", *conditions, f"case = [\n{ids}]"]
        if verdict != "fail":
            lines.append(f'verdict = "{verdict}"')
        elif all(case.message for case in group):
            patterns = dict.fromkeys(_pattern(case.message or "") for case in group)
            lines.append(f"message = {_quoted('|'.join(patterns))}")
        if verdict == "fail" and any(IN_TEARDOWN in (case.message or "") for case in group):
            lines.append('verdict = ["fail", "hang", "crash"]')
        names = dict.fromkeys(map(_check_of, group))
        if "" not in names:
            lines.append(f"check = [{', '.join(map(_quoted, names))}]")
        if intermittent:
            lines.append("intermittent = true")
        lines.append(f"cause = {_quoted(f'Not yet explained. {group[0].message or verdict}')}")
        yield "\n".join(lines) + "\n"


def _check_of(case: CaseResult) -> str:
    """A report from the kernel may come with a failed check or without, so it has none."""
    check = case.evidence.get("check")
    if not isinstance(check, dict) or REPORTED in (case.message or ""):
        return ""
    return str(check.get("name") or "").strip()


def _pattern(message: str) -> str:
    """Matches the same sentence with other numbers and lists, as the next seed will give."""

    def literal(text: str) -> str:
        text = re.sub(r"[\\.^$*+?()\[\]{}|]", r"\\\g<0>", text)
        return "".join(c if c.isprintable() else r"[\s\S]" for c in text)

    parts = VARYING.split(message[:_LONGEST_MESSAGE].strip())
    parts[::2] = map(literal, parts[::2])
    parts[1::2] = (LIST if part.startswith("[") else r"\w+" for part in parts[1::2])
    return "".join(parts) or "^"


def _quoted(text: str) -> str:
    text = one_line(text)
    return f"'{text}'" if "\\" in text and "'" not in text else json.dumps(text, ensure_ascii=False)
