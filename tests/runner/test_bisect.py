"""`run --bisect`, on made-up ports."""

import json
import random
import shlex

import pytest
from runner_sandbox import port

from conformance.results.bisect import ROUNDS, ROUNDS_IF_RARE, rarest_shown

CASES = """
@must
def test_steady(record): note("steady")

@must
def test_seventh(setting):
    note("seeds", setting.seed)
    if len(Path(__file__).parents[3].joinpath("seeds").read_text().split()) == 7:
        raise Violation("It was late.")

@must
def test_broken(): raise Violation("It is broken.")

@must
def test_dies(): os.kill(os.getpid(), signal.SIGKILL)

@must
def test_unsupported(): raise Unsupported("It has none.")

@must
def test_missed(): raise Inconclusive("The window never opened.")

@must
def test_mistaken(): raise SetupError("No memory.")

@must
def test_race(record): record.measurements["race"] = {}

@rule("inline.plain-buffer-read-time")
def test_seen(record): record.observed = "late"
"""


def cases(*names):
    return [word for name in names for word in ("--case", f"inline.*/{name}")]


@pytest.fixture
def box(sandbox):
    sandbox.cases(CASES)
    return sandbox


def test_good_takes_many_rounds_and_says_what_they_show(box):
    done = box.run("--bisect", *cases("steady"))
    assert (done.returncode, len(box.notes("steady"))) == (0, ROUNDS)
    assert "less than 1 round in 100 fails" in done.stdout
    assert box.results()["run"]["profile"] == "standard"


def test_a_rare_failure_is_bad_and_replays(box):
    done = box.run("--bisect", "--profile", "quick", *cases("seventh", "steady"))
    assert done.returncode == 1
    assert "after 7 rounds; for so rare a failure give --trials 70" in done.stdout
    assert len(set(box.notes("seeds"))) == len(box.notes("steady")) == 7
    _, *replay = shlex.split(box.by_name()["seventh"]["evidence"]["replay"])
    box.cli(*replay)
    assert box.notes("seeds")[7:] == box.notes("seeds")[6:7]


@pytest.mark.parametrize("jobs", ["1", "2"])
def test_a_known_failure_is_bad_and_ends_the_run_on_every_port(box, jobs):
    box.host(port("fake0"), port("fake1"))
    box.write("site.toml", '[[deviation]]\ncase = "inline.gather/broken"\ncause = "Known."')
    done = box.run("--bisect", "--jobs", jobs, "--expect", "site.toml", *cases("broken", "race"))
    assert done.returncode == 1
    assert box.by_name()["broken"]["known"] and box.by_name()["broken"]["rounds"] == 1
    assert box.by_name()["race"].get("rounds", 0) < ROUNDS
    assert set(box.verdicts("fake1").values()) == {"not-run"}


@pytest.mark.parametrize(
    ("selection", "status", "said"),
    [
        (cases("dies"), 1, "Bad: crash in inline.gather/dies"),
        (cases("unsupported"), 125, "no rule was judged"),
        (cases("steady", "unsupported"), 125, "nothing of --case inline.*/unsupported"),
        (cases("steady", "missed"), 125, "inconclusive on fake0 in every round"),
        (cases("steady", "mistaken"), 125, "ended in an error"),
        (cases("seen"), 125, "no selected case can pass or fail"),
        (cases("[su][tn][es]*"), 0, "Good: 1 case passed in at least 2 rounds"),
        (["--device", "gone0"], 125, "There is no RDMA device"),
        (cases("misspelt"), 128, "No case matches"),
        (["--no-such-option"], 128, "does not take"),
        (["--hosts", "hosts.toml"], 128, "tests the code of one host"),
    ],
)
def test_the_status_is_gits(shared_sandbox, tmp_path, selection, status, said):
    shared_sandbox.cases(CASES)
    done = shared_sandbox.cli("run", "--bisect", "--trials", "2", "--out", tmp_path, *selection)
    assert said in done.stdout + done.stderr
    assert done.returncode == status
    assert done.stdout.splitlines()[-1].startswith(f"Exit status {status}: ")


def test_what_may_fail_rarely_is_repeated_when_the_time_is_up(box):
    with (box.root / "conformance/results/bisect.py").open("a") as file:
        file.write("SECONDS = 0.001\n")
    entry = '[[deviation]]\ncase = "inline.gather/steady"\ncause = "Rare."\nintermittent = true'
    box.write("site.toml", entry)
    done = box.run("--bisect", "--expect", "site.toml", *cases("steady", "seventh", "race"))
    rounds = {name: case["rounds"] for name, case in box.by_name().items()}
    assert rounds == {"steady": ROUNDS_IF_RARE, "seventh": 1, "race": ROUNDS_IF_RARE}
    assert "rules out only a failure that comes every time" in done.stdout


def test_each_step_gets_a_folder_and_a_death_is_bad_on_resuming(box):
    step = ["--bisect", "--trials", "2", *cases("steady")]
    assert [box.run(*step).returncode for _ in range(2)] == [0, 0]
    journal = box.root / "out-2/fake0/journal.jsonl"
    lines = journal.read_text().splitlines(keepends=True)
    last = max(n for n, line in enumerate(lines) if json.loads(line)["event"] == "start")
    journal.write_text("".join(lines[: last + 1]))
    journal.with_name("results.json").unlink()
    assert box.cli("run", "--out", "out-2", "--resume", *step).returncode == 1
    assert box.by_name(out="out-2")["steady"]["round_verdicts"] == {"pass": 1, "crash": 1}
    assert box.verdicts() == {"steady": "pass"}


@pytest.mark.parametrize("rounds", [10, ROUNDS_IF_RARE, ROUNDS])
def test_the_stated_rate_is_shown_19_times_in_20(rounds):
    chance, rate = random.Random(rounds).random, 1 / rarest_shown(rounds)
    missed = sum(all(chance() >= rate for _ in range(rounds)) for _ in range(4000)) / 4000
    assert 0.01 < missed < 0.06
