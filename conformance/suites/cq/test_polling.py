"""Every completion is polled exactly once."""

from __future__ import annotations

import pytest

from conformance.calls.conditions import Compare
from conformance.calls.data import Completion, Op
from conformance.harness.checks import (
    expect,
    expect_completions,
    expect_equal,
    expect_field,
    expect_none,
    expect_some,
    expect_that,
)
from conformance.harness.pair import Pair, Transfer
from conformance.harness.rig import Rig
from conformance.outcome import Violation
from conformance.suites.cq.watch import SIDES
from conformance.suites.declare import BOTH, CQS, rule
from conformance.suites.sizes import laps, resize


class Queue:
    """A small CQ at one end of a pair, and the completions that are due from it."""

    def __init__(self, rig: Rig, side: str, size: int, room: int = 1, events: bool = False) -> None:
        """The work queues get `room` times the CQ's granted size."""
        self._side, depth = side, 64
        while True:
            sizes = {"send": (size, 4 * depth), "recv": (4 * depth, size)}[side]
            self.pair = pair = rig.connect(
                send_depth=depth,
                recv_depth=depth,
                cq_size=sizes[0],
                at_target={"cq_size": sizes[1]},
                events=events,
            )
            self.owner = pair.target if side == "recv" else pair.initiator
            self.cq = self.owner.recv_cq if side == "recv" else self.owner.send_cq
            if depth >= room * self.cq.size() + 8:
                break
            depth = room * self.cq.size() + 8
            rig.discard(pair)
        self.due: list[int] = []
        self._lengths: dict[int, int] = {}

    def add(self, count: int) -> None:
        """Causes completions, and gives them time to land."""
        pair = self.pair
        for start in range(0, count, 16):
            transfers = [pair.prepare(Op.SEND, 8 + n) for n in range(min(16, count - start))]
            pair.post(*transfers)
            if self._side == "recv":
                pair.expect_sent(*transfers)
            else:
                pair.expect_received(*transfers)
            for each in transfers:
                self.due.append(self.wr_id_of(each))
                if self._side == "recv":
                    self._lengths[self.due[-1]] = len(each.message)
        pair.rig.sleep(pair.rig.settle_time / 3)

    def wr_id_of(self, transfer: Transfer) -> int:
        return transfer.receive_id if self._side == "recv" else transfer.request.wr_id

    def take(self, count: int, batch: int = 64) -> None:
        seen: list[Completion] = []
        while len(seen) < count:
            wanted = min(batch, count - len(seen))
            more = self.cq.poll(wanted) or self.cq.wait(1, self.pair.rig.timeout)
            if not more:
                break
            seen += more
        due, self.due = self.due[:count], self.due[count:]
        expect_completions(self._side, seen, due, self.owner.info.qp_num)
        for each in seen:
            length = self._lengths.pop(each.wr_id, each.byte_len)
            expect_field("a receive's byte_len", each, "byte_len", length, "receive.byte_len")

    def expect_empty(self, batch: int = 64) -> None:
        self.take(len(self.due), batch)
        stray = self.cq.poll(batch)
        expect_none(stray, "the CQ to be empty", f"it gave {stray}", "completion.stray")


@rule("cq.poll-once", cq=CQS, side=SIDES, batch=(1, 2, 3, 7, 16, 33))
def test_batches_across_laps(rig: Rig, side: str, batch: int) -> None:
    queue = Queue(rig, side, 7 if batch < 16 else 40)
    size, added = queue.cq.size(), 0
    while added < min(laps(queue.pair, size), 3 * size + 60):
        count = rig.random.randint(1, size - len(queue.due))
        queue.add(count)
        added += count
        queue.take(rig.random.randint(1, len(queue.due)), batch)
    queue.expect_empty(batch)


@rule("cq.poll-once", cq=CQS, side=SIDES, asked=(1, 4, 15, 16))
def test_full_to_the_granted_size(rig: Rig, side: str, asked: int) -> None:
    queue = Queue(rig, side, asked)
    size = queue.cq.size()
    words = f"room for the {asked} entries asked for", f"{size} were granted", "cq.size"
    expect_that(size, Compare("value", ">=", asked), *words)
    for _ in range(3):
        queue.add(size)
        queue.expect_empty()
        queue.add(1)  # so that the next round starts at another slot
        queue.expect_empty()


@rule("cq.poll-once", cq=CQS[1:], side=SIDES)
def test_asking_for_more_or_none(rig: Rig, cq: str, side: str) -> None:
    queue = Queue(rig, side, 7)
    for count in 1, 2, 3, 5, 6, 4:
        queue.add(count)
        queue.cq.style = "batch"
        none = queue.cq.poll(0)
        expect_none(none, "the result of polling for no entry to be []", f"it was {none}")
        queue.cq.style = cq if count % 2 else "batch"
        seen = queue.cq.poll(count + 5)
        expect_completions(side, list(seen), queue.due[: len(seen)], queue.owner.info.qp_num)
        del queue.due[: len(seen)]
        queue.expect_empty()


@rule(
    "cq.poll-once",
    cq=CQS,
    side=SIDES,
    change=("grow", "shrink"),
    pending=("none", "some", "most"),
    wrapped=BOTH,
)
def test_resize(rig: Rig, side: str, change: str, pending: str, wrapped: bool) -> None:
    queue = Queue(rig, side, 7 if change == "grow" else 31, room=3)
    size = queue.cq.size()
    wanted = 2 * size + 1 if change == "grow" else size // 2
    for _ in range(3 * wrapped):  # to just before the end of the ring
        queue.add((2 * size - 1) // 3)
        queue.expect_empty()
    queue.add({"none": 0, "some": 3, "most": min(size, wanted)}[pending])

    resize(queue.cq, wanted)

    size = queue.cq.size()
    words = f"room for {wanted} entries", f"it has {size}", "cq.size"
    expect_that(size, Compare("value", ">=", wanted), *words)
    queue.add(wanted - len(queue.due))
    queue.expect_empty()
    queue.add(wanted)
    queue.expect_empty()


def busy_pairs(rig: Rig) -> tuple[list[Pair], dict[int, list[int]]]:
    """Three pairs whose targets share one CQ for everything, and the wr_ids due from each QP."""
    first = rig.connect(one_cq=True, cq_size=128)
    pairs = [first, *(rig.connect(beside=first, share=("cq",)) for _ in range(2))]
    due: dict[int, list[int]] = {pair.target.info.qp_num: [] for pair in pairs}
    for pair in pairs * 2 + rig.random.choices(pairs, k=9):
        transfer = pair.prepare()
        pair.post(transfer)
        pair.expect_sent(transfer)
        due[pair.target.info.qp_num].append(transfer.receive_id)
    rig.sleep(rig.settle_time)
    return pairs, due


@rule("cq.poll-once", cq=CQS, destroyed=(None, 0, 1, 2))
def test_qps_that_share_a_cq(rig: Rig, destroyed: int | None) -> None:
    """A destroyed QP's entries may go with it. Those of the others stay."""
    pairs, due = busy_pairs(rig)
    gone = None if destroyed is None else pairs[destroyed].target.info.qp_num
    if destroyed is not None:
        pairs[destroyed].target.destroy_qp()
        del due[pairs[destroyed].target.info.qp_num]

    cq, seen = pairs[0].target.recv_cq, list[Completion]()
    while (missing := sum(map(len, due.values())) - len(seen)) > 0:
        more = cq.wait(missing, rig.short_timeout)
        seen += [each for each in more if each.qp_num != gone]
        if not more:
            break
    seen += [each for each in cq.poll() if each.qp_num != gone]

    for qp_num, wr_ids in due.items():
        own = [each for each in seen if each.qp_num == qp_num]
        expect_completions("receive", own, wr_ids, qp_num)
    expect_equal("the number of completions", sum(map(len, due.values())), len(seen))


@rule("cq.overrun-reported", cq=CQS, side=SIDES, armed=BOTH)
@pytest.mark.rdma_disruptive
def test_overrun(rig: Rig, side: str, armed: bool) -> None:
    queue = Queue(rig, side, 4, room=3, events=armed)
    pair, count = queue.pair, 2 * queue.cq.size() + 5
    transfers = [pair.prepare() for _ in range(count)]
    if armed:
        queue.cq.arm()
    pair.post(*transfers)
    other = pair.initiator.send_cq if side == "recv" else pair.target.recv_cq
    other.wait(count, rig.short_timeout / 4)
    if event := queue.cq.overran(3 * rig.settle_time):
        expect_some(event, "the CQ error event", "there was none", "cq.overrun")
        return rig.control(f"{count} completions met a CQ of {queue.cq.size()} entries.")

    try:
        seen = queue.cq.wait(count, rig.short_timeout)
    except Violation:  # a CQ that has overrun may refuse to be polled
        seen = []
    wr_ids = [queue.wr_id_of(transfer) for transfer in transfers]
    whole = [each.wr_id for each in seen] == wr_ids
    expect(
        whole or queue.cq.overran(rig.short_timeout),
        f"the CQ error event or all {count} completions",
        f"there was no event and {len(seen)} were polled",
        "cq.overrun",
    )
