"""Calls that are carried out in another process, or on another host over ssh."""

from __future__ import annotations

import functools
import hashlib
import io
import itertools
import pickle
import re
import sys
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import conformance
from conformance import outcome
from conformance.calls.data import Handle, Refusal
from conformance.calls.kinds import Call, Effect, effect_of
from conformance.outcome import PeerLost, SetupError
from conformance.setting import Fabric, Peer

_SSH_OPTIONS = (
    "-o BatchMode=yes -o StrictHostKeyChecking=yes -o ConnectTimeout=15 -o LogLevel=ERROR"
)
_START_SECONDS = 90
# The current folder comes last, since a tree of rdma-core has a pyverbs that is not built.
_BOOTSTRAP = """
import sys
sys.path[:] = channel.receive() + sorted(sys.path, key=lambda folder: not folder)
try:
    from conformance.verbs import peer, service
except ImportError as error:
    channel.send("no usable copy of the suite (%s)" % error)
else:
    channel.send(peer.version())
    service.serve(channel)
"""
_PLAIN_MODULES = ("conformance.calls.", "conformance.setting")


@functools.cache
def version() -> str:
    """The release, and a digest of the code that both ends must share."""
    digest = hashlib.sha256()
    package = Path(conformance.__file__).parent
    for path in sorted((*package.glob("calls/*.py"), *package.glob("verbs/*.py"))):
        digest.update(path.read_bytes().replace(b"\r\n", b"\n"))
    return f"version {conformance.__version__} ({digest.hexdigest()[:8]})"


class _PlainData(pickle.Unpickler):
    """Refuses everything but the suite's own data types, so that an answer cannot run code."""

    def find_class(self, module: str, name: str) -> Any:
        is_plain = module.startswith(_PLAIN_MODULES)
        found = getattr(sys.modules.get(module), name, None) if is_plain else None
        if isinstance(found, type) and found.__module__ == module:
            return found
        raise pickle.UnpicklingError(f"{module}.{name} is not plain data")


def encode(message: object) -> bytes:
    return pickle.dumps(message, protocol=4)


def decode(message: bytes) -> Any:
    return _PlainData(io.BytesIO(message)).load()


def gateway_spec(peer: Peer) -> str:
    if peer.host is None:
        return "popen"
    if not re.fullmatch(r"[\w@.:%\[\]][\w@.:%\[\]-]*", peer.host):
        raise SetupError(f"{peer.host!r} is not an ssh destination. Give --peer [USER@]HOST.")
    if "//" in peer.python + (peer.ssh_config or ""):
        raise SetupError(
            "The peer's python and ssh_config paths may not hold '//'. Remove one '/'."
        )
    config = f"//ssh_config={peer.ssh_config}" if peer.ssh_config else ""
    return f"ssh={_SSH_OPTIONS} {peer.host}//python={peer.python}{config}"


class Link:
    """A conversation with `service.serve` in another process."""

    def __init__(self, peer: Peer, patience: float) -> None:
        import execnet

        self.name = f"The peer {peer.host}" if peer.host else "The peer process"
        self.alive = True
        self._patience = patience
        self._group = execnet.Group()
        try:
            self._channel = self._group.makegateway(gateway_spec(peer)).remote_exec(_BOOTSTRAP)
            self._channel.send([] if peer.host else [str(Path(conformance.__file__).parents[1])])
            found = self._channel.receive(_START_SECONDS)
        except (OSError, EOFError, execnet.HostNotFound, execnet.RemoteError):
            self.close()
            raise PeerLost(
                f"{self.name} cannot be reached. Check that `ssh {peer.host} {peer.python} -V` "
                "works without a question or a password; its host key must be known already."
                if peer.host
                else f"{self.name} did not start. Check that {sys.executable} can import the suite."
            ) from None
        if found != version():
            self.close()
            raise SetupError(
                f"{self.name} has {found!s:.200}, and this host has {version()}. Install the same "
                f"rdma-conformance on both, for {peer.python} or the python named in --config."
            )

    def call(self, *message: object) -> Any:
        return self.begin(*message)()

    def begin(self, *message: object) -> Callable[[], Any]:
        """Sends a call, and returns the function that waits for its answer."""
        self._guarded(self._channel.send, encode(message))
        return self._answer

    def close(self) -> None:
        self.alive = False
        self._group.terminate(timeout=1)

    def _answer(self) -> Any:
        kind, value, evidence = decode(self._guarded(self._channel.receive, self._patience))
        if kind == "Violation":
            raise outcome.Violation(value, **evidence)
        if kind == "SetupError":
            raise SetupError(f"{self.name}: {value}")
        if kind == "Unsupported":
            raise outcome.Unsupported(value, **evidence)
        if kind is not None:
            raise RuntimeError(f"{self.name} raised:\n{value}")
        return value

    def _guarded(self, step: Callable[[Any], Any], argument: object) -> Any:
        import execnet

        try:
            return step(argument)
        except (OSError, EOFError, execnet.RemoteError):
            self.close()
            raise PeerLost(
                f"{self.name} died or stopped answering, so nothing was judged. "
                "Look at its kernel log, and check the ssh connection."
            ) from None


class RemoteExecutor:
    """Stands for an Executor behind a link, and tells it of the objects that are made elsewhere."""

    def __init__(self, link: Link, number: int, known: dict[Handle, Any]) -> None:
        self._link, self._number, self._known, self._told = link, number, known, 0

    def perform(self, call: Call) -> Any:
        return self.begin([call])()[0]

    def perform_all(self, calls: Sequence[Call], until_stalled: bool = False) -> list[Any]:
        return self.begin(calls, until_stalled)()

    def begin(self, calls: Sequence[Call], until_stalled: bool = False) -> Callable[[], list[Any]]:
        news = dict(itertools.islice(self._known.items(), self._told, None))
        self._told = len(self._known)
        answer = self._link.begin("perform", self._number, news, calls, until_stalled)

        def finish() -> list[Any]:
            results: list[Any] = answer()
            for call, result in zip(calls, results):
                if effect_of(call) is Effect.CREATES and not isinstance(result, Refusal):
                    self._known[call[0]] = result
            return results

        return finish

    def unclaimed_events(self) -> Any:
        return self._link.call("unclaimed_events", self._number)

    def clear(self) -> None:
        if self._link.alive:
            self._link.call("close", self._number)


def fabric_of(peer: Peer, ours: Fabric) -> Fabric:
    if peer.fabric is not None:
        return peer.fabric
    if peer.host is None and peer.device is None:
        return ours
    return replace(ours, gid=None, source_address=None)
