"""Memory is checked the moment that its signal shows."""

from __future__ import annotations

import pytest

from conformance.calls.data import ATOMICS, FETCHES, WRITES, Op
from conformance.harness.rig import Rig
from conformance.outcome import Unsupported
from conformance.race import driver, races, sizes
from conformance.race.faults import Unseen
from conformance.race.layout import WHOLE_MESSAGE, Watch
from conformance.race.sweep import Sweep
from conformance.suites.declare import APIS, BOTH, CQS, rule

POLLED = "the completion appeared between two polls in a row"
SPUN = "the memory changed between two looks in a row"
MISSING = "the last byte was still missing one look earlier"


@rule(
    "visibility.write-before-signal",
    op=(Op.WRITE_IMM, Op.SEND, *ATOMICS),
    api=APIS,
    relaxed=BOTH,
    where=lambda row: row["api"] == "post" or not row["relaxed"],
)
@pytest.mark.rdma_exclusive
def test_write_checked_the_moment_it_is_signalled(rig: Rig, op: Op) -> None:
    pair = races.connect(rig)
    requests = {"op": op} if op is Op.WRITE_IMM else {"op": Op.WRITE, "signal": op}
    watch = Watch.MEMORY if op in ATOMICS else Watch.RECEIVE
    race = races.race("arrival", pair, sizes.mixed(pair, long=True), watch=watch, **requests)

    sweep = Sweep(rig, weight=0.7 if op in ATOMICS else 1)
    sweep.from_zero(race)

    sweep.conclude(SPUN if op in ATOMICS else POLLED, MISSING)


@rule("visibility.atomic-before-signal", op=ATOMICS, api=APIS)
@pytest.mark.rdma_exclusive
def test_word_checked_the_moment_a_send_is_polled(rig: Rig, op: Op) -> None:
    race = races.race(
        "arrival", races.connect(rig), [8], op=op, signal=Op.SEND, watch=Watch.RECEIVE
    )

    sweep = Sweep(rig)
    sweep.from_zero(race)

    sweep.conclude(POLLED, "the word was still unchanged one poll earlier")


@rule("visibility.result-before-completion", op=FETCHES, api=APIS, cq=CQS, relaxed=BOTH)
@pytest.mark.rdma_exclusive
def test_result_checked_the_moment_it_is_polled(rig: Rig, op: Op) -> None:
    pair = races.connect(rig, local=False)
    lengths = sizes.mixed(pair, long=True) if op is Op.READ else [8]

    sweep = Sweep(rig, weight=1 if op is Op.READ else 0.7)
    sweep.from_zero(races.race("arrival", pair, lengths, op=op, watch=Watch.SEND))

    sweep.conclude(POLLED, MISSING)


@rule("visibility.result-before-completion", cq=("classic", "extended"))
@pytest.mark.rdma_exclusive
def test_long_stream_of_results(rig: Rig) -> None:
    sweep = Sweep(rig)
    sweep.steadily(races.rounds(races.connect(rig), ops=FETCHES))
    sweep.conclude("a result in a stream was checked straight after the poll that returned it")


@rule("visibility.write-before-signal")
@pytest.mark.rdma_exclusive
def test_long_stream_of_writes_and_signals(rig: Rig) -> None:
    sweep = Sweep(rig)
    sweep.steadily(races.rounds(races.connect(rig), ops=(*WRITES, Op.SEND)))
    sweep.conclude("a request in a stream was checked straight after the poll that covered it")


@rule("visibility.spin", op=ATOMICS)
@pytest.mark.rdma_exclusive
def test_cpu_spins_on_the_word(rig: Rig, op: Op) -> None:
    race = races.race("arrival", races.connect(rig), [8], op=op, watch=Watch.MEMORY, tolerant=True)

    sweep = Sweep(rig, weight=0.5, least_hits=100)
    try:
        sweep.steadily(race)
    except Unseen:
        rig.observe("not always seen")
        return

    sweep.conclude(SPUN)
    answer = "seen, sometimes torn" if sweep.totals["violations"] else "seen, never torn"
    rig.observe(answer, mean_wait_ns=sweep.totals["waited"] // sweep.totals["trials"])


@rule("visibility.last-byte", signal=("last-byte", "flag"), relaxed=BOTH)
@pytest.mark.rdma_exclusive
def test_cpu_spins_on_a_write(rig: Rig, signal: str) -> None:
    pair = races.connect(rig)
    flag = {"signal": Op.WRITE} if signal == "flag" else {}
    lengths = sizes.above_a_completion(pair)
    race = races.race(
        "arrival", pair, lengths, op=Op.WRITE, watch=Watch.MEMORY, tolerant=True, **flag
    )

    sweep = Sweep(rig, weight=0.7, least_hits=100)
    try:
        sweep.steadily(race)
    except Unseen:
        rig.observe("not always seen")
        return

    sweep.conclude(SPUN)
    rig.observe("seen before the rest" if sweep.totals["violations"] else "never seen early")


@rule("visibility.read-after-write", api=APIS, relaxed=BOTH)
@pytest.mark.rdma_exclusive
def test_long_run_of_writes_read_back(rig: Rig) -> None:
    pair = races.connect(rig, local=False)
    race = races.race("readback", pair, sizes.mixed(pair), op=Op.READ)
    race.threads = (1,)

    sweep = Sweep(rig, weight=4)
    sweep.steadily(race)

    sweep.conclude("a READ directly followed the WRITE in one list")


@rule("visibility.claimed-order", op=(Op.WRITE, Op.SEND, Op.READ))
@pytest.mark.rdma_exclusive
def test_bytes_land_in_the_claimed_order(rig: Rig, op: Op) -> None:
    pair = races.connect(rig, local=op is not Op.READ)
    claim = (pair.initiator if op is Op.READ else pair.target).placement_order(op)
    if not claim & 0b11:
        raise Unsupported(
            f"The device claims no order of placement for {op.name}.", "data-in-order"
        )
    rig.record.binding = True
    block = WHOLE_MESSAGE if claim & 1 else 128
    lengths = sizes.above_a_completion(pair)

    sweep = Sweep(rig, weight=2)
    sweep.steadily(races.race("arrival", pair, lengths, op=op, watch=Watch.MEMORY, block=block))

    sweep.conclude(SPUN)


@rule("visibility.atomic-write")
@pytest.mark.rdma_exclusive
def test_atomic_write_is_never_torn(rig: Rig) -> None:
    pair = races.connect(rig, api="wr", newer_ops=(Op.ATOMIC_WRITE,))
    if not driver.require_engine().race_has_atomic_write():
        raise Unsupported("The installed libibverbs headers have no ibv_wr_atomic_write.")
    rig.record.binding = True

    sweep = Sweep(rig, weight=1.5)
    sweep.steadily(races.race("arrival", pair, [8], op=Op.ATOMIC_WRITE, watch=Watch.MEMORY))

    sweep.conclude(SPUN)
