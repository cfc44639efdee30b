"""Requests that are sent more than once take effect once."""

from __future__ import annotations

from conformance.calls.data import ATOMICS, MOST, RECEIVED, Op
from conformance.calls.patterns import inverted
from conformance.harness import probes
from conformance.harness.checks import (
    expect_contents,
)
from conformance.harness.holds import held
from conformance.harness.pair import Pair, Transfer
from conformance.harness.rig import Rig
from conformance.suites.declare import APIS, BOTH, rule
from conformance.suites.lossy import DUPLICATES, require_loss, rounds_until_counted


def write_then_add(pair: Pair) -> list[Transfer]:
    """A WRITE that took effect a second time would undo the add behind it."""
    write = pair.prepare(Op.WRITE, 8).but(remote=pair.target.memory.buffer(8))
    written = int.from_bytes(write.message, probes.atomic_order(pair.rig).word)
    add = pair.prepare_atomic(Op.ADD, written, 0x0101).but(remote=write.request.remote)
    return [write._replace(sink=(write.request.remote,), message=add.word_after), add]


@rule("visibility.exactly-once", op=ATOMICS, api=APIS, reads=(1, MOST))
def test_atomics_under_loss(rig: Rig, op: Op) -> None:
    """A repeated add changes the word twice; a repeated swap returns its own new value."""
    require_loss(rig)
    pair = rig.connect()
    for _ in rounds_until_counted(pair, DUPLICATES):
        pair.deliver(*(pair.prepare(op) for _ in range(12)))


@rule("visibility.exactly-once", op=RECEIVED, size=(8, 5000))
def test_messages_under_loss(rig: Rig, op: Op, size: int) -> None:
    """A repeated message takes the next one's receive, or lands in a buffer that was given back."""
    require_loss(rig)
    pair = rig.connect()
    for _ in rounds_until_counted(pair, DUPLICATES):
        transfers = [pair.prepare(op, size) for _ in range(6)]
        pair.post(*transfers)
        for transfer in transfers:
            pair.expect_received(transfer)
            pair.target.memory.invert(transfer.sink)
        pair.expect_sent(*transfers)
        pair.settle()
        for transfer in transfers:
            seen = pair.target.memory.read(transfer.sink)
            expect_contents("a buffer that had been given back", inverted(transfer.message), seen)
    pair.expect_idle()


@rule("visibility.exactly-once", api=APIS)
def test_writes_under_loss(rig: Rig) -> None:
    require_loss(rig)
    pair = rig.connect()
    for _ in rounds_until_counted(pair, DUPLICATES):
        pair.deliver(*(transfer for _ in range(6) for transfer in write_then_add(pair)))


@rule("visibility.exactly-once", api=APIS, with_atomics=BOTH)
def test_sent_again_behind_a_refused_send(rig: Rig, with_atomics: bool) -> None:
    pair = rig.connect(hold="again")
    transfers = [pair.prepare(op, 3000) for op in (Op.WRITE, *RECEIVED, Op.READ)]
    if with_atomics:
        transfers += [*write_then_add(pair), pair.prepare(Op.SWAP), pair.prepare(Op.ADD)]

    with held(pair):
        pair.post(*transfers)

    pair.expect_delivered(*transfers)
    pair.expect_idle()
