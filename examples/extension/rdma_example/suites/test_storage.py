"""Cases are written just as the suite's own are."""

from __future__ import annotations

from conformance.calls.data import Op
from conformance.calls.queries import QueryDevice
from conformance.harness.rig import Rig
from conformance.suites.declare import rule
from conformance.suites.device.queries import opened

PAGES = 8


@rule("example-storage.whole-blocks", op=(Op.SEND, Op.WRITE, Op.READ))
def test_each_size(rig: Rig, op: Op) -> None:
    pair = rig.connect()
    pair.stream([pair.prepare(op, size)] for size in (512, 520, 4096, 4104))


@rule("example-storage.wide-gather")
def test_eight_entries(rig: Rig) -> None:
    with opened(rig) as context:
        context.ask(QueryDevice).expect("device.max_sge", PAGES, ">=")


# A further case of one of the suite's rules. Its id is post.gather/example-block_and_checksum.
@rule("post.gather")
def test_block_and_checksum(rig: Rig) -> None:
    pair = rig.connect(send_sge=2)
    pair.stream([pair.prepare(Op.SEND, gather=[size, 8])] for size in (512, 4096))
