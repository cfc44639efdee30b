"""Who a datagram came from, and the handles that say where it goes."""

from __future__ import annotations

import ipaddress
from typing import Any

from conformance.calls.data import GRH_BYTES, QKEY, WC_GRH, Completion, Contents, Op, Refusal, Route
from conformance.calls.qp import CreateAh, CreateAhFromWc, DestroyAh, Path
from conformance.harness.checks import expect_bytes, expect_field, expect_refused
from conformance.harness.pair import Pair, Transfer
from conformance.harness.rig import Rig
from conformance.harness.transitions import path_to
from conformance.outcome import Missed, Unsupported
from conformance.suites.declare import APIS, BOTH, CQS, RQS, rule

# enum ibv_rate: the port's own, the slowest, the last of the first set, and some newer ones.
RATES = (0, 2, 3, 10, 12, 16, 17)


def path(pair: Pair, **changes: Any) -> Path:
    return path_to(pair.initiator.caller.side, pair.target.info.context)._replace(**changes)


def arrival(pair: Pair, route: int, op: Op = Op.SEND) -> tuple[Transfer, Completion, Contents]:
    transfer = pair.prepare(op).but(route=route)
    pair.post(transfer)
    pair.expect_sent(transfer)
    seen, (contents,) = pair.target.recv_cq.wait_and_read(1, pair.arrival_time, [transfer.sink])
    if not seen:
        raise Missed("The datagram was lost.")
    expect_field("the receive's status", seen[0], "status", 0, "receive.status")
    pair.expect_arrival(transfer, seen[0], contents)
    return transfer, seen[0], contents


def connect(rig: Rig, grh: bool) -> Pair:
    pair = rig.connect(qp="ud")
    if not grh and path(pair).is_global:
        raise Unsupported("This port's packets always have a GRH.")
    return pair


@rule("ud.sender-named", qp=("ud",), api=APIS, cq=CQS, rq=RQS, grh=BOTH, op=(Op.SEND, Op.SEND_IMM))
def test_sender_and_header(rig: Rig, grh: bool, op: Op) -> None:
    pair = connect(rig, grh)
    route = path(pair, is_global=grh, flow_label=0xABCDE * grh)
    _, seen, contents = arrival(
        pair, pair.initiator.add_route(route, pair.target.info.qp, QKEY), op
    )

    expect_field("the GRH flag", seen, "flags", WC_GRH * grh, "receive.grh", WC_GRH)
    if grh:
        gids = [
            ipaddress.IPv6Address(end.info.address.gid) for end in (pair.initiator, pair.target)
        ]
        addresses = b"".join((gid.ipv4_mapped or gid).packed for gid in gids)
        expect_bytes("the GRH's addresses", addresses, contents, GRH_BYTES - len(addresses))
    if rig.setting.port.link_layer == "InfiniBand" and seen.slid is not None:
        if grh:  # its other bits share a byte with the traffic class, which a fabric may change
            expect_bytes("the GRH's flow label", b"\xbc\xde", contents, 2)
        expect_field("the slid", seen, "slid", pair.initiator.info.address.lid, "receive.slid")
        expect_field("the path bits", seen, "dlid_path_bits", 0, "receive.dlid_path_bits")


@rule("ud.sender-named", qp=("ud",), api=APIS, cq=CQS, grh=BOTH)
def test_service_levels(rig: Rig, grh: bool) -> None:
    """A fabric may drop the levels that it does not use."""
    if rig.setting.port.link_layer != "InfiniBand":
        raise Unsupported("Only an InfiniBand link carries the service level.")
    pair, arrived = connect(rig, grh), []
    for level in range(16):
        route = path(pair, is_global=grh, sl=level)
        try:
            _, seen, _ = arrival(pair, pair.initiator.add_route(route, pair.target.info.qp, QKEY))
        except Missed:
            pair.reconnect()
            continue
        if seen.sl is None:
            raise Unsupported("The device's extended CQs do not give the service level.")
        expect_field("the service level", seen, "sl", level, "receive.sl")
        arrived.append(level)
    if not arrived:
        raise Missed("No datagram arrived.")
    rig.control(f"Datagrams arrived on {len(arrived)} of the 16 service levels.")


@rule("ud.sender-named", qp=("ud",), api=APIS, cq=CQS)
def test_path_bits(rig: Rig) -> None:
    pair = rig.connect()
    ours, theirs = pair.initiator.info.address, pair.target.info.address
    if rig.setting.port.link_layer != "InfiniBand" or not (ours.lmc and theirs.lmc):
        raise Unsupported("The ports have one LID each, or none.")
    for source, destination in (1, 0), (0, 1), ((1 << ours.lmc) - 1, (1 << theirs.lmc) - 1):
        route = path(pair, src_path_bits=source, dlid_path_bits=destination)
        _, seen, _ = arrival(pair, pair.initiator.add_route(route, pair.target.info.qp, QKEY))
        if seen.slid is None:
            raise Unsupported("The device's extended CQs do not give the LIDs.")
        expect_field("the slid", seen, "slid", ours.lid + source, "receive.slid")
        expect_field("the path bits", seen, "dlid_path_bits", destination, "receive.dlid_path_bits")


@rule("ud.address-handles", qp=("ud",), rq=RQS, grh=BOTH)
def test_reply_by_the_completion(rig: Rig, grh: bool) -> None:
    pair = connect(rig, grh)
    ours, theirs = pair.initiator, pair.target
    route = ours.add_route(path(pair, is_global=grh), theirs.info.qp, QKEY)
    transfer, seen, _ = arrival(pair, route)

    header = transfer.sink[0].part(0, GRH_BYTES)
    fields = seen.flags, seen.slid or 0, seen.sl or 0, seen.dlid_path_bits or 0
    theirs.caller.do(
        CreateAhFromWc(ah := theirs.name("ah"), theirs.memory.pd, theirs.info.qp, header, *fields)
    )
    theirs.endings.append(DestroyAh(ah))
    theirs.sq.routes = (Route(ah, ours.info.qp, QKEY),)

    pair.reversed().settle()


@rule("ud.address-handles", qp=("ud",), api=APIS)
def test_many_handles_at_any_rate(rig: Rig) -> None:
    """Every other handle leads to a second QP. All are made before any is used."""
    first = rig.connect()
    second = Pair(rig, first.spec, first.initiator, rig.connect().target)
    ours, routes = first.initiator, []
    for rate in RATES:
        for pair in first, second:
            call = CreateAh(ours.name("ah"), ours.memory.pd, path(pair, static_rate=rate))
            if not isinstance((ours.caller.attempt if rate else ours.caller.do)(call), Refusal):
                ours.endings.append(DestroyAh(call.ah))
                routes.append((pair, len(ours.sq.routes)))
                ours.sq.routes += (Route(call.ah, pair.target.info.qp, QKEY),)
    for pair, route in routes:
        arrival(pair, route)
    first.expect_idle()
    second.expect_idle()


@rule("ud.address-handles", qp=("ud",))
def test_handle_without_a_required_grh(rig: Rig) -> None:
    if rig.setting.port.link_layer != "Ethernet":
        raise Unsupported("Only RoCE always requires a GRH.")
    pair = rig.connect()
    ours = pair.initiator
    call = CreateAh(ours.name("ah"), ours.memory.pd, path(pair, is_global=False))
    if not isinstance(result := ours.caller.attempt(call), Refusal):
        ours.endings.append(DestroyAh(call.ah))
    expect_refused("ibv_create_ah without a GRH", result)
