"""Traffic that shows whether queues still work, for cases that have done something to them."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from conformance.calls.data import FETCHES, OUTBOUND, Op, Outcome, Receive
from conformance.harness import probes
from conformance.harness.pair import USUAL_SIZE, Pair, Transfer, reads_last
from conformance.harness.rig import Rig
from conformance.suites.sizes import claimed_ops

# Around the 32 and 64 bytes that some adapters carry in a completion.
SHORT_SIZES = (1, 8, 31, 32, 33, 63, 64, 65, 200)
VARIED: dict[str, Any] = {"send_depth": 7, "recv_depth": 8, "send_sge": 5, "recv_sge": 3}


def mixed_traffic(pair: Pair, batches: int) -> None:
    """Every opcode, inline or gathered, in lists of up to six."""
    random, ops = pair.rig.random, claimed_ops(pair)

    def request(size: int) -> Transfer:
        op = random.choice(ops)
        scatter = random.randint(1, min(pair.target.info.recv_sge, 3))
        if op in OUTBOUND and size <= pair.initiator.info.inline and random.random() < 0.5:
            return pair.prepare(op, size, scatter=scatter, inline=True)
        # Unequal entries under ibv_wr_* have cases of their own.
        entries = random.randint(1, min(pair.gather_limit(op), size, 5))
        even = [size // entries] * entries if pair.spec.api == "wr" else entries
        return pair.prepare(op, size, gather=1 if pair.spec.rq == "srq" else even, scatter=scatter)

    def batch(size: int) -> list[Transfer]:
        return reads_last(request(size) for _ in range(random.randint(1, 6)))

    pair.stream(batch(SHORT_SIZES[number % len(SHORT_SIZES)]) for number in range(batches))


def short_fetches(pair: Pair, batches: int) -> None:
    """Results that fit into a completion, with lists that end at every place of the ring."""
    random, ops = pair.rig.random, [op for op in claimed_ops(pair) if op in FETCHES]

    def fetch(op: Op, size: int) -> Transfer:
        entries = random.randint(1, min(pair.gather_limit(op), size))
        return pair.prepare(op, gather=[size // entries] * entries)

    pair.stream(
        [fetch(op, SHORT_SIZES[number % len(SHORT_SIZES)]) for op in (*ops, Op.READ, Op.READ)]
        for number in range(batches)
    )


def send_ahead_of_the_receive(pair: Pair) -> None:
    """Where a SEND waits for a receive, it shows that an empty queue has none left over."""
    if pair.reliable and pair.rig.is_ib and probes.pauses_between_retries(pair.rig):
        early = pair.prepare()
        pair.initiator.sq.post(early.request)
        pair.rig.sleep(pair.rig.settle_time)
        pair.post_receives(early)
        pair.expect_delivered(early)


def connect_to_fill(rig: Rig, queue: str, **requested: Any) -> Pair:
    """A pair whose other queues have room for this one, "send" or "recv", three times over."""
    trial = rig.unconnected(**requested)
    granted = trial.initiator.info.send_depth if queue == "send" else trial.target.info.recv_depth
    rig.discard(trial)
    room = 3 * granted + 8
    other = "recv_depth" if queue == "send" else "send_depth"
    return rig.connect(**{**requested, other: room, "cq_size": room})


def fill_send_queue(pair: Pair, entries: int = 1, beyond: bool = False) -> None:
    """With `beyond`, it goes on posting until that is refused."""
    depth = pair.initiator.info.send_depth

    def prepare() -> Transfer:
        return pair.prepare(gather=[USUAL_SIZE // entries + 1] * entries)

    transfers = [prepare() for _ in range(depth)]
    extra = [prepare() for _ in range((depth + 3) * beyond)]
    pair.post_receives(*transfers, *extra)
    pair.initiator.sq.post(*(each.request for each in transfers))
    accepted = _until_refused(extra, lambda each: pair.initiator.sq.try_post(each.request))
    pair.expect_delivered(*transfers, *extra[:accepted])
    for start in range(accepted, len(extra), depth):  # to use up their receives
        rest = extra[start : start + depth]
        pair.initiator.sq.post(*(each.request for each in rest))
        pair.expect_delivered(*rest)
    pair.recycle()


def fill_receive_queue(pair: Pair, entries: int = 1, beyond: bool = False) -> None:
    """The same. One receive more would not do: a ring can be larger than what was granted."""
    depth, size = pair.target.info.recv_depth, max(USUAL_SIZE, entries)
    transfers = [pair.prepare(Op.SEND, size, scatter=entries) for _ in range(depth)]
    extra = [pair.prepare(Op.SEND, size, scatter=entries) for _ in range((depth + 3) * beyond)]
    pair.post_receives(*transfers)
    accepted = _until_refused(extra, lambda each: pair.target.rq.try_post(*receives_of(each)))
    transfers += extra[:accepted]
    pair.initiator.sq.post(*(each.request for each in transfers))
    pair.expect_delivered(*transfers)
    pair.recycle()


def receives_of(*transfers: Transfer) -> list[Receive]:
    return [transfer.receive for transfer in transfers if transfer.receive]


def _until_refused(transfers: list[Transfer], post: Callable[[Transfer], Outcome]) -> int:
    return next((n for n, transfer in enumerate(transfers) if post(transfer).code), len(transfers))
