"""Compiling the software adapter and the preloaded layer, on first use."""

from __future__ import annotations

import os
import platform
import re
import shlex
import subprocess
from collections.abc import Sequence
from pathlib import Path

import conformance
from conformance.lab.cache import build_once, cache_folder, cache_key, forget_unused
from conformance.lab.host import require_tool, say
from conformance.outcome import SetupError

SOURCES = Path(conformance.__file__).with_name("adapter")
ADAPTER, SHIM = "adapter", "shim.so"

_FLAGS = ("-std=gnu11", "-O2", "-g", "-Wall", "-Wextra")
_SECONDS_TO_KEEP_UNUSED = 7 * 24 * 3600


def build_model(flags: Sequence[str] = ()) -> Path:
    """The folder that holds ADAPTER and SHIM. `flags` go to the compiler, for a sanitizer."""
    if platform.machine() != "x86_64":
        raise SetupError("the models run on x86-64 only. Use `lab` without --model.")
    command = [*_compiler(), *_FLAGS, *flags]
    sources = [path.read_text(encoding="utf-8") for path in sorted(SOURCES.rglob("*.[ch]"))]
    folder = cache_folder() / f"model-{cache_key(command, platform.libc_ver(), sources)}"
    if re.search(r"[\s:]", str(folder)):
        raise SetupError(
            f"LD_PRELOAD cannot name a file in {cache_folder()}. "
            "Set XDG_CACHE_HOME to a folder whose path has no space or colon."
        )
    build_once(folder, lambda partial: _compile(command, partial), on_wait=lambda: None)
    os.utime(folder)
    return folder


def _compiler() -> list[str]:
    try:
        named, flags = (shlex.split(os.environ.get(name, "")) for name in ("CC", "CFLAGS"))
    except ValueError as error:
        raise SetupError(f"CC or CFLAGS cannot be read ({error}). Correct it.") from None
    program, *arguments = named or ["cc"]
    return [require_tool(program, "gcc"), *arguments, *flags]


def _compile(command: Sequence[str], folder: Path) -> None:
    say("compiling the adapter model, once")
    parts = (("device", ADAPTER, ()), ("shim", SHIM, ("-fPIC", "-shared", "-pthread", "-ldl")))
    for part, output, extra in parts:
        sources = map(str, sorted((SOURCES / part).glob("*.c")))
        done = subprocess.run(
            [*command, "-o", str(folder / output), *sources, *extra],
            capture_output=True,
            errors="replace",
        )
        if done.returncode:
            lines = done.stderr.splitlines() or ["it printed nothing"]
            first = next((line for line in lines if "error" in line), lines[-1]).strip()
            raise SetupError(
                f"{command[0]} could not build the adapter model ({first:.300}). Install the "
                "headers of libibverbs (libibverbs-dev or rdma-core-devel) and of the kernel."
            )
    forget_unused(folder.parent.glob(f"model-{'[0-9a-f]' * 12}"), _SECONDS_TO_KEEP_UNUSED)
