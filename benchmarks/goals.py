"""From measurements to the ratios that have goals."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

# The least and the most that each ratio may be.
GOALS = {
    "round_trips_vs_perftest": (1.0, None),
    "gap_vs_bare_loop": (None, 1.5),
    "time_for_ten_times_the_trials": (None, 11.0),
    "memory_for_ten_times_the_trials": (None, 1.1),
    "case_time_vs_rdma_core": (None, 0.5),
}


def with_ratios(measured: dict[str, Any]) -> dict[str, Any]:
    trips, gaps = measured["round_trips_per_second"], measured["gap_ns"]
    growth, cases = measured["growth"], measured["case_ms"]
    ratios = {
        "round_trips_vs_perftest": {p: v["engine"] / v["perftest"] for p, v in trips.items()},
        "gap_vs_bare_loop": {key: v["engine"] / v["bare"] for key, v in gaps.items()},
        "time_for_ten_times_the_trials": {p: _growth(v["seconds"]) for p, v in growth.items()},
        "memory_for_ten_times_the_trials": {p: _growth(v["peak_kib"]) for p, v in growth.items()},
        "case_time_vs_rdma_core": {"rxe": cases["suite"] / min(cases["rdma_core"].values())},
    }
    rounded = {name: {k: round(v, 3) for k, v in each.items()} for name, each in ratios.items()}
    met = {name: all(meets(name, v) for v in each.values()) for name, each in ratios.items()}
    return {**rounded, "goals_met": met, **measured}


def meets(name: str, ratio: float) -> bool:
    least, most = GOALS[name]
    return (least is None or ratio >= least) and (most is None or ratio <= most)


def table(figures: dict[str, Any]) -> Iterator[str]:
    for name, (least, most) in GOALS.items():
        goal = f"at least {least}" if least else f"at most {most}"
        values = ", ".join(f"{key} {value:.2f}" for key, value in figures[name].items())
        yield f"{'met   ' if figures['goals_met'][name] else 'MISSED'} {name} ({goal}): {values}"


def _growth(pair: list[float]) -> float:
    return pair[1] / pair[0]
