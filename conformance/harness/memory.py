"""A protection domain, and its buffers with guard bytes around them."""

from __future__ import annotations

import itertools
import mmap
from collections.abc import Sequence
from dataclasses import dataclass

from conformance.calls import data
from conformance.calls.data import Buffer, Contents, Handle
from conformance.calls.device import AllocPd, CloseDevice, DeallocPd, OpenDevice
from conformance.calls.kinds import Call
from conformance.calls.memory import (
    AwaitChange,
    DeregMr,
    Fill,
    InvertMemory,
    Mmap,
    Munmap,
    ReadMemory,
    RegMr,
    WriteMemory,
)
from conformance.calls.patterns import GUARD_BYTES
from conformance.calls.regions import RegMrIova
from conformance.harness.session import Caller

_REGION_BYTES = 32 << 10
_FAR = 5 << 33  # an iova's distance from the address
# Some libraries copy a short arrival themselves, to the address in the entry.
_SHORTEST_BY_IOVA = 129
_ODD_OFFSETS = (1, 7, 35, 62, 5, 18)


@dataclass
class _Region:
    mapping: Handle
    mr: Handle
    length: int
    shift: int
    used: int = 0


class Memory:
    """An open device with a PD, which several endpoints can share."""

    def __init__(self, caller: Caller, role: str, spec: data.Spec) -> None:
        """Datagrams need no remote access, and a device that has only those may refuse it."""
        self._caller, self._role = caller, role
        self.remote_access = data.REMOTE_WRITE | data.REMOTE_READ
        if caller.side.description.limits.atomic_cap:
            self.remote_access |= data.REMOTE_ATOMIC
        self._access = data.LOCAL_WRITE | data.RELAXED_ORDERING * spec.relaxed
        self._access |= self.remote_access * (spec.qp != "ud")
        self._shift = _FAR * (spec.memory == "iova")
        self._access |= data.ON_DEMAND * (spec.memory == "paged")
        self._pools: tuple[list[_Region], list[_Region]] = ([], [])
        self._unregistered: list[Handle] = []
        self._offsets = itertools.cycle((*_ODD_OFFSETS, 0))
        self._foreign_pd = ""
        self.context = self._name("context")
        caller.do(OpenDevice(self.context, caller.side.number, spec.environment))
        # The call that ends each object, in the order of their making.
        self.endings: dict[Handle, Call] = {self.context: CloseDevice(self.context)}
        self.pd = self._alloc_pd()

    def buffer(self, content: bytes | int, offset: int = 0, pool: int = 0) -> Buffer:
        """Registered memory, `offset` bytes past a 64-byte edge: these bytes, or so many blanks."""
        length = _length(content)
        needed = (length + offset + 3 * GUARD_BYTES + 63) // 64 * 64
        shift = self._shift * (length >= _SHORTEST_BY_IOVA)
        for region in self._pools[pool]:
            if region.used + needed <= region.length and region.shift == shift:
                break
        else:
            size = max(needed, _REGION_BYTES)
            mapping = self._map(size)
            mr = self._register(
                self.pd, Buffer(0, size, mapping=mapping, shift=shift), self._access
            )
            self._pools[pool].append(region := _Region(mapping, mr, size, shift))
        start, region.used = region.used + GUARD_BYTES + offset, region.used + needed
        # A short buffer across a page edge has its own case. Elsewhere it would come by the seed.
        if length <= 64 and start % mmap.PAGESIZE + length > mmap.PAGESIZE:
            start += 64
        mr = region.mr
        return self._fill(Buffer(start, length, mr, mr, region.mapping, True, shift), content)

    def pieces(self, contents: Sequence[bytes | int]) -> tuple[Buffer, ...]:
        """A gather or scatter list: oddly aligned, out of address order and under two keys."""
        if len(contents) == 1:
            return (self.buffer(contents[0], next(self._offsets)),)
        made = [
            self.buffer(content, _ODD_OFFSETS[index % 6], index % 2)
            for index, content in reversed(list(enumerate(contents)))
        ]
        return tuple(reversed(made))

    def unregistered(self, contents: Sequence[bytes]) -> tuple[Buffer, ...]:
        """Buffers that the device knows nothing of, each in a mapping of its own."""
        made = tuple(
            self._map_alone(content, _ODD_OFFSETS[index % 6])
            for index, content in enumerate(contents)
        )
        self._unregistered += (buffer.mapping for buffer in made)
        return made

    def region(
        self, content: bytes | int, access: int, foreign: bool = False, granted: int | None = None
    ) -> Buffer:
        """A buffer whose keys grant exactly it, or its first `granted` bytes, with this access.

        If foreign, they are of another PD.
        """
        pd, buffer = self.foreign_pd() if foreign else self.pd, self._map_alone(content, 0)
        mr = self._register(pd, buffer.part(0, granted or buffer.length), access)
        return buffer._replace(lkey=mr, rkey=mr)

    def pages(self, length: int) -> Buffer:
        """Untouched memory from the start of a page, with a spare page on each side."""
        mapping = self._map(length + 2 * mmap.PAGESIZE)
        return Buffer(mmap.PAGESIZE, length, mapping=mapping)

    def registration(self, part: Buffer, access: int, iova: Buffer | None = None) -> RegMrIova:
        """For a case to make the call itself, and then to `adopt` the region."""
        return RegMrIova(self._name("mr"), self.pd, self.context, part, access, iova or part)

    def adopt(self, call: RegMrIova) -> Buffer:
        self.endings[call.mr] = DeregMr(call.mr)
        return call.buffer._replace(lkey=call.mr, rkey=call.mr)

    def register(self, part: Buffer, access: int) -> Buffer:
        self._caller.do(call := self.registration(part, access), "ibv_reg_mr")
        return self.adopt(call)

    def fill(self, part: Buffer, content: bytes | None = None) -> Buffer:
        """With these bytes or blanks, and with guard bytes around them."""
        return self._fill(part._replace(guarded=True), part.length if content is None else content)

    def foreign_pd(self) -> Handle:
        """The second PD of this device context."""
        self._foreign_pd = self._foreign_pd or self._alloc_pd()
        return self._foreign_pd

    def deregister(self, buffer: Buffer) -> None:
        self._caller.do(self.endings.pop(str(buffer.lkey)))

    def unmap(self, buffers: Sequence[Buffer]) -> None:
        self._caller.do_all([self.endings.pop(buffer.mapping) for buffer in buffers])

    def recycle(self) -> None:
        """Forgets all pooled and unregistered buffers, so that long cases stay small."""
        for region in (*self._pools[0], *self._pools[1]):
            region.used = 0
        while self._unregistered:
            if ending := self.endings.pop(self._unregistered.pop(), None):
                self._caller.do(ending)

    def write(self, buffers: Sequence[Buffer], data: bytes) -> None:
        if buffers:
            self._caller.do(WriteMemory(tuple(buffers), data))

    def invert(self, buffers: Sequence[Buffer]) -> None:
        if buffers:
            self._caller.do(InvertMemory(tuple(buffers)))

    def read(self, buffers: Sequence[Buffer]) -> Contents:
        contents: Contents = self._caller.do(ReadMemory(tuple(buffers)))
        return contents

    def read_on_change(
        self, word: Buffer, before: bytes, buffers: Sequence[Buffer], seconds: float
    ) -> tuple[bool | None, Contents]:
        """Spins until `word` no longer holds `before`, if it does, then copies the buffers."""
        calls = AwaitChange(word, before, seconds), ReadMemory(tuple(buffers))
        changed, contents = self._caller.do_all(calls)
        return changed, contents

    def _name(self, kind: str) -> Handle:
        return self._caller.session.name(f"{self._role}_{kind}")

    def _alloc_pd(self) -> Handle:
        self._caller.do(AllocPd(pd := self._name("pd"), self.context))
        self.endings[pd] = DeallocPd(pd)
        return pd

    def _map(self, length: int) -> Handle:
        self._caller.do(Mmap(mapping := self._name("memory"), self.context, length))
        self.endings[mapping] = Munmap(mapping)
        return mapping

    def _map_alone(self, content: bytes | int, offset: int) -> Buffer:
        mapping = self._map(_length(content) + offset + 2 * GUARD_BYTES)
        buffer = Buffer(GUARD_BYTES + offset, _length(content), 0, 0, mapping, True)
        return self._fill(buffer, content)

    def _fill(self, buffer: Buffer, content: bytes | int) -> Buffer:
        self._caller.do(Fill(buffer, content if isinstance(content, bytes) else None))
        return buffer

    def _register(self, pd: Handle, part: Buffer, access: int) -> Handle:
        if part.shift:
            self._caller.optional(shifted := self.registration(part, access), "an iova", "iova")
            return str(self.adopt(shifted).lkey)
        call = RegMr(self._name("mr"), pd, part, access)
        if access & data.FLUSH_GLOBAL:
            self._caller.optional(call, "FLUSH", "flush")
        elif access & self.remote_access and self._caller.side.port.transport == "other":
            self._caller.optional(call, "remote access", "rdma-write")
        else:
            self._caller.do(call)
        self.endings[call.mr] = DeregMr(call.mr)
        return call.mr


def _length(content: bytes | int) -> int:
    return len(content) if isinstance(content, bytes) else content
