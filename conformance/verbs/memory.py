"""Memory and its registration."""

from __future__ import annotations

import ctypes
import mmap
from collections.abc import Sequence

from pyverbs.mr import MR

from conformance.calls.data import Buffer, Contents, Keys
from conformance.calls.memory import (
    AwaitChange,
    Fill,
    InvertMemory,
    Mmap,
    ReadMemory,
    RegMr,
    WriteMemory,
)
from conformance.calls.patterns import GUARD, GUARD_BYTES, blank, inverted
from conformance.verbs import waiting
from conformance.verbs.objects import Objects, performs

_INTACT = bytes((GUARD,)) * GUARD_BYTES
_TAIL = 64


@performs(Mmap)
def map_memory(objects: Objects, call: Mmap) -> int:
    objects[call.mapping] = mapping = mmap.mmap(-1, call.length, flags=mmap.MAP_PRIVATE)
    return ctypes.addressof(ctypes.c_char.from_buffer(mapping))


@performs(RegMr)
def reg_mr(objects: Objects, call: RegMr) -> Keys:
    address = objects.address(call.buffer)
    objects[call.mr] = mr = MR(objects[call.pd], call.buffer.length, call.access, address=address)
    return Keys(mr.lkey, mr.rkey)


@performs(Fill)
def fill(objects: Objects, call: Fill) -> None:
    buffer, data = call
    guarded = _INTACT + (blank(buffer.length) if data is None else data) + _INTACT
    start = buffer.address - GUARD_BYTES
    objects[buffer.mapping][start : start + len(guarded)] = guarded


@performs(WriteMemory)
def write(objects: Objects, call: WriteMemory) -> None:
    data = call.data
    for buffer in call.buffers:
        part, data = data[: buffer.length], data[buffer.length :]
        objects[buffer.mapping][buffer.address : buffer.address + len(part)] = part


@performs(InvertMemory)
def invert(objects: Objects, call: InvertMemory) -> None:
    for buffer in call.buffers:
        mapping, place = objects[buffer.mapping], _place(buffer)
        mapping[place] = inverted(mapping[place])


@performs(ReadMemory)
def read(objects: Objects, call: ReadMemory) -> Contents:
    parts: list[bytes] = []
    for buffer in reversed(call.buffers):
        mapping, end = objects[buffer.mapping], buffer.address + buffer.length
        cut = max(buffer.address, end - _TAIL)
        parts += mapping[cut:end], mapping[buffer.address : cut]
    return Contents(b"".join(reversed(parts)), _damage(objects, call.buffers))


@performs(AwaitChange)
def await_change(objects: Objects, call: AwaitChange) -> bool | None:
    mapping, place = objects[call.buffer.mapping], _place(call.buffer)
    for _ in waiting.attempts(call.seconds):
        if mapping[place] != call.before:
            return True
    return None


def _place(buffer: Buffer) -> slice:
    return slice(buffer.address, buffer.address + buffer.length)


def _damage(objects: Objects, buffers: Sequence[Buffer]) -> str | None:
    for index, buffer in enumerate(buffers):
        if buffer.guarded:
            before, after = buffer.address - GUARD_BYTES, buffer.address + buffer.length
            for side, start in ("before", before), ("after", after):
                guard = objects[buffer.mapping][start : start + GUARD_BYTES]
                if guard != _INTACT:
                    return f"{GUARD_BYTES - guard.count(GUARD)} bytes {side} entry {index} changed"
    return None
