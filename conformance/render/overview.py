"""One device's results, digested once for every kind of report."""

from __future__ import annotations

from collections import Counter
from functools import cached_property

from conformance.render.answers import Answer, answers
from conformance.render.models import caveat, device_title, model_of
from conformance.render.tested import builds, departures
from conformance.render.text import extensions_in, library_version, listed, one_line
from conformance.results import exploring
from conformance.results.causes import Cause, causes
from conformance.results.diff import compare
from conformance.results.model import DeviceResults
from conformance.results.standing import Standing, standings
from conformance.results.status import NO_SURPRISE, NO_VERDICT, exit_status, run_problems
from conformance.results.wording import count
from conformance.rules import catalogue

# A sign and a word for each state of a rule, so that colour is never needed.
STATE_LABELS = {
    "new": ("\N{MULTIPLICATION X}", "fails, new"),
    "known": ("\N{MULTIPLICATION X}", "fails, known"),
    "error": ("!", "error"),
    "not-run": ("\N{HORIZONTAL ELLIPSIS}", "unfinished"),
    "pass": ("\N{CHECK MARK}", "holds"),
    "observed": ("\N{WHITE CIRCLE}", "observed"),
    "inconclusive": ("?", "inconclusive"),
    "unsupported": ("\N{EN DASH}", "unsupported"),
    "absent": ("\N{MIDDLE DOT}", "not selected"),
}


class Overview:
    def __init__(self, results: DeviceResults, earlier: DeviceResults | None = None) -> None:
        """`earlier` is the same port in the run to compare with."""
        self.results = results
        self.earlier = Overview(earlier) if earlier else None
        self.since = compare(earlier, results) if earlier else None
        self.port = one_line(results.label)
        self.label = device_title(self.port, results.facts)
        self.provider = device_title(one_line(results.device["provider"]), results.facts)
        self.model, self.caveat = model_of(results.facts), caveat(results.facts)
        self.strict = bool(results.run.get("strict"))
        self.extensions = extensions_in(results.facts)
        self.departures, self.builds = departures(results), builds(results.facts)
        # A run is no less whole for an extension that only its reader has.
        offered = (
            rule.id
            for rule in catalogue().values()
            if rule.extension is None or rule.extension.name in self.extensions
        )
        self.rules: dict[str, Standing] = standings(results.cases, offered)
        self.status, self.reason = exit_status([results], self.strict)

    @cached_property
    def causes(self) -> list[Cause]:
        return causes(self.rules)

    @cached_property
    def answers(self) -> list[Answer]:
        return answers(self.rules, self.model)

    @cached_property
    def cases_by_state(self) -> Counter[str]:
        counts: Counter[str] = Counter()
        for cause in self.causes:
            counts[cause.state] += len(cause.cases)
        return counts

    @cached_property
    def changed_rules(self) -> set[str]:
        """Those that count in the comparison with the earlier run."""
        if not self.since:
            return set()
        counted = (*self.since.regressions, *self.since.fixes, *self.since.observations)
        counted += (*self.since.lost_cases, *self.since.shrunk)
        return {change.case.rule for change in counted}

    @property
    def date(self) -> str:
        started = self.results.run.get("started")
        return f"{one_line(started[:16]).replace('T', ' ')} UTC" if started else "undated"

    @property
    def system(self) -> list[tuple[str, str]]:
        """What was tested, in the few facts that a bug report needs."""
        facts, device = self.results.facts, self.results.device
        rows = {
            "provider": device["provider"],
            "model": self.model,
            "kernel": facts.get("kernel"),
            "rdma-core": library_version(facts),
            "firmware": None if facts.get("firmware") == "0.0.0" else facts.get("firmware"),
            "machine": facts.get("machine"),
            "link": device.get("link_layer"),
            "traffic": facts.get("traffic"),
            "guest": self.results.run.get("lab"),
            "extensions": ", ".join(self.extensions.values()),
            **self.departures,
        }
        if self.model:  # none of these took part
            rows.update(kernel=None, firmware=None, guest=None)
        return [(name, one_line(value)) for name, value in rows.items() if value]

    @property
    def verdict(self) -> str:
        judged = sum(bool(each.decided) for each in self.rules.values())
        broken = sum(bool(each.failures) for each in self.rules.values())
        among = f"the {count(judged, 'binding rule')} judged"
        new, known, errors = (self.cases_by_state[state] for state in ("new", "known", "error"))
        if broken:
            news = count(new, "new failure") if new else "no new failure"
            sentence = f"{self.label} breaks {broken} of {among}: {news}, {known} known"
        elif judged:
            sentence = f"{self.label} keeps {among}, with no failure"
        elif self.status == NO_SURPRISE:
            seen = count(sum(bool(each.observations) for each in self.rules.values()), "rule")
            sentence = f"{self.label} was only observed, on {seen}, as selected"
        else:
            sentence = f"No binding rule was judged on {self.label}"
        if fixed := len(self.results.stale_expectations):
            sentence += f", {fixed} fixed"
        if errors:
            sentence += f"; {count(errors, 'case')} ended in an error"
        if lacking := [each["feature"] for each in self.results.missing_features]:
            sentence += f"; it lacks {listed(lacking, 4)}, which it should have"
        if not self.results.run["complete"]:
            sentence += "; the run is unfinished"
        elif self.status == NO_VERDICT and judged and not errors:
            sentence += f"; no usable verdict: {self.reason}"
        return f"{sentence}."

    @property
    def extent(self) -> str:
        """Whether the run was whole, and if not, why."""
        run, cases = self.results.run, self.results.cases
        size = count(len(cases), "case")
        if not run["complete"]:
            ran = sum(case.verdict != "not-run" for case in cases)
            return f"Partial run: {ran} of {size} ran. {run['stopped']}"
        limits = []
        if run.get("profile") == "quick":
            limits.append("the quick profile has only a few rows of each rule")
        if chosen := [
            f"--{option} {value}"
            for option, values in run.get("selection", {}).items()
            if isinstance(values, (list, tuple))
            for value in values
        ]:
            limits.append(f"only {listed(chosen, 4)} was selected")
        elif absent := sum(not each.cases for each in self.rules.values()):
            limits.append(f"{count(absent, 'rule')} had no case selected")
        if limits:
            return f"Partial run of {size}: {', and '.join(limits)}."
        return f"Whole run: all {size} of the {run.get('profile', 'standard')} profile."

    @property
    def remarks(self) -> list[str]:
        """What the owner of the expectations, or of the job, should attend to."""
        results = self.results
        return [
            *(
                f"{'Missing' if problem.surprise else 'No usable verdict'}: {problem.message}"
                for problem in run_problems(results, self.strict)
                if problem.message != results.run.get("stopped")  # which the extent gives
            ),
            *(
                f"Fixed: {entry['source']} ({count(entry['passed'], 'case')} passed, none failed). "
                f"{entry['cause']}"
                for entry in results.stale_expectations
            ),
            *(
                f"Matches nothing: {entry['source']} ({entry['reason']}). {entry['cause']}"
                for entry in results.unmatched_expectations
            ),
            *exploring.sentences(results.cases),
            *(f"Remark: {remark}" for remark in results.run.get("remarks", ())),
            *(f"Required but not judged: {name}" for name in results.unmet_requirements),
        ]
