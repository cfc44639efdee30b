"""What a guest is asked to do, and how its boot script is told."""

from __future__ import annotations

import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from conformance.lab.architectures import AMD64
from conformance.lab.guests import DEFAULT_GUEST
from conformance.lab.project import GUEST_FOLDER

SHARE = "/share"
PEER = "peer"


@dataclass(frozen=True)
class Job:
    """One command, run as root in a fresh guest, in a copy of the suite's source."""

    command: Sequence[str]
    guest: str = DEFAULT_GUEST
    soft: bool = True  # make rxe0 and siw0 first
    pair: bool = False  # boot a second guest, which ssh knows as PEER
    loss_percent: float = 0.0  # on the RDMA links of a pair
    cpus: int = 2
    timeout: float = 600.0  # seconds, booting included and building not
    share: Path | None = None  # mounted at SHARE
    console: Path | None = None  # by default kept only if the guest is lost
    environment: Mapping[str, str] = field(default_factory=dict)
    files: Mapping[str, Path] = field(default_factory=dict)  # by their paths in the guest
    # `equip` sets the rest.
    arch: str = AMD64.name
    kernel: Path | None = None  # the folder of a Kernel; by default the guest's own
    kinds: Sequence[str] | None = None  # of soft device; by default those of the guest's kernel
    is_stock: bool = True  # nothing takes the place of the guest's own code
    slowdown: int = 1  # multiplies the waits
    peer_environment: Mapping[str, str] = field(default_factory=dict)  # of what ssh starts there


def job_script(job: Job, kinds: Sequence[str]) -> str:
    """The variables that boot.sh reads."""
    loss = f"{job.loss_percent:f}%"
    values = {
        "suite": GUEST_FOLDER,
        "kinds": " ".join(kinds) if job.soft else "",
        "pair": "yes" if job.pair else "",
        "stock": "yes" if job.is_stock else "",
        "share": "yes" if job.share else "",
        # netem reorders by letting some packets skip the delay.
        "netem": f"limit 10000 delay 1ms reorder {loss} loss {loss}" if job.loss_percent else "",
    }
    environment = [f"{name}={value}" for name, value in job.environment.items()]
    for_peer = [f"SetEnv={' '.join(f'{n}={v}' for n, v in job.peer_environment.items())}"]
    return "".join(
        (
            *(f"{name}={shlex.quote(value)}\n" for name, value in values.items()),
            f"environment=({_quoted(environment)})\n",
            f"sshd_options=({_quoted(['-o', *for_peer] if job.peer_environment else [])})\n",
            f"command=({_quoted(job.command)})\n",
        )
    )


def _quoted(words: Sequence[str]) -> str:
    return " ".join(shlex.quote(word) for word in words)
