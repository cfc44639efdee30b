"""A program, as plain data.

An action says what to attempt, and the player fits it to the queues as they then are. So any
action can be left out or made simpler, and what remains is still a program that an application
could run. Every default is the simplest value, which shrinking tries.
"""

from __future__ import annotations

from typing import NamedTuple, Union

from conformance.calls.data import Op


class Size(NamedTuple):
    """So many bytes from a boundary: "zero", "inline", "mtu", "2mtu", "page", "room" or "long"."""

    anchor: str = "zero"
    offset: int = 8


class Connection(NamedTuple):
    """Two QPs of one type, one at each end. Fields that Spec has too mean the same."""

    qp: str = "rc"
    api: str = "post"
    cq: str = "classic"
    rq: str = "own"
    beside: int = 0  # an earlier connection
    share: tuple[str, ...] = ()  # its "cq", its "srq" or both
    one_cq: bool = False
    send_depth: int = 16
    recv_depth: int = 16
    send_sge: int = 1
    recv_sge: int = 1
    inline: int = 0
    cq_size: int = 256
    signal_all: bool = False
    room: Size = Size("2mtu", 64)  # of each receive
    mtu: int = 4096
    psn: int = 0
    rnr_retry: int = 7
    reads: int = 16
    heap: str = ""
    vector: int = 0
    early: int = 0  # receives that the target posts in INIT
    passive: bool = False  # the target stays in RTR
    denied: int = 0  # a remote right that the target's QP lacks


class Work(NamedTuple):
    """A request."""

    op: Op = Op.SEND
    size: Size = Size()
    pieces: int = 1
    unsignalled: bool = False
    inline: bool = False
    fence: bool = False
    solicited: bool = False
    # "again": where this QP's last such request went; "fetched": from what its last READ brought;
    # "window", "old-window": through the peer's latest key, or the one before; "bare": in
    # regions that have only the rights that it needs.
    place: str = ""
    layout: str = ""  # its entries "adjoin", the later before the earlier; or one is "empty"
    fault: str = ""
    variant: int = 0  # chooses alignments, operands and the faulty entry


class Post(NamedTuple):
    end: int  # twice its connection's number, plus 1 for the target
    works: tuple[Work, ...] = (Work(),)
    times: int = 1  # with a wait in between, whenever the queue is full
    armed: bool = False  # each time, the peer arms its CQ first and then takes the event
    starved: bool = False  # no receive is posted for it
    other_api: bool = False  # ibv_post_send on a QP that was made for ibv_wr_*
    aborted: bool = False
    overflows: bool = False  # it is repeated to one more than the queue has room for


class PostReceives(NamedTuple):
    end: int
    number: int = 1
    pieces: int = 1
    fault: str = ""
    overflows: bool = False


class Poll(NamedTuple):
    end: int
    of_sends: bool = False
    most: int = 16
    waits: bool = False  # for as many of them as are owed
    other_api: bool = False


class Settle(NamedTuple):
    """Waits for everything that is owed."""

    end: int
    retries_too: bool = False


class Arm(NamedTuple):
    end: int
    of_sends: bool = False
    solicited_only: bool = False


class Fetch(NamedTuple):
    """Takes the events that there are, and polls each one's CQ."""

    end: int


class Resize(NamedTuple):
    end: int
    of_sends: bool = False
    slack: int = 0  # over what it has to hold


class Limit(NamedTuple):
    """Arms the SRQ, so many receives below what it has to spare."""

    end: int
    below: int = 0
    grows: int = 0  # and then resizes it by so many


class Bind(NamedTuple):
    end: int
    mw_type: int = 2
    size: Size = Size("mtu", 8)
    read_only: bool = False
    unsignalled: bool = False


class Invalidate(NamedTuple):
    end: int


class Halt(NamedTuple):
    """To ERR."""

    end: int


class Pause(NamedTuple):
    """To SQD, or back from there."""

    end: int


class Reconnect(NamedTuple):
    """Both ends go to RESET, and are connected again."""

    end: int
    through_error: bool = False


class Destroy(NamedTuple):
    end: int


class Query(NamedTuple):
    end: int


Action = Union[
    Post,
    PostReceives,
    Poll,
    Settle,
    Arm,
    Fetch,
    Resize,
    Limit,
    Bind,
    Invalidate,
    Halt,
    Pause,
    Reconnect,
    Destroy,
    Query,
]


class Program(NamedTuple):
    connections: tuple[Connection, ...]
    actions: tuple[Action, ...]
    events: bool = False  # its CQs have a channel

    def lines(self) -> list[str]:
        """For people: only what differs from the defaults."""
        return [_text(each) for each in (*self.connections, *self.actions)]


def _text(value: object) -> str:
    if isinstance(value, Size):
        return f"{value.anchor}{value.offset:+}".removeprefix("zero+")
    if not isinstance(value, tuple):
        return str(value)
    if not hasattr(value, "_fields"):
        return f"[{', '.join(map(_text, value))}]"
    defaults = getattr(value, "_field_defaults", {})
    told = [
        f"{name}={_text(each)}"
        for name, each in zip(value._fields, value)
        if name in ("qp", "op", "works") or name not in defaults or each != defaults[name]
    ]
    return f"{type(value).__name__}({' '.join(told)})"
