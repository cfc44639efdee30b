"""The product as a user runs it, on libmlx4 and libmlx5 over the models."""

import json
import os
import shlex
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from conformance.lab.adapter import running_model
from conformance.lab.model_build import build_model
from conformance.lab.models import MODELS

pytestmark = pytest.mark.model

TOP = Path(__file__).parents[2]
SUITE = [sys.executable, "-m", "conformance"]
JUDGED = ("pass", "fail", "observed")
TOO_LARGE = "inline.granted-size/full_requests_side_by_side/qp=ud,op=send,api=post,inline=most"
FEW = ["--case", "post.gather/one_entry/qp=rc,*api=post*"]


def lab(out, *arguments, **options):
    command = [*SUITE, "lab", "--out", str(out), *arguments]
    return subprocess.run(command, capture_output=True, text=True, **options)


def load(out, model):
    return json.loads((out / model / MODELS[model].device / "results.json").read_text())


def troubles(results):
    return [
        (case["id"], case["verdict"], case.get("message"))
        for case in results["cases"]
        if case["verdict"] in ("fail", "hang", "crash", "error", "not-run") and "known" not in case
    ]


def count(results, *verdicts):
    return sum(case["verdict"] in verdicts for case in results["cases"])


def processes_of(folder):
    """Whatever was started with this TMPDIR, by id and command line."""
    found = {}
    for process in Path("/proc").glob("[0-9]*"):
        try:
            if f"TMPDIR={folder}\0".encode() in (process / "environ").read_bytes():
                found[int(process.name)] = (process / "cmdline").read_text().split("\0")
        except OSError:
            pass
    return found


def until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.02)
    return found


@pytest.fixture(scope="module")
def quick(tmp_path_factory):
    out = tmp_path_factory.mktemp("quick")
    return out, lab(out, "--model", "mlx5", "--model", "mlx4", "--profile", "quick", "--seed", "1")


@pytest.mark.parametrize("model", ["mlx5", "mlx4"])
def test_quick_has_only_known_failures(quick, model):
    out, done = quick
    results = load(out, model)
    assert troubles(results) == []
    assert done.returncode == 0, done.stdout
    assert count(results, *JUDGED) > 600
    assert count(results, "inconclusive") <= count(results, *JUDGED) / 100
    assert (results["facts"]["model"], results["device"]["provider"]) == (model, model)
    assert f"lib{model}" in results["facts"]["provider_library"]
    assert results["facts"]["engine"] == "native"
    assert (out / "matrix.html").exists()


def test_roce_with_a_peer_process_and_two_jobs(tmp_path):
    rules = "recv.datagram,recv.multicast,visibility.atomic-across-qps,cq.solicited-fires"
    options = ("--peer-process", "--jobs", "2", "--profile", "quick", "--rule", rules)
    done = lab(tmp_path, "--model", "mlx5-roce", *options)
    results = load(tmp_path, "mlx5-roce")
    assert (done.returncode, troubles(results)) == (0, [])
    assert results["facts"]["link_layer"] == "Ethernet"
    passed = {case["rule"] for case in results["cases"] if case["verdict"] == "pass"}
    assert passed == set(rules.split(","))


def test_a_failure_says_what_the_model_saw_and_replays(tmp_path):
    done = lab(tmp_path / "first", "--model", "mlx4", "--case", TOO_LARGE, "--strict")
    (case,) = load(tmp_path / "first", "mlx4")["cases"]
    assert (done.returncode, case["verdict"]) == (1, "fail")
    assert "its six-bit size is 0" in "".join(case["evidence"]["model"])
    _, *replay = shlex.split(case["evidence"]["replay"])
    subprocess.run([*SUITE, *replay, "--out", tmp_path / "again"], check=True)
    assert load(tmp_path / "again", "mlx4")["cases"][0]["message"] == case["message"]


@pytest.fixture
def running(tmp_path_factory):
    """A lab in the midst of its cases, and its adapter's process id."""
    build_model()
    scratch, out = tmp_path_factory.mktemp("t"), tmp_path_factory.mktemp("out")
    selection = ["--model", "mlx5", "--rule", "inline.gather,inline.per-request"]
    journal = out / "mlx5/mlx5_0/journal.jsonl"
    command = [*SUITE, "lab", "--out", str(out), *selection]
    environment = {**os.environ, "TMPDIR": str(scratch)}
    with subprocess.Popen(
        command,
        env=environment,
        stderr=subprocess.PIPE,
        text=True,
        # A shell's background job would inherit it ignored.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        until(lambda: journal.exists() and journal.read_text().count('"pass"') > 3)
        started = processes_of(scratch).items()
        (adapter,) = (number for number, words in started if words[0].endswith("/adapter"))
        yield process, adapter, out, selection
        process.wait(60)
    until(lambda: not processes_of(scratch), 10)


def test_an_adapter_that_dies_is_an_error_and_leaves_no_process(running):
    process, adapter, out, selection = running
    os.kill(adapter, signal.SIGKILL)
    assert "adapter died of SIGKILL" in process.communicate(timeout=120)[1]
    results = load(out, "mlx5")
    assert (process.returncode, count(results, "fail", "hang", "crash")) == (3, 0)
    (error,) = (case for case in results["cases"] if case["verdict"] == "error")
    assert "adapter died" in error["message"]

    assert lab(out, *selection, "--resume").returncode == 0
    assert troubles(load(out, "mlx5")) == []


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_a_lab_that_is_stopped_leaves_no_process(running, stop):
    process, _, out, _ = running
    process.send_signal(stop)
    assert process.wait(60) == (-stop if stop == signal.SIGKILL else 3)
    until((out / "mlx5/mlx5_0/results.json").exists)
    assert count(load(out, "mlx5"), "fail", "hang", "crash", "error") == 0


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--model", "mlx6"], "Did you mean mlx"),
        (["--model", "mlx5", "--loss", "2"], "--loss is for guests"),
        (["--model", "mlx5", "--rdma-core", "nowhere"], "is not a source tree of rdma-core"),
    ],
)
def test_wrong_usage(tmp_path, arguments, message):
    done = lab(tmp_path / "out", *arguments)
    assert (done.returncode, list(tmp_path.iterdir())) == (2, [])
    assert message in done.stderr


def test_an_installed_wheel_runs_a_model_for_an_ordinary_user(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    pip = [sys.executable, "-m", "pip", "install", "-q", "--no-deps", "--no-build-isolation"]
    subprocess.run([*pip, "--target", folder / "site", TOP], check=True)
    environment = {**os.environ, "PYTHONPATH": str(folder / "site"), "XDG_CACHE_HOME": str(folder)}
    command = [*SUITE, "lab", "--model", "mlx4", "--out", "out", *FEW]
    if os.geteuid() == 0:  # root without its capabilities has no more rights than the files give
        command = ["setpriv", "--bounding-set=-all", "--inh-caps=-all", *command]
    subprocess.run(command, cwd=folder, env=environment, check=True)
    assert count(load(folder / "out", "mlx4"), "pass") > 3


@pytest.mark.long
@pytest.mark.parametrize("seed", range(1, 11))
@pytest.mark.parametrize("model", MODELS)
def test_standard_raises_no_false_alarm(tmp_path, model, seed):
    done = lab(tmp_path, "--model", model, "--seed", str(seed), "--jobs", "2")
    results = load(tmp_path, model)
    assert (troubles(results), done.returncode) == ([], 0)
    assert count(results, "inconclusive") <= count(results, *JUDGED) / 100


@pytest.mark.long
@pytest.mark.parametrize("sanitizer", ["address,undefined", "thread"])
@pytest.mark.parametrize("model", ["mlx5", "mlx4"])
def test_quick_over_a_sanitized_adapter(tmp_path, model, sanitizer):
    """Python keeps the plain layer, which test_adapter.py sanitizes."""
    built = build_model((f"-fsanitize={sanitizer}", "-fno-sanitize-recover=all"))
    with running_model(MODELS[model], 1, built) as adapter:
        variables = {
            **os.environ,
            **adapter.environment,
            "LD_PRELOAD": str(build_model() / "shim.so"),
        }
        options = ["--disruptive", "--profile", "quick", "--out", tmp_path / model]
        subprocess.run([*SUITE, "run", *options], env=variables)
        adapter.process.terminate()
        assert (adapter.process.wait(30), adapter.complaints) == (0, "")
    assert troubles(load(tmp_path, model)) == []
