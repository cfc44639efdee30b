"""Posts: whether a refusal is legal, and what an accepted request may do."""

from __future__ import annotations

from collections.abc import Sequence

from conformance.calls.conditions import Compare
from conformance.calls.data import (
    ATOMICS,
    FETCHES,
    LOCAL_WRITE,
    OUTBOUND,
    SEND_FENCE,
    SEND_INLINE,
    SEND_SOLICITED,
    WRITES,
    Buffer,
    Op,
    Outcome,
    Receive,
    Request,
    Route,
    describe_errno,
)
from conformance.explore.oracle import faults
from conformance.explore.oracle.memory import Write
from conformance.explore.oracle.objection import Objection
from conformance.explore.oracle.state import CARRIED, LOCAL, Grant, Qp, Recv, Rq, Send
from conformance.explore.oracle.world import World

_WORD = (1 << 64) - 1


def accepted(
    world: World, outcome: Outcome, excused: Sequence[bool], kind: str, errno: str = ""
) -> int:
    """How many of a list were taken. `excused` says of each whether it may be refused.

    `errno` is the steering for a negative one. A batch has none, and is taken whole or not at all.
    """
    if not outcome.code:
        return len(excused)
    returned, taken = f"it returned {describe_errno(outcome.code)}", Compare("code", "==", 0)
    if not any(excused):
        expected = "a valid request to be accepted by a queue that has room"
        raise Objection("qp.granted", "post.refused", expected, returned, kind, "", taken)
    if not errno:
        return 0
    if outcome.code < 0 and not world.steers(errno):
        positive = Compare("code", ">=", 0)
        raise Objection("post.errno", "post.errno", "a positive errno", returned, "", "", positive)
    if outcome.bad_index is None or not excused[outcome.bad_index]:
        expected = "bad_wr to name a request that can be refused"
        seen = "it did not" if outcome.bad_index is None else "it named a valid one"
        raise Objection("post.list-stops", "post.bad_wr", expected, seen, kind)
    return outcome.bad_index


def excuses(world: World, qp: Qp, requests: Sequence[Request]) -> list[bool]:
    room = 0 if world.is_iwarp and not qp.sound else qp.cap.max_send_wr - len(qp.sends)
    return [
        at >= room or bool(faults.refusable(qp, each)) or faults.is_misaligned(each)
        for at, each in enumerate(requests)
    ]


def never_runs(world: World, qp: Qp, request: Request, rule: str) -> None:
    world.past[request.wr_id] = rule, (qp.kind, str(request.op))
    if request.remote.length and not request.window:
        cell, _ = world.memory.find(request.remote)
        cell.rule, cell.about = world.past[request.wr_id]


def payload_of(world: World, qp: Qp, request: Request) -> bytes | None:
    """Only a fence makes a request wait for what an earlier one fetches."""
    if request.op not in (*OUTBOUND, Op.SEND_INV):
        return None
    waits = request.flags & SEND_FENCE and not request.flags & SEND_INLINE
    return world.memory.gathered(request.gather, qp if waits else None)


def post_send(
    world: World, qp: Qp, request: Request, route: Route | None, payload: bytes | None
) -> Send:
    target = world.qps[route.destination] if route else qp.peer
    length = sum(part.length for part in request.gather)
    send = Send(qp, request, world.time, target, length, payload, held=qp.paused)
    send.late, send.stillborn = not qp.sound, world.is_ib and (qp.in_error or qp.send_failed)
    world.work[request.wr_id] = send
    qp.sends.append(send)
    qp.unplaced.append(send)
    if send.stillborn or qp.doomed or (qp.reliable and target and (target.halted or target.gone)):
        send.void = "errors.aftermath"
    if route and target and route.qkey != target.settings["qkey"]:
        send.void = "ud.qkey"
    faults.add(send, faults.local_fault(world, send))
    if send.op in (Op.BIND_MW, Op.LOCAL_INV, Op.SEND_INV):
        _change_keys(world, send)
    if not request.flags & SEND_INLINE and send.op not in FETCHES:
        send.reads = [world.memory.find(part)[0] for part in request.gather]
    if target and send.op in (*WRITES, *FETCHES):
        _access(world, send, target)
    for cell in send.reads:
        cell.readers.add(send)
    if target and send.takes_a_receive and not send.void:
        target.inbound.append(send)
        target.solicited |= bool(request.flags & SEND_SOLICITED)
        faults.pair_up(world, target.rq)
    if request.flags & SEND_SOLICITED and world.steers("sender-is-solicited"):
        qp.send_cq.silent_arms, qp.solicited = 0, True
    fault = send.certain_fault
    if fault and send.op in OUTBOUND and (qp.reliable or fault.place == LOCAL):
        qp.doomed |= world.is_ib
    return send


def post_receives(world: World, rq: Rq, receives: Sequence[Receive], outcome: Outcome) -> None:
    owner = None if rq.is_shared else rq.qps[0]
    room = 0 if owner and world.is_iwarp and not owner.sound else rq.depth - len(rq.posted)
    excused = [at >= room or len(each.scatter) > rq.entries for at, each in enumerate(receives)]
    kind, errno = (owner.kind, "receive-errno") if owner else ("", "srq-errno")
    taken = accepted(world, outcome, excused, kind, errno)
    for receive in receives[taken:]:
        world.past[receive.wr_id] = "post.refused-never-runs", ("", "")
    for receive in receives[:taken]:
        reach = [faults.granted(world, p.lkey, p, rq.pd, LOCAL_WRITE) for p in receive.scatter]
        usable = 0
        for part, length in zip(receive.scatter, reach):
            usable += length
            if length < part.length:
                break
        recv = Recv(rq, receive, world.time, sum(p.length for p in receive.scatter), usable, [])
        carried = CARRIED
        for part, length in zip(receive.scatter, reach):
            length, carried = max(length, min(carried, part.length)), carried - part.length
            write = _write(world, part, length, None, None, "recv.scatter", recv.about)
            write.cell.rule = "errors.receive-key" if length < part.length else "recv.scatter"
            recv.writes.append(write)
        if owner:
            recv.late, recv.stillborn = not owner.sound, world.is_ib and owner.in_error
        world.work[receive.wr_id] = recv
        rq.posted.append(recv)
    faults.pair_up(world, rq)


def _write(
    world: World,
    part: Buffer,
    length: int,
    data: bytes | None,
    stream: Qp | None,
    rule: str,
    about: tuple[str, str],
) -> Write:
    cell, start = world.memory.find(part)
    cell.writes.append(write := Write(cell, start, start + length, data, stream, rule, about))
    cell.about = about
    return write


def _access(world: World, send: Send, target: Qp) -> None:
    """What a READ, a WRITE or an atomic does at both ends."""
    qp, request = send.qp, send.request
    fault, reach = faults.remote_fault(world, send, target)
    faults.add(send, fault)
    if not send.length:
        return
    part = request.remote._replace(length=send.length)
    cell, _ = world.memory.find(part)
    stream = qp if qp.reliable else None
    before = world.memory.gathered([part], stream)
    blamed = send.certain_fault
    if blamed or send.void:
        cell.rule, cell.about = send.void or (blamed.rule if blamed else ""), send.about
    if send.void or (blamed and blamed.rule == "post.wrong-opcode"):
        return
    if send.op is not Op.READ:
        data = send.payload if send.op in WRITES else _after_atomic(world, request, before)
        rule = "visibility." + ("write-before-signal" if send.op in WRITES else "atomic-arithmetic")
        reach *= reach == send.length or send.op in WRITES
        send.remote_writes.append(
            _write(world, part, reach, None if blamed else data, stream, rule, send.about)
        )
        for reader in cell.readers if not request.flags & SEND_FENCE else ():
            for write in reader.local_writes if isinstance(reader, Send) else ():
                write.data = None  # it may be overtaken
    if send.op is Op.READ:
        send.reads.append(cell)
    if send.op in FETCHES:
        _fetch(world, send, None if blamed else before, bool(reach), bool(cell.writes))


def _fetch(world: World, send: Send, data: bytes | None, is_served: bool, follows: bool) -> None:
    rule = "visibility.read-after-write" if follows else "visibility.result-before-completion"
    if send.op in ATOMICS:
        rule, traits = "visibility.atomic-arithmetic", world.traits
        data = data and int.from_bytes(data, traits.word_order).to_bytes(8, traits.reply_order)
    for part in send.request.gather:
        reach = faults.granted(world, part.lkey, part, send.qp.pd, LOCAL_WRITE)
        reach, stream = (part.length, None) if send.may_be_carried else (reach, send.qp)
        piece, data = (data[: part.length], data[part.length :]) if data else (None, None)
        send.local_writes.append(
            write := _write(world, part, reach * is_served, piece, stream, rule, send.about)
        )
        write.is_result = True
        if blamed := send.certain_fault:
            write.cell.rule = blamed.rule


def _after_atomic(world: World, request: Request, before: bytes | None) -> bytes | None:
    if before is None:
        return None
    value = int.from_bytes(before, world.traits.word_order)
    if request.op is Op.ADD:
        value = (value + request.operand) & _WORD
    elif value == request.operand:
        value = request.swap
    return value.to_bytes(8, world.traits.word_order)


def _change_keys(world: World, send: Send) -> None:
    request = send.request
    if send.op is Op.BIND_MW:
        revoke(world.windows.get(request.window), send)
        grant = Grant(request.remote, request.access, send.qp.pd, bind=send)
        world.windows[request.window] = grant
        if request.remote.rkey:  # only type 2 brings its key along
            world.grants[request.remote.rkey], grant.only_for = grant, send.qp
        return
    old = world.grants.get(request.invalidate)
    owner = send.qp if send.op is Op.LOCAL_INV else send.target
    follows_its_bind = old and old.bind and old.bind.qp is send.qp and not old.revocation
    if not (old and old.only_for is owner and (old.is_live or follows_its_bind)):
        faults.add(send, faults.UNSURE_KEY._replace(place=LOCAL))
    revoke(old, send)


def revoke(grant: Grant | None, by: Send | None) -> None:
    """Without a request, at once. Whatever still uses the key may now fail."""
    if grant is None:
        return
    grant.revocation, grant.alive = grant.revocation or by, grant.alive and by is not None
    for user in grant.users:
        is_ahead = by is not None and user.qp is by.qp and user.op in WRITES
        has_ended = user.placed or (user.status == 0 and user.qp.reliable)
        if not (is_ahead or has_ended):
            faults.add(user, faults.UNSURE_KEY)
