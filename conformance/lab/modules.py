"""What a kernel module's file says of itself."""

from __future__ import annotations

import gzip
import lzma
import re
import subprocess
import zlib
from dataclasses import dataclass
from pathlib import Path

from conformance.lab.host import require_tool
from conformance.outcome import SetupError

_ELF_MACHINES = {62: "amd64", 183: "arm64"}


@dataclass(frozen=True)
class Module:
    name: str
    release: str  # of the kernel that it was built for
    arch: str
    needs: tuple[str, ...]
    content: bytes  # not compressed, since that is slow to undo under emulation


def name_of(file: Path) -> str:
    return file.name.partition(".ko")[0].replace("-", "_")


def read_module(file: Path) -> Module:
    content = _decompressed(file)
    # The strings of .modinfo, of which only the last few are wanted. They follow the module's own.
    found = re.findall(rb"(?<=\0)(name|vermagic|depends)=([\w,.+~ -]*)(?=\0)", content)
    info = {key.decode(): value.decode() for key, value in found}
    if not content.startswith(b"\x7fELF") or not info.get("vermagic", "").strip():
        raise SetupError(f"{file} is not a kernel module. Name a .ko file that kbuild has made.")
    return Module(
        name=info.get("name") or name_of(file),
        release=info["vermagic"].split()[0],
        arch=_ELF_MACHINES.get(int.from_bytes(content[18:20], "little"), "another CPU"),
        needs=tuple(re.findall(r"\w+", info.get("depends", "").replace("-", "_"))),
        content=content,
    )


def _decompressed(file: Path) -> bytes:
    content = file.read_bytes()
    try:
        if content.startswith(b"\xfd7zXZ"):
            return lzma.decompress(content)
        if content.startswith(b"\x1f\x8b"):
            return gzip.decompress(content)
        if content.startswith(b"\x28\xb5\x2f\xfd"):
            command = [require_tool("zstd", "zstd"), "-dc"]
            return subprocess.run(command, input=content, capture_output=True, check=True).stdout
    except (lzma.LZMAError, zlib.error, EOFError, OSError, subprocess.CalledProcessError):
        raise SetupError(f"{file} is damaged: it does not decompress.") from None
    return content
