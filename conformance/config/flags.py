"""The flags of a run. Every pytest run on the machine imports this, so keep it light."""

from __future__ import annotations

import os
from argparse import SUPPRESS
from collections.abc import Callable, Iterable
from typing import NamedTuple

# How the user started us, for replay commands. scripts/run sets it, as it puts nothing on PATH.
PROGRAM_VARIABLE = "RDMA_CONFORMANCE_PROGRAM"


def program() -> str:
    return os.environ.get(PROGRAM_VARIABLE) or "rdma-conformance"


class Flag(NamedTuple):
    name: str
    metavar: str | None  # None for a switch
    help: str
    repeats: bool = False
    commas: bool = False

    @property
    def field(self) -> str:
        return self.name.replace("-", "_")


def _list(name: str, metavar: str, help: str) -> Flag:
    return Flag(name, metavar, help, repeats=True, commas=True)


FLAGS = (
    _list("device", "NAME[:PORT]", "test this port (default: every active port)"),
    _list("exclude", "NAME[:PORT]", "leave this device or port alone"),
    Flag("gid-index", "N", "use this entry of the GID table (default: find one that works)"),
    _list("soft", "rxe,siw", "make soft devices, test them and remove them (needs root)"),
    Flag("config", "SITE.toml", "the fabric's settings, per port and per peer"),
    Flag("hosts", "HOSTS.toml", "test the hosts of this inventory over ssh, and not this one"),
    Flag("peer", "HOST", "run the target on this host, over ssh"),
    Flag("peer-python", "PATH", "the peer's Python, which has the suite (default: python3)"),
    Flag("peer-device", "NAME[:PORT]", "the target's port, here or on the peer"),
    Flag("peer-process", None, "run the target in another local process"),
    Flag("lossy", None, "the link loses packets on purpose: run the retransmission cases"),
    _list("suite", "AREA", "run this area"),
    _list("rule", "ID", "run this rule; globs work"),
    Flag("case", "ID", "run this case, whatever the profile; globs work", repeats=True),
    Flag("profile", "quick|standard|soak", "how deep to go (default: standard)"),
    Flag("duration", "TIME", "soak for this long, such as 30m or 8h (default: 10m)"),
    Flag("trials", "N", "soak for this many rounds"),
    Flag("round", "N", "start the soak at this round, to replay it"),
    Flag("jobs", "N", "run this many cases at once (default: 1; 2 for a whole profile in a guest)"),
    Flag("seed", "N", "the seed of every random choice (default: a new one)"),
    Flag("timeout-scale", "FACTOR", "multiply the time limit of each case"),
    Flag("disruptive", None, "also run cases that might wedge a device or flood a fabric"),
    Flag("expect", "FILE", "the site's own known deviations", repeats=True),
    Flag("no-builtin-deviations", None, "ignore the known deviations in the provider files"),
    _list("require", "AREA|RULE", "exit 3 unless this was judged on every device"),
    Flag("strict", None, "exit 1 on known failures too"),
    Flag("bisect", None, "for `git bisect run`: repeat the cases; exit 0 good, 1 bad, 125 unknown"),
    Flag("label", "TEXT", "name this run in its results and in every report"),
    Flag("shrink", "TIME", "spend this on new failures' reproducers (default: 1m; 0 for none)"),
    Flag("trace", None, "write each call to --out first, for a case that stops the kernel"),
    Flag("out", "DIR", "where the results go (default: a new dated folder in reports/)"),
    Flag("resume", None, "carry on with the unfinished run in --out (default: the latest)"),
    # How the lab was started, so that a guest can word replay commands for the host.
    Flag("lab-arguments", "TEXT", SUPPRESS),
)


def add_flags(add: Callable[..., object], flags: Iterable[Flag], prefix: str = "") -> None:
    """Values stay text here: `parse_options` checks them, in the same way for every front end."""
    for flag in flags:
        name = f"--{prefix}{flag.name}"
        if flag.metavar is None:
            add(name, action="store_true", help=flag.help)
        else:
            add(name, action="append", metavar=flag.metavar, help=flag.help)
