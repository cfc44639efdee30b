"""A correct RC device that does its work at random moments, and the records that it gives."""

import random

from conformance.calls import cq, post
from conformance.calls.data import (
    IMMEDIATES,
    RECEIVED,
    SEND_INLINE,
    SEND_SIGNALED,
    SENDS,
    WC_OPCODE_OF,
    WC_WITH_IMM,
    Completion,
    Op,
    Outcome,
    WcOpcode,
)
from conformance.explore import program as p
from conformance.explore.claims import Claims
from conformance.explore.generator import generate
from conformance.explore.oracle import Traits
from conformance.explore.player import Player
from conformance.explore.stage import Stage
from tests.suite.stand_in import Device, StandIn, as_it_is

CLAIMS = Claims(
    "ib",
    {"rc": (Op.SEND, Op.SEND_IMM, Op.WRITE, Op.WRITE_IMM, Op.READ)},
    frozenset({"unsignalled", "fence", "waiting", "rc-wr"}),
)
TRAITS = Traits()


class LazyDevice(Device):
    def __init__(self, script, known):
        super().__init__(script, known)
        self.random, self.batch, self.sizes = random.Random(1), [], {}

    def _answer(self, call):
        for name in self.waiting:
            while self.random.random() < 0.3 or getattr(call, "seconds", 0):
                if not self._step(name):
                    break
        if isinstance(call, post.PostSend):
            self.waiting[call.qp] += map(self._copied, call.requests)
        elif isinstance(call, post.WrBuild):
            self.batch.append(self._copied(call.request))
        elif isinstance(call, (post.WrComplete, post.WrAbort)):
            self.waiting[call.qp] += self.batch * isinstance(call, post.WrComplete)
            self.batch = []
        elif isinstance(call, post.PostRecv):
            self.receives[call.queue] += call.receives
        elif isinstance(call, cq.ReadCqSize):
            return 256
        else:
            return super()._answer(call)
        return None if isinstance(call, (post.WrBuild, post.WrAbort)) else Outcome(0)

    def _copied(self, request):
        return request, self._read(request.gather) if request.flags & SEND_INLINE else None

    def _step(self, name):
        peer, requests = self.peers[name], self.waiting[name]
        if not requests or (requests[0][0].op in RECEIVED and not self.receives[peer]):
            return False
        request, copied = requests.pop(0)
        message = self._read(request.gather) if copied is None else copied
        if request.op is Op.READ:
            self._write(request.gather, self._read([request.remote] * bool(message)))
        elif request.op not in SENDS and message:
            self._write([request.remote], message)
        if request.op in RECEIVED:
            receive = self.receives[peer].pop(0)
            self._write(receive.scatter, message * (request.op in SENDS))
            opcode = WcOpcode.RECV if request.op in SENDS else WcOpcode.RECV_RDMA_WITH_IMM
            self._complete(peer, "recv_cq", receive, opcode, len(message))
            entries = self.entries[self.qps[peer].recv_cq]
            flags = WC_WITH_IMM * (request.op in IMMEDIATES)
            entries[-1] = Completion(*entries[-1][:6], flags, request.immediate)
        if request.flags & SEND_SIGNALED or self.qps[name].sq_sig_all:
            self._complete(name, "send_cq", request, WC_OPCODE_OF[request.op], len(message))
        return True


class LazyTestbed(StandIn):
    def __init__(self, script=as_it_is):
        super().__init__(script)
        self.found["claims of programs"] = CLAIMS

    def _device(self, known):
        if self._latest is None or self._latest.known is not known:
            self._latest = LazyDevice(self._script, known)
        return self._latest


def faultless(program):
    """As much of a program as this device knows."""
    actions = []
    for action in program.actions:
        if isinstance(action, p.Post):
            works = tuple(work._replace(fault="") for work in action.works)
            actions.append(action._replace(works=works))
        elif isinstance(action, p.PostReceives):
            actions.append(action._replace(fault=""))
        elif isinstance(action, (p.Poll, p.Settle, p.Arm, p.Fetch)):
            actions.append(action)
    connections = tuple(
        each._replace(rnr_retry=7, heap="", denied=0) for each in program.connections
    )
    return p.Program(connections, tuple(actions), program.events)


def record(seed):
    return record_of(faultless(generate(seed, CLAIMS)))


def record_of(program, script=as_it_is, traits=TRAITS):
    with LazyTestbed(script).rig() as rig:
        Player(Stage(rig, CLAIMS, traits)).play(program)
        return list(rig.session.log)
