"""`diff`: what changed between two runs."""

from __future__ import annotations

import argparse

from conformance.render.changes import as_text
from conformance.render.models import device_title
from conformance.render.progress import say
from conformance.render.text import one_line
from conformance.results.diff import compare, pair_up
from conformance.results.reading import Found, find
from conformance.results.status import NO_SURPRISE, SURPRISE


def main(arguments: argparse.Namespace) -> int:
    worse = False
    for old, new in pair_up(find(arguments.old), find(arguments.new)):
        if old and new:
            difference = compare(old.results, new.results)
            worse |= difference.is_worse
            say("\n".join([f"{_name(old)} -> {_name(new)}", *as_text(difference)]))
            for side, each in (("old", old), ("new", new)):
                if not each.results.run["complete"]:
                    say(one_line(f"  The {side} run is unfinished: {each.results.run['stopped']}"))
        elif old:
            worse = True
            say(f"{_name(old)}\n  Lost coverage: the new run has no port that matches this one.")
        elif new:
            say(f"{_name(new)}\n  Noted: the old run has no port that matches this one.")
    if worse:
        say(f"Exit status {SURPRISE}: a regression or lost coverage.")
        return SURPRISE
    say(f"Exit status {NO_SURPRISE}: no regression and no lost coverage.")
    return NO_SURPRISE


def _name(each: Found) -> str:
    return device_title(one_line(each.file), each.results.facts)
