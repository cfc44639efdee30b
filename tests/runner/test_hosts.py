"""The inventory of --hosts, with an ssh that stays on this machine."""

import os
import sys

import pytest
from runner_sandbox import port
from test_many_devices import SSH

from conformance.config.errors import UsageError
from conformance.config.hosts import MOST_HOSTS, load_hosts
from conformance.config.ports import PortName

LAB = """
[defaults]
python = "/opt/suite/bin/python"

[host.lab1]
ports = ["mlx5_0", "mlx4_0:2"]
peer = "lab2"
peer_port = "mlx5_1"

[host.lab2]
ssh = "qa@lab2.example.org"
python = "/usr/bin/python3"
jobs = 4
"""


def load(tmp_path, text):
    (tmp_path / "hosts.toml").write_bytes(text.encode())
    return load_hosts(tmp_path / "hosts.toml")


def test_a_peer_is_reached_as_its_own_section_says(tmp_path):
    one, two = load(tmp_path, LAB)
    assert one.spec == "ssh=lab1//python=/opt/suite/bin/python"
    assert one.options == {
        "device": (PortName("mlx5_0"), PortName("mlx4_0", 2)),
        "peer": "qa@lab2.example.org",
        "peer_device": PortName("mlx5_1"),
        "peer_python": "/usr/bin/python3",
    }
    assert (two.options, one.machines & two.machines) == ({"jobs": 4}, {"lab2.example.org"})


def test_a_file_as_people_save_it(tmp_path):
    text = "\ufeff" + LAB.replace("peer_port", "Peer-Port").replace("[host.lab", "[Host.Lab")
    assert load(tmp_path, text.replace("\n", "\r\n")) == load(tmp_path, LAB)


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("", "start each host"),
        ("[[host]]\nssh = 'a'", "start each host"),
        ("[host.a.example.org]", "dots in quotes"),
        ("[host.'../a']", "a name has letters"),
        ("[host.a]\n[host.A]", "twice"),
        ("[host.a]\nport = 'mlx5_0'", "ports"),
        ("[host.a]\nssh = '-v'", "not an ssh destination"),
        ("[host.a]\njobs = 0", "jobs"),
        ("[host.a]\npeer_python = 'python3'", "needs a peer"),
        ("[host.a]\nconfig = 'gone.toml'", "not a file"),
        ("[defaults]\npython = 'a//id=b'\n[host.a]", r"\[defaults\]"),
        ("".join(f"[host.h{n}]\n" for n in range(MOST_HOSTS + 1)), "more than 256"),
    ],
    ids=lambda value: value[:20],
)
def test_a_mistake_is_named(tmp_path, text, said):
    with pytest.raises(UsageError, match=said):
        load(tmp_path, text)


CASES = """
@must
def test_it(setting):
    note("turns", f"{os.environ['HOST']} begins")
    time.sleep(0.3)
    note("turns", f"{os.environ['HOST']} ends")
"""


@pytest.fixture
def night(sandbox):
    sandbox.write("bin/ssh", SSH).chmod(0o755)
    sandbox.cases(CASES)
    sandbox.host(port("fake0"), port("fake1"))
    env = {"PATH": f"{sandbox.root / 'bin'}:{os.environ['PATH']}"}

    def run(hosts, *arguments):
        sandbox.write("hosts.toml", f"[defaults]\npython = '{sys.executable}'\n{hosts}")
        return sandbox.run("--hosts", "hosts.toml", *arguments, env=env)

    return run


def test_a_host_that_is_down_shows_in_the_matrix_and_is_tested_when_it_is_back(sandbox, night):
    hosts = "[host.a]\nports = 'fake1'\n[host.b]\nssh = '{}'\nports = 'fake0'"
    done = night(hosts.format("down"), "--label", "Monday")
    assert (done.returncode, "b cannot be reached" in done.stderr) == (3, True)
    assert sandbox.verdicts("fake1", "out/a") == {"it": "pass"}
    assert not (sandbox.root / "out/a/fake0").exists()
    assert sandbox.verdicts("fake0", "out/b") == {"it": "not-run"}
    assert "b cannot be reached" in (sandbox.root / "out/matrix.html").read_text()

    assert night(hosts.format("b"), "--resume").returncode == 0
    assert sandbox.results("fake0", "out/b")["run"]["label"] == "Monday"
    assert sandbox.notes("turns") == ["a begins", "a ends", "b begins", "b ends"]
    assert "cannot be reached" not in (sandbox.root / "out/matrix.html").read_text()


def test_runs_that_share_a_machine_take_turns(sandbox, night):
    hosts = "".join(f"[host.{name}]\nssh = '{name}@box'\nports = 'fake0'\n" for name in "ab")
    assert night(hosts).returncode == 0
    assert [line.split()[1] for line in sandbox.notes("turns")] == ["begins", "ends"] * 2


def test_a_host_without_the_port_or_the_suite_is_reported(sandbox, night):
    done = night("[host.a]\nports = 'gone0'\n[host.b]\npython = '/no/python'")
    assert done.returncode == 3
    assert "no RDMA device 'gone0'" in sandbox.results("gone0", "out/a")["run"]["stopped"]
    assert "/no/python" in sandbox.results("any-port", "out/b")["run"]["stopped"]


def test_an_option_that_the_inventory_has_too_is_refused(sandbox, night):
    done = night("[host.a]\nports = 'fake0'", "--device", "fake1")
    assert (done.returncode, "both say that for a" in done.stderr) == (2, True)
