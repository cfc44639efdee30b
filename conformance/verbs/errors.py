"""Telling a limit of this process from a refusal by the device."""

from __future__ import annotations

import errno
import os
import resource

from conformance.outcome import SetupError


def check_resources(call: str, code: int) -> None:
    if code in (errno.EMFILE, errno.ENFILE):
        raise SetupError(f"{call} ran out of file descriptors. Raise `ulimit -n`.")
    if code in (errno.ENOMEM, errno.EPERM, errno.EAGAIN) and _near_locked_memory_limit():
        raise SetupError(
            f"{call} ran into the locked-memory limit. Raise it with `ulimit -l unlimited`, "
            "or with memlock in /etc/security/limits.conf."
        )


def _near_locked_memory_limit() -> bool:
    limit = resource.getrlimit(resource.RLIMIT_MEMLOCK)[0]
    if limit == resource.RLIM_INFINITY or os.geteuid() == 0:
        return False
    with open("/proc/self/status", encoding="utf-8", errors="replace") as status:
        pinned = sum(int(line.split()[1]) for line in status if line.startswith("VmPin:"))
    return pinned * 1024 + (2 << 20) > limit
