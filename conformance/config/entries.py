"""Reading the [[deviation]] and [[feature]] entries of a file."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator
from typing import Any

from conformance.config.errors import suggest
from conformance.config.limits import DEEPEST_GROUPS, group_depth
from conformance.config.tables import Table
from conformance.outcome import FEATURES
from conformance.results.entries import Deviation, Feature
from conformance.results.model import FAILURES
from conformance.results.patterns import Index
from conformance.results.versions import BRANCH_NUMBERS, Version, VersionRange, parse_release
from conformance.steerings import STEERINGS

TRAFFIC = ("looped back", "crossed a link")
LINK_LAYERS = ("infiniband", "ethernet", "unspecified")
_COMMON_KEYS = (
    *("rule", "case", "params", *BRANCH_NUMBERS, "fixed_in", "traffic", "link_layer", "model"),
    *("cause", "link", "owner", "expires"),
)
DEVIATION_KEYS = (
    *_COMMON_KEYS,
    "verdict",
    "message",
    "check",
    "seen",
    "intermittent",
    "security",
    "steer",
)
FEATURE_KEYS = (*_COMMON_KEYS, "name", "absent")


def read_entries(
    top: Table, label: str, rules: Collection[str], provider: str | None
) -> tuple[tuple[Deviation, ...], tuple[Feature, ...]]:
    """`provider` is the one whose own file this is."""
    index = Index(enumerate(rules))

    def tables(kind: str, keys: tuple[str, ...]) -> Iterator[tuple[Table, dict[str, Any]]]:
        found = top.values.get(kind, [])
        if not isinstance(found, list):
            top.refuse(f"start each entry with [[{kind}]], in double brackets.")
        for number, data in enumerate(found, 1):
            place = f", {kind} {number}"
            entry = Table(data, top.where + place, keys if provider else (*keys, "provider"))
            _check_rules(entry, rules, index)
            yield entry, _common(entry, label + place, provider)

    return (
        tuple(_deviation(*each) for each in tables("deviation", DEVIATION_KEYS)),
        tuple(_feature(*each) for each in tables("feature", FEATURE_KEYS)),
    )


def _common(entry: Table, source: str, provider: str | None) -> dict[str, Any]:
    params = Table(entry.values.get("params", {}), f"{entry.where}, params", None)
    fixes = Table(entry.values.get("fixed_in", {}), f"{entry.where}, fixed_in", BRANCH_NUMBERS)
    return {
        "source": source,
        **{key: entry.text(key) for key in ("link", "owner") if key in entry},
        "expires": entry.day("expires") if "expires" in entry else None,
        "builtin": provider is not None,
        "providers": (provider,) if provider else entry.words("provider"),
        "versions": {key: _versions(entry, key) for key in BRANCH_NUMBERS if key in entry},
        "fixed_in": {key: _releases(fixes, key) for key in fixes.values},
        "traffic": entry.choices("traffic", TRAFFIC),
        "link_layers": entry.choices("link_layer", LINK_LAYERS),
        "models": entry.words("model"),
        "rules": entry.words("rule"),
        "cases": entry.words("case"),
        "params": {key: params.words(key) for key in params.values},
    }


def _deviation(entry: Table, common: dict[str, Any]) -> Deviation:
    if "rule" not in entry and "case" not in entry:
        entry.refuse("it names no rule and no case. Add rule = or case =.")
    return Deviation(
        **common,
        cause=_cause(entry),
        verdicts=entry.choices("verdict", FAILURES) or ("fail",),
        message=_expression(entry, "message"),
        checks=entry.words("check"),
        seen=_expression(entry, "seen"),
        intermittent=entry.flag("intermittent"),
        security=entry.flag("security"),
        steerings=entry.choices("steer", tuple(STEERINGS)),
    )


def _feature(entry: Table, common: dict[str, Any]) -> Feature:
    if "name" not in entry:
        entry.refuse(f"name is missing. {suggest('', FEATURES)}")
    absent = entry.flag("absent")
    cause = _cause(entry) if absent or "cause" in entry else ""
    return Feature(**common, cause=cause, features=entry.choices("name", FEATURES), absent=absent)


def _cause(entry: Table) -> str:
    return " ".join(entry.text("cause").split())


def _check_rules(entry: Table, rules: Collection[str], index: Index) -> None:
    rules_of_cases = [case.partition("/")[0] for case in entry.words("case")]
    for pattern in (*entry.words("rule"), *(rule for rule in rules_of_cases if "*" not in rule)):
        if not index.find([pattern]):
            hint = suggest(pattern, rules, "`rdma-conformance list` shows the rules.")
            entry.refuse(f"no rule matches {pattern!r}. {hint}")


def _expression(entry: Table, key: str) -> re.Pattern[str] | None:
    if key not in entry:
        return None
    if group_depth(entry.text(key)) > DEEPEST_GROUPS:
        entry.refuse(f"{key} nests more than {DEEPEST_GROUPS} groups. Simplify it.")
    try:
        return re.compile(entry.text(key), re.IGNORECASE)
    except (re.error, OverflowError, RecursionError, ValueError) as error:
        entry.refuse(f"{key} is not a regular expression: {error}. Escape ( [ * + ? with \\.")


def _versions(entry: Table, key: str) -> VersionRange:
    # A bare 6.10 would reach us as the number 6.1, so only text and whole numbers will do.
    value = entry.values[key]
    text = str(value) if type(value) is int else entry.text(key)
    try:
        return VersionRange.parse(text)
    except ValueError as error:
        entry.refuse(f'{key} = "{text}": {error}. Write a range like ">=6.1, <6.13".')


def _releases(fixes: Table, key: str) -> tuple[Version, ...]:
    words = [part for word in fixes.words(key) for part in word.split(",")]
    return tuple(
        parse_release(word)
        or fixes.refuse(f'{word!r} is not a release. Write them like {key} = ["6.12.9", "6.13"].')
        for word in words
    )
