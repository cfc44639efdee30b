"""From what a program asks for to a request that an application could post."""

from __future__ import annotations

import random

from conformance.calls import data
from conformance.calls.data import ATOMICS, FETCHES, GRH_BYTES, WRITES, Buffer, Op, Request
from conformance.explore import buffers
from conformance.explore.oracle.faults import right_for
from conformance.explore.program import Work
from conformance.explore.stage import End, Stage

_NO_KEY = 0x0BAD0BAD
_WINDOW_FAULTS = ("", "remote-range", "remote-right")
_LONGEST_INLINE = 880
_WITHOUT_IMMEDIATE = {Op.SEND_IMM: Op.SEND, Op.WRITE_IMM: Op.WRITE}
_MISALIGNMENTS = (4, 1, 4, 2, 7)
_CARRIES = (1, 1 << 31, (1 << 32) - 1, (1 << 64) - 1, 0x0123456789ABCDEF)


def fitted(
    stage: Stage, end: End, work: Work, api: str, is_first: bool, is_behind_a_fence: bool
) -> Work:
    """Without what makes no sense for its opcode or its QP, or meets a known deviation."""
    qp, steers = stage.qp(end), stage.steers
    op, fault = work.op, work.fault
    if op is Op.SEND_INV and not _invalidable(stage, end):
        op = Op.SEND
    if api == "wr" and not stage.rig.is_ib:  # whose QPs were not made for immediates
        op = _WITHOUT_IMMEDIATE.get(op, op)
    if op in ATOMICS and steers("atomics"):
        op = Op.READ
    if op in FETCHES and not end.point.info.reads:
        op = Op.WRITE
    is_fenced = work.fence or (op in ATOMICS and work.place == "again")
    if op in FETCHES and (is_fenced or is_behind_a_fence) and steers("fetch-behind-a-fence"):
        work = work._replace(fence=False, place=work.place * (op is Op.READ))
        op = Op.WRITE if is_behind_a_fence else op
    has_target = op in (*WRITES, *FETCHES)
    inline = work.inline and op not in FETCHES and end.point.info.inline > 0
    makes_sense = {
        "local": not (inline or (fault == "local-right" and op not in FETCHES)),
        "remote": has_target,
        "too-long": not has_target,
        "misaligned": op in ATOMICS and stage.rig.is_ib,
        "over-inline": inline and qp.kind != "ud",
        "too-many-entries": op not in FETCHES and not inline,
        "opcode": qp.kind != "rc" and api == "post" and stage.rig.is_ib,
        "qkey": qp.kind == "ud",
    }
    avoided = {
        "remote-faults": fault.startswith("remote-") or fault == "misaligned",
        "bad-sinks": fault.startswith("local-") and op in FETCHES,
        "read-without-the-right": (fault, op) == ("remote-right", Op.READ),
        "beyond-a-window": (fault, work.place) == ("remote-range", "window"),
        "over-inline-inside-a-list": fault == "over-inline" and not is_first,
        "refusal-inside-a-list": fault in ("over-inline", "too-many-entries") and not is_first,
        "wr-entry-lists": fault == "too-many-entries" and api == "wr",
    }
    if fault and (
        not makes_sense.get(fault, makes_sense.get(fault.partition("-")[0]))
        or any(met and steers(name) for name, met in avoided.items())
    ):
        fault = ""
    if fault == "opcode":
        op, inline = Op.READ, False
    most = 1 if op in ATOMICS else end.point.info.send_sge
    pieces = min(
        work.pieces, most, max(1, end.point.info.limits.max_sge_rd) if op is Op.READ else most
    )
    if pieces > 1 and api == "wr" and steers("wr-inline-lists" if inline else "wr-entry-lists"):
        pieces = 1
    return work._replace(op=op, fault=fault, inline=inline, pieces=pieces)


def request_for(stage: Stage, end: End, work: Work, follows_a_read: bool) -> Request:
    """`work` has been fitted."""
    op, length, reliable = work.op, _length(stage, end, work), stage.qp(end).reliable
    fence, remote, gather = work.fence and reliable, Buffer(0, 0), None
    if op in (*WRITES, *FETCHES):
        remote, is_ordered = _remote(stage, end, work, length)
        if op is Op.READ and not work.fault:
            remote = buffers.as_a_source(stage, remote)
        length, fence = remote.length, fence or is_ordered
        if not length:
            remote = Buffer(0, 0, rkey=_NO_KEY)
    if work.place == "fetched" and not (work.inline or work.fault) and op not in FETCHES:
        gather = _fetched(stage, end, length, work.pieces)
    if gather:
        length, fence = sum(part.length for part in gather), True
        remote = remote.part(0, length) if remote.length else remote
    else:
        fault = work.fault.removeprefix("local-") if work.fault.startswith("local-") else ""
        pieces = end.point.info.send_sge + 1 if work.fault == "too-many-entries" else work.pieces
        if fault or work.fault == "too-many-entries":
            work = work._replace(place="", layout="")
        gather = _own_entries(stage, end, work._replace(pieces=pieces), length, fault)
        if op in ATOMICS and not fault:
            gather = (end.point.memory.buffer(8),)
    if op is Op.READ:
        end.fetched = gather if not work.fault else ()
        fence = fence and not stage.steers("fenced-reads")
    elif follows_a_read and not fence:
        fence = stage.steers("unfenced-behind-a-read")
    if work.inline and work.variant % 2:
        gather = tuple(part._replace(lkey=_NO_KEY) for part in gather)
    solicited = work.solicited and op in (*data.RECEIVED, Op.SEND_INV)
    flags = data.SEND_SIGNALED * (not work.unsignalled) | data.SEND_INLINE * work.inline
    flags |= data.SEND_FENCE * fence | data.SEND_SOLICITED * solicited
    wr_id = stage.rig.new_id()
    if work.variant == 1 and not stage.has_used_zero:
        wr_id, stage.has_used_zero = 0, True
    request = Request(op, wr_id, gather, remote, flags, route=int(work.fault == "qkey"))
    if op in data.IMMEDIATES:
        return request._replace(immediate=wr_id & 0xFFFFFFFF)
    if op is Op.SEND_INV:
        return request._replace(invalidate=stage.peer(end).windows[2].key)
    return _with_operands(stage, end, request, work.variant) if op in ATOMICS else request


def _own_entries(stage: Stage, end: End, work: Work, length: int, fault: str) -> tuple[Buffer, ...]:
    is_source = work.op not in FETCHES
    if length and not work.inline and (work.place == "bare" or work.layout == "adjoin"):
        access = 0 if is_source else data.LOCAL_WRITE | data.REMOTE_WRITE * stage.rig.is_iwarp
        return buffers.adjoining(stage, end, length, work.pieces, work.variant, is_source, access)
    has_empty = work.layout == "empty" and is_source and length and work.pieces > 1
    made = buffers.entries(
        stage, end, length, work.pieces - bool(has_empty), work.variant, is_source, fault
    )
    place = work.variant % (len(made) + 1)
    return (*made[:place], made[0].part(0, 0), *made[place:]) if has_empty else made


def _invalidable(stage: Stage, end: End) -> bool:
    window = stage.peer(end).windows.get(2)
    return bool(
        window and window.key in stage.world.grants and stage.world.grants[window.key].is_live
    )


def _length(stage: Stage, end: End, work: Work) -> int:
    if work.op in ATOMICS:
        return 8
    info, peer, is_ud = end.point.info, stage.peer(end), end.point.spec.qp == "ud"
    room = peer.room - GRH_BYTES * is_ud
    length = end.bytes_in(work.size) if work.size.anchor != "room" else room + work.size.offset
    if work.op not in (*WRITES, Op.READ):
        length = min(length, room)
    if work.fault == "too-long":
        length = room + 1 + work.variant % 2 * work.variant * 29
    if work.inline:
        length = info.inline + 1 if work.fault == "over-inline" else min(length, info.inline)
        if _LONGEST_INLINE < length <= info.inline and stage.steers("longest-inline"):
            length = _LONGEST_INLINE
    if work.fault == "too-many-entries":
        length = max(length, info.send_sge + 1)
    if not length and (work.fault or (work.op is Op.READ and stage.steers("empty-reads"))):
        length = 8
    return min(length, info.address.mtu, peer.point.info.address.mtu) if is_ud else length


def _remote(stage: Stage, end: End, work: Work, length: int) -> tuple[Buffer, bool]:
    """The range at the peer, and whether the request needs a fence to be sure of its result."""
    peer, op = stage.peer(end), work.op
    if not length:
        return Buffer(0, 0), False
    fault = work.fault.removeprefix("remote-") if work.fault.startswith("remote-") else ""
    is_fetch, last = op in FETCHES, end.accessed

    def suits(part: Buffer) -> bool:
        return op not in ATOMICS or (part.length >= 8 and not part.address % 8)

    if work.place.endswith("window") and work.fault in _WINDOW_FAULTS and peer.bound:
        part = peer.bound[-2 if work.place == "old-window" and len(peer.bound) > 1 else -1]
        cell, _ = stage.world.memory.find(part)
        is_unused = not (cell.writes or cell.readers)
        if is_unused and fault == "right" and op in ATOMICS:  # which no window is bound for
            return part.part(0, 8), False
        fits = not fault or (fault == "range" and cell.buffer.length <= length + 1)
        if is_unused and op not in ATOMICS and fits:
            return part.part(0, cell.buffer.length if fault else min(length, part.length)), False
    # Nothing promises that two WRITEs are placed in order.
    is_ordered = stage.qp(end).reliable and (is_fetch or not end.was_written)
    if work.place == "again" and last and not work.fault and suits(last) and is_ordered:
        end.was_written = not is_fetch
        length = min(length, last.length)
        at_its_end = op not in ATOMICS and work.variant % 3 > 0  # where the last bytes land
        return last.part((last.length - length) * at_its_end, length), op is not Op.READ
    content = stage.rig.pattern(length + 8 * (work.fault == "misaligned"))
    if fault:
        return buffers.faulty(peer, content, fault, right_for(op)), False
    if work.place == "bare" and not work.fault:
        access = right_for(op) | data.LOCAL_WRITE * (op is not Op.READ)
        return peer.point.memory.region(content, access), False
    made = peer.point.memory.buffer(content, 0 if op in ATOMICS else work.variant % 3 * 13)
    if work.fault == "misaligned":
        return made.part(_MISALIGNMENTS[work.variant % len(_MISALIGNMENTS)], 8), False
    end.accessed, end.was_written = made, not is_fetch
    return made, False


def _fetched(stage: Stage, end: End, length: int, pieces: int) -> tuple[Buffer, ...]:
    """As much of the last READ's sink as fits."""
    parts = []
    for part in end.fetched[:pieces] if stage.qp(end).reliable else ():
        if length:
            parts.append(buffers.as_a_source(stage, part.part(0, min(length, part.length))))
            length -= parts[-1].length
    return tuple(parts)


def _with_operands(stage: Stage, end: End, request: Request, variant: int) -> Request:
    if request.op is Op.ADD:
        return request._replace(operand=_CARRIES[variant % len(_CARRIES)])
    stage.catch_up()
    word = stage.world.memory.gathered([request.remote], stage.qp(end)) or bytes(8)
    # Equal, or different in one bit.
    compare = int.from_bytes(word, stage.world.traits.word_order) ^ variant % 2 << variant
    return request._replace(operand=compare, swap=random.Random(variant).getrandbits(64))
