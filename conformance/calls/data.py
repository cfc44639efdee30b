"""What calls are given and what they return. The numbers are those of the verbs ABI."""

from __future__ import annotations

import errno
import os
from enum import Enum
from typing import NamedTuple, Union

SEND_FENCE, SEND_SIGNALED, SEND_SOLICITED, SEND_INLINE = 1, 2, 4, 8
WC_GRH, WC_WITH_IMM, WC_WITH_INV = 1, 2, 8
LOCAL_WRITE, REMOTE_WRITE, REMOTE_READ, REMOTE_ATOMIC = 1, 2, 4, 8
FLUSH_GLOBAL, RELAXED_ORDERING = 1 << 8, 1 << 20
GRH_BYTES = 40
QKEY = 0x01234567  # also the one that rdma_cm gives its multicast groups
MOST = 1 << 30  # as a size in a Spec: as much as the device gives

# The name of an object, such as "target_qp[0]". It stands for its pointer, number or key.
Handle = str


def describe_errno(code: int) -> str:
    name = errno.errorcode.get(abs(code), os.strerror(abs(code)))
    return f"{code} ({'-' if code < 0 else ''}{name})"


class _ByValue(Enum):
    """Python 3.11 pickles members through getattr, which a link to a peer does not let pass."""

    def __reduce_ex__(self, protocol: object) -> tuple[type, tuple[object]]:
        return type(self), (self.value,)


class Op(_ByValue):
    """A send-queue opcode."""

    WRITE = 0
    WRITE_IMM = 1
    SEND = 2
    SEND_IMM = 3
    READ = 4
    SWAP = 5
    ADD = 6
    FLUSH = 14
    ATOMIC_WRITE = 15

    def __str__(self) -> str:
        return self.name.lower()


SENDS = (Op.SEND, Op.SEND_IMM)
WRITES = (Op.WRITE, Op.WRITE_IMM)
IMMEDIATES = (Op.SEND_IMM, Op.WRITE_IMM)
ATOMICS = (Op.ADD, Op.SWAP)
RECEIVED = (*SENDS, Op.WRITE_IMM)  # these consume a receive
OUTBOUND = (*SENDS, *WRITES)  # these carry data to the target, and so may be inline
FETCHES = (Op.READ, *ATOMICS)  # these bring data back
OPS_OF = {"rc": (*OUTBOUND, *FETCHES), "uc": OUTBOUND, "ud": SENDS}


class Named(int, _ByValue):
    """An ABI enumeration that can describe values it does not know."""

    @classmethod
    def describe(cls, value: int) -> str:
        try:
            return cls(value).name
        except ValueError:
            return str(value)


class Status(Named):
    SUCCESS = 0
    LOC_LEN_ERR = 1
    LOC_QP_OP_ERR = 2
    LOC_PROT_ERR = 4
    WR_FLUSH_ERR = 5
    BAD_RESP_ERR = 7
    LOC_ACCESS_ERR = 8
    REM_INV_REQ_ERR = 9
    REM_ACCESS_ERR = 10
    REM_OP_ERR = 11
    RETRY_EXC_ERR = 12
    RNR_RETRY_EXC_ERR = 13
    REM_ABORT_ERR = 16
    FATAL_ERR = 19
    RESP_TIMEOUT_ERR = 20
    GENERAL_ERR = 21


class WcOpcode(Named):
    """The opcode of a completion."""

    SEND = 0
    RDMA_WRITE = 1
    RDMA_READ = 2
    COMP_SWAP = 3
    FETCH_ADD = 4
    FLUSH = 8
    ATOMIC_WRITE = 9
    RECV = 128
    RECV_RDMA_WITH_IMM = 129


Done = WcOpcode  # its name in the first release

WC_OPCODE_OF = {
    Op.SEND: WcOpcode.SEND,
    Op.SEND_IMM: WcOpcode.SEND,
    Op.WRITE: WcOpcode.RDMA_WRITE,
    Op.WRITE_IMM: WcOpcode.RDMA_WRITE,
    Op.READ: WcOpcode.RDMA_READ,
    Op.SWAP: WcOpcode.COMP_SWAP,
    Op.ADD: WcOpcode.FETCH_ADD,
    Op.FLUSH: WcOpcode.FLUSH,
    Op.ATOMIC_WRITE: WcOpcode.ATOMIC_WRITE,
}


class State(Named):
    RESET = 0
    INIT = 1
    RTR = 2
    RTS = 3
    SQD = 4
    SQE = 5
    ERR = 6


class Event(Named):
    """The type of an asynchronous event."""

    CQ_ERR = 0
    QP_FATAL = 1
    QP_REQ_ERR = 2
    QP_ACCESS_ERR = 3
    COMM_EST = 4
    SQ_DRAINED = 5
    SRQ_ERR = 14
    SRQ_LIMIT_REACHED = 15
    QP_LAST_WQE_REACHED = 16

    def __bool__(self) -> bool:
        return True  # an event has come, even if its number is 0


class AlteredKey(NamedTuple):
    """A region's key with these bits inverted."""

    mr: Handle
    bits: int


Key = Union[Handle, AlteredKey, int]


class Buffer(NamedTuple):
    """A range of memory. Unregistered memory has zero keys."""

    address: int  # from the start of the mapping, which is that of a page; absolute without one
    length: int
    lkey: Key = 0
    rkey: Key = 0
    mapping: Handle = ""
    guarded: bool = False  # there are guard bytes on both sides

    def part(self, offset: int, length: int) -> Buffer:
        guarded = self.guarded and (offset, length) == (0, self.length)
        return Buffer(self.address + offset, length, self.lkey, self.rkey, self.mapping, guarded)

    def __repr__(self) -> str:
        return f"{self.length}@{self.mapping}+{self.address:#x}"


class Keys(NamedTuple):
    lkey: int
    rkey: int


class Contents(NamedTuple):
    """The joined bytes of some buffers, and what is wrong with their guard bytes, if anything."""

    data: bytes
    damage: str | None


class Request(NamedTuple):
    """A send-queue request."""

    op: Op
    wr_id: int
    gather: tuple[Buffer, ...] = ()
    remote: Buffer = Buffer(0, 0)
    flags: int = SEND_SIGNALED
    immediate: int = 0  # in host order
    operand: int = 0  # what to add, compare with, or write atomically
    swap: int = 0
    route: int = 0  # which of a UD endpoint's destinations
    bare_setter: bool = False  # with ibv_wr_*, keep IBV_SEND_INLINE out of wr_flags

    def __repr__(self) -> str:
        remote = f" remote={self.remote!r}" if self.remote.length else ""
        return f"{self.op}(wr_id={self.wr_id:#x} flags={self.flags:#x} {list(self.gather)}{remote})"


class Route(NamedTuple):
    """Where a datagram goes."""

    ah: Handle
    destination: Handle  # a QP or a multicast group
    qkey: int


class Receive(NamedTuple):
    """A receive-queue request."""

    wr_id: int
    scatter: tuple[Buffer, ...]

    def __repr__(self) -> str:
        return f"recv(wr_id={self.wr_id:#x} {list(self.scatter)})"


class Completion(NamedTuple):
    """A work completion. A failed one has only its first four fields."""

    wr_id: int
    status: int
    qp_num: int
    vendor_err: int = 0
    opcode: int = 0
    byte_len: int = 0
    flags: int = 0
    immediate: int = 0  # in host order
    src_qp: int = 0
    # None where the way of polling does not give the field.
    slid: int | None = None
    sl: int | None = None
    dlid_path_bits: int | None = None
    pkey_index: int | None = None

    def __repr__(self) -> str:
        text = f"wr_id={self.wr_id:#x} {Status.describe(self.status)} qp_num={self.qp_num}"
        if self.status:
            return f"{text} vendor_err={self.vendor_err:#x}"
        opcode = WcOpcode.describe(self.opcode)
        return f"{text} {opcode} byte_len={self.byte_len} flags={self.flags:#x}"


class Outcome(NamedTuple):
    """What a call that may well fail returned, and which request bad_wr points to."""

    code: int
    bad_index: int | None = None


class Refusal(NamedTuple):
    """The result of any other call that failed."""

    code: int
    verb: str = ""  # which one, of a call that makes several


class Overfilled(NamedTuple):
    """The result of an ibv_poll_cq that wrote past the entries that it was given."""

    returned: int


class CqEvent(NamedTuple):
    cq: Handle  # empty if it is none of the channel's
    has_its_context: bool = True


class Capacities(NamedTuple):
    """struct ibv_qp_cap."""

    max_send_wr: int
    max_recv_wr: int
    max_send_sge: int
    max_recv_sge: int
    max_inline_data: int


class CreatedQp(NamedTuple):
    qp_num: int
    cap: Capacities


class CreatedSrq(NamedTuple):
    max_wr: int
    max_sge: int


class QpAttributes(NamedTuple):
    """What ibv_query_qp says, in each of the two structures that it fills."""

    qp_state: int
    cap: Capacities
    init_cap: Capacities


class QpSettings(NamedTuple):
    """Of struct ibv_qp_attr. What was not asked for is None."""

    qkey: int | None = None
    path_mtu: int | None = None
    dest_qp_num: int | None = None
    retry_cnt: int | None = None
    rnr_retry: int | None = None
    rq_psn: int | None = None
    sq_psn: int | None = None


class Listener(NamedTuple):
    ip: str
    port: int


class Group(NamedTuple):
    """A multicast group that has been joined."""

    qp_num: int
    qkey: int


class Spec(NamedTuple):
    """What a case requests of an endpoint. `Info` says what was granted."""

    qp: str = "rc"  # or "uc", "ud"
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
    reads: int = MOST  # outstanding READs and atomics
    rnr_retry: int = 7
    rnr_timer: int = 12  # 0.64 ms
    psn: int = 0
    only_op: Op | None = None  # for ibv_wr_*, in place of all that the device claims
    wc_flags: int | None = None  # exactly these fields of an extended CQ, and not all that it has
    single_threaded: bool = False  # of an extended CQ
    environment: tuple[bytes, ...] = ()  # as in OpenDevice
    heap: str = ""  # "ones" or "counting": what malloc's free blocks hold as the queues are made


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


class Address(NamedTuple):
    """How to reach a port."""

    lid: int
    gid: str
    mtu: int  # bytes
    ip: str | None
    lmc: int = 0  # the port has two to this power LIDs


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
