"""Extensions, sound and broken, on made-up ports. tests/test_example.py installs a real one."""

import json
import shutil

import pytest
from runner_sandbox import PRELUDE, port

RULE = """
[[rule]]
id = "acme-disks.whole"
level = "must"
basis = "derived"
argument = "A disk needs it."
statement = "A block arrives whole."
"""
CASES = f"""{PRELUDE}
@rule("acme-disks.whole")
def test_torn(): raise Violation("It was torn.")

@must
def test_it(): pass
"""
PROVIDER = """
name = "acme"
drivers = ["fake"]
[[deviation]]
rule = "acme-disks.whole"
cause = "The firmware tears blocks."
"""
ENTRY, RULES = "acme-2.1.dist-info/entry_points.txt", "acme_rdma/rules/disks.toml"
SUITE, PROVIDERS = "acme_rdma/suites/test_it.py", "acme_rdma/providers/acme.toml"
GROUP = "[rdma_conformance.extensions]\n"
SOUND = {
    "acme-2.1.dist-info/METADATA": "Name: acme-tests\nVersion: 2.1\n",
    ENTRY: f"{GROUP}acme = acme_rdma\n",
    "acme_rdma/__init__.py": "",
    RULES: RULE,
    SUITE: CASES,
    PROVIDERS: PROVIDER,
}
TORN = "acme-disks.whole/torn"


@pytest.fixture
def install(shared_sandbox):
    """Returns the sandbox, with these changes to the extension. None leaves a file out."""
    box = shared_sandbox
    box.cases("@must\ndef test_it(): pass")
    box.host(port())

    def with_files(changes=()):
        for name, text in {**SOUND, **dict(changes)}.items():
            if text is not None:
                box.write(name, text)
        return box

    yield with_files
    for folder in (*box.root.glob("acme*"), *box.root.glob("out*")):
        shutil.rmtree(folder)


@pytest.mark.parametrize("how", [[], ["--jobs", "2"]])
def test_it_adds_rules_cases_and_a_provider_and_takes_no_id_of_ours(install, how):
    box = install()
    assert box.run(*how).returncode == 0
    results = box.results()
    verdicts = {case["id"]: case["verdict"] for case in results["cases"]}
    assert verdicts == {"inline.gather/it": "pass", "inline.gather/acme-it": "pass", TORN: "fail"}
    assert results["device"]["provider"] == "acme"
    assert results["facts"]["extensions"] == {"acme": {"package": "acme-tests", "version": "2.1"}}
    assert "acme_rdma/providers/acme.toml" in box.by_name()["torn"]["known"]["source"]


def test_every_command_shows_it_and_its_results_outlive_it(install):
    box = install()
    box.run()
    assert "acme-disks (from acme-tests 2.1)" in box.cli("list").stdout
    explained = box.cli("explain", "acme-disks.whole").stdout
    assert all(words in explained for words in ("acme-tests 2.1", "torn", "firmware tears"))
    page = box.root / "out/fake0/report.html"
    assert all(words in page.read_text() for words in ("acme-tests 2.1", "A block arrives whole"))
    without = {"env": {"RDMA_CONFORMANCE_EXTENSIONS": "none"}}
    assert "acme" not in box.cli("list", **without).stdout
    page.unlink()
    assert box.cli("report", "out", **without).returncode == 0
    assert "It was torn." in page.read_text()
    assert "acme-tests 2.1" in box.cli("bug", "out", "--case", TORN, **without).stdout
    assert "another extension" in box.run("--resume", **without).stderr


def test_plain_pytest_runs_it(install):
    box = install()
    done = box.pytest("conformance", "--rdma-out", "out", "--rdma-suite", "acme-disks")
    assert (done.returncode, box.verdicts()) == (0, {"torn": "fail"})


OTHER = {
    "acme2-1.dist-info/METADATA": "Name: acme-other\nVersion: 1\n",
    "acme2-1.dist-info/entry_points.txt": f"{GROUP}acme = acme_rdma\n",
}
BROKEN = {
    "is no package": {ENTRY: f"{GROUP}acme = acme_gone\n"},
    "name its entry point": {ENTRY: f"{GROUP}ac-me = acme_rdma\n"},
    "has the name acme too": OTHER,
    "adds nothing": dict.fromkeys((RULES, SUITE, PROVIDERS)),
    "disks.toml": {RULES: "[[rule]\n"},
    "not of this file's area": {RULES: RULE.replace("acme-disks.whole", "inline.gather")},
    "is there twice": {RULES: RULE * 2},
    "there is no source": {RULES: RULE + 'sources = ["rumour"]'},
    "has no case": {SUITE: None},
    "SyntaxError": {SUITE: "def ("},
    "No module named 'vendor_sdk'": {SUITE: "import vendor_sdk"},
    "SystemExit": {"acme_rdma/__init__.py": "raise SystemExit(0)"},
    "Skipped": {SUITE: "import pytest; pytest.importorskip('vendor_sdk')"},
    "is no rule": {SUITE: CASES + "\ndef test_bare(): pass"},
    "two cases are called": {"acme_rdma/suites/test_more.py": CASES},
    "both claim the driver": {"acme_rdma/providers/b.toml": 'name = "b"\ndrivers = ["fake"]'},
    "no case matches": {PROVIDERS: PROVIDER + 'case = "acme-disks.whole/gone"'},
}


@pytest.mark.parametrize("cause", BROKEN)
def test_a_broken_one_gets_one_line_and_no_run(install, cause):
    box = install(BROKEN[cause])
    done = box.run()
    (line,) = done.stderr.splitlines()
    assert line.startswith("rdma-conformance: The extension acme-") and cause in line
    assert (done.returncode, (box.root / "out").exists()) == (3, False)


def test_a_broken_one_spares_other_pytest_runs_and_can_be_switched_off(install):
    box = install(BROKEN["disks.toml"])
    assert box.cli("list").returncode == box.pytest("conformance").returncode == 3
    box.write("acme_own/test_own.py", "def test_own(): pass")
    assert box.pytest("acme_own").returncode == 0
    assert box.run(env={"RDMA_CONFORMANCE_EXTENSIONS": "none"}).returncode == 0
    assert "acme" not in json.dumps(box.results()["cases"])
