"""The fields of a completion that delivery alone does not show, through each way of polling."""

from __future__ import annotations

from conformance.calls import cq as calls
from conformance.calls.cq import WC_BASICS, CreateCqEx, DestroyCq
from conformance.calls.data import (
    ATOMICS,
    FETCHES,
    UNDEFINED_WC_FLAGS,
    WC_OPCODE_OF,
    WC_WITH_INV,
    Completion,
    Op,
    Refusal,
    Status,
    WcOpcode,
)
from conformance.harness.checks import expect, expect_field, expect_some
from conformance.harness.pair import Pair
from conformance.harness.rig import Rig
from conformance.outcome import Missed, Unsupported
from conformance.suites.backlog import Backlog
from conformance.suites.creating import require_promise
from conformance.suites.declare import APIS, BOTH, CQS, QPS, RQS, rule
from conformance.suites.sizes import claimed_ops
from conformance.suites.workloads import VARIED, mixed_traffic

FOREIGN_FLAGS = UNDEFINED_WC_FLAGS | WC_WITH_INV  # nothing here can cause that one
TIMESTAMP = calls.WC_FIELDS["timestamp"]


@rule("cq.fields", op=FETCHES, api=APIS, cq=CQS, signal_all=BOTH)
def test_length_of_a_fetch(rig: Rig, op: Op) -> None:
    pair = rig.connect(send_sge=2)
    for size in (8,) * 3 if op in ATOMICS else (1, 32, 64, 65, 3 * pair.mtu + 2, 70_000):
        entries = min(pair.gather_limit(op), 2 - size % 2)
        fetch = pair.prepare(op, gather=[size // entries] * entries)
        pair.post(fetch)
        pair.expect_sent(fetch)  # which checks its byte_len
        pair.settle()  # its length could be what the next one shows


@rule("cq.fields", qp=QPS, cq=CQS, rq=RQS)
def test_no_foreign_flags(rig: Rig) -> None:
    pair = rig.connect()
    for op in claimed_ops(pair):
        transfer = pair.prepare(op)
        pair.post(transfer)
        seen = pair.expect_sent(transfer)
        if transfer.receive:
            if not (received := pair.target.recv_cq.wait(1, pair.arrival_time)):
                raise Missed("The message did not arrive.")
            seen = [*seen, *received]
        for each in seen:
            expect_field("the status", each, "status", 0, "completion.status")  # or it has no flags
            expect_field("the flags that cannot apply", each, "flags", 0, "flags", FOREIGN_FLAGS)


def expect_fields_of_a_message(pair: Pair, op: Op) -> None:
    """Whichever the CQs give."""
    ours, theirs, transfer = pair.initiator, pair.target, pair.prepare(op)
    pair.post(transfer)
    sent = {"wr_id": transfer.request.wr_id, "opcode": WC_OPCODE_OF[op], "qp_num": ours.info.qp_num}
    received = {
        "wr_id": transfer.receive_id,
        "opcode": WcOpcode.RECV,
        "qp_num": theirs.info.qp_num,
        "byte_len": pair.header + len(transfer.message),
        "immediate": transfer.request.immediate,
    }
    if pair.spec.qp == "ud":
        received["src_qp"] = ours.info.qp_num
        if pair.rig.setting.port.link_layer == "InfiniBand":
            level = ours.caller.side.fabric.service_level
            received.update(slid=ours.info.address.lid, sl=level, dlid_path_bits=0)
    for cq, due in (ours.send_cq, sent), (theirs.recv_cq, received):
        seen = cq.wait(1, pair.rig.timeout if due is sent else pair.arrival_time)
        if not seen and due is received and not pair.reliable:
            raise Missed("The datagram was lost.")
        expect_some(seen, "a completion", "none came", "extended.count")
        for field, value in {"status": Status.SUCCESS, **due}.items():
            if cq.gives(field):
                expect_field(f"the {field}", seen[0], field, value, f"extended.{field}")


@rule(
    "cq.extended-fields",
    qp=("rc", "ud"),
    cq=("extended",),
    fields=("one", "all-but-one", "none-or-all"),
    single_threaded=BOTH,
    where=lambda row: row["fields"] == "none-or-all" or not row["single_threaded"],
)
def test_subsets_of_fields(rig: Rig, fields: str) -> None:
    """A device may refuse any subset, such as a timestamp together with the sender's LID."""
    rig.discard(rig.unconnected())  # if this is refused, that is the verdict
    rig.record.binding = True
    bits, accepted = list(calls.WC_FIELDS.values()), 0
    subsets = {
        "one": bits,
        "all-but-one": [calls.WC_BASICS + calls.WC_ADDRESSES - bit for bit in bits[:-1]],
        "none-or-all": [0, sum(bits), calls.WC_BASICS | TIMESTAMP],
    }
    for wc_flags in subsets[fields]:
        try:
            # Or a reader that the library forgot to set is left there by the CQ before.
            pair = rig.connect(wc_flags=wc_flags, heap="ones" if fields == "one" else "")
        except Unsupported:
            continue
        accepted += 1
        expect_fields_of_a_message(pair, Op.SEND_IMM if rig.is_ib else Op.SEND)
        rig.discard(pair)
    if not accepted:
        raise Unsupported("The device accepts none of these subsets of the fields.")
    rig.control(f"{accepted} of {len(subsets[fields])} subsets were accepted.")


@rule("cq.extended-fields", cq=("extended",), wc_flags=(calls.WC_BASICS | TIMESTAMP,))
def test_timestamps_never_go_back(rig: Rig) -> None:
    """A wrap is a step back by most of the counter, and only one can happen here."""
    pair = rig.connect()
    rig.record.binding = True
    sent: list[Completion] = []
    received: list[Completion] = []
    for count in 1, 8, 3, 8:
        pair.post(*(transfers := [pair.prepare() for _ in range(count)]))
        sent += pair.expect_sent(*transfers)
        received += pair.target.recv_cq.wait(count, rig.timeout)
        rig.sleep(0.002)
    for queue in sent, received:
        stamps = [seen.timestamp or 0 for seen in queue]
        back = [(old, new) for old, new in zip(stamps, stamps[1:]) if new < old]
        wrapped = len(back) == 1 and back[0][1] < back[0][0] // 2
        words = "a queue's timestamps never to go back", f"they did {len(back)} times"
        expect(not back or wrapped, *words, "extended.timestamp")
        words = "timestamps to advance", "all were equal"
        expect(len(set(stamps)) > 1, *words, "extended.timestamp")


@rule("cq.extended-fields", qp=QPS, cq=("extended",), rq=RQS, single_threaded=(True,))
def test_single_threaded(rig: Rig) -> None:
    pair = rig.connect(**VARIED, inline=64, cq_size=15)
    rig.record.binding = True
    mixed_traffic(pair, rig.count(9, 18))


@rule("cq.lockless-polling", cq=("extended",), act=("post", "destroy-current", "destroy-another"))
def test_inside_a_poll(rig: Rig, act: str) -> None:
    require_promise(rig, "lockless-polling")
    backlog = Backlog(rig, "send", 63, pairs=3, single_threaded=True, send_depth=4)
    first, second, third = backlog.pairs
    backlog.add(1, second)
    backlog.let_land()
    backlog.add(2, third)
    backlog.add(min(first.initiator.info.send_depth, 56), first)
    backlog.let_land()

    backlog.check(backlog.cq.start_poll())
    if act == "post":  # finding the queue full, a library may look again under the CQ's lock
        first.initiator.sq.try_post(first.prepare(Op.WRITE, flags=0).request)
    else:
        backlog.remove(second if act == "destroy-current" else third, "destroy")
    backlog.check(backlog.cq.finish_poll())

    backlog.drain()


@rule("cq.extended-fields", claimed=True, cq=("extended",))
def test_flags_that_no_mask_names(rig: Rig) -> None:
    """An older program's structure ends before them."""
    end = rig.connect(qp=rig.plain_qp).initiator
    call = CreateCqEx(end.name("cq"), end.memory.context, 4, WC_BASICS, stray_flags=(1 << 30) - 1)
    result = end.caller.attempt(call)
    if not isinstance(result, Refusal):
        end.endings.append(DestroyCq(call.cq))
    words = "a field that comp_mask does not name to be ignored", "the CQ was refused"
    expect(not isinstance(result, Refusal), *words, "refused.ibv_create_cq_ex", [result])
