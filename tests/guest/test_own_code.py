"""The user's patches, modules, packages and kernels, in real guests."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from conformance.lab.candidate import Candidate
from conformance.lab.equip import equip
from conformance.lab.guests import DEFAULT_GUEST, GUESTS
from conformance.lab.image import ensure_image
from conformance.lab.job import Job
from conformance.lab.shell import run_in_guest
from conformance.lab.tools import sha256
from tests.replayed.source import clean_tree

pytestmark = pytest.mark.guest

HERE = Path(__file__).parent
# Each mends a deviation of the trixie guest, which these cases show.
FIXES = {
    "rxe-controlled-qkey": "ud.qkey/top_bit_sends_the_qps_own/*",
    "rxe-error-is-solicited": "cq.error-is-solicited/error/*",
    "rxe-srq-own-pd": "srq.own-pd/key_of_the_*",
    "siw-read-depths": "qp.read-depths/read_back*",
    "siw-solicited-fires": "cq.solicited-fires/solicited_message/*",
}
FILES = [HERE / "fixes" / f"{name}.patch" for name in FIXES]
SHOWING = ["--profile=quick", "--seed=1", *(f"--case={case}" for case in FIXES.values())]
DEPTHS = ["--device=siw0", f"--case={FIXES['siw-read-depths']}"]


def cli(*arguments):
    command = [sys.executable, "-m", "conformance", *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True)
    print(done.stdout, done.stderr)
    return done


def lab(out, *arguments):
    return cli("lab", "--out", out, *arguments)


def results(out, kind):
    return json.loads((out / f"{kind}0" / "results.json").read_text())


def verdicts(out, kind, case="*"):
    found = results(out, kind)["cases"]
    return {c["verdict"] for c in found if c["id"].startswith(case.rstrip("*"))} - {"unsupported"}


def image():
    return ensure_image(GUESTS[DEFAULT_GUEST])


def fixed_siw():
    return equip(Job([]), Candidate(patches=(FILES[3],))).files["/opt/lab/modules/siw.ko"]


@pytest.fixture(scope="module")
def fixed(tmp_path_factory):
    def stamps():
        files = (file for file in image().folder.rglob("*") if file.is_file())
        return {file: file.stat().st_mtime_ns for file in files}

    out, before = tmp_path_factory.mktemp("fixed"), stamps()
    assert lab(out, *SHOWING, "--patch", *FILES).returncode == 0
    assert stamps() == before
    return out


@pytest.mark.parametrize("name", FIXES)
def test_a_fix_turns_its_cases_green_and_is_named(fixed, name):
    assert verdicts(fixed, name[:3], FIXES[name]) == {"pass"}
    named = {each["name"]: each for each in results(fixed, name[:3])["facts"]["patches"]}
    assert named[f"{name}.patch"]["sha256"] == sha256(HERE / "fixes" / f"{name}.patch")


@pytest.mark.long
def test_without_the_fixes_those_cases_fail(fixed, tmp_path):
    assert lab(tmp_path, *SHOWING).returncode == 0
    assert all("fail" in verdicts(tmp_path, name[:3], case) for name, case in FIXES.items())
    compared = cli("diff", tmp_path, fixed)
    assert compared.returncode == 0 and "Fixes" in compared.stdout


def test_a_patch_that_does_not_apply_or_build_boots_nothing(tmp_path):
    broken = tmp_path / "broken.patch"
    for old, new, message in ("cq->notify &", "other", "FAILED"), ("uibwc", "misspelt", "misspelt"):
        broken.write_text(FILES[1].read_text().replace(old, new))
        done = lab(tmp_path / "out", "--patch", broken)
        assert done.returncode == 3 and message in done.stderr and "booting" not in done.stderr


def package(folder, name, depends="libc6"):
    control = f"Package: {name}\nVersion: 1\nArchitecture: all\nDepends: {depends}\n"
    (folder / name / "DEBIAN").mkdir(parents=True)
    (folder / name / "DEBIAN/control").write_text(f"{control}Maintainer: n\nDescription: x\n")
    (folder / name / name).write_text("installed\n")
    subprocess.run(["dpkg-deb", "--root-owner-group", "--build", folder / name], check=True)
    return folder / f"{name}.deb"


@pytest.mark.long
def test_both_guests_of_a_pair_run_the_candidate_and_have_no_route_out(tmp_path):
    candidate = Candidate(
        patches=(HERE / "planted" / "core-marked.patch",),
        modules=(fixed_siw(),),
        debs=(package(tmp_path, "marker"),),
        rdma_core=clean_tree(),
    )
    look = (
        "cat /marker /sys/module/rdma_ucm/version; sha256sum $(modinfo -n siw); ip route; "
        "python3 -c 'import pyverbs.device as d; print(d.__file__, len(d.get_device_list()))'"
    )
    done = run_in_guest(["sh", "-ec", 'eval "$0"; ssh peer "$0"', look], candidate, pair=True)
    for sign in "installed\nmarked\n", sha256(fixed_siw()), "/opt/rdma-core/pyverbs/", ".so 2\n":
        assert done.stdout.count(sign) == 2
    assert "default" not in done.stdout and " via " not in done.stdout


@pytest.mark.long
def test_what_the_guest_refuses_is_never_replaced_by_its_own(tmp_path):
    module = tmp_path / "siw.ko"
    module.write_bytes(fixed_siw().read_bytes().replace(b"ib_umem_get\0", b"ib_umem_got\0"))
    for option, file, message in (
        ("--deb", package(tmp_path, "needy", "libc6 (>= 99)"), "needy depends on libc6"),
        ("--module", module, "ib_umem_got"),
    ):
        done = lab(tmp_path / "out", *DEPTHS, option, file)
        assert done.returncode == 3 and message in done.stderr
        assert not list(tmp_path.glob("out/*/results.json"))


@pytest.mark.long
def test_a_tree_of_rdma_core_runs_under_its_own_pyverbs(tmp_path):
    assert (
        lab(tmp_path, *DEPTHS, "--rdma-core", clean_tree(), "--module", fixed_siw()).returncode == 0
    )
    facts = results(tmp_path, "siw")["facts"]
    assert facts["pyverbs"] == "/opt/rdma-core/pyverbs"
    assert facts["provider_library"].startswith("/opt/rdma-core/")
    assert verdicts(tmp_path, "siw") == {"pass"}


@pytest.mark.long
def test_each_check_of_the_debug_kernel_fails_the_case_that_set_it_off(tmp_path):
    reports = {
        "cq.granted/resized_when_full/side=recv,lap=2": "KASAN: slab-use-after-free in rxe_resize",
        "recv.multicast/attached_again_after_detaching/qp=ud": "circular locking dependency",
        "recv.in-order-once/srq_keeps_its_receives_when_resized/rq=srq,wrapped=no": "list_debug.c",
        "mw.grants/any_range/qp=rc,op=write,mw_type=2,api=post": "sleeping function",
    }
    clean = "qp.read-depths/read_back*"
    cases = [f"--case={case}" for case in (*reports, clean)]
    patch = HERE / "planted" / "four-reports.patch"
    assert (
        lab(tmp_path, "--debug-kernel", "--patch", patch, "--device=rxe0", *cases).returncode == 1
    )
    found = {case["id"]: case for case in results(tmp_path, "rxe")["cases"]}
    for case, report in reports.items():
        assert found[case]["verdict"] == "fail" and report in found[case]["message"]
        assert "Call Trace" in found[case]["evidence"]["kernel_log"]
    assert verdicts(tmp_path, "rxe", clean) == {"pass"}
    # lockdep stops at its own report and at KASAN's, so each of them takes a new boot.
    assert (tmp_path / "console-2.log").exists()


@pytest.mark.long
def test_an_arm64_guest_runs_the_engine(tmp_path):
    assert (
        lab(tmp_path, "--arch=arm64", "--profile=quick", "--rule=cq.entry-before-event").returncode
        == 0
    )
    assert results(tmp_path, "rxe")["facts"]["machine"] == "aarch64"
    assert "pass" in verdicts(tmp_path, "rxe")
