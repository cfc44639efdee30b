"""Calls on a device and its protection domains."""

from __future__ import annotations

from typing import NamedTuple

from conformance.calls.data import Event, Handle
from conformance.calls.kinds import Effect, call

# Sizes and counts: enough to take what malloc keeps for each small size, and half a megabyte.
HEAP_BLOCKS = (*((size, 8) for size in range(24, 1024, 16)), (1024, 512))


@call("ibv_open_device", Effect.CREATES)
class OpenDevice(NamedTuple):
    context: Handle
    side: int  # 0 the initiator's port, 1 the target's, and beyond that further processes
    environment: tuple[bytes, ...] = ()  # NAME=VALUE, set from before it opens until it closes


@call("ibv_close_device", Effect.DESTROYS)
class CloseDevice(NamedTuple):
    context: Handle


@call("ibv_alloc_pd", Effect.CREATES)
class AllocPd(NamedTuple):
    pd: Handle
    context: Handle


@call("ibv_dealloc_pd", Effect.DESTROYS)
class DeallocPd(NamedTuple):
    pd: Handle


@call("ibv_get_async_event", Effect.OBSERVES)
class GetAsyncEvent(NamedTuple):
    """Returns the first Event of these kinds about this QP, CQ or SRQ, or None in the end."""

    element: Handle
    context: Handle
    kinds: tuple[Event, ...]
    seconds: float


@call("reading the port's counters")
class ReadCounters(NamedTuple):
    context: Handle


@call("filling the heap")
class FillHeap(NamedTuple):
    """Allocates HEAP_BLOCKS, writes a series of 32-bit words into each, and frees them."""

    context: Handle
    first: int
    step: int
