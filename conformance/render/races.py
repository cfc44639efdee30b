"""A race's trials in words, and as a plot of outcome against delay."""

from __future__ import annotations

import math
from fnmatch import fnmatchcase
from functools import cache
from typing import Any, NamedTuple

from markupsafe import Markup, escape

from conformance.render.text import wording_file
from conformance.results.model import FAILURES, CaseResult
from conformance.results.standing import function_of
from conformance.results.wording import count

_OUTCOMES = ("trials", "in_window", "control_lost", "violations")
_WIDTH, _LEAST_STEP, _LANE, _BAR = 360, 32, 60, 28
_MOST_BINS = 128


class Legend(NamedTuple):
    """What a kind of race is. races.toml describes the fields."""

    raced: str = "The two actions that the rule names."
    window: str = "The two actions overlapped. The case's controls say how."
    wrong: str = "The rule was broken."
    wrong_lane: str = "Occurrences"
    control: str = ""
    control_lane: str = "Control: went wrong, as it should"
    delay: str = ""


class Race(NamedTuple):
    case: CaseResult
    bins: list[dict[str, int]]
    trials: int
    in_window: int
    violations: int
    bound: float | None

    @property
    def legend(self) -> Legend:
        return legend_of(function_of(self.case))

    @property
    def sentence(self) -> str:
        text = f"{count(self.trials, 'trial')}, {self.in_window} in the window"
        if self.violations and self.case.verdict in FAILURES:
            return f"{text}, {count(self.violations, 'violation')}."
        if self.bound:
            return f"{text}, no violation. Violation rate {describe_bound(self.bound)}."
        return f"{text}."

    @property
    def title(self) -> str:
        function, _, row = self.case.id.partition("/")[2].partition("/")
        return function.replace("_", " ") + (f": {row.replace(',', ', ')}" if row else "")

    @property
    def finding(self) -> str:
        """What went wrong, or what was seen."""
        observed = self.case.observed and f"Observed: {self.case.observed}."
        return " ".join(filter(None, (observed, self.case.message)))

    @property
    def lanes(self) -> dict[str, str]:
        """The outcomes to plot, with their titles."""
        legend, lanes = self.legend, {"trials": "Trials", "in_window": "In the window"}
        if legend.control or any(row["control_lost"] for row in self.bins):
            lanes["control_lost"] = legend.control_lane
        lanes["violations"] = legend.wrong_lane if self.case.verdict == "observed" else "Violations"
        return lanes


@cache
def legend_of(function: str) -> Legend:
    for entry in wording_file("races.toml")["race"]:
        if any(fnmatchcase(function, pattern) for pattern in entry["cases"]):
            return Legend(**{key: text for key, text in entry.items() if key != "cases"})
    return Legend()


def describe_bound(bound: float) -> str:
    return f"below 1 in {int(1 / bound):,}" if bound <= 0.5 else f"below {bound:.0%}"


def race_of(case: CaseResult) -> Race | None:
    data = case.measurements.get("race")
    if not isinstance(data, dict):
        return None
    rows = data.get("histogram")
    bins = [
        {key: _whole(row.get(key)) for key in ("delay_ns", *_OUTCOMES)}
        for row in (rows[:_MOST_BINS] if isinstance(rows, list) else ())
        if isinstance(row, dict)
    ]
    bound = data.get("bound_95")
    # Only a pass bounds anything. What a race observes need not be what it counts as a violation.
    bounded = isinstance(bound, float) and 1e-18 < bound < 1 and case.verdict == "pass"
    trials, hits = _whole(data.get("trials")), _whole(data.get("in_window"))
    violations = sum(row["violations"] for row in bins)
    return Race(case, bins, trials, hits, violations, bound if bounded else None)


def plot(race: Race) -> Markup:
    """One lane for each outcome, all on one logarithmic scale, and each bar with its count."""
    width = max(_WIDTH, _LEAST_STEP * len(race.bins))
    middles = [width * (index + 0.5) / len(race.bins) for index in range(len(race.bins))]
    top = math.log1p(max(1, *(row[key] for row in race.bins for key in _OUTCOMES)))
    parts, floor = [], 0
    for key, title in race.lanes.items():
        bars = [(x, row[key]) for x, row in zip(middles, race.bins) if row[key] > 0]
        total = sum(number for _, number in bars)
        parts.append(f'<text class="{key}" y="{floor + 18}">{escape(title)}: {total:,}</text>')
        floor += _LANE if bars else 23
        heights = [(x, number, _BAR * math.log1p(number) / top) for x, number in bars]
        if path := "".join(f"M{x - 9:.0f} {floor}v-{h:.1f}h18V{floor}z" for x, _, h in heights):
            parts.append(f'<path class="{key}" d="{path}"/>')
        parts += [_tick(x, floor - h - 2, _short(number)) for x, number, h in heights]
        parts.append(f'<path class="axis" d="M0 {floor}h{width}"/>')
    if race.legend.delay or len(race.bins) > 1:
        parts += [
            _tick(x, floor + 11, _delay(row["delay_ns"])) for x, row in zip(middles, race.bins)
        ]
        parts.append(_tick(width / 2, floor + 23, "delay"))
        floor += 24
    return Markup(
        f'<svg viewBox="0 0 {width} {floor + 3}" role="img" '
        f'aria-label="Outcome against delay. {race.sentence}">{"".join(parts)}</svg>'
    )


def _tick(x: float, y: float, text: str) -> str:
    return f'<text class="tick" x="{x:.0f}" y="{y:.0f}">{text}</text>'


def _whole(value: Any) -> int:
    return value if type(value) is int and abs(value) < 1 << 63 else 0


def _short(number: int) -> str:
    for unit, size in (("M", 10**6), ("k", 1000)):
        if number >= 10 * size:
            return f"{number / size:.0f}{unit}"
    return str(number)


def _delay(nanoseconds: int) -> str:
    for unit, size in (("ms", 10**6), ("\N{MICRO SIGN}s", 1000)):
        if abs(nanoseconds) >= size:
            return f"{nanoseconds / size:.0f}{unit}"
    return f"{nanoseconds}ns" if nanoseconds else "0"
