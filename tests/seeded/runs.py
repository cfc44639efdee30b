"""`rdma-conformance run`, forked from this process so that Python starts only once in a boot."""

from __future__ import annotations

import gc
import importlib
import json
import os
import pkgutil
import select
import signal
import sys
import tempfile
import time
import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path

from conformance.outcome import SetupError

_POLL_SECONDS = 0.25  # waking more often would disturb the races


class OutOfTime(Exception):
    pass


class Process:
    """A fork of this process, in a session of its own, that exits with what `work` returns."""

    def __init__(self, work: Callable[[], int], output: Path) -> None:
        self.status: int | None = None
        sys.stdout.flush()
        gc.freeze()
        self.pid = os.fork()
        if self.pid:
            return
        status = 255
        try:
            os.setsid()
            for stream in (1, 2):
                os.dup2(os.open(output, os.O_WRONLY | os.O_CREAT | os.O_APPEND), stream)
            status = work()
        except BaseException:
            traceback.print_exc()
        finally:
            os._exit(status)

    def ended_within(self, seconds: float) -> bool:
        if self.status is None:
            descriptor = os.pidfd_open(self.pid)
            if select.select([descriptor], [], [], seconds)[0]:
                self.status = os.waitstatus_to_exitcode(os.waitpid(self.pid, 0)[1])
            os.close(descriptor)
        return self.status is not None

    def kill(self) -> None:
        with suppress(ProcessLookupError):
            os.killpg(self.pid, signal.SIGKILL)
        self.ended_within(5)


@cache
def _warm_up() -> None:
    import _pytest.config

    import conformance.verbs
    from conformance.plugin.inventory import all_cases

    verbs = pkgutil.iter_modules(conformance.verbs.__path__, "conformance.verbs.")
    for name in (
        *("conformance.cli", "conformance.commands.run", "pytest_html.plugin"),
        *(f"_pytest.{plugin}" for plugin in _pytest.config.default_plugins),
        *(module.name for module in verbs if not module.name.endswith("__main__")),
    ):
        importlib.import_module(name)
    all_cases()


@contextmanager
def results(provider: str, arguments: Sequence[str], seconds: float) -> Iterator[Iterator[dict]]:
    """Each case's result as it reaches the journal. Leaving the block ends the run."""
    _warm_up()
    from conformance.cli import main

    with tempfile.TemporaryDirectory(dir="/dev/shm") as scratch:
        out, output = Path(scratch, "out"), Path(scratch, "output")
        words = ["run", f"--device={provider}0", "--disruptive", "--shrink=0", f"--out={out}"]
        words += [*arguments, "--", "-m", "not rdma_stops_kernel"]
        process = Process(lambda: main(words), output)
        try:
            yield _follow(process, out, output, time.monotonic() + seconds)
        finally:
            process.kill()


def _follow(process: Process, out: Path, output: Path, deadline: float) -> Iterator[dict]:
    offset, journal = 0, None
    while time.monotonic() < deadline:
        ended = process.ended_within(_POLL_SECONDS)
        journal = journal or next(out.glob("*/journal.jsonl"), None)
        if journal:
            with journal.open("rb") as file:
                file.seek(offset)
                lines = [line for line in file if line.endswith(b"\n")]
            for line in lines:
                offset += len(line)
                event = json.loads(line)
                if event["event"] in ("result", "found"):
                    yield event["case"]
                elif event["event"] == "end" and event["complete"]:
                    return
        if ended:
            raise SetupError(f"The run did not finish: {output.read_text().strip()[-500:]}")
    raise OutOfTime
