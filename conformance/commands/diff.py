"""`diff`: what changed between two runs."""

from __future__ import annotations

import argparse
import json
from collections.abc import Iterator

from conformance.commands.stored import finder
from conformance.render.changes import as_text
from conformance.render.changes_json import FORMAT, port_json
from conformance.render.models import device_title
from conformance.render.progress import emit
from conformance.render.tested import label_of
from conformance.render.text import one_line
from conformance.results.diff import Difference, compare, pair_up
from conformance.results.model import FAILURES, JUDGED
from conformance.results.reading import Found
from conformance.results.status import NO_SURPRISE, NO_VERDICT, SURPRISE


def main(arguments: argparse.Namespace) -> int:
    find = finder(arguments)
    ports = [
        (old, new, compare(old.results, new.results) if old and new else None)
        for old, new in pair_up(find(arguments.old), find(arguments.new))
    ]
    if any(new is None or (difference and difference.is_worse) for _, new, difference in ports):
        status, reason = SURPRISE, "a regression or lost coverage"
    elif any(new and _is_unjudged(new) for _, new, _ in ports):
        status, reason = NO_VERDICT, "on one port there is nothing to compare"
    else:
        status, reason = NO_SURPRISE, "no regression and no lost coverage"
    if arguments.json:
        head = {"format": FORMAT, "status": status, "reason": reason}
        emit(json.dumps({**head, "ports": [port_json(*port) for port in ports]}, indent=1))
    else:
        lines = [line for port in ports for line in _lines(*port)]
        emit("\n".join([*lines, f"Exit status {status}: {reason}."]))
    return status


def _is_unjudged(each: Found) -> bool:
    return each.results.counts().keys().isdisjoint((*JUDGED, *FAILURES))


def _lines(old: Found | None, new: Found | None, difference: Difference | None) -> Iterator[str]:
    if old and new and difference:
        yield f"{_name(old)} -> {_name(new)}"
        yield from as_text(difference)
        for side, each in (("old", old), ("new", new)):
            if not each.results.run["complete"]:
                yield one_line(f"  The {side} run is unfinished: {each.results.run['stopped']}")
    elif old:
        yield f"{_name(old)}\n  Lost coverage: the new run has no port that matches this one."
    elif new:
        yield f"{_name(new)}\n  Noted: the old run has no port that matches this one."
    if new and _is_unjudged(new):
        yield "  The new run judged no case here."


def _name(each: Found) -> str:
    title, label = device_title(one_line(each.file), each.results.facts), label_of(each.results)
    return f'{title} "{label}"' if label else title
