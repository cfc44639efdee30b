"""Starting a model's adapter, and asking it what it saw."""

from __future__ import annotations

import os
import signal
import socket
import struct
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from conformance.lab.host import child
from conformance.lab.model_build import ADAPTER, SHIM, build_model
from conformance.lab.models import Model, write_sysfs
from conformance.outcome import SetupError
from conformance.setting import MODEL_VARIABLE

# These three are as in adapter/protocol.h.
FOLDER_VARIABLE = "RDMA_CONFORMANCE_MODEL_FOLDER"
_SOCKET = "commands"
_TAKE_NOTES = 0x7F000001

_COMPLAINTS = "stderr"
_LONGEST_PARENT = 70  # a socket's path has 107 bytes
_SECONDS_TO_ANSWER = 30.0


class AdapterLost(SetupError):
    """The adapter has died or hangs, which says nothing about the library."""


@dataclass(frozen=True)
class Adapter:
    process: subprocess.Popen[bytes]
    folder: Path
    environment: dict[str, str]  # what gives a process the model's device, and no other

    @property
    def complaints(self) -> str:
        return _complaints(self.folder)

    def trouble(self) -> str | None:
        """Why it is no longer running, if it is not."""
        status = self.process.poll()
        if status is None:
            return None
        how = f"of {signal.Signals(-status).name}" if status < 0 else f"with status {status}"
        return f"the model's adapter died {how}. {self.complaints}".rstrip()


@contextmanager
def running_model(model: Model, seed: int, built: Path | None = None) -> Iterator[Adapter]:
    """The seed decides its delays and its numbers. It ends with the block, or with us."""
    built = built or build_model()
    parent = None if len(os.fsencode(tempfile.gettempdir())) < _LONGEST_PARENT else "/tmp"
    with tempfile.TemporaryDirectory(prefix="rdma-model-", dir=parent) as name:
        folder = Path(name)
        write_sysfs(model, folder)
        arguments = (built / ADAPTER, model.family, folder, model.device_folder(folder), seed)
        command, log = [str(word) for word in arguments], (folder / _COMPLAINTS).open("wb")
        with log, child(command, stdout=subprocess.PIPE, stderr=log) as process:
            if not (process.stdout and process.stdout.readline()):
                raise AdapterLost(f"the model's adapter did not start: {_complaints(folder)}")
            preloaded = filter(None, (os.environ.get("LD_PRELOAD"), str(built / SHIM)))
            environment = {
                "LD_PRELOAD": ":".join(preloaded),
                FOLDER_VARIABLE: name,
                MODEL_VARIABLE: model.name,
            }
            yield Adapter(process, folder, environment)


def model_folder() -> Path | None:
    """That of the model which this process runs on, if it runs on one."""
    return Path(os.environ[FOLDER_VARIABLE]) if os.environ.get(FOLDER_VARIABLE) else None


def take_notes(folder: Path, process_group: int = 0) -> list[str]:
    """What the adapter has refused or dropped since it was last asked, for one group or for all."""
    try:
        with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as link:
            link.settimeout(_SECONDS_TO_ANSWER)
            link.connect(str(folder / _SOCKET))
            link.send(struct.pack("II", _TAKE_NOTES, process_group))
            answer = link.recv(1 << 14)
    except OSError:
        answer = b""
    if not answer:
        message = f"The model's adapter died or hangs, so nothing was judged. {_complaints(folder)}"
        raise AdapterLost(message.rstrip())
    return answer.decode(errors="replace").splitlines()[1:]


def _complaints(folder: Path) -> str:
    path = folder / _COMPLAINTS
    return path.read_text(encoding="utf-8", errors="replace").strip() if path.exists() else ""
