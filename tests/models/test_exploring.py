"""`--suite explore` as a user runs it. Without its known deviations, libmlx4 has bugs to find."""

import json
import shlex
import subprocess
import sys
from pathlib import Path

import jsonschema
import pytest

import conformance
from conformance.results.exploring import totals
from conformance.results.reading import find
from tests.models.test_lab_on_models import SUITE, lab, load, troubles

pytestmark = pytest.mark.model

FINDING = "post.errno/explored/check=post.errno"
UNSTEERED = ("--model", "mlx4", "--suite", "explore", "--no-builtin-deviations", "--seed", "1")


def case_in(out, name):
    (case,) = [case for case in load(out, "mlx4")["cases"] if case["id"] == name]
    return case


@pytest.fixture(scope="module")
def found(tmp_path_factory):
    """With the steering of every deviation but one, since those others take long to show."""
    out = tmp_path_factory.mktemp("explored")
    (out / "expect.toml").write_text(
        'format = 1\n[[deviation]]\ncase = "mw.bind-order/explored"\ncause = "Not met."\n'
        'steer = ["longest-inline", "invalidation-flags"]\n'
    )
    options = (*UNSTEERED, "--expect", out / "expect.toml", "--trials", "2")
    return out, options, lab(out / "first", *options)


def test_a_finding_is_small_and_reported_once_with_a_reproducer(found):
    out, _, done = found
    results = load(out / "first", "mlx4")
    assert done.returncode == 1, done.stdout + done.stderr
    assert [name for name, _, _ in troubles(results)] == [FINDING]
    assert totals(find(out / "first")[0].results.cases)["found"][FINDING] > 1
    evidence = case_in(out / "first", FINDING)["evidence"]
    assert evidence["calls"] <= 12
    assert evidence["reproducer"]["outcome"] == "reproduced"
    schema = Path(conformance.__file__).with_name("results") / "schema.json"
    jsonschema.validate(results, json.loads(schema.read_text()))
    words = ["reproduce", out / "first", "--case", FINDING, "--out", out / "it.c"]
    subprocess.run([*SUITE, *words], check=True)
    assert "ibv_post_srq_recv" in (out / "it.c").read_text()


def test_its_replay_finds_it_again(found):
    out = found[0]
    _, *replay = shlex.split(case_in(out / "first", FINDING)["evidence"]["replay"])
    assert subprocess.run([*SUITE, *replay, "--out", out / "again"]).returncode == 1
    assert case_in(out / "again", FINDING)["verdict"] == "fail"


def test_an_expectation_names_it_and_the_search_goes_on(found):
    out, options, _ = found
    named = out / "named.toml"
    named.write_text(f'format = 1\n[[deviation]]\ncase = "{FINDING}"\ncause = "It returns -1."\n')
    done = lab(out / "named", *options, "--expect", named, "--shrink", "0")
    assert done.returncode == 0, done.stdout + done.stderr
    assert case_in(out / "named", FINDING)["known"]["cause"] == "It returns -1."
    assert {case.get("rounds") for case in load(out / "named", "mlx4")["cases"]} == {2, None}


def test_two_jobs_and_a_peer_find_nothing_once_it_steers(tmp_path):
    done = lab(tmp_path, "--model", "mlx5-roce", "--suite", "explore", "--peer-process", "--jobs=2")
    assert (done.returncode, troubles(load(tmp_path, "mlx5-roce"))) == (0, [])
    assert "Explored 64 programs" in done.stdout
    assert "Steered round known deviations" in done.stdout


def test_the_oracle_admits_what_the_adapter_may_do():
    shell = [sys.executable, "-m", "conformance.lab.shell", "--model", "mlx5", "--"]
    script = Path(__file__).with_name("play.py")
    assert subprocess.run([*shell, sys.executable, script]).returncode == 0
