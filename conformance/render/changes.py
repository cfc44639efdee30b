"""The difference between two runs, in words."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from conformance.render.bug import replay
from conformance.render.text import listed, one_line, shortened, verdict_label
from conformance.results.causes import symptom
from conformance.results.diff import Change, Difference
from conformance.results.model import FAILURES, JUDGED, CaseResult
from conformance.results.standing import grouped
from conformance.results.wording import count


class Item(NamedTuple):
    title: str
    details: Sequence[str] = ()


def headline(difference: Difference) -> str:
    def tell(changes: Sequence[Change], noun: str) -> str:
        return f"{count(len(changes), 'case')} {noun}" if changes else ""

    parts = [
        tell(difference.regressions, "regressed") or "No regression",
        _loss(difference),
        tell(difference.shrunk, "granted less"),
        tell(difference.fixes, "fixed"),
        tell(difference.observations, "with a changed observation"),
    ]
    return _unlike(difference) + ", ".join(filter(None, parts)) + "."


def _loss(difference: Difference) -> str:
    rules = count(len(difference.lost), "rule")
    others = sum(change.case.rule not in difference.lost for change in difference.lost_cases)
    if not difference.lost:
        return f"{count(others, 'case')} no longer judged" if others else "no lost coverage"
    return f"{rules}{f' and {others} more of the cases' if others else ''} no longer judged"


def _unlike(difference: Difference) -> str:
    """Two ports that are named alone are compared whatever they are."""
    if "model" not in difference.environment:
        return ""
    old, new = (
        "a real device" if model == "none" else f"the {model} model"
        for model in difference.environment["model"]
    )
    return f"This compares {old} with {new}, so a change may be the model's. "


def sections(difference: Difference) -> dict[str, list[Item]]:
    gained = difference.gained
    notes = [Item(f"Newly judged: {listed(gained, 8)}")] if gained else []
    lost = (
        [Item(f"No longer judged at all: {', '.join(difference.lost)}")] if difference.lost else []
    )
    found = {
        "Regressions": _items(difference.regressions),
        "Lost coverage": [*lost, *_losses(difference.lost_cases)],
        "Sizes that fell": _sizes(difference.shrunk),
        "Fixes": _items(difference.fixes),
        "Changed observations": _items(difference.observations),
        "Noted, and not counted": [*_items(difference.notes), *notes],
        "Environment": [
            Item(f"{key}: {old} -> {new}") for key, (old, new) in difference.environment.items()
        ],
    }
    return {title: items for title, items in found.items() if items}


def as_text(difference: Difference) -> list[str]:
    lines = [f"  {headline(difference)}"]
    for title, items in sections(difference).items():
        lines.append(f"  {title}:")
        for item in items:
            lines += [f"    {item.title}", *(f"      {detail}" for detail in item.details)]
    return list(map(one_line, lines))


def _state(case: CaseResult | None) -> str:
    if case is None:
        return "not selected"
    if case.observed and case.verdict in ("pass", "observed"):
        return f'"{case.observed}"' if case.verdict == "observed" else f'pass, "{case.observed}"'
    return verdict_label(case)


def _subject(case: CaseResult) -> str:
    """What keeps cases from being judged usually strikes many rules alike."""
    return case.rule if case.verdict in (*JUDGED, *FAILURES) else symptom(case)


def _extent(group: Sequence[Change]) -> str:
    rules = listed(list(dict.fromkeys(change.case.rule for change in group)), 4)
    return f"{count(len(group), 'case')} of {rules}"


def _losses(changes: Sequence[Change]) -> list[Item]:
    """By their reason, the commonest first."""
    groups = grouped(changes, lambda c: (_state(c.new), c.new and symptom(c.new)))
    return [
        Item(
            f"{state}: {_extent(group)}",
            [
                *([shortened(new.message, 400)] if (new := group[0].new) and new.message else []),
                listed([change.case.id for change in group], 1),
            ],
        )
        for (state, _), group in sorted(groups.items(), key=lambda each: -len(each[1]))
    ]


def _sizes(changes: Sequence[Change]) -> list[Item]:
    return [
        Item(f"{fall}: {_extent(group)}", [listed([change.case.id for change in group], 1)])
        for fall, group in grouped(changes, lambda change: change.remark).items()
    ]


def _items(changes: Sequence[Change]) -> list[Item]:
    items = []
    groups = grouped(changes, lambda c: (_subject(c.case), _state(c.old), _state(c.new), c.remark))
    for (_, old, new, remark), group in groups.items():
        first = group[0]
        rules = listed(list(dict.fromkeys(change.case.rule for change in group)), 4)
        title = f"{rules}: {old} -> {new}, {count(len(group), 'case')}"
        details = [listed([change.case.id for change in group], 1)]
        if first.case.message and (first.new or first.case.verdict in JUDGED):
            details.append(shortened(first.case.message, 400))
        elif first.old and first.old.message:
            details.append(f"was: {shortened(first.old.message, 400)}")
        if first.new and first.new.verdict != "inconclusive" and replay(first.new):
            details.append(f"replay: {replay(first.new)}")
        items.append(Item(f"{title} ({remark})" if remark else title, details))
    return items
