"""Lists that are refused part of the way."""

from __future__ import annotations

from typing import Any, NamedTuple

from conformance.calls.conditions import Compare
from conformance.calls.data import Outcome, describe_errno
from conformance.harness.checks import (
    expect,
    expect_field,
    expect_that,
)
from conformance.harness.pair import Pair, Transfer
from conformance.harness.rig import Rig
from conformance.outcome import Missed, Unsupported
from conformance.suites.declare import BOTH, QPS, rule
from conformance.suites.faults import unpostable
from conformance.suites.inbox import Inbox, expect_at_most_once, expect_in_order

QUEUES = ("send", "recv", "srq")
FAULTS = ("too-many-entries", "too-long-inline", "queue-full")
POSITIONS = {"first": 0, "middle": 2, "last": 4}


def applies(row: dict[str, Any]) -> bool:
    if row["fault"] == "queue-full" and row.get("position", "last") != "last":
        return False
    if row["queue"] == "send":
        return True
    return row["fault"] != "too-long-inline" and (row["queue"], row["qp"]) != ("srq", "uc")


class Attempt(NamedTuple):
    pair: Pair
    transfers: list[Transfer]
    outcome: Outcome
    inbox: Inbox


def post_faulty_list(rig: Rig, queue: str, fault: str, position: str, used: bool) -> Attempt:
    """A list of sends finds a receive for every request, so that any that runs shows."""
    requested: dict[str, Any] = {"rq": "srq" if queue == "srq" else "own", "inline": 32}
    requested["send_depth" if queue == "send" else "recv_depth"] = 6
    pair, count = rig.connect(**requested), 5
    if fault == "queue-full":
        granted = pair.initiator.info.send_depth if queue == "send" else pair.target.info.recv_depth
        count = 3 * granted + 9  # real rings can be larger than what was granted
        pair = rig.connect(
            **{"send_depth": count, "recv_depth": count + 1, **requested}, cq_size=2 * count
        )
    for _ in range(5 * used):
        pair.settle()
    transfers = [pair.prepare() for _ in range(count)]
    if fault != "queue-full":
        transfers[POSITIONS[position]] = unpostable(pair, fault, receive=queue != "send")
    inbox = Inbox(pair, count + 1 if queue == "send" else 0)
    if queue == "send":
        outcome = pair.initiator.sq.try_post(*(each.request for each in transfers))
    else:
        outcome = pair.target.rq.try_post(*(each.receive for each in transfers if each.receive))
    return Attempt(pair, transfers, outcome, inbox)


@rule(
    "post.list-stops",
    qp=QPS,
    queue=QUEUES,
    fault=FAULTS,
    position=tuple(POSITIONS),
    used=BOTH,
    where=applies,
)
def test_stops_at_the_refused_request(
    rig: Rig, queue: str, fault: str, position: str, used: bool
) -> None:
    expect_list_to_stop(rig, queue, fault, position, used)


@rule("post.list-stops", qp=("uc", "ud"), queue=QUEUES, fault=FAULTS[:2], where=applies)
def test_requests_before_the_refused_one_run(rig: Rig, queue: str, fault: str) -> None:
    """Covering pairs of values can leave these types with only lists that stop at once."""
    expect_list_to_stop(rig, queue, fault, "middle", used=False)


def expect_list_to_stop(rig: Rig, queue: str, fault: str, position: str, used: bool) -> None:
    pair, transfers, outcome, inbox = post_faulty_list(rig, queue, fault, position, used)
    if not outcome.code:
        return expect_none_vanishes(pair, transfers, queue, outcome)
    words = "bad_wr to point into the list", "it did not", "post.bad_wr"
    expect_that(outcome, Compare("bad_index", ">=", 0), *words)
    if fault != "queue-full":
        expected = POSITIONS[position]
        expect_field("the position of bad_wr", outcome, "bad_index", expected, "post.bad_wr")
    accepted = transfers[: outcome.bad_index]

    if queue == "send":
        expect_only_these_were_sent(rig, pair, accepted, inbox)
    else:
        if accepted:
            pair.initiator.sq.post(*(transfer.request for transfer in accepted))
            pair.expect_delivered(*accepted)
        pair.settle()  # a receive from beyond the refusal would take this message
    pair.expect_idle()


def expect_only_these_were_sent(
    rig: Rig, pair: Pair, accepted: list[Transfer], inbox: Inbox
) -> None:
    # No further post may ring the doorbell for them. Once the device has served a later message of
    # another QP, they are due soon; unless the link loses packets, which costs timeouts.
    if accepted:
        rig.connect(beside=pair).settle()
    pair.expect_sent(*accepted, seconds=None if rig.setting.peer.lossy else rig.short_timeout)
    marker = pair.prepare()
    pair.initiator.sq.post(marker.request)
    pair.expect_sent(marker)
    sent = [transfer.message for transfer in (*accepted, marker)]
    arrivals = inbox.take(len(sent))
    if pair.reliable:
        return expect_in_order(sent, arrivals)
    expect_at_most_once(sent, arrivals)
    if len(arrivals) < len(sent):
        raise Missed("Not every message arrived.")


def expect_none_vanishes(pair: Pair, transfers: list[Transfer], queue: str, said: Outcome) -> None:
    """The call claims to have taken a request that is far beyond the limits, so it must run."""
    if queue != "send":
        pair.initiator.sq.post(*(transfer.request for transfer in transfers))
    cq = pair.initiator.send_cq if queue == "send" else pair.target.recv_cq
    seen = cq.wait(len(transfers), pair.rig.short_timeout)
    if len(seen) < len(transfers) and queue != "send" and not pair.reliable:
        raise Missed("Not every message arrived.")
    expect(
        len(seen) == len(transfers),
        f"all {len(transfers)} requests of a list that was reported as accepted to complete",
        f"{len(seen)} did",
        "accepted.count",
        about=[said, seen],
    )


@rule("post.errno", qp=QPS, queue=QUEUES, fault=FAULTS, where=applies)
def test_refusal_is_a_positive_errno(rig: Rig, queue: str, fault: str) -> None:
    outcome = post_faulty_list(rig, queue, fault, "first", used=False).outcome
    if not outcome.code:
        raise Unsupported("The device accepted the list, so there is no refusal to judge.")
    said = describe_errno(outcome.code)
    for bound in Compare("code", ">=", 1), Compare("code", "<", 4096):
        expected = "a refused post to return a positive errno"
        expect_that(outcome, bound, expected, f"it returned {said}", "post.errno")
    rig.observe(said)
