"""Which status each fault gets."""

from __future__ import annotations

from conformance.calls.data import LOCAL_WRITE, Op, Status
from conformance.harness.checks import expect, expect_completions
from conformance.harness.completion import CompletionQueue
from conformance.harness.pair import Pair, Transfer
from conformance.harness.rig import Rig
from conformance.outcome import Unsupported
from conformance.suites import faults
from conformance.suites.declare import POLLING, RQS, rule


def connect(rig: Rig) -> Pair:
    if not rig.is_ib:
        raise Unsupported("Only InfiniBand and RoCE give each fault a status of its own.")
    pair = rig.connect()
    pair.settle()
    return pair


def expect_failure(
    what: str, cq: CompletionQueue, wr_id: int, qp_num: int, legal: tuple[Status, ...], wait: float
) -> None:
    seen = cq.wait(1, wait)
    expect_completions(what, seen, [wr_id], qp_num, legal[0] if len(legal) == 1 else None)
    expect(
        seen[0].status in legal,
        f"the {what} to complete with {' or '.join(status.name for status in legal)}",
        f"its status was {Status.describe(seen[0].status)}",
        f"{what.replace(' ', '-')}.status",
        about=[seen],
    )


def expect_send_fails(pair: Pair, bad: Transfer, *legal: Status) -> None:
    """Retries may outlast the QP's timeout by seconds."""
    end, wait = pair.initiator, 3 * pair.rig.timeout
    expect_failure("failed send", end.send_cq, bad.request.wr_id, end.info.qp_num, legal, wait)


def expect_receive_fails(pair: Pair, bad: Transfer, *legal: Status) -> None:
    end, wait = pair.target, pair.rig.timeout
    expect_failure("failed receive", end.recv_cq, bad.receive_id, end.info.qp_num, legal, wait)


@rule("errors.local-key", op=(Op.SEND, Op.WRITE, Op.READ), cq=POLLING)
def test_dead_key(rig: Rig, op: Op) -> None:
    pair = connect(rig)
    pair.post(bad := faults.bad_local_key(pair, op))
    expect_send_fails(pair, bad, Status.LOC_PROT_ERR)


@rule("errors.receive-key", rq=RQS, cq=POLLING)
def test_dead_key_of_a_receive(rig: Rig) -> None:
    """A whole packet: some libraries copy shorter messages themselves, and check no key."""
    pair = connect(rig)
    good = pair.prepare(Op.SEND, pair.mtu)
    gone = pair.target.memory.region(pair.mtu, LOCAL_WRITE)
    pair.target.memory.deregister(gone)
    pair.post(bad := good._replace(receive=pair.receive(1)._replace(scatter=(gone,))))
    expect_send_fails(pair, bad, Status.REM_OP_ERR)
    expect_receive_fails(pair, bad, Status.LOC_PROT_ERR, Status.LOC_QP_OP_ERR)


@rule("errors.too-long", end=("sender", "receiver"), rq=RQS, cq=POLLING)
def test_longer_than_its_receive(rig: Rig, end: str) -> None:
    pair = connect(rig)
    pair.post(bad := faults.too_long(pair))
    if end == "sender":
        expect_send_fails(pair, bad, Status.REM_INV_REQ_ERR, Status.REM_OP_ERR)
    else:
        expect_receive_fails(pair, bad, Status.LOC_LEN_ERR)


@rule("errors.remote-key", op=(Op.WRITE, Op.READ, Op.ADD), cq=POLLING)
def test_key_without_the_right(rig: Rig, op: Op) -> None:
    pair = connect(rig)
    pair.post(bad := faults.AccessFault(pair, op, "no-right").transfer)
    unanswered = (Status.RETRY_EXC_ERR,) * (op is not Op.WRITE)
    expect_send_fails(pair, bad, Status.REM_ACCESS_ERR, *unanswered)


@rule("errors.retries-end", op=(Op.SEND, Op.READ))
def test_peer_destroyed(rig: Rig, op: Op) -> None:
    pair = connect(rig)
    bad = pair.prepare(op)
    pair.target.destroy_qp()
    pair.initiator.sq.post(bad.request)
    expect_send_fails(pair, bad, Status.RETRY_EXC_ERR, Status.REM_OP_ERR, Status.FATAL_ERR)
