"""The reasons for which a request may fail."""

from __future__ import annotations

from conformance.calls.data import (
    ATOMICS,
    FETCHES,
    GRH_BYTES,
    LOCAL_WRITE,
    OPS_OF,
    REMOTE_ATOMIC,
    REMOTE_READ,
    REMOTE_WRITE,
    SEND_INLINE,
    Buffer,
    Handle,
    Key,
    Op,
    Request,
    Status,
)
from conformance.explore.oracle.state import (
    CARRIED,
    LOCAL,
    RECEIVE,
    REMOTE,
    Fault,
    Qp,
    Recv,
    Rq,
    Send,
)
from conformance.explore.oracle.world import World

TOO_LONG = Fault("errors.too-long", RECEIVE, (Status.REM_INV_REQ_ERR, Status.REM_OP_ERR))
BAD_RECEIVE = Fault("errors.receive-key", RECEIVE, (Status.REM_OP_ERR,))
NO_RECEIVE = Fault("recv.rnr-retry", REMOTE, (Status.RNR_RETRY_EXC_ERR,))
UNSURE_KEY = Fault("mw.revoked", REMOTE)
_UNLIMITED_RETRIES = 7


def granted(world: World, key: Key, part: Buffer, pd: Handle, access: int) -> int:
    """How many of a range's first bytes a key gives with this access, or may still give."""
    grant = world.grants.get(key)
    if grant is None or grant.is_dead or grant.pd != pd or access & ~grant.access:
        return 0
    start = part.address - grant.part.address
    if grant.part.mapping != part.mapping or start < 0:
        return 0
    return max(0, min(part.length, grant.part.length - start))


def right_for(op: Op) -> int:
    return REMOTE_ATOMIC if op in ATOMICS else REMOTE_READ if op is Op.READ else REMOTE_WRITE


def refusable(qp: Qp, request: Request) -> str:
    """The rule that lets a post refuse this request, or fail it later, if there is one."""
    if request.op in OPS_OF["rc"] and request.op not in OPS_OF[qp.kind]:
        return "post.wrong-opcode"
    if len(request.gather) > qp.cap.max_send_sge:
        return "qp.granted"
    length = sum(part.length for part in request.gather)
    return "inline.gather" * bool(request.flags & SEND_INLINE and length > qp.cap.max_inline_data)


def is_misaligned(request: Request) -> bool:
    return request.op in ATOMICS and request.remote.address % 8 != 0


def local_fault(world: World, send: Send) -> Fault | None:
    if rule := refusable(send.qp, send.request):
        return Fault(rule, LOCAL, certain=rule == "post.wrong-opcode")
    if send.request.flags & SEND_INLINE:
        return None
    access = LOCAL_WRITE * (send.op in FETCHES)
    for part in send.request.gather:
        if granted(world, part.lkey, part, send.qp.pd, access) < part.length:
            return Fault("errors.local-key", LOCAL, (Status.LOC_PROT_ERR,), not send.may_be_carried)
    return None


def remote_fault(world: World, send: Send, target: Qp) -> tuple[Fault | None, int]:
    """Of a READ, a WRITE or an atomic. Also returns how many bytes it may reach."""
    part = send.request.remote._replace(length=send.length)
    if world.is_ib and right_for(send.op) & ~target.settings.get("qp_access_flags", 0):
        is_certain = "enforces-qp-rights" in world.traits.promises and send.length > 0
        return Fault("qp.rights-enforced", REMOTE, certain=is_certain), send.length * (
            not is_certain
        )
    if not send.length:
        return None, 0
    if is_misaligned(send.request):
        return Fault("errors.misaligned-atomic", REMOTE, certain=True), 0
    grant = world.grants.get(part.rkey)
    reach = granted(world, part.rkey, part, target.pd, right_for(send.op))
    if grant and grant.only_for not in (None, target):
        reach = 0
    if grant and reach == send.length:
        grant.users.append(send)
        return None if grant.is_live else UNSURE_KEY, reach
    rule, statuses = "errors.remote-key", [Status.REM_ACCESS_ERR]
    if grant and grant.bind:
        rule = "mw.revoked" if grant.is_dead else "mw.confines"
    if send.op in FETCHES or rule != "errors.remote-key":
        statuses.append(Status.RETRY_EXC_ERR)
    return Fault(rule, REMOTE, tuple(statuses), True), reach


def mismatch(send: Send, recv: Recv) -> Fault | None:
    """What is wrong if this message meets this receive. A device may check a key out of reach."""
    if recv.usable < recv.capacity:
        reached = send.op is not Op.WRITE_IMM and needed(send) > recv.usable
        reached &= send.qp.kind != "ud" or recv.usable >= GRH_BYTES  # where no header need be put
        return BAD_RECEIVE._replace(
            statuses=TOO_LONG.statuses if needed(send) > recv.capacity else BAD_RECEIVE.statuses,
            certain=reached and needed(send) > min(CARRIED, recv.capacity),
        )
    return TOO_LONG._replace(certain=True) if needed(send) > recv.capacity else None


def needed(send: Send) -> int:
    """Of a receive's room."""
    return 0 if send.op is Op.WRITE_IMM else send.length + GRH_BYTES * (send.qp.kind == "ud")


def add(send: Send, fault: Fault | None) -> None:
    if fault is None or fault in send.faults:
        return
    send.faults.append(fault)
    if fault.place != LOCAL and not send.qp.reliable:
        if send.target:
            send.target.exposed = True
    elif send not in send.qp.doubtful:
        send.qp.doubtful.append(send)


def pair_up(world: World, rq: Rq) -> None:
    """Notes what may befall each message that is on its way to this queue."""
    for qp in rq.qps:
        is_exact = qp.reliable and not rq.is_shared
        for place, send in enumerate(qp.inbound):
            if send.status == 0 and send.qp.reliable and world.is_ib:
                continue
            for recv in rq.posted[place : place + 1] if is_exact else rq.posted:
                if fault := mismatch(send, recv):
                    add(send, fault._replace(certain=False))
            waits = world.is_ib and send.qp.settings.get("rnr_retry") == _UNLIMITED_RETRIES
            if not (waits or qp.kind == "ud" or is_supplied(send)):
                add(send, NO_RECEIVE)


def is_supplied(send: Send) -> bool:
    """It needs no receive, or there is certainly one for it."""
    if not send.target or send not in send.target.inbound:
        return True
    rq = send.target.rq
    return rq.spare >= 0 if rq.is_shared else send.target.inbound.index(send) < len(rq.posted)


def must_fail(world: World, send: Send) -> Fault | None:
    """The fault that its own completion has to report."""
    is_told = send.qp.reliable and (world.is_ib or send.op in FETCHES)
    return next((f for f in send.faults if f.certain and (f.place == LOCAL or is_told)), None)
