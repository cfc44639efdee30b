"""Everything about one case, as plain text."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from conformance.render.reproducer import readable_evidence
from conformance.render.text import columns, printable, tally, verdict_label
from conformance.results.model import CaseResult

BAR_WIDTH = 30


def describe(result: CaseResult) -> str:
    lines = [f"{verdict_label(result)}: {result.message or result.observed or result.id}"]
    known = result.known or {}
    details = {
        "case": result.id,
        "observed": result.observed,
        "known cause": known.get("cause"),
        "known from": known.get("source"),
        "link": known.get("link"),
        "round": result.rounds and f"{result.round}; all rounds: {tally(result.round_verdicts)}",
        "controls": result.controls,
        "measurements": result.measurements,
        "evidence": readable_evidence(result),
    }
    lines += outline({key: value for key, value in details.items() if value})
    return printable("\n".join(lines))


def outline(data: Mapping[str, Any]) -> list[str]:
    lines = []
    for key, value in data.items():
        block = _block(value)
        if block is None:
            lines.append(f"{key}: {'none' if value in ([], {}) else _inline(value)}")
        else:
            lines += [f"{key}:", *(f"  {line}" for line in block)]
    return lines


def _block(value: Any) -> list[str] | None:
    """The lines of a value that needs several."""
    if isinstance(value, str):
        return value.splitlines() if "\n" in value else None
    if isinstance(value, dict) and value:
        if len(value) > 1 and all(map(_is_flat, value.values())):
            return _table([{"": key, **row} for key, row in value.items()])
        if len(value) > 1 and all(key.lstrip("-<>")[:1].isdigit() for key in value):
            return _histogram(value)
        return outline(value)
    if isinstance(value, list) and value:
        if all(map(_is_flat, value)):
            return _table(value)
        if not all(isinstance(item, (int, float)) for item in value):
            return [line for item in value for line in _block(item) or [_inline(item)]]
    return None


def _inline(value: Any) -> str:
    return ", ".join(map(_inline, value)) if isinstance(value, list) else str(value)


def _is_flat(row: Any) -> bool:
    return isinstance(row, dict) and not any(isinstance(cell, dict) for cell in row.values())


def _table(rows: list[dict[str, Any]]) -> list[str]:
    heads = list(dict.fromkeys(key for row in rows for key in row))
    return columns([heads, *([_inline(row.get(head, "")) for head in heads] for row in rows)])


def _histogram(bins: dict[str, Any]) -> list[str]:
    if not all(type(height) is int and height >= 0 for height in bins.values()):
        return outline(bins)
    highest = max(*bins.values(), 1)
    return columns([[key, str(n), "#" * -(-n * BAR_WIDTH // highest)] for key, n in bins.items()])
