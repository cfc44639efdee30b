"""What a library finds in its process: the environment, the heap and errno."""

from __future__ import annotations

import ctypes
import os
from array import array
from collections import Counter
from collections.abc import Sequence

from conformance.calls.device import HEAP_BLOCKS, FillHeap
from conformance.verbs.objects import Objects, performs

_libc = ctypes.CDLL(None)
_libc.malloc.restype = ctypes.c_void_p
_libc.free.argtypes = (ctypes.c_void_p,)
_errno_location = getattr(_libc, "__errno_location")
_errno_location.restype = ctypes.POINTER(ctypes.c_int)
# A variable stays set until the last device that was opened with it is closed.
_users: Counter[bytes] = Counter()
_before: dict[bytes, bytes | None] = {}


def clear_errno() -> None:
    """So that a call which fails without setting it cannot show an earlier call's."""
    _errno_location()[0] = 0


def set_variables(assignments: Sequence[bytes]) -> None:
    for name, _, value in (each.partition(b"=") for each in assignments):
        _before.setdefault(name, os.environb.get(name))
        _users[name] += 1
        os.environb[name] = value


def restore_variables(assignments: Sequence[bytes]) -> None:
    for name, _, _ in (each.partition(b"=") for each in assignments):
        _users[name] -= 1
        if not _users[name]:
            if (value := _before.pop(name)) is None:
                del os.environb[name]
            else:
                os.environb[name] = value


@performs(FillHeap)
def fill_heap(objects: Objects, call: FillHeap) -> None:
    words = array("I", ((call.first + call.step * n) % (1 << 32) for n in range(256))).tobytes()
    blocks = [(_libc.malloc(size), size) for size, count in HEAP_BLOCKS for _ in range(count)]
    for address, size in blocks:
        ctypes.memmove(address, words, size)
    # Without a block above them, the others would go back to the system and return cleared.
    blocks.remove(highest := max(blocks))
    objects[call.context].closing.callback(_libc.free, highest[0])
    for address, _ in blocks:
        _libc.free(address)
