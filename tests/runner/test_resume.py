"""However a run dies, its journal can be read and --resume gives each case one verdict."""

import json
import random
import signal
import time

import pytest
from runner_sandbox import is_running, port, wait_for

from conformance.results.folder import FolderError
from conformance.results.history import read_history
from conformance.results.journal import recover

FRONT_ENDS = {
    "run": (("conformance", "run", "--out", "out"), "--resume"),
    "pytest": (("pytest", "conformance", "--rdma-out", "out"), "--rdma-resume"),
}
STUCK_ONCE = """
    @must
    @rows(1, 2, 3)
    def test_it(n, setting):
        note("ran", f"{setting.port.device} {n}")
        if n == 2 and not (Path(__file__).parents[3] / "stuck").exists():
            note("stuck", os.getpid())
            time.sleep(600)
        if n == 1: raise Violation("The first is wrong.")
"""


def stop_when_stuck(sandbox, *command, number=signal.SIGKILL, stuck=1):
    process = sandbox.start(*command)
    wait_for(lambda: len(sandbox.notes("stuck")) >= stuck)
    process.send_signal(number)
    sandbox.finish(process)
    wait_for(lambda: not any(map(is_running, sandbox.notes("stuck"))))


def recovered(sandbox):
    return [case.verdict for case in recover(sandbox.root / "out/fake0").cases]


@pytest.mark.parametrize("front_end", FRONT_ENDS)
def test_resuming_blames_the_open_case_and_repeats_none(sandbox, front_end):
    command, resume = FRONT_ENDS[front_end]
    sandbox.host(port(), port("fake1"))
    sandbox.cases(STUCK_ONCE)
    stop_when_stuck(sandbox, *command)
    assert recovered(sandbox) == ["fail", "crash", "not-run"]
    first = recover(sandbox.root / "out/fake0")

    done = sandbox.finish(sandbox.start(*command, resume))

    assert done.returncode == 1, done.stdout + done.stderr
    assert list(sandbox.verdicts().values()) == ["fail", "crash", "pass"]
    assert list(sandbox.verdicts("fake1").values()) == ["fail", "pass", "pass"]
    assert sandbox.notes("ran") == [f"fake{device} {n}" for device in (0, 1) for n in (1, 2, 3)]
    results = sandbox.results()
    assert results["cases"][0] == first.cases[0].to_json()
    assert f"--seed {first.run['seed']}" in results["cases"][1]["evidence"]["replay"]
    assert (results["run"]["complete"], results["run"]["resumed"]) == (True, 1)


def test_an_interrupted_case_is_not_blamed_and_a_finished_run_stays_as_it_is(sandbox):
    sandbox.cases(STUCK_ONCE)
    stop_when_stuck(sandbox, "conformance", "run", number=signal.SIGINT)
    assert sandbox.cli("run", "--resume").returncode == 1
    results = sandbox.results(out="reports/latest")
    assert [case["verdict"] for case in results["cases"]] == ["fail", "pass", "pass"]
    assert "it/n=1" in (sandbox.root / "reports/latest/fake0/cases.html").read_text()

    assert sandbox.cli("run", "--resume").returncode == 1
    assert sandbox.results(out="reports/latest") == results


def test_another_kernel_or_selection_is_refused_and_nothing_is_written(sandbox):
    sandbox.host(port(), port("fake1"))
    sandbox.cases(STUCK_ONCE)
    stop_when_stuck(sandbox, "conformance", "run", "--out", "out", "--seed", "5")
    journal = sandbox.notes("out/fake0/journal.jsonl")

    def refusal(*arguments):
        done = sandbox.cli("run", "--resume", *arguments)
        assert (done.returncode, "Traceback" in done.stderr) == (2, False), done.stderr
        return done.stderr

    assert "another selection" in refusal("--out", "out", "--case", "*n=1")
    assert "another seed: it had 5" in refusal("--out", "out", "--seed", "6")
    assert "another set of ports" in refusal("--out", "out", "--device", "fake1")
    assert "no run to resume" in refusal("--out", "uot")
    assert "not the --out" in refusal("--out", "out/fake0")
    sandbox.host(port(), port("fake1"), facts={"kernel": "6.13"})
    assert "another kernel: it had 6.12" in refusal("--out", "out")
    assert sandbox.notes("out/fake0/journal.jsonl") == journal


def test_resuming_with_another_pytest_selection_loses_no_result(sandbox):
    sandbox.cases(STUCK_ONCE)
    stop_when_stuck(sandbox, "conformance", "run", "--out", "out")
    assert "other cases than at first" in sandbox.run("--resume", "--", "-k", "3").stdout
    assert list(sandbox.verdicts().values()) == ["fail", "crash", "not-run"]


TWO_OPEN = """
    @must
    @rows(1, 2, 3, 4)
    def test_it(n):
        stuck = Path(__file__).parents[3] / "stuck"
        if not stuck.exists() or len(stuck.read_text().split()) < 2 or n == GUILTY:
            note("suspects", n)
            note("stuck", os.getpid())
            time.sleep(600)
"""


def test_of_several_open_cases_the_one_that_dies_alone_is_blamed(sandbox):
    sandbox.cases(TWO_OPEN.replace("GUILTY", "1"))
    command = ("conformance", "run", "--out", "out", "--jobs", "2")
    stop_when_stuck(sandbox, *command, stuck=2)
    assert recovered(sandbox).count("crash") == 2
    stop_when_stuck(sandbox, *command, "--resume", stuck=3)
    sandbox.run("--jobs", "2", "--resume")
    assert list(sandbox.verdicts().values()) == ["crash", "pass", "pass", "pass"]


def test_a_death_that_no_suspect_repeats_is_still_reported_once(sandbox):
    sandbox.cases(TWO_OPEN.replace("GUILTY", "None"))
    stop_when_stuck(sandbox, "conformance", "run", "--out", "out", "--jobs", "2", stuck=2)
    assert sandbox.run("--resume").returncode == 1
    assert sandbox.results()["counts"] == {"pass": 3, "crash": 1}
    [blamed] = [case for case in sandbox.results()["cases"] if case["verdict"] == "crash"]
    assert "none repeated it alone" in blamed["message"]
    assert sorted(each[-1] for each in blamed["evidence"]["suspects"]) == sorted(
        sandbox.notes("suspects")
    )


def test_a_resumed_soak_has_each_round_once_and_spares_the_fatal_case(sandbox):
    sandbox.cases("""
        @must
        @rows(1, 2, 3)
        def test_it(n, setting):
            note("seeds", setting.seed)
            if len((Path(__file__).parents[3] / "seeds").read_text().split()) == 5:
                note("stuck", os.getpid())
                time.sleep(600)
    """)
    stop_when_stuck(sandbox, "conformance", "run", "--out", "out", "--trials", "4")
    assert sandbox.run("--trials", "4", "--resume").returncode == 1
    tallies = [case["round_verdicts"] for case in sandbox.results()["cases"]]
    assert tallies == [{"pass": 4}, {"pass": 1, "crash": 1}, {"pass": 4}]
    assert len(set(sandbox.notes("seeds"))) == len(sandbox.notes("seeds")) == 10


def test_a_journal_cut_at_any_byte_keeps_its_whole_results(sandbox, tmp_path):
    sandbox.cases("@must\n@rows(1, 2, 3)\ndef test_it(n): pass")
    sandbox.run()
    path = sandbox.root / "out/fake0/journal.jsonl"
    whole = path.read_bytes()
    for size in range(whole.index(b'{"event": "start"'), len(whole) + 1):
        for padding in (b"", bytes(9) + b"later\n"):
            (tmp_path / "journal.jsonl").write_bytes(whole[:size] + padding)
            counts = recover(tmp_path).counts()
            lines = whole[:size].split(b"\n")[:-1]
            assert counts.get("pass", 0) == sum(b'"result"' in line for line in lines)
            assert sum(counts.values()) == 3

    # A full disk tears the line of a case that has ended, and that is no crash.
    path.write_bytes(whole[: whole.index(b'{"event": "result"') + 30])
    assert sandbox.run("--resume").returncode == 0
    assert recovered(sandbox) == ["pass"] * 3


@pytest.mark.parametrize("text", ["", "[]\n", "nonsense\n", '{"event": "run", "format": 9}\n'])
def test_what_is_no_journal_is_refused(tmp_path, text):
    (tmp_path / "journal.jsonl").write_text(text)
    with pytest.raises(FolderError, match="--out"):
        recover(tmp_path)


def test_fifty_kills_at_random_moments_lose_and_change_nothing(sandbox):
    sandbox.cases("""
        @must
        @rows(*range(400))
        def test_it(n, record):
            record.measurements["padding"] = "x" * (n * 97 % 9000)
            if not n % 7: raise Violation("A multiple of seven.")
    """)
    chance, kept, runs = random.Random(1), {}, 0
    for kill in range(50):
        folder = sandbox.root / f"out{runs}" / "fake0"
        path = folder / "journal.jsonl"
        size = path.stat().st_size if path.exists() else -1
        resume = ["--resume"] if folder.parent.exists() else []
        process = sandbox.start("conformance", "run", "--out", folder.parent, *resume)
        # Most moments are among the writes, and the rest in the start-up.
        goal = size + chance.choice([0, 1, *(chance.randrange(200_000) for _ in range(6))])
        while kill % 8 and process.poll() is None:
            if path.exists() and path.stat().st_size > goal:
                break
            time.sleep(0.001)
        time.sleep(chance.random() * (0.005 if kill % 8 else 0.5))
        process.kill()
        assert sandbox.finish(process).returncode in (-signal.SIGKILL, 1)
        if not path.exists():
            continue
        assert len(recover(folder).cases) == 400
        history = read_history(folder)
        assert kept.items() <= history.results.items()
        kept = history.results
        if history.complete:
            kept, runs = {}, runs + 1

    (sandbox.root / f"out{runs}").mkdir(exist_ok=True)
    assert sandbox.cli("run", "--out", f"out{runs}", "--resume").returncode == 1
    cases = sandbox.results(out=f"out{runs}")["cases"]
    assert all(case == kept[case["id"]].to_json() for case in cases if case["id"] in kept)
    assert all(
        case["verdict"] in ("crash", "pass" if n % 7 else "fail") for n, case in enumerate(cases)
    )
    events = map(json.loads, sandbox.notes(f"out{runs}/fake0/journal.jsonl"))
    ended = [event["case"]["id"] for event in events if event["event"] == "result"]
    assert sorted(ended) == sorted(case["id"] for case in cases)
