"""Atomics that contend for one word."""

from __future__ import annotations

import ctypes
from collections.abc import Sequence

from conformance.calls.data import Op
from conformance.harness import probes
from conformance.harness.pair import Pair
from conformance.outcome import Violation
from conformance.race import atomic_history, faults
from conformance.race.driver import NativeRace, crowd_size, mask_of
from conformance.race.model import Score, Shot

_ATOMICS_PER_LANE, _REPLY_BYTES = 48, 64


class Contest:
    """`pairs` share their target's memory. With `with_cpu`, the second thread adds by itself."""

    engine = "native"

    def __init__(
        self, pairs: Sequence[Pair], ops: Sequence[Op], with_cpu: bool = False, binding: bool = True
    ) -> None:
        self.threads: tuple[int, ...] = (2 if with_cpu else min(crowd_size(), len(pairs)),)
        self._pairs, self._binding = pairs, binding
        self._history = (ctypes.c_uint64 * (2 * _ATOMICS_PER_LANE * len(pairs)))()
        self._race = NativeRace(
            "contend",
            pairs[0],
            [8],
            ops=mask_of(ops),
            with_cpu=with_cpu,
            history=ctypes.addressof(self._history),
        )
        self._race.add_lanes([pair.initiator for pair in pairs], _REPLY_BYTES)

    def run(self, shot: Shot) -> Score:
        plan = self._race.plan
        initial = plan.word_value
        tally = self._race.call(shot._replace(trials=len(self._history) // 2))
        score = Score(tally.trials, tally.in_window, problem=faults.problem_of(tally))
        if score.problem:
            return score
        plan.word_value = final = self._word()
        added, old = self._history[::2], self._history[1::2]
        try:
            if plan.with_cpu:
                _check_sum(initial + sum(added) + tally.cpu_adds, final)
            else:
                adds = list(zip(added, old))
                lanes = [
                    adds[at : at + _ATOMICS_PER_LANE]
                    for at in range(0, len(adds), _ATOMICS_PER_LANE)
                ]
                score.in_window = atomic_history.check_adds(initial, lanes, final)
                score.control_lost = added.count(0)
        except Violation as violation:
            if self._binding:
                score.problem = violation
            else:
                score.violations, score.in_window = 1, max(1, score.in_window)
        return score

    def _word(self) -> int:
        pair = self._pairs[0]
        with pair.rig.session.forgetting():  # so that a failure's record ends with the race
            pair.settle()
            content = pair.target.memory.read([self._race.word]).data
        return int.from_bytes(content, probes.atomic_order(pair.rig).word)


def _check_sum(expected: int, final: int) -> None:
    if final != expected:
        raise Violation(
            f"Expected the word to hold the sum of the CPU's and the device's adds, {expected:#x}, "
            f"but it was {final:#x}."
        )
