"""A fault that strikes while a long message is half done."""

from __future__ import annotations

from collections.abc import Sequence

from conformance.calls.conditions import Compare
from conformance.calls.data import LOCAL_WRITE, REMOTE_READ, REMOTE_WRITE, Completion, Op, State
from conformance.harness import midway
from conformance.harness.checks import expect, expect_field, expect_none, expect_that
from conformance.harness.completion import CompletionQueue
from conformance.harness.pair import Pair, Transfer
from conformance.harness.rig import Rig
from conformance.harness.trial import Trial
from conformance.suites.declare import rule
from conformance.suites.faults import SHORT_ACK_TIMEOUT
from conformance.suites.statuses import expect_no_success

STRIKES = (
    *("initiator-to-err", "target-to-err", "initiator-destroyed", "target-destroyed"),
    *("source-deregistered", "sink-deregistered"),
)
_LISTS, _LIST = 6, 16


def strike_at(pair: Pair, long: Transfer, strike: str) -> None:
    victim, _, how = strike.partition("-")
    if how == "deregistered":
        if (victim == "sink") == (long.op is Op.READ):
            pair.initiator.memory.deregister(long.request.gather[0])
        else:
            pair.target.memory.deregister(long.sink[0] if victim == "sink" else long.request.remote)
        return
    end = pair.initiator if victim == "initiator" else pair.target
    end.destroy_qp() if how == "destroyed" else end.state.move_to(State.ERR)


def expect_each_once(
    rig: Trial, queue: str, cq: CompletionQueue, wr_ids: Sequence[int], qp_num: int
) -> dict[int, Completion]:
    seen, due = cq.wait(len(wr_ids), 3 * rig.timeout), list(wr_ids)
    for each in seen:
        expect_field(f"a {queue}'s qp_num", each, "qp_num", qp_num, f"{queue}.qp_num")
        if rig.is_ib:
            expect_field(f"the next {queue}'s wr_id", each, "wr_id", due[0], f"{queue}.wr_id")
        words = f"each {queue} to complete once", "one came again, or was never posted"
        expect(each.wr_id in due, *words, f"{queue}.wr_id", [each])
        due.remove(each.wr_id)
    words = f"{len(wr_ids)} {queue} completions", f"{len(seen) or 'none'} came"
    expect_that(seen, Compare("count", "==", len(wr_ids)), *words, f"{queue}.count")
    failures = [at for at, each in enumerate(seen) if each.status]
    if failures and rig.is_ib:
        expect_no_success(f"{queue} behind a failed one", seen[failures[0] :])
    return {each.wr_id: each for each in seen}


def judge_sends(pair: Pair, transfers: Sequence[Transfer]) -> None:
    end, wr_ids = pair.initiator, [each.request.wr_id for each in transfers]
    seen = expect_each_once(pair.rig, "send", end.send_cq, wr_ids, end.info.qp_num)
    done = [each for each in transfers if not seen[each.request.wr_id].status]
    pair.expect_placed(*(each for each in done if each.op is Op.READ))


def judge_receives(pair: Pair, transfers: Sequence[Transfer]) -> None:
    end, received = pair.target, [each for each in transfers if each.receive]
    wr_ids = [each.receive_id for each in received]
    seen = expect_each_once(pair.rig, "receive", end.recv_cq, wr_ids, end.info.qp_num)
    for each in received:
        if not seen[each.receive_id].status:
            pair.expect_arrival(each, seen[each.receive_id], end.memory.read(each.sink))


@rule(
    "errors.midway",
    op=(Op.SEND, Op.WRITE, Op.WRITE_IMM, Op.READ),
    strike=STRIKES,
    where=lambda row: (
        row["op"] is not Op.WRITE_IMM or row["strike"].startswith(("sink", "target-t"))
    ),
)
def test_struck_in_mid_message(rig: Rig, op: Op, strike: str) -> None:
    """An end that need not notice is moved to ERR afterwards, with its half of the message."""
    timeout = SHORT_ACK_TIMEOUT if strike == "target-destroyed" else None
    pair = rig.connect(retry_count=5, ack_timeout=timeout)
    pair.settle()
    behind = [pair.prepare(each) for each in (Op.SEND, Op.READ, Op.WRITE, Op.SEND)]
    transfers = [long := pair.prepare(op, midway.long_enough(pair, op)), *behind]

    with midway.half_done(pair, *transfers):
        strike_at(pair, long, strike)

    if strike == "target-to-err":
        judge_receives(pair, transfers)
        pair.initiator.state.move_to(State.ERR)
    if strike != "initiator-destroyed":
        judge_sends(pair, transfers)
    if not strike.startswith("target"):
        pair.target.state.move_to(State.ERR)
        judge_receives(pair, transfers)
    rig.sleep(rig.async_settle_time)
    for end, cq in (("initiator", pair.initiator.send_cq), ("target", pair.target.recv_cq)):
        if strike != f"{end}-destroyed":
            words = "no further completion", "there was one", "completion.stray"
            expect_none(cq.poll(1), *words)
    at_the_source = op is Op.READ and strike.startswith(("source", "target"))
    if at_the_source and pair.initiator.memory.read(long.sink).data == long.message:
        midway.retry_if_all_was_sent(pair, long)


@rule("errors.midway", rq=("srq",))
def test_half_filled_receive_of_an_srq(rig: Rig) -> None:
    """The QP has taken the receive from the SRQ, so only its completion gives it back."""
    pair = rig.connect()
    pair.settle()
    long = pair.prepare(Op.SEND, midway.long_enough(pair))

    with midway.half_done(pair, long):
        pair.target.state.move_to(State.ERR)

    seen = pair.target.recv_cq.wait(1, 2 * rig.short_timeout)
    words = "the half-filled receive to complete", "it never did", "receive.count"
    expect_that(seen, Compare("count", "==", 1), *words)
    expect_field("its wr_id", seen[0], "wr_id", long.receive_id, "receive.wr_id")
    if not seen[0].status:
        pair.expect_arrival(long, seen[0], pair.target.memory.read(long.sink))
    stray = pair.target.recv_cq.wait(1, rig.async_settle_time)
    expect_none(stray, "no further completion", "there was one", "completion.stray")


@rule("errors.midway", op=(Op.READ, Op.WRITE), ahead=(0, 2, 5))
def test_fault_in_a_long_list(rig: Rig, op: Op, ahead: int) -> None:
    """The refusal comes back while later requests are at every stage of being started."""
    for _ in range(_LISTS):
        with rig.scratch() as attempt:
            pair = attempt.connect(send_depth=_LIST)
            pair.settle()
            requests = [pair.prepare(op, 600).request for _ in range(_LIST)]
            dead = pair.target.memory.region(600, LOCAL_WRITE | REMOTE_READ | REMOTE_WRITE)
            pair.target.memory.deregister(dead)
            requests[ahead] = requests[ahead]._replace(remote=dead)
            end = pair.initiator
            end.sq.post(*requests)
            wr_ids = [each.wr_id for each in requests]
            expect_each_once(rig, "send", end.send_cq, wr_ids, end.info.qp_num)
            stray = end.send_cq.poll(1)
            expect_none(stray, "no further completion", "there was one", "send.wr_id")
