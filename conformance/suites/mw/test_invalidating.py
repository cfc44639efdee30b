"""SEND_WITH_INV, and invalidating what cannot be."""

from __future__ import annotations

import pytest

from conformance.calls import data
from conformance.calls.conditions import Compare
from conformance.calls.data import (
    UNDEFINED_WC_FLAGS,
    AlteredKey,
    Buffer,
    Completion,
    Key,
    Op,
    Request,
)
from conformance.harness.checks import (
    expect_completions,
    expect_contents,
    expect_field,
    expect_that,
    expect_unlike,
)
from conformance.harness.pair import USUAL_SIZE, Pair, Transfer
from conformance.harness.rig import Rig
from conformance.outcome import Missed, Unsupported
from conformance.suites.declare import APIS, BOTH, CONNECTED, CQS, RQS, rule
from conformance.suites.faults import signs_of_ending
from conformance.suites.mw.claims import connect, post_if_offered
from conformance.suites.mw.grant import Grant, ending_of
from conformance.suites.mw.invalidator import invalidating, open_region
from conformance.suites.sizes import sized
from conformance.suites.statuses import expect_no_success, outcome

# Far from any index in use, in the high bits or in the middle ones.
FAR = {"far": 0x5A5A5A00, "near": 0x005A5A00}
WAYS = ("local-inv", "send-inv")


@rule(
    "mw.send-invalidate",
    claimed=True,
    qp=CONNECTED,
    api=APIS,
    cq=CQS,
    rq=RQS,
    size=("empty", "small", "packet", "packets"),
)
def test_window(rig: Rig, size: str) -> None:
    pair = connect(rig, 2, Op.SEND_INV)
    grant, neighbour = Grant(pair, 2).bind(), Grant(pair, 2).bind()
    grant.expect_served(Op.WRITE)

    pair.deliver(grant.invalidating(0 if size == "empty" else sized(pair, size)))

    neighbour.expect_served(Op.WRITE)
    grant.expect_denied(Op.WRITE)


@rule("mw.send-invalidate", claimed=True, qp=CONNECTED, api=APIS, cq=CQS)
def test_completion_says_so(rig: Rig) -> None:
    pair = connect(rig, 2, Op.SEND_INV)
    grant = Grant(pair, 2)
    for size in 0, 29, sized(pair, "packets"):
        pair.post(send := grant.bind().invalidating(size))
        pair.expect_sent(send)
        seen = pair.target.recv_cq.wait(1, pair.arrival_time)
        if not (seen or pair.reliable):
            raise Missed("The message was lost.")
        expect_completions("receive", seen, [send.receive_id], pair.target.info.qp_num)
        expect_named(send, seen[0])


def expect_named(send: Transfer, seen: Completion) -> None:
    """The key comes first, so that a missing flag does not hide a wrong one."""
    flag = data.WC_WITH_INV
    if seen.invalidated_rkey or seen.flags & flag:
        named = Compare("invalidated_rkey", "==", str(send.request.invalidate))
        words = "the receive to name the invalidated key", "it named another"
        expect_that(seen, named, *words, "receive.invalidated_rkey")
    expect_field("the receive's invalidate flag", seen, "flags", flag, "receive.with-inv", flag)
    foreign = UNDEFINED_WC_FLAGS | data.WC_WITH_IMM
    expect_field("the flags that cannot apply", seen, "flags", 0, "receive.foreign-flags", foreign)


def send_to_invalidate(
    pair: Pair, key: Key, leftover: Key = 0, size: int = USUAL_SIZE
) -> tuple[Transfer, list[Completion]]:
    """Also returns what has become of the receive."""
    rig = pair.rig
    pair.settle()
    rig.control("A plain SEND had just arrived on this connection.")
    pair.post_receives(send := invalidating(pair.prepare(Op.SEND, size), key, leftover))
    post_if_offered(pair, send.request)
    return send, pair.target.recv_cq.wait(1, rig.short_timeout)


def through(pair: Pair, op: Op, region: Buffer) -> Transfer:
    transfer = pair.prepare(op, region.length).but(remote=region)
    if op is Op.READ:
        return transfer._replace(message=pair.target.memory.read([region]).data)
    return transfer._replace(sink=(region,))


@rule("mw.send-invalidate", claimed=True, op=(Op.WRITE, Op.READ), leftover=BOTH)
def test_region(rig: Rig, op: Op, leftover: bool) -> None:
    """The receive may fail. If it succeeds, it is as for a window."""
    pair = connect(rig, None)
    region, neighbour = open_region(pair), open_region(pair)
    pair.deliver(through(pair, Op.WRITE, region))
    contents, size = pair.target.memory.read([region]).data, 70_001 if op is Op.READ else 29

    send, seen = send_to_invalidate(pair, region.rkey, region.rkey if leftover else 0, size)

    rig.observe(outcome(seen))
    if not seen or seen[0].status:
        return rig.observe_only()
    pair.expect_sent(send)
    pair.expect_arrival(send, seen[0], pair.target.memory.read(send.sink))
    pair.deliver(through(pair, Op.WRITE, neighbour))
    pair.post(late := through(pair, op, region))
    pair.initiator.send_cq.wait(1, rig.timeout)
    if rig.is_iwarp:
        signs_of_ending(pair, rig.short_timeout)
    expect_contents("an invalidated region", contents, pair.target.memory.read([region]))
    if op is Op.READ:
        words = "an invalidated region to stay private", "it was read", "access.read"
        expect_unlike(contents, pair.initiator.memory.read(late.sink), 0, *words)


@rule("mw.send-invalidate", claimed=True)
def test_completion_says_so_for_a_region(rig: Rig) -> None:
    key = open_region(pair := connect(rig, None)).rkey
    send, seen = send_to_invalidate(pair, key, key)
    if not seen or seen[0].status:
        raise Unsupported("The target's device does not invalidate a region's key.")
    expect_named(send, seen[0])


@rule("mw.invalidate-bad-key", claimed=True, qp=CONNECTED, api=APIS, key=tuple(FAR))
def test_local(rig: Rig, key: str) -> None:
    """With the near key it is not signalled, and its failure completes all the same."""
    pair = connect(rig, None, Op.LOCAL_INV)
    never = AlteredKey(str(pair.initiator.memory.buffer(8).rkey), FAR[key])
    flags = data.SEND_SIGNALED * (key == "far")
    request = Request(Op.LOCAL_INV, rig.new_id(), flags=flags, invalidate=never)

    post_if_offered(pair, request)

    expect_no_success("invalidation", seen := [ending_of(pair, pair.initiator, request)])
    rig.observe(outcome(seen))


@rule(
    "mw.invalidate-bad-key",
    claimed=True,
    key=(*FAR, "regions-byte"),
    leftover=("none", "same", "live"),
)
def test_sent(rig: Rig, key: str, leftover: str) -> None:
    pair = connect(rig, None)
    live = open_region(pair).rkey
    never = AlteredKey(str(live), FAR.get(key, 0x5A))
    leftovers: dict[str, Key] = {"none": 0, "same": never, "live": live}

    _, seen = send_to_invalidate(pair, never, leftovers[leftover])

    expect_no_success("invalidating receive", seen)
    sent = pair.initiator.send_cq.wait(1, rig.async_settle_time)
    rig.observe(f"the receive: {outcome(seen)}", sender=outcome(sent))


@rule("mw.invalidate-bad-key", claimed=True)
def test_sent_for_a_region_of_another_pd(rig: Rig) -> None:
    owner, stranger = connect(rig, None), connect(rig, None)
    region = open_region(owner)

    _, seen = send_to_invalidate(stranger, region.rkey, region.rkey)

    expect_no_success("invalidating receive", seen)
    owner.deliver(through(owner, Op.READ, region))


@rule("mw.invalidate-bad-key", claimed=True, api=APIS, key=("type-1", "windows-byte"))
def test_sent_for_a_window(rig: Rig, key: str) -> None:
    mw_type = 1 if key == "type-1" else 2
    pair = connect(rig, mw_type, Op.SEND_INV)
    grant = Grant(pair, mw_type).bind()
    named = grant.window.key if mw_type == 1 else AlteredKey(grant.window.key, 0x10)

    _, seen = send_to_invalidate(pair, named)

    expect_no_success("invalidating receive", seen)
    rig.observe(f"the receive: {outcome(seen)}")
    if mw_type == 1:
        grant.expect_served(Op.READ, by=rig.connect(beside=pair))


def observe_invalidating(pair: Pair, key: Key, how: str) -> None:
    if how == "send-inv":
        pair.rig.observe(f"the receive: {outcome(send_to_invalidate(pair, key)[1])}")
    else:
        request = Request(Op.LOCAL_INV, pair.rig.new_id(), invalidate=key)
        post_if_offered(pair.reversed(), request)
        pair.rig.observe(outcome([ending_of(pair, pair.target, request)]))


@rule("mw.invalidate-bad-key", claimed=True, how=WAYS)
def test_window_of_another_qp(rig: Rig, how: str) -> None:
    rig.observe_only()
    grant = Grant(pair := connect(rig, 2), 2).bind()
    observe_invalidating(rig.connect(beside=pair), grant.window.key, how)


@rule("mw.invalidate-bad-key", claimed=True, mw_type=(1, 2))
def test_local_for_a_window(rig: Rig, mw_type: int) -> None:
    """One of type 1, and one of type 2 by another key byte, which some adapters do not look at."""
    rig.observe_only()
    grant = Grant(connect(rig, mw_type), mw_type).bind()
    observe_invalidating(grant.pair, AlteredKey(grant.window.key, mw_type - 1), "local-inv")


@rule("mw.invalidate-bad-key", claimed=True)
@pytest.mark.rdma_stops_kernel  # a driver may let go of a region that the window no longer has
def test_invalidated_twice(rig: Rig) -> None:
    """The second time may succeed or fail, but it completes."""
    grant = Grant(connect(rig, 2), 2).bind()
    grant.revoke("local-inv")
    observe_invalidating(grant.pair, grant.window.key, "local-inv")
