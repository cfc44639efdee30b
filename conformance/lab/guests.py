"""The guests that the lab can build."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace

from conformance.lab.architectures import AMD64, ARCHITECTURES, Architecture


@dataclass(frozen=True)
class Guest:
    """A Debian release, and the suite that its kernel comes from."""

    name: str
    release: str
    kernel_suite: str
    python: str
    arch: Architecture = AMD64

    def on(self, arch: str) -> Guest:
        return replace(self, arch=ARCHITECTURES[arch])

    @property
    def title(self) -> str:
        return self.name if self.arch == AMD64 else f"{self.name}-{self.arch.name}"


GUESTS: Mapping[str, Guest] = {
    guest.name: guest
    for guest in (
        Guest("bullseye", "bullseye", "bullseye", "3.9"),
        Guest("bookworm", "bookworm", "bookworm", "3.11"),
        Guest("trixie", "trixie", "trixie", "3.13"),
        Guest("trixie-backports", "trixie", "trixie-backports", "3.13"),
    )
}

DEFAULT_GUEST = "trixie"
