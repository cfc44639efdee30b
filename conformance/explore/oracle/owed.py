"""The completions that must come if a program waits, and those that are only likely to."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from conformance.calls.data import OUTBOUND, Status
from conformance.explore.oracle import faults
from conformance.explore.oracle.state import LOCAL, RECEIVE, Cq, Qp, Recv, Send
from conformance.explore.oracle.world import World


class Debt(NamedTuple):
    queue: str  # "send" or "receive"
    work: Send | Recv  # of a receive that is not flushed, its message
    rule: str


def owed(world: World, cq: Cq, retries_too: bool = False) -> list[Debt]:
    """With `retries_too`, also those that come only when a QP's retries have run out."""
    debts: list[Debt] = []
    for qp in cq.qps:
        if qp.send_cq is cq and qp.sends and not qp.gone:
            debts += _sends(world, qp, retries_too)
        if qp.recv_cq is cq and qp.rq.posted and not qp.gone:
            debts += _receives(world, qp)
    return debts


def hoped(cq: Cq) -> list[Send]:
    """The unreliable messages that have been sent to its QPs, and have a receive."""
    return [
        message
        for qp in cq.qps
        if qp.recv_cq is cq and not (qp.reliable or qp.gone or qp.in_error)
        for message in qp.inbound[: len(qp.rq.posted)]
        if not (message.certain_fault or (message.held and message.qp.paused))
    ]


def _sends(world: World, qp: Qp, retries_too: bool) -> Iterator[Debt]:
    if world.is_iwarp and not qp.sound:
        yield from _sends_of_a_broken_stream(qp)
    elif qp.in_error or qp.send_failed:
        for send in qp.sends:
            if send.signalled and not (send.late and "late-sends-stay" in world.traits.steerings):
                yield Debt("send", send, "post.signalling")
    elif not qp.crossed:
        yield from _sends_in_turn(world, qp)
    elif retries_too and qp.peer and qp.peer.destroyed and not (qp.paused or qp.doubtful):
        yield from (Debt("send", s, "errors.retries-end") for s in qp.sends if s.signalled)


def _sends_in_turn(world: World, qp: Qp) -> Iterator[Debt]:
    for send in qp.sends:
        if send.held and qp.paused:
            return
        if world.is_ib and qp.reliable and not faults.is_supplied(send):
            if faults.NO_RECEIVE in send.faults and send.target and not send.target.rq.posted:
                yield Debt("send", send, "recv.rnr-retry")
            return
        fault = faults.must_fail(world, send)
        if fault or send.signalled:
            yield Debt("send", send, fault.rule if fault else "post.progress")
        if send in qp.doubtful:
            return


def _sends_of_a_broken_stream(qp: Qp) -> Iterator[Debt]:
    if qp.was_sound:
        yield from (
            Debt("send", s, "errors.midway") for s in qp.sends if s.signalled and not s.late
        )
    elif qp.doubtful == qp.sends[:1] and not (qp.crossed or qp.halted or qp.send_failed):
        send = qp.sends[0]
        if send.op in OUTBOUND and all(f.certain and f.place == LOCAL for f in send.faults):
            yield Debt("send", send, send.faults[0].rule)


def _receives(world: World, qp: Qp) -> Iterator[Debt]:
    if qp.in_error and not qp.rq.is_shared and (world.is_ib or qp.was_sound):
        stay = not world.is_ib or "late-receives-stay" in world.traits.steerings
        rule = "recv.flushed-on-error" if world.is_ib else "errors.midway"
        yield from (Debt("receive", r, rule) for r in qp.rq.posted if not (r.late and stay))
        return
    if not (qp.reliable and qp.peer) or qp.halted or qp.recv_failed:
        return
    sender = qp.peer
    errant = any(fault.place != RECEIVE for send in sender.doubtful for fault in send.faults)
    flows = not (errant or qp.shaky or sender.halted or sender.gone)
    flows &= world.is_ib or not sender.doubtful
    for message in qp.inbound:
        if not (world.is_ib and message.status == 0):
            has_left = message.status != Status.WR_FLUSH_ERR and not (
                message.held and sender.paused
            )
            if not (flows and has_left and faults.is_supplied(message)):
                return
        yield Debt("receive", message, "recv.ready-on-return")
        if message in sender.doubtful:
            return
