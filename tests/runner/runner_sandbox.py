"""A copy of the runner with throw-away cases and made-up ports, driven as users drive it."""

import json
import os
import shutil
import subprocess
import sys
import textwrap
import time
from pathlib import Path

import jsonschema

import conformance

PACKAGE = Path(conformance.__file__).parent

DISCOVERY = """
import ctypes, json, os
from pathlib import Path
from conformance.outcome import SetupError
from conformance.setting import Port

def host():
    return json.loads((Path(__file__).parents[2] / "host.json").read_text())

def list_ports():
    if not host()["ports"]:
        raise SetupError("No RDMA device was found. Load its driver.")
    return [Port(**port) for port in host()["ports"]]

def check_usable(port, fabric):
    problem = host()["problems"].get(port.device)
    if problem == "segfault":
        ctypes.string_at(0)
    if problem or port.state != "active":
        raise SetupError(problem or f"{port.device} is down. Bring it up.")
"""
FACTS = """
from conformance.verbs.discovery import host

def collect(port, fabric, peer):
    return {"kernel": "6.12.57+deb13-amd64", "rdma_core": "56.1", "traffic": "looped back",
            **host()["facts"]}
"""
HEALTH = """
from pathlib import Path

def trouble(setting):
    root = Path(__file__).parents[2]
    with open(root / "checks", "a") as file:
        file.write("checked\\n")
    return "No message moves." if (root / f"dead-{setting.port.device}").exists() else None
"""
USAGE = """
def why_unmetered(port): return None

class Meter:
    def __init__(self, port): pass
    def begin(self): pass
    def end(self): return {}
"""
# In place of this machine's own log: a file to which `printk` appends.
KERNEL_LOG = """
from pathlib import Path
_LOG = Path(__file__).parents[2] / "kmsg"
DEVICE = str(_LOG)

class KernelLog:
    ignore_lockups = False
    def __init__(self): self._seen = len(self._lines())
    def _lines(self): return _LOG.read_bytes().split(b"\\n")[:-1] if _LOG.exists() else []
    def close(self): pass
    def allow_repeats(self): _LOG.with_name("warned").unlink(missing_ok=True)
    def take(self):
        new = list(enumerate(self._lines()))[self._seen:]
        self._seen += len(new)
        return interpret([b"4,%d,0,-;%s" % pair for pair in new], self.ignore_lockups)
"""
PRELUDE = """
import ctypes, os, signal, subprocess, time
from pathlib import Path
import pytest
from conformance.outcome import *

rule = pytest.mark.rdma_rule
must = rule("inline.gather")

def rows(*values, key="n", quick=None):
    return pytest.mark.parametrize(key, [
        pytest.param(value, id=f"{key}={value}",
                     marks=pytest.mark.rdma_row({key: str(value)}, quick is None or value in quick))
        for value in values
    ])

def note(name, text=""):
    with open(Path(__file__).parents[3] / name, "a") as file:
        file.write(f"{text}\\n")

def noted(name): return (Path(__file__).parents[3] / name).exists()

def printk(text): note("kmsg", text)
"""


def port(device="fake0", **changes):
    defaults = {"number": 1, "driver": "fake", "transport": "ib", "link_layer": "Ethernet"}
    return {"device": device, **defaults, "state": "active", **changes}


def wait_for(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.02)


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] != "Z"
    except OSError:
        return False


class Sandbox:
    def __init__(self, root):
        self.root = root
        own = shutil.ignore_patterns("verbs", "harness", "suites", "race", "providers")
        shutil.copytree(PACKAGE, root / "conformance", ignore=own)
        self.write("conftest.py", (Path(__file__).parents[2] / "conftest.py").read_text())
        self.write("pytest.ini", "[pytest]\n")
        for folder in ("verbs", "harness", "suites"):
            self.write(f"conformance/{folder}/__init__.py", "")
        self.write("conformance/verbs/discovery.py", DISCOVERY)
        self.write("conformance/plugin/facts.py", FACTS)
        self.write("conformance/harness/health.py", HEALTH)
        self.write("conformance/verbs/usage.py", USAGE)
        self.write("kmsg", "")
        with (root / "conformance/plugin/kernel.py").open("a") as file:
            file.write(KERNEL_LOG)
        self.host(port())

    def write(self, name, text):
        path = self.root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(textwrap.dedent(text))
        return path

    def host(self, *ports, problems=None, facts=None):
        host = {"ports": ports, "problems": problems or {}, "facts": facts or {}}
        self.write("host.json", json.dumps(host))

    def cases(self, source, area="inline"):
        self.write(f"conformance/suites/{area}/__init__.py", "")
        self.write(f"conformance/suites/{area}/test_it.py", PRELUDE + textwrap.dedent(source))

    def start(self, module, *arguments, env=None, cwd=None, stdout=subprocess.PIPE):
        clean = {k: v for k, v in os.environ.items() if not k.startswith(("PYTEST_", "RDMA_"))}
        return subprocess.Popen(
            [sys.executable, "-m", module, *arguments],
            cwd=cwd or self.root,
            env={**clean, "PYTHONPATH": str(self.root), **(env or {})},
            stdout=stdout,
            stderr=subprocess.PIPE,
            text=True,
        )

    def finish(self, process):
        try:
            stdout, stderr = process.communicate(timeout=120)
        finally:
            process.kill()
        return subprocess.CompletedProcess(process.args, process.returncode, stdout, stderr)

    def cli(self, *arguments, **how):
        return self.finish(self.start("conformance", *arguments, **how))

    def run(self, *arguments, **how):
        return self.cli("run", "--out", "out", *arguments, **how)

    def pytest(self, *arguments, **how):
        return self.finish(self.start("pytest", *arguments, **how))

    def results(self, device="fake0", out="out"):
        """Every results file that a test reads is also checked against the schema."""
        data = json.loads((self.root / out / device / "results.json").read_text())
        schema = json.loads((PACKAGE / "results" / "schema.json").read_text())
        jsonschema.Draft202012Validator(schema).validate(data)
        return data

    def by_name(self, device="fake0", out="out"):
        return {case["id"].partition("/")[2]: case for case in self.results(device, out)["cases"]}

    def verdicts(self, device="fake0", out="out"):
        return {name: case["verdict"] for name, case in self.by_name(device, out).items()}

    def notes(self, name):
        path = self.root / name
        return path.read_text().splitlines() if path.exists() else []
