"""Finding a race's window, spending the trials there, and saying what they showed."""

from __future__ import annotations

import itertools
import os
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from statistics import fmean
from typing import NamedTuple

from conformance.harness.rig import Rig
from conformance.outcome import Inconclusive, Violation
from conformance.race.model import Race, Score, Shot

DELAYS_NS = (0, 128, 512, 2048, 8192, 32768, 131072)
LONGEST_DELAY_NS = 1 << 26

_SECONDS = {"quick": 0.075}
_USUAL_SECONDS = 0.3
_LEAST_TRIALS_PER_SECOND = 2000  # a slower or busier machine gets more time
_MOST_OVERTIME = 4
_WANTED_HITS, _SECONDS_TO_HIT = 10, 5.0
_TRIALS_TO_FIRST_HIT = 10_000  # with none by then, more time is unlikely to help
_SHOTS, _SURVEY_TRIALS, _UNLIMITED = 8, 4, 1 << 40
_SEARCH_GAIN, _TRACKING_GAIN = 1.6, 0.2  # the most that one run moves the delay, in doublings
_COLUMNS = ("trials", "in_window", "control_trials", "control_lost", "violations")


class Placing(NamedTuple):
    threads: int
    mirrored: bool


def bound_95(hits: int) -> float:
    """The highest violation rate at which so many clean trials still have one chance in twenty."""
    return float(1 - 0.05 ** (1 / hits)) if hits else 1.0


def bucket(delay_ns: int) -> int:
    """The power of two at or next below the delay, with its sign."""
    size = 1 << abs(delay_ns).bit_length() >> 1
    return -size if delay_ns < 0 else size


class Sweep:
    """The trials of one case. `weight` scales its share of the profile's time.

    An observing case sets `least_hits`, since "never seen" after a few would differ between runs.
    """

    def __init__(
        self,
        rig: Rig,
        weight: float = 1,
        least_hits: int = 1,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        scale = weight * max(1, rig.setting.tuning.get("race_scale", 1))
        self.seconds = scale * _SECONDS.get(rig.setting.profile, _USUAL_SECONDS)
        self.totals: Counter[str] = Counter()
        self._rig, self._clock, self._least_hits, self._engine = rig, clock, least_hits, ""
        self._rows: defaultdict[int, Counter[str]] = defaultdict(Counter)
        self._one_cpu = len(os.sched_getaffinity(0)) == 1

    def run(self, race: Race, shot: Shot) -> Score:
        """Makes one run of trials, and ends the case if it found a violation."""
        score = race.run(shot)
        counts = Counter(control_lost=score.control_lost)
        counts["violations"] = score.violations + isinstance(score.problem, Violation)
        if shot.control:
            counts["control_trials"] = score.trials
        else:
            counts.update(trials=score.trials, in_window=score.in_window, waited=score.waited_ns)
        self._rows[bucket(shot.delay_ns + shot.spread_ns // 2)].update(counts)
        self.totals.update(counts)
        self._engine = race.engine
        if score.problem:
            self._record()
            raise score.problem
        return score

    def from_zero(
        self, race: Race, control: Race | None = None, delays: Sequence[int] = DELAYS_NS
    ) -> None:
        """For a window that opens at once: the sooner the second action, the harder the test."""
        scout = control or race
        survey = {
            delay: self.run(scout, Shot(_SURVEY_TRIALS, delay, control=control is not None))
            for delay in delays
        }
        window = (
            [delay for delay, score in survey.items() if score.control_lost]
            or [delay for delay, score in survey.items() if score.in_window]
            or list(delays)
        )
        later = itertools.cycle(window)
        for number, shot in enumerate(self.shots(race)):
            self.take(race, shot._replace(delay_ns=0 if number % 3 < 2 else next(later)))

    def late_control(self, race: Race) -> None:
        """Takes the two actions in the wrong order, ever further apart, until that goes wrong."""
        lateness = 64
        while not self.totals["control_lost"] and lateness <= LONGEST_DELAY_NS:
            self.run(race, Shot(2, -lateness, control=True))
            lateness *= 4

    def across(self, race: Race, control: bool = False) -> None:
        """For a completion that must land inside an event loop.

        The loop is first stretched until it cannot miss. Then it runs at full speed, after a delay
        that follows the moment of landing: longer if that came too late, shorter if too early.
        """
        delay = 1024
        while delay < LONGEST_DELAY_NS:
            if self.run(race, Shot(_SURVEY_TRIALS, delay, stretched=True)).late <= 1:
                break
            delay *= 4
        self.run(race, Shot(2 * _WANTED_HITS, 2 * delay, stretched=True))
        for wider in 2, 8, 32:
            if not self.totals["control_lost"]:
                self.run(race, Shot(1, wider * delay, control=True, stretched=True))
        found = {threads: self._locate(race, threads, delay) for threads in race.threads}
        aims: dict[Placing, float] = {}
        for shot in self.shots(race):
            placing = Placing(shot.threads, shot.mirrored)
            aim = aims.get(placing, found[shot.threads])
            aimed = _around(shot, aim)
            aims[placing] = _follow(aim, self.take(race, aimed), _TRACKING_GAIN)
            if control:
                self.run(race, aimed._replace(control=True))

    def steadily(self, race: Race, spreads: Sequence[int] = (0,)) -> None:
        """For a race that makes its own overlap. Each side waits up to a spread at random."""
        for shot, spread in zip(self.shots(race), itertools.cycle(spreads)):
            self.take(race, shot._replace(spread_ns=spread))

    def flat_out(self, race: Race) -> None:
        """For a race that tests the same with any number of threads, so that only speed counts."""
        for shot in self.shots(race, varied=False):
            self.take(race, shot)

    def shots(self, race: Race, varied: bool = True) -> Iterator[Shot]:
        """Runs to `take` until the time is spent.

        Each placing of the threads is tried, since a software device may work on one CPU only.
        Then most runs have the placing that hits most, and some another number of threads.
        """
        self._yields: defaultdict[Placing, list[float]] = defaultdict(list)
        sides = (False, True) if varied else (False,)
        placings = [Placing(count, mirrored) for mirrored in sides for count in race.threads]
        began = self._clock()
        for placing in placings:
            yield Shot(_UNLIMITED, 0, 0, *placing, seconds=self.seconds / _SHOTS / 2)
        for number in itertools.count():
            if self._is_done(self._clock() - began):
                return
            best, *rest = sorted(placings, key=lambda each: -fmean(self._yields[each]))
            others = [each for each in rest if each.threads != best.threads] or rest
            placing = others[0] if varied and number % 4 == 1 else best
            # Starting the threads takes time, so runs that are all alike are few and long.
            share = 1 / _SHOTS if varied else (_SHOTS - 1) / _SHOTS
            yield Shot(_UNLIMITED, 0, 0, *placing, seconds=self.seconds * share)

    def take(self, race: Race, shot: Shot) -> Score:
        began = self._clock()
        score = self.run(race, shot)
        rate = score.in_window / max(self._clock() - began, 1e-9)
        self._yields[Placing(shot.threads, shot.mirrored)].append(rate)
        return score

    def conclude(self, window: str, control: str = "") -> None:
        """`window` and `control` say what a hit and a lost control mean, each as a clause."""
        self._record()
        trials, hits, lost = (self.totals[key] for key in ("trials", "in_window", "control_lost"))
        if not hits or (hits < self._least_hits and not self.totals["violations"]):
            count = f"only {hits}" if hits else "none"
            cure = " It needs two CPUs." if self._one_cpu else ""
            raise Inconclusive(f"In {count} of {trials} trials {window}.{cure}")
        evidence = f"In {hits} of {trials} trials {window}."
        if lost and control:
            evidence += f" In {lost} control trial{'s' * (lost > 1)} {control}."
        if self._engine != "native":
            evidence += " The race ran in Python, which is too slow for narrow windows."
        self._rig.control(evidence)

    def _is_done(self, spent: float) -> bool:
        if self.totals["violations"]:
            return True
        wanted = max(_WANTED_HITS, self._least_hits)
        hits = self.totals["in_window"]
        hopeful = not self._one_cpu and (hits or self.totals["trials"] < _TRIALS_TO_FIRST_HIT)
        if hits < wanted and spent < _SECONDS_TO_HIT and hopeful:
            return False
        is_short = self.totals["trials"] < _LEAST_TRIALS_PER_SECOND * self.seconds
        overtime = _MOST_OVERTIME if is_short and self._engine == "native" else 1
        return spent >= self.seconds * overtime

    def _locate(self, race: Race, threads: int, delay: float) -> float:
        gain, direction = _SEARCH_GAIN, -1
        for _ in range(12):
            score = self.run(race, _around(Shot(_SURVEY_TRIALS, threads=threads), delay))
            lean = score.late - score.early
            gain /= 2 if lean * direction <= 0 else 1
            if gain < _TRACKING_GAIN:
                break
            delay, direction = _follow(delay, score, gain), lean
        return delay

    def _record(self) -> None:
        hits = self.totals["in_window"]
        self._rig.record.measurements["race"] = {
            "histogram": [
                {"delay_ns": delay, **{column: row[column] for column in _COLUMNS}}
                for delay, row in sorted(self._rows.items())
            ],
            "trials": self.totals["trials"],
            "in_window": hits,
            "bound_95": None if self.totals["violations"] else float(f"{bound_95(hits):.3g}"),
            "engine": self._engine,
        }


def _around(shot: Shot, delay: float) -> Shot:
    return shot._replace(delay_ns=round(0.85 * delay), spread_ns=round(0.3 * delay))


def _follow(delay: float, score: Score, gain: float) -> float:
    moved: float = delay * 2 ** (gain * (score.late - score.early) / max(1, score.trials))
    return min(max(moved, 32.0), LONGEST_DELAY_NS)
