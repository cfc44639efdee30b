"""A program's QPs, and the oracle that follows its calls."""

from __future__ import annotations

import mmap
from dataclasses import dataclass, field
from typing import Any

from conformance.calls.data import QKEY, Buffer, Handle, Receive, Spec, State
from conformance.calls.kinds import Call
from conformance.explore.claims import WINDOW_OPS, Claims
from conformance.explore.oracle import Oracle, Traits
from conformance.explore.oracle.state import Qp
from conformance.explore.program import Connection, Program, Size
from conformance.harness import endpoint
from conformance.harness.completion import CompletionQueue
from conformance.harness.endpoint import Endpoint
from conformance.harness.rig import Rig
from conformance.harness.windows import Window

_WRONG_QKEY = QKEY ^ 1 << 24
_SHAPE = (
    *("qp", "api", "cq", "rq", "one_cq", "send_depth", "recv_depth", "send_sge", "recv_sge"),
    *("inline", "cq_size", "signal_all", "mtu", "psn", "rnr_retry", "reads", "heap"),
)


@dataclass(eq=False)
class End:
    """One QP, and what later actions can refer to."""

    point: Endpoint
    connection: Connection
    is_target: bool
    room: int = 0  # of each receive
    posted: int = 0  # requests in this life
    windows: dict[int, Window] = field(default_factory=dict)  # by type
    bound: list[Buffer] = field(default_factory=list)  # each range that it has bound, by its key
    accessed: Buffer | None = None  # at the peer, by its last WRITE, READ or atomic
    was_written: bool = False  # by a WRITE
    fetched: tuple[Buffer, ...] = ()  # the sink of its last READ

    @property
    def may_send(self) -> bool:
        return not (self.is_target and self.connection.passive)

    def cq(self, of_sends: bool) -> CompletionQueue:
        return self.point.send_cq if of_sends else self.point.recv_cq

    def bytes_in(self, size: Size) -> int:
        info = self.point.info
        anchors = {"zero": 0, "inline": info.inline, "room": self.room, "page": mmap.PAGESIZE}
        anchors.update({"mtu": info.address.mtu, "2mtu": 2 * info.address.mtu, "long": 3 << 12})
        return max(0, anchors[size.anchor] + size.offset)


class Stage:
    def __init__(self, rig: Rig, claims: Claims, traits: Traits) -> None:
        self.rig, self.claims, self.patience = rig, claims, traits.patience
        self.oracle = Oracle(traits)
        self.world, self.steers = self.oracle.world, self.oracle.world.steers
        self.ends: list[End] = []
        self.cqs: dict[Handle, CompletionQueue] = {}
        self.homes: dict[Handle, Endpoint] = {}  # one of each device context
        self.has_used_zero = False  # as a wr_id
        self.read = 0  # calls of the log that the oracle has had
        self.set_up = 0  # those of them that made the connections

    def open(self, program: Program) -> None:
        for connection in program.connections:
            ours, theirs = (self._open(program, connection, side) for side in (0, 1))
            self.ends += ours, theirs
            self.connect(ours, theirs)
        for cq in self.cqs.values():
            cq.size()
        self.catch_up()

    def connect(self, *ends: End) -> None:
        initiator, target = sorted(ends, key=lambda end: end.is_target)
        ours, theirs, connection = initiator.point, target.point, target.connection
        ours.sq.routes = theirs.sq.routes = ()
        ours.state.initialise()
        values = theirs.state.for_init()
        if connection.denied:
            values["qp_access_flags"] &= ~connection.denied
        theirs.state.move_to(State.INIT, **values)
        early = min(connection.early, theirs.info.recv_depth) * (theirs.spec.rq == "own")
        self.catch_up()
        for _ in range(min(early, (cq := self.qp(target).recv_cq).size - cq.load)):
            theirs.rq.post(Receive(self.rig.new_id(), (theirs.memory.buffer(target.room),)))
        if connection.passive:
            theirs.state.ready_to_receive(theirs.info, ours.info)
            endpoint.make_ready(ours, theirs)
        else:
            endpoint.link(ours, theirs)
        for point in ours, theirs:
            point.sq.routes += tuple(each._replace(qkey=_WRONG_QKEY) for each in point.sq.routes)

    def do(self, point: Endpoint, *calls: Call) -> Any:
        """With nothing between them. Returns the first one's result, once it has been judged."""
        results = point.caller.do_all(calls)
        self.catch_up()
        return results[0]

    def catch_up(self) -> None:
        log = self.rig.session.log
        while self.read < len(log):
            self.read += 1
            self.oracle.read(*log[self.read - 1])

    def qp(self, end: End) -> Qp:
        return self.world.qps[end.point.info.qp]

    def peer(self, end: End) -> End:
        return self.ends[self.ends.index(end) ^ 1]

    def _open(self, program: Program, connection: Connection, side: int) -> End:
        rig, values = self.rig, {name: getattr(connection, name) for name in _SHAPE}
        role, where = ("target", rig.there) if side else ("initiator", rig.here)
        vector = connection.vector % max(1, where.description.limits.vectors)
        spec = Spec(**values, events=program.events, vector=vector)
        if side and spec.reads:  # so that the one is not taken for the other
            spec = spec._replace(reads=2 if spec.reads != 2 else 4)
        if spec.api == "wr" and f"{spec.qp}-wr-mw" in self.claims.features:
            spec = spec._replace(newer_ops=WINDOW_OPS[spec.qp])
        if spec.cq == "extended" and self.steers("extended-polling"):
            spec = spec._replace(cq="batch")
        if rig.setting.fabric.retry_count == 7 and "retry-count-7" in self.world.traits.steerings:
            spec = spec._replace(retry_count=6)
        beside = self.ends[2 * connection.beside + side] if self.ends else None
        share = [name for name in connection.share if beside]
        if beside and "srq" in share and "own" in (spec.rq, beside.point.spec.rq):
            share.remove("srq")
        point = rig.open(role, where, spec, beside.point if beside else None, (*share, "channel"))
        self.homes.setdefault(point.memory.context, point)
        self.cqs.update((cq.handle, cq) for cq in (point.send_cq, point.recv_cq))
        end = End(point, connection, bool(side))
        end.room = beside.room if beside and "srq" in share else end.bytes_in(connection.room)
        return end
