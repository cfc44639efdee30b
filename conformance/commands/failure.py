"""Finding the one failure that `reproduce` and `bug` are asked about."""

from __future__ import annotations

import argparse
from contextlib import suppress

from conformance.calls import text, trace
from conformance.config.errors import UsageError, suggest
from conformance.render.text import listed, one_line
from conformance.results.model import FAILURES, CaseResult
from conformance.results.patterns import matches
from conformance.results.reading import Found, find


def chosen(arguments: argparse.Namespace) -> tuple[Found, CaseResult]:
    """A pattern stands for the first failure that it matches."""
    ports = find(arguments.results)
    if arguments.device is not None:
        names = {_name(each): each for each in ports}
        wanted = arguments.device.strip().strip("/").lower()
        ports = [each for each in ports if wanted in _names(each)]
        if not ports:
            raise UsageError(f"The results have no {wanted!r}. {suggest(wanted, names)}")
    pattern = arguments.case.strip()
    named = [
        (port, case)
        for port in ports
        for case in port.results.cases
        if case.id == pattern or matches(pattern, case.id) or matches(f"{pattern}/*", case.id)
    ]
    if not named:
        ids = [case.id for port in ports for case in port.results.cases if case.verdict in FAILURES]
        hint = suggest(pattern, ids, "The report lists the failures.")
        raise UsageError(f"The results have no case {pattern!r}. {hint}")
    failed = [(port, case) for port, case in named if case.verdict in FAILURES]
    if not failed:
        verdicts = ", ".join(dict.fromkeys(case.verdict for _, case in named))
        raise UsageError(f"{pattern!r} did not fail: it ended as {verdicts}. Name a failure.")
    where = list(dict.fromkeys(_name(port) for port, _ in failed))
    if len(where) > 1:
        raise UsageError(f"It failed on {listed(where, 8)}. Choose one with --device.")
    port, case = next((each for each in failed if "record" in each[1].evidence), failed[0])
    _add_trace(port, case)
    return port, case


def _name(port: Found) -> str:
    return one_line(port.below.as_posix() if port.below.name else port.results.label)


def _names(port: Found) -> set[str]:
    device = port.results.device
    names = _name(port), port.results.label, device["name"], f"{device['name']}:{device['port']}"
    return {name.lower() for name in (*names, *port.below.parts)}


def _add_trace(port: Found, case: CaseResult) -> None:
    """A run with --trace leaves one behind when the kernel stops."""
    file = port.file.with_name(trace.file_name(case.id))
    if "record" not in case.evidence and file.is_file():
        with suppress(OSError, ValueError):
            if record := trace.record_in(file.read_text(encoding="utf-8"), "crash"):
                case.evidence["record"] = text.encode(record)
