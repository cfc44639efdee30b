"""A small kernel with KASAN and lockdep, built once from the guest's own source."""

from __future__ import annotations

import os
import shutil
import time
from pathlib import Path

from conformance.lab import kbuild
from conformance.lab.cache import build_once, cache_folder, cache_key, forget_old
from conformance.lab.host import require_tool, say
from conformance.lab.image import Image
from conformance.lab.kconfig import (
    DEBUG_FRAGMENT,
    LAB_FRAGMENT,
    check_config,
    missing_options,
    parse_config,
    read_config,
)
from conformance.lab.tools import run_tool
from conformance.outcome import SetupError

# Half of the source is drivers that kbuild never looks at.
_LEFT_OUT = (
    *("drivers/gpu", "drivers/net/ethernet", "drivers/net/wireless", "drivers/media"),
    *("drivers/staging", "sound", "Documentation", "tools/perf", "tools/testing"),
)


def debug_tree(image: Image) -> Path:
    """The built tree."""
    fragments = [file.read_text(encoding="utf-8") for file in (LAB_FRAGMENT, DEBUG_FRAGMENT)]
    options = parse_config("\n".join(fragments))
    home, title = cache_folder() / "debug-kernels", image.guest.title
    tree = home / f"{title}-{cache_key(image.folder.name, options)}"
    build_once(
        tree,
        lambda partial: _build(image, "\n".join(fragments), partial),
        on_wait=lambda: say("waiting for another run, which is building the debug kernel"),
    )
    forget_old(tree)
    return tree


def _build(image: Image, fragment: str, tree: Path) -> None:
    for tool in ("flex", "bison", "bc"):
        require_tool(tool, tool)
    arch, started = image.guest.arch, time.monotonic()
    make = kbuild.make_in(tree, arch, {})
    log = tree.with_name(f"{image.guest.title}-build.log")
    say(f"building the debug kernel of {image.guest.title}, once; it takes 20 minutes of one core")
    unpack = ["tar", "-xf", str(image.folder / "linux-source.tar.xz"), "-C", str(tree)]
    run_tool([*unpack, "--strip-components=1", "--no-same-owner"], "its source does not unpack")
    (tree / "lab.config").write_text(fragment, encoding="utf-8")
    failure = "the debug kernel does not build (it needs gcc, make, flex, bison, bc and libelf-dev)"
    run_tool([*make, "KCONFIG_ALLCONFIG=lab.config", "allnoconfig"], failure, log)
    config = read_config(tree / ".config")
    check_config(config, arch, "the debug kernel")
    if missing := missing_options(config, DEBUG_FRAGMENT, arch):
        raise SetupError(f"this host's compiler cannot give the kernel {', '.join(missing)}.")
    run_tool([*make, *kbuild.targets(arch, config)], failure, log)
    _prune(tree)
    say(f"built the debug kernel in {time.monotonic() - started:.0f} s")


def _prune(tree: Path) -> None:
    """What stays is enough to boot it, to build modules for it and to read its reports."""
    for name in _LEFT_OUT:
        shutil.rmtree(tree / name, ignore_errors=True)
    for file in tree.glob(".tmp_*"):
        if file.is_file():
            os.unlink(file)
