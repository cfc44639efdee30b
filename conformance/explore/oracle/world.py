"""All that is known at one point of a record."""

from __future__ import annotations

import sys
from collections import Counter
from typing import Literal, NamedTuple

from conformance.calls.data import Handle
from conformance.explore.oracle.memory import Memory
from conformance.explore.oracle.state import Arrival, Cq, Grant, Qp, Recv, Rq, Send


class Traits(NamedTuple):
    """What the oracle is told of the device."""

    transport: str = "ib"
    patience: float = 10.0  # a call that waits so long in vain has waited for ever
    word_order: Literal["little", "big"] = sys.byteorder  # of an atomic's target
    reply_order: Literal["little", "big"] = sys.byteorder
    steerings: frozenset[str] = frozenset()
    promises: frozenset[str] = frozenset()


class World:
    def __init__(self, traits: Traits) -> None:
        self.traits = traits
        self.is_ib, self.is_iwarp = traits.transport == "ib", traits.transport == "iwarp"
        self.time = 0
        self.memory = Memory()
        self.cqs: dict[Handle, Cq] = {}
        self.qps: dict[Handle, Qp] = {}
        self.srqs: dict[Handle, Rq] = {}
        self.grants: dict[object, Grant] = {}  # by key
        self.windows: dict[Handle, Grant] = {}  # the latest of each
        self.work: dict[int, Send | Recv] = {}  # by wr_id, until a completion retires it
        self.past: dict[int, tuple[str, tuple[str, str]]] = {}  # why no completion may name it
        self.failed_reads: set[int] = set()  # by wr_id
        self.arrivals: list[Arrival] = []
        self.steered: Counter[str] = Counter()
        self.completions = 0

    def steers(self, name: str) -> bool:
        """Whether a known deviation is to be got round here. Ask only when it is met."""
        if name in self.traits.steerings:
            self.steered[name] += 1
        return name in self.traits.steerings
