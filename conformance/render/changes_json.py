"""The difference between two runs, as the data that `results/diff.schema.json` describes."""

from __future__ import annotations

from typing import Any

from conformance.render.bug import replay
from conformance.render.tested import label_of
from conformance.results.diff import Change, Difference
from conformance.results.model import CaseResult
from conformance.results.reading import Found

FORMAT = 1
_LISTS = ("regressions", "lost_cases", "shrunk", "fixes", "observations", "notes")


def port_json(old: Found | None, new: Found | None, found: Difference | None) -> dict[str, Any]:
    """A port that only one of the runs has was not compared, and gets empty lists."""
    difference = found or Difference()
    return {
        "old": old and _side(old),
        "new": new and _side(new),
        "worse": new is None or difference.is_worse,
        **{name: list(map(_change, getattr(difference, name))) for name in _LISTS},
        "lost_rules": difference.lost,
        "gained_rules": difference.gained,
        "environment": {
            key: {"old": was, "new": now} for key, (was, now) in difference.environment.items()
        },
    }


def _side(each: Found) -> dict[str, Any]:
    results = each.results
    model = results.facts.get("model")
    return {
        "file": str(each.file),
        "device": results.label,
        "provider": results.device["provider"],
        "model": str(model) if model else None,
        "label": label_of(results) or None,
        "started": results.run.get("started"),
        "complete": results.run["complete"],
        "counts": results.counts(),
    }


def _change(change: Change) -> dict[str, Any]:
    return {
        "id": change.case.id,
        "rule": change.case.rule,
        "old": change.old and _case(change.old),
        "new": change.new and _case(change.new),
        "remark": change.remark or None,
    }


def _case(case: CaseResult) -> dict[str, Any]:
    return {
        "verdict": case.verdict,
        "known": case.known is not None,
        "message": case.message,
        "observed": case.observed,
        "replay": replay(case) or None,
    }
