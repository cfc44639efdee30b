"""One end of a connection."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress

from conformance.calls.cm import DestroyEventChannel, Disconnect
from conformance.calls.cq import CreateCq, DestroyCompChannel, DestroyCq
from conformance.calls.data import QKEY, Capacities, CreatedQp, Event, Handle, Info, Op, Route, Spec
from conformance.calls.device import FillHeap, GetAsyncEvent, ReadCounters
from conformance.calls.kinds import Call
from conformance.calls.qp import (
    AttachMcast,
    ChooseGroup,
    CreateAh,
    CreateQp,
    DestroyAh,
    DestroyQp,
    DestroySrq,
    DetachMcast,
    Path,
    QueryQpDataInOrder,
)
from conformance.harness import creation, domains
from conformance.harness.completion import Channel, CompletionQueue
from conformance.harness.memory import Memory
from conformance.harness.queues import ReceiveQueue, SendQueue, SharedReceiveQueue
from conformance.harness.session import Caller
from conformance.harness.transitions import ConnectionManager, Transitions, path_to, read_depth
from conformance.outcome import PeerLost, SetupError, Unsupported, Violation

_MOST_READS = 16
_TURNS = ("1100", "0011", "0101", "1010", "0110", "1001")  # which end makes each next change
_HEAPS = {"ones": (0xFFFFFFFF, 0), "counting": (0, 1)}


class Endpoint:
    """A QP in RESET, with its queues.

    With `beside`, it shares that endpoint's device, PD and memory, and whichever of "cq",
    "channel" and "srq" are named in `share`. Close endpoints in the reverse order of making them.
    """

    channel: Channel
    send_cq: CompletionQueue
    recv_cq: CompletionQueue
    srq: SharedReceiveQueue

    def __init__(
        self,
        caller: Caller,
        role: str,
        spec: Spec,
        beside: Endpoint | None = None,
        share: tuple[str, ...] = (),
    ) -> None:
        self.caller, self.spec, self._role = caller, spec, role
        self._owns_memory = beside is None
        self.memory: Memory = beside.memory if beside else Memory(caller, role, spec)
        self.cm = ConnectionManager(caller, role, self.memory.context)
        # The calls that end its objects, in the order of their making; and those that end the QP.
        self.endings: list[Call] = []
        self.qp_endings: list[Call] = []
        try:
            if spec.domain != "none" and self._owns_memory:
                domains.enter(caller, role, self.memory, spec.domain)
            if spec.heap:
                words = _HEAPS.get(spec.heap) or (int(spec.heap), 1)
                caller.do(FillHeap(self.memory.context, *words))
            self._make_queues(beside, share)
            self._make_qp()
        except (Violation, Unsupported, SetupError):
            with suppress(Violation, SetupError):
                self.close()
            raise

    def name(self, kind: str) -> Handle:
        """For a new object of this end."""
        return self.caller.session.name(f"{self._role}_{kind}")

    def route_to(self, theirs: Info) -> int:
        """Adds a destination for datagrams, and returns the number that requests name it by."""
        return self.add_route(path_to(self.caller.side, theirs.context), theirs.qp, QKEY)

    def add_route(self, path: Path, destination: Handle, qkey: int) -> int:
        self.caller.do(CreateAh(ah := self.name("ah"), self.memory.pd, path))
        self.endings.append(DestroyAh(ah))
        self.sq.routes += (Route(ah, destination, qkey),)
        return len(self.sq.routes) - 1

    def join(self, group: int, local_will_do: bool = False) -> int:
        """Has the fabric send a group's traffic to this port, and returns the route to it.

        With `local_will_do`, a port that cannot join takes a group that the fabric does not know.
        """
        try:
            if self.info.address.ip is None:
                raise SetupError("Joining a multicast group needs an IP address on the port.")
            self._group, joined = self.cm.join(group)
        except PeerLost:
            raise
        except SetupError as error:
            if not local_will_do:
                cure = "With both ends on one port, --disruptive does without joining."
                raise Unsupported(f"{error} {cure}") from None
            self._group = self.name("group")
            joined = self.caller.do(ChooseGroup(self._group, self.memory.context, group))
        return self.add_route(Path(self._group), self._group, joined.qkey)

    def attach(self) -> None:
        """Attaches the QP to the group that it has joined."""
        self.caller.do(AttachMcast(self.info.qp, self._group))
        if DetachMcast(self.info.qp, self._group) not in self.qp_endings:
            self.qp_endings.append(DetachMcast(self.info.qp, self._group))

    def detach(self) -> None:
        while isinstance(self.qp_endings[-1], DetachMcast):
            self.caller.do(self.qp_endings.pop())

    def qp_event(self, kinds: tuple[Event, ...], seconds: float) -> Event | None:
        call = GetAsyncEvent(self.info.qp, self.memory.context, kinds, seconds)
        event: Event | None = self.caller.do(call)
        return event

    def placement_order(self, op: Op) -> int:
        """What ibv_query_qp_data_in_order claims: bit 0 whole messages, bit 1 128-byte blocks."""
        claim: int | None = self.caller.do(QueryQpDataInOrder(self.info.qp, op))
        if claim is None:
            raise Unsupported("This libibverbs has no ibv_query_qp_data_in_order.")
        return claim

    def add_spare_cq(self) -> None:
        """Makes a one-entry CQ that nothing uses."""
        self._new_cq(CreateCq(self.name("spare_cq"), self.memory.context, 1))

    def counters(self) -> dict[str, int]:
        counters: dict[str, int] = self.caller.do(ReadCounters(self.memory.context))
        return counters

    def destroy_qp(self) -> None:
        """Leaves the CQs and the memory as they are."""
        self.caller.do_all(self._take_qp_endings())

    def close(self) -> None:
        calls = [*self._take_qp_endings(), *reversed(self.endings)]
        self.endings = []
        if self.cm.handle:
            calls.append(DestroyEventChannel(self.cm.handle))
        try:
            self._end(calls, "destroying the QP and its queues")
        finally:
            if self._owns_memory:
                endings = list(reversed(self.memory.endings.values()))
                self._end(endings, "closing the regions, the PD and the device")

    def _end(self, calls: Sequence[Call], doing: str) -> None:
        """Whatever is refused, the rest is still ended."""
        start = len(self.caller.session.log)
        try:
            self.caller.do_all(calls, doing)
        except Violation:
            for call in calls[len(self.caller.session.log) - start :]:
                self.caller.attempt(call)
            raise

    def _take_qp_endings(self) -> list[Call]:
        calls, self.qp_endings = self.qp_endings, []
        if calls and self.cm.handle and self.caller.side.port.transport == "iwarp":
            calls.append(Disconnect(self.cm.handle))
        return calls[::-1]

    def _new_cq(self, call: CreateCq) -> CompletionQueue:
        cq = CompletionQueue(self.caller, self.spec, call)
        self.endings.append(DestroyCq(call.cq))
        return cq

    def _make_queues(self, beside: Endpoint | None, share: tuple[str, ...]) -> None:
        spec, context = self.spec, self.memory.context
        if beside and spec.events and {"cq", "channel"} & set(share):
            self.channel = beside.channel
        elif spec.events:
            self.channel = Channel(self.caller, self.name("channel"), context)
            self.endings.append(DestroyCompChannel(self.channel.handle))

        def new_cq(kind: str, depth: int) -> CompletionQueue:
            size = min(spec.cq_size or 2 * depth, self.caller.side.description.limits.max_cqe)
            channel = self.channel.handle if spec.events else ""
            return self._new_cq(CreateCq(self.name(kind), context, size, channel, spec.vector))

        if beside and "cq" in share:
            self.send_cq, self.recv_cq = beside.send_cq, beside.recv_cq
        elif spec.one_cq:
            self.send_cq = self.recv_cq = new_cq("cq", spec.send_depth + spec.recv_depth)
        else:
            self.send_cq = new_cq("send_cq", spec.send_depth)
            self.recv_cq = new_cq("recv_cq", spec.recv_depth)
        if beside and spec.rq == "srq" and "srq" in share:
            self.srq = beside.srq
        elif spec.rq == "srq":
            self._make_srq()

    def _make_srq(self) -> None:
        self.srq = SharedReceiveQueue(self.caller, self.name("srq"), self.memory, self.spec)
        self.endings.append(DestroySrq(self.srq.handle))

    def _create_qp(self, qp: Handle) -> tuple[CreatedQp, Capacities]:
        """Also returns what was asked for in the end."""
        spec, limits = self.spec, self.caller.side.description.limits
        srq = self.srq.handle if spec.rq == "srq" else ""
        call = CreateQp(
            *(qp, self.memory.context, self.memory.pd, creation.qp_type(spec)),
            *(self.send_cq.handle, self.recv_cq.handle, creation.requested_caps(spec, limits)),
            *(srq, spec.signal_all, creation.send_ops(spec, limits)),
        )
        return creation.create_qp(self.caller, call, spec)

    def _make_qp(self) -> None:
        caller, spec, qp = self.caller, self.spec, self.name("qp")
        limits, address = caller.side.description[:2]
        srq = self.srq if spec.rq == "srq" else None
        (qp_num, granted), asked = self._create_qp(qp)
        self.qp_endings.append(DestroyQp(qp))
        self.sq = SendQueue(caller, qp, spec.api)
        self.rq = srq or ReceiveQueue(caller, qp)
        self.state = Transitions(caller, qp, spec, self.memory)
        self.info = Info(
            context=self.memory.context,
            qp=qp,
            qp_num=qp_num,
            send_depth=granted.max_send_wr,
            recv_depth=srq.granted.max_wr if srq else granted.max_recv_wr,
            send_sge=granted.max_send_sge,
            recv_sge=srq.granted.max_sge if srq else granted.max_recv_sge,
            inline=granted.max_inline_data,
            inline_asked=asked.max_inline_data,
            reads=min(spec.reads, _MOST_READS, limits.max_qp_rd_atom, limits.max_qp_init_rd_atom),
            psn=spec.psn,
            address=address._replace(mtu=min(address.mtu, spec.mtu)),
            limits=limits,
        )


def initialise(*ends: Endpoint) -> None:
    for end in ends:
        end.state.initialise()


def link(active: Endpoint, passive: Endpoint) -> None:
    """Takes two endpoints from INIT to where both can send."""
    if active.caller.side.port.transport != "iwarp":
        return _take_turns(active, passive)
    out, back = read_depth(active.info, passive.info), read_depth(passive.info, active.info)
    active.cm.request(passive.cm.listen(), active.info.qp, out, back)
    passive.cm.accept(passive.info.qp, back, out)
    active.cm.established()
    passive.cm.established()


def make_ready(ours: Endpoint, theirs: Endpoint) -> None:
    """Takes one end from INIT to RTS, where the transport connects by ibv_modify_qp."""
    for step in _steps(ours, theirs):
        step()


def _take_turns(*ends: Endpoint) -> None:
    """In an order that follows from the PSNs, and so from the seed."""
    steps = _steps(*ends), _steps(*reversed(ends))
    for turn in _TURNS[sum(end.info.psn for end in ends) % len(_TURNS)]:
        steps[int(turn)].pop(0)()


def _steps(ours: Endpoint, theirs: Endpoint) -> list[Callable[[], None]]:
    def to_rts() -> None:
        ours.state.ready_to_send(ours.info, theirs.info)
        if ours.spec.qp == "ud":
            ours.route_to(theirs.info)

    return [lambda: ours.state.ready_to_receive(ours.info, theirs.info), to_rts]
