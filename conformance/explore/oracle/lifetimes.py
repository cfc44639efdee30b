"""Making queues, and the changes of a QP's state."""

from __future__ import annotations

from conformance.calls.conditions import Compare
from conformance.calls.data import Capacities, CreatedQp, Event, QpAttributes, State
from conformance.calls.qp import CreateQp, ModifyQp
from conformance.explore.oracle.objection import Objection
from conformance.explore.oracle.state import Qp, Rq
from conformance.explore.oracle.world import World

LAST_WQE = (Event.QP_LAST_WQE_REACHED,)


def create(world: World, call: CreateQp, created: CreatedQp) -> None:
    """Also for each later life of the QP."""
    cap = created.cap
    rq = world.srqs.get(call.srq) or Rq(call.qp, call.pd, cap.max_recv_wr, cap.max_recv_sge)
    send_cq, recv_cq = world.cqs[call.send_cq], world.cqs[call.recv_cq]
    qp = Qp(
        *(call.qp, created.qp_num, call.qp_type, call.context, call.pd),
        *(send_cq, recv_cq, rq, cap, call.sq_sig_all),
    )
    if (old := world.qps.get(call.qp)) and not qp.reliable:
        # What was on its way may still arrive.
        qp.inbound, old.inbound, qp.solicited = old.inbound, [], old.solicited
        qp.exposed = old.exposed or bool(qp.inbound)
        for message in qp.inbound:
            message.target = qp
    world.qps[call.qp] = qp
    for members in rq.qps, *(cq.qps for cq in {send_cq, recv_cq}):
        members.append(qp)
    judge_sizes(call, cap, "cap")


def judge_sizes(call: CreateQp, cap: Capacities, field: str) -> None:
    for name, asked, given in zip(cap._fields, call.cap, cap):
        if given < asked:
            words = f"size.{name}", f"{name} to be at least {asked}", f"it was {given}"
            enough = Compare(f"{field}.{name}", ">=", asked)
            raise Objection("qp.granted", *words, call.qp_type, "", enough)


def modify(world: World, call: ModifyQp) -> None:
    qp, values = world.qps[call.qp], call.attributes
    if isinstance(peer := values.get("dest_qp_num"), str):
        qp.peer = world.qps[peer]
    for name in "qkey", "rnr_retry":
        if name in values:
            setattr(qp, name, values[name])
    if call.state is State.ERR and not qp.halted:
        is_told = qp.rq.is_shared and world.is_ib and qp.sound
        if is_told and not world.steers("no-last-wqe-event"):
            qp.events_owed[LAST_WQE] = "recv.srq-events"
        qp.was_sound, qp.halted = qp.sound, True
    elif call.state is State.RESET:
        end(world, qp)
    elif call.state in (State.SQD, State.RTS):
        qp.paused = call.state is State.SQD
        for send in qp.sends:
            send.held = False


def end(world: World, qp: Qp) -> None:
    qp.gone, qp.events_owed = True, {}
    for cq in qp.send_cq, qp.recv_cq:
        cq.is_untouched = cq.entry_owed = False


def destroy(world: World, qp: Qp) -> None:
    end(world, qp)
    qp.destroyed = True
    writes = [write for send in qp.sends for write in send.local_writes]
    writes += [write for recv in qp.rq.posted for write in recv.writes if not qp.rq.is_shared]
    world.memory.end(writes, whole=False)
    for write in writes:
        write.cell.rule = "qp.destroy-in-flight"


def judge_state(qp: Qp, seen: QpAttributes) -> None:
    due = State.ERR if qp.halted else State.RTS if qp.sound and not qp.paused else None
    if due is not None and seen.qp_state != due:
        words = "qp.state", f"the state {due.name}", f"it was {State.describe(seen.qp_state)}"
        raise Objection("qp.query", *words, qp.kind, "", Compare("qp_state", "==", int(due)))
