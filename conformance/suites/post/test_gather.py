"""A request carries exactly its gather list."""

from __future__ import annotations

from conformance.calls.data import (
    FETCHES,
    LOCAL_WRITE,
    MOST,
    OUTBOUND,
    RECEIVED,
    SENDS,
    Buffer,
    Op,
    Receive,
)
from conformance.harness.checks import (
    expect_field,
)
from conformance.harness.holds import held
from conformance.harness.pair import Transfer, reads_last
from conformance.harness.rig import Rig
from conformance.outcome import Unsupported
from conformance.suites.declare import APIS, BOTH, CONNECTED, QPS, RQS, rule
from conformance.suites.sizes import (
    ENTRIES,
    around,
    claimed_ops,
    edge_sizes,
    entries,
    send_laps,
    several,
)

SIZED = (*OUTBOUND, Op.READ)


@rule("post.gather", qp=QPS, op=(*OUTBOUND, *FETCHES), api=APIS)
def test_one_entry(rig: Rig, op: Op) -> None:
    pair = rig.connect()
    pair.stream([pair.prepare(op, size)] for size in edge_sizes(pair))


@rule(
    "post.gather",
    qp=QPS,
    op=SIZED,
    api=APIS,
    gather=ENTRIES,
    # An unreliable WRITE that is cut short cannot be told from one that lost a packet.
    where=lambda row: (row["qp"], row["op"], row["api"]) != ("uc", Op.WRITE, "wr"),
)
def test_uneven_entries(rig: Rig, op: Op, gather: str) -> None:
    pair = rig.connect(send_sge=entries(gather, MOST))
    count = several(gather, pair.gather_limit(op))
    sizes = {count + 1, *(size for size in edge_sizes(pair) if size > count)}
    pair.stream([pair.prepare(op, size, gather=count)] for size in sorted(sizes))


@rule("post.gather", qp=QPS, op=SIZED, api=APIS)
def test_every_number_of_equal_entries(rig: Rig, op: Op) -> None:
    pair = rig.connect(send_sge=MOST)
    most = several("most", pair.gather_limit(op))
    if op is not Op.READ:
        most = min(pair.initiator.info.send_sge, 200)  # the grant can exceed max_sge
    counts = sorted({*range(1, most, rig.count(7, 1 if pair.reliable else 3)), 2, most})
    pair.stream([pair.prepare(op, gather=[3 + count % 2] * count)] for count in counts)


@rule("post.gather", qp=CONNECTED, op=SIZED)
def test_entries_that_end_around_a_packet(rig: Rig, op: Op) -> None:
    pair = rig.connect(send_sge=3)
    count, size = several("three", pair.gather_limit(op)), 3 * pair.mtu + 7
    pair.stream(
        [pair.prepare(op, gather=[first, second, size - first - second][:count])]
        for first in around([pair.mtu], size)
        for second in (1, *around([pair.mtu], size))
    )


@rule("post.gather", op=(Op.SEND, Op.WRITE, Op.READ), api=APIS, psn=(0, 0xFFFF80))
def test_long_message(rig: Rig, op: Op) -> None:
    pair = rig.connect()
    pair.deliver(pair.prepare(op, min(rig.count(300_001, (1 << 20) + 1), pair.largest)))


@rule("post.gather", op=(Op.READ,), cq=("classic", "extended"))
def test_read_completion_has_the_length(rig: Rig) -> None:
    pair = rig.connect()
    for size in 1, 64, 5000, 70_001:
        pair.post(read := pair.prepare(Op.READ, size))
        (seen,) = pair.expect_sent(read)
        expect_field("a READ's byte_len", seen, "byte_len", size, "send.byte_len")


@rule(
    "post.gather",
    qp=QPS,
    api=APIS,
    switching=BOTH,
    listed=(1, 5),
    where=lambda row: row["api"] == "wr" or not row["switching"],
)
def test_mixed_requests_across_laps(rig: Rig, switching: bool, listed: int) -> None:
    """If `switching`, lists and batches take turns on the one QP."""
    pair = rig.connect(send_depth=6, send_sge=4)
    ops = claimed_ops(pair)

    def any_transfer() -> Transfer:
        op, size = rig.random.choice(ops), rig.random.choice((7, 60, 250, min(pair.largest, 2500)))
        count = rig.random.randint(1, min(4, pair.gather_limit(op)))
        # Equal entries, so that a provider that miscounts uneven ones is still tested here.
        return pair.prepare(op, gather=[size // count] * count)

    def batch() -> list[Transfer]:
        if switching:
            pair.initiator.sq.use_api(rig.random.choice(APIS))
        return reads_last([any_transfer() for _ in range(listed)])

    pair.stream(batch() for _ in range((send_laps(pair) + 20) // listed))


@rule(
    "post.descriptor-reusable",
    qp=QPS,
    op=(*OUTBOUND, *FETCHES),
    gather=("one", "three"),
    listed=(1, 3),
)
def test_send_descriptors_wiped_after_the_post(rig: Rig, op: Op, gather: str, listed: int) -> None:
    pair = rig.connect(send_sge=3, hold="later")
    count = entries(gather, pair.gather_limit(op))
    transfers = [pair.prepare(op, gather=count) for _ in range(listed)]

    with held(pair):
        pair.post_receives(*transfers)
        outcome = pair.initiator.sq.try_post(*(transfer.request for transfer in transfers))

    expect_field("the result of ibv_post_send", outcome, "code", 0, "refused.ibv_post_send")
    pair.expect_delivered(*transfers)


@rule("post.descriptor-reusable", qp=QPS, rq=RQS, scatter=("one", "three", "most"), listed=(1, 3))
def test_receive_descriptors_wiped_after_the_post(rig: Rig, scatter: str, listed: int) -> None:
    pair = rig.connect(recv_sge=entries(scatter, MOST))
    count = entries(scatter, pair.target.info.recv_sge)
    transfers = [pair.prepare(scatter=count) for _ in range(listed)]

    outcome = pair.target.rq.try_post(*(each.receive for each in transfers if each.receive))

    expect_field("the result of posting the receives", outcome, "code", 0, "refused.ibv_post_recv")
    rig.control("The descriptors were wiped before any message was sent.")
    pair.initiator.sq.post(*(transfer.request for transfer in transfers))
    pair.expect_delivered(*transfers)


@rule(
    "post.zero-length",
    qp=QPS,
    op=SIZED,
    api=APIS,
    rq=RQS,
    inline=(0, 32),
    where=lambda row: (
        (row["op"] is not Op.READ or not row["inline"])
        and (row["rq"] == "own" or row["op"] in RECEIVED)
    ),
)
def test_empty_between_others(rig: Rig, op: Op, inline: int) -> None:
    """The ring is small, so each empty request takes the slot of one that was not."""
    pair = rig.connect(send_depth=2, recv_depth=2)
    usual = min(pair.inline_limit, 30) if inline else 30
    sizes = [0, *[usual] * 4, *[0] * 4, usual, 0, usual]
    pair.stream([pair.prepare(op, size, inline=bool(inline))] for size in sizes)


@rule(
    "post.zero-length",
    op=(Op.WRITE, Op.WRITE_IMM, Op.READ),
    api=APIS,
    key=("zero", "wrong", "no-right"),
)
def test_empty_request_does_not_check_its_key(rig: Rig, op: Op, key: str) -> None:
    pair = rig.connect()
    region = pair.target.memory.region(64, LOCAL_WRITE)
    remote = {
        "zero": Buffer(0, 0),
        "wrong": Buffer(0xDEAD0000, 0, 0, 0x00ABCDEF),
        "no-right": region,
    }
    for _ in range(2):  # as the connection's first request, and after one with a good key
        pair.deliver(pair.prepare(op, 0).but(remote=remote[key]))
        pair.deliver(pair.prepare(op))
    pair.expect_untouched("the region that the key belongs to", [region])


@rule("post.zero-length", qp=CONNECTED, op=RECEIVED, rq=RQS)
def test_receive_without_entries(rig: Rig, op: Op) -> None:
    pair = rig.connect(recv_depth=2)
    for _ in range(4):
        pair.deliver(pair.prepare(op))
        empty = Receive(rig.new_id(), ())
        transfer = pair.prepare(op, 0 if op in SENDS else 50)._replace(receive=empty)
        if pair.target.rq.try_post(empty).code:
            raise Unsupported("The device refuses a receive that has no entries.")
        pair.initiator.sq.post(transfer.request)
        pair.expect_delivered(transfer)
