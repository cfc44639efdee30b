"""The options that give the lab the user's own code."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

_FILES = {
    "--patch": "apply this diff, mail or mbox to the guest's kernel source, and test the result",
    "--module": "load this ready-built kernel module in place of the guest's",
    "--deb": "install this package in the guest",
}


def add_candidate_flags(add: Callable[..., Any]) -> None:
    for option, text in _FILES.items():
        add(option, action="extend", nargs="+", metavar="FILE", help=f"{text}; takes several")
    add(
        "--kernel",
        action="extend",
        nargs="+",
        metavar="TREE|FILE.deb",
        help="run make in this tree and boot it, or boot the kernel of these packages",
    )
    add("--debug-kernel", action="store_true", help="boot a kernel with KASAN and lockdep")
    add("--rdma-core", metavar="DIR", help="build this source tree, and test its libraries")
    add("--arch", metavar="amd64|arm64", help="the guest's CPU (default: amd64)")
