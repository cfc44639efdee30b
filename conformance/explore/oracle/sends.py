"""Judging the completion of a request on a send queue."""

from __future__ import annotations

from conformance.calls.conditions import Compare
from conformance.calls.data import (
    FETCHES,
    SEND_INLINE,
    UNDEFINED_WC_FLAGS,
    WC_OPCODE_OF,
    Completion,
    Event,
    Op,
    Status,
    WcOpcode,
)
from conformance.explore.oracle import faults
from conformance.explore.oracle.objection import Objection
from conformance.explore.oracle.state import LOCAL, Send
from conformance.explore.oracle.world import World

_ERRORS = frozenset(Status) - {Status.SUCCESS}
_OWN_ERRORS = _ERRORS - {Status.WR_FLUSH_ERR}
_UNANSWERED = {Status.RETRY_EXC_ERR, Status.REM_OP_ERR, Status.FATAL_ERR}
_FROM_A_FAILING_PEER = {
    *(Status.REM_INV_REQ_ERR, Status.REM_ACCESS_ERR, Status.REM_ABORT_ERR),
    *(Status.RNR_RETRY_EXC_ERR, Status.RESP_TIMEOUT_ERR, Status.BAD_RESP_ERR),
}
TARGET_EVENTS = (Event.QP_ACCESS_ERR, Event.QP_REQ_ERR, Event.QP_FATAL)


def complete(world: World, send: Send, seen: Completion) -> None:
    qp = send.qp
    # RESET may have taken any of the entries away, and a broken stream flushes in no set order.
    if qp.gone or (world.is_iwarp and not qp.sound):
        if not seen.status and not qp.gone:
            _judge_success(world, send, seen)
        qp.send_failed |= bool(seen.status)
        _retire(world, send, seen.status)
        return
    ahead = qp.sends[: qp.sends.index(send)]
    for earlier in ahead:
        fault = faults.must_fail(world, earlier)
        if earlier.signalled or (fault and not (qp.send_failed or earlier.stillborn)):
            expected = f"the {earlier.op.name} ahead to complete first"
            raise _objection(earlier, "post.signalling", "send.order", expected, "a later one did")
    if seen.status:
        _judge_failure(world, send, seen.status)
    else:
        _judge_success(world, send, seen)
    for earlier in ahead:
        # A flush says nothing of the unsignalled requests before it.
        _retire(world, earlier, seen.status and Status.WR_FLUSH_ERR)
    _retire(world, send, seen.status)
    qp.send_failed |= bool(seen.status)


def rule_of(send: Send) -> str:
    """The one that says that a request without a fault succeeds."""
    if send.op in (Op.BIND_MW, Op.LOCAL_INV, Op.SEND_INV):
        return "mw.send-invalidate" if send.op is Op.SEND_INV else "mw.bind-order"
    if not send.length:
        return "post.zero-length"
    return "inline.gather" if send.request.flags & SEND_INLINE else "post.gather"


def _judge_success(world: World, send: Send, seen: Completion) -> None:
    qp, fault = send.qp, faults.must_fail(world, send)
    reason = None
    if fault:
        reason = fault.rule, "the faulty request to fail"
    elif send.held and qp.paused:
        reason = "qp.sqd", "a request that was posted in SQD to wait"
    elif world.is_ib and (send.stillborn or qp.send_failed):
        reason = "errors.aftermath", "a request behind a failure to be flushed"
    elif world.is_ib and qp.reliable and (send.rejected or (send.void and not _is_local(send))):
        reason = "errors.aftermath", "a request that its target has not taken to fail"
    elif world.is_ib and qp.reliable and _found_no_receive(send):
        reason = "recv.rnr-retry", "a message that has no receive to wait or to fail"
    if reason:
        raise _objection(send, reason[0], "send.status", reason[1], "its status was SUCCESS")
    if not send.signalled:
        expected = "no completion for an unsignalled request"
        raise _objection(send, "post.signalling", "send.unsignalled", expected, "one came")
    if seen.opcode != (opcode := WC_OPCODE_OF[send.op]):
        found = f"it was {WcOpcode.describe(seen.opcode)}"
        raise _objection(send, "post.signalling", "send.opcode", f"the opcode {opcode.name}", found)
    if send.op in FETCHES and seen.byte_len != send.length:
        expected, found = f"a byte_len of {send.length}", f"it was {seen.byte_len}"
        right = Compare("byte_len", "==", send.length)
        raise Objection("cq.fields", "send.byte_len", expected, found, *send.about, right)
    if seen.flags & UNDEFINED_WC_FLAGS:
        expected, found = "only flags that verbs defines", f"they were {seen.flags:#x}"
        right = Compare("flags", "==", 0, mask=UNDEFINED_WC_FLAGS)
        raise Objection("cq.fields", "send.foreign-flags", expected, found, *send.about, right)


def _is_local(send: Send) -> bool:
    return send.op in (Op.BIND_MW, Op.LOCAL_INV)


def _found_no_receive(send: Send) -> bool:
    target = send.target
    if not target or target.gone or send not in target.inbound:
        return False
    return target.inbound.index(send) >= len(target.rq.posted)


def _judge_failure(world: World, send: Send, status: int) -> None:
    qp, legal = send.qp, _legal_errors(world, send)
    rules = [fault.rule for fault in send.faults]
    if status not in legal:
        is_local_key = "errors.local-key" in rules
        akin = status in (Status.WR_FLUSH_ERR, Status.LOC_QP_OP_ERR)
        if is_local_key and akin and not qp.send_failed and world.steers("local-key-status"):
            return
        names = ["an error of its own"] if legal >= _OWN_ERRORS else [s.name for s in sorted(legal)]
        if not (faults.must_fail(world, send) or qp.send_failed or send.stillborn):
            names.insert(0, Status.SUCCESS.name)
        rule = "errors.aftermath" if qp.send_failed else (rules or [rule_of(send)])[0]
        if qp.crossed and qp.peer and qp.peer.destroyed and not rules:
            rule = "errors.retries-end"
        expected = f"the {send.op.name} to complete with {' or '.join(names)}"
        found = f"its status was {Status.describe(status)}"
        raise _objection(send, rule, "send.status", expected, found)
    is_denied = status == Status.REM_ACCESS_ERR and rules == ["errors.remote-key"]
    is_untold = qp.crossed or send.takes_a_receive or qp.halted
    if is_denied and qp.peer and not (is_untold or world.steers("target-not-told")):
        qp.peer.events_owed[TARGET_EVENTS] = "post.target-told"


def _legal_errors(world: World, send: Send) -> set[Status]:
    qp, legal = send.qp, set[Status]()
    if qp.send_failed or send.stillborn:
        return {Status.WR_FLUSH_ERR} if world.is_ib else set(_ERRORS)
    for fault in send.faults:
        if qp.reliable or fault.place == LOCAL:
            legal.update(fault.statuses or (_ERRORS if fault.place == LOCAL else _OWN_ERRORS))
    if qp.halted or qp.recv_failed or qp.exposed:
        legal.add(Status.WR_FLUSH_ERR)
    if qp.crossed and qp.peer:
        legal |= _UNANSWERED
        if not qp.peer.destroyed or qp.peer.doubtful or qp.peer.halted:
            legal |= _FROM_A_FAILING_PEER
        if qp.peer.doubtful:
            legal.add(Status.WR_FLUSH_ERR)
    # A later fault may stop the QP, or the target, before this request has had its answer.
    for later in qp.doubtful:
        if later.time > send.time or qp.sends.index(later) > qp.sends.index(send):
            if any(fault.place == LOCAL for fault in later.faults):
                legal.add(Status.WR_FLUSH_ERR)
            if send.op in FETCHES:
                legal |= _ERRORS
    return legal


def _retire(world: World, send: Send, status: int) -> None:
    qp, send.status = send.qp, status
    qp.sends.remove(send)
    del world.work[send.request.wr_id]
    world.past[send.request.wr_id] = "cq.poll-once", send.about
    if status and send.op is Op.READ:
        world.failed_reads.add(send.request.wr_id)
    if not status and world.is_ib and send in qp.doubtful:
        qp.doubtful.remove(send)
    if qp.gone:
        return
    world.memory.end(send.local_writes, whole=not status)
    for cell in send.reads:
        cell.readers.discard(send)
    if send.op in FETCHES:
        world.memory.released.update((write.cell, None) for write in send.local_writes)
    elif send.reads and (send.signalled or not world.steers("reusing-unsignalled-sources")):
        for cell in send.reads:
            world.memory.released[cell] = None


def _objection(send: Send, rule: str, check: str, expected: str, seen: str) -> Objection:
    return Objection(rule, check, expected, seen, *send.about)
