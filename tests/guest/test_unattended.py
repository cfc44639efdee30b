"""Disasters on a real kernel: each selected case ends with one verdict, which never changes."""

import json
import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

pytestmark = pytest.mark.guest

CHECKOUT = Path(__file__).parents[2]
CASES = """
import ctypes, os, signal, subprocess, time
from pathlib import Path
import pytest
from conformance.harness.checks import expect
from conformance.suites.declare import rule

case = rule("inline.gather")
kept = []

def sh(script): subprocess.run(script, shell=True, check=True)

@case
def test_lab_first(rig): rig.connect().settle()

@case
def test_lab_segfault(rig):
    rig.connect().settle()
    ctypes.string_at(0)

@case
@pytest.mark.rdma_timeout(1.5)
def test_lab_endless(rig):
    from pyverbs.cq import CQ, CompChannel
    from pyverbs.device import Context
    context = Context(name=rig.setting.port.device)
    channel = CompChannel(context)
    channel.get_cq_event(CQ(context, 1, None, channel, 0))

@case
@pytest.mark.rdma_timeout(1.5)
def test_lab_unkillable(rig):
    sh("mount -t cgroup -o freezer none /mnt; mkdir /mnt/ice; echo FROZEN >/mnt/ice/freezer.state")
    Path("/mnt/ice/cgroup.procs").write_text(str(os.getpid()))
    time.sleep(600)

@case
def test_lab_chatter(rig):
    rig.connect().settle()
    sh("ip link add quiet type dummy; ip link set quiet promisc on")

@case
def test_lab_report(rig):
    rig.connect().settle()
    # The kernel starts this line of its log with the interface's name.
    sh("ip link add BUG type dummy; ip link set BUG promisc on")

@case
def test_lab_leak(rig):
    from pyverbs.cq import CQ
    from pyverbs.device import Context
    context = Context(name=rig.setting.port.device)
    kept.extend([context, CQ(context, 1)])
    rig.connect().settle()

@case
def test_lab_panic(rig): Path("/proc/sysrq-trigger").write_text("c")

@case
def test_lab_killed_qemu(rig):
    Path("/share/kill-qemu").touch()
    time.sleep(600)

@case
def test_lab_dead_device(rig):
    pair = rig.connect()
    sh(f"ip link delete {rig.setting.port.netdev} &")
    time.sleep(1)
    expect(False, "the device to stay", "it is gone")

@case
def test_lab_last(rig): rig.connect().settle()

@case
def test_run_first(rig): rig.connect().settle()

@case
def test_run_signalled(rig):
    if number := os.environ.get("SIGNAL"):
        os.kill(os.getppid(), int(number))
        time.sleep(600)

@case
def test_run_last(rig): rig.connect().settle()
"""


@pytest.fixture
def checkout(tmp_path):
    """A copy of the suite whose only cases are the disasters."""
    root = tmp_path / "checkout"
    ignore = shutil.ignore_patterns("__pycache__", "test_*.py")
    shutil.copytree(CHECKOUT / "conformance", root / "conformance", ignore=ignore)
    (root / "providers").mkdir()
    (root / "providers/rxe.toml").write_text('format = 1\nname = "rxe"\ndrivers = ["rxe"]\n')
    shutil.copy(CHECKOUT / "pyproject.toml", root)
    (root / "conformance/suites/inline/test_disasters.py").write_text(CASES)
    (root / "out").mkdir()
    return root


def cases_of(folder):
    """By name. The journal must hold each of them exactly once, as it is in the results."""
    results = json.loads((folder / "results.json").read_text())
    events = map(json.loads, (folder / "journal.jsonl").read_text().splitlines())
    assert [event["case"] for event in events if event["event"] == "result"] == results["cases"]
    assert results["run"]["complete"]
    return {case["id"].split("_", 1)[1]: case for case in results["cases"]}


def test_the_lab_comes_back_with_every_verdict(checkout):
    out = checkout / "out"
    command = ["lab", "--device", "rxe0", "--case", "inline.gather/lab_*", "--out", "out"]
    lab = subprocess.Popen([sys.executable, "-m", "conformance", *command], cwd=checkout)
    try:
        deadline = time.monotonic() + 1800  # the guest may have to be built first
        while not (out / "kill-qemu").exists():
            assert lab.poll() is None
            assert time.monotonic() < deadline
            time.sleep(0.1)
        [qemu] = Path(f"/proc/{lab.pid}/task/{lab.pid}/children").read_text().split()
        os.kill(int(qemu), signal.SIGKILL)
        assert lab.wait(600) == 1
    finally:
        lab.kill()

    cases = cases_of(out / "rxe0")
    assert {name: case["verdict"] for name, case in cases.items()} == {
        **dict.fromkeys(("first", "chatter", "leak", "last"), "pass"),
        **dict.fromkeys(("segfault", "panic"), "crash"),
        "killed_qemu": "error",
        **dict.fromkeys(("endless", "unkillable"), "hang"),
        **dict.fromkeys(("report", "dead_device"), "fail"),
    }
    assert cases["first"]["evidence"]["counters"]["sent_pkts"] > 0
    assert [name for name in cases if "leaked" in cases[name].get("evidence", {})] == ["leak"]
    assert cases["leak"]["evidence"]["leaked"] == {"cq": 1}
    assert "could not be killed" in cases["unkillable"]["evidence"]["left_behind"]
    assert "promiscuous" in cases["chatter"]["evidence"]["kernel_log"]
    assert cases["report"]["message"].startswith('The kernel reported "BUG')
    assert "panicked (sysrq triggered crash)" in cases["panic"]["message"]
    assert "sysrq_handle_crash" in cases["panic"]["evidence"]["kernel_log"]
    assert "killed by signal 9" in cases["killed_qemu"]["message"]
    assert "Kernel panic" in (out / "console-1.log").read_text(errors="replace")
    assert (out / "console-3.log").exists()  # the dead device took a reboot too


SIGNALS = """
run() { rdma-conformance run --soft rxe --case 'inline.gather/run_*' --out /share "$@"; }
left() { echo "$1 $? left:" $(ls /sys/class/infiniband; ls /sys/class/net; pgrep -f ^/usr/bin/py); }
SIGNAL=15 run; left TERM
SIGNAL=9 run --resume; status=$?; sleep 0.5; (exit $status); left KILL
run --resume; left resumed
"""


@pytest.mark.long
def test_signals_to_the_runner_leave_nothing_behind(checkout):
    shell = [sys.executable, "-m", "conformance.lab.shell", "--no-soft", "--share", "out"]
    done = subprocess.run(
        [*shell, "--", "bash", "-c", SIGNALS], cwd=checkout, stdout=subprocess.PIPE, text=True
    )
    assert [line for line in done.stdout.splitlines() if " left:" in line] == [
        "TERM 3 left: lo",
        "KILL 137 left: rxe0 lo rxenet0",
        "resumed 1 left: lo",
    ], done.stdout
    verdicts = {name: case["verdict"] for name, case in cases_of(checkout / "out/rxe0").items()}
    assert verdicts == {"first": "pass", "signalled": "crash", "last": "pass"}
