"""Generated programs. Each batch has a seed of its own, and a new one in each round of a soak."""

from __future__ import annotations

import pytest

from conformance.explore.search import PROGRAMS, explore
from conformance.harness.rig import Rig
from conformance.suites.declare import rule


@rule("explore.programs", number=range(1, 9), quick={"number": 1})
@pytest.mark.rdma_timeout(120)  # a finding is played, shrunk and played again
def test_batch(rig: Rig) -> None:
    explore(rig, PROGRAMS)
