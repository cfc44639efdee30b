"""The completions of the requests that begin and end a binding, by each way of polling."""

from __future__ import annotations

from conformance.calls.data import Op
from conformance.harness.rig import Rig
from conformance.suites.declare import APIS, CQS, rule
from conformance.suites.mw.claims import connect
from conformance.suites.mw.grant import Grant


@rule("mw.revoked", claimed=True, api=APIS, cq=CQS)
def test_each_completion_has_its_opcode(rig: Rig) -> None:
    """Some adapters run both as one kind of request, and the library remembers which it was."""
    grant = Grant(connect(rig, 2, Op.LOCAL_INV), 2)
    for _ in range(3):
        grant.bind().expect_served(Op.READ)
        grant.revoke("local-inv")
    grant.expect_denied(Op.READ)
