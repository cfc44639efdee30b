"""`python3 their_tests.py FOLDER SUMMARY OPTION...` runs every test that rdma-core has in FOLDER.

It imports nothing of ours, because their package is named `tests` too.
"""

from __future__ import annotations

import contextlib
import importlib
import json
import multiprocessing
import os
import signal
import sys
import unittest
from collections.abc import Iterator
from pathlib import Path

_SECONDS = 60
_OUTCOMES = {0: "pass", 1: "fail", 2: "skip", None: "hang"}


def _flatten(suite: unittest.TestSuite) -> Iterator[unittest.TestCase]:
    for member in suite:
        yield from _flatten(member) if isinstance(member, unittest.TestSuite) else [member]


def _run(test: unittest.TestCase) -> None:
    os.setsid()
    result = unittest.TestSuite([test]).run(unittest.TestResult())
    for _, text in (*result.errors, *result.failures, *result.skipped):
        print(f"{test.id()}: {text.strip().splitlines()[-1]}", flush=True)
    os._exit(1 if not result.wasSuccessful() else 2 if result.skipped else 0)


def _outcome(test: unittest.TestCase) -> str:
    """In a process of its own, so that a crash or a hang costs them no other test."""
    process = multiprocessing.get_context("fork").Process(target=_run, args=(test,))
    process.start()
    process.join(_SECONDS)
    outcome = _OUTCOMES.get(process.exitcode, "crash")
    with contextlib.suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGKILL)
    return outcome


def main(folder: str, summary: str, *options: str) -> None:
    sys.path[:1] = [folder, f"{folder}/tests"]
    sys.argv[1:] = options
    importlib.import_module("args_parser").parser.parse_args()
    modules = importlib.import_module("tests").__test_modules__
    tests = unittest.TestSuite(map(unittest.TestLoader().loadTestsFromModule, modules))
    outcomes = {test.id(): _outcome(test) for test in _flatten(tests)}
    Path(summary).write_text(json.dumps(outcomes, indent=1))


if __name__ == "__main__":
    main(*sys.argv[1:])
