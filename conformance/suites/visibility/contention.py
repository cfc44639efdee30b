"""QPs that all aim their atomics at one word."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from conformance.calls.data import Buffer, Completion, Op, Request
from conformance.harness import probes
from conformance.harness.checks import (
    expect_completions,
    expect_guards,
)
from conformance.harness.pair import Pair
from conformance.race import atomic_history
from conformance.race.atomic_history import Step

SHORT_LIST = 4
_STRIDE = (1 << 32) + 1  # changes both halves


class Contender:
    """One QP's atomics. The word only ever grows, so it never takes a value twice.

    A swap tries to move the word one stride on from where it would be had nobody else moved it
    further, so that every QP tries every step and exactly one of them can win it.
    """

    def __init__(self, pair: Pair, word: Buffer, kind: str, initial: int, count: int) -> None:
        self.pair = pair
        self._replies = pair.initiator.memory.buffer(8 * count)
        self.requests = []
        self.lists: list[range] = []  # the requests that were posted by one call
        for number in range(count):
            reply, wr_id = (self._replies.part(8 * number, 8),), pair.rig.new_id()
            if kind == "add" or (kind == "both" and pair.rig.random.random() < 0.3):
                request = Request(Op.ADD, wr_id, reply, word, operand=_STRIDE)
            else:
                expected = initial + number * _STRIDE
                request = Request(
                    Op.SWAP, wr_id, reply, word, operand=expected, swap=expected + _STRIDE
                )
            self.requests.append(request)

    @staticmethod
    def run_together(rivals: Sequence[Contender], longest: int) -> None:
        """Those in other processes run freely. Here, one posts a list, and the rest short ones."""
        timeout = rivals[0].pair.rig.timeout
        local = [rival for rival in rivals if not rival.pair.initiator.caller.side.link]
        answers = {rival: rival._begin(timeout) for rival in rivals if rival not in local}
        try:
            for turn, start in enumerate(range(0, len(rivals[0].requests), longest)):
                leader = local[turn % len(local)]
                leader._post(start, longest)
                for first in range(start, start + longest, SHORT_LIST):
                    for rival in local:
                        if rival is not leader:
                            rival._post(first, SHORT_LIST)
                for rival in local:
                    due = rival.requests[start : start + longest]
                    rival._expect(rival.pair.initiator.send_cq.wait(len(due), timeout), due)
        finally:
            results = {rival: answer() for rival, answer in answers.items()}
        for rival, seen in results.items():
            rival._expect(seen, rival.requests)

    def history(self) -> list[Step]:
        replies = self.pair.initiator.memory.read([self._replies])
        expect_guards("the atomics' result buffers", replies)
        order = probes.atomic_order(self.pair.rig).reply
        olds = [
            int.from_bytes(replies.data[at : at + 8], order)
            for at in range(0, len(replies.data), 8)
        ]
        return [
            atomic_history.add(request.operand, old)
            if request.op is Op.ADD
            else atomic_history.swap(request.operand, request.swap, old)
            for request, old in zip(self.requests, olds)
        ]

    def _post(self, start: int, count: int) -> None:
        if requests := self.requests[start : start + count]:
            self.pair.initiator.sq.post(*requests)
            self.lists.append(range(start, start + len(requests)))

    def _begin(self, seconds: float) -> Callable[[], list[Completion]]:
        end = self.pair.initiator
        return end.sq.begin_pumping(self.requests, end.spec.send_depth, end.send_cq, seconds)

    def _expect(self, seen: Sequence[Completion], due: Sequence[Request]) -> None:
        wr_ids = [request.wr_id for request in due]
        expect_completions("atomic", seen, wr_ids, self.pair.initiator.info.qp_num)


def read_word(pairs: Sequence[Pair], word: Buffer) -> int:
    """The word, once a SEND behind every QP's atomics has made it visible to the target."""
    for pair in pairs:
        pair.settle()
    seen = pairs[0].target.memory.read([word])
    expect_guards("the atomics' word", seen)
    return int.from_bytes(seen.data, probes.atomic_order(pairs[0].rig).word)
