"""Giving the engine the pointers, addresses and keys that handles stand for."""

from __future__ import annotations

import ctypes
from typing import Any

from conformance.calls import engine
from conformance.calls.data import Buffer
from conformance.harness.endpoint import Endpoint
from conformance.harness.session import Session
from conformance.race.layout import Area, End, Plan

_POINTERS = ("sizes", "lanes", "history")
_NUMBERS = [
    name for name, kind, *_ in Plan._fields_ if kind is ctypes.c_uint64 and name not in _POINTERS
]


def numbers_of(plan: Plan) -> dict[str, int]:
    """The fields that mean the same in another process, as far as they are set."""
    return {name: value for name in _NUMBERS if (value := getattr(plan, name))}


def area(session: Session, buffer: Buffer) -> Area:
    address = session.known[buffer.mapping] + buffer.address
    return Area(address, buffer.length, *session.known[str(buffer.lkey)])


def end(session: Session, named: engine.End, endpoint: Endpoint) -> End:
    """An end in another process has memory, but no QP."""
    from conformance.verbs.qp import pointer_of_ah

    qp = ah = qp_num = qkey = 0
    if endpoint.caller.side.link is None:
        objects: Any = endpoint.caller.executor
        qp = objects[named.qp].pointer
        if route := named.route:
            ah, qkey = pointer_of_ah(objects[route.ah], objects[named.qp]), route.qkey
            qp_num = session.known[route.destination].qp_num
    return End(qp, ah, qp_num, qkey, *(area(session, each) for each in named[2:]))
