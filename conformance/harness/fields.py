"""The fields of a successful completion, as far as verbs defines them.

pkey_index is defined only for the GSI QP, and the sender's address only for datagrams.
"""

from __future__ import annotations

from conformance.calls import data
from conformance.calls.data import Completion, Request
from conformance.harness.checks import expect_field, expect_opcode
from conformance.harness.endpoint import Endpoint


def expect_send_fields(end: Endpoint, request: Request, seen: Completion) -> None:
    op = request.op
    expect_opcode("send completion", data.WC_OPCODE_OF[op], seen)
    foreign = data.UNDEFINED_WC_FLAGS | data.WC_WITH_IMM * (op not in data.IMMEDIATES)
    foreign |= data.WC_WITH_INV * (op not in data.INVALIDATING)
    _expect_no_flags("send", seen, foreign)
    if op in data.FETCHES and end.send_cq.gives("byte_len"):
        length = sum(entry.length for entry in request.gather)
        expect_field(f"the byte_len of {op.name}", seen, "byte_len", length, "send.byte_len")


def expect_sender_fields(sender: Endpoint, receiver: Endpoint, seen: Completion) -> None:
    """What a receive's completion says besides what arrived."""
    _expect_no_flags("receive", seen, data.UNDEFINED_WC_FLAGS)
    if receiver.spec.qp != "ud":
        return
    expect_field("the receive's src_qp", seen, "src_qp", sender.info.qp_num, "receive.src_qp")
    port, address = receiver.caller.side.port, sender.info.address
    if (port.transport, port.link_layer) == ("ib", "Ethernet"):
        expect_field("the GRH flag", seen, "flags", data.WC_GRH, "receive.grh", data.WC_GRH)
    elif port.link_layer == "InfiniBand" and seen.slid is not None and not seen.flags & data.WC_GRH:
        base = 0xFFFF >> address.lmc << address.lmc  # a router would have put its own LID there
        expect_field("the slid", seen, "slid", address.lid, "receive.slid", base)


def _expect_no_flags(queue: str, seen: Completion, flags: int) -> None:
    if seen.flags & flags:  # nearly every completion comes by, so a good one is not logged
        what = f"the flags that cannot apply to the {queue}"
        expect_field(what, seen, "flags", 0, f"{queue}.foreign-flags", flags)
