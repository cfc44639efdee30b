"""Building a tree, on a miniature of rdma-core. tests/replayed builds the real one."""

import os
import shutil
import subprocess
import sys

import pytest

from conformance.lab import rdma_core
from conformance.lab.rdma_core import build_tree
from conformance.outcome import SetupError
from conformance.setting import TREE_VARIABLE
from conformance.verbs.facts import tree_of

RECIPE = """
cmake_minimum_required(VERSION 3.5)
project(miniature C)
set(PACKAGE_VERSION "99.0")
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${CMAKE_BINARY_DIR}/lib)
add_library(ibverbs SHARED libibverbs/answer.c)
add_library(rdmacm SHARED libibverbs/answer.c)
set_target_properties(ibverbs rdmacm PROPERTIES SOVERSION 1 VERSION 1.2.${PACKAGE_VERSION})
add_library(soft-rdmav34 MODULE libibverbs/answer.c)
"""

pytestmark = pytest.mark.skipif(
    not (shutil.which("cmake") and shutil.which("ninja")), reason="needs cmake and ninja"
)


@pytest.fixture
def tree(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setattr(rdma_core, "_HEADERS", {})
    tree = tmp_path / "a tree"
    (tree / "libibverbs").mkdir(parents=True)
    (tree / "CMakeLists.txt").write_text(RECIPE)
    answer_with(tree, "1")
    # The real pyverbs could not use these libraries.
    for module in "__init__", "cmid", "device", "qp":
        (tmp_path / "pyverbs").mkdir(exist_ok=True)
        (tmp_path / "pyverbs" / f"{module}.py").touch()
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    return tree


def answer_with(tree, expression):
    source = tree / "libibverbs" / "answer.c"
    source.write_text(f"int answer(void) {{ return {expression}; }}\n")
    os.utime(source, (0, 0))


def answer_of(build):
    code = "import ctypes; raise SystemExit(ctypes.CDLL('libibverbs.so.1').answer())"
    return subprocess.run([sys.executable, "-c", code], env=build.environment).returncode


def test_a_change_is_built_whatever_its_time_and_spares_earlier_builds(tree):
    before = sorted(tree.rglob("*"))
    first = build_tree(tree, ["soft"])
    answer_with(tree, "2")
    second = build_tree(tree, ["soft"])
    assert (answer_of(first), answer_of(second)) == (1, 2)
    assert build_tree(tree, ["soft"]) == second
    assert sorted(tree.rglob("*")) == before
    assert second.facts == {"path": str(tree), "version": "99.0"}
    assert second.guest_files[second.guest_environment["RDMAV_DRIVERS"] + "-rdmav34.so"].is_file()


def test_the_commit_is_a_fact_and_so_is_a_change_to_it(tree):
    git = ["git", "-C", str(tree), "-c", "user.name=n", "-c", "user.email=n@example.org"]
    for words in ["init"], ["add", "."], ["commit", "-m", "start"]:
        subprocess.run([*git, *words], check=True, capture_output=True)
    commit = build_tree(tree, []).facts["commit"]
    answer_with(tree, "22")
    assert len(commit) == 40
    assert build_tree(tree, []).facts["commit"] == f"{commit}-dirty"


def test_a_broken_tree_gives_the_compilers_message_and_can_be_mended(tree):
    answer_with(tree, "misspelt")
    with pytest.raises(SetupError, match=rf"{tree}/libibverbs/answer.c:1:.*misspelt"):
        build_tree(tree, ["soft"])
    answer_with(tree, "3")
    assert answer_of(build_tree(tree, ["soft"])) == 3


def test_a_broken_recipe_gives_cmakes_message(tree):
    (tree / "CMakeLists.txt").write_text(RECIPE + 'message(FATAL_ERROR "no such luck")')
    with pytest.raises(SetupError, match="no such luck"):
        build_tree(tree, ["soft"])


def test_libraries_that_pyverbs_cannot_use_are_refused(tree):
    (tree.parent / "pyverbs" / "qp.py").write_text("raise ImportError('version not found')")
    with pytest.raises(SetupError, match=r"do not load.*version not found"):
        build_tree(tree, ["soft"])


def test_a_preloaded_library_is_noticed(tree, monkeypatch):
    other = shutil.copy(build_tree(tree, []).folder / "libibverbs.so.1", tree.parents[1])
    monkeypatch.setenv("LD_PRELOAD", other)
    with pytest.raises(SetupError, match="in place of"):
        build_tree(tree, [])


def test_a_run_accepts_only_the_trees_libraries(tree, monkeypatch):
    build = build_tree(tree, ["soft"])
    ours = str(build.folder / "libibverbs.so.1.2.99.0")
    assert tree_of(ours) == {}
    monkeypatch.setenv(TREE_VARIABLE, build.environment[TREE_VARIABLE])
    assert tree_of(ours) == {"rdma_core": "99.0", "rdma_core_tree": build.facts}
    with pytest.raises(SetupError, match="not built from"):
        tree_of(ours, "/usr/lib/libsoft-rdmav34.so")


def test_what_is_missing_is_named(tree, monkeypatch):
    with pytest.raises(SetupError, match="not a source tree"):
        build_tree(tree / "libibverbs", ["soft"])
    with pytest.raises(SetupError, match="does not build libhard"):
        build_tree(tree, ["hard"])
    monkeypatch.setenv("PATH", str(tree))
    with pytest.raises(SetupError, match="Install cmake, ninja-build, pkg-config, gcc"):
        build_tree(tree, ["soft"])
