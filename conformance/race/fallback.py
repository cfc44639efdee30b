"""The races that one Python thread can make, for hosts without a compiler."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from typing import Any

from conformance.calls.data import RECEIVED, SENDS, Op
from conformance.harness.checks import (
    expect,
    expect_completions,
    expect_contents,
    expect_some,
)
from conformance.harness.pair import Pair, Transfer
from conformance.outcome import Missed, Violation
from conformance.race.layout import Loop, Watch
from conformance.race.model import Score, Shot

_FEWEST_TRIALS = 2


def can_run(name: str, choices: dict[str, Any]) -> bool:
    if choices.get("counts_events"):
        return False
    return name in ("overwrite", "ready", "relay", "loop", "fetch") or (
        name == "arrival" and choices["watch"] != Watch.MEMORY
    )


class PythonRace:
    """Takes the arguments of NativeRace."""

    engine = "python"
    threads: tuple[int, ...] = (1,)

    def __init__(self, name: str, pair: Pair, sizes: Sequence[int], **choices: Any) -> None:
        self.pair, self._sizes, self._choices = pair, sizes, choices
        self._op: Op = choices["op"]
        self._trial: Callable[[Shot, Score], None] = getattr(self, f"_{name}")
        self._control_may_fault = name in ("overwrite", "ready")
        self._watches_sends = choices.get("watch") == Watch.SEND

    def run(self, shot: Shot) -> Score:
        score, end = Score(), time.monotonic() + shot.seconds
        while score.trials < shot.trials and (
            score.trials < _FEWEST_TRIALS or time.monotonic() < end
        ):
            score.trials += 1
            try:
                self._trial(shot, score)
            except (Violation, Missed) as problem:
                if shot.control and self._control_may_fault:
                    score.control_lost += isinstance(problem, Violation)
                    self.pair.reconnect()
                else:
                    score.problem = problem
                break
            self.pair.recycle()
        return score

    def _prepare(self, inline: bool = False) -> Transfer:
        size = self.pair.rig.random.choice(self._sizes)
        return self.pair.prepare(self._op, size, inline=inline)

    def _overwrite(self, shot: Shot, score: Score) -> None:
        pair, transfer = self.pair, self._prepare(inline=not shot.control)
        pair.post(transfer)
        _pause(shot)
        pair.initiator.memory.invert(transfer.source)
        if done := pair.initiator.send_cq.poll(1):
            expect_completions("send", done, [transfer.request.wr_id], pair.initiator.info.qp_num)
        else:
            score.in_window += 1
            pair.expect_sent(transfer)
        pair.expect_received(transfer)
        if transfer.op not in RECEIVED:
            pair.settle()
            pair.expect_placed(transfer)

    def _ready(self, shot: Shot, score: Score) -> None:
        pair, transfer = self.pair, self._prepare()
        steps = [lambda: pair.post_receives(transfer), lambda: self._send(transfer)]
        steps[shot.control]()
        _pause(shot)
        steps[not shot.control]()
        score.in_window += 1
        pair.expect_sent(transfer)
        if shot.control and pair.rig.is_iwarp:
            arrived = pair.target.recv_cq.wait(1, pair.rig.short_timeout / 10)
            expect(arrived and not arrived[0].status, "the message", "it was refused")
        else:
            pair.expect_received(transfer)

    def _relay(self, shot: Shot, score: Score) -> None:
        pair = self.pair
        pair.deliver(self._prepare())
        score.in_window += 1
        self.pair = Pair(pair.rig, pair.spec, pair.target, pair.initiator)

    def _arrival(self, shot: Shot, score: Score) -> None:
        pair, data = self.pair, self._prepare()
        last, buffers, wanted = data, data.sink, data.message
        if "signal" in self._choices:
            data, last = data.but(flags=0), pair.prepare(self._choices["signal"], 8)
            if data.word_after:
                buffers, wanted = (data.request.remote,), data.word_after
        pair.post(*((data,) if last is data else (data, last)))
        _pause(shot)
        found, (seen,) = self._queue.wait_and_read(1, 0, [buffers])
        if not found:
            score.in_window += 1
            found, (seen,) = self._queue.wait_and_read(1, pair.arrival_time, [buffers])
        self._finish(last, found)
        expect_contents("the data", wanted, seen, pair.header * (data.op in SENDS))

    def _loop(self, shot: Shot, score: Score) -> None:
        pair, transfer = self.pair, self._prepare()
        pair.post(transfer)
        _pause(shot)
        found = [] if shot.stretched else self._queue.poll(1)
        score.early += len(found)
        armed = not found or self._choices.get("loop") == Loop.ALWAYS_ARMS
        if armed:
            self._queue.arm()
        if shot.control and not found:
            armed = not self._event(pair.rig.settle_time)
            if armed and (found := self._queue.poll(1)):
                armed = not self._event(pair.rig.settle_time)
                score.control_lost += armed
        elif not found:
            found = self._queue.poll(1)
            score.in_window += len(found)
            score.late += not found
            while armed and not found:
                self._expect_event()
                armed = not (found := self._queue.poll(1))
                if armed:
                    self._queue.arm()
                    found = self._queue.poll(1)
        self._finish(transfer, found)
        if armed:
            pair.post(transfer := self._prepare())
            self._expect_event()
            self._finish(transfer, [])

    def _fetch(self, shot: Shot, score: Score) -> None:
        transfer = self._prepare()
        self.pair.post_receives(transfer)
        self._queue.arm()
        _pause(shot)
        self._send(transfer)
        self._expect_event()
        found = self._queue.poll(1)
        score.in_window += 1
        if not self._choices.get("tolerant"):
            expected = "a completion once its event was fetched"
            expect_some(found, expected, "the CQ was empty", "race.no-entry")
        self._finish(transfer, found)

    @property
    def _queue(self) -> Any:
        return self.pair.initiator.send_cq if self._watches_sends else self.pair.target.recv_cq

    def _send(self, transfer: Transfer) -> None:
        self.pair.initiator.sq.post(transfer.request)

    def _event(self, seconds: float) -> object:
        endpoint = self.pair.initiator if self._watches_sends else self.pair.target
        return endpoint.channel.fetch(seconds)

    def _expect_event(self) -> None:
        if self._event(self.pair.rig.short_timeout):
            return
        if not self._queue.wait(1, self.pair.arrival_time) and not self.pair.reliable:
            raise Missed("An unreliable message was lost.")
        event = self._event(self.pair.rig.short_timeout)
        expect_some(event, "an event after the arm", "none came", "race.no-event")

    def _finish(self, transfer: Transfer, found: list[Any]) -> None:
        """Takes the completions that are still due. `found` came from the watched CQ."""
        pair = self.pair
        if not found:
            pair.expect_sent(transfer)
            pair.expect_received(transfer)
        elif self._watches_sends:
            expect_completions("send", found, [transfer.request.wr_id], pair.initiator.info.qp_num)
            pair.expect_received(transfer)
        elif transfer.receive:
            expect_completions("receive", found, [transfer.receive.wr_id], pair.target.info.qp_num)
            pair.expect_sent(transfer)


def _pause(shot: Shot) -> None:
    end = time.perf_counter_ns() + abs(shot.delay_ns)
    while time.perf_counter_ns() < end:
        time.sleep(0)
