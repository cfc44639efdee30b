"""Creating objects exactly as asked, where a refusal is one of the right answers."""

from __future__ import annotations

from typing import Any

from conformance.calls.conditions import Compare
from conformance.calls.cq import CreateCq, DestroyCq
from conformance.calls.data import Capacities, Refusal
from conformance.calls.kinds import Call
from conformance.calls.qp import CreateQp, CreateSrq, DestroyQp, DestroySrq
from conformance.harness import creation
from conformance.harness.checks import expect_that
from conformance.harness.endpoint import Endpoint
from conformance.harness.rig import Rig
from conformance.outcome import Unsupported

# Where a sum or a product of sizes overflows 32 bits.
ABSURD = (1 << 28, (1 << 31) - 1, (1 << 32) - 1)


def require_promise(rig: Rig, promise: str) -> None:
    if promise not in rig.setting.promises:
        raise Unsupported(f"The provider's file does not promise {promise}.")
    rig.record.binding = True


def try_qp(end: Endpoint, cap: Capacities) -> Any:
    """Like the endpoint's own. Returns a CreatedQp or a Refusal, and leaves nothing."""
    call = CreateQp(
        *(end.name("trial_qp"), end.memory.context, end.memory.pd, end.spec.qp),
        *(end.send_cq.handle, end.recv_cq.handle, cap),
        send_ops=creation.send_ops(end.spec, end.info.limits),
    )
    return _try(end, call, DestroyQp(call.qp))


def try_srq(end: Endpoint, max_wr: int, max_sge: int) -> Any:
    call = CreateSrq(end.name("trial_srq"), end.memory.pd, max_wr, max_sge)
    return _try(end, call, DestroySrq(call.srq))


def try_cq(end: Endpoint, size: int, vector: int = 0) -> Any:
    call = CreateCq(end.name("trial_cq"), end.memory.context, size, vector=vector)
    return _try(end, call, DestroyCq(call.cq))


def expect_at_least(result: Any, field: str, asked: int) -> None:
    """`field` may be dotted, as in "cap.max_send_wr"."""
    seen, name = result, field.rpartition(".")[2]
    for part in field.split("."):
        seen = getattr(seen, part)
    condition = Compare(field, ">=", asked)
    expect_that(
        result, condition, f"{name} to be at least {asked}", f"it was {seen}", f"size.{name}"
    )


def _try(end: Endpoint, call: Call, ending: Call) -> Any:
    result = end.caller.attempt(call)
    if not isinstance(result, Refusal):
        end.caller.do(ending)
    return result
