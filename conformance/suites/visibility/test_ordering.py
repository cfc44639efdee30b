"""What a completion, or a later request, says about earlier ones."""

from __future__ import annotations

from conformance.calls.data import ATOMICS, FETCHES, MOST, SEND_SIGNALED, SENDS, WRITES, Op
from conformance.harness import probes
from conformance.harness.checks import (
    expect_completions,
    expect_contents,
    expect_some,
)
from conformance.harness.pair import Pair, Transfer
from conformance.harness.rig import Rig
from conformance.suites.declare import APIS, BOTH, CQS, rule
from conformance.suites.sizes import edge_sizes, entries, sized


def write_sizes(pair: Pair) -> list[int]:
    return [1, 64, pair.mtu + 1, 20_000, 70_001][: pair.rig.count(4, 5)] * pair.rig.count(1, 2)


def post(pair: Pair, transfers: list[Transfer], listed: bool) -> None:
    for batch in [transfers] if listed else [[transfer] for transfer in transfers]:
        pair.post(*batch)


@rule("visibility.write-before-signal", op=(Op.WRITE_IMM,), api=APIS, cq=CQS, relaxed=BOTH)
def test_own_immediate(rig: Rig) -> None:
    pair = rig.connect()
    for size in edge_sizes(pair):
        write = pair.prepare(Op.WRITE_IMM, size)
        pair.post(write)
        pair.expect_received(write)
        pair.expect_sent(write)
        pair.recycle()


@rule(
    "visibility.write-before-signal",
    op=SENDS,
    api=APIS,
    relaxed=BOTH,
    signal=("ordinary", "inline", "empty"),
    writes=(1, 4),
    listed=BOTH,
)
def test_later_send(rig: Rig, op: Op, signal: str, writes: int, listed: bool) -> None:
    pair = rig.connect(inline=16)
    length = min(pair.inline_limit, 8) if signal == "inline" else 8 * (signal == "ordinary")
    for size in write_sizes(pair):
        data = [pair.prepare(Op.WRITE, size, flags=0) for _ in range(writes)]
        send = pair.prepare(op, length, inline=signal == "inline")
        post(pair, [*data, send], listed)

        sinks = [write.sink for write in data]
        seen, contents = pair.target.recv_cq.wait_and_read(1, rig.timeout, sinks)

        expect_completions("receive", seen, [send.receive_id], pair.target.info.qp_num)
        for write, content in zip(data, contents):
            expect_contents("the written range when the SEND completed", write.message, content)
        pair.expect_sent(send)
        pair.recycle()


@rule("visibility.write-before-signal", op=ATOMICS, api=APIS, relaxed=BOTH, listed=BOTH)
def test_later_atomic(rig: Rig, op: Op, listed: bool) -> None:
    pair = rig.connect()
    for size in write_sizes(pair):
        write, atomic = pair.prepare(Op.WRITE, size, flags=0), pair.prepare(op)
        word = atomic.request.remote
        before = pair.target.memory.read([word]).data
        post(pair, [write, atomic], listed)

        changed, seen = pair.target.memory.read_on_change(word, before, write.sink, rig.timeout)

        expect_some(changed, "the atomic to change its word", "it never did", "atomic.unseen")
        expect_contents("the written range when the atomic took effect", write.message, seen)
        pair.expect_sent(atomic)
        pair.recycle()


@rule(
    "visibility.atomic-before-signal",
    op=ATOMICS,
    api=APIS,
    relaxed=BOTH,
    atomics=(1, 5),
    listed=BOTH,
)
def test_later_send_shows_the_atomic(rig: Rig, op: Op, atomics: int, listed: bool) -> None:
    pair = rig.connect()
    for _ in range(rig.count(6, 20)):
        changes, send = [pair.prepare(op, flags=0) for _ in range(atomics)], pair.prepare(size=8)
        post(pair, [*changes, send], listed)

        words = [[atomic.request.remote] for atomic in changes]
        seen, contents = pair.target.recv_cq.wait_and_read(1, rig.timeout, words)

        expect_completions("receive", seen, [send.receive_id], pair.target.info.qp_num)
        for atomic, content in zip(changes, contents):
            expect_contents("the word when the SEND completed", atomic.word_after, content)
        pair.expect_sent(send)
        pair.recycle()


@rule(
    "visibility.result-before-completion",
    op=FETCHES,
    api=APIS,
    cq=CQS,
    relaxed=BOTH,
    signal_all=BOTH,
)
def test_result_is_there_when_polled(rig: Rig, op: Op, signal_all: bool) -> None:
    pair = rig.connect(send_sge=3)
    most = min(3, pair.gather_limit(op)) if pair.spec.api == "post" else 1
    for size in edge_sizes(pair):
        flags = 0 if signal_all else SEND_SIGNALED
        fetch = pair.prepare(op, size, gather=1 + size % most, flags=flags)
        pair.post(fetch)

        seen, (result,) = pair.initiator.send_cq.wait_and_read(1, rig.timeout, [fetch.sink])

        expect_completions("send", seen, [fetch.request.wr_id], pair.initiator.info.qp_num)
        expect_contents(f"the result of {op.name} at its completion", fetch.message, result)
        pair.recycle()


@rule(
    "visibility.result-before-completion",
    op=(Op.READ,),
    cq=CQS,
    reads=(1, 2, MOST),
    gather=("one", "most"),
)
def test_more_reads_than_may_be_outstanding(rig: Rig, gather: str) -> None:
    pair = rig.connect(send_depth=40, send_sge=entries(gather, 8))
    count = entries(gather, pair.gather_limit(Op.READ))
    sizes = [rig.random.choice((9, 100, 2 * pair.mtu + 1)) for _ in range(rig.count(20, 40))]
    reads = [pair.prepare(Op.READ, size, gather=count) for size in sizes]
    pair.post(*reads)
    for read in reads:
        seen, (result,) = pair.initiator.send_cq.wait_and_read(1, rig.timeout, [read.sink])
        expect_completions("send", seen, [read.request.wr_id], pair.initiator.info.qp_num)
        expect_contents("the result of a READ at its completion", read.message, result)


@rule(
    "visibility.read-after-write",
    op=WRITES,
    api=APIS,
    size=("small", "packet", "packets"),
    part=("whole", "tail"),
    inline=(0, 32),
    listed=BOTH,
    where=lambda row: row["size"] == "small" or not row["inline"],
)
def test_read_sees_the_write(
    rig: Rig, op: Op, size: str, part: str, inline: int, listed: bool
) -> None:
    pair = rig.connect()
    length = min(sized(pair, size), pair.inline_limit) if inline else sized(pair, size)
    skip = max(0, length - 72) if part == "tail" else 0
    for _ in range(rig.count(4, 12)):
        write = pair.prepare(op, length, inline=bool(inline), flags=0)
        read = pair.prepare(Op.READ, length - skip)._replace(message=write.message[skip:])
        read = read.but(remote=write.request.remote.part(skip, length - skip))
        post(pair, [write, read], listed)
        pair.expect_sent(read)
        pair.expect_placed(read)
        pair.expect_received(write)
        pair.recycle()


@rule("visibility.read-after-write", api=APIS, listed=BOTH)
def test_read_is_not_answered_from_an_earlier_one(rig: Rig, listed: bool) -> None:
    pair = rig.connect()
    first = pair.prepare(Op.READ)
    pair.deliver(first)
    for _ in range(rig.count(6, 20)):
        write = pair.prepare(Op.WRITE, flags=0).but(remote=first.request.remote)
        read = pair.prepare(Op.READ).but(remote=first.request.remote)
        post(pair, [write, read], listed)
        pair.expect_sent(read)
        pair.expect_placed(read._replace(message=write.message))


@rule(
    "visibility.read-after-write", op=ATOMICS, api=APIS, relaxed=BOTH, size=(8, 6000), listed=BOTH
)
def test_atomic_sees_the_write(rig: Rig, op: Op, size: int, listed: bool) -> None:
    pair = rig.connect()
    order = probes.atomic_order(rig)
    for _ in range(rig.count(4, 12)):
        write = pair.prepare(Op.WRITE, size, flags=0).but(remote=pair.target.memory.buffer(size))
        written = int.from_bytes(write.message[-8:], order.word)
        atomic = pair.prepare_atomic(op, written, written, 7)
        atomic = atomic.but(remote=write.request.remote.part(size - 8, 8))
        post(pair, [write, atomic], listed)
        pair.expect_delivered(atomic)
        pair.recycle()


@rule("visibility.at-initiator-completion", qp=("rc", "uc"), size=(100, 70_000))
def test_target_memory_when_the_writer_completes(rig: Rig, size: int) -> None:
    pair = rig.connect()
    trials, late = len(rig.rounds(8, 30)), 0
    for _ in range(trials):
        write = pair.prepare(Op.WRITE, size)
        pair.post(write)
        pair.expect_sent(write)
        late += pair.target.memory.read(write.sink).data != write.message
        pair.settle()
        pair.expect_placed(write)  # one that was lost was not late
        pair.recycle()
    answer = "not always there" if late else "there in every trial"
    rig.observe(answer, trials=trials, not_yet_there=late)
