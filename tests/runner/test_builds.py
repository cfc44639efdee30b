"""The facts that name the code under test, and the label."""

import hashlib
import re
import shutil
import struct
import subprocess

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from runner_sandbox import port

from conformance.verbs import builds


def note(name, kind, content):
    padded = (part + bytes(-len(part) % 4) for part in (name, content))
    return struct.pack("=III", len(name), len(content), kind) + b"".join(padded)


@settings(derandomize=True, max_examples=50, deadline=None)
@given(
    others=st.lists(st.tuples(st.sampled_from([b"Xen\0", b"Linux\0", b""]), st.binary())),
    wanted=st.binary(min_size=1),
    noise=st.binary(),
)
def test_the_build_id_is_found_among_other_notes(tmp_path_factory, others, wanted, noise):
    file = tmp_path_factory.getbasetemp() / "notes"
    before = b"".join(note(name, 3, content) for name, content in others) + note(b"GNU\0", 5, b"x")
    file.write_bytes(before + note(b"GNU\0", 3, wanted) + noise)
    assert builds.build_id(file) == wanted.hex()
    file.write_bytes(before + noise[:11])
    assert builds.build_id(file) is None


def test_the_modules_are_the_devices_own_and_the_cores(tmp_path, monkeypatch):
    monkeypatch.setattr(builds, "SYS", tmp_path)
    for name in "mlx5_ib", "mlx5_core", "rdma_rxe", "ib_core", "ib_ipoib", "rdma_cm", "iw_cm":
        (tmp_path / "module" / name / "notes").mkdir(parents=True)
        if name != "iw_cm":  # built in
            (tmp_path / "module" / name / "initstate").touch()
        if name != "rdma_cm":
            notes = tmp_path / "module" / name / "notes/.note.gnu.build-id"
            notes.write_bytes(note(b"GNU\0", 3, name.encode()))
    core = {"ib_core": b"ib_core".hex(), "rdma_cm": "unknown"}
    assert builds.of_modules("rxe0", "rxe") == {"rdma_rxe": b"rdma_rxe".hex(), **core}
    assert set(builds.of_modules("ibp1s0", "mlx5")) == {"mlx5_ib", "mlx5_core", *core}


def test_a_library_is_named_without_its_version(tmp_path):
    (tmp_path / "librxe-rdmav34.so").write_bytes(b"code")
    found = builds.of_libraries([str(tmp_path / "librxe-rdmav34.so"), "unknown", ""])
    assert found == {"librxe": hashlib.sha256(b"code").hexdigest()}


@pytest.mark.skipif(not shutil.which("dpkg-query"), reason="needs dpkg")
def test_only_a_packages_own_file_gives_its_version(tmp_path):
    said = subprocess.run(["dpkg", "-s", "dpkg"], capture_output=True, text=True).stdout
    version = re.search(r"^Version: (.*)", said, re.M)[1]
    copy = str(shutil.copy("/usr/bin/dpkg", tmp_path))
    assert builds.packages([copy, "/usr/bin/dpkg", "unknown"]) == {"dpkg": version}
    assert builds.packages([copy]) == {}


PATCH = {"name": "fix.patch", "sha256": "a" * 64}


def test_a_run_keeps_its_label_and_resumes_only_on_the_same_code(sandbox):
    sandbox.cases("@must\ndef test_it(): pass")
    facts = {"modules": {"fake": "11"}, "libraries": {"libfake": "22"}, "patches": [PATCH]}
    sandbox.host(port(), facts=facts)
    assert "label: v2 of the fix" in sandbox.run("--label", " v2 of\nthe fix ").stdout
    for change, said in (
        ({"modules": {"fake": "12"}}, "another build of fake: it had 11, and now has 12"),
        ({"libraries": {"libfake": "23"}}, "another build of libfake"),
        ({"patches": [{**PATCH, "sha256": "b" * 64}]}, "another set of patches"),
    ):
        sandbox.host(port(), facts={**facts, **change})
        done = sandbox.run("--resume")
        assert (done.returncode, said in done.stderr) == (2, True)
    sandbox.host(port(), facts={**facts, "modules": {"fake": "11", "rdma_ucm": "33"}})
    assert sandbox.run("--resume").returncode == 0
    assert sandbox.results()["run"]["label"] == "v2 of the fix"


@pytest.mark.parametrize("label", ["", "x" * 201, "\x1b[2J"])
def test_a_bad_label_is_refused(shared_sandbox, label):
    done = shared_sandbox.run("--label", label)
    assert (done.returncode, "--label" in done.stderr) == (2, True)
