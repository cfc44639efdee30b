"""A scripted stand-in for the calls, on which the harness and the record are tested.

It carries SENDs and WRITEs at once. `script` may answer a call in its place, or change its answer.
"""

import itertools
from collections import defaultdict

from conformance.calls import cq, device, memory, post, qp
from conformance.calls.data import (
    SEND_SIGNALED,
    SENDS,
    WC_OPCODE_OF,
    Address,
    Completion,
    Contents,
    CqEvent,
    CreatedQp,
    Description,
    Limits,
    Outcome,
    Refusal,
    State,
    Status,
    WcOpcode,
)
from conformance.calls.kinds import Effect, effect_of
from conformance.calls.patterns import blank, inverted
from conformance.harness.rig import Rig
from conformance.harness.testbed import Side, Testbed
from conformance.outcome import Record
from conformance.setting import Fabric, Peer, Port, Setting

LIMITS = Limits._make(["ib", *[32] * (len(Limits._fields) - 1)])._replace(
    max_qp_wr=4096, max_cqe=1 << 16, max_msg_sz=1 << 30, atomic_cap=0, device_cap_flags=0
)


def as_it_is(call, answer):
    return answer()


class Device:
    def __init__(self, script, known):
        self.script, self.known = script, known
        self.memory, self.qps, self.peers, self.channels = {}, {}, {}, {}
        self.entries, self.receives = defaultdict(list), defaultdict(list)
        self.events, self.waiting = defaultdict(list), defaultdict(list)
        self.armed, self.numbers = set(), itertools.count(17)

    def perform(self, call):
        result = self.script(call, lambda: self._answer(call))
        if effect_of(call) is Effect.CREATES and not isinstance(result, Refusal):
            self.known[call[0]] = result
        return result

    def perform_all(self, calls, until_stalled=False):
        results = []
        for call in calls:
            results.append(self.perform(call))
            if isinstance(results[-1], Refusal):
                break
        return results

    def unclaimed_events(self):
        return []

    def clear(self):
        pass

    def _answer(self, call):
        if isinstance(call, memory.Mmap):
            self.memory[call.mapping] = bytearray(call.length)
        elif isinstance(call, memory.Fill):
            self._write([call.buffer], call.data or blank(call.buffer.length))
        elif isinstance(call, memory.InvertMemory):
            self._write(call.buffers, inverted(self._read(call.buffers)))
        elif isinstance(call, memory.ReadMemory):
            return Contents(self._read(call.buffers), None)
        elif isinstance(call, cq.CreateCq):
            self.channels[call.cq] = call.channel
        elif isinstance(call, qp.CreateQp):
            self.qps[call.qp] = call
            return CreatedQp(next(self.numbers), call.cap)
        elif isinstance(call, qp.ModifyQp) and call.state is State.RTR:
            self.peers[call.qp] = call.attributes.get("dest_qp_num")
        elif isinstance(call, post.PostRecv):
            self.receives[call.queue] += call.receives
            self._run()
        elif isinstance(call, (post.PostSend, post.WrBuild)):
            self.waiting[call.qp] += call.requests if type(call) is post.PostSend else [call[1]]
            self._run()
        elif isinstance(call, post.WrComplete):
            return Outcome(0)
        elif isinstance(call, cq.PollCq):
            taken = self.entries[call.cq][: call.most]
            del self.entries[call.cq][: call.most]
            return taken
        elif isinstance(call, cq.ReqNotifyCq):
            self.armed.add(call.cq)
        elif isinstance(call, cq.GetCqEvent):
            return CqEvent(self.events[call.channel].pop(0)) if self.events[call.channel] else None
        elif isinstance(call, device.OpenDevice):
            return Address(1, "::1", 1024, None)
        return None

    def _run(self):
        for name, requests in self.waiting.items():
            peer = self.peers[name]
            while requests and (requests[0].op not in SENDS or self.receives[peer]):
                request = requests.pop(0)
                message = self._read(request.gather)
                if request.op in SENDS:
                    receive = self.receives[peer].pop(0)
                    self._write(receive.scatter, message)
                    self._complete(peer, "recv_cq", receive, WcOpcode.RECV, len(message))
                else:
                    self._write([request.remote], message)
                if request.flags & SEND_SIGNALED:
                    self._complete(name, "send_cq", request, WC_OPCODE_OF[request.op], 0)

    def _complete(self, name, which, request, opcode, length):
        queue, number = getattr(self.qps[name], which), self.known[name].qp_num
        entry = Completion(request.wr_id, int(Status.SUCCESS), number, 0, int(opcode), length)
        self.entries[queue].append(entry)
        if queue in self.armed:
            self.armed.remove(queue)
            self.events[self.channels[queue]].append(queue)

    def _read(self, buffers):
        return b"".join(self.memory[b.mapping][b.address : b.address + b.length] for b in buffers)

    def _write(self, buffers, data):
        for buffer in buffers:
            part, data = data[: buffer.length], data[buffer.length :]
            self.memory[buffer.mapping][buffer.address : buffer.address + len(part)] = part


class StandIn(Testbed):
    def __init__(self, script=as_it_is, transport="ib", target_limits=LIMITS):
        self.port = Port("fake0", 1, "fake", transport, "InfiniBand", "active")
        super().__init__(self.port, Fabric(), Peer())
        self.found.update({"latency": 0, "pauses between retries": True})
        self._script, self._latest = script, None
        self._ends = [Side(number, self.port, Fabric()) for number in (0, 1)]
        for side, limits in zip(self._ends, (LIMITS, target_limits)):
            side.description = Description(limits, Address(1, "::1", 1024, None), 0, 0, False)
            side.executor = self._device

    def side(self, number):
        return self._ends[number]

    def rig(self, seed=0, **row):
        return Rig(Setting(self.port, seed=seed), Record(), row, self)

    def _device(self, known):
        """The two ends of a session share one."""
        if self._latest is None or self._latest.known is not known:
            self._latest = Device(self._script, known)
        return self._latest
