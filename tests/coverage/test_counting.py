"""The measurement's own logic, with no provider."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from conformance.outcome import SetupError

from . import build, gcov, table
from .__main__ import main
from .functions import Function, functions_in, reached_from
from .guest import COUNTERS_VARIABLE
from .measure import SUITE, THEIRS
from .tally import DATA_PATH, QUEUES, Reach

quick = settings(derandomize=True, max_examples=60, deadline=None, database=None)

FILLERS = (
    "\tx++;",
    "\t/* f0(x);\n}\n */",
    "\t// f1(x);",
    '\tputs("f2(x) \\" /*");',
    "\tx = '\"';",
    "\tops->f3(x);",
    "\tops.f4(x);",
    "\tif (x) {\n\t\tx--;\n\t}",
    "#ifdef DEBUG\n{\n\tx = 0;\n}\n#endif\n\tx++;",
)
HEADS = (
    "int f{}(int x)",
    "static inline struct a *\nf{}(int x,\n\tint y)",
    "int f{}(void (*g)(int))",
)
BETWEEN = (
    "",
    "int f0(int x);",
    "struct a b = {\n\t.c = f1,\n};",
    "#define M(x) \\\n{ \\\n\tf2(x); \\\n}",
)
programs = st.lists(
    st.tuples(
        st.sampled_from(BETWEEN),
        st.sampled_from(HEADS),
        st.lists(st.sampled_from(FILLERS) | st.integers(0, 5), max_size=5),
    ),
    min_size=1,
    max_size=6,
)


@quick
@given(programs)
def test_functions_are_found_with_their_lines_and_calls(program):
    text, expected = "", {}
    for number, (between, head, body) in enumerate(program):
        head = head.format(number)
        text += f"{between}\n"
        first = (text + head.partition(f"f{number}(")[0]).count("\n") + 1
        steps = [f"\tf{step}(x);" if isinstance(step, int) else step for step in body]
        text += "\n".join((head, "{", *steps, "}\n"))
        calls = {f"f{step}" for step in body if isinstance(step, int)}
        expected[f"f{number}"] = range(first, text.count("\n") + 1), calls
    found = [each for each in functions_in("a.c", text) if each.lines]
    assert {each.name: (each.lines, each.calls - {"if", "puts"}) for each in found} == expected


def test_calls_are_followed_through_macros_and_to_the_nearest_function():
    one = "#define put(x) drop(x)\nint post(void)\n{\n\tput(check());\n}\nint check(void)\n{\n}\n"
    other = "int check(void)\n{\n}\nint drop(int x)\n{\n\tdrop(x);\n}\nint idle(void)\n{\n}\n"
    functions = [*functions_in("one.c", one), *functions_in("other.c", other)]
    reached = {(each.file, each.name) for each in reached_from(["po*"], functions) if each.lines}
    assert reached == {("one.c", "post"), ("one.c", "check"), ("other.c", "drop")}
    with pytest.raises(SetupError, match="No function is named poll"):
        reached_from(["post", "poll"], functions)


LIBRARY = """\
#include <signal.h>
#include <unistd.h>
static int half(int x)
{
	if (x & 1)
		return 3 * x + 1;
	return x / 2;
}
int work(int x)
{
	for (int i = 0; i < x; i++)
		if (i == 4)
			x = half(x);
	if (x == -1)
		raise(SIGKILL);
	else if (x == -2)
		_exit(0);
	else if (x == -3)
		return 7;
	return x;
}
"""
CALL = "import ctypes, sys; ctypes.CDLL(sys.argv[1]).work(int(sys.argv[2]))"


@pytest.fixture
def library(tmp_path):
    if int(subprocess.check_output(["gcc", "-dumpversion"], text=True).partition(".")[0]) < 12:
        pytest.skip("the counters need gcc 12")
    (tmp_path / "work.c").write_text(LIBRARY)
    support = [build.SUPPORT, '-DCOUNTERS_NAME="work"', f"-Wl,-T,{build.LAYOUT}"]
    for words in (
        ["-c", "work.c", *build.LIBRARY_FLAGS],
        ["-shared", "-Wall", "-Wextra", "-Werror", "work.o", *support, "-o", "work.so"],
    ):
        subprocess.run(["gcc", "-fPIC", *words], cwd=tmp_path, check=True)
    return tmp_path / "work.so"


def call(library, argument, folder):
    folder.mkdir(exist_ok=True)
    command = [sys.executable, "-S", "-c", CALL, library, str(argument)]
    return subprocess.run(command, env={**os.environ, COUNTERS_VARIABLE: str(folder)}).returncode


def lines_of(library):
    dumps = [file.read_bytes() for file in library.parent.rglob("work.counters")]
    return gcov.lines_run(library, [library.with_suffix(".gcno")], dumps)["work.c"]


def test_the_lines_are_those_that_libgcov_gives(library, tmp_path):
    (usual := tmp_path / "usual").mkdir()
    recipe = ["gcc", "-fPIC", "-shared", "--coverage", "-O0", "../work.c", "-o", "work.so"]
    subprocess.run(recipe, cwd=usual, check=True)
    seen = []
    for argument in 0, 6, -3, 5:
        call(library, argument, tmp_path / f"run{argument % 2}")
        call(usual / "work.so", argument, usual)
        report = subprocess.check_output(["gcov", "-jt", *usual.glob("*.gcda")])
        (file,) = json.loads(report)["files"]
        seen.append(lines_of(library))
        assert seen[-1] == {line["line_number"]: line["count"] > 0 for line in file["lines"]}
    assert len({sum(each.values()) for each in seen}) == len(seen)


@pytest.mark.parametrize(("argument", "status", "line"), [(-1, -signal.SIGKILL, 15), (-2, 0, 17)])
def test_a_process_that_never_exits_properly_is_counted(library, tmp_path, argument, status, line):
    assert not any(lines_of(library).values())
    assert call(library, argument, tmp_path) == status
    assert [number for number in (15, 17, 19, 20) if lines_of(library)[number]] == [line]


def test_the_counters_of_another_build_are_refused(tmp_path):
    part = build.Part("lib", tmp_path / "lib.so", tmp_path)
    part.binary.write_bytes(b"one")
    part.claim(tmp_path)
    part.claim(tmp_path)
    part.binary.write_bytes(b"other")
    with pytest.raises(SetupError, match="another build of lib"):
        part.claim(tmp_path)


def reach(scope, run, left, name="post"):
    part, function = build.Part("lib", Path(), Path()), Function("a.c", name, range(0), frozenset())
    return Reach(part, function, scope, frozenset(range(run)), frozenset(range(left)))


@pytest.mark.parametrize(
    ("ours", "theirs", "complaint"),
    [
        (8500, 1, None),
        (8499, 1, "less than 85%"),
        (9000, 9000, "no more than"),
        (9000, 0, "not measured"),
    ],
)
def test_a_missed_goal_is_named(ours, theirs, complaint):
    by_tests = {
        tests: [reach(DATA_PATH, run, 10000 - run), reach(QUEUES, 0, 5)]
        for tests, run in ((SUITE, ours), (THEIRS, theirs))
    }
    said = list(table.shortfalls({"rxe": by_tests}))
    assert [complaint in each for each in said] == ([True] if complaint else [])
    assert ("| 10,000 | 84.9% |" in list(table.figures({"rxe": by_tests}))[-1]) == (ours == 8499)


def test_a_function_with_no_reason_is_listed_as_such():
    rows = list(table.left_by_function([reach(DATA_PATH, 1, 2), reach(QUEUES, 1, 2, "create")]))
    assert rows[2:] == [f"| lib | 2 | {table.UNEXPLAINED} | `post` 2 |"]


def test_a_folder_without_runs_is_refused(tmp_path, capsys):
    assert main(["report", "--out", str(tmp_path)]) == 2
    assert "has no run on mlx4" in capsys.readouterr().err
