"""In a guest: `python3 guest.py MODULE SECONDS COMMAND...` runs a command on the counted module.

After so many seconds it interrupts the command. The counters go to the shared folder.
"""

from __future__ import annotations

import os
import shutil
import signal
import struct
import subprocess
import sys
import time
from pathlib import Path

from conformance.lab.job import SHARE

COUNTERS_VARIABLE = "RDMA_CONFORMANCE_COUNTERS"  # as in shared_counters.c
COUNTED_MODULE = "/opt/counted.ko"

_COUNTERS = Path("/dev/shm/counters")
_LOADED_SEGMENT = 1


def _replace(module: str) -> None:
    kind = module.removeprefix("rdma_")
    steps = ("rdma link delete rxe0", "rdma link delete siw0", f"rmmod {module}")
    steps += (f"insmod {COUNTED_MODULE}", f"rdma link add {kind}0 type {kind} netdev {kind}net0")
    subprocess.run(["sh", "-ec", ";".join((*steps, "chmod 666 /dev/infiniband/*"))], check=True)


def _module_counters(module: str) -> bytes:
    """Its .bss, as a debugger would read it. Debian's kernels have no gcov of their own."""
    start = int(Path(f"/sys/module/{module}/sections/.bss").read_text(), 16)
    sections = subprocess.check_output(["size", "-A", COUNTED_MODULE], text=True).split()
    size = int(sections[sections.index(".bss") + 1])
    with open("/proc/kcore", "rb", buffering=0) as core:
        table, entry_size, entries = struct.unpack("<32xQ14xHH", core.read(58))
        for index in range(entries):
            entry = os.pread(core.fileno(), 40, table + index * entry_size)
            kind, offset, address, length = struct.unpack("<I4xQQ8xQ", entry)
            if kind == _LOADED_SEGMENT and address <= start < address + length:
                return os.pread(core.fileno(), size, offset + start - address)
    raise LookupError(f"/proc/kcore lacks {module}")


def main(module: str, seconds: str, *command: str) -> int:
    _replace(module)
    _COUNTERS.mkdir()
    process = subprocess.Popen(command, env={**os.environ, COUNTERS_VARIABLE: str(_COUNTERS)})
    try:
        process.wait(float(seconds))
    except subprocess.TimeoutExpired:
        process.send_signal(signal.SIGINT)
        process.wait()
    (_COUNTERS / f"{module}.counters").write_bytes(_module_counters(module))
    shutil.copytree(_COUNTERS, f"{SHARE}/boot-{time.time():.0f}", copy_function=shutil.copyfile)
    return process.returncode


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
