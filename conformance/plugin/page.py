"""Verdicts on pytest-html's page. It takes every string as markup, so all are escaped here."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from html import escape
from typing import Any

import pytest

from conformance.plugin import internals
from conformance.plugin.plan import Target
from conformance.plugin.reports import result_of
from conformance.plugin.run import Run
from conformance.render.case import describe
from conformance.render.summary import summarize
from conformance.render.text import printable, verdict_label

# pytest-html filters and colours its rows by these words. A known failure is still a failure.
GROUPS = {
    **dict.fromkeys(("pass", "observed"), "Passed"),
    **dict.fromkeys(("fail", "hang", "crash"), "Failed"),
    **dict.fromkeys(("unsupported", "inconclusive"), "Skipped"),
    "error": "Error",
}
COLUMNS = {"verdict": "Verdict", "device": "Device", "rule": "Rule", "testId": "Case"}
STYLE = (
    # The verdicts come first, and the long table of facts after them.
    "<style>body { display: flex; flex-direction: column } #environment { align-self: start }"
    "#environment-header, #environment { order: 1 } #results-table, #environment { color: #222 }"
    ".col-testId, .col-finding, #environment td { overflow-wrap: anywhere }"
    ".col-verdict, .col-rule { white-space: nowrap } .col-verdict { font-weight: bold }"
    ".rdma-summary { white-space: pre-wrap; overflow-wrap: anywhere; color: black }</style>"
)


def _text(value: object) -> str:
    return escape(printable(str(value)))


def _environment_value(value: Any) -> Any:
    if isinstance(value, dict):
        return {_text(key): _text(item) for key, item in _flat(value).items()} or "none"
    return _text(_flat({"": value})[""])


def _flat(data: dict[str, Any], prefix: str = "") -> dict[str, str]:
    flat = {}
    for key, value in data.items():
        if isinstance(value, dict) and value:
            flat.update(_flat(value, f"{prefix}{key}."))
        elif isinstance(value, (list, tuple, dict)):
            flat[f"{prefix}{key}"] = ", ".join(map(str, value)) or "none"
        else:
            flat[f"{prefix}{key}"] = "none" if value is None else str(value)
    return flat


class Page:
    def __init__(self, run: Run, targets: Sequence[Target]) -> None:
        self._run, self._targets = run, targets
        self._columns = {k: v for k, v in COLUMNS.items() if k != "device" or len(targets) > 1}
        self._titles = {target.label: target.title for target in targets}
        self._groups: Counter[str] = Counter()
        self._data: Any = None

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionstart(self, session: pytest.Session) -> None:
        from pytest_metadata.plugin import metadata_key

        table: dict[str, Any] = session.config.stash.setdefault(metadata_key, {})
        for target in self._targets:
            journal = self._run.journals[target.label]
            prefix = f"{printable(target.title)} " if len(self._targets) > 1 else ""
            run = {("peer_settings" if k == "peer" else k): v for k, v in journal.run.items()}
            facts = {key: fact for key, fact in journal.facts.items() if key not in journal.device}
            for key, value in {**facts, "device": journal.device, **run}.items():
                table[prefix + key.replace("_", " ")] = _environment_value(value)

    def pytest_html_report_title(self, report: Any) -> None:
        self._data = report
        # The one string that pytest-html escapes itself.
        report.title = printable(f"RDMA conformance: {', '.join(t.title for t in self._targets)}")

    def pytest_html_results_table_header(self, cells: list[str]) -> None:
        heads = [
            f'<th class="sortable" data-column-type="{name}">{title}</th>'
            for name, title in self._columns.items()
        ]
        cells[:] = [cells[0], *heads, "<th>Finding</th>", cells[2]]

    def pytest_html_results_table_row(self, report: Any, cells: list[str]) -> None:
        result = result_of(report)
        if result is None and report.passed:
            cells.clear()  # a teardown, which adds nothing
            return
        values = dict.fromkeys(("verdict", "device", "rule", "finding"), "")
        values.update(result="Error", testId=report.nodeid)
        if result:
            finding = [result.observed, result.message]
            if result.known:
                finding.append(f"Known cause: {result.known['cause']}")
            values = {
                "result": GROUPS[result.verdict],
                "verdict": verdict_label(result),
                "device": self._titles.get(report.rdma_device, report.rdma_device),
                "rule": result.rule,
                "testId": result.id,
                "finding": " \N{EM DASH} ".join(filter(None, finding)),
            }
        self._groups[values["result"].lower()] += 1
        names = ("result", *self._columns, "finding")
        cells[:] = [*(f'<td class="col-{n}">{_text(values[n])}</td>' for n in names), cells[2]]

    def pytest_html_results_table_html(self, report: Any, data: list[str]) -> None:
        if result := result_of(report):
            data[:] = [escape(describe(result))]

    def pytest_html_results_summary(self, prefix: list[str]) -> None:
        internals.set_page_totals(self._data, self._groups)
        prefix.append(STYLE)
        for target in self._targets:
            summary = summarize(target.label, self._run.snapshot(target), files=())
            prefix.append(f'<pre class="rdma-summary">{escape(summary)}</pre>')
