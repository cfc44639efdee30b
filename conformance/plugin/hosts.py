"""Several hosts, named by xdist's --tx. Each tests its own ports, into a folder of its own."""

from __future__ import annotations

import contextlib
import os
import queue
import re
import signal
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import execnet

from conformance import __version__
from conformance.config.errors import UsageError
from conformance.config.flags import FLAGS
from conformance.config.options import Options
from conformance.lab import recovery
from conformance.plugin.agent import FILES
from conformance.plugin.plan import read_request
from conformance.plugin.processes import Interrupts
from conformance.render.folders import render_run
from conformance.render.progress import complain, say
from conformance.render.text import printable
from conformance.results.folder import (
    JOURNAL,
    PAGE,
    RESULTS,
    cannot_write,
    device_folder_name,
    link_latest,
    output_folder,
    write_atomically,
)
from conformance.results.status import NO_VERDICT, SURPRISE, gravest

# Nobody is there to type a password, and a host that has panicked never closes the connection.
_SSH_OPTIONS = "-o BatchMode=yes -o ConnectTimeout=15 -o ServerAliveInterval=15"
_RUN_NAME = ".run"
_BOOTSTRAP = """
try:
    import conformance.plugin.agent
except ImportError as error:
    channel.send(("version", "no usable copy of the suite (%s)" % error))
else:
    channel.send(("version", conformance.__version__))
    conformance.plugin.agent.serve(channel)
"""


@dataclass(frozen=True)
class Host:
    name: str
    spec: str
    jobs: int


def parse_hosts(specs: Sequence[str]) -> list[Host]:
    """As for xdist, `N*` or a repeated host makes several workers."""
    workers: Counter[str] = Counter()
    names: dict[str, str] = {}
    for text in specs:
        found = re.fullmatch(r"(?:([1-9][0-9]?)\*)?((?:.*//)?)ssh=(.*?)((?://.*)?)", text.strip())
        if not found or not re.fullmatch(r"\w[\w.@:%+-]*", (found[3].split() or [""])[-1]):
            raise UsageError(
                f"--tx {text}: name each host as ssh=HOST, with //python=PATH if need be. "
                "For workers on this host alone, use -n."
            )
        rest = f"{found[2]}{found[4]}".split("//")
        rest += [] if any(each.startswith("python=") for each in rest) else ["python=python3"]
        spec = "//".join([f"ssh={_SSH_OPTIONS} {found[3]}", *filter(None, rest)])
        try:
            name = execnet.XSpec(spec).id or found[3].split()[-1].rpartition("@")[2]
        except (ValueError, AttributeError) as error:
            raise UsageError(f"--tx {text}: {error}. Correct it.") from None
        if names.setdefault(name, spec) != spec:
            raise UsageError(f"--tx names {name} in two ways. Tell them apart with //id=NAME.")
        workers[name] += int(found[1] or 1)
    return [Host(name, spec, workers[name]) for name, spec in names.items()]


def run_on_hosts(options: Options, hosts: Sequence[Host], for_pytest: Sequence[str]) -> int:
    options = read_request(options).options
    with contextlib.ExitStack() as held:
        interrupts = held.enter_context(Interrupts().installed())
        out = held.enter_context(output_folder(options.out, options.resume))
        group = execnet.Group()
        held.callback(group.terminate, 5)
        events: queue.SimpleQueue[tuple[_Visit, Any]] = queue.SimpleQueue()
        visits = [_Visit(host, out, options, for_pytest) for host in hosts]
        interrupts.defer()
        for visit in visits:
            visit.begin(group, events)
        told = False
        while running := [visit for visit in visits if visit.status is None]:
            if interrupts.seen and not told:
                told = True
                for visit in running:
                    visit.send("stop")
            with contextlib.suppress(queue.Empty):
                visit, event = events.get(timeout=0.2)
                visit.hear(*event or ("lost", None))
        render_run(out)
        if options.out is None and any(out.iterdir()):
            link_latest(out)
    status = gravest([visit.status or 0 for visit in visits])
    each = ", ".join(f"{visit.host.name} {visit.status}" for visit in visits)
    say(printable(f"Exit status {status}: {each} (seed {options.seed})."))
    return status


class _Visit:
    """The run on one host."""

    def __init__(self, host: Host, out: Path, options: Options, for_pytest: Sequence[str]) -> None:
        self.host = host
        self.status: int | None = None
        self._folder = out / device_folder_name(host.name, 1)
        self._options = replace(options, jobs=host.jobs) if host.jobs > 1 else options
        self._for_pytest = ["--", *for_pytest] if for_pytest else []
        self._channel: Any = None

    def begin(self, group: execnet.Group, events: queue.SimpleQueue[Any]) -> None:
        # ssh inherits this, and so outlives a Ctrl-C to bring the reports home.
        usual = signal.signal(signal.SIGINT, signal.SIG_IGN)
        try:
            self._channel = group.makegateway(self.host.spec).remote_exec(_BOOTSTRAP)
        except (OSError, EOFError, execnet.HostNotFound, execnet.RemoteError):
            self._fail(
                "cannot be reached. Check that ssh starts its Python without a question or a "
                "password; its host key must be known already."
            )
        else:
            self._channel.setcallback(lambda event: events.put((self, event)), endmarker=None)
        finally:
            signal.signal(signal.SIGINT, usual)

    def send(self, message: object) -> None:
        with contextlib.suppress(OSError):  # the channel's end will be heard
            self._channel.send(message)

    def hear(self, kind: str, data: Any) -> None:
        if self.status is not None:
            return
        try:
            if kind == "version" and data == __version__:
                self.send(self._request())
            elif kind == "version":
                self._fail(f"has {data}, and this host has {__version__}. Install the same there.")
            elif kind == "output":
                for line in data.decode(errors="replace").splitlines():
                    say(printable(f"[{self.host.name}] {line}"))
            elif kind == "file":
                self._store(*data)
            elif kind == "status" and 0 <= data <= NO_VERDICT:
                self.status = data
                self.send("received")
            else:
                self._fail("was lost. When it is back, carry on with --resume.")
        except OSError as error:
            raise cannot_write(self._folder, error) from None

    def _request(self) -> tuple[str, list[str], dict[str, bytes], dict[str, bytes]]:
        """The run's name there, its label and arguments, their files, and the earlier results."""
        options, name = self._options, self._folder / _RUN_NAME
        self._folder.mkdir(exist_ok=True)
        if not (options.resume and name.exists()):
            write_atomically(name, os.urandom(8).hex().encode())
        arguments = options.arguments({flag.name for flag in FLAGS} - {"out", "config", "expect"})
        files = [("config", options.config), *(("expect", path) for path in options.expect)]
        inputs = {}
        for number, (option, path) in enumerate(files):
            if path:
                inputs[f"{option}{number}/{path.name}"] = path.read_bytes()
                arguments += [f"--{option}", f"{option}{number}/{path.name}"]
        earlier = {
            f"{path.parent.name}/{path.name}": path.read_bytes()
            for file in (JOURNAL, PAGE)
            for path in self._folder.glob(f"*/{file}")
        }
        arguments = [str(self._folder), *arguments, *self._for_pytest]
        return name.read_bytes().hex()[:32], arguments, inputs, earlier

    def _store(self, device: str, name: str, offset: int, data: bytes) -> None:
        if name not in FILES or not re.fullmatch(r"[\w%][\w%.+-]*", device):
            self._fail(f"sent a file that is no result: {device}/{name}.")
            return
        folder = self._folder / device
        folder.mkdir(exist_ok=True)
        if offset:
            with (folder / name).open("ab") as file:
                file.write(data)
        else:
            write_atomically(folder / name, data)
        if name == JOURNAL:  # it has outgrown any results, and new ones will follow it
            (folder / RESULTS).unlink(missing_ok=True)

    def _fail(self, what: str) -> None:
        complain(f"{self.host.name} {what}")
        # The copy of a journal lags, so the case that is open in it may be innocent.
        recovery.note_stop(self._folder, f"{self.host.name} {what}")
        recovery.conclude(self._folder)
        self.status = SURPRISE if recovery.surprised(self._folder) else NO_VERDICT
