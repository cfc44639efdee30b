"""The benchmark's arithmetic, and its reading of perftest."""

import pytest

from benchmarks import goals
from benchmarks.__main__ import parse
from benchmarks.round_trips import latencies_of

MEASURED = {
    "round_trips_per_second": {"rxe": {"engine": 990, "perftest": 1000}},
    "gap_ns": {"rxe_one_thread": {"engine": 150, "bare": 100}},
    "growth": {"rxe": {"seconds": [0.5, 5.0], "peak_kib": [100, 111]}},
    "case_ms": {"suite": 30, "rdma_core": {"quick": 50, "slow": 500}},
}


def test_each_ratio_is_held_to_its_goal():
    figures = goals.with_ratios(MEASURED)
    assert figures["round_trips_vs_perftest"] == {"rxe": 0.99}
    assert figures["case_time_vs_rdma_core"] == {"rxe": 0.6}
    assert list(figures["goals_met"].values()) == [False, True, True, False, False]
    assert sum(line.startswith("MISSED") for line in goals.table(figures)) == 3


def test_the_result_row_of_perftest_is_read():
    output = (
        " Mtu             : 1024[B]\n"
        " #bytes #iterations t_min[usec] t_max[usec] t_typical[usec] t_avg[usec] t_stdev[usec]\n"
        " 8       1500          61.20          910.44       84.51    \t       97.03       \t40.1\n"
    )
    assert latencies_of(output) == (84.51, 97.03)
    with pytest.raises(RuntimeError, match="no result"):
        latencies_of("Couldn't connect")


@pytest.mark.parametrize(
    "words", [["--json", "/nonexistent/x.json"], ["--json", "."], ["--repeats", "0"]]
)
def test_bad_options_are_refused_before_a_guest_boots(words):
    with pytest.raises(SystemExit) as refusal:
        parse(words)
    assert refusal.value.code == 2
