"""What programs may use on a pair of ports: what the devices claim, or a probe finds."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from conformance.calls.data import (
    OPS_OF,
    SEND_FENCE,
    SEND_SIGNALED,
    SEND_SOLICITED,
    Op,
    Refusal,
    Spec,
    State,
)
from conformance.calls.qp import ModifyQp
from conformance.harness import probes
from conformance.harness.rig import Rig
from conformance.harness.windows import Window
from conformance.outcome import Inconclusive, Unsupported, Violation

WINDOW_OPS = {"rc": (Op.BIND_MW, Op.LOCAL_INV, Op.SEND_INV), "uc": (Op.BIND_MW, Op.LOCAL_INV)}
_SRQ_RESIZE = 1 << 13  # of device_cap_flags
_FLAGS = {"unsignalled": 0, "solicited": SEND_SOLICITED, "fence": SEND_FENCE}


class Claims(NamedTuple):
    transport: str
    ops: dict[str, tuple[Op, ...]]  # by type of QP, for those that there are
    features: frozenset[str]  # such as "extended", "rc-srq", and the provider's promises


def claims_of(rig: Rig) -> Claims:
    return rig.once("claims of programs", _find)


def _find(rig: Rig) -> Claims:
    def offers(attempt: Callable[[Rig], object]) -> bool:
        try:
            with rig.scratch() as probe:
                attempt(probe)
        except (Unsupported, Inconclusive):
            return False
        except Violation:
            pass  # a program will meet it too, and has a record to show for it
        return True

    def works(qp: str, op: Op) -> bool:
        return offers(lambda probe: probes.require(probe, op, Spec(qp)))

    types = [qp for qp in ("rc", "uc", "ud") if offers(partial(Rig.unconnected, qp=qp))]
    if not types:
        raise Unsupported("The device offers neither RC, UC nor UD queue pairs.")
    plain = types[0]
    attempts: dict[str, Callable[[Rig], object]] = {
        "extended": partial(Rig.unconnected, qp=plain, cq="extended"),
        "limit": lambda probe: probe.unconnected(qp=plain, rq="srq").target.srq.arm(1),
    }
    for name, flag in _FLAGS.items():
        flags = flag and flag | SEND_SIGNALED
        attempts[name] = partial(probes.require_flags, flags=flags, spec=Spec(plain))
    for qp in types:
        attempts[f"{qp}-wr"] = partial(Rig.unconnected, qp=qp, api="wr")
        attempts[f"{qp}-srq"] = partial(Rig.unconnected, qp=qp, rq="srq")
    if rig.is_ib:
        attempts.update({"waiting": probes.require_waiting_for_a_receive, "reuse": _reuse})
        attempts["sqd"] = lambda probe: probe.connect().initiator.state.move_to(State.SQD)
        for mw_type in 1, 2:
            attempts[f"mw-{mw_type}"] = partial(_windows, mw_type)
        for qp, ops in WINDOW_OPS.items():
            attempts[f"{qp}-wr-mw"] = partial(Rig.unconnected, qp=qp, api="wr", newer_ops=ops)
    claimed = {*rig.setting.promises} if rig.there.port.driver == rig.here.port.driver else set()
    if all(limits.device_cap_flags & _SRQ_RESIZE for limits in rig.limits):
        claimed.add("srq-resize")
    return Claims(
        rig.setting.port.transport,
        {qp: tuple(op for op in OPS_OF[qp] if works(qp, op)) for qp in types},
        frozenset({*claimed, *(name for name, attempt in attempts.items() if offers(attempt))}),
    )


def _windows(mw_type: int, rig: Rig) -> None:
    pair = rig.unconnected()
    for end in pair.initiator, pair.target:
        Window(end, mw_type)


def _reuse(rig: Rig) -> None:
    pair = rig.connect()
    for end in pair.initiator, pair.target:
        for call in (State.RESET, {}), (State.INIT, end.state.for_init()):
            if isinstance(end.caller.attempt(ModifyQp(end.info.qp, *call)), Refusal):
                raise Unsupported("A QP cannot be used again after RESET.")
