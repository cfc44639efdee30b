"""Judging what is read from memory."""

from __future__ import annotations

from conformance.calls.conditions import GuardsIntact, Holds
from conformance.calls.data import GRH_BYTES, SEND_INLINE, Buffer, Contents, Op
from conformance.explore.oracle import receives
from conformance.explore.oracle.memory import Cell
from conformance.explore.oracle.objection import Objection
from conformance.explore.oracle.state import Arrival, Send
from conformance.explore.oracle.world import World

Reading = dict[Cell, tuple[int, bytes]]  # where each cell is among the bytes read, and its own


def read(world: World, buffers: tuple[Buffer, ...], contents: Contents) -> None:
    """The buffers are whole cells."""
    reading: Reading = {}
    offset = 0
    for buffer in buffers:
        reading[world.memory.find(buffer)[0]] = (
            offset,
            contents.data[offset : offset + buffer.length],
        )
        offset += buffer.length
    unread = set()  # the QPs of arrivals that are not among them, behind which others must wait
    for arrival in list(world.arrivals):
        if arrival.qp in unread or any(write.cell not in reading for write in arrival.recv.writes):
            unread.add(arrival.qp)
            for write in arrival.recv.writes:
                reading.pop(write.cell, None)
        else:
            world.arrivals.remove(arrival)
            _judge_arrival(world, arrival, reading)
    for cell, (offset, seen) in reading.items():
        if (expected := cell.expected(seen)) != seen:
            raise _objection_to(cell, expected, seen, offset)
        world.memory.accept(cell, seen)
    if contents.damage:
        expected_text = "the bytes around each buffer to stay as they were"
        raise Objection(
            "recv.scatter", "bytes.guard", expected_text, contents.damage, "", "", GuardsIntact()
        )


def _judge_arrival(world: World, arrival: Arrival, reading: Reading) -> None:
    recv, qp, candidates = arrival
    skip, length = GRH_BYTES * (qp.kind == "ud"), candidates[0].length
    seen = b"".join(reading[write.cell][1] for write in recv.writes)[skip : skip + length]
    for message in candidates:
        holds_it = message.op is Op.WRITE_IMM or message.payload in (None, seen)
        if holds_it and (qp.reliable or message in qp.inbound):
            if not qp.reliable:
                receives.identify(world, qp, message)
            return
    message = min(candidates, key=lambda each: len(_wrong(each.payload or seen, seen)))
    wrong = _wrong(message.payload or seen, seen)
    if not wrong or message.op is Op.WRITE_IMM:
        rule = "recv.datagram" if qp.kind == "ud" else "recv.in-order-once"
        expected = "each message to arrive once at most, and on UC in its turn"
        raise Objection(rule, "receive.repeated", expected, "one did not", *message.about)
    rule = "inline.gather" if message.request.flags & SEND_INLINE else "recv.data-before-completion"
    words = f"the receive buffer to hold the right {length} bytes", _described(wrong)
    condition = None if candidates[1:] else _holds(arrival, message, reading, skip + wrong[0], skip)
    raise Objection(rule, "bytes.receive-buffer", *words, *message.about, condition)


def _holds(arrival: Arrival, message: Send, reading: Reading, wrong: int, skip: int) -> Holds:
    """Of the entry that has the first wrong byte."""
    start = 0
    for write in arrival.recv.writes:
        offset, seen = reading[write.cell]
        if wrong < start + len(seen):
            break
        start += len(seen)
    first = max(start, skip)
    due = (message.payload or b"")[first - skip : start + len(seen) - skip]
    return Holds(due, offset + first - start)


def _objection_to(cell: Cell, expected: bytes, seen: bytes, offset: int) -> Objection:
    wrong = _wrong(expected, seen)
    covering = [write for write in cell.writes if write.start <= wrong[0] < write.end]
    found = _described(wrong)
    if covering:
        write = covering[-1]
        rule, about, check, what = write.rule, write.about, "bytes.written", "hold what was sent"
        if write.is_result:
            check, what = "bytes.result-buffer-of-fetch", "hold what was fetched"
            found = "nothing was written" if seen == cell.content else found
    else:
        rule, about, check, what = cell.rule, cell.about, "bytes.untouched", "stay as it was"
    # Up to the next byte that another run may find different.
    edges = [edge for write in cell.writes for edge in (write.start, write.end) if edge > wrong[0]]
    holds = Holds(expected[wrong[0] : min(edges, default=len(seen))], offset + wrong[0])
    words = f"a buffer of {len(seen)} bytes to {what}", found
    return Objection(rule, check, *words, *about, holds)


def _wrong(expected: bytes, seen: bytes) -> list[int]:
    return [at for at, (due, found) in enumerate(zip(expected, seen)) if due != found]


def _described(wrong: list[int]) -> str:
    return f"{len(wrong)} differ, the first at offset {wrong[0]}"
