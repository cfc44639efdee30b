"""When a receive is ready, and what happens to a message that finds none."""

from __future__ import annotations

from conformance.calls.data import RECEIVED, SENDS, Op, State, Status
from conformance.harness.pair import USUAL_SIZE, Pair
from conformance.harness.rig import Rig
from conformance.outcome import Inconclusive, Missed, Unsupported
from conformance.suites.declare import APIS, QPS, RQS, rule
from conformance.suites.faults import signs_of_ending
from conformance.suites.inbox import Inbox, expect_in_order
from conformance.suites.sizes import laps


def fate_without_a_receive(pair: Pair) -> str:
    """Sends with no receive posted, and posts one only afterwards."""
    rig, transfer = pair.rig, pair.prepare()
    pair.initiator.sq.post(transfer.request)
    sent = pair.initiator.send_cq.wait(1, rig.short_timeout)
    if sent and sent[0].status != Status.SUCCESS:
        return "the send fails"
    if rig.is_iwarp and signs_of_ending(pair, rig.short_timeout)[0]:
        return "the connection ends"
    rig.sleep(rig.short_timeout / 5)
    if pair.target.rq.try_post(pair.receive(len(transfer.message))).code:
        return "the target's QP fails"
    late = pair.target.recv_cq.wait(1, 10 * rig.settle_time)
    return "it waits for a receive" if late and not late[0].status else "it is dropped"


def show_that_lateness_is_fatal(rig: Rig) -> None:
    rq = rig.row.get("rq", "own")
    fate = rig.once(
        ("no receive", rq),
        lambda scratch: fate_without_a_receive(scratch.connect(rnr_retry=0, rq=rq)),
    )
    if fate == "it waits for a receive":
        raise Inconclusive("A message waits for its receive here, so a late one would not show.")
    rig.control(f"With no receive posted and no retries, {fate}.")


@rule("recv.ready-on-return", op=RECEIVED, rq=RQS, told=("out-of-band", "in-band"), posted=(1, 3))
def test_message_follows_the_post(rig: Rig, op: Op, told: str, posted: int) -> None:
    pair = rig.connect(rnr_retry=0, recv_depth=4, recv_sge=2)
    show_that_lateness_is_fatal(rig)
    back = pair.reversed()
    for _ in range(laps(pair, pair.target.info.recv_depth) // posted):
        scatter = rig.random.randint(1, min(2, pair.target.info.recv_sge))
        transfers = [pair.prepare(op, scatter=scatter) for _ in range(posted)]
        credit = back.prepare(Op.SEND, 8) if told == "in-band" else None
        if credit:
            back.post_receives(credit)

        pair.post_receives(*transfers)
        if credit:
            back.initiator.sq.post(credit.request)
            back.expect_received(credit)
        pair.initiator.sq.post(*(transfer.request for transfer in transfers))

        pair.expect_delivered(*transfers)
        if credit:
            back.expect_sent(credit)
        pair.recycle()


@rule("recv.ready-on-return", rq=RQS, ahead=(1, 3))
def test_posted_behind_waiting_receives(rig: Rig, ahead: int) -> None:
    pair = rig.connect(rnr_retry=0, recv_depth=4)
    show_that_lateness_is_fatal(rig)
    for _ in range(laps(pair, pair.target.info.recv_depth) // 2):
        transfers = [pair.prepare()._replace(receive=None) for _ in range(ahead + 1)]
        inbox = Inbox(pair, ahead)
        inbox.add(1)
        pair.post(*transfers)
        pair.expect_sent(*transfers)
        expect_in_order([each.message for each in transfers], inbox.take(len(transfers)))
        pair.recycle()


@rule("recv.ready-on-return", rq=RQS)
def test_last_free_slot(rig: Rig) -> None:
    pair = rig.connect(rnr_retry=0, recv_depth=5)
    show_that_lateness_is_fatal(rig)
    depth = pair.target.info.recv_depth
    for _ in range(3):
        inbox = Inbox(pair, depth - 1)
        inbox.add(1)
        for _ in range(depth):
            transfer = pair.prepare()
            pair.initiator.sq.post(transfer.request)
            pair.expect_sent(transfer)
            expect_in_order([transfer.message], inbox.take(1))
        pair.settle()  # moves the next round on by one slot


@rule("recv.posted-early", qp=QPS, op=RECEIVED, rq=RQS, early=("one", "full"))
def test_posted_before_connecting(rig: Rig, op: Op, early: str) -> None:
    pair = rig.unconnected(rnr_retry=0, recv_depth=6, send_depth=40)
    rig.initialise(pair)
    count = 1 if early == "one" else min(pair.target.info.recv_depth, 32)
    transfers = [pair.prepare(op) for _ in range(count)]

    pair.post_receives(*transfers)
    rig.link(pair)
    if early == "one":  # a later receive must not go first, or stand in for a lost one
        transfers.append(pair.prepare(op))
        pair.post_receives(transfers[-1])

    pair.initiator.sq.post(*(transfer.request for transfer in transfers))
    pair.expect_delivered(*transfers)


@rule("recv.posted-early", qp=("rc", "ud"), op=SENDS)
def test_srq_filled_while_the_qp_is_in_reset(rig: Rig, op: Op) -> None:
    pair = rig.unconnected(rnr_retry=0, rq="srq")
    transfers = [pair.prepare(op) for _ in range(3)]

    pair.post_receives(*transfers)
    rig.initialise(pair)
    rig.link(pair)

    pair.initiator.sq.post(*(transfer.request for transfer in transfers))
    pair.expect_delivered(*transfers)


@rule("recv.none-posted", qp=("rc", "uc"))
def test_message_without_a_receive(rig: Rig, qp: str) -> None:
    if qp == "rc" and rig.is_ib:
        raise Unsupported("RC on InfiniBand and RoCE retries instead: see recv.rnr-retry.")
    rig.observe(fate_without_a_receive(rig.connect()))


@rule("recv.before-ready", qp=QPS)
def test_posting_in_reset(rig: Rig) -> None:
    pair = rig.unconnected(rnr_retry=0)
    early, later = pair.receive(pair.header + USUAL_SIZE), pair.prepare()
    if pair.target.rq.try_post(early).code:
        return rig.observe("refused")
    rig.initialise(pair)
    rig.link(pair)
    pair.post(later)
    seen = pair.target.recv_cq.wait(1, pair.arrival_time)
    if not seen:
        raise Missed("No message arrived.")
    used = seen[0].wr_id == early.wr_id and not seen[0].status
    rig.observe("accepted and used" if used else "accepted and forgotten")


@rule("recv.before-ready", qp=QPS)
def test_message_that_arrives_in_init(rig: Rig) -> None:
    if rig.is_iwarp:
        raise Unsupported("On iWARP nothing can be sent before both ends are ready.")
    pair = rig.unconnected()
    rig.initialise(pair)
    transfer = pair.prepare()
    rig.make_ready(pair, pair.initiator, pair.target)

    pair.post(transfer)
    early = pair.target.recv_cq.wait(1, rig.settle_time)
    rig.make_ready(pair, pair.target, pair.initiator)

    if early:
        return rig.observe("received in INIT")
    late = pair.target.recv_cq.wait(1, rig.short_timeout if pair.reliable else 10 * rig.settle_time)
    rig.observe("received once the QP was ready" if late else "dropped")


@rule("recv.posted-early", qp=QPS, api=APIS)
def test_posted_in_init_after_a_reset(rig: Rig) -> None:
    """The QPs have been used, and a receive from that time was still pending."""
    if not rig.is_ib:
        raise Unsupported("Only InfiniBand and RoCE connect a QP a second time.")
    pair = rig.connect(rnr_retry=0, send_depth=4, recv_depth=4)
    for _ in rig.rounds(3):
        pair.deliver(*(pair.prepare() for _ in range(3)))
        pair.post_receives(pair.prepare())
        for end in pair.initiator, pair.target:
            end.state.move_to(State.RESET)
        rig.initialise(pair)
        transfers = [pair.prepare() for _ in range(2)]

        pair.post_receives(*transfers)
        rig.link(pair)

        pair.initiator.sq.post(*(transfer.request for transfer in transfers))
        pair.expect_delivered(*transfers)
