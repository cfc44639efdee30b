"""Provider files, and a site's own expectations (--expect) in the same form."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from conformance.config.errors import UsageError, suggest
from conformance.config.tables import Table, normal_key, read_toml
from conformance.results.expectations import Deviation
from conformance.results.model import FAILURES
from conformance.results.patterns import matching
from conformance.results.versions import VersionRange
from conformance.setting import MODES, PROMISES

VERSIONED_FACTS = ("kernel", "rdma_core", "firmware")
TRAFFIC = ("looped back", "crossed a link")
ENTRY_KEYS = (
    *("rule", "case", "params", "message", "verdict"),
    *(*VERSIONED_FACTS, "traffic", "intermittent", "cause", "link"),
)


@dataclass(frozen=True)
class Provider:
    name: str
    drivers: tuple[str, ...] = ()
    tuning: Mapping[str, int] = field(default_factory=dict)
    deviations: tuple[Deviation, ...] = ()
    promises: tuple[str, ...] = ()
    modes: Mapping[str, Mapping[str, str]] = field(default_factory=dict)


def providers_folder() -> Path:
    """Inside the package when installed, beside it in a checkout."""
    package = Path(__file__).resolve().parents[1]
    installed = package / "providers"
    return installed if installed.is_dir() else package.parent / "providers"


def load_providers(rules: Collection[str]) -> list[Provider]:
    providers = [load_provider(path, rules) for path in sorted(providers_folder().glob("*.toml"))]
    owners: dict[str, Provider] = {}
    for provider in providers:
        for driver in provider.drivers:
            if owners.setdefault(driver, provider) is not provider:
                raise UsageError(
                    f"The provider files of {owners[driver].name} and {provider.name} both claim "
                    f"the driver {driver}. Remove it from one."
                )
    return providers


def provider_for(driver: str, providers: Iterable[Provider]) -> Provider:
    return next((each for each in providers if driver.lower() in each.drivers), Provider(driver))


def load_provider(path: Path, rules: Collection[str]) -> Provider:
    keys = ("format", "name", "drivers", "promises", "modes", "tuning", "deviation")
    top = Table(read_toml(path), str(path), keys)
    top.check_format()
    name = top.text("name").lower()
    if "drivers" not in top:
        top.refuse('drivers is missing. List the kernel\'s drivers, as in drivers = ["mlx5_core"].')
    tuning = Table(top.values.get("tuning", {}), f"{path}, [tuning]", None)
    return Provider(
        name,
        top.words("drivers"),
        {key: tuning.integer(key, -(1 << 63), (1 << 63) - 1) for key in tuning.values},
        _deviations(top, f"providers/{path.name}", rules, owner=name),
        promises=top.choices("promises", PROMISES),
        modes=_modes(top),
    )


def _modes(top: Table) -> dict[str, dict[str, str]]:
    names = {normal_key(name): name for name in MODES}
    table = Table(top.values.get("modes", {}), f"{top.where}, [modes]", names)
    modes = {}
    for key in table.values:
        words = table.text(key).split()
        if not all(re.fullmatch(r"[A-Za-z_]\w*=.*", word, re.ASCII) for word in words):
            table.refuse(f'{names[key]} must set variables, as in "NAME=1 OTHER=0".')
        modes[names[key]] = dict(word.split("=", 1) for word in words)
    return modes


def load_expectations(path: Path, rules: Collection[str]) -> tuple[Deviation, ...]:
    top = Table(read_toml(path), str(path), ("format", "deviation"))
    top.check_format()
    return _deviations(top, path.name, rules, owner=None)


def _deviations(
    top: Table, label: str, rules: Collection[str], owner: str | None
) -> tuple[Deviation, ...]:
    entries = top.values.get("deviation", [])
    if not isinstance(entries, list):
        top.refuse("start each entry with [[deviation]], in double brackets.")
    keys = ENTRY_KEYS if owner else (*ENTRY_KEYS, "provider")
    deviations = []
    for number, data in enumerate(entries, 1):
        entry = Table(data, f"{top.where}, deviation {number}", keys)
        _check_names(entry, rules)
        params = Table(entry.values.get("params", {}), f"{entry.where}, params", None)
        deviations.append(
            Deviation(
                source=f"{label}, deviation {number}",
                cause=" ".join(entry.text("cause").split()),
                link=entry.text("link") if "link" in entry else None,
                providers=(owner,) if owner else entry.words("provider"),
                rules=entry.words("rule"),
                cases=entry.words("case"),
                params={key: params.words(key) for key in params.values},
                message=_expression(entry),
                verdicts=entry.choices("verdict", FAILURES) or ("fail",),
                versions={key: _versions(entry, key) for key in VERSIONED_FACTS if key in entry},
                traffic=entry.choices("traffic", TRAFFIC),
                intermittent=entry.flag("intermittent"),
            )
        )
    return tuple(deviations)


def _check_names(entry: Table, rules: Collection[str]) -> None:
    if "rule" not in entry and "case" not in entry:
        entry.refuse("it names no rule and no case. Add rule = or case =.")
    rules_of_cases = [case.partition("/")[0] for case in entry.words("case")]
    for pattern in (*entry.words("rule"), *(rule for rule in rules_of_cases if "*" not in rule)):
        if not matching(pattern, rules):
            hint = suggest(pattern, rules, "`rdma-conformance list` shows the rules.")
            entry.refuse(f"no rule matches {pattern!r}. {hint}")


def _expression(entry: Table) -> re.Pattern[str] | None:
    if "message" not in entry:
        return None
    try:
        return re.compile(entry.text("message"), re.IGNORECASE)
    except (re.error, OverflowError) as error:
        entry.refuse(f"message is not a regular expression: {error}. Escape ( [ * + ? with \\.")


def _versions(entry: Table, key: str) -> VersionRange:
    # A bare 6.10 would reach us as the number 6.1, so only text and whole numbers will do.
    value = entry.values[key]
    text = str(value) if type(value) is int else entry.text(key)
    try:
        return VersionRange.parse(text)
    except ValueError as error:
        entry.refuse(f'{key} = "{text}": {error}. Write a range like ">=6.1, <6.13".')
