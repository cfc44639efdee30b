"""Building a guest's kernel, initramfs and disk from Debian's packages."""

from __future__ import annotations

import os
import shlex
import shutil
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from conformance.lab import wheels
from conformance.lab.bootstrap import bootstrap
from conformance.lab.cache import build_once, cache_folder, cache_key, forget_unused
from conformance.lab.guests import Guest
from conformance.lab.host import say
from conformance.lab.project import this_project

SCRIPTS = Path(__file__).with_name("guest_scripts")
ROOT_PATH = "/usr/sbin:/usr/bin:/sbin:/bin"

_SECONDS_TO_KEEP_UNUSED = 7 * 24 * 3600
_BUILD_SCRIPTS = ("fetch-kernel.sh", "make-image.sh", "init.sh")
_PACKAGES = (
    *("python3", "python3-pyverbs", "rdma-core", "ibverbs-providers", "ibverbs-utils"),
    *("rdmacm-utils", "perftest", "gcc", "libc6-dev", "libibverbs-dev", "librdmacm-dev"),
    *("iproute2", "openssh-client", "openssh-server", "procps", "mount", "kmod", "strace"),
    *("busybox-static", "e2fsprogs", "make", "patch", "xz-utils", "zstd", "libelf1", "libdw1"),
)
# /usr/share/doc stays, because rdma-core's own tests are there.
_DPKG_OPTIONS = (
    "path-exclude=/usr/share/locale/*",
    "path-exclude=/usr/share/man/*",
    "force-unsafe-io",
)


@dataclass(frozen=True)
class Image:
    guest: Guest
    folder: Path

    @property
    def kinds(self) -> list[str]:
        """The kinds of soft device that its kernel has."""
        return (self.folder / "kinds").read_text().split()

    @property
    def release(self) -> str:
        """Its kernel's, as `uname -r` has it."""
        return (self.folder / "release").read_text().strip()

    @property
    def rdma_source(self) -> Path:
        """The RDMA core, rxe, siw and their headers, laid out as in its kernel's tree."""
        return self.folder / "rdma-source"


def image_key(guest: Guest, requirements: Sequence[str]) -> str:
    scripts = [(SCRIPTS / name).read_text() for name in _BUILD_SCRIPTS]
    origin = (guest.title, guest.release, guest.kernel_suite, guest.python)
    return cache_key(origin, _PACKAGES, _DPKG_OPTIONS, scripts, requirements)


def ensure_image(guest: Guest) -> Image:
    """The cached image, built first if need be."""
    requirements = wheels.requirements_for(guest.python, this_project().requirements)
    folder = cache_folder() / f"{guest.title}-{image_key(guest, requirements)}"
    build_once(
        folder,
        lambda partial: _build(guest, requirements, partial),
        on_wait=lambda: say(f"waiting for another run, which is building {guest.title}"),
    )
    with suppress(OSError):
        os.utime(folder)
    return Image(guest, folder)


def _build(guest: Guest, requirements: Sequence[str], folder: Path) -> None:
    log = folder.with_name(f"{guest.title}-build.log")
    started = time.monotonic()
    with bootstrap(log, guest.arch) as builder:
        say(f"building the {guest.title} guest, once; this takes a few minutes (log: {log})")
        inputs, result = builder.work / "build", builder.work / "out.tar"
        inputs.mkdir()
        for script in _BUILD_SCRIPTS:
            shutil.copy(SCRIPTS / script, inputs)
        say("fetching Python packages")
        fetched, machine = builder.work / "wheels", guest.arch.machine
        builder.run(wheels.download_command(guest.python, requirements, fetched, machine))
        builder.run(wheels.install_command(guest.python, fetched, inputs / "site", machine))
        environment = {"PATH": ROOT_PATH, **guest.arch.user_emulation}
        variables = " ".join(f"{name}={value}" for name, value in environment.items())
        hooks = (
            f"copy-in {shlex.quote(str(inputs))} /",
            f'sh "$1/build/fetch-kernel.sh" "$1" {guest.kernel_suite} {guest.arch.name}',
            f'chroot "$1" env -i {variables} bash /build/make-image.sh',
            'tar -cSf "$1/build/out.tar" -C "$1/build/out" .',
            f"download /build/out.tar {shlex.quote(str(result))}",
        )
        builder.install(
            list(dict.fromkeys((guest.release, guest.kernel_suite))),
            "--variant=apt",
            f"--include={','.join(_PACKAGES)}",
            *(f"--dpkgopt={option}" for option in _DPKG_OPTIONS),
            *(f"--customize-hook={hook}" for hook in hooks),
        )
        builder.run(["tar", "-xf", str(result), "-C", str(folder)])
    forget_unused(folder.parent.glob(f"{guest.title}-{'[0-9a-f]' * 12}"), _SECONDS_TO_KEEP_UNUSED)
    say(f"built {guest.title} in {time.monotonic() - started:.0f} s")
