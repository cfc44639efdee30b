"""Building the pyverbs of a tree of rdma-core, which `rdma_core` has configured."""

from __future__ import annotations

import re
from collections.abc import Callable
from pathlib import Path

from conformance.lab.cache import cache_key
from conformance.lab.tools import sha256
from conformance.outcome import SetupError

PACKAGES = ("cython3", "python3-dev")

# Optimising what Cython writes takes several times as long as all the rest.
_LAUNCHER = """\
#!/bin/sh
case "$*" in
*" pyverbs/CMakeFiles/"*) exec "$@" -O0 -U_FORTIFY_SOURCE ;;
*) exec "$@" ;;
esac
"""


def options(work: Path) -> list[str]:
    """For CMake."""
    launcher = work / "launcher"
    launcher.write_text(_LAUNCHER)
    launcher.chmod(0o755)
    return [f"-DCMAKE_C_COMPILER_LAUNCHER={launcher}", "-DPYTHON_EXECUTABLE=/usr/bin/python3"]


def compile_pyverbs(tree: Path, work: Path, run: Callable[..., str]) -> dict[str, Path]:
    """The package's files, by their paths from its parent. The vendors' modules are left out."""
    ninja = ("ninja", "-C", str(work / "build"))
    known = run(*ninja, "-t", "targets", "all")
    targets = re.findall(r"^(python/pyverbs/[^/:]+\.so): ", known, re.MULTILINE)
    if not targets:
        raise SetupError(f"{tree} does not build pyverbs. Choose a tree that has it.")
    _notice_new_declarations(work)
    run(*ninja, *targets)
    files = [*(work / "build" / name for name in targets), *work.glob("source/pyverbs/*.py")]
    return {f"pyverbs/{file.name}": file for file in files}


def _notice_new_declarations(work: Path) -> None:
    """rdma-core's rules do not say that a module depends on the .pxd files."""
    source, stamp = work / "source" / "pyverbs", work / "declarations"
    key = cache_key([sha256(file) for file in sorted(source.glob("*.px[di]"))])
    if not stamp.exists() or stamp.read_text() != key:
        for file in source.glob("*.pyx"):
            file.touch()
        stamp.write_text(key)
