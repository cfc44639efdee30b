"""What the first release stored still opens, whole."""

import json
import shutil
from pathlib import Path

import pytest

from conformance.config.providers import load_expectations
from conformance.config.site import load_site
from conformance.results.expectations import explanation
from conformance.results.reading import read
from conformance.rules import catalogue
from conformance.setting import Port

RELEASED = Path(__file__).parents[1] / "released"


@pytest.mark.parametrize("port", ["rxe0", "siw0"])
@pytest.mark.parametrize("name", ["results.json", "journal.jsonl"])
def test_results_and_journals_lose_nothing(port, name):
    stored = json.loads((RELEASED / "lab" / port / "results.json").read_text())
    results = read(RELEASED / "lab" / port / name).to_json()
    assert {key: results[key] for key in stored} == stored


def test_the_journal_of_a_killed_soak_keeps_every_round():
    results = read(RELEASED / "killed-soak/fake0/journal.jsonl")
    assert [case.round_verdicts for case in results.cases] == [
        {"fail": 3, "crash": 1},
        {"pass": 1, "crash": 1},
        {"pass": 3},
    ]
    assert (results.run["complete"], results.run["resumed"]) == (False, 1)


def test_every_command_takes_them(cli):
    shutil.copytree(RELEASED, "old")
    assert "siw0 breaks 2 of the 2 binding rules judged" in cli("report", "old").out
    assert cli("diff", "old/lab", "old/lab").status == 0
    assert cli("draft", "old/killed-soak").out.count("[[deviation]]") == 2


@pytest.mark.parametrize(
    ("file", "results", "covered"),
    [
        ("expect.toml", "lab/siw0/results.json", ["cq.solicited-fires"]),
        ("drafted.toml", "killed-soak/fake0/journal.jsonl", ["inline.gather"] * 2),
    ],
)
def test_expectations_cover_what_they_did(file, results, covered):
    run = read(RELEASED / results)
    entries = load_expectations(RELEASED / file, catalogue())
    assert all(entry.applies(run.device["provider"], run.facts) for entry in entries)
    assert [case.rule for case in run.cases if explanation(case, entries)] == covered


def test_a_site_file_sets_what_it_did():
    site = load_site(RELEASED / "site.toml")
    fabric = site.fabric(Port("rxe0", 1, "rxe", "ib", "Ethernet", "active"))
    assert (fabric.traffic_class, fabric.wait_seconds, fabric.mtu) == (8, 5, 1024)
    peer = site.peer("far.example", fabric)
    assert (peer.device, peer.port, peer.lossy) == ("mlx5_1", 2, True)
