"""What a Debian package's file holds."""

from __future__ import annotations

import re
from dataclasses import dataclass
from pathlib import Path

from conformance.lab.architectures import Architecture
from conformance.lab.host import require_tool
from conformance.lab.tools import run_tool
from conformance.outcome import SetupError


@dataclass(frozen=True)
class Deb:
    file: Path
    package: str
    source: str
    paths: tuple[str, ...]

    @property
    def has_kernel(self) -> bool:
        return any(re.search(r"/vmlinu[xz](-[^/]+)?$", path) for path in self.paths)

    @property
    def module_releases(self) -> set[str]:
        """The kernels that it has modules for."""
        found = (re.search(r"/lib/modules/([^/]+)/.*\.ko(\.\w+)?$", path) for path in self.paths)
        return {each[1] for each in found if each}


def read_deb(file: Path, arch: Architecture) -> Deb:
    fields = dpkg_deb(file, "--show", "--showformat=${Package} ${Architecture} ${source:Package}\n")
    package, built_for, source = fields.splitlines()[-1].split(" ")
    if built_for not in (arch.name, "all"):
        raise SetupError(f"{file} is for {built_for}, and the guest is {arch.name}. See --arch.")
    rows = (line.split(None, 5) for line in dpkg_deb(file, "--contents").splitlines())
    return Deb(file, package, source, tuple(row[5] for row in rows if row[0].startswith("-")))


def dpkg_deb(file: Path, *options: str, into: Path | None = None) -> str:
    command = [
        require_tool("dpkg-deb", "dpkg"),
        *options,
        str(file),
        *([str(into)] if into else []),
    ]
    return run_tool(command, f"{file} is not a Debian package that can be read")
