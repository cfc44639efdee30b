"""Message contents. Each is a slice of one endless pattern, which C can make in three lines."""

from __future__ import annotations

import functools
import random
from typing import NamedTuple, Union

BLANK, GUARD, GUARD_BYTES = 0xEE, 0xA5, 64
# Two primes: the pattern is the XOR of one sequence of each length.
LAPS = (1021, 1031)
PERIOD = LAPS[0] * LAPS[1]
FIRST_STARTS = 1 << 15
# No message byte equals untouched or zeroed memory, so even a one-byte message shows.
_DISTINCT = bytes(byte ^ 0x3C if byte in (0, BLANK, GUARD) else byte for byte in range(256))
_INVERSE = bytes(range(255, -1, -1))
_TELLING = 8  # so many bytes occur only once in the pattern
_NEARBY = 1 << 16


class Slice(NamedTuple):
    start: int
    length: int
    inverted: bool = False


class Run(NamedTuple):
    byte: int
    length: int


Piece = Union[Slice, Run, bytes]


def _scrambled(number: int) -> int:
    return ((number**3 * 2654435761) & 0xFFFFFFFF) >> 24


@functools.cache
def _period() -> bytes:
    one = bytes(_scrambled(at) for at in range(LAPS[0])) * LAPS[1]
    other = bytes(_scrambled(LAPS[0] + at) for at in range(LAPS[1])) * LAPS[0]
    mixed = int.from_bytes(one, "little") ^ int.from_bytes(other, "little")
    return mixed.to_bytes(PERIOD, "little").translate(_DISTINCT)


def pattern(start: int, length: int) -> bytes:
    """Bytes that differ by start and by offset: stale, shifted and swapped data all show."""
    start %= PERIOD
    return (_period() * ((start + length) // PERIOD + 1))[start : start + length]


def blank(length: int) -> bytes:
    return bytes((BLANK,)) * length


def inverted(data: bytes) -> bytes:
    return data.translate(_INVERSE)


def uneven(source: random.Random, length: int, pieces: int) -> list[int]:
    """Splits a length at random into positive parts: `pieces` of them, if it has the bytes."""
    if length == 0 or pieces == 1:
        return [length] if length else []
    for _ in range(8):
        cuts = sorted(source.sample(range(1, length), min(pieces, length) - 1))
        parts = [end - start for start, end in zip([0, *cuts], [*cuts, length])]
        if parts[0] * len(parts) != length or len(parts) == 1:
            break  # otherwise a provider that counts the first piece each time would get by
    return parts


def bytes_of(piece: Piece) -> bytes:
    if isinstance(piece, Slice):
        data = pattern(piece.start, piece.length)
        return inverted(data) if piece.inverted else data
    return bytes((piece.byte,)) * piece.length if isinstance(piece, Run) else piece


class Describer:
    """Says what bytes are made of. It is quickest if it meets them in the order of their making."""

    def __init__(self) -> None:
        self._latest = 0

    def pieces(self, data: bytes) -> list[Piece]:
        found: list[Piece] = []
        while data:
            piece = self._run(data) or self._slice(data) or data[:_TELLING]
            data = data[len(piece) if isinstance(piece, bytes) else piece.length :]
            if isinstance(piece, bytes) and found and isinstance(found[-1], bytes):
                found[-1] += piece
            else:
                found.append(piece)
        return found

    def _run(self, data: bytes) -> Run | None:
        length = len(data) - len(data.lstrip(data[:1]))
        is_whole = length == len(data) and data[0] == BLANK
        return Run(data[0], length) if is_whole or length >= _TELLING else None

    def _slice(self, data: bytes) -> Slice | None:
        ranges = [(max(0, self._latest - _NEARBY), self._latest + _NEARBY)]
        if len(data) > _TELLING:  # a short stranger, such as an atomic's word, is not worth it
            ranges.append((0, PERIOD))
        for first, last in ranges:
            for flipped in False, True:
                wanted = inverted(data) if flipped else data
                start = _period().find(wanted[:_TELLING], first, last)
                if start >= 0:
                    length = _common_length(wanted, pattern(start, len(wanted)))
                    self._latest = (start + length) % PERIOD if length >= 4 else self._latest
                    return Slice(start, length, flipped)
        return None


def _common_length(one: bytes, other: bytes) -> int:
    difference = int.from_bytes(one, "big") ^ int.from_bytes(other, "big")
    return len(one) - (difference.bit_length() + 7) // 8
