"""The message sizes that a race draws from. Each class of size gets a share of every case."""

from __future__ import annotations

from conformance.harness.pair import Pair

_LONG = 66_000


def inline(pair: Pair) -> list[int]:
    limit = pair.inline_limit
    edges = [size for size in (1, 2, 8, 28, 32, 44, 60, 64, 65) if size < limit]
    return [*edges, limit, limit, *_drawn(pair, 1, limit, 32)]


def one_packet(pair: Pair) -> list[int]:
    return [1, 8, 32, 64, pair.mtu, *_drawn(pair, 2, 63, 18), *_drawn(pair, 65, pair.mtu - 1, 18)]


def mixed(pair: Pair, long: bool = False) -> list[int]:
    """In random order, and all distinct but for the edges."""
    mtu = pair.mtu
    sizes = [*one_packet(pair), mtu + 1, 2 * mtu, *_drawn(pair, mtu + 2, 3 * mtu, 8)]
    if long:
        sizes += [*_drawn(pair, 3 * mtu, 9 * mtu, 4), _LONG]
    pair.rig.random.shuffle(sizes)
    return [size for size in sizes if size <= pair.largest]


def above_a_completion(pair: Pair) -> list[int]:
    """Some adapters carry up to 64 bytes in the completion, so no spin could see them arrive."""
    return [size for size in mixed(pair) if size > 64]


def _drawn(pair: Pair, least: int, most: int, count: int) -> list[int]:
    choices = range(least, most + 1)
    return pair.rig.random.sample(choices, min(count, len(choices)))
