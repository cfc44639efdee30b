"""A failure as text to paste into a bug report."""

from __future__ import annotations

import textwrap

from conformance.render.case import outline
from conformance.render.overview import Overview
from conformance.render.text import listed, one_line, printable, shortened
from conformance.results.causes import Cause
from conformance.results.model import CaseResult
from conformance.results.wording import count
from conformance.rules import catalogue

_WIDTH = 72  # for mailing lists
_LONGEST_EVIDENCE = 20_000


def replay(case: CaseResult) -> str:
    return one_line(case.evidence.get("replay", ""))


def evidence(case: CaseResult) -> str:
    parts = {"controls": case.controls, **case.evidence, "replay": None, **case.measurements}
    lines = outline({key: value for key, value in parts.items() if value not in (None, [], {})})
    return printable(shortened("\n".join(lines), _LONGEST_EVIDENCE))


def bug_report(overview: Overview, cause: Cause) -> str:
    case = cause.examples[0][0]
    rule = catalogue().get(case.rule)
    extent = f"{count(len(cause.cases), 'case')} failed, in {listed(cause.rules, 10)}"
    if cause.common:
        extent += f", all with {', '.join(cause.common)}"
    seen = f"{case.verdict}: {case.message or ''}"
    system = [*overview.system, ("suite", overview.results.run.get("suite_version", "unknown"))]
    sections = {
        "What should happen": rule and _wrapped(rule.statement),
        f"Why ({rule and rule.basis})": rule
        and "\n".join(
            [_wrapped(rule.argument), *(f"{each.title}\n  {each.url}" for each in rule.sources)]
        ).strip(),
        "What happens": f"{_wrapped(seen)}\n{_wrapped(extent + '.')}",
        "Known cause": cause.known and f"{_wrapped(cause.title)}\n{cause.known.get('link', '')}",
        "To reproduce": replay(case),
        "System": "\n".join(f"{name}: {value}" for name, value in system),
        "Not seen on hardware": _wrapped(overview.caveat),
        f"Evidence from {case.id}": evidence(case),
    }
    blocks = [
        f"{title}:\n{textwrap.indent(text.rstrip(), '  ')}"
        for title, text in sections.items()
        if isinstance(text, str) and text
    ]
    subject = f"Subject: {overview.provider} breaks {case.rule}"
    return printable("\n\n".join([subject, *blocks]) + "\n")


def _wrapped(text: str) -> str:
    return textwrap.fill(shortened(text, 2000), _WIDTH - 2, break_on_hyphens=False)
