"""The buffers of a request, with a bad key where one is asked for."""

from __future__ import annotations

import mmap
import random

from conformance.calls.data import LOCAL_WRITE, Buffer
from conformance.calls.patterns import uneven
from conformance.explore.stage import End, Stage

_SHORT = 32


def entries(
    stage: Stage, end: End, length: int, pieces: int, variant: int, filled: bool, fault: str = ""
) -> tuple[Buffer, ...]:
    """A gather or scatter list. With `fault`, one of its entries has that."""
    lengths = uneven(random.Random(variant), length, pieces)
    contents = [stage.rig.pattern(each) if filled else each for each in lengths]
    made = list(end.point.memory.pieces(contents)) if contents else []
    if fault and made:
        place = variant % len(made)
        made[place] = faulty(end, contents[place], fault, LOCAL_WRITE)
    for place, part in enumerate(made if filled and not fault else ()):
        if _crosses_soon(part) and stage.steers("short-sources-across-pages"):
            made[place] = end.point.memory.region(contents[place], LOCAL_WRITE)
    return tuple(made)


def adjoining(
    stage: Stage, end: End, length: int, pieces: int, variant: int, filled: bool, access: int
) -> tuple[Buffer, ...]:
    """Of one region with this access, each entry ending where the one before it begins."""
    whole = end.point.memory.region(stage.rig.pattern(length) if filled else length, access)
    made = []
    for each in uneven(random.Random(variant), length, pieces):
        length -= each
        made.append(whole.part(length, each))
    if filled and any(map(_crosses_soon, made)) and stage.steers("short-sources-across-pages"):
        return (whole,)
    return tuple(made)


def faulty(end: End, content: bytes | int, fault: str, right: int) -> Buffer:
    """Its key is "dead", of another "pd", without that "right", or a byte short of its "range"."""
    memory = end.point.memory
    access = LOCAL_WRITE | memory.remote_access * (right != LOCAL_WRITE)
    length = len(content) if isinstance(content, bytes) else content
    if fault == "right":
        access &= ~right
    buffer = memory.region(
        content, access, fault == "pd", length - (fault == "range" and length > 1)
    )
    if fault == "dead":
        memory.deregister(buffer)
    return buffer


def as_a_source(stage: Stage, part: Buffer) -> Buffer:
    """Of a buffer that is there already: cut at a page's edge, if that gets round a deviation."""
    if _crosses_soon(part) and stage.steers("short-sources-across-pages"):
        return part.part(0, -part.address % mmap.PAGESIZE)
    return part


def _crosses_soon(part: Buffer) -> bool:
    return part.length <= _SHORT and part.address % mmap.PAGESIZE + part.length > mmap.PAGESIZE
