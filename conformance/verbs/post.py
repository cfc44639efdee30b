"""Posting, through either API."""

from __future__ import annotations

import ctypes
import socket
import sys
from collections.abc import Sequence
from typing import Any

from pyverbs.pyverbs_error import PyverbsRDMAError
from pyverbs.qp import DataBuffer
from pyverbs.wr import SGE, RecvWR, SendWR

from conformance.calls.data import (
    ATOMICS,
    INVALIDATING,
    SEND_INLINE,
    SENDS,
    Buffer,
    Handle,
    Op,
    Outcome,
    Refusal,
    Request,
    Route,
)
from conformance.calls.post import (
    PostRecv,
    PostSend,
    PostSrqRecv,
    WrAbort,
    WrBuild,
    WrComplete,
    WrStart,
)
from conformance.verbs import abi, mw
from conformance.verbs.objects import Objects, performs
from conformance.verbs.qp import WorkQueue, pointer_of_ah

_FLUSH_GLOBAL, _FLUSH_RANGE = 1, 0
_LONG_LIST = 32
_NOTHING = (Buffer(0, 0),)
_entry_pool: list[Any] = []


@performs(PostSend)
def post_send(objects: Objects, call: PostSend) -> Outcome | Refusal | None:
    if call.wipe:
        return _post_and_wipe_sends(objects, call)
    if any(request.window for request in call.requests):
        code = _post_and_wipe_sends(objects, call).code
        return Refusal(code) if code else None
    qp = objects[call.qp]
    chain = _chain(objects, SendWR, [request.gather for request in call.requests])
    for request, wr in zip(call.requests, chain):
        wr.wr_id, wr.opcode, wr.send_flags = request.wr_id, request.op.value, request.flags
        wr.imm_data = _imm_data(objects, request)
        if call.routes:
            wr.set_wr_ud(*_destination(objects, call.routes[request.route]))
        elif request.op in ATOMICS:
            wr.set_wr_atomic(*_remote(objects, request), request.operand, request.swap)
        elif request.op not in SENDS:
            wr.set_wr_rdma(*_remote(objects, request))
        if request.srq is not None:
            wr.set_qp_type_xrc(_srq_number(objects, request.srq))
    return _post(qp, qp.wrapper.post_send, chain)


@performs(PostRecv, PostSrqRecv)
def post_recv(objects: Objects, call: PostRecv | PostSrqRecv) -> Outcome | Refusal | None:
    queue, lists = objects[call.queue], [receive.scatter for receive in call.receives]
    if call.wipe and queue.pointer:  # which an SRQ lacks if its QP has not been given it
        descriptors = (abi.RecvWr * len(lists))(*(abi.RecvWr(r.wr_id) for r in call.receives))
        slot = abi.POST_RECV if isinstance(call, PostRecv) else abi.POST_SRQ_RECV
        return _post_and_wipe(objects, queue, slot, descriptors, lists)
    chain = _chain(objects, RecvWR, lists)
    for receive, wr in zip(call.receives, chain):
        wr.wr_id = receive.wr_id
    return _post(queue, queue.wrapper.post_recv, chain)


@performs(WrStart)
def wr_start(objects: Objects, call: WrStart) -> None:
    objects[call.qp].wrapper.wr_start()


@performs(WrBuild)
def wr_build(objects: Objects, call: WrBuild) -> None:
    qp, request = objects[call.qp].wrapper, call.request
    qp.wr_id = request.wr_id
    qp.wr_flags = request.flags & ~SEND_INLINE if request.bare_setter else request.flags
    _call_builder(objects, qp, request)
    if call.route:
        qp.wr_set_ud_addr(*_destination(objects, call.route))
    if request.srq is not None:
        qp.wr_set_xrc_srqn(_srq_number(objects, request.srq))
    if request.op in (Op.FLUSH, Op.ATOMIC_WRITE, Op.BIND_MW, Op.LOCAL_INV):
        return
    if request.flags & SEND_INLINE:
        pieces = [(objects.address(piece), piece.length) for piece in request.gather]
        if len(pieces) == 1:
            qp.wr_set_inline_data(*pieces[0])
        else:
            qp.wr_set_inline_data_list(len(pieces), [DataBuffer(*piece) for piece in pieces])
    elif len(entries := _entries(objects, request.gather)) == 1:
        qp.wr_set_sge(entries[0])
    else:
        qp.wr_set_sge_list(len(entries), entries)


@performs(WrComplete)
def wr_complete(objects: Objects, call: WrComplete) -> Outcome:
    try:
        objects[call.qp].wrapper.wr_complete()
    except PyverbsRDMAError as error:
        return Outcome(int(error.error_code))
    return Outcome(0)


@performs(WrAbort)
def wr_abort(objects: Objects, call: WrAbort) -> None:
    objects[call.qp].wrapper.wr_abort()


def _remote(objects: Objects, request: Request) -> tuple[int, int]:
    return objects.key(request.remote.rkey, 1), objects.address(request.remote)


def _imm_data(objects: Objects, request: Request) -> int:
    """It shares its place with invalidate_rkey."""
    if request.op in INVALIDATING:
        return objects.key(request.invalidate, 1)
    return socket.htonl(request.immediate)


def _srq_number(objects: Objects, srq: Handle | int) -> int:
    return srq if isinstance(srq, int) else int(objects.known[srq].srq_num)


def _destination(objects: Objects, route: Route) -> tuple[Any, int, int]:
    return objects[route.ah], objects.known[route.destination].qp_num, route.qkey


def _entries(objects: Objects, buffers: Sequence[Buffer]) -> list[Any]:
    """Valid until the next call. pyverbs copies them, and making one is slow."""
    while len(_entry_pool) < len(buffers):
        _entry_pool.append(SGE(0, 0, 0))
    for entry, buffer in zip(_entry_pool, buffers):
        entry.addr, entry.length = objects.address(buffer), buffer.length
        entry.lkey = objects.key(buffer.lkey, 0)
    return _entry_pool[: len(buffers)]


def _chain(objects: Objects, kind: Any, lists: Sequence[Sequence[Buffer]]) -> list[Any]:
    chain: list[Any] = []
    for buffers in reversed(lists):
        entries = _entries(objects, buffers or _NOTHING)
        wr = kind(num_sge=len(entries), sg=entries, next_wr=chain[-1] if chain else None)
        wr.num_sge = len(buffers)  # the constructor refuses an empty list
        chain.append(wr)
    return chain[::-1]


def _post(queue: WorkQueue, post: Any, chain: list[Any]) -> Refusal | None:
    """Closes the requests too, since pyverbs would leak them."""
    try:
        post(chain[0])
    except PyverbsRDMAError as error:
        return Refusal(error.error_code)
    finally:
        if len(chain) > _LONG_LIST and isinstance(chain[0], SendWR):
            queue.spent += chain  # freeing it now would use up the time that it is to buy
        else:
            for wr in chain:
                wr.close()
    return None


def _post_and_wipe_sends(objects: Objects, call: PostSend) -> Outcome:
    qp, chain = objects[call.qp], (abi.SendWr * len(call.requests))()
    for request, wr in zip(call.requests, chain):
        wr.wr_id, wr.opcode, wr.send_flags = request.wr_id, request.op.value, request.flags
        wr.imm_data = _imm_data(objects, request)
        rkey, address = _remote(objects, request)
        if call.routes:
            ah, qp_num, qkey = _destination(objects, call.routes[request.route])
            wr.wr.ud = abi.Datagram(pointer_of_ah(ah, qp), qp_num, qkey)
        elif request.op in ATOMICS:
            wr.wr.atomic = abi.Atomic(address, request.operand, request.swap, rkey)
        elif request.window:
            wr.bind_mw = mw.native_bind(objects, request)
        else:
            wr.wr.rdma = abi.Rdma(address, rkey)
        if request.srq is not None:
            wr.remote_srqn = _srq_number(objects, request.srq)
    lists = [request.gather for request in call.requests]
    return _post_and_wipe(objects, qp, abi.POST_SEND, chain, lists)


def _post_and_wipe(
    objects: Objects, queue: WorkQueue, slot: int, chain: Any, lists: Sequence[Sequence[Buffer]]
) -> Outcome:
    """As a C program does it: with a real bad_wr, and descriptors that are then reused."""
    addresses = [ctypes.addressof(wr) for wr in chain]
    arrays = [
        (abi.Sge * len(buffers))(
            *(abi.Sge(objects.address(b), b.length, objects.key(b.lkey, 0)) for b in buffers)
        )
        for buffers in lists
    ]
    for wr, entries, following in zip(chain, arrays, [*addresses[1:], None]):
        wr.sg_list, wr.num_sge, wr.next = ctypes.addressof(entries), len(entries), following
    bad = ctypes.c_void_p()
    code = abi.operation(queue.pointer, slot)(queue.pointer, chain, ctypes.byref(bad))
    # Zeros, and kept alive: a provider that looks again then gives a wrong result, not a crash.
    for descriptor in (chain, *arrays):
        ctypes.memset(descriptor, 0, ctypes.sizeof(descriptor))
        queue.wiped.append(descriptor)
    return Outcome(code, addresses.index(bad.value) if bad.value in addresses else None)


def _call_builder(objects: Objects, qp: Any, request: Request) -> None:
    op, (rkey, address) = request.op, _remote(objects, request)
    if op is Op.SEND:
        qp.wr_send()
    elif op is Op.SEND_IMM:
        qp.wr_send_imm(request.immediate)
    elif op is Op.WRITE:
        qp.wr_rdma_write(rkey, address)
    elif op is Op.WRITE_IMM:
        qp.wr_rdma_write_imm(rkey, address, request.immediate)
    elif op is Op.READ:
        qp.wr_rdma_read(rkey, address)
    elif op is Op.ADD:
        qp.wr_atomic_fetch_add(rkey, address, request.operand)
    elif op is Op.SWAP:
        qp.wr_atomic_cmp_swp(rkey, address, request.operand, request.swap)
    elif op is Op.BIND_MW:
        qp.wr_bind_mw(objects[request.window], rkey, mw.bind_info(objects, request))
    elif op is Op.LOCAL_INV:
        qp.wr_local_inv(_imm_data(objects, request))
    elif op is Op.SEND_INV:
        qp.wr_send_inv(_imm_data(objects, request))
    elif op is Op.FLUSH:
        qp.wr_flush(rkey, address, request.remote.length, _FLUSH_GLOBAL, _FLUSH_RANGE)
    else:
        qp.wr_atomic_write(rkey, address, request.operand.to_bytes(8, sys.byteorder))
