"""`diff`: what changed between two runs."""

from __future__ import annotations

import argparse

from conformance.commands.stored import finder
from conformance.render.changes import as_text
from conformance.render.models import device_title
from conformance.render.progress import emit
from conformance.render.text import one_line
from conformance.results.diff import compare, pair_up
from conformance.results.model import FAILURES, JUDGED
from conformance.results.reading import Found
from conformance.results.status import NO_SURPRISE, NO_VERDICT, SURPRISE


def main(arguments: argparse.Namespace) -> int:
    find = finder(arguments)
    worse, unjudged = False, False
    for old, new in pair_up(find(arguments.old), find(arguments.new)):
        if old and new:
            difference = compare(old.results, new.results)
            worse |= difference.is_worse
            emit("\n".join([f"{_name(old)} -> {_name(new)}", *as_text(difference)]))
            for side, each in (("old", old), ("new", new)):
                if not each.results.run["complete"]:
                    emit(one_line(f"  The {side} run is unfinished: {each.results.run['stopped']}"))
        elif old:
            worse = True
            emit(f"{_name(old)}\n  Lost coverage: the new run has no port that matches this one.")
        elif new:
            emit(f"{_name(new)}\n  Noted: the old run has no port that matches this one.")
        if new and new.results.counts().keys().isdisjoint((*JUDGED, *FAILURES)):
            unjudged = True
            emit("  The new run judged no case here.")
    if worse:
        status, reason = SURPRISE, "a regression or lost coverage"
    elif unjudged:
        status, reason = NO_VERDICT, "on one port there is nothing to compare"
    else:
        status, reason = NO_SURPRISE, "no regression and no lost coverage"
    emit(f"Exit status {status}: {reason}.")
    return status


def _name(each: Found) -> str:
    return device_title(one_line(each.file), each.results.facts)
