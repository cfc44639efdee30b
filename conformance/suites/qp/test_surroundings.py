"""The same traffic in a process whose heap, or whose environment, is not the usual one."""

from __future__ import annotations

from typing import Any

from conformance.calls.data import Op
from conformance.harness.rig import Rig
from conformance.outcome import Unsupported
from conformance.setting import MODES
from conformance.suites.backlog import Backlog
from conformance.suites.declare import APIS, POLLING, QPS, RQS, rule
from conformance.suites.workloads import (
    VARIED,
    mixed_traffic,
    send_ahead_of_the_receive,
    short_fetches,
)


@rule("qp.used-heap", heap=("ones", "counting"), qp=QPS, api=APIS, cq=POLLING, rq=RQS)
def test_every_slot(rig: Rig) -> None:
    """A word that counts has, in some slot of 256, any small value that means something."""
    pair = rig.connect(send_depth=64, recv_depth=64, inline=128, events=True)
    for _ in range(5):  # a ring can have four slots for each request
        bulk = pair.prepare(Op.SEND, 8)
        pair.deliver(*[bulk] * len(rig.rounds(60)))
    mixed_traffic(pair, 4)
    send_ahead_of_the_receive(pair)


def in_mode(rig: Rig, mode: str) -> dict[str, Any]:
    if mode not in rig.setting.modes:
        raise Unsupported(f"The provider's file declares no mode {mode}.")
    rig.record.binding = True
    return {"environment": tuple(f"{k}={v}".encode() for k, v in rig.setting.modes[mode].items())}


@rule("qp.library-modes", mode=MODES, qp=("rc", "ud"), api=APIS, cq=POLLING, rq=RQS)
def test_mixed_traffic(rig: Rig, mode: str) -> None:
    mixed_traffic(rig.connect(**in_mode(rig, mode), **VARIED, inline=200), rig.count(9, 27))


@rule("qp.library-modes", mode=MODES, cq=POLLING)
def test_short_fetches(rig: Rig, mode: str) -> None:
    short_fetches(rig.connect(**in_mode(rig, mode), **VARIED, signal_all=True), rig.count(9, 18))


@rule("qp.library-modes", mode=MODES)
def test_entries_that_are_moved(rig: Rig, mode: str) -> None:
    backlog = Backlog(rig, "recv", 15, pairs=2, **in_mode(rig, mode))
    backlog.fill()
    for pair in backlog.pairs * 3:
        backlog.add(2, pair)
    backlog.let_land()
    backlog.remove(backlog.pairs[1], "destroy")
    backlog.resize(40)
    backlog.fill()
