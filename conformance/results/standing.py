"""How each rule fared, over all its cases."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TypeVar

from conformance.results.model import FAILURES, JUDGED, CaseResult

# What these rules observe can differ between two runs on one device.
TIMING_DEPENDENT = (
    "inline.plain-buffer-read-time",
    *("visibility.at-initiator-completion", "visibility.spin", "visibility.last-byte"),
)
# A rule's state is the first of these that one of its cases has.
STATES = ("new", "known", "error", "not-run", "pass", "observed", "inconclusive", "unsupported")
_MOST_PARAMETERS = 3

T = TypeVar("T")
K = TypeVar("K", bound=Hashable)


def grouped(items: Iterable[T], key: Callable[[T], K]) -> dict[K, list[T]]:
    groups: dict[K, list[T]] = {}
    for item in items:
        groups.setdefault(key(item), []).append(item)
    return groups


def state_of(case: CaseResult) -> str:
    if case.verdict in FAILURES:
        return "new" if case.known is None else "known"
    return case.verdict


def is_race(case: CaseResult) -> bool:
    return "race" in case.measurements


def depends_on_timing(case: CaseResult) -> bool:
    return case.rule in TIMING_DEPENDENT or is_race(case)


def function_of(case: CaseResult) -> str:
    return "/".join(case.id.split("/")[:2])


@dataclass
class Standing:
    rule: str
    cases: Sequence[CaseResult] = ()

    @cached_property
    def counts(self) -> Counter[str]:
        return Counter(case.verdict for case in self.cases)

    @cached_property
    def failures(self) -> list[CaseResult]:
        return [case for case in self.cases if case.verdict in FAILURES]

    @cached_property
    def state(self) -> str:
        present = {state_of(case) for case in self.failures}.union(self.counts)
        return next((state for state in STATES if state in present), "absent")

    @property
    def judged(self) -> int:
        return sum(self.counts[verdict] for verdict in JUDGED)

    @property
    def decided(self) -> int:
        """The cases that passed or failed in any way."""
        return self.counts["pass"] + len(self.failures)

    @cached_property
    def observations(self) -> dict[str, list[CaseResult]]:
        seen = (case for case in self.cases if case.observed and case.verdict in JUDGED)
        return grouped(seen, lambda case: case.observed or "")

    @property
    def excuse(self) -> str:
        """Why the case that came nearest to a verdict got none.

        The commonest reason would mislead: most rows are for QP types that a device may not have.
        """
        unjudged = [case for case in self.cases if case.message and case.verdict not in JUDGED]
        if unjudged:
            return min(unjudged, key=_distance_from_a_verdict).message or ""
        return "The run ended first." if self.counts["not-run"] else "It was not selected."


def _distance_from_a_verdict(case: CaseResult) -> tuple[int, bool]:
    """Ties go to the earlier row, which has the plainer parameters."""
    return STATES.index(state_of(case)), case.params.get("qp", "rc") != "rc"


def standings(cases: Iterable[CaseResult], order: Iterable[str] = ()) -> dict[str, Standing]:
    """The rules in `order`, even those without a case, and then any others."""
    groups = grouped(cases, lambda case: case.rule)
    return {rule: Standing(rule, groups.get(rule, ())) for rule in (*order, *groups)}


def distinguishing(chosen: Sequence[CaseResult], others: Iterable[CaseResult]) -> list[str]:
    """Parameters that set the chosen cases apart, such as `api=wr`, the most telling first.

    Each is true of every chosen case, and rules out others that the earlier ones do not.
    """
    keys = set.intersection(*(set(case.params) for case in chosen))
    values = {key: {case.params[key] for case in chosen} for key in sorted(keys)}
    # Nearly as many values as cases would fit any handful by chance.
    values = {key: each for key, each in values.items() if len(each) <= max(1, len(chosen) // 3)}
    left = [case.params for case in others]
    found: list[str] = []
    while left and values and len(found) < _MOST_PARAMETERS:
        remaining = {
            key: [params for params in left if key not in params or params[key] in wanted]
            for key, wanted in values.items()
        }
        key = min(remaining, key=lambda key: len(remaining[key]))
        if len(remaining[key]) == len(left):
            break
        left = remaining[key]
        found.append(f"{key}={'|'.join(sorted(values.pop(key)))}")
    return found
