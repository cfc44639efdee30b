"""Over a model: plays programs that the oracle once judged too strictly, and names each failure."""

import sys

from conformance.calls.data import Op
from conformance.config.options import Options
from conformance.explore.program import (
    Connection,
    Post,
    PostReceives,
    Program,
    Reconnect,
    Settle,
    Size,
    Work,
)
from conformance.explore.search import play
from conformance.harness.rig import Rig
from conformance.outcome import Record
from conformance.plugin.plan import Plan, find_targets, read_request

PROGRAMS = {
    "a bad entry where only a datagram's header would go": Program(
        (Connection("ud", recv_sge=4, room=Size("zero", 301)),),
        (PostReceives(1, pieces=4, fault="dead"), Post(0, (Work(size=Size("zero", 216)),))),
    ),
    "RESET takes away a completion of a shared receive": Program(
        (Connection(rq="srq", rnr_retry=0), Connection("uc", rq="srq", share=("cq", "srq"))),
        (Post(2), Post(0, (Work(Op.ADD),)), Reconnect(2), Post(2), Settle(0), Post(0)),
    ),
}

if __name__ == "__main__":
    options = Options(suite=("explore",), seed=1)
    request = read_request(options)
    plan = Plan(options, request.cases, find_targets(request, None, print)[0])
    with Rig(plan.setting(plan.targets[0], plan.cases[0], 0), Record(), {}) as rig:
        played = {name: play(rig, each, rig.timeout)[1] for name, each in PROGRAMS.items()}
    sys.exit("\n".join(f"{name}: {each.id}" for name, each in played.items() if each) or 0)
