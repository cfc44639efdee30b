"""Switch representors, and several hosts behind an ssh that stays on this machine."""

import os
import signal
import sys

import pytest
from runner_sandbox import is_running, port, wait_for

from conformance.config.errors import UsageError
from conformance.plugin.hosts import parse_hosts
from conformance.verbs import discovery, sysfs


@pytest.mark.parametrize(
    ("number", "port_name", "gid", "expected"),
    [
        (1, "p0", "fe80::1", False),
        (1, "", "fe80::1", False),
        (2, "p2", "fe80::1", False),
        (2, None, "fe80::1", False),
        (1, "pf0vf3", "0000:0000", True),
        (2, "c1pf0sf88", "0000:0000", True),
        (2, "pf0hpf", "0000:0000", True),
        (9, None, "0000:0000", True),
    ],
)
def test_representors_are_told_from_uplinks(
    tmp_path, monkeypatch, number, port_name, gid, expected
):
    files = {"net/eth7/phys_port_name": port_name or "", "infiniband/x/device/driver": ""}
    for name, text in {**files, f"infiniband/x/ports/{number}/gids/0": gid}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    monkeypatch.setattr(sysfs, "CLASSES", tmp_path)
    monkeypatch.setattr(sysfs, "netdev_of", lambda *_: None if port_name is None else "eth7")
    assert discovery.is_representor("x", number) == expected


@pytest.mark.parametrize(
    ("arguments", "tested"),
    [([], "fake0"), (["--device", "fake0"], "fake0"), (["--device", "fake0:2"], "fake0+port2")],
)
def test_a_representor_is_tested_only_by_its_number(sandbox, arguments, tested):
    sandbox.host(port(), port(number=2, representor=True))
    sandbox.cases("@must\ndef test_it(): pass")
    assert sandbox.run(*arguments).returncode == 0
    assert [path.name for path in (sandbox.root / "out").glob("fake*")] == [tested]


def test_hosts_are_named_as_for_xdist():
    hosts = parse_hosts(["2*ssh=me@a//python=/opt/py", "ssh=-p 22 b", "id=c//ssh=b", "id=c//ssh=b"])
    assert [(host.name, host.jobs) for host in hosts] == [("a", 2), ("b", 1), ("c", 2)]


@pytest.mark.parametrize(
    "specs", [["ssh="], ["ssh=a", "popen"], ["socket=a:1"], ["ssh=a", "ssh=me@a"], ["ssh=-v"]]
)
def test_a_bad_host_is_refused(specs):
    with pytest.raises(UsageError):
        parse_hosts(specs)


SSH = """\
#!/bin/sh
while [ $# -gt 2 ]; do shift; done
[ "$1" != down ] || exit 255
HOST=$1 XDG_CACHE_HOME=$PWD/cache-$1 exec sh -c "$2"
"""
CASES = """
    @must
    @rows(1, 2, 3)
    def test_it(n):
        if (n, os.environ["HOST"]) == (2, "b"):
            if os.environ.get("STICK"):
                note("stuck", os.getppid())
                time.sleep(600)
            raise Violation("Only on b.")
"""


def on_hosts(sandbox, command, *hosts, **environment):
    sandbox.write("bin/ssh", SSH).chmod(0o755)
    sandbox.cases(CASES)
    specs = [f"--tx=ssh={host}//python={sys.executable}" for host in hosts]
    path = f"{sandbox.root / 'bin'}:{os.environ['PATH']}"
    return sandbox.start(*command, *specs, env={"PATH": path, **environment})


def verdicts(sandbox, host):
    return list(sandbox.verdicts(out=f"out/{host}").values())


RUN = ("conformance", "run", "--out", "out")


@pytest.mark.parametrize(
    "command", [(*RUN, "--"), ("pytest", "conformance", "--rdma-out=out", "-d")]
)
def test_each_host_has_results_of_its_own(sandbox, command):
    done = sandbox.finish(on_hosts(sandbox, command, "a", "down", "b"))
    assert done.returncode == 1, done.stdout + done.stderr
    assert "down cannot be reached" in done.stderr
    assert (verdicts(sandbox, "a"), verdicts(sandbox, "b")) == (
        ["pass"] * 3,
        ["pass", "fail", "pass"],
    )
    assert (sandbox.root / "out/b/fake0/cases.html").exists()
    assert not list(sandbox.root.glob("cache-*/*/runs/*"))


def test_a_host_whose_run_died_is_resumed_from_its_own_journal(sandbox):
    process = on_hosts(sandbox, (*RUN, "--"), "a", "b", STICK="yes")
    wait_for(lambda: sandbox.notes("stuck"))
    os.kill(int(sandbox.notes("stuck")[0]), signal.SIGKILL)
    done = sandbox.finish(process)
    assert (done.returncode, "b was lost" in done.stderr) == (3, True)
    assert verdicts(sandbox, "b") == ["pass", "not-run", "not-run"]
    finished = sandbox.results(out="out/a")["cases"]

    done = sandbox.finish(on_hosts(sandbox, (*RUN, "--resume", "--"), "a", "b"))
    assert done.returncode == 1, done.stdout + done.stderr
    assert verdicts(sandbox, "b") == ["pass", "crash", "pass"]
    assert sandbox.results(out="out/a")["cases"] == finished


def test_sigterm_reaches_the_hosts_and_brings_their_reports(sandbox):
    process = on_hosts(sandbox, (*RUN, "--"), "b", STICK="yes")
    wait_for(lambda: sandbox.notes("stuck"))
    process.terminate()
    assert sandbox.finish(process).returncode == 3
    assert "interrupted" in sandbox.results(out="out/b")["run"]["stopped"]
    assert not is_running(sandbox.notes("stuck")[0])
