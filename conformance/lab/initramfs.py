"""The guest's initramfs, for another kernel."""

from __future__ import annotations

import stat
from collections.abc import Sequence

from conformance.lab.modules import Module


def with_modules(initramfs: bytes, modules: Sequence[Module]) -> bytes:
    """The kernel unpacks one archive after another, so these take the place of the first's."""
    files = {f"modules/{module.name}.ko": module.content for module in modules}
    files["modules/order"] = "".join(f"{module.name}.ko\n" for module in modules).encode()
    members = (_member(name, content) for name, content in {**files, "TRAILER!!!": b""}.items())
    return b"".join((_padded(initramfs), *members))


def _member(name: str, content: bytes) -> bytes:
    """In cpio's "newc" format."""
    fields = (0, stat.S_IFREG | 0o644, 0, 0, 1, 0, len(content), 0, 0, 0, 0, len(name) + 1, 0)
    header = f"070701{''.join(f'{field:08x}' for field in fields)}{name}\0"
    return _padded(header.encode()) + _padded(content)


def _padded(data: bytes) -> bytes:
    return data + bytes(-len(data) % 4)
