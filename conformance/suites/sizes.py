"""Sizes, list lengths and opcodes at which providers change their code path."""

from __future__ import annotations

import errno
import math
import mmap
from collections.abc import Iterable

from conformance.calls.conditions import Compare
from conformance.calls.data import ATOMICS, OPS_OF, Op, describe_errno
from conformance.harness.checks import expect_that
from conformance.harness.completion import CompletionQueue
from conformance.harness.pair import Pair
from conformance.outcome import Unsupported

ENTRIES = ("two", "three", "most")


def around(edges: Iterable[int], limit: int) -> list[int]:
    return sorted({s for edge in edges for s in (edge - 1, edge, edge + 1) if 0 < s <= limit})


def edge_sizes(pair: Pair) -> list[int]:
    """Around words, completion entries, cache lines, the MTU and a page, and one long message."""
    edges = [2, 32, 64, pair.mtu, mmap.PAGESIZE]
    if pair.rig.count(0, 1):
        edges += [4, 8, 16, 128, 256, 2 * pair.mtu, 2 * mmap.PAGESIZE, pair.initiator.info.inline]
    return around(edges, pair.largest) + [70_001] * (pair.largest > 70_001)


def inline_sizes(pair: Pair) -> list[int]:
    """Around the 64-byte edges of a send-queue entry, with and without its headers."""
    limit = pair.inline_limit
    edges = [2, 64, limit]
    if pair.rig.count(0, 1):
        edges += [12, 28, 44, 60, 128, 256, 512, pair.mtu]
    return around(edges, limit)


def sized(pair: Pair, name: str) -> int:
    size = {"byte": 1, "small": 29, "packet": pair.mtu, "packets": 5 * pair.mtu + 3}[name]
    return min(size, pair.largest - 3 * (name == "packets"))


def entries(name: str, limit: int) -> int:
    return min(limit, {"one": 1, "two": 2, "three": 3, "most": limit}[name])


def several(name: str, limit: int) -> int:
    """Like `entries`, for a case that would test nothing with one."""
    if limit < 2:
        raise Unsupported("This request takes only one entry here.")
    return entries(name, limit)


def laps(pair: Pair, depth: int) -> int:
    """Enough requests to go round a ring several times, even if it is twice the granted size."""
    return pair.rig.count(3, 5) * (depth + 1) + 3


def send_laps(pair: Pair) -> int:
    """The same for the send queue, whose ring can hold far more small requests than were granted.

    It may be counted in 64-byte blocks, with room for the largest request and its headers in each
    place, and it may have 2 KiB to spare for prefetching.
    """
    info = pair.initiator.info
    blocks = math.ceil((192 + max(info.inline, 16 * info.send_sge)) / 64)
    ring = max(info.send_depth * blocks, info.send_depth + 2048 // 64 + 1)
    return max(laps(pair, info.send_depth), pair.rig.count(1, 2) * (ring + 8))


def claimed_ops(pair: Pair) -> list[Op]:
    """The opcodes that the device claims on this QP."""
    if not pair.rig.is_ib:
        return [Op.SEND] if pair.spec.qp == "ud" else [Op.SEND, Op.WRITE, Op.READ]
    atomics = all(limits.atomic_cap for limits in pair.rig.limits)
    return [op for op in OPS_OF[pair.spec.qp] if atomics or op not in ATOMICS]


def resize(cq: CompletionQueue, size: int) -> None:
    outcome = cq.resize(size)
    if abs(outcome.code) in (errno.EOPNOTSUPP, errno.ENOSYS):
        raise Unsupported("The device does not resize CQs.", "cq-resize")
    words = f"a resize to {size} entries to succeed", f"it returned {describe_errno(outcome.code)}"
    expect_that(outcome, Compare("code", "==", 0), *words, "refused.ibv_resize_cq")
