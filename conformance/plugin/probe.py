"""Asking about devices from a supervised child, because a broken driver may never answer."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from conformance.outcome import SetupError
from conformance.plugin.child import Child, ChildLost
from conformance.results.data import plain
from conformance.setting import Fabric, Peer, Port

DISCOVERY_SECONDS = 60.0
FACTS_SECONDS = 300.0  # it may compile the race engine, here and on the peer


class Probe:
    def __init__(self, timeout_scale: float = 1.0) -> None:
        # A small scale is meant for cases, and must not starve the compiler.
        self._scale = max(timeout_scale, 1.0)
        self._child: Child | None = None

    def __enter__(self) -> Probe:
        return self

    def __exit__(self, kind: type[BaseException] | None, *_details: object) -> None:
        if self._child and kind is KeyboardInterrupt:
            self._child.kill()
        elif self._child:
            self._child.close()

    def ports(self) -> list[Port]:
        return list(self._ask("Listing the RDMA devices", DISCOVERY_SECONDS, "ports"))

    def check_usable(self, port: Port, fabric: Fabric) -> None:
        self._ask(f"Opening {port.device}", DISCOVERY_SECONDS, "check", port, fabric)

    def facts(self, port: Port, fabric: Fabric, peer: Peer) -> dict[str, Any]:
        return dict(
            self._ask(f"Querying {port.device}", FACTS_SECONDS, "facts", port, fabric, peer)
        )

    def why_unmetered(self, port: Port) -> str | None:
        why: str | None = self._ask(f"Querying {port.device}", DISCOVERY_SECONDS, "meter", port)
        return why

    def _ask(self, doing: str, limit: float, *request: object) -> Any:
        if self._child is None or not self._child.alive():
            self._child = Child(_answer)
        self._child.send(request)
        try:
            problem, answer = self._child.receive(limit * self._scale)
        except ChildLost as lost:
            raise SetupError(
                f"{doing} failed: the process {lost}. The driver or its library is broken: "
                "look at the kernel's log, and reload the driver."
            ) from None
        if problem == "setup":
            raise SetupError(answer)
        if problem:
            raise SetupError(f"{doing} failed: {answer}. Check the device with ibv_devinfo.")
        return answer


def link_is_down(port: Port) -> bool:
    """False if that cannot be told, or if the whole device is gone."""
    with suppress(SetupError), Probe() as probe:
        states = {(each.device, each.number): each.state for each in probe.ports()}
        return states.get((port.device, port.number), "active") != "active"
    return False


def _answer(request: tuple[Any, ...]) -> Iterator[tuple[str | None, Any]]:
    question, *arguments = request
    try:
        from conformance.verbs import discovery

        if question == "ports":
            yield None, discovery.list_ports()
        elif question == "check":
            discovery.check_usable(*arguments)
            yield None, None
        elif question == "meter":
            from conformance.verbs import usage

            yield None, usage.why_unmetered(*arguments)
        else:
            from conformance.plugin import facts

            yield None, plain(facts.collect(*arguments))
    except SetupError as error:
        yield "setup", str(error)
    except Exception as error:
        yield "unexpected", f"{type(error).__name__}: {error}"
