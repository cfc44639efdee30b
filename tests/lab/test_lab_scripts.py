import os
import subprocess
from pathlib import Path

import pytest

SCRIPTS = Path(__file__).parents[2] / "scripts"


def call(library, *words, **environment):
    return subprocess.run(
        ["bash", "-euc", '. "$0"; "$@"', SCRIPTS / library, *words],
        env={**os.environ, **environment},
        capture_output=True,
        text=True,
    )


@pytest.mark.parametrize(
    ("vendor", "kind", "driver", "device", "needs"),
    [
        ("0x15b3", "0x020000", "mlx5_core", None, "mlx5_ib"),
        ("0x15b3", "0x028000", "mlx4_core", None, "mlx4_ib"),
        ("0x15b3", "0x020700", None, None, "its RDMA driver"),
        ("0x1077", "0x0c0600", None, None, "its RDMA driver"),
        ("0x15b3", "0x020700", "mlx5_core", "mlx5_0", ""),
        ("0x15b3", "0x020000", "vfio-pci", None, ""),
        ("0x15b3", "0x060400", "pcieport", None, ""),
        ("0x8086", "0x020000", "e1000e", None, ""),
    ],
)
def test_an_adapter_without_its_driver_is_noticed(tmp_path, vendor, kind, driver, device, needs):
    slot = tmp_path / "bus/pci/devices/0000:03:00.0"
    slot.mkdir(parents=True)
    (slot / "vendor").write_text(f"{vendor}\n")
    (slot / "class").write_text(f"{kind}\n")
    if driver:
        (slot / "driver").symlink_to(f"../../drivers/{driver}")
    if device:
        (slot / "infiniband" / device).mkdir(parents=True)
    result = call("hardware.sh", "adapters_without_driver", tmp_path)
    assert (result.returncode, result.stderr) == (0, "")
    assert result.stdout.strip().partition(" needs ")[2] == needs


def test_a_vendors_stack_without_pyverbs_stops_the_run_before_any_installation(tmp_path):
    for name, body in (("ofed_info", "echo OFED-5.8:"), ("apt-get", f"touch {tmp_path}/apt-ran")):
        (tmp_path / name).write_text(f"#!/bin/sh\n{body}\n")
        (tmp_path / name).chmod(0o755)
    path = f"{tmp_path}:{os.environ['PATH']}"
    environment = {**os.environ, "PATH": path, "RDMA_CONFORMANCE_PYTHON": "false"}
    result = subprocess.run(
        [SCRIPTS / "run", "run"], env=environment, capture_output=True, text=True
    )
    assert result.returncode == 3
    assert "OFED-5.8" in result.stderr
    assert not (tmp_path / "apt-ran").exists()


def test_a_private_rdma_core_is_noticed(tmp_path):
    (tmp_path / "libibverbs.so.1").touch()
    found = call("common.sh", "foreign_stack", LD_LIBRARY_PATH=str(tmp_path)).stdout
    assert str(tmp_path) in found or "vendor" in found


def test_another_distribution_is_told_the_packages():
    steps = "is_debian() { false; }; need there here false; need no present true; install_missing"
    result = call("common.sh", "eval", steps)
    assert result.returncode == 3
    assert result.stderr.splitlines()[1:] == ["  here"]


@pytest.mark.parametrize(
    ("options", "package"),
    [("--patch=x", "patch"), ("--debug-kernel", "flex"), ("--arch ARM64", "qemu-system-arm")],
)
def test_only_the_option_that_needs_a_package_installs_it(options, package):
    def needed(options):
        steps = f'need() {{ echo "$1"; }}; need_for_candidate lab {options}'
        return call("common.sh", "eval", steps).stdout.split()

    assert package in needed(options)
    assert package not in needed("--profile quick")
