"""Making queues, and the changes of a QP's state."""

from __future__ import annotations

from conformance.calls.conditions import Compare
from conformance.calls.data import Capacities, CreatedQp, Event, QpAttributes, QpSettings, State
from conformance.calls.qp import CreateQp, ModifyQp
from conformance.explore.oracle.objection import Objection
from conformance.explore.oracle.state import Qp, Rq
from conformance.explore.oracle.world import World

LAST_WQE = (Event.QP_LAST_WQE_REACHED,)
_READ_DEPTHS = ("max_rd_atomic", "max_dest_rd_atomic")
QUERIED = ("qkey", "path_mtu", "retry_cnt", "rnr_retry", *_READ_DEPTHS)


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
        # What was on its way may still arrive, or have used up a receive of an SRQ.
        qp.inbound, qp.solicited = list(old.inbound), old.solicited
        old.inbound = old.inbound if rq.is_shared else []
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
    qp.settings.update(values)
    qp.state = qp.state if call.state is None else call.state
    if call.state is State.ERR and not qp.halted:
        is_told = qp.rq.is_shared and world.is_ib and qp.sound
        if is_told and not world.steers("no-last-wqe-event"):
            qp.events_owed[LAST_WQE] = "recv.srq-events"
        qp.was_sound, qp.halted = qp.sound, True
    elif call.state is State.RESET:
        end(world, qp)
    elif call.state in (State.SQD, State.RTS):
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
    due = qp.state
    if (qp.halted or qp.sound) and seen.qp_state != due:
        words = "qp.state", f"the state {due.name}", f"it was {State.describe(seen.qp_state)}"
        raise Objection("qp.query", *words, qp.kind, "", Compare("qp_state", "==", int(due)))


def judge_settings(qp: Qp, names: tuple[str, ...], seen: QpSettings) -> None:
    for name in names:
        due, found, is_depth = qp.settings[name], getattr(seen, name), name in _READ_DEPTHS
        if found < due if is_depth else found != due:
            words = (
                f"query.{name}",
                f"{name} to be {'at least ' * is_depth}{due}",
                f"it was {found}",
            )
            right = Compare(name, ">=" if is_depth else "==", due)
            raise Objection(
                "qp.read-depths" if is_depth else "qp.query", *words, qp.kind, "", right
            )
