"""Kernels, modules and packages, as far as the host can judge them. All are miniatures."""

import gzip
import json
import lzma
import shutil
import subprocess
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from conformance.cli import main
from conformance.lab import command, equip, kconfig, qemu
from conformance.lab.architectures import AMD64, ARM64
from conformance.lab.guests import GUESTS
from conformance.lab.image import Image
from conformance.plugin import kernel as kernel_log
from conformance.setting import SLOWDOWN_VARIABLE, TESTED_VARIABLE

CONFIG = "CONFIG_X86_64=y\n" + kconfig.LAB_FRAGMENT.read_text()
needs_dpkg = pytest.mark.skipif(not shutil.which("dpkg-deb"), reason="needs dpkg-deb")
needs_make = pytest.mark.skipif(not shutil.which("make"), reason="needs make")


def module(name, release="6.1-stock", needs="", machine=62):
    info = f"\0depends={needs}\0name={name}\0vermagic={release} SMP mod_unload \0"
    return b"\x7fELF" + bytes(14) + machine.to_bytes(2, "little") + info.encode()


def write(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)


def deb(name, files, arch="amd64", source="", version="1"):
    control = f"Package: {name}\nVersion: {version}\nArchitecture: {arch}\n"
    control += f"Source: {source or name}\nMaintainer: n <n@example.org>\nDescription: x\n"
    write(Path(name), {**files, "DEBIAN/control": control})
    file = f"{name}_{version}.deb"
    subprocess.run(["dpkg-deb", "--build", name, file], check=True, capture_output=True)
    return file


@pytest.fixture
def lab(tmp_path, monkeypatch, capsys):
    """Gives the status, the job that would have booted, and the complaints."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    stock = {"release": "6.1-stock", "config": CONFIG, "kinds": "rxe", "initramfs": "first"}
    write(tmp_path / "image", stock)
    monkeypatch.setattr(equip, "ensure_image", lambda guest: Image(guest, tmp_path / "image"))
    monkeypatch.setattr(command, "find_qemu", lambda arch: "qemu")

    def run(*arguments):
        jobs = []
        monkeypatch.setattr(command, "run_job", lambda job: jobs.append(job) or 0)
        status = main(["lab", "--out", "out", *arguments])
        return status, next(iter(jobs), None), capsys.readouterr().err

    return run


def refused(outcome, status, message):
    assert outcome[:2] == (status, None)
    assert message in outcome[2] and "Traceback" not in outcome[2]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--patch nowhere", "not a file"),
        ("--module .", "not a file"),
        ("--deb=", "empty"),
        ("--kernel .", "not a tree of Linux"),
        ("--kernel . image/kinds", "one tree"),
        ("--kernel image/kinds --debug-kernel", "Keep one"),
        ("--kernel image/kinds --patch image/kinds", "needs the kernel's source"),
        ("--arch sparc", "amd64"),
        ("--model mlx5 --patch image/kinds", "--patch is for guests"),
        ("--model mlx5 --debug-kernel", "--debug-kernel is for guests"),
    ],
)
def test_wrong_usage(lab, arguments, message):
    refused(lab(*arguments.split()), 2, message)


@pytest.mark.parametrize("pack", [bytes, gzip.compress, lzma.compress])
def test_a_module_is_known_by_its_own_name_and_brings_its_device(lab, pack):
    Path("renamed.ko").write_bytes(pack(module("siw")))
    _, job, _ = lab("--module", "renamed.ko")
    assert job.files == {"/opt/lab/modules/siw.ko": Path("renamed.ko").absolute()}
    assert (job.kinds, job.is_stock) == (["rxe", "siw"], False)
    assert json.loads(job.environment[TESTED_VARIABLE])["given_modules"][0]["name"] == "renamed.ko"
    assert f"--module {Path('renamed.ko').absolute()}" in " ".join(job.command)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (module("siw", "6.2-other"), "built for 6.2-other on amd64, and the guest runs 6.1-stock"),
        (module("siw", machine=183), "on arm64"),
        (module("ext4"), "boots on ext4"),
        (module("rdma_rxe"), "are both rdma_rxe"),
        (b"text", "not a kernel module"),
        (lzma.compress(module("siw"))[:-9], "damaged"),
    ],
)
def test_a_module_that_would_not_run_is_refused(lab, content, message):
    write(Path(), {"a.ko": module("rdma_rxe"), "b.ko": content})
    refused(lab("--module", "a.ko", "b.ko"), 3, message)


@needs_dpkg
def test_packages_that_would_not_run_are_refused(lab):
    refused(lab("--deb", "image/config"), 3, "not a Debian package")
    refused(lab("--deb", deb("aa", {}, arch="arm64")), 3, "is for arm64")
    refused(lab("--deb", deb("bb", {"boot/vmlinuz-7": ""})), 3, "Use --kernel")
    refused(lab("--deb", deb("cc", {"lib/modules/7/siw.ko": ""})), 3, "modules for 7")
    refused(lab("--deb", deb("dd", {}), deb("dd", {}, version="2")), 3, "are both dd")
    write(Path("tree"), {"CMakeLists.txt": "", "libibverbs/x": ""})
    library = deb("ee", {}, source="rdma-core (57)")
    refused(lab("--deb", library, "--rdma-core", "tree"), 3, "would hide")


@needs_dpkg
def test_a_kernel_may_come_in_two_packages(lab):
    config = CONFIG.replace("CONFIG_RDMA_SIW=m", "CONFIG_KASAN=y")
    binary = deb("binary", {"boot/vmlinuz-7": "kernel", "boot/config-7": config})
    needs = {"ext4": "jbd2", "jbd2": "", "ib_core": "", "sound": ""}
    files = {f"lib/modules/7/{n}.ko.xz": lzma.compress(module(n, "7", needs[n])) for n in needs}
    refused(lab("--kernel", binary), 3, "has no folder of modules")
    _, job, said = lab("--kernel", binary, deb("modules", files))
    assert (job.kernel / "vmlinux").read_text() == "kernel"
    assert b"jbd2.ko\next4.ko\n" in (job.kernel / "initramfs").read_bytes()
    assert {Path(name).stem for name in job.files} == {"ext4", "jbd2", "ib_core", "modules"}
    assert job.kinds == ["rxe"] and "has no siw" in said
    assert job.environment[SLOWDOWN_VARIABLE] == "3"


def tree(config=CONFIG):
    recipe = "olddefconfig modules:\nbzImage:\n\tgrep -v broken main.c > arch/x86/boot/bzImage\n"
    files = {
        ".config": config,
        "Makefile": recipe,
        "main.c": "new",
        "ib_core.ko": module("ib_core"),
    }
    files |= {"arch/x86/boot/bzImage": "old", "include/config/kernel.release": "7\n"}
    write(Path("linux"), {**files, "modules.order": "ib_core.o\n"})
    return "--kernel", "linux"


@needs_make
def test_a_tree_is_made_first_and_an_old_build_never_boots(lab):
    _, job, _ = lab(*tree())
    assert (job.kernel / "vmlinux").read_text() == "new\n"
    Path("linux/main.c").write_text("broken")
    refused(lab("--kernel", "linux"), 3, "does not build")
    refused(lab("--kernel", "linux", "--bisect", "--case", "ud.qkey/*"), 125, "does not build")


@needs_make
def test_a_tree_is_not_rebuilt_with_another_compiler(lab):
    refused(lab(*tree(f'{CONFIG}CONFIG_CC_VERSION_TEXT="gcc 1.0"\n')), 3, "configured for gcc 1.0")
    assert Path("linux/arch/x86/boot/bzImage").read_text() == "old"


def test_all_that_a_configuration_lacks_is_named(lab):
    config = CONFIG.replace("CONFIG_9P_FS=m", "# CONFIG_9P_FS is not set").replace("_RDMA_", "_")
    lacks = "lacks CONFIG_9P_FS=m, CONFIG_RDMA_RXE=m or CONFIG_RDMA_SIW=m."
    refused(lab(*tree(config)), 3, lacks)
    refused(lab(*tree(), "--arch", "AArch64"), 3, "not a kernel for arm64")


@settings(derandomize=True, deadline=None, max_examples=50)
@given(st.data(), st.sampled_from(["\n", "\r\n"]), st.sampled_from([AMD64, ARM64]))
def test_exactly_the_options_that_are_off_are_missing(data, newline, arch):
    required = kconfig.missing_options({}, kconfig.LAB_FRAGMENT, arch)
    assert ("CONFIG_ACPI=y" in required) == (arch == AMD64)
    off = data.draw(st.sets(st.sampled_from(required)))
    lines = [f"# {each}" if each in off else each.replace("=m", "=y") for each in required]
    config = kconfig.parse_config(newline.join(lines))
    assert set(kconfig.missing_options(config, kconfig.LAB_FRAGMENT, arch)) == off


def test_an_arm64_guest_has_no_network_either():
    image = Image(GUESTS["trixie"].on("arm64"), Path("/cache"))
    arguments = qemu.qemu_arguments(
        image, role="main", cpus=2, kvm=False, console=Path("c"), folders={}, links=[]
    )
    options = dict(zip(arguments, arguments[1:]))
    assert (options["-machine"], options["-nic"]) == ("virt", "none")
    assert "-netdev" not in options and options["-drive"].endswith("snapshot=on")


@pytest.mark.parametrize(
    ("text", "stopped"), [(" debug_locks:    0\n", True), (" debug_locks:    1\n", False)]
)
def test_lockdep_is_seen_to_stop(tmp_path, monkeypatch, text, stopped):
    (tmp_path / "statistics").write_text(f" lock-classes: 0\n{text}")
    monkeypatch.setattr(kernel_log, "_LOCKDEP_STATISTICS", tmp_path / "statistics")
    assert kernel_log.lockdep_has_stopped() == stopped
