"""From a fault in the library to a reproducer, on a model."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from conformance.lab.adapter import running_model
from conformance.lab.models import MODELS

pytestmark = pytest.mark.model

TOP = Path(__file__).parents[2]
CASE = "recv.flushed-on-error/pending_receives/qp=rc,*state=wrapped"
LAYER = """
#define _GNU_SOURCE
#include <dlfcn.h>
#include <infiniband/verbs.h>
#include <stdlib.h>
#include <unistd.h>

int ibv_modify_qp(struct ibv_qp *qp, struct ibv_qp_attr *attr, int mask)
{
	void *library = dlopen("libibverbs.so.1", RTLD_NOW);
	int (*real)(struct ibv_qp *, struct ibv_qp_attr *, int) = dlsym(library, "ibv_modify_qp");

	if (attr->qp_state != IBV_QPS_ERR)
		return real(qp, attr, mask);
	FAULT;
	return 0;
}
"""
FAULTS = {"fail": "", "crash": "abort()", "hang": "for (;;) pause()"}


@pytest.fixture
def clean():
    with running_model(MODELS["mlx5"], 0) as adapter:
        yield {**os.environ, **adapter.environment, "TRY_SECONDS": "0.2"}


def suite(*words, **options):
    return subprocess.run([sys.executable, "-m", "conformance", *words], cwd=TOP, **options)


def with_fault(verdict, clean, folder):
    build = ["cc", "-shared", "-fPIC", f"-DFAULT={FAULTS[verdict]}", "-xc", "-", "-ldl"]
    subprocess.run([*build, "-o", folder / "layer.so"], input=LAYER, text=True, check=True)
    return {**clean, "LD_PRELOAD": f"{folder / 'layer.so'} {clean['LD_PRELOAD']}"}


def first_case():
    return suite(
        "list", "--cases", f"--case={CASE}", capture_output=True, text=True
    ).stdout.split()[0]


@pytest.mark.parametrize("verdict", FAULTS)
def test_a_new_failure_gets_a_reproducer_that_tells_the_fault(verdict, clean, tmp_path):
    faulty, out, case = with_fault(verdict, clean, tmp_path), tmp_path / "out", first_case()
    scale = "--timeout-scale=0.07" if verdict == "hang" else "--timeout-scale=1"
    assert suite("run", f"--case={case}", scale, f"--out={out}", env=faulty).returncode == 1

    (result,) = json.loads((out / "mlx5_0/results.json").read_text())["cases"]
    tried = result["evidence"]["reproducer"]
    assert (result["verdict"], tried["outcome"]) == (verdict, "reproduced")
    assert (tried["steps"] < tried["recorded_steps"] / 2) == (verdict == "fail")
    source, program = tmp_path / "it.c", tmp_path / "it"
    suite("reproduce", out, f"--case={case}", f"--out={source}", check=True)
    flags = ["-Wall", "-Wextra", "-Werror", "-libverbs", "-lrdmacm", "-lpthread"]
    subprocess.run(["cc", source, "-o", program, *flags], check=True)
    assert subprocess.run([program, "mlx5_0"], env=clean).returncode == 0


def test_a_traced_run_needs_no_second_one_and_leaves_no_file(clean, tmp_path):
    faulty, out = with_fault("crash", clean, tmp_path), tmp_path / "out"
    suite("run", f"--case={first_case()}", "--trace", "--shrink=0", f"--out={out}", env=faulty)
    (result,) = json.loads((out / "mlx5_0/results.json").read_text())["cases"]
    assert "State.ERR" in result["evidence"]["record"]["steps"][-1]
    assert not list(out.rglob("trace-*"))


def test_cases_that_pass_also_pass_as_c(clean):
    command = [sys.executable, "-m", "tests.reproducers.passing", "12"]
    assert subprocess.run(command, cwd=TOP, env=clean).returncode == 0
