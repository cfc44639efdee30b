"""Judging the completion of a receive."""

from __future__ import annotations

from conformance.calls.conditions import Compare
from conformance.calls.data import (
    GRH_BYTES,
    IMMEDIATES,
    UNDEFINED_WC_FLAGS,
    WC_WITH_IMM,
    WC_WITH_INV,
    Completion,
    Op,
    Status,
    WcOpcode,
)
from conformance.explore.oracle import faults
from conformance.explore.oracle.objection import Objection
from conformance.explore.oracle.state import Arrival, Qp, Recv, Send
from conformance.explore.oracle.world import World

_STATUSES = {
    "errors.too-long": (Status.LOC_LEN_ERR,),
    "errors.receive-key": (Status.LOC_PROT_ERR, Status.LOC_QP_OP_ERR),
}


def complete(world: World, recv: Recv, qp: Qp, seen: Completion) -> list[Send]:
    """Returns the messages that it may have been for."""
    rq, messages = recv.rq, []
    if not (qp.gone or rq.is_shared or rq.posted[0] is recv or (world.is_iwarp and seen.status)):
        expected = "the oldest receive to complete"
        raise Objection("recv.in-order-once", "receive.order", expected, "a later one did", qp.kind)
    if qp.gone:  # whose other entries may have been taken away
        del qp.inbound[: qp.reliable]
    elif seen.status:
        _judge_failure(world, recv, qp, seen.status)
        qp.recv_failed = True
    else:
        messages = _judge_success(world, recv, qp, seen)
    rq.posted.remove(recv)
    del world.work[seen.wr_id]
    world.past[seen.wr_id] = "recv.in-order-once", (qp.kind, "")
    world.memory.end(recv.writes)
    for write in recv.writes:
        world.memory.released[write.cell] = None
    if len(rq.posted) < rq.limit:
        rq.limit, rq.limit_owed = 0, True
    return messages


def identify(world: World, qp: Qp, message: Send) -> None:
    """A receive of this QP has turned out to hold this message."""
    place, sender = qp.inbound.index(message), message.qp
    del qp.inbound[place if qp.kind == "ud" else 0 : place + 1]
    run = sender.unplaced[: sender.unplaced.index(message) + 1] if qp.reliable else [message]
    for send in run:
        send.placed = True
        sender.unplaced.remove(send)
        if not (send.certain_fault or send.void):
            world.memory.end(send.remote_writes)


def _judge_success(world: World, recv: Recv, qp: Qp, seen: Completion) -> list[Send]:
    if world.is_ib and (recv.stillborn or (qp.recv_failed and qp.reliable)):
        expected, found = "a receive behind a failure to be flushed", "its status was SUCCESS"
        raise Objection("errors.aftermath", "receive.status", expected, found, qp.kind)
    possible = qp.inbound[:1] if qp.reliable else qp.inbound
    if not possible:
        rule = "recv.datagram" if qp.kind == "ud" else "recv.in-order-once"
        expected = "no receive to succeed while no message is due"
        raise Objection(rule, "receive.stray", expected, "one did", qp.kind)
    verdicts = [(message, _difference(world, recv, message, seen)) for message in possible]
    candidates = [message for message, objection in verdicts if objection is None]
    if not candidates:
        # The message that agrees longest is the likeliest to be the one.
        raise max((each for _, each in verdicts if each), key=lambda each: each[0])[1]
    if qp.reliable:  # elsewhere some may be lost, and only the bytes tell which one came
        identify(world, qp, candidates[0])
    world.arrivals.append(Arrival(recv, qp, candidates))
    return candidates


def _difference(
    world: World, recv: Recv, message: Send, seen: Completion
) -> tuple[int, Objection] | None:
    """Why this completion is not one for this message, and how many checks it passed first."""
    op, request, sender = message.op, message.request, message.qp
    opcode = WcOpcode.RECV_RDMA_WITH_IMM if op is Op.WRITE_IMM else WcOpcode.RECV
    flags = WC_WITH_IMM * (op in IMMEDIATES) | WC_WITH_INV * (op is Op.SEND_INV)
    judged = WC_WITH_IMM | WC_WITH_INV | UNDEFINED_WC_FLAGS
    if op is Op.SEND_INV and seen.flags & judged != flags and world.steers("invalidation-flags"):
        judged = 0
    fields = {
        "byte_len": (message.length + GRH_BYTES * (sender.kind == "ud"), seen.byte_len),
        "opcode": (int(opcode), seen.opcode),
        "flags": (flags & judged, seen.flags & judged),
        "immediate": (request.immediate, seen.immediate) if op in IMMEDIATES else (0, 0),
        "src_qp": (sender.number, seen.src_qp) if sender.kind == "ud" else (0, 0),
    }
    for passed, (name, (due, found)) in enumerate(fields.items()):
        if due != found:
            rule = "ud.sender-named" if name == "src_qp" else "recv.data-before-completion"
            if (op, name) == (Op.SEND_INV, "flags"):
                rule = "mw.send-invalidate"
            words = f"the receive's {name} to be {due}", f"it was {found}"
            value = sender.handle if name == "src_qp" else due
            right = Compare(name, "==", value, mask=judged if name == "flags" else None)
            return passed, Objection(rule, f"receive.{name}", *words, *message.about, right)
    if reason := _undeliverable(recv, message):
        words = f"no receive to succeed with a message that {reason[1]}", "one did"
        return len(fields), Objection(reason[0], "receive.status", *words, *message.about)
    return None


def _undeliverable(recv: Recv, message: Send) -> tuple[str, str] | None:
    if fault := message.certain_fault:
        return fault.rule, "has a fault"
    if (fault := faults.mismatch(message, recv)) and fault.certain:
        rule = "ud.short-buffer" if message.qp.kind == "ud" else fault.rule
        return rule, "it cannot hold"
    if message.held and message.qp.paused:
        return "qp.sqd", "was posted in SQD"
    return None


def _judge_failure(world: World, recv: Recv, qp: Qp, status: int) -> None:
    message = qp.inbound[0] if qp.inbound else None
    is_flush, found = status == Status.WR_FLUSH_ERR, f"its status was {Status.describe(status)}"
    fault = faults.mismatch(message, recv) if message and qp.reliable else None
    if recv.rq.is_shared and not message:
        expected = "a receive of an SRQ that no message has taken to stay there"
        raise Objection("recv.flushed-on-error", "receive.stray", expected, found, qp.kind)
    if message and fault and fault.certain and world.is_ib and _is_sole_trouble(qp, message):
        legal = {*_STATUSES[fault.rule]}
        if faults.needed(message) > recv.capacity:
            legal.add(Status.LOC_LEN_ERR)
        is_akin = status == Status.LOC_QP_OP_ERR
        if status not in legal and not (is_akin and world.steers("too-long-status")):
            expected = f"the receive to fail with {' or '.join(s.name for s in sorted(legal))}"
            raise Objection(fault.rule, "receive.status", expected, found, *message.about)
    elif qp.sound or not (is_flush or message or world.is_iwarp):
        expected = f"the receive to {'succeed' if qp.sound else 'succeed or be flushed'}"
        about = message.about if message and qp.reliable else (qp.kind, "")
        raise Objection("recv.data-before-completion", "receive.status", expected, found, *about)
    if message and qp.reliable and (recv.rq.is_shared or not is_flush):
        if world.is_ib and message.status == 0 and not is_flush:
            expected = "the receive of a message that has succeeded to succeed"
            raise Objection("recv.scatter", "receive.status", expected, found, *message.about)
        message.rejected = not is_flush
        del qp.inbound[0]


def _is_sole_trouble(qp: Qp, message: Send) -> bool:
    """Nothing else can have ended the connection before this message met its receive."""
    sender = message.qp
    is_first = all(
        fault.place == "receive" for send in sender.doubtful for fault in send.faults
    ) and bool(sender.doubtful)
    ended = qp.halted or qp.recv_failed or qp.doubtful or sender.halted or sender.gone
    return is_first and not ended
