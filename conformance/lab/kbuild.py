"""make in a kernel's tree, with this host's compiler."""

from __future__ import annotations

from pathlib import Path

from conformance.lab.architectures import Architecture
from conformance.lab.host import require_tool
from conformance.lab.kconfig import Config
from conformance.lab.tools import parallel_make


def make_in(tree: Path, arch: Architecture, config: Config) -> list[str]:
    """The start of a command that builds with the kind of compiler that `config` was made for."""
    require_tool("make", "make")
    command = [*parallel_make(), "-C", str(tree), f"ARCH={arch.kernel_arch}"]
    if "LD_IS_LLD" in config and "CC_IS_CLANG" in config:
        require_tool("clang", "clang")
        return [*command, "LLVM=1"]
    prefix = arch.cross_prefix
    require_tool(f"{prefix}gcc", f"gcc-{prefix}".replace("_", "-").rstrip("-"))
    command += [f"CROSS_COMPILE={prefix}"] if prefix else []
    return [*command, "CC=clang"] if "CC_IS_CLANG" in config else command


def targets(arch: Architecture, config: Config) -> list[str]:
    return [Path(arch.kernel_image).name, *(["modules"] if "MODULES" in config else [])]
