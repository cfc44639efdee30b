"""Traffic through each of many queues on one context."""

from __future__ import annotations

from conformance.harness.checks import expect_some
from conformance.harness.pair import Pair
from conformance.harness.rig import Rig
from conformance.suites.declare import RQS, rule


def send_through_each(rig: Rig, pairs: list[Pair]) -> None:
    """All post before any sends, and unequal numbers, so that state which two share goes wrong."""
    due = {pair: [pair.prepare() for _ in range(1 + n % 3)] for n, pair in enumerate(pairs)}
    for pair, transfers in due.items():
        pair.post_receives(*transfers)
        pair.target.recv_cq.arm()
    for pair, transfers in due.items():
        pair.initiator.sq.post(*(each.request for each in transfers))
        pair.expect_sent(*transfers)
        event = pair.target.channel.fetch(rig.timeout)
        expect_some(event, "an event from each CQ", "one gave none", "event.missing")
        pair.expect_received(*transfers)


@rule(
    "post.many-queues",
    rq=RQS,
    pairs=(36, 70),
    quick={"pairs": 36},
    where=lambda row: (row["rq"], row["pairs"]) in (("srq", 36), ("own", 70)),
)
def test_traffic_through_each(rig: Rig, pairs: int) -> None:
    """Libraries keep doorbell records in pages of 64 and more, under bitmaps of 64-bit words."""
    first = rig.connect(send_depth=4, recv_depth=4, one_cq=True, events=True)
    most = min(min(limits.max_qp, limits.max_cq) for limits in rig.limits) // 8

    def more(count: int) -> list[Pair]:
        return [rig.connect(beside=first, share=("channel",)) for _ in range(count)]

    made = more(min(pairs, most))
    send_through_each(rig, made)

    # New ones take the places that the others leave.
    rig.random.shuffle(made)
    for pair in made[len(made) // 3 :]:
        rig.discard(pair)
    send_through_each(rig, [first, *made[: len(made) // 3], *more(len(made) // 3)])


@rule("post.many-queues")
def test_after_many_cqs_have_gone(rig: Rig) -> None:
    """Enough to need a second page of doorbell records, which is then given back."""
    first = rig.connect(events=True, one_cq=True)
    owner = rig.open("spare", rig.here, first.spec, first.initiator)
    for _ in range(min(530, first.initiator.info.limits.max_cq // 4)):
        owner.add_spare_cq()
    (last := rig.connect(beside=first)).settle()
    rig.discard(last)
    rig.close(owner)
    send_through_each(rig, [first, rig.connect(beside=first)])
