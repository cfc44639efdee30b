"""The kinds of CPU that a guest can have, by Debian's names for them."""

from __future__ import annotations

import platform
from collections.abc import Mapping
from dataclasses import dataclass


@dataclass(frozen=True)
class Architecture:
    name: str
    machine: str  # as uname has it
    kernel_arch: str  # kbuild's ARCH
    kernel_option: str  # set in the configuration of each of its kernels
    kernel_image: str  # in a built tree
    qemu_package: str
    emulated_cpu: str
    console: str

    @property
    def is_native(self) -> bool:
        return platform.machine() == self.machine

    @property
    def user_emulation(self) -> dict[str, str]:
        """The environment in which this host runs its programs, through binfmt_misc."""
        return {} if self.is_native else {"QEMU_CPU": self.emulated_cpu}

    @property
    def cross_prefix(self) -> str:
        """What the names of the host's compiler and binutils for it begin with."""
        return "" if self.is_native else f"{self.machine}-linux-gnu-"


AMD64 = Architecture(
    name="amd64",
    machine="x86_64",
    kernel_arch="x86",
    kernel_option="X86_64",
    kernel_image="arch/x86/boot/bzImage",
    qemu_package="qemu-system-x86",
    # Emulated vector instructions cost more than they save. rxe and siw fall back to a generic CRC.
    # QEMU 7.2 can spoil the flags after a cmpxchg16b that fails, which panics the guest.
    emulated_cpu="qemu64,+rdrand,-cx16",
    console="ttyS0",
)
ARM64 = Architecture(
    name="arm64",
    machine="aarch64",
    kernel_arch="arm64",
    kernel_option="ARM64",
    kernel_image="arch/arm64/boot/Image",
    qemu_package="qemu-system-arm",
    # It has no pointer authentication, which is very slow to emulate.
    emulated_cpu="cortex-a72",
    console="ttyAMA0",
)
ARCHITECTURES: Mapping[str, Architecture] = {each.name: each for each in (AMD64, ARM64)}
