"""The adapter's own tests: the C scenarios in programs/, plain and under the sanitizers."""

import os
import re
import subprocess
from functools import cache
from pathlib import Path

import pytest

from conformance.lab.adapter import AdapterLost, running_model, take_notes
from conformance.lab.model_build import build_model
from conformance.lab.models import MODELS

pytestmark = pytest.mark.model

PROGRAMS = Path(__file__).with_name("programs")
BUILDS = {
    "plain": (),
    "address": ("-fsanitize=address,undefined", "-fno-sanitize-recover=all"),
    "thread": ("-fsanitize=thread",),
}
OPTIONS = {
    "ASAN_OPTIONS": "detect_leaks=0",  # a scenario frees nothing; the adapter is checked
    # It would set its handlers through the layer before it can run instrumented code.
    "TSAN_OPTIONS": "halt_on_error=1:handle_segv=0:handle_sigbus=0:handle_sigfpe=0",
}
FATAL = "an_unknown_store_ends_the_adapter"
NOTES = {
    "a_bad_remote_key_is_told_to_both": "names nothing in this protection domain",
    "a_doorbell_for_another_qp_is_dropped": "dropped a doorbell for QP 0,",
    "a_wrong_index_is_malformed": "malformed: it calls itself 0x5",
    "a_size_of_64_is_malformed": "malformed: its six-bit size is 0",
    "an_arm_with_a_stale_number_is_ignored": "sequence number 3 has fired",
    "inline_data_across_64_bytes_is_malformed": "crosses a 64-byte edge",
    "an_overrun_is_fatal": "overrun: 4 entries",
}


@cache
def runtime_of(build):
    """A sanitizer's library, which has to come ahead of the layer."""
    if build == "plain":
        return ""
    return subprocess.check_output(
        ["cc", f"-print-file-name=lib{build[0]}san.so"], text=True
    ).strip()


def scenarios(program):
    names = re.findall(r"SCENARIO\((\w+)\)", (PROGRAMS / f"{program}.c").read_text())
    return [name for name in names if name != FATAL]


CASES = [
    (model, program, scenario)
    for model in MODELS
    for program in ("transport", f"{MODELS[model].family}_rings")
    for scenario in scenarios(program)
]


@pytest.fixture(scope="module")
def play(tmp_path_factory):
    folder = tmp_path_factory.mktemp("programs")

    @cache
    def compiled(program, build):
        path = folder / f"{program}-{build}"
        libraries = ("-libverbs", "-lmlx4", "-lmlx5", "-pthread")
        command = ["cc", "-O1", *BUILDS[build], "-o", path, PROGRAMS / f"{program}.c", *libraries]
        subprocess.run(command, check=True)
        return path

    def run(adapter, program, scenario, build="plain", **variables):
        environment = {**os.environ, **adapter.environment, **OPTIONS, **variables}
        # With all of a kernel's randomness, older sanitizers cannot place their shadow memory.
        preloaded = f"{runtime_of(build)} {environment.pop('LD_PRELOAD')}"
        command = ["setarch", "-R", "env", f"LD_PRELOAD={preloaded}"]
        command += [compiled(program, build), scenario]
        return subprocess.run(command, env=environment, capture_output=True, text=True, timeout=60)

    return run


@pytest.mark.parametrize("build", BUILDS)
@pytest.mark.parametrize(("model", "program", "scenario"), CASES)
def test_scenario(play, model, program, scenario, build):
    with running_model(MODELS[model], len(scenario), build_model(BUILDS[build])) as adapter:
        done = play(adapter, program, scenario, build)
        notes = take_notes(adapter.folder)
        adapter.process.terminate()
        assert (adapter.process.wait(30), adapter.complaints) == (0, "")
    assert done.returncode == 0, (done.stderr, notes)
    if scenario in NOTES:
        assert any(NOTES[scenario] in note for note in notes), notes


def test_a_wide_cqe_carries_64_bytes(play):
    with running_model(MODELS["mlx5"], 1) as adapter:
        done = play(adapter, "mlx5_rings", "small_messages_come_in_the_cqe", MLX5_CQE_SIZE="128")
    assert done.returncode == 0, done.stderr


def test_a_store_that_cannot_be_decoded_is_the_models_fault(play):
    with running_model(MODELS["mlx5"], 1) as adapter:
        assert play(adapter, "mlx5_rings", FATAL).returncode
        with pytest.raises(AdapterLost, match="an instruction that the model does not know: c6"):
            take_notes(adapter.folder)


def test_notes_go_to_the_process_group_that_caused_them(play):
    with running_model(MODELS["mlx4"], 1) as adapter:
        play(adapter, "transport", "a_short_receive_fails_both")
        assert take_notes(adapter.folder, os.getpgrp() + 1) == []
        assert "100 bytes met a receive of 99" in take_notes(adapter.folder, os.getpgrp())[0]
        assert take_notes(adapter.folder) == []
