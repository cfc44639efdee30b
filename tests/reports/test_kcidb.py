"""`kcidb`, held against KernelCI's own schema."""

import hashlib
import json
from pathlib import Path

import pytest
from made_up import KNOWN, case, hostile, results, save, varied

schema = pytest.importorskip("kcidb_io.schema", reason="kcidb-io needs Python 3.10")

RELEASED = Path(__file__).parents[1] / "released/lab"
COMMIT = "ab" * 20


@pytest.fixture
def report(cli):
    def made(*arguments):
        done = cli("kcidb", "--origin", "lab1", *arguments)
        assert done.status == 0, done.err
        data = json.loads(done.out)
        assert schema.V5_0.is_compatible_exactly(data)
        schema.V5_0.validate_exactly(data)
        schema.LATEST.validate(schema.LATEST.upgrade(data))
        ids = {each["id"] for kind in data if kind != "version" for each in data[kind]}
        objects = [each for kind in data if kind != "version" for each in data[kind]]
        assert len(ids) == len(objects)
        named = {value for each in objects for key, value in each.items() if key.endswith("_id")}
        assert named - ids <= set(arguments)
        return data

    return made


def statuses(data):
    return {test["misc"]["case"]: test["status"] for test in data["tests"]}


def test_each_verdict_has_its_status_and_a_known_failure_its_issue(report, tmp_path):
    save(varied(), tmp_path / "run/rxe0")
    data = report("run", "--tree", "rdma", "--commit", COMMIT.upper(), "--with-security")
    assert statuses(data).items() >= {
        ("inline.gather/pieces/api=post,n=1", "PASS"),
        ("inline.gather/pieces/api=wr,n=0", "FAIL"),
        ("recv.flushed-on-error/late", "FAIL"),
        ("recv.rnr-retry/for_ever", "FAIL"),
        ("recv.multicast/ring", "SKIP"),
        ("cq.armed-fires/missed", "SKIP"),
        ("cq.unsafe-loops/short", "DONE"),
        ("post.batch/abort", "ERROR"),
    }
    (incident,), (issue,) = data["incidents"], data["issues"]
    (known,) = (test for test in data["tests"] if test["id"] == incident["test_id"])
    assert known["path"] == "rdma_conformance.rxe.recv.flushed-on-error.late"
    assert KNOWN["cause"] in issue["comment"]
    assert data["checkouts"][0]["git_commit_hash"] == COMMIT
    assert report("run", "--tree", "rdma", "--commit", COMMIT, "--with-security") == data


def test_real_results_of_the_first_release(report):
    data = report(RELEASED)
    assert len(data["builds"]) == 1
    assert {test["path"].split(".")[1] for test in data["tests"]} == {"rxe", "siw"}


def test_hostile_text_and_an_unfinished_run(report, tmp_path):
    save(hostile(), tmp_path / "run/odd")
    data = report("run", "--with-security")
    assert statuses(data)["run/usable-verdict"] == "ERROR"
    assert "\\u0000" not in json.dumps(data)  # which KernelCI's database cannot hold


def test_a_patched_kernel_is_another_build(report, cli, tmp_path):
    patched = {"patches": [{"name": "fix.patch", "sha256": "c" * 64}]}
    save(results(case("cq.one-shot/a")), tmp_path / "run/stock")
    save(results(case("cq.one-shot/a"), facts=patched), tmp_path / "run/patched")
    data = report("run")
    assert len(data["builds"]) == 2
    patchset = hashlib.sha256(b"c" * 64 + b"\n").hexdigest()
    assert {each.get("patchset_hash") for each in data["checkouts"]} == {None, patchset}
    assert cli("kcidb", "run", "--origin", "lab1", "--build-id", "ci:1").status == 2
    assert "builds" not in report("run/stock", "--build-id", "ci:1")


def test_models_security_matters_and_addresses_stay_out(report, cli, tmp_path):
    secret = case("mr.access-enforced/read", "fail", known={**KNOWN, "security": True})
    lost = case("cq.one-shot/a", "fail", message="From 192.0.2.7 on node17, nothing came.")
    save(results(secret, lost, facts={"host": "node17"}), tmp_path / "run/rxe0")
    save(results(case("cq.one-shot/b"), name="mlx5_0", facts={"model": "mlx5"}), tmp_path / "run/m")
    data = report("run")
    assert list(statuses(data)) == [lost.id]
    assert [word for word in ("192.0.2.7", "node17", "doorbell") if word in json.dumps(data)] == []
    said = cli("kcidb", "run", "--origin", "lab1").err
    assert "Left out 1 failure" in said and "on a model" in said


@pytest.mark.parametrize(
    "arguments",
    [
        ["--origin", "my lab"],
        ["--commit", "abc123"],
        ["--repository", "git://example.org/linux"],
        ["--build-id", "17"],
        ["--build-id", "ci:1", "--tree", "rdma"],
        ["--out", "run/rxe0/results.json"],
    ],
)
def test_wrong_usage(cli, tmp_path, arguments):
    save(results(case("cq.one-shot/a")), tmp_path / "run/rxe0")
    done = cli("kcidb", "run", "--origin", "lab1", *arguments)
    assert (done.status, done.out, done.err.count("\n")) == (2, "", 1)
