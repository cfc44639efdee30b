"""What a peer process does for the process that runs the cases."""

from __future__ import annotations

import itertools
import traceback
from collections.abc import Sequence
from typing import Any

from conformance.calls.data import Description, Handle
from conformance.calls.kinds import Call
from conformance.outcome import SetupError, Unsupported, Violation
from conformance.setting import Fabric, Port
from conformance.verbs import discovery, facts, peer


class Service:
    """pyverbs is imported late, so that a host without it can say so."""

    def __init__(self) -> None:
        self._executors: dict[int, Any] = {}
        self._numbers = itertools.count(1)

    find = staticmethod(discovery.counterpart)
    facts = staticmethod(facts.of_port)

    def describe(self, port: Port, fabric: Fabric) -> Description:
        from conformance.verbs.device import describe

        return describe(port, fabric)

    def open(self, port: Port, fabric: Fabric, description: Description) -> int:
        from conformance.verbs.executor import Executor

        number = next(self._numbers)
        self._executors[number] = Executor(port, fabric, description, {})
        return number

    def perform(
        self, number: int, news: dict[Handle, Any], calls: Sequence[Call], until_stalled: bool
    ) -> Any:
        self._executors[number].known.update(news)
        return self._executors[number].perform_all(calls, until_stalled)

    def unclaimed_events(self, number: int) -> Any:
        return self._executors[number].unclaimed_events()

    def close(self, number: int) -> None:
        del self._executors[number]


def serve(channel: Any) -> None:
    service = Service()
    for message in channel:
        answer: tuple[str | None, object, object]
        try:
            method, *arguments = peer.decode(message)
            answer = None, getattr(service, method)(*arguments), None
        except Unsupported as error:
            answer = "Unsupported", str(error), {"feature": error.feature}
        except (Violation, SetupError) as error:
            answer = type(error).__name__, str(error), getattr(error, "evidence", None)
        except Exception:
            answer = "error", traceback.format_exc(), None
        channel.send(peer.encode(answer))
