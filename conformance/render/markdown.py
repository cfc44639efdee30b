"""A short summary in Markdown, for a CI job's page or a merge request."""

from __future__ import annotations

import re

from conformance.render import changes
from conformance.render.bug import replay
from conformance.render.overview import STATE_LABELS, Overview
from conformance.render.text import listed, one_line, shortened, tally
from conformance.results.wording import count

_MOST_CAUSES = 40


def markdown(overview: Overview) -> str:
    system = ", ".join(f"{name} {value}" for name, value in overview.system)
    blocks = [
        f"# RDMA conformance: {_text(overview.label)}",
        f"Verdict: {_text(overview.verdict)}",
        _text(f"{overview.extent} Cases: {tally(overview.results.counts()) or 'none'}."),
        _text(f"Tested on {system}. {overview.caveat}".rstrip()),
    ]
    if overview.since:
        blocks.append(f"Since the earlier run: {_text(changes.headline(overview.since))}")
    if overview.causes:
        blocks.append("## Failures")
    for cause in overview.causes[:_MOST_CAUSES]:
        title = f"{listed(cause.rules, 4)} ({STATE_LABELS[cause.state][1]})"
        common = f", all with {', '.join(cause.common)}" if cause.common else ""
        blocks.append(f"### {_text(title)}")
        blocks.append(_text(f"In {count(len(cause.cases), 'case')}{common}: {cause.title}"))
        if command := replay(cause.examples[0][0]).strip():
            blocks.append(f"    {command}")
    if len(overview.causes) > _MOST_CAUSES:
        blocks.append(f"The report has {len(overview.causes) - _MOST_CAUSES} more.")
    if overview.remarks:
        blocks += ["## Remarks", "\n".join(f"- {_text(each)}" for each in overview.remarks)]
    rows = [f"| {each.topic} | {_text(each.headline)} |" for each in overview.answers]
    blocks += ["## Portability", "\n".join(["| question | answer |", "|---|---|", *rows])]
    return "\n\n".join(blocks) + "\n"


def _text(text: str) -> str:
    """For anywhere but the start of a line. Inside a word, an underscore is harmless."""
    special = r"[\\`*\[\]<>&|~#$@]|(?<![A-Za-z0-9])_|_(?![A-Za-z0-9])|:(?=//)|(?<=www)\."
    return re.sub(special, r"\\\g<0>", shortened(one_line(text), 1000))
