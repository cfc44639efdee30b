"""Atomics that contend for one word."""

from __future__ import annotations

import pytest

from conformance.calls.data import ATOMICS, Op
from conformance.harness import probes
from conformance.harness.pair import Pair
from conformance.harness.rig import Rig
from conformance.race import races
from conformance.race.contest import Contest
from conformance.race.sweep import Sweep
from conformance.suites.declare import APIS, rule

MIXES = {"add": (Op.ADD,), "swap": (Op.SWAP,), "both": ATOMICS}
ATOMIC_GLOB = 2


def connections(rig: Rig, count: int, local: bool) -> list[Pair]:
    """Each initiator has a context of its own, and the targets share their memory."""
    probes.atomic_order(rig)
    pairs = [races.connect(rig, local)]
    for _ in range(count - 1):
        pairs.append(rig.unconnected(beside=pairs[0], origin=rig.here))
        rig.initialise(pairs[-1])
        rig.link(pairs[-1])
    return pairs


@rule("visibility.atomic-across-qps", atomics=tuple(MIXES), api=APIS)
@pytest.mark.rdma_exclusive
def test_threads_contend_for_one_word(rig: Rig, atomics: str) -> None:
    contest = Contest(connections(rig, 4, local=False), MIXES[atomics])

    sweep = Sweep(rig)
    sweep.steadily(contest)

    sweep.conclude(
        "an atomic directly followed one from another QP",
        "a compare-and-swap found that another QP had got there first",
    )


@rule("visibility.atomic-with-cpu")
@pytest.mark.rdma_exclusive
def test_device_and_cpu_add_to_one_word(rig: Rig) -> None:
    pairs = connections(rig, 2, local=True)
    rig.record.binding = claimed = pairs[0].target.info.limits.atomic_cap == ATOMIC_GLOB

    sweep = Sweep(rig, least_hits=1 if claimed else 200)
    sweep.steadily(Contest(pairs, [Op.ADD], with_cpu=True, binding=claimed))

    sweep.conclude("the device changed the word in the middle of a burst of the CPU's adds")
    rig.observe("updates are lost" if sweep.totals["violations"] else "no update was lost")
