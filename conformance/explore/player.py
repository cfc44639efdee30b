"""Playing a program on a device, with the oracle reading along."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from conformance.calls.data import Event, Op, State
from conformance.calls.qp import ModifySrq, QueryQpSettings
from conformance.explore import program as p
from conformance.explore.oracle.lifetimes import QUERIED
from conformance.explore.polling import Poller
from conformance.explore.posting import Poster
from conformance.explore.stage import End, Stage

_LOOKS = 50
_NEW_PSNS = 0x555555  # far from the packets of the last life that are still on their way


class Player:
    def __init__(self, stage: Stage) -> None:
        self._stage, self._world = stage, stage.world
        self._poller = Poller(stage)
        self._poster = Poster(stage, self._poller)
        self._actions: dict[type, Callable[[End, Any], None]] = {
            p.Post: self._poster.post,
            p.PostReceives: self._post_receives,
            p.Bind: self._poster.bind,
            p.Invalidate: lambda end, _: self._poster.invalidate(end),
            p.Settle: lambda _, action: self._poller.settle(action.retries_too),
            p.Fetch: lambda end, _: self._poller.fetch_events(end.point.memory.context),
            p.Halt: lambda end, _: end.point.state.move_to(State.ERR),
            p.Poll: self._poll,
            p.Arm: self._arm,
            p.Resize: self._resize,
            p.Limit: self._limit,
            p.Pause: self._pause,
            p.Reconnect: self._reconnect,
            p.Destroy: self._destroy,
            p.Query: self._query,
        }

    def play(self, program: p.Program) -> None:
        """Raises an Objection, or a Violation if a call that has to succeed is refused."""
        stage = self._stage
        stage.open(program)
        if stage.rig.is_iwarp:  # whose passive end may not send until a message has come
            for end in stage.ends[::2]:
                self._poster.post(end, p.Post(0))
                self._poller.settle()
        stage.set_up = stage.read
        for action in program.actions:
            end = stage.ends[action.end]
            if not stage.qp(end).destroyed:
                self._actions[type(action)](end, action)
                stage.catch_up()
        self._conclude()

    def _conclude(self) -> None:
        """Whatever is still open gets the chance to show, and all memory is looked at again."""
        stage, poller = self._stage, self._poller
        living = [end for end in stage.ends if not stage.qp(end).destroyed]
        for end in living:
            if stage.qp(end).paused:
                self._pause(end, None)
        self._serve(living)
        for end in living:
            qp = stage.qp(end)
            unseen = qp.sends or (qp.reliable and any(send.remote_writes for send in qp.unplaced))
            if qp.sound and unseen:
                self._poster.post(end, p.Post(0))
        self._serve(living)
        for end in living:
            qp = stage.qp(end)
            if not qp.halted and (qp.sends or not qp.sound) and stage.rig.is_ib:
                end.point.state.move_to(State.ERR)
        stage.catch_up()
        poller.settle()
        for cq in self._world.cqs.values():
            poller.drain(cq)
        for context in stage.homes:
            poller.fetch_events(context)
        poller.look_at(self._world.memory)

    def _serve(self, ends: list[End]) -> None:
        """Settles, with receives for the messages that wait, for as long as that gets on."""
        while True:
            completions = self._world.completions
            for end in ends:
                if (qp := self._stage.qp(end)).reliable and qp.sound and qp.rq.spare < 0:
                    self._poster.post_receives(end, p.PostReceives(0, -qp.rq.spare))
            self._poller.settle()
            if self._world.completions == completions:
                return

    def _post_receives(self, end: End, action: p.PostReceives) -> None:
        """A queue that has taken more than it granted must then serve them all."""
        self._poster.post_receives(end, action)
        rq, peer = self._stage.qp(end).rq, self._stage.peer(end)
        if len(rq.posted) > rq.depth and self._stage.qp(peer).sound:
            self._poster.post(peer, p.Post(0, times=max(0, rq.spare), starved=True))

    def _poll(self, end: End, action: p.Poll) -> None:
        queue = end.cq(action.of_sends)
        other = "classic" if queue.style == "batch" else "batch"
        cq, style = self._world.cqs[queue.handle], other if action.other_api else queue.style
        if not (action.waits and self._poller.wait(cq, action.most, style)):
            self._poller.poll(cq, action.most, style=style)

    def _arm(self, end: End, action: p.Arm) -> None:
        if end.point.spec.events:
            end.cq(action.of_sends).arm(action.solicited_only)

    def _resize(self, end: End, action: p.Resize) -> None:
        queue = end.cq(action.of_sends)
        cq = self._world.cqs[queue.handle]
        if not queue.resize(max(2, cq.load + action.slack)).code:
            queue.size()
            if self._stage.steers("resizes-without-a-poll"):
                self._poller.poll(cq, 1, style="batch")

    def _limit(self, end: End, action: p.Limit) -> None:
        rq = self._stage.qp(end).rq
        if rq.is_shared and rq.spare < 2:
            self._poster.post_receives(end, p.PostReceives(0, 2))
        limit = min(rq.spare - action.below, rq.depth - 1)
        if rq.is_shared and limit > 0:
            end.point.caller.do(ModifySrq(rq.handle, srq_limit=limit))
        if rq.is_shared and action.grows:
            end.point.caller.do(ModifySrq(rq.handle, max_wr=rq.depth + action.grows))

    def _pause(self, end: End, _: object) -> None:
        stage, qp, point = self._stage, self._stage.qp(end), end.point
        if qp.paused:
            # A QP that has failed in the meantime would refuse.
            if qp.sound:
                point.state.move_to(State.RTS)
                stage.catch_up()
                if qp.sends and stage.steers("resume-without-a-post"):
                    self._post_to_resume(end)
            return
        self._poller.settle()
        has_lapped = end.posted >= point.info.send_depth
        if qp.sends or not (qp.sound and end.may_send):
            return
        if has_lapped and stage.steers("sqd-after-a-lap"):
            return
        point.state.move_to(State.SQD, en_sqd_async_notify=1)
        for _ in range(_LOOKS):
            if not point.caller.do(QueryQpSettings(qp.handle, ())).sq_draining:
                break
            point.qp_event((Event.SQ_DRAINED,), stage.rig.timeout / _LOOKS)

    def _post_to_resume(self, end: End) -> None:
        """If there is no room for the post, the requests that wait are flushed instead."""
        qp, posted = self._stage.qp(end), end.posted
        if len(qp.sends) < qp.cap.max_send_wr and qp.send_cq.load + 2 < qp.send_cq.size:
            self._poster.post(end, p.Post(0, starved=True))
        if end.posted == posted:
            end.point.state.move_to(State.ERR)
            self._stage.catch_up()

    def _reconnect(self, end: End, action: p.Reconnect) -> None:
        stage, ends = self._stage, (end, self._stage.peer(end))
        if any(stage.qp(each).destroyed for each in ends):
            return
        for each in ends:
            if action.through_error or (stage.qp(each).sends and stage.steers("reset-with-sends")):
                each.point.state.move_to(State.ERR)
            each.point.state.move_to(State.RESET)
        for each in ends:
            while each.windows:
                each.windows.popitem()[1].deallocate()
            each.posted, each.bound, each.accessed, each.fetched = 0, [], None, ()
            info = each.point.info
            each.point.info = info._replace(psn=(info.psn + _NEW_PSNS) % (1 << 24))
        stage.catch_up()
        # From an SRQ, nothing but its place in the CQ tells which life a completion belongs to.
        for qp in map(stage.qp, ends):
            if qp.rq.is_shared:
                self._poller.drain(qp.recv_cq)
        stage.connect(*ends)

    def _destroy(self, end: End, _: object) -> None:
        stage, qp = self._stage, self._stage.qp(end)
        if any(send.op in (Op.BIND_MW, Op.LOCAL_INV) for send in qp.sends):
            end.point.state.move_to(State.ERR)  # since its windows go first
        peer = stage.peer(end)
        if not (qp.reliable or stage.qp(peer).gone) and stage.qp(peer).sends:
            peer.point.state.move_to(State.ERR)  # as in Poster, for the sake of the number's heir
        end.point.destroy_qp()
        end.windows.clear()
        stage.catch_up()
        self._poller.look_at(self._world.memory.ripe)

    def _query(self, end: End, _: object) -> None:
        if self._stage.rig.is_ib:
            for with_cap in False, True:
                end.point.state.query(with_cap)
            if (qp := self._stage.qp(end)).sound:
                asked = tuple(name for name in QUERIED if name in qp.settings)
                end.point.caller.do(QueryQpSettings(qp.handle, asked))
