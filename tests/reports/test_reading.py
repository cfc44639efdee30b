"""`report`, `diff` and `draft` on folders and files, good and bad."""

import copy
import json
import os
from dataclasses import replace
from pathlib import Path

import jsonschema
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from made_up import case, race, results, save, varied

import conformance
from conformance.render.draft import draft
from conformance.render.files import write_reports
from conformance.render.folders import render_run
from conformance.render.reference import compact
from conformance.results.diff import Difference, compare
from conformance.results.folder import FolderError
from conformance.results.journal import Journal
from conformance.results.reading import LARGEST_FILE, find, from_json, read
from conformance.results.writing import results_json

GOOD = results_json(varied())
SCHEMA = json.loads((Path(conformance.__file__).parent / "results/schema.json").read_text())
REFERENCE = Path(__file__).parents[2] / "reports/reference"


@pytest.mark.parametrize(
    ("content", "complaint"),
    [
        (b"", "is empty"),
        (GOOD[: len(GOOD) // 2], "cut short"),
        (b"<html>", "not a results file"),
        (b"\x1f\x8b\x08\xff", "not a results file"),
        (b'{"tests": []}', "not a results file"),
        (b'{"format": 1, "tests": []}', "not a results file"),
        (b'{"format": 2}', "Upgrade"),
        (b'{"format":' + b"[" * 200_000, "nested too deeply"),
        (GOOD.replace(b'"hang"', b'"great"'), "unknown verdict 'great'"),
        (GOOD.replace(b"n=1", b"n=2"), "there twice"),
        (GOOD.replace(b"0.25", b"NaN"), "impossible duration"),
        (GOOD.replace(b'"rxe0"', b"5"), "in device, name is not text"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_file_is_refused_by_every_command(cli, tmp_path, content, complaint):
    good, bad = save(varied(), tmp_path / "good"), save(varied(), tmp_path / "bad")
    (bad / "results.json").write_bytes(content)
    for command in "report", "diff", "draft":
        done = cli(command, good, bad)
        assert (done.status, done.out) == (2, "")
        assert complaint in done.err and str(bad) in done.err and done.err.count("\n") == 1
    assert os.listdir(good) == ["results.json"]


def test_what_cannot_be_results_is_refused_unread(cli, tmp_path):
    with open("huge.json", "wb") as file:
        file.truncate(LARGEST_FILE + 1)
    os.mkfifo("pipe")
    os.mkdir("empty")
    complaints = {"huge.json": "larger than", "pipe": "regular file", "empty": "holds no"}
    for name, complaint in {**complaints, "missing": "No such file", "": "empty"}.items():
        done = cli("report", name)
        assert done.status == 2 and complaint in done.err


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_results_read_back_as_written_however_they_were_saved(tmp_path, encoding):
    file = tmp_path / "results.json"
    file.write_bytes(GOOD.decode().replace("\n", "\r\n").encode(encoding))
    assert read(file).cases == varied().cases


def test_the_smallest_results_and_later_keys_are_enough(cli):
    entry = {"id": "a.b/c", "rule": "a.b", "verdict": "pass", "later": 1}
    data = {"format": 1, "device": {"name": "x0", "provider": "x"}, "cases": [entry], "later": 1}
    Path("night.json").write_text(json.dumps(data))
    assert "x0 keeps" in cli("report", "night.json").out
    assert Path("night.json.report/report.html").exists()


def places(value, path=()):
    children = enumerate(value) if isinstance(value, list) else ()
    for key, child in value.items() if isinstance(value, dict) else children:
        yield (*path, key)
        yield from places(child, (*path, key))


SMALL = varied()
SMALL.cases = [*SMALL.cases[199:], case("cq.one-shot/race", "fail", measurements=race(2))]
SMALL = json.loads(results_json(SMALL))
JUNK = st.sampled_from([None, True, -1, 10**400, 1e308, "", "<", [], [[]], {}, {"1": {}, "2": 3}])


@settings(max_examples=150, derandomize=True, deadline=None)
@given(st.sampled_from(list(places(SMALL))), JUNK)
def test_any_damage_is_refused_or_survived(tmp_path_factory, path, junk):
    data = node = copy.deepcopy(SMALL)
    for key in path[:-1]:
        node = node[key]
    node[path[-1]] = junk
    try:
        damaged = from_json(data, Path("results.json"))
    except FolderError as error:
        assert str(error).startswith("results.json ")
        return
    earlier = from_json(SMALL, Path())
    overview = write_reports(damaged, tmp_path_factory.getbasetemp() / "damaged", earlier=earlier)
    assert sum(len(each.cases) for each in overview.rules.values()) == len(damaged.cases)
    assert draft([damaged])[1] <= len(damaged.cases)


def test_a_journal_alone_gives_an_unfinished_report(cli, tmp_path):
    made = results()
    journal = Journal(tmp_path / "rxe0", made.device, made.run, made.facts)
    journal.select([case("cq.one-shot/a", "not-run"), case("cq.one-shot/b", "not-run")])
    journal.start("cq.one-shot/a", 1)
    journal.add(case("cq.one-shot/a"))
    journal.flush()
    assert "the run is unfinished" in cli("report", ".").out
    assert "Partial run: 1 of 2 cases ran" in Path("rxe0/report.html").read_text()
    assert not Path("rxe0/results.json").exists()


def test_out_leaves_the_results_alone_and_links_to_them(cli, tmp_path):
    for run in "mon day", "tue":
        save(varied(), tmp_path / "runs" / run / "rxe0").joinpath("cases.html").touch()
    Path("runs/latest").symlink_to("tue")
    assert cli("report", "runs", "runs/tue", "--out", "site").status == 0
    assert sorted(os.listdir("site")) == ["matrix.html", "mon day", "tue"]
    assert sorted(os.listdir("runs/tue/rxe0")) == ["cases.html", "results.json"]
    page = Path("site/mon day/rxe0/report.html").read_text()
    assert 'href="../../../runs/mon%20day/rxe0/cases.html"' in page
    assert "another run" in cli("report", "runs/tue", "--out", "runs/mon day/rxe0").err
    assert "Cannot write" in cli("report", "runs/tue", "--out", "site/matrix.html").err


def test_compact_results_lose_nothing_that_diff_needs(tmp_path):
    file = save(compact(varied()), tmp_path) / "results.json"
    jsonschema.validate(json.loads(file.read_text()), SCHEMA)
    assert file.stat().st_size < len(GOOD)
    assert compare(read(file), varied()) == Difference()
    assert [c.params for c in read(file).cases] == [c.params for c in varied().cases]


def test_compact_results_of_a_model_say_nothing_of_the_host(tmp_path):
    whole = varied(kernel_build="#1 of mine")
    facts = {"model": "mlx4", "host": "mine", "environment": {"LD_PRELOAD": "/mine/shim.so"}}
    whole = replace(whole, facts=facts, device={**whole.device, "netdev": None})
    stored = read(save(whole, tmp_path) / "results.json")
    text = results_json(compact(stored))
    assert b"mine" not in text
    jsonschema.validate(json.loads(text), SCHEMA)


@pytest.mark.skipif(not REFERENCE.exists(), reason="there are no reference results")
def test_the_reference_results_follow_the_schema():
    for each in find(REFERENCE):
        jsonschema.validate(json.loads(each.file.read_text()), SCHEMA)


def test_after_the_lab_one_damaged_port_costs_no_other_its_report(tmp_path, capsys):
    for port in "a", "b", "c":
        save(varied(), tmp_path / port)
    (tmp_path / "a/results.json").write_text("{")
    render_run(tmp_path)
    assert "cut short" in capsys.readouterr().err
    assert (tmp_path / "c/report.html").exists() and (tmp_path / "matrix.html").exists()
