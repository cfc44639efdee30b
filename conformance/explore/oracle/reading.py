"""Reading a record, call by call."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from conformance.calls import cm, cq, device, memory, mw, post, qp
from conformance.calls.conditions import Compare, has_failed
from conformance.calls.data import SEND_INLINE, Handle, Outcome, Request, Route, State
from conformance.calls.kinds import Call
from conformance.calls.patterns import blank, inverted
from conformance.calls.record import Log
from conformance.explore.oracle import contents, events, lifetimes, polls, posts
from conformance.explore.oracle.objection import Objection
from conformance.explore.oracle.state import Cq, Grant, Rq
from conformance.explore.oracle.world import Traits, World

_ACCEPTED = Outcome(0)
_READERS: dict[type, Callable[[Oracle, Any, Any], None]] = {}
Reader = Callable[["Oracle", Any, Any], None]


def judge(log: Log, traits: Traits) -> tuple[int, Objection] | None:
    """The first call whose result the contract does not allow, by its place, and why not."""
    oracle = Oracle(traits)
    for place, (call, result) in enumerate(log):
        try:
            oracle.read(call, result)
        except Objection as objection:
            return place, objection
    return None


def _reads(*kinds: type) -> Callable[[Reader], Reader]:
    def register(reader: Reader) -> Reader:
        _READERS.update(dict.fromkeys(kinds, reader))
        return reader

    return register


class Oracle:
    """`world` says what is outstanding, so that a program can keep within its queues."""

    def __init__(self, traits: Traits) -> None:
        self.world = World(traits)
        self._creations: dict[Handle, tuple[qp.CreateQp, Any]] = {}
        self._batches: dict[Handle, list[tuple[Request, Route | None, bytes | None]]] = {}
        self._callers: dict[Handle, Handle] = {}  # by listener; and listeners by channel

    def read(self, call: Call, result: Any) -> None:
        """Raises an Objection."""
        self.world.time += 1
        if (reader := _READERS.get(type(call))) and not has_failed(result):
            reader(self, call, result)

    @_reads(memory.Mmap)
    def _mmap(self, call: memory.Mmap, _: object) -> None:
        self.world.memory.contexts[call.mapping] = call.context

    @_reads(memory.Fill)
    def _fill(self, call: memory.Fill, _: object) -> None:
        self.world.memory.add(call.buffer, call.data or blank(call.buffer.length))

    @_reads(memory.InvertMemory)
    def _invert(self, call: memory.InvertMemory, _: object) -> None:
        for buffer in call.buffers:
            cell, _ = self.world.memory.find(buffer)
            cell.content, cell.rule = inverted(cell.content), "recv.released-at-completion"

    @_reads(memory.ReadMemory)
    def _read_memory(self, call: memory.ReadMemory, result: Any) -> None:
        contents.read(self.world, call.buffers, result)

    @_reads(memory.RegMr)
    def _reg_mr(self, call: memory.RegMr, _: object) -> None:
        self.world.grants[call.mr] = Grant(call.buffer, call.access, call.pd)

    @_reads(memory.DeregMr)
    def _dereg_mr(self, call: memory.DeregMr, _: object) -> None:
        posts.revoke(self.world.grants[call.mr], None)

    @_reads(cq.CreateCq, cq.CreateCqEx)
    def _create_cq(self, call: cq.CreateCq, _: object) -> None:
        self.world.cqs[call.cq] = Cq(call.cq, call.context, call.channel, call.cqe)

    @_reads(cq.ResizeCq)
    def _resize_cq(self, call: cq.ResizeCq, outcome: Outcome) -> None:
        if not outcome.code:
            queue = self.world.cqs[call.cq]
            queue.size, queue.arms = call.cqe, []  # no page says that an arm outlasts it

    @_reads(cq.ReadCqSize)
    def _read_cq_size(self, call: cq.ReadCqSize, size: int) -> None:
        queue = self.world.cqs[call.cq]
        if size < queue.size:
            words = "size.cqe", f"at least {queue.size} entries", f"it had {size}"
            raise Objection("cq.granted", *words, condition=Compare("value", ">=", queue.size))
        queue.size = size

    @_reads(cq.PollCq)
    def _poll_cq(self, call: cq.PollCq, result: Any) -> None:
        polls.poll(self.world, call, result)

    @_reads(cq.ReqNotifyCq)
    def _req_notify_cq(self, call: cq.ReqNotifyCq, _: object) -> None:
        events.arm(self.world, self.world.cqs[call.cq], call.solicited_only)

    @_reads(cq.GetCqEvent)
    def _get_cq_event(self, call: cq.GetCqEvent, result: Any) -> None:
        events.fetch(self.world, call, result)

    @_reads(device.GetAsyncEvent)
    def _get_async_event(self, call: device.GetAsyncEvent, result: Any) -> None:
        events.fetch_async(self.world, call, result)

    @_reads(qp.CreateSrq)
    def _create_srq(self, call: qp.CreateSrq, result: Any) -> None:
        self.world.srqs[call.srq] = Rq(call.srq, call.pd, result.max_wr, result.max_sge, True)

    @_reads(qp.ModifySrq)
    def _modify_srq(self, call: qp.ModifySrq, _: object) -> None:
        srq = self.world.srqs[call.srq]
        if call.srq_limit is not None:
            srq.limit_arms += 1
            srq.limit = call.srq_limit if call.srq_limit <= srq.spare else 0
        srq.depth = call.max_wr or srq.depth

    @_reads(qp.CreateQp)
    def _create_qp(self, call: qp.CreateQp, result: Any) -> None:
        self._creations[call.qp] = call, result
        lifetimes.create(self.world, call, result)

    @_reads(qp.ModifyQp)
    def _modify_qp(self, call: qp.ModifyQp, _: object) -> None:
        if call.state is State.INIT and self.world.qps[call.qp].gone:
            lifetimes.create(self.world, *self._creations[call.qp])
        lifetimes.modify(self.world, call)

    @_reads(qp.QueryQp)
    def _query_qp(self, call: qp.QueryQp, result: Any) -> None:
        if call.with_cap:
            lifetimes.judge_sizes(self._creations[call.qp][0], result.cap, "cap")
        else:
            lifetimes.judge_state(self.world.qps[call.qp], result)

    @_reads(qp.QueryQpSettings)
    def _query_qp_settings(self, call: qp.QueryQpSettings, result: Any) -> None:
        lifetimes.judge_settings(self.world.qps[call.qp], call.attributes, result)

    @_reads(qp.DestroyQp)
    def _destroy_qp(self, call: qp.DestroyQp, _: object) -> None:
        lifetimes.destroy(self.world, self.world.qps[call.qp])

    @_reads(cm.Listen)
    def _listen(self, call: cm.Listen, _: object) -> None:
        self._callers[call.cm] = call.listener

    @_reads(cm.Connect)
    def _connect(self, call: cm.Connect, _: object) -> None:
        self._callers[call.listener] = call.qp

    @_reads(cm.Accept)
    def _accept(self, call: cm.Accept, _: object) -> None:
        ours, theirs = (self.world.qps[q] for q in (call.qp, self._callers[self._callers[call.cm]]))
        ours.peer, theirs.peer = theirs, ours

    @_reads(post.PostSend)
    def _post_send(self, call: post.PostSend, outcome: Outcome | None) -> None:
        world, sender = self.world, self.world.qps[call.qp]
        excused = posts.excuses(world, sender, call.requests)
        names_none = outcome and outcome.code and outcome.bad_index is None
        if names_none and not sender.sound and world.steers("no-bad-wr-after-a-fault"):
            outcome = None  # any of them may be in the queue
        taken = posts.accepted(world, outcome or _ACCEPTED, excused, sender.kind, "send-errno")
        for request in call.requests[:taken]:
            route = call.routes[request.route] if call.routes else None
            posts.post_send(world, sender, request, route, posts.payload_of(world, sender, request))
        for request in call.requests[taken:]:
            posts.never_runs(world, sender, request, "post.refused-never-runs")

    @_reads(post.PostRecv, post.PostSrqRecv)
    def _post_recv(self, call: post.PostRecv, outcome: Outcome | None) -> None:
        queue = self.world.srqs.get(call.queue) or self.world.qps[call.queue].rq
        posts.post_receives(self.world, queue, call.receives, outcome or _ACCEPTED)

    @_reads(post.WrBuild)
    def _wr_build(self, call: post.WrBuild, _: object) -> None:
        copied = None
        if call.request.flags & SEND_INLINE:
            copied = posts.payload_of(self.world, self.world.qps[call.qp], call.request)
        self._batches.setdefault(call.qp, []).append((call.request, call.route, copied))

    @_reads(post.WrComplete, post.WrAbort)
    def _end_batch(self, call: post.WrComplete, outcome: Outcome | None) -> None:
        world, sender, batch = self.world, self.world.qps[call.qp], self._batches.pop(call.qp, [])
        excused = posts.excuses(world, sender, [request for request, _, _ in batch])
        is_taken = outcome and posts.accepted(world, outcome, excused, sender.kind)
        for request, route, payload in batch:
            if not is_taken:
                posts.never_runs(world, sender, request, "post.batch")
                continue
            if not request.flags & SEND_INLINE:
                payload = posts.payload_of(world, sender, request)
            posts.post_send(world, sender, request, route, payload)

    @_reads(mw.BindMw)
    def _bind_mw(self, call: mw.BindMw, outcome: Outcome) -> None:
        sender = self.world.qps[call.qp]
        excused = posts.excuses(self.world, sender, [call.request])
        if posts.accepted(self.world, outcome, excused, sender.kind):
            posts.post_send(self.world, sender, call.request, None, None)

    @_reads(mw.CopyKey)
    def _copy_key(self, call: mw.CopyKey, _: object) -> None:
        if not call.bits and call.mw in self.world.windows:
            self.world.grants[call.key] = self.world.windows[call.mw]

    @_reads(mw.DeallocMw)
    def _dealloc_mw(self, call: mw.DeallocMw, _: object) -> None:
        posts.revoke(self.world.windows.pop(call.mw, None), None)
