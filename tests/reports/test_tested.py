"""Every output says which code was tested."""

import json

import pytest
from made_up import HOSTILE, case, night, results, save

CASE = "cq.one-shot/again"
STOCK = {
    "modules": {"rdma_rxe": "1a" * 20},
    "libraries": {"librxe": "2b" * 32},
    "packages": {"ibverbs-providers": "56.1-1"},
}
PATCHED = {
    **STOCK,
    "modules": {"rdma_rxe": "3c" * 20},
    "kernel_tree": {"path": "/home/someone/linux", "commit": "4d" * 20},
    "patches": [{"name": "v2.mbox", "subject": "RDMA/rxe: Rearm", "sha256": "5e" * 32}],
}
CHANGED = ("second try", "3c" * 6, "4d" * 20, "RDMA/rxe: Rearm", "5e" * 6)
SAME = ("2b" * 6, "56.1-1")


@pytest.fixture
def runs(tmp_path):
    replay = {"replay": f"rdma-conformance lab --patch /home/someone/v2.mbox --case {CASE}"}
    failure = case(CASE, "fail", evidence=replay)
    save(results(case(CASE), facts=STOCK, **night(0)), tmp_path / "old/rxe0")
    save(results(failure, facts=PATCHED, label="second try", **night(1)), tmp_path / "new/rxe0")


def missing(words, text):
    return [word for word in words if word not in text]


def test_diff_and_history_show_what_changed(cli, runs, tmp_path):
    assert missing(CHANGED, cli("diff", "old", "new").out) == []
    (port,) = json.loads(cli("diff", "old", "new", "--json").out)["ports"]
    assert (port["old"]["label"], port["new"]["label"]) == (None, "second try")
    assert port["environment"]["modules.rdma_rxe"] == {"old": "1a" * 20, "new": "3c" * 20}
    cli("history", "old", "new", "--out", "history")
    assert missing(CHANGED, (tmp_path / "history/history.html").read_text()) == []


def test_the_matrix_and_the_report_name_all(cli, runs, tmp_path):
    cli("report", "old", "new")
    for page in "matrix.html", "new/rxe0/report.html":
        assert missing((*CHANGED, *SAME), (tmp_path / page).read_text()) == []
    for file in "summary.md", "junit.xml", "results.ktap":
        assert "second try" in (tmp_path / "new/rxe0" / file).read_text()


def test_the_mail_names_all_but_the_senders_paths(cli, runs):
    mail = cli("bug", "new", "--case", CASE).out
    assert missing((*CHANGED, *SAME, "--patch PATCH"), " ".join(mail.split())) == []
    assert "someone" not in mail


@pytest.mark.parametrize("value", [HOSTILE, [HOSTILE], [{HOSTILE: None}], {HOSTILE: [1]}, 7])
def test_facts_of_any_shape_stay_text(cli, tmp_path, value):
    facts = dict.fromkeys((*PATCHED, "kernel_build_id", "kernel_variant", "debs"), value)
    save(results(case(CASE, "fail"), facts=facts, label=HOSTILE), tmp_path / "odd/rxe0")
    save(results(case(CASE)), tmp_path / "plain/rxe0")
    assert cli("report", "odd", "plain").status == 0
    assert "<img" not in (tmp_path / "matrix.html").read_text()
    assert "\x1b" not in cli("diff", "plain", "odd").out + cli("bug", "odd", "--case", CASE).out
