"""The constants and enumerations of the verbs ABI."""

from __future__ import annotations

import errno
import os
from enum import Enum

SEND_FENCE, SEND_SIGNALED, SEND_SOLICITED, SEND_INLINE = 1, 2, 4, 8
WC_GRH, WC_WITH_IMM, WC_WITH_INV = 1, 2, 8
UNDEFINED_WC_FLAGS = 0xFFFFFF80  # every bit above those of enum ibv_wc_flags
LOCAL_WRITE, REMOTE_WRITE, REMOTE_READ, REMOTE_ATOMIC = 1, 2, 4, 8
MW_BIND, ZERO_BASED, ON_DEMAND = 16, 32, 64
FLUSH_GLOBAL, RELAXED_ORDERING = 1 << 8, 1 << 20
GRH_BYTES = 40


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
    LOCAL_INV = 7
    BIND_MW = 8
    SEND_INV = 9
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
INVALIDATING = (Op.LOCAL_INV, Op.SEND_INV)
# Those that any QP of the type may have. The rest are asked for by Spec.newer_ops.
RELIABLE = ("rc", "xrc")
OPS_OF = {
    **dict.fromkeys(RELIABLE, (*OUTBOUND, *FETCHES)),
    **{"uc": OUTBOUND, "ud": SENDS, "raw": (Op.SEND,)},
}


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
    MW_BIND_ERR = 6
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
    BIND_MW = 5
    LOCAL_INV = 6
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
    Op.LOCAL_INV: WcOpcode.LOCAL_INV,
    Op.BIND_MW: WcOpcode.BIND_MW,
    Op.SEND_INV: WcOpcode.SEND,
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
