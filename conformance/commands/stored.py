"""Stored results, held against other expectations than those of their run."""

from __future__ import annotations

import argparse
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from conformance.config.options import parse_options
from conformance.config.providers import load_providers
from conformance.results.reading import Found, find
from conformance.rules import catalogue


def finder(arguments: argparse.Namespace) -> Callable[[Path], list[Found]]:
    """`find`, with --expect and --no-builtin-deviations applied if either is given."""
    given = {key: getattr(arguments, key) for key in ("expect", "no_builtin_deviations")}
    if not any(given.values()):
        return find
    from conformance.plugin.selection import load_entries  # it may import every case

    expectations = load_entries(parse_options(given), load_providers(catalogue()))
    return lambda path: [
        replace(each, results=expectations.rematched(each.results)) for each in find(path)
    ]
