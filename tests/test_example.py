"""The example extension, installed by pip: on a model, in the lab, and on several hosts."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

EXAMPLE = Path(__file__).parents[1] / "examples/extension"
SELECTION = ["--suite", "example-storage", "--case", "post.gather/example-*"]
WIDE = "example-storage.wide-gather/eight_entries"
PACKAGE = {"example": {"package": "rdma-conformance-example", "version": "1.0"}}


@pytest.fixture(scope="module")
def python(tmp_path_factory):
    """Runs a module in a Python that has the example."""
    site = tmp_path_factory.mktemp("site")
    pip = [sys.executable, "-m", "pip", "install", "-q", "--no-deps", "--no-build-isolation"]
    subprocess.run([*pip, "--target", site, EXAMPLE], check=True)
    path = os.pathsep.join(filter(None, (str(site), os.environ.get("PYTHONPATH"))))

    def run(*words, cwd=None):
        command, environment = [sys.executable, "-m", *words], {**os.environ, "PYTHONPATH": path}
        done = subprocess.run(command, env=environment, cwd=cwd, stdout=subprocess.PIPE, text=True)
        print(done.stdout)
        return done

    return run


def load(folder):
    results = json.loads((folder / "results.json").read_text())
    assert results["facts"]["extensions"] == PACKAGE
    return results


def verdicts(results):
    return {case["verdict"] for case in results["cases"]}


@pytest.mark.model
def test_on_a_model_with_the_target_in_another_process(python, tmp_path):
    """From the top of what looks like a tree of rdma-core, whose pyverbs is not built."""
    (tmp_path / "pyverbs").mkdir()
    for name in "__init__.py", "device.pyx":
        (tmp_path / "pyverbs" / name).touch()
    options = ["--model", "mlx5", "--peer-process", "--jobs", "2", "--out", tmp_path]
    assert python("conformance", "lab", *options, *SELECTION, cwd=tmp_path).returncode == 0
    results = load(tmp_path / "mlx5/mlx5_0")
    assert (len(results["cases"]), verdicts(results)) == (5, {"pass"})
    assert "libmlx5" in results["facts"]["peer"]["libraries"]


@pytest.mark.guest
@pytest.mark.long
def test_in_two_guests_with_a_known_failure_and_its_reproducer(python, tmp_path):
    done = python("conformance", "lab", "--two-guests", "--out", tmp_path, *SELECTION)
    assert done.returncode == 0
    rxe, siw = load(tmp_path / "rxe0"), load(tmp_path / "siw0")
    assert (rxe["facts"]["traffic"], verdicts(rxe)) == ("crossed a link", {"pass"})
    (failure,) = (case for case in siw["cases"] if case["verdict"] != "pass")
    assert {"siw", "ib_core"} <= set(siw["facts"]["modules"]) & set(siw["facts"]["peer"]["modules"])
    assert (failure["id"], "SIW_MAX_SGE" in failure["known"]["cause"]) == (WIDE, True)

    program = tmp_path / "wide.c"
    python("conformance", "reproduce", tmp_path, "--case", WIDE, "--out", program)
    assert "rdma-conformance-example 1.0" in program.read_text()
    script = "cc /share/wide.c -libverbs -lrdmacm -lpthread\n"
    script += "for d in siw0 rxe0; do ./a.out $d; echo $d $?; done"
    done = python("conformance.lab.shell", "--share", tmp_path, "--", "sh", "-c", script)
    assert {"siw0 1", "rxe0 0"} <= set(done.stdout.splitlines())


INVENTORY = """
[host.gone]
ssh = "198.19.0.9"  # on the guests' own link, where nothing has this address

[host.main]
ports = ["rxe0"]
peer = "peer"

[host.peer]
ports = ["rxe0", "siw0"]
"""
NIGHT = """
set -e
mkdir -p /run/sshd
ssh-keygen -q -t ed25519 -N '' -f /run/key
echo "main $(cat /run/key.pub)" >> /root/.ssh/known_hosts
cp /root/.ssh/id_ed25519.pub /root/.ssh/authorized_keys
/usr/sbin/sshd -h /run/key -o UsePAM=no
exec rdma-conformance run --hosts /share/hosts.toml --out /share/night "$@"
"""


@pytest.mark.guest
@pytest.mark.long
def test_on_an_inventory_of_guests_of_which_one_is_down(python, tmp_path):
    (tmp_path / "hosts.toml").write_text(INVENTORY)
    guests = ["conformance.lab.shell", "--pair", "--share", tmp_path, "--"]
    done = python(*guests, "sh", "-c", NIGHT, "sh", *SELECTION)
    assert done.returncode == 3
    assert "gone 3 (untested), main 0, peer 0" in done.stdout
    ports = {str(f.parent.relative_to(tmp_path)) for f in tmp_path.glob("night/*/*/results.json")}
    assert ports == {
        f"night/{port}" for port in ("gone/any-port", "main/rxe0", "peer/rxe0", "peer/siw0")
    }
    main, peer = (load(tmp_path / "night" / host / "rxe0") for host in ("main", "peer"))
    assert verdicts(main) == verdicts(peer) == {"pass"}
    assert main["facts"]["peer"]["boot_id"] == peer["facts"]["boot_id"] != main["facts"]["boot_id"]
    assert main["run"]["finished"] <= peer["run"]["started"]
    matrix = (tmp_path / "night/matrix.html").read_text()
    assert all(words in matrix for words in ("gone cannot be reached", "main rxe0", "peer siw0"))
