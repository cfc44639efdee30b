"""Selecting, refusing bad input, and the exit status."""

import fcntl
import json
import os
import shlex

import pytest
from runner_sandbox import port

INLINE = """
    @must
    @rows(1, 2, 3, quick=[1])
    def test_good(n, setting): note("seeds", f"{n} {setting.seed}")

    @rule("inline.ignores-lkey")
    def test_absent(): raise Unsupported("The device has no inline data.")
"""
CQ = """
    note("imported")

    @rule("cq.solicited-fires")
    @rows("rc", "uc", key="qp")
    def test_bad(qp):
        if qp != "uc":
            raise Violation("Expected an event, but none came.")
"""
PROVIDER = """
    format = 1
    name = "acme"
    drivers = ["FAKE"]
    tuning = { laps = 3 }

    [[deviation]]
    rule = "cq.solicited-*"
    kernel = ">=6.1, <6.13"
    message = "none came"
    cause = "The flag is dropped."

    [[deviation]]
    case = "inline.gather/good"
    cause = "Long fixed."
"""


@pytest.fixture
def box(sandbox):
    sandbox.cases(INLINE)
    sandbox.cases(CQ, area="cq")
    return sandbox


@pytest.fixture(scope="module")
def refusing(shared_sandbox):
    box = shared_sandbox
    box.cases(INLINE)
    box.cases(CQ, area="cq")
    ports = [port(), port("down0", state="down"), port("nogid0", netdev="eth7")]
    box.host(*ports, problems={"nogid0": "nogid0 has no GID. Give eth7 an address."})
    box.write("file", "")
    box.write("earlier/fake9/results.json", "precious")
    box.write("site.toml", "[defaults]\nmut = 1024")
    box.write("case.toml", '[[deviation]]\ncase = "inline.gather/god"\ncause = "x"')
    box.write("qp.toml", '[[deviation]]\nrule = "cq.*"\nparams = { qp = "rcc" }\ncause = "x"')
    box.write("conformance/lab/command.py", "def run_lab(*args, **options): raise SystemExit(99)")
    return box


@pytest.mark.parametrize(
    ("command", "status", "words"),
    [
        ("", 2, "Name a command"),
        ("rnu", 2, "Did you mean run?"),
        ("run --devise x", 2, "Did you mean --device?"),
        ("run --device fake", 3, "Did you mean fake0?"),
        ("run --device eth7", 3, "use nogid0"),
        ("run --device fake0:2", 3, "has no port 2"),
        ("run --device down0", 3, "Bring it up"),
        ("run --device nogid0 --device fake0", 3, "Give eth7 an address"),
        ("run --exclude fake0,nogid0", 3, "down0 is down"),
        ("run --rule inline.gahter", 2, "Did you mean inline.gather?"),
        ("run --rule cq", 2, "'cq.*'"),
        ("run --rule cq.one-shot", 3, "holds no case"),
        ("run --suite inlin", 2, "Did you mean inline?"),
        ("run --case inline.gather/god", 2, "Did you mean inline.gather/good?"),
        ("run --suite inline --require cq", 2, "Select it too"),
        ("run --out file/x", 2, "Choose another --out"),
        ("run --out earlier", 2, "holds an earlier run"),
        ("run --config absent.toml", 2, "Cannot read absent.toml"),
        ("run --config site.toml", 2, "Did you mean mtu?"),
        ("run --expect case.toml", 2, "case.toml, deviation 1: no case matches"),
        ("run --expect qp.toml", 2, "Did you mean rc?"),
        ("run -- --nonsense", 2, "unrecognized arguments: --nonsense"),
        ("run -- --pdb", 2, "child process"),
        ("explain gather", 2, "Did you mean"),
        ("lab --guest trixi", 2, "Did you mean trixie?"),
        ("lab --rule nope", 2, "No rule matches"),
        ("lab --peer other", 2, "--two-guests"),
        ("lab --loss lots", 2, "--loss must be a number"),
        ("lab --reboots many", 2, "--reboots must be a whole number"),
        ("lab --out earlier", 2, "holds an earlier run"),
    ],
)
def test_bad_input_gets_one_message_and_leaves_nothing(refusing, command, status, words):
    done = refusing.cli(*command.split())

    assert done.returncode == status
    assert words in done.stderr
    assert len(done.stderr.splitlines()) == 1
    assert not (refusing.root / "reports").exists()
    assert refusing.notes("earlier/fake9/results.json") == ["precious"]


@pytest.mark.parametrize(
    ("arguments", "status", "words"),
    [
        ("conformance --rdma-device nope", 3, "no RDMA device 'nope'"),
        ("conformance --rdma-seed x", 2, "--rdma-seed must be a whole number"),
        ("--rdma-device fake0", 2, "Name the suite"),
    ],
)
def test_plain_pytest_refuses_in_the_same_way(refusing, arguments, status, words):
    done = refusing.pytest(*arguments.split())
    assert done.returncode == status
    assert words in done.stderr
    assert len((done.stdout + done.stderr).splitlines()) == 1


def test_no_device_and_no_assertions_are_refused(box):
    assert "PYTHONOPTIMIZE" in box.run(env={"PYTHONOPTIMIZE": "1"}).stderr
    box.host()
    assert (box.run().returncode, box.cli("devices").returncode) == (3, 3)


def test_a_known_failure_is_exit_0_unless_strict_or_on_another_kernel(box):
    box.write("providers/acme.toml", PROVIDER)
    done = box.run()
    assert done.returncode == 0
    assert "The flag is dropped." in done.stdout
    results = box.results()
    assert results["device"]["provider"] == "acme"
    assert box.by_name()["bad/qp=rc"]["verdict"] == "fail"
    assert [entry["cause"] for entry in results["stale_expectations"]] == ["Long fixed."]

    assert box.cli("run", "--strict").returncode == 1
    assert box.pytest("conformance", "-x").returncode == 0
    box.host(port(), facts={"kernel": "6.13.0-rc1"})
    assert box.cli("run").returncode == 1


def test_a_run_that_judged_nothing_or_missed_a_requirement_is_exit_3(box):
    done = box.cli("run", "--rule", "inline.ignores-lkey")
    assert done.returncode == 3
    assert "no inline data" in done.stdout
    assert box.pytest("conformance", "-k", "nothing").returncode == 3
    assert box.run("--suite", "inline", "--require", "INLINE.ignores-lkey").returncode == 3
    assert box.results()["unmet_requirements"] == ["inline.ignores-lkey"]


def test_quick_narrows_rules_but_not_named_cases_and_skips_other_areas(box):
    done = box.run("--profile", "Quick", "--rule", "Inline.G*", "--case", "inline.gather/GOOD/n=3")
    assert done.returncode == 0
    assert list(box.verdicts()) == ["good/n=1", "good/n=3"]
    assert len(box.notes("seeds")) == 2
    assert not box.notes("imported")


def test_the_users_pytest_settings_do_not_reach_run(box):
    box.write("pytest.ini", "[pytest]\naddopts = -k nothing\npython_files = none")
    surprises = {"PYTEST_ADDOPTS": "--collect-only", "PYTEST_PLUGINS": "absent"}
    assert box.run("--suite", "inline", env=surprises).returncode == 0
    assert box.results()["counts"] == {"pass": 3, "unsupported": 1}


def test_a_soak_keeps_the_worst_round_and_its_command_replays_it(box):
    box.cases("""
        @must
        @rows(1, 2)
        def test_it(n, setting):
            note(f"seeds{n}", setting.seed)
            seeds = (Path(__file__).parents[3] / f"seeds{n}").read_text().split()
            if n != 2 and seeds[2:3] == [str(setting.seed)]:
                raise Violation("third time unlucky")
    """)
    assert box.run("--suite", "inline", "--trials", "4", "--jobs", "2").returncode == 1
    case = box.by_name()["it/n=1"]
    assert (case["verdict"], case["round"], case["rounds"]) == ("fail", 3, 4)
    assert len({*box.notes("seeds1"), *box.notes("seeds2")}) == 8
    assert "third time unlucky" in (box.root / "out/fake0/cases.html").read_text()

    assert box.cli(*shlex.split(case["evidence"]["replay"])[1:]).returncode == 1
    assert box.notes("seeds1")[4:] == [box.notes("seeds1")[2]]


def test_a_soak_ends_when_its_time_is_used_up(box):
    assert box.run("--suite", "inline", "--duration", "1s").returncode == 0
    assert box.by_name()["good/n=1"]["rounds"] > 1


def test_every_active_port_gets_a_safe_folder_under_a_dated_one(box):
    box.host(port("../x"), port(number=2), port("idle0", state="down"), port("spared0"))
    for _ in range(2):
        assert box.cli("run", "--suite", "inline", "--exclude", "spared0").returncode == 0
    reports = box.root / "reports"
    assert sorted(os.listdir(reports / "latest")) == ["%2E.%2Fx", "fake0+port2", "matrix.html"]
    assert len(os.listdir(reports)) == 3


def test_a_folder_in_use_is_refused_but_a_stray_log_is_not(box):
    box.write("out/console.log", "booted")
    descriptor = os.open(box.root / "out", os.O_RDONLY)
    fcntl.flock(descriptor, fcntl.LOCK_EX)
    refused = box.run()
    os.close(descriptor)
    assert (refused.returncode, "Another run" in refused.stderr) == (2, True)
    assert box.run("--suite", "inline").returncode == 0


def test_the_setting_joins_options_site_and_provider(box):
    box.cases("""
        import dataclasses

        @must
        def test_it(setting, record): record.measurements.update(dataclasses.asdict(setting))
    """)
    box.write("providers/acme.toml", PROVIDER.replace("/good", "/it"))
    box.write("site.toml", '[defaults]\nmtu = 512\ngid = "::1"\n[peer.far]\npython = "py"')
    options = "--config site.toml --gid-index 3 --peer me@far --peer-device x:2 --lossy"
    assert box.run("--suite", "inline", *options.split()).returncode == 0
    setting = box.by_name()["it"]["measurements"]
    fabric, peer = setting["fabric"], setting["peer"]
    assert (fabric["mtu"], fabric["gid_index"], fabric["gid"]) == (512, 3, None)
    assert (peer["host"], peer["device"], peer["port"]) == ("me@far", "x", 2)
    assert (peer["python"], peer["lossy"], setting["tuning"]) == ("py", True, {"laps": 3})


def test_the_lab_hands_its_options_to_a_guest_that_words_replays_for_the_host(box):
    box.write("my site.toml", "[defaults]")
    box.write(
        "conformance/lab/command.py",
        """
        import json
        def run_lab(guests, run_args, out, **options):
            (out / "call").write_text(json.dumps([guests, run_args, options], default=str))
            return 1
        """,
    )
    done = box.cli(
        "lab", "--suite", "cq", "--loss", "2%", "--config", "my site.toml", "--seed", "7"
    )
    guests, run_args, options = json.loads(box.notes("reports/latest/call")[0])
    assert (done.returncode, guests) == (1, ["trixie"])
    assert (options["two_guests"], options["loss_percent"]) == (True, 2)
    assert options["files"] == {"--config": "my site.toml"}

    guest = {"RDMA_CONFORMANCE_LAB": "trixie", "RDMA_CONFORMANCE_OUT_LABEL": "on/host"}
    done = box.run(*run_args, "--peer", "peer", env=guest)
    assert "on/host/fake0/results.json" in done.stdout
    assert box.by_name()["bad/qp=rc"]["evidence"]["replay"] == (
        "rdma-conformance lab --guest trixie --loss 2 --config 'my site.toml' --device fake0:1 "
        "--case cq.solicited-fires/bad/qp=rc --seed 7"
    )


def test_list_explain_and_collecting_need_no_device(box):
    box.write("conformance/verbs/discovery.py", "raise SystemExit('no pyverbs')")
    box.write("providers/acme.toml", PROVIDER)
    ids = box.cli("list", "--cases", "--suite", "inline", "--profile", "quick").stdout.split()
    assert ids == ["inline.gather/good/n=1", "inline.ignores-lkey/absent"]
    assert "2 cases" in box.cli("list", "--rule", "cq.solicited-fires").stdout
    page = box.cli("explain", "CQ.solicited-fires").stdout
    for words in ("Level: must", "https://", "qp: rc, uc", "The flag is dropped."):
        assert words in page
    assert "Long fixed" not in page
    assert "Answers question 1" in box.cli("explain", "inline.reusable-on-return").stdout
    assert "6 tests collected" in box.pytest("conformance", "--collect-only").stdout


def test_the_plugin_is_idle_in_other_runs_and_works_from_elsewhere(box, tmp_path):
    box.write(
        "tests/test_other.py",
        "import sys\ndef test(): assert 'conformance.rules' not in sys.modules",
    )
    done = box.pytest(".")
    assert (done.returncode, "1 passed" in done.stdout) == (0, True)
    assert not (box.root / "reports").exists()

    installed = ("-p", "conformance.plugin.entry", "--pyargs", "conformance")
    out = ("--rdma-out", str(box.root / "out"))
    assert box.pytest(*installed, "--rdma-suite", "inline", *out, cwd=tmp_path).returncode == 0
    assert box.results()["counts"] == {"pass": 3, "unsupported": 1}
