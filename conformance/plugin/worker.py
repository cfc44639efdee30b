"""The side of a pytest session that runs in one of xdist's workers."""

from __future__ import annotations

import contextlib
import pickle
import queue
import tempfile
from pathlib import Path
from typing import Any

import pytest

from conformance.plugin.collect import Collector
from conformance.plugin.execute import QUESTIONS, Executor
from conformance.plugin.plan import Plan
from conformance.plugin.processes import CoreLock, Interrupts


def start_worker(config: pytest.Config, given: tuple[bytes, Any, str]) -> None:
    """Set up one of xdist's workers with what `pytest_configure_node` sent."""
    pickled, channel, lock_folder = given
    plan: Plan = pickle.loads(pickled)
    lock = CoreLock(Path(tempfile.gettempdir(), lock_folder))

    answers: queue.SimpleQueue[bytes | None] = queue.SimpleQueue()

    def sink(*event: object) -> Any:
        with contextlib.suppress(OSError):  # the controller has gone, and `obey` hears of it
            channel.send(pickle.dumps(event))
        if event[0] not in QUESTIONS:
            return None
        answer = None if executor.cancelled else answers.get()
        if answer is None:
            raise KeyboardInterrupt
        return pickle.loads(answer)

    executor = Executor(plan, sink, lock)

    def obey(message: str | bytes | None) -> None:
        """The label of a halted port, an answer, or None at the end."""
        if isinstance(message, str):
            executor.halted.add(message)
        else:
            executor.cancelled |= message is None
            answers.put(message)

    channel.setcallback(obey, endmarker=None)
    held = contextlib.ExitStack()
    held.enter_context(Interrupts().installed())
    config.add_cleanup(held.close)
    config.pluginmanager.register(Collector(plan))
    config.pluginmanager.register(executor)
