"""Running the native engine on a connected pair."""

from __future__ import annotations

import ctypes
import mmap
import os
import sys
from collections.abc import Sequence
from typing import Any

from conformance.calls import trace
from conformance.calls.data import ATOMICS, Buffer, Op
from conformance.calls.engine import End, RunRace
from conformance.harness import probes
from conformance.harness.endpoint import Endpoint
from conformance.harness.pair import Pair
from conformance.outcome import Missed, Unsupported, Violation
from conformance.race import binding, build, faults
from conformance.race.layout import (
    MARGIN,
    MOST_THREADS,
    NO_OP,
    ROUND,
    Plan,
    Tally,
)
from conformance.race.model import Score, Shot

# Two looks that lie further apart than this had a stall between them, and so show nothing.
TIGHT_NS = 25_000
# A software device may need the CPU on which a thread spins.
_YIELD_NS = 10_000
_NOISE_OFFSETS = 2048
_BATCH = {"classic": 1, "batch": 16, "extended": 16}
_LOSSES_FOR_FREE, _TRIALS_PER_LOSS = 3, 3
_MOST_HALVINGS = 2
_COUNTS = ("trials", "in_window", "control_lost", "violations", "early", "late", "waited_ns")


def require_engine() -> ctypes.CDLL:
    engine = build.engine()
    if engine is None:
        reason = build.fact().removeprefix("python: ")
        raise Unsupported(f"This race cannot be run from Python, and {reason}")
    return engine


def shares_verbs_between_threads() -> bool:
    return os.environ.get("MLX5_SINGLE_THREADED") != "1"


def crowd_size() -> int:
    """How many threads contend."""
    if not shares_verbs_between_threads():
        raise Unsupported("MLX5_SINGLE_THREADED=1 forbids sharing queues between threads.")
    return max(2, min(MOST_THREADS, len(os.sched_getaffinity(0))))


def mask_of(ops: Sequence[Op]) -> int:
    return sum(1 << op.value for op in ops)


class NativeRace:
    """`name` picks the loop in native/, and `choices` are fields of its plan."""

    engine = "native"

    def __init__(
        self, name: str, pair: Pair, sizes: Sequence[int], *, slots: int = 2, **choices: Any
    ) -> None:
        self._function = getattr(require_engine(), f"race_{name}")
        self.pair, self._name, self._slots = pair, name, slots
        self._lanes: tuple[End, ...] = ()
        self.threads: tuple[int, ...] = (1, 2) if shares_verbs_between_threads() else (1,)
        # These controls break the connection when they lose.
        self._control_may_fault = name in ("overwrite", "ready")
        self._sizes = (ctypes.c_uint64 * len(sizes))(*sizes)
        self._trials = self._losses = 0
        self.plan = self._plan(max(sizes))
        self._first_cpus = self.plan.cpus[:2]
        for field, value in choices.items():
            setattr(self.plan, field, value.value if isinstance(value, Op) else value)
        ops = {self.plan.op, self.plan.signal}
        if self.plan.ops & mask_of(ATOMICS) or ops & {op.value for op in ATOMICS}:
            order = probes.atomic_order(pair.rig)
            self.plan.swap_word = order.word != sys.byteorder
            self.plan.swap_reply = order.reply != sys.byteorder
        self._bind()

    def run(self, shot: Shot) -> Score:
        tally = self.call(shot)
        score = Score(**{name: getattr(tally, name) for name in _COUNTS})
        score.problem = faults.problem_of(tally)
        self._trials += score.trials
        if isinstance(score.problem, Missed):
            self._losses += 1
            self.pair.rig.record.measurements["messages_lost"] = self._losses
            if self._losses > _LOSSES_FOR_FREE + self._trials // _TRIALS_PER_LOSS:
                return score
            score.in_window = max(0, score.in_window - 1)  # the last trial showed nothing
            self.plan.halvings = min(self._losses // 2, _MOST_HALVINGS)
        elif isinstance(score.problem, Violation) and shot.control and self._control_may_fault:
            score.control_lost += 1
        else:
            return score
        score.problem = None
        self._broken = True
        return score

    def call(self, shot: Shot) -> Tally:
        plan, tally = self.plan, Tally()
        if self._broken:
            self.pair.reconnect()
            self._bind()
        plan.trials, plan.budget_ns = shot.trials, _ns(shot.seconds)
        plan.delay_ns, plan.spread_ns = abs(shot.delay_ns), shot.spread_ns
        plan.threads, plan.control, plan.stretched = shot.threads, shot.control, shot.stretched
        plan.cpus[:2] = self._first_cpus[:: -1 if shot.mirrored else 1]
        call = RunRace(
            self._name, *self._places, tuple(self._sizes), self._lanes, binding.numbers_of(plan)
        )
        caller = self.pair.initiator.caller
        caller.attempt(call, trace.traced(lambda _: self._run(tally), caller.session.known))
        caller.session.checks += tally.trials
        return tally

    def add_lanes(self, ends: Sequence[Endpoint], reply_bytes: int) -> None:
        """Further initiators, all of them in this process."""
        self._lanes = tuple(end_of(end, b"", reply_bytes, b"")[0] for end in ends)
        session = self.pair.rig.session
        native = [binding.end(session, lane, end) for lane, end in zip(self._lanes, ends)]
        self._native_lanes = (type(native[0]) * len(native))(*native)
        self.plan.lanes, self.plan.lane_count = ctypes.addressof(self._native_lanes), len(native)

    @property
    def word(self) -> Buffer:
        return self._places[3]

    def _run(self, tally: Tally) -> None:
        self._function(ctypes.byref(self.plan), ctypes.byref(tally))

    def _plan(self, largest: int) -> Plan:
        pair, rig = self.pair, self.pair.rig
        cpus = sorted(os.sched_getaffinity(0))
        rig.random.shuffle(cpus)
        by_list = pair.spec.api == "post"
        # On InfiniBand, a reliable send completes only once its message has arrived.
        arrival = (
            rig.short_timeout / 10
            if not pair.reliable
            else rig.short_timeout
            if rig.is_ib
            else rig.timeout
        )
        return Plan(
            page_bytes=mmap.PAGESIZE,
            slot_bytes=-(-(max(largest, 8) + pair.header + MARGIN) // 64) * 64,
            header=pair.header,
            inline_limit=pair.initiator.info.inline,
            send_pieces=pair.gather_limit(Op.SEND) if by_list else 1,
            read_pieces=pair.gather_limit(Op.READ) if by_list else 1,
            recv_pieces=min(pair.initiator.info.recv_sge, pair.target.info.recv_sge),
            reliable=pair.reliable,
            keeps_order=pair.spec.qp != "ud",
            use_wr=not by_list,
            extended=pair.spec.cq == "extended",
            batch=_BATCH[pair.spec.cq],
            sizes=ctypes.addressof(self._sizes),
            size_count=len(self._sizes),
            timeout_ns=_ns(rig.timeout),
            arrival_ns=_ns(arrival),
            short_timeout_ns=_ns(rig.short_timeout),
            settle_ns=_ns(rig.settle_time),
            tight_ns=TIGHT_NS,
            yield_ns=_YIELD_NS,
            cpus=tuple(cpus[index % len(cpus)] for index in range(MOST_THREADS)),
            one_cpu=len(cpus) == 1,
            signal=NO_OP,
            random=rig.random.getrandbits(64),
            serial=rig.new_id(),
        )

    def _bind(self) -> None:
        """Gives the plan the pair's queues, and memory at both ends."""
        plan, pair, rig = self.plan, self.pair, self.pair.rig
        noise = rig.pattern(plan.slot_bytes + _NOISE_OFFSETS + plan.straddle * plan.page_bytes)
        room = self._slots * plan.slot_bytes
        self._broken = False
        plan.word_value = rig.random.getrandbits(62)
        word_bytes = plan.word_value.to_bytes(8, sys.byteorder)[:: -1 if plan.swap_word else 1]
        initiator, scratch = end_of(pair.initiator, noise, room, bytes(room))
        target, word = end_of(pair.target, noise, room, word_bytes)
        self._places = initiator, target, scratch, word
        plan.initiator = binding.end(rig.session, initiator, pair.initiator)
        plan.target = binding.end(rig.session, target, pair.target)
        plan.scratch, plan.word = (binding.area(rig.session, each) for each in (scratch, word))


def end_of(endpoint: Endpoint, noise: bytes, room: int, extra: bytes) -> tuple[End, Buffer]:
    """Carves an end's areas, and one that holds `extra`, out of a single registration."""
    contents = noise, bytes(room), bytes(room), extra
    whole = endpoint.memory.buffer(b"".join(contents))
    areas, offset = [], 0
    for content in contents:
        areas.append(whole.part(offset, len(content)))
        offset += len(content)
    route = endpoint.sq.routes[0] if endpoint.sq.routes else None
    return End(endpoint.info.qp, route, *areas[:3]), areas[3]


def rounds(pair: Pair, sizes: Sequence[int], **choices: Any) -> NativeRace:
    """The race that tells the messages of a round apart by their lengths."""
    distinct = list(dict.fromkeys(sizes))
    if len(distinct) < ROUND:
        raise ValueError(f"A round needs {ROUND} distinct sizes.")
    if min(pair.initiator.info.send_depth, pair.target.info.recv_depth) <= ROUND:
        raise Unsupported(f"The device grants no queues of more than {ROUND} requests.")
    return NativeRace("rounds", pair, distinct, slots=ROUND, **choices)


def _ns(seconds: float) -> int:
    return round(seconds * 1e9)
