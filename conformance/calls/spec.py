"""An endpoint: what a case requests, what the device claims, and what was granted."""

from __future__ import annotations

from typing import NamedTuple

from conformance.calls.enums import Op
from conformance.calls.values import Handle

QKEY = 0x01234567  # also the one that rdma_cm gives its multicast groups
MOST = 1 << 30  # as a size in a Spec: as much as the device gives


class Spec(NamedTuple):
    """What a case requests of an endpoint. `Info` says what was granted."""

    qp: str = "rc"  # or "uc", "ud", "xrc", "raw"
    api: str = "post"  # ibv_post_send, or "wr" for ibv_wr_*
    cq: str = "classic"  # polled one at a time; or "batch"; or "extended" for ibv_start_poll
    rq: str = "own"  # or "srq"
    send_depth: int = 16
    recv_depth: int = 16
    send_sge: int = 1
    recv_sge: int = 1
    inline: int = 0
    cq_size: int = 0  # 0: room for both queues
    one_cq: bool = False
    events: bool = False
    vector: int = 0
    signal_all: bool = False
    relaxed: bool = False
    newer_ops: tuple[Op, ...] = ()  # FLUSH and ATOMIC_WRITE
    reads: int = MOST  # its own outstanding READs and atomics
    rnr_retry: int = 7
    rnr_timer: int = 12  # 0.64 ms
    psn: int = 0
    only_op: Op | None = None  # for ibv_wr_*, in place of all that the device claims
    wc_flags: int | None = None  # exactly these fields of an extended CQ, and not all that it has
    single_threaded: bool = False  # of an extended CQ
    environment: tuple[bytes, ...] = ()  # as in OpenDevice
    heap: str = ""  # malloc's free blocks hold "ones", or words "counting" from 0 or this number
    mtu: int = MOST  # of the path, in bytes
    ack_timeout: int | None = None  # None: the site's
    retry_count: int | None = None  # likewise
    domain: str = "none"  # or "parent", or "thread" for a parent domain with a thread domain
    foreign_srq: bool = False  # the SRQ is in another PD than its QP
    memory: str = "pinned"  # or "iova", or "paged" on demand


class Limits(NamedTuple):
    """What a device claims."""

    transport: str
    max_sge: int
    max_sge_rd: int
    max_qp_wr: int
    max_qp: int
    max_cq: int
    max_cqe: int
    max_srq: int
    max_srq_wr: int
    max_srq_sge: int
    max_qp_rd_atom: int
    max_qp_init_rd_atom: int
    atomic_cap: int  # 0 none, 1 within the adapter, 2 global
    max_mcast_grp: int
    max_mcast_qp_attach: int
    max_msg_sz: int
    device_cap_flags: int
    vectors: int
    odp: int = 0  # general_odp_caps, and below those of each type of QP
    rc_odp: int = 0
    uc_odp: int = 0
    ud_odp: int = 0
    xrc_odp: int = 0


class PortGid(NamedTuple):
    """An entry of a port's GID table."""

    position: int
    address: str
    over_udp: bool  # RoCE v2


class Address(NamedTuple):
    """How to reach a port."""

    lid: int
    gid: str
    mtu: int  # bytes
    ip: str | None
    lmc: int = 0  # the port has two to this power LIDs
    gids: tuple[PortGid, ...] = ()  # the usable ones on the same interface as `gid`


class Description(NamedTuple):
    """A port, as its device describes it and the site configures it."""

    limits: Limits
    address: Address
    gid_index: int
    pkey_index: int
    is_global: bool  # packets need a GRH


class Info(NamedTuple):
    """What an endpoint was granted, and how to reach it."""

    context: Handle
    qp: Handle
    qp_num: int
    send_depth: int
    recv_depth: int
    send_sge: int
    recv_sge: int
    inline: int
    inline_asked: int  # less than the Spec's, if the device refused that
    reads: int
    psn: int
    address: Address
    limits: Limits
