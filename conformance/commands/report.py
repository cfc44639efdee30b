"""`report`: each port's reports from its results, and a matrix if there are several."""

from __future__ import annotations

import argparse
from pathlib import Path

from conformance.commands.stored import finder
from conformance.config.errors import UsageError
from conformance.render.folders import render
from conformance.results.diff import pair_up
from conformance.results.reading import once


def main(arguments: argparse.Namespace) -> int:
    find = finder(arguments)
    paths: list[Path] = arguments.results
    found = once(each for path in paths for each in find(path))
    earlier = find(arguments.since) if arguments.since else []
    if earlier and not any(old and new for old, new in pair_up(earlier, found)):
        raise UsageError(f"{arguments.since} has none of these ports. Name an earlier run of them.")
    home = paths[0] if len(paths) == 1 else Path()
    render(found, arguments.out, home, earlier)
    return 0
