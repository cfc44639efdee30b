"""Which builds of the kernel, its modules and the libraries are running. Versions do not say."""

from __future__ import annotations

import hashlib
import re
import struct
import subprocess
from collections.abc import Iterable, Sequence
from pathlib import Path

from conformance.verbs import sysfs

SYS = Path("/sys")
CORE = ("ib_core", "ib_uverbs", "ib_cm", "iw_cm", "rdma_cm", "rdma_ucm")
_NOTE = struct.Struct("=III")  # the sizes of its name and its content, and its type
_GNU_BUILD_ID = (b"GNU\0", 3)
_SECONDS_TO_ASK = 30


def build_id(notes: Path) -> str | None:
    """The linker's hash of what is in memory. The file that it came from may have changed since."""
    try:
        data = notes.read_bytes()
    except OSError:
        return None
    place = 0
    while place + _NOTE.size <= len(data):
        name_size, size, kind = _NOTE.unpack_from(data, place)
        name = place + _NOTE.size
        content = name + name_size + -name_size % 4
        if (data[name : name + name_size], kind) == _GNU_BUILD_ID:
            return data[content : content + size].hex()
        place = content + size + -size % 4
    return None


def of_kernel() -> str | None:
    return build_id(SYS / "kernel/notes")


def of_modules(device: str, driver: str) -> dict[str, str]:
    """The device's own and the core's. Users of the core, such as IPoIB, come and go."""
    named = rf"((ib|iw|rdma)_)?{re.escape(driver)}(_\w+)?"
    own = [name for name in sysfs.names(SYS / "module") if re.fullmatch(named, name)]
    on_the_bus = SYS / "class/infiniband" / device / "device/driver/module"
    own += [on_the_bus.resolve().name] if on_the_bus.exists() else []
    folders = (SYS / "module" / name for name in (*own, *CORE))
    return {
        folder.name: build_id(folder / "notes/.note.gnu.build-id") or "unknown"
        for folder in folders
        if (folder / "initstate").exists()  # what is built into the kernel has a folder too
    }


def of_libraries(paths: Iterable[str]) -> dict[str, str]:
    """SHA-256, by names without a version, which stay the same from release to release."""
    return {
        re.split(r"[-.]", file.name)[0]: hashlib.sha256(file.read_bytes()).hexdigest()
        for file in map(Path, paths)
        if file.is_file()
    }


def packages(paths: Iterable[str]) -> dict[str, str]:
    """The versions of the packages that own these files. A private build belongs to none."""
    files = [path for path in paths if Path(path).is_absolute() and Path(path).exists()]
    if not files:
        return {}
    owned = re.findall(r"^([^\s:,]+(?::\w+)?): /", _ask("dpkg-query", "-S", *files), re.M)
    if owned:
        answer = _ask("dpkg-query", "-W", r"-f${Package}\t${Version}\n", *owned)
    else:
        answer = _ask("rpm", "-qf", "--qf", r"%{NAME}\t%{EVR}\n", *files)
    return dict(sorted(re.findall(r"^(\S+)\t(\S+)$", answer, re.M)))


def kernel_files(release: str) -> Sequence[str]:
    """Where Debian's and Fedora's packages have the image."""
    return f"/boot/vmlinuz-{release}", f"/lib/modules/{release}/vmlinuz"


def _ask(*command: str) -> str:
    try:
        done = subprocess.run(
            command, capture_output=True, errors="replace", timeout=_SECONDS_TO_ASK
        )
    except (OSError, subprocess.TimeoutExpired):
        return ""
    return done.stdout
