"""Whatever goes wrong around a run, it neither ends green nor blames the device."""

import os
import resource

import pytest
from runner_sandbox import port, wait_for

from conformance.results.checking import LARGEST_FILE

JOURNAL = "out/fake0/journal.jsonl"
OUTPUTS = ("results.json", "junit.xml", "results.ktap", "summary.md", "report.html")
# Its second case fails, but only the first time, so a failure that is lost does not come back.
FAILS_ONCE = """
    @must
    @rows(1, 2, 3, 4)
    def test_it(n):
        if n == 2 and not noted("failed"):
            note("failed")
            raise Violation("Wrong, once.")
"""


def files(sandbox):
    return {path: path.read_bytes() for path in (sandbox.root / "out").rglob("*") if path.is_file()}


def verdicts(sandbox):
    return list(sandbox.verdicts().values())


def kills_its_worker(attempt):
    return f"""
        @must
        @rows(1, 2, 3, 4, 5, 6)
        def test_it(n):
            if n == 2:
                note("tries", n)
                if len((Path(__file__).parents[3] / "tries").read_text().split()) == {attempt}:
                    os.kill(os.getppid(), signal.SIGKILL)
                    time.sleep(600)
    """


def test_a_killed_worker_leaves_a_crash_that_resuming_keeps(sandbox):
    sandbox.cases(kills_its_worker(1))
    for resume in [], ["--resume"]:
        assert sandbox.run("--jobs", "2", *resume).returncode == 1
        assert verdicts(sandbox) == ["pass", "crash", *["pass"] * 4]


def test_a_soak_that_loses_a_worker_is_unfinished_until_it_is_resumed(sandbox):
    sandbox.cases(kills_its_worker(2))
    done = sandbox.run("--jobs", "2", "--trials", "6")
    assert done.returncode == 1 and "Unfinished: A worker died" in done.stdout
    assert sandbox.run("--jobs", "2", "--trials", "6", "--resume").returncode == 1
    tallies = [case["round_verdicts"] for case in sandbox.results()["cases"]]
    assert tallies == [{"pass": 6}, {"pass": 5, "crash": 1}, *[{"pass": 6}] * 4]


@pytest.mark.parametrize(("command", "out"), [("run", "out"), ("run", "out/fake0"), ("lab", "out")])
def test_results_without_a_journal_are_never_overwritten(sandbox, command, out):
    sandbox.cases(FAILS_ONCE)
    sandbox.run()
    (sandbox.root / JOURNAL).unlink()
    before = files(sandbox)
    assert "--resume" not in sandbox.cli(command, "--out", out).stderr
    done = sandbox.cli(command, "--out", out, "--resume")
    assert done.returncode == 2 and "no journal.jsonl" in done.stderr
    assert files(sandbox) == before


def only_the_journal(sandbox, change):
    sandbox.cases(FAILS_ONCE)
    sandbox.run()
    (sandbox.root / "out/fake0/results.json").unlink()
    lines = (sandbox.root / JOURNAL).read_bytes().splitlines(keepends=True)
    (sandbox.root / JOURNAL).write_bytes(b"".join(change(lines)))


@pytest.mark.parametrize(
    "damage",
    [
        lambda line: line[:20] + b"\0" + line[21:],
        lambda line: bytes(len(line)),
        lambda line: line.replace(b"result", b"resulx"),
        lambda line: line.replace(b"n=1", b"n=7"),
        lambda line: line.replace(b'"pass"', b'"pass", "message": 5'),
    ],
)
def test_a_damaged_line_is_named_and_the_others_are_kept(sandbox, damage):
    only_the_journal(sandbox, lambda lines: [*lines[:3], damage(lines[3]), *lines[4:]])
    assert "1 new failure" in sandbox.cli("report", "out").stdout
    assert "Line 4 of the journal is damaged" in (sandbox.root / "out/fake0/summary.md").read_text()
    done = sandbox.run("--resume")
    assert done.returncode == 1 and "Line 4 of the journal is damaged" in done.stdout
    assert verdicts(sandbox) == ["pass", "fail", "pass", "pass"]


@pytest.mark.parametrize(
    "change",
    [
        lambda lines: [*lines[:5], b"\0" + lines[5][1:], *lines[6:]],
        lambda lines: [*lines[:5], lines[5][:-9]],
    ],
    ids=["damaged", "cut short"],
)
def test_a_run_whose_failure_was_on_that_line_never_turns_green(sandbox, change):
    only_the_journal(sandbox, change)
    for _ in range(2):
        done = sandbox.run("--resume")
        assert done.returncode == 3 and "a failure may be missing" in done.stdout
    assert "<error" in (sandbox.root / "out/fake0/junit.xml").read_text()


def test_what_the_journal_has_lost_is_taken_from_the_results(sandbox):
    sandbox.cases(FAILS_ONCE)
    sandbox.run()
    sandbox.write(JOURNAL, "\n".join(sandbox.notes(JOURNAL)[:4]) + "\n")
    assert sandbox.run("--resume").returncode == 1
    assert verdicts(sandbox) == ["pass", "fail", "pass", "pass"]


@pytest.mark.parametrize(
    ("spoil", "limit"),
    [
        (lambda file: file.truncate(3 << 30), f"larger than {LARGEST_FILE >> 20} MiB"),
        (lambda file: file.truncate(100 << 20), "line of more than 32 MiB"),
        (lambda file: file.write(b"[" * 100_000 + b"\n"), "more than 100 levels"),
        (lambda file: file.write(b"x\n" * 100_000), "more than 1000 damaged"),
    ],
)
def test_a_journal_past_a_limit_is_refused(sandbox, spoil, limit):
    only_the_journal(sandbox, list)
    with (sandbox.root / JOURNAL).open("ab") as file:
        spoil(file)
    for done in sandbox.run("--resume"), sandbox.cli("report", "out"):
        assert (done.returncode, done.stderr.count("\n")) == (2, 1)
        assert limit in done.stderr


@pytest.mark.parametrize("jobs", ["1", "2"])
def test_a_full_disk_is_no_crash_of_the_open_cases(sandbox, jobs):
    sandbox.cases("""
        @must
        @rows(1, 2, 3, 4)
        def test_it(n):
            note("waiting", n)
            while not noted("full"):
                time.sleep(0.01)
    """)
    process = sandbox.start("conformance", "run", "--out", "out", "--jobs", jobs)
    wait_for(lambda: len(sandbox.notes("waiting")) == int(jobs))
    resource.prlimit(process.pid, resource.RLIMIT_FSIZE, (1, 1))
    sandbox.write("full", "")
    done = sandbox.finish(process)
    assert (done.returncode, "Traceback" in done.stderr) == (3, False), done.stderr
    assert sandbox.run("--resume").returncode == 0
    assert verdicts(sandbox) == ["pass"] * 4


@pytest.mark.parametrize("trouble", ["unusable", "unsupported"])
def test_a_port_without_a_verdict_is_in_every_output(sandbox, trouble):
    problems = {"fake1": "It has no GID."} if trouble == "unusable" else {}
    sandbox.host(port(), port("fake1"), problems=problems)
    sandbox.cases("""
        @must
        def test_it(setting):
            if setting.port.device == "fake1":
                raise Unsupported("It has no GID.")
    """)
    done = sandbox.run()
    assert done.returncode == 3 and "fake1" in done.stdout.splitlines()[-1]
    assert "It has no GID." in done.stdout
    for name in OUTPUTS:
        assert "It has no GID." in (sandbox.root / "out/fake1" / name).read_text(), name
    assert "<error" in (sandbox.root / "out/fake1/junit.xml").read_text()
    assert "fake1" in (sandbox.root / "out/matrix.html").read_text()
    assert sandbox.results("fake1")["counts"] in ({"not-run": 1}, {"unsupported": 1})


def test_an_unusable_port_shows_in_pytests_own_report_and_is_tested_once_it_is_back(sandbox):
    sandbox.host(port(), port("fake1"), problems={"fake1": "It has no GID."})
    sandbox.cases("@must\ndef test_it(): pass")
    command = ("conformance", "--rdma-out", "out", "--junitxml", "own.xml", "--html", "own.html")
    assert sandbox.pytest(*command).returncode == 3
    assert "<failure" in (sandbox.root / "own.xml").read_text()
    assert "It has no GID." in (sandbox.root / "own.html").read_text()
    sandbox.host(port(), port("fake1"))
    assert sandbox.pytest(*command, "--rdma-resume").returncode == 0
    assert sandbox.verdicts("fake1") == {"it": "pass"}


LINK_GOES_DOWN = """
    @must
    @rows(*range(8))
    def test_it(n):
        note("ran", n)
        root = Path(__file__).parents[3]
        if len((root / "ran").read_text().split()) == WHEN:
            (root / "down.json").replace(root / "host.json")
            note("dead-fake0")
        if noted("dead-fake0"):
            raise PROBLEM("Nothing came.")
"""


@pytest.mark.parametrize(
    ("problem", "when", "arguments"),
    [
        *((problem, 2, []) for problem in ("SetupError", "Violation", "Inconclusive")),
        ("Violation", 3, ["--jobs", "2"]),
        ("Violation", 10, ["--trials", "3"]),
    ],
)
def test_cases_that_an_outage_spoilt_run_again(sandbox, problem, when, arguments):
    sandbox.host(port(state="down"))
    (sandbox.root / "host.json").replace(sandbox.root / "down.json")
    sandbox.host(port())
    source = LINK_GOES_DOWN.replace("PROBLEM", problem).replace("== WHEN", f">= {when}")
    sandbox.cases(
        source.replace("if len(", 'if not noted("back") and not noted("dead-fake0") and len(')
    )
    done = sandbox.run(*arguments)
    assert done.returncode == 3 and "link went down" in done.stdout, done.stdout

    sandbox.host(port())
    sandbox.write("back", "")
    (sandbox.root / "dead-fake0").unlink()
    assert sandbox.run(*arguments, "--resume").returncode == 0
    results = sandbox.results()
    assert results["counts"] == {"pass": 8} and "again" in results["run"]["remarks"][0]
    assert all(case.get("round_verdicts") in (None, {"pass": 3}) for case in results["cases"])


def test_resuming_a_finished_run_repeats_only_its_errors(sandbox):
    sandbox.cases(FAILS_ONCE.replace("Violation", "SetupError") + '        note("ran", n)')
    assert sandbox.run().returncode == 3
    assert sandbox.run("--resume").returncode == 0
    assert sandbox.notes("ran") == ["1", "3", "4", "2"]


def test_an_error_that_stops_the_device_each_time_does_not_hold_up_the_rest(sandbox):
    sandbox.cases("""
        @must
        @rows(1, 2)
        def test_it(n):
            if n == 1:
                note("dead-fake0")
                raise SetupError("No answer.")
    """)
    for resume in [], ["--resume"], ["--resume"]:
        (sandbox.root / "dead-fake0").unlink(missing_ok=True)
        assert sandbox.run(*resume).returncode == 3
    assert verdicts(sandbox) == ["error", "pass"]


def test_status_and_sentence_agree_on_observations(sandbox):
    sandbox.cases("""
        @rule("inline.plain-buffer-read-time")
        def test_seen(record): record.observed = "late"

        @must
        def test_bound(): raise Unsupported("It has no inline data.")
    """)
    assert sandbox.run("--rule", "inline.plain-buffer-read-time").returncode == 0
    assert "fake0 was only observed, on 1 rule" in sandbox.cli("report", "out").stdout
    assert sandbox.cli("run", "--out", "both").returncode == 3
    assert "No binding rule was judged" in sandbox.cli("report", "both").stdout


@pytest.mark.parametrize(
    "command",
    ["list", "list --cases", "diff out out", "draft out", "explain inline.gather", "devices"],
)
def test_output_to_a_full_disk_is_one_line_and_no_success(shared_sandbox, command):
    shared_sandbox.cases("@must\ndef test_it(): pass")
    shared_sandbox.run()
    with open("/dev/full", "w") as full:
        done = shared_sandbox.cli(*command.split(), stdout=full)
    assert (done.returncode, done.stderr.count("\n")) == (3, 1)
    assert "No space left" in done.stderr

    reader, writer = os.pipe()
    os.close(reader)
    done = shared_sandbox.cli(*command.split(), stdout=writer)
    os.close(writer)
    assert done.returncode == 0, done.stderr


def test_a_draft_that_does_not_fit_leaves_no_file(sandbox):
    sandbox.cases(FAILS_ONCE)
    sandbox.run()
    limit = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (9, 9))"
    sandbox.write("cramped.py", f"{limit}\nfrom conformance.cli import main\nexit(main())")
    done = sandbox.finish(sandbox.start("cramped", "draft", "out", "--out", "site.toml"))
    assert (done.returncode, done.stderr.count("\n")) == (3, 1)
    assert not (sandbox.root / "site.toml").exists()
