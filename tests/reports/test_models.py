"""A result from a model says so wherever it is shown."""

from dataclasses import replace

import pytest
from made_up import case, results, save

from conformance.config.providers import load_providers
from conformance.render import deviations
from conformance.render.models import decider, deciders
from conformance.render.overview import Overview
from conformance.render.summary import summarize
from conformance.rules import QUESTIONS, catalogue

SCOPE = "not silicon, firmware or the kernel driver"
CASES = (
    case("inline.reusable-on-return/held"),
    case("inline.gather/pieces", "fail"),
    case("cq.safe-loop-never-stalls/race"),
    case("cq.unsafe-loops/short", "observed", observed="loses a wake-up"),
    case("recv.buffer-posted-twice/burst", "observed", observed="data lands at the poll"),
    case("visibility.write-before-signal/send"),
)


def on(model, cases=CASES):
    made = results(*cases, name="mlx5_0", facts={"firmware": "16.35.1", "model": model})
    made.device["provider"] = "mlx5"
    return made


@pytest.mark.parametrize("name", ["report.html", "summary.md", "junit.xml", "results.ktap"])
def test_each_file_names_the_model_and_says_what_it_shows(cli, tmp_path, name):
    said = cli("report", save(on("mlx5-roce"), tmp_path / "a")).out
    text = (tmp_path / "a" / name).read_text()
    assert "mlx5_0 (mlx5-roce model)" in said
    assert "mlx5_0 (mlx5-roce model)" in text and SCOPE in text
    cli("report", save(on(None), tmp_path / "a"))
    assert SCOPE not in (tmp_path / "a" / name).read_text()


def test_the_terminal_names_the_model_and_no_kernel_or_firmware():
    text = summarize("mlx5_0", on("mlx5"), ())
    assert text.startswith("mlx5_0 (mlx5 model, rdma-core 56.1)") and SCOPE in text
    assert not {"kernel", "firmware"} & set(dict(Overview(on("mlx5")).system))


def test_a_library_from_a_source_tree_does_not_pass_for_the_release():
    made = on("mlx5")
    made.facts["rdma_core_tree"] = {"path": "/home/me", "version": "57.0", "commit": "abc123"}
    version = "57.0 from a source tree at abc123"
    assert dict(Overview(made).system)["rdma-core"] == version
    assert version in summarize("mlx5_0", made, ())


def test_models_and_hardware_are_told_apart_side_by_side(cli, tmp_path):
    for model in ("mlx5", "mlx5-roce", None):
        save(on(model), tmp_path / "run" / (model or "node1") / "mlx5_0")
    cli("report", "run")
    page = (tmp_path / "run/matrix.html").read_text()
    for title in ("mlx5_0 (mlx5 model)", "mlx5_0 (mlx5-roce model)", "node1 mlx5_0"):
        assert f">{title}</a>" in page
    assert SCOPE in page and page.count(">the model's assumption<") == 4
    classes = {
        file.read_text().partition('classname="')[2].partition('"')[0]
        for file in tmp_path.glob("run/*/*/junit.xml")
    }
    assert len(classes) == 3


def test_only_what_the_model_decides_is_called_its_assumption():
    inline, _, multicast, loop, spin = Overview(on("mlx5")).answers
    assert inline.headline == "Yes."
    assert multicast.headline == "This run does not show."
    assert loop.headline == (
        "Not with poll, arm, poll, wait. Shorter loops lose wake-ups here (the model's assumption)."
    )
    assert spin.headline.endswith("(the model's assumption).")
    assert not any("assum" in each.headline for each in Overview(on(None)).answers)


def test_only_libmlx5_copies_small_messages_at_the_poll():
    standing = Overview(on("mlx5")).rules["recv.buffer-posted-twice"]
    assert not decider(standing, "mlx5-roce").is_assumption
    assert decider(standing, "mlx4").is_assumption
    lost = replace(standing.cases[0], observed="some messages are seen twice and others never")
    assert Overview(on("mlx5", [lost])).answers[2].headline.endswith("assumption).")


def test_a_failure_is_not_put_down_to_the_model():
    made = on("mlx4", [case("visibility.write-before-signal/send", "fail")])
    assert "assumption" not in Overview(made).answers[4].headline


def test_every_rule_behind_an_answer_says_who_decides_it():
    assert {rule for each in QUESTIONS for rule in each.rules} <= set(deciders())
    assert set(deciders()) <= set(catalogue())
    for entry in deciders().values():
        assert set(entry) <= {"library", "model", "only", "unless"}
        assert "model" in entry or set(entry) == {"library"}


@pytest.mark.parametrize("other", [None, "mlx5-roce"])
def test_diff_pairs_a_model_only_with_itself(cli, tmp_path, other):
    for run, model in (("old", other), ("new", "mlx5")):
        save(on(model), tmp_path / run / "mlx5_0")
        save(results(case("a.b/c")), tmp_path / run / "rxe0")
    done = cli("diff", "old", "new")
    assert done.status == 1 and done.out.count(" -> ") == 1
    assert "new/mlx5_0/results.json (mlx5 model)" in done.out


def test_diff_says_when_it_was_told_to_compare_hardware_with_a_model(cli, tmp_path):
    done = cli("diff", save(on(None), tmp_path / "old"), save(on("mlx5"), tmp_path / "new"))
    assert "This compares a real device with the mlx5 model" in done.out


def test_the_page_of_deviations_says_which_were_seen_on_a_model(monkeypatch):
    found = next(each for each in load_providers(catalogue()) if each.name == "rxe")
    both = [found, replace(found, name="mlx4")]
    monkeypatch.setattr(deviations, "load_providers", lambda rules: both)
    real, _, modelled = deviations.page().partition("## mlx4 (model)")
    assert SCOPE in modelled and SCOPE not in real
