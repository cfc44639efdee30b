"""The short summary of one device."""

from __future__ import annotations

from collections.abc import Callable, Iterable

from conformance.render.models import caveat, model_of
from conformance.render.tested import departures
from conformance.render.text import library_version, printable, tally
from conformance.results import exploring
from conformance.results.model import CaseResult, DeviceResults
from conformance.results.status import lacks
from conformance.results.wording import count

MOST_GROUPS = 20


def heading(label: str, provider: str, facts: dict[str, object]) -> str:
    model = model_of(facts)
    parts = [f"{model} model" if model else provider]
    kernel = None if model else facts.get("kernel")
    given = {"kernel ": kernel, "rdma-core ": library_version(facts), "": facts.get("traffic")}
    parts += [f"{title}{value}" for title, value in given.items() if value]
    return printable(f"{label} ({', '.join(parts)})")


def summarize(label: str, results: DeviceResults, files: Iterable[str]) -> str:
    cases = results.cases
    title = heading(label, results.device["provider"], results.facts)
    lines = [f"{title}: {tally(results.counts()) or 'no cases'}"]
    lines += [f"  {name}: {value}" for name, value in departures(results).items()]
    if scope := caveat(results.facts):
        lines.append(f"  {scope}")
    if rounds := max((case.rounds or 0 for case in cases), default=0):
        lines.append(f"  Soaked for {count(rounds, 'round')}.")
    lines += [f"  {text}" for text in exploring.sentences(cases)]
    if not results.run["complete"]:
        lines.append(f"  Unfinished: {results.run['stopped']}")

    lines += [f"  {text}" for text in results.run.get("damage", ())]
    if results.missing_features:
        lines.append("  Missing features:")
    lines += [f"    {lacks(each)}" for each in results.missing_features]

    new = [case for case in cases if case.surprise]
    lines += _section("New failures", new, lambda case: f"{case.rule}: {case.verdict}", _failure)
    errors = [case for case in cases if case.verdict == "error"]
    lines += _section("Errors", errors, lambda case: case.message or "", _error)
    known = [case for case in cases if case.known]
    lines += _section("Known failures", known, lambda case: (case.known or {})["cause"], _known)
    if not any(case.verdict in ("pass", "fail") for case in cases):
        unjudged = [case for case in cases if case.verdict in ("unsupported", "inconclusive")]
        lines += _section("Not judged", unjudged, lambda case: case.message or "", _unjudged)

    if results.stale_expectations:
        lines.append("  Stale expectations:")
    for entry in results.stale_expectations:
        lines.append(f"    {entry['source']}: {count(entry['passed'], 'case')} passed, none failed")
    if results.unmatched_expectations:
        lines.append("  Expectations that match nothing:")
    lines += [f"    {e['source']}: {e['reason']}" for e in results.unmatched_expectations]
    if results.unmet_requirements:
        lines.append(f"  Required but not judged: {', '.join(results.unmet_requirements)}")
    lines += [f"  {file}" for file in files]
    return printable("\n".join(lines))


def _section(
    title: str,
    cases: list[CaseResult],
    key: Callable[[CaseResult], str],
    describe: Callable[[str, list[CaseResult]], list[str]],
) -> list[str]:
    groups: dict[str, list[CaseResult]] = {}
    for case in cases:
        groups.setdefault(key(case), []).append(case)
    lines = [f"  {title}:"] if groups else []
    for name, group in list(groups.items())[:MOST_GROUPS]:
        first, *rest = describe(name, group)
        lines += [f"    {first}", *(f"      {line}" for line in rest)]
    if len(groups) > MOST_GROUPS:
        lines.append(f"    and {len(groups) - MOST_GROUPS} more in the results")
    return lines


def _replay(case: CaseResult) -> list[str]:
    return [f"replay: {case.evidence['replay']}"] if "replay" in case.evidence else []


def _failure(name: str, group: list[CaseResult]) -> list[str]:
    return [f"{name} in {count(len(group), 'case')}", group[0].message or "", *_replay(group[0])]


def _error(message: str, group: list[CaseResult]) -> list[str]:
    return [f"{count(len(group), 'case')}: {message}", *_replay(group[0])]


def _known(cause: str, group: list[CaseResult]) -> list[str]:
    rules = ", ".join(dict.fromkeys(case.rule for case in group))
    known = group[0].known or {}
    terms = ", ".join(f"{key}: {known[key]}" for key in ("owner", "expires") if key in known)
    return [
        f"{rules}: {count(len(group), 'case')}",
        *filter(None, (cause, known.get("link"), terms)),
    ]


def _unjudged(message: str, group: list[CaseResult]) -> list[str]:
    return [f"{len(group)} {group[0].verdict}: {message}"]
