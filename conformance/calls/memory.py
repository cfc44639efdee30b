"""Memory, its registration, and what the CPU does to it."""

from __future__ import annotations

from typing import NamedTuple

from conformance.calls.data import Buffer, Handle
from conformance.calls.kinds import Effect, call


@call("mmap", Effect.CREATES)
class Mmap(NamedTuple):
    mapping: Handle
    context: Handle  # of the end that it belongs to
    length: int


@call("munmap", Effect.DESTROYS)
class Munmap(NamedTuple):
    mapping: Handle


@call("ibv_reg_mr", Effect.CREATES)
class RegMr(NamedTuple):
    """Returns Keys."""

    mr: Handle
    pd: Handle
    buffer: Buffer
    access: int


@call("ibv_dereg_mr", Effect.DESTROYS)
class DeregMr(NamedTuple):
    mr: Handle


@call("filling a buffer")
class Fill(NamedTuple):
    """Writes a new buffer's bytes, and the guard bytes around them."""

    buffer: Buffer
    data: bytes | None = None  # None: blanks


@call("writing to memory")
class WriteMemory(NamedTuple):
    buffers: tuple[Buffer, ...]
    data: bytes


@call("inverting memory")
class InvertMemory(NamedTuple):
    buffers: tuple[Buffer, ...]


@call("reading memory", Effect.OBSERVES)
class ReadMemory(NamedTuple):
    """Returns Contents. The last bytes are copied first: they are the likeliest to be late."""

    buffers: tuple[Buffer, ...]


@call("spinning on memory", Effect.OBSERVES)
class AwaitChange(NamedTuple):
    """Returns True once the buffer no longer holds these bytes, or None in the end."""

    buffer: Buffer
    before: bytes
    seconds: float
