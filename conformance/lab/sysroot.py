"""A guest's own tools, run on the host: under emulation, compiling takes many times as long."""

from __future__ import annotations

import os
import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from conformance.lab.architectures import Architecture
from conformance.lab.bootstrap import bootstrap
from conformance.lab.cache import build_once, cache_folder, cache_key, forget_old
from conformance.lab.guests import Guest
from conformance.lab.host import require_tool, say
from conformance.lab.image import ROOT_PATH, Image
from conformance.lab.tools import run_tool

_NOT_KEPT = " ".join(f"--exclude='./{name}/*'" for name in ("dev", "proc", "sys", "tmp", "var"))
_ENTER = """
root=$1 folder=$2 inside=$3 && shift 3
mkdir -p "$root$inside"
mount --rbind /dev "$root/dev"
mount --bind "$folder" "$root$inside"
exec chroot "$root" "$@"
"""


@dataclass(frozen=True)
class Sysroot:
    root: Path
    arch: Architecture

    def entering(self, folder: Path, inside: Path) -> list[str]:
        """The start of a command that runs in this root, and sees `folder` at `inside`."""
        variables = {"PATH": ROOT_PATH, "LANG": "C.UTF-8", **self.arch.user_emulation}
        return [
            *("env", "-i", *(f"{name}={value}" for name, value in variables.items())),
            *(require_tool("unshare", "util-linux"), "--mount"),
            *(["--map-root-user"] if os.geteuid() else []),
            *("sh", "-ec", _ENTER, "sh", str(self.root), str(folder), str(inside)),
        ]


def copy_of(image: Image) -> Sysroot:
    """The guest's disk, which has the compiler and the headers of its kernel."""

    def fill(root: Path) -> None:
        say(f"copying {image.guest.title}'s compiler and headers, once")
        dump = [require_tool("debugfs", "e2fsprogs"), "-R", f'rdump / "{root}"']
        run_tool([*dump, str(image.folder / "root.img")], "the guest's disk cannot be read")

    root = cache_folder() / "sysroots" / image.folder.name
    build_once(root, fill, on_wait=_waiting)
    forget_old(root)
    return Sysroot(root, image.guest.arch)


def with_packages(guest: Guest, packages: Sequence[str]) -> Sysroot:
    """A new root of the guest's release."""
    title = f"tools-{guest.release}-{guest.arch.name}"

    def fill(root: Path) -> None:
        with bootstrap(root.with_name(f"{title}.log"), guest.arch) as builder:
            say(f"installing {guest.release}'s build tools into the cache, once")
            archive = builder.work / "root.tar"
            builder.install(
                [guest.release],
                *("--variant=apt", f"--include={','.join(packages)}", "--dpkgopt=force-unsafe-io"),
                f'--customize-hook=tar -cf "$1/tmp/root.tar" -C "$1" {_NOT_KEPT} .',
                f"--customize-hook=download /tmp/root.tar {shlex.quote(str(archive))}",
            )
            builder.run(["tar", "-xf", str(archive), "-C", str(root), "--no-same-owner"])

    root = cache_folder() / "sysroots" / f"{title}-{cache_key(packages)}"
    build_once(root, fill, on_wait=_waiting)
    forget_old(root)
    return Sysroot(root, guest.arch)


def _waiting() -> None:
    say("waiting for another run, which is setting up the build tools")
