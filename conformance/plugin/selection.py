"""Which cases the options name."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from conformance.config.errors import UsageError, suggest
from conformance.config.options import Options
from conformance.config.providers import Provider, gather, load_expectations
from conformance.extensions import installed
from conformance.plugin.inventory import Case, all_cases
from conformance.results import exploring
from conformance.results.entries import CaseIndex, Entry
from conformance.results.expectations import Expectations
from conformance.results.patterns import Index, matching
from conformance.rules import all_areas, catalogue

LIST_CASES = "`rdma-conformance list --cases` shows the cases."


def find_rules(pattern: str, also: Iterable[str] = ()) -> list[str]:
    found = matching(pattern, catalogue())
    if not found:
        hint = suggest(pattern, [*catalogue(), *also], "`rdma-conformance list` shows the rules.")
        if pattern.lower() in all_areas():
            hint = f"It is an area, whose rules are '{pattern.lower()}.*'."
        raise UsageError(f"No rule matches {pattern!r}. {hint}")
    return found


def named_rules(options: Options) -> set[str]:
    """The rules that --suite and --rule name, or all if nothing is named."""
    if not (options.suite or options.rule or options.case):
        return set(catalogue())
    for area in options.suite:
        if area.lower() not in all_areas():
            raise UsageError(f"There is no area {area!r}. {suggest(area, all_areas())}")
    areas = {area.lower() for area in options.suite}
    rules = {rule.id for rule in catalogue().values() if rule.area in areas}
    return rules.union(*(find_rules(pattern) for pattern in options.rule))


def select_cases(options: Options) -> list[Case]:
    """What --suite, --rule and --case name, together. The profile does not narrow --case."""
    rules = named_rules(options)
    areas = {catalogue()[rule].area for rule in rules}
    # Whichever batch found it, the run's seed and round will find it again.
    patterns = [exploring.RULE if exploring.names_findings(each) else each for each in options.case]
    for pattern in patterns:
        area = pattern.lower().partition(".")[0]
        areas.update([area] if area in all_areas() else all_areas())
    cases = all_cases(areas)
    index = Index(enumerate(case.id for case in cases))
    named: set[int] = set()
    for pattern in patterns:
        found = index.find([pattern])
        if not found:
            raise UsageError(f"No case matches {pattern!r}. {_nearest_case(pattern, cases)}")
        named.update(found)
    return [
        case
        for place, case in enumerate(cases)
        if place in named or (case.rule in rules and (case.quick or options.profile != "quick"))
    ]


def requirements(options: Options, selected: Sequence[Case]) -> tuple[str, ...]:
    """The areas and rule ids that --require names."""
    rules = {case.rule for case in selected}
    reachable = rules | {catalogue()[rule].area for rule in rules}
    required: list[str] = []
    for name in options.require:
        required += (
            [name.lower()] if name.lower() in all_areas() else find_rules(name, also=all_areas())
        )
    for name in required:
        if name not in reachable:
            raise UsageError(
                f"{name} is required, but none of its cases is selected. Select it too."
            )
    return tuple(dict.fromkeys(required))


def load_entries(options: Options, providers: Iterable[Provider]) -> Expectations:
    """What --expect and the provider files say."""
    site = [entry for path in options.expect for entry in load_expectations(path, catalogue())]
    check_reach(site)
    providers = list(providers)
    entries = [entry for each in providers for entry in (*each.deviations, *each.features)]
    for extension in installed():
        own = extension.shown(extension.folder / "providers")
        with extension.blamed():
            check_reach([entry for entry in entries if entry.source.startswith(own)])
    return gather(site, providers, builtin=not options.no_builtin_deviations)


def check_reach(entries: Sequence[Entry]) -> None:
    """Refuse an entry that can never match, which is nearly always a typing mistake."""
    narrow = [entry for entry in entries if entry.cases or entry.params]
    # There is no list of what generated programs can find.
    narrow = [entry for entry in narrow if not any(map(exploring.names_findings, entry.cases))]
    cases = all_cases() if narrow else []
    index = CaseIndex(cases)
    for entry in narrow:
        for pattern in entry.cases:
            if not index.ids.find([pattern]):
                hint = _nearest_case(pattern, cases)
                raise UsageError(f"{entry.source}: no case matches {pattern!r}. {hint}")
        if not index.named_by(entry):
            raise UsageError(f"{entry.source}: {_why_no_case(entry, cases)}")


def _why_no_case(entry: Entry, cases: Sequence[Case]) -> str:
    for key, wanted in entry.params.items():
        values = {case.params[key] for case in cases if key in case.params}
        if not values:
            keys = sorted({name for case in cases for name in case.params})
            return f"no case has the parameter {key!r}. {suggest(key, keys, LIST_CASES)}"
        if not any(matching(value, values) for value in wanted):
            hint = suggest(wanted[0], sorted(values))
            return f"no case has {key} = {wanted[0]!r}. {hint}"
    return f"no case meets its rule, case and params together. {LIST_CASES}"


def _nearest_case(pattern: str, cases: Sequence[Case]) -> str:
    if pattern.count("/") < 2:
        names = {"/".join(case.id.split("/")[:2]) for case in cases}
        return suggest(pattern, sorted(names), LIST_CASES)
    # Comparing with thousands of ids is slow, so try the rows of the named function first.
    function = "/".join(pattern.split("/")[:2])
    ids = [case.id for case in cases]
    return suggest(pattern, matching(function, ids) or ids, LIST_CASES)
