"""Providers and kernels side by side, rule by rule, with the differences first."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from conformance.render.models import device_title
from conformance.render.overview import Overview
from conformance.render.pages import fill
from conformance.results.standing import Standing, depends_on_timing, grouped
from conformance.rules import catalogue

SECTIONS = {
    "verdicts": "Verdicts differ",
    "observations": "Observations differ",
    "coverage": "Only coverage differs",
    "broken": "Broken wherever it binds",
    "same": "The same, but for timing",
}


class Column(NamedTuple):
    overview: Overview
    name: str  # the folder, which tells like devices apart
    report: str  # the address of its page

    @property
    def title(self) -> str:
        words = [word for word in self.name.split("/") if word != self.overview.model]
        return device_title(" ".join(words), self.overview.results.facts)


def section_of(row: Sequence[Standing]) -> str:
    """Cases are compared by id, so that a smaller selection is no difference in behaviour."""
    cases = grouped((case for each in row for case in each.cases), lambda case: case.id).values()
    broken = {bool(each.failures) for each in row if each.decided}
    decided = (
        {case.verdict for case in same} & {"pass", "fail", "hang", "crash"} for same in cases
    )
    if len(broken) > 1 or any(len(verdicts) > 1 for verdicts in decided):
        return "verdicts"
    for same in cases:
        judged = [case for case in same if case.verdict in ("pass", "observed", "fail")]
        if len({_behaviour(case.verdict, case.observed) for case in judged}) > 1 and not any(
            map(depends_on_timing, judged)
        ):
            return "observations"
    if len({bool(each.judged or each.failures) for each in row}) > 1:
        return "coverage"
    return "broken" if any(each.failures for each in row) else "same"


def _behaviour(verdict: str, observed: str | None) -> str:
    """A rule that passes where it binds, and holds where it does not, behaves alike."""
    return "does not hold" if verdict == "fail" else observed or "holds"


def matrix_page(columns: Sequence[Column]) -> str:
    rules = dict.fromkeys(rule for column in columns for rule in column.overview.rules)
    rows = [[each.overview.rules.get(rule, Standing(rule)) for each in columns] for rule in rules]
    groups = grouped((row for row in rows if any(each.cases for each in row)), section_of)
    return fill(
        "matrix.html",
        columns=columns,
        sections={key: groups[key] for key in SECTIONS if key in groups},
        titles=SECTIONS,
        catalogue=catalogue(),
    )
