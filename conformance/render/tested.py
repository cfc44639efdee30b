"""Which code a run tested, in words. Results of the first release say none of this."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from conformance.render.text import one_line, shortened
from conformance.results.model import DeviceResults

_DIGITS = 12  # of a hash; the results have them all
_LONGEST = 200
_FILES = {"patches": "patches", "given_modules": "given modules", "debs": "given packages"}


def label_of(results: DeviceResults) -> str:
    return shortened(one_line(results.run.get("label") or ""), _LONGEST)


def departures(results: DeviceResults) -> dict[str, str]:
    """The label, and all that sets the code apart from the distribution's."""
    facts, tree = results.facts, results.facts.get("kernel_tree")
    rows = {
        "label": label_of(results),
        "kernel tree": (tree.get("commit") or "not in git") if isinstance(tree, dict) else "",
        "kernel variant": facts.get("kernel_variant"),
    }
    for key, title in _FILES.items():
        if isinstance(files := facts.get(key), list):
            rows[title] = "; ".join(_file(each) for each in files if isinstance(each, dict))
    return {name: one_line(value) for name, value in rows.items() if value}


def builds(facts: Mapping[str, Any]) -> dict[str, str]:
    """What tells two builds of one version apart."""
    rows = {
        "kernel build id": str(facts.get("kernel_build_id") or "")[:_DIGITS],
        "module build ids": _pairs(facts.get("modules"), _DIGITS),
        "library SHA-256": _pairs(facts.get("libraries"), _DIGITS),
        "packages": _pairs(facts.get("packages"), _LONGEST),
    }
    return {name: one_line(value) for name, value in rows.items() if value}


def _file(about: Mapping[str, Any]) -> str:
    name = f'"{about["subject"]}"' if about.get("subject") else str(about.get("name"))
    return f"{shortened(name, _LONGEST)} ({str(about.get('sha256'))[:_DIGITS]})"


def _pairs(values: object, longest: int) -> str:
    pairs = values.items() if isinstance(values, dict) else ()
    return ", ".join(f"{name} {str(value)[:longest]}" for name, value in pairs)
