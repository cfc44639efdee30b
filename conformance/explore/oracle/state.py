"""The queues, requests and keys of a record, as far as its calls have told of them."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, NamedTuple

from conformance.calls.data import (
    FETCHES,
    RECEIVED,
    SEND_SIGNALED,
    Buffer,
    Capacities,
    Event,
    Handle,
    Op,
    Receive,
    Request,
    State,
    Status,
)
from conformance.explore.oracle.memory import Cell, Write

LOCAL, REMOTE, RECEIVE = "local", "remote", "receive"
# So many bytes may travel in a completion. A library copies them as it polls, and checks no key.
CARRIED = 128


class Fault(NamedTuple):
    """A reason for which a request may fail; or, if it is `certain`, cannot succeed."""

    rule: str
    place: str  # in its own entries, at the target, or in the receive that it meets
    statuses: tuple[Status, ...] = ()  # with none, any error
    certain: bool = False


@dataclass(eq=False)
class Grant:
    """What the key of a region or a window gives."""

    part: Buffer
    access: int
    pd: Handle
    alive: bool = True
    bind: Send | None = None  # of a window
    only_for: Qp | None = None  # of one of type 2
    revocation: Send | None = None
    users: list[Send] = field(default_factory=list)

    @property
    def is_live(self) -> bool:
        """For certain."""
        return self.alive and not self.revocation and (not self.bind or self.bind.has_run)

    @property
    def is_dead(self) -> bool:
        """Likewise."""
        return not self.alive or bool(self.revocation and self.revocation.has_run)


class Arm(NamedTuple):
    time: int
    solicited_only: bool


@dataclass(eq=False)
class Cq:
    handle: Handle
    context: Handle
    channel: Handle
    size: int
    qps: list[Qp] = field(default_factory=list)  # that may have entries in it
    polls: list[object] = field(default_factory=list)  # their results
    is_untouched: bool = True  # nothing has been taken from it, by a poll or otherwise
    arms: list[Arm] = field(default_factory=list)  # since the last event
    unused_arms: int = 0
    silent_arms: int = 0  # of those, the solicited-only ones that nothing can have triggered
    event_owed: str = ""  # the rule under which it is
    entry_owed: bool = False

    @property
    def load(self) -> int:
        """The most entries that it can come to hold, if nothing more is posted."""
        queues = {qp.rq for qp in self.qps if qp.recv_cq is self}
        sends = sum(len(qp.sends) for qp in self.qps if qp.send_cq is self)
        return sends + sum(len(queue.posted) for queue in queues)


@dataclass(eq=False)
class Rq:
    """A QP's own receive queue, or an SRQ."""

    handle: Handle
    pd: Handle
    depth: int
    entries: int
    is_shared: bool = False
    posted: list[Recv] = field(default_factory=list)
    qps: list[Qp] = field(default_factory=list)
    limit: int = 0  # one that was armed above the receives, and has not been crossed
    limit_arms: int = 0
    limit_owed: bool = False

    @property
    def spare(self) -> int:
        """The receives that no message so far can take. Below 0, a message may find none."""
        return len(self.posted) - sum(len(qp.inbound) for qp in self.qps)


@dataclass(eq=False)
class Qp:
    """One life of a QP: from its creation or a RESET, to the next RESET or its destruction."""

    handle: Handle
    number: int
    kind: str
    context: Handle
    pd: Handle
    send_cq: Cq
    recv_cq: Cq
    rq: Rq
    cap: Capacities
    signals_all: bool
    peer: Qp | None = None
    state: State = State.RESET  # the last that it was moved to
    settings: dict[str, Any] = field(default_factory=dict)  # by ibv_modify_qp
    sends: list[Send] = field(default_factory=list)  # that no completion has retired
    doubtful: list[Send] = field(default_factory=list)  # that may fail, or have
    inbound: list[Send] = field(default_factory=list)  # that have yet to complete a receive
    unplaced: list[Send] = field(default_factory=list)  # that the peer is not known to have run
    halted: bool = False  # moved to ERR
    was_sound: bool = False  # until it was halted
    gone: bool = False  # reset or destroyed
    destroyed: bool = False
    send_failed: bool = False
    recv_failed: bool = False
    exposed: bool = False  # an unreliable message may have put it in error
    doomed: bool = False  # what it posts from now on can have no effect
    solicited: bool = False  # a solicited message is on its way to it, or was
    events_owed: dict[tuple[Event, ...], str] = field(default_factory=dict)  # and their rules

    @property
    def paused(self) -> bool:
        return self.state is State.SQD

    @property
    def reliable(self) -> bool:
        return self.kind == "rc"

    @property
    def in_error(self) -> bool:
        """For certain, and with both its queues."""
        return self.halted or (self.reliable and (self.send_failed or self.recv_failed))

    @property
    def shaky(self) -> bool:
        """It may have left RTS, or may come to, through what was done at its own end."""
        failed = self.send_failed or self.recv_failed
        return self.halted or self.gone or failed or self.exposed or bool(self.doubtful)

    @property
    def crossed(self) -> bool:
        """Likewise, through what was done at the other end."""
        peer = self.peer
        return bool(self.reliable and peer and (peer.doubtful or peer.halted or peer.gone))

    @property
    def sound(self) -> bool:
        return not (self.shaky or self.crossed)


@dataclass(eq=False)
class Send:
    qp: Qp
    request: Request
    time: int
    target: Qp | None
    length: int
    payload: bytes | None = None  # None: not known
    faults: list[Fault] = field(default_factory=list)
    void: str = ""  # the rule by which nothing of it may take effect
    held: bool = False  # posted in SQD
    late: bool = False  # posted when the QP may have been in error
    stillborn: bool = False  # posted when it was
    reads: list[Cell] = field(default_factory=list)
    local_writes: list[Write] = field(default_factory=list)
    remote_writes: list[Write] = field(default_factory=list)
    placed: bool = False  # the target has run it
    rejected: bool = False  # its receive has failed
    status: int | None = None  # once it is retired

    @property
    def op(self) -> Op:
        return self.request.op

    @property
    def about(self) -> tuple[str, str]:
        return self.qp.kind, str(self.op)

    @property
    def signalled(self) -> bool:
        return self.qp.signals_all or bool(self.request.flags & SEND_SIGNALED)

    @property
    def takes_a_receive(self) -> bool:
        return self.op in RECEIVED or self.op is Op.SEND_INV

    @property
    def may_be_carried(self) -> bool:
        """Of the result of a READ or an atomic."""
        return self.op in FETCHES and self.signalled and self.length <= CARRIED

    @property
    def has_run(self) -> bool:
        return self.placed or (self.status == 0 and self.op in (Op.BIND_MW, Op.LOCAL_INV))

    @property
    def certain_fault(self) -> Fault | None:
        return next((fault for fault in self.faults if fault.certain), None)


@dataclass(eq=False)
class Recv:
    rq: Rq
    receive: Receive
    time: int
    capacity: int
    usable: int  # the bytes ahead of the first entry that its key does not grant
    writes: list[Write]
    late: bool = False  # as in Send
    stillborn: bool = False

    @property
    def about(self) -> tuple[str, str]:
        return self.rq.qps[0].kind if len(self.rq.qps) == 1 else "", ""


class Arrival(NamedTuple):
    """A receive that has succeeded, and the messages that its bytes may turn out to be."""

    recv: Recv
    qp: Qp
    candidates: list[Send]
