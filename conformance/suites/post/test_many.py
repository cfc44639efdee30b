"""A few hundred small queues on one context."""

from __future__ import annotations

from collections.abc import Callable

from conformance.calls.conditions import Succeeds
from conformance.calls.data import Refusal, Spec
from conformance.calls.record import Check
from conformance.harness.rig import Rig
from conformance.outcome import PeerLost, SetupError, Unsupported, Violation
from conformance.suites.declare import QPS, rule

WANTED = 300


def make_many(rig: Rig, what: str, advertised: int, make: Callable[[], object], spec: Spec) -> None:
    count = min(WANTED, advertised // 4)
    for number in range(1, count + 1):
        try:
            make()
        except PeerLost:
            raise
        except SetupError as limit:
            raise Unsupported(str(limit)) from None
        except (Violation, Unsupported) as refusal:
            # The errno may be stale, so ask whether a new context still finds memory.
            try:
                with rig.scratch() as elsewhere:
                    elsewhere.open("spare", rig.here, spec)
            except Violation:
                raise Unsupported(
                    f"The system ran out of memory at {what} number {number}."
                ) from None
            raise rig.session.failed(
                Check("refused.small-queue", Succeeds()),
                next(result for _, result in rig.session.log[::-1] if isinstance(result, Refusal)),
                f"{count} small {what}s on one context, of {advertised} advertised",
                f"number {number} was refused",
                refusal=str(refusal),
            ) from None


@rule("post.many-queues", cq=("classic", "extended"))
def test_cqs(rig: Rig) -> None:
    pair = rig.connect(send_depth=1, recv_depth=1)
    make_many(rig, "CQ", pair.initiator.info.limits.max_cq, pair.initiator.add_spare_cq, pair.spec)
    pair.settle()


@rule("post.many-queues", qp=QPS, quick={"qp": "rc"})
def test_qps(rig: Rig) -> None:
    first = rig.connect(send_depth=1, recv_depth=1, cq_size=16)

    def another() -> None:
        rig.open("spare", rig.here, first.spec, first.initiator, ("cq",))

    make_many(rig, "QP", first.initiator.info.limits.max_qp, another, first.spec)
    rig.connect(beside=first, share=("cq",)).settle()
    first.settle()
