"""The record: its text, its judging, its shrinking, and its printing as C."""

import re
import shutil
import subprocess
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from stand_in import StandIn, as_it_is

import conformance
from conformance.calls import patterns, rounds, text, trace
from conformance.calls.cq import GetCqEvent, PollCq
from conformance.calls.data import Op
from conformance.calls.kinds import KINDS
from conformance.calls.post import PostSend
from conformance.calls.record import Repeat
from conformance.calls.shrinking import shrink
from conformance.harness.checks import expect, expect_some
from conformance.harness.replay import BROKEN, HELD, replay
from conformance.outcome import Violation
from conformance.render import c
from conformance.render.c import loops
from conformance.render.c.printers import PRINTERS

seeded = settings(derandomize=True, max_examples=25, deadline=None, database=None)
needs_cc = pytest.mark.skipif(
    not (shutil.which("cc") and Path("/usr/include/rdma/rdma_cma.h").exists()),
    reason="needs a compiler and rdma-core's headers",
)
PACKAGE = Path(conformance.__file__).parent


def test_no_call_lacks_its_performer_or_its_printer():
    # By the text, since importing the performers takes pyverbs.
    source = "".join(path.read_text() for path in (PACKAGE / "verbs").glob("*.py"))
    performed = set(re.findall(r"\w+", "".join(re.findall(r"@performs(\(.*?\))", source, re.S))))
    elsewhere = {"RunRace", "Repeat", "EndRepeat"}
    assert {kind.__name__ for kind in KINDS} - performed == elsewhere
    assert set(KINDS) - set(PRINTERS) == set()


def traffic(rig, plan):
    pair = rig.connect(events=True)
    for kind, size in plan:
        if kind == "event":
            pair.target.recv_cq.arm()
        transfer = pair.prepare(Op.WRITE if kind == "write" else Op.SEND, size, gather=1)
        pair.deliver(transfer)
        if kind == "event":
            expect_some(pair.target.channel.fetch(1), "an event", "none came", "event.missing")
        if kind != "kept":
            pair.recycle()
    return pair


def failing(script, case):
    with pytest.raises(Violation) as raised, StandIn(script).rig() as rig:
        case(rig)
    return text.decode(raised.value.evidence["record"])


def wrong_length_of(size):
    def script(call, answer):
        result = answer()
        if isinstance(call, PollCq):
            return [c._replace(byte_len=1) if c.byte_len == size else c for c in result]
        return result

    return script


def loses_event(number):
    def make():
        fetched = []

        def script(call, answer):
            result = answer()
            fetched.extend([call] * isinstance(call, GetCqEvent))
            return None if isinstance(call, GetCqEvent) and len(fetched) == number else result

        return script

    return make


BLOCKS = st.tuples(st.lists(st.integers(0, 3), min_size=1, max_size=4), st.integers(1, 12))
PLANS = st.lists(
    st.tuples(st.sampled_from(["send", "write", "event", "kept"]), st.integers(9, 300)), max_size=8
)


@seeded
@given(PLANS, st.data())
def test_a_record_fails_with_the_fault_and_no_part_of_it_fails_without(plan, data):
    events = sum(kind == "event" for kind, _ in plan) + 1
    record = failing(loses_event(events)(), lambda rig: traffic(rig, [*plan, ("event", 9)]))
    assert replay(record, StandIn(loses_event(events)())) == BROKEN

    parts = [*rounds.rounds(record.steps), *rounds.bystanders(record.steps)]
    dropped = {at for part in parts if data.draw(st.booleans()) for at in part}
    assert replay(record._replace(steps=rounds.without(record.steps, dropped)), StandIn()) == HELD


@seeded
@given(PLANS)
def test_shrinking_leaves_only_the_round_that_fails(plan):
    script = wrong_length_of(777)
    record = failing(script, lambda rig: traffic(rig, [("send", 9), *plan, ("send", 777)]))
    small = shrink(record, lambda each: replay(each, StandIn(script)) == BROKEN, lambda: True)
    assert sum(isinstance(step.call, PostSend) for step in small.steps) == 1
    assert replay(small, StandIn()) == HELD


def test_shrinking_keeps_the_rounds_that_a_fault_needs_and_drops_an_idle_pair():
    def case(rig):
        rig.connect()
        traffic(rig, [("send", 20), ("event", 20)] * 5)

    record = failing(loses_event(3)(), case)
    small = shrink(record, lambda r: replay(r, StandIn(loses_event(3)())) == BROKEN, lambda: True)
    kinds = [type(step.call).__name__ for step in small.steps]
    assert (kinds.count("PostSend"), kinds.count("CreateQp")) == (3, 2)


def test_shrinking_stops_when_the_time_is_up():
    record = failing(wrong_length_of(77), lambda rig: traffic(rig, [("send", 9), ("send", 77)]))
    assert shrink(record, pytest.fail, lambda: False) == record


def test_a_check_that_says_nothing_of_itself_fails_only_if_all_goes_as_it_did():
    def case(rig):
        pair = rig.connect()
        pair.post(pair.prepare(size=50))
        expect(pair.target.recv_cq.wait(1, 1)[0].byte_len == 50, "this", "that")

    record = failing(wrong_length_of(50), case)
    assert [replay(record, StandIn(s)) for s in (wrong_length_of(50), as_it_is)] == [BROKEN, HELD]


def test_a_long_stream_is_kept_in_bounds_and_still_reproduces(monkeypatch):
    monkeypatch.setattr(rounds, "MOST_STEPS", 400)
    longest = []

    def case(rig):
        pair = traffic(rig, [])
        for _ in range(300):
            pair.target.recv_cq.arm()
            pair.settle()
            longest.append(len(rig.session.log))
            expect_some(pair.target.channel.fetch(1), "an event", "none came")
            pair.recycle()

    record = failing(loses_event(290)(), case)
    assert max(longest) < 420
    assert any(isinstance(step.call, Repeat) for step in record.steps)
    assert replay(record, StandIn(loses_event(290)())) == BROKEN
    assert replay(record, StandIn()) == HELD


def test_a_trace_ends_with_the_call_that_never_returned(tmp_path):
    def script(call, answer):
        if isinstance(call, PostSend):
            raise SystemExit
        return answer()

    rig = StandIn(script).rig()
    with trace.writing_to(tmp_path / "trace"), pytest.raises(SystemExit):
        executor = rig.here.executor(rig.session.known)
        executor.perform = trace.traced(executor.perform, rig)
        rig.connect().settle()
    written = (tmp_path / "trace").read_text()
    assert isinstance(trace.record_in(written, "hang").steps[-1].call, PostSend)
    assert trace.record_in(written[: written.rindex("\n", 0, -1) + 5], "hang") is None


@seeded
@given(st.lists(st.one_of(
    st.binary(max_size=20),
    st.builds(patterns.pattern, st.integers(0, 3 * patterns.PERIOD), st.integers(0, 5000)),
    st.builds(patterns.blank, st.integers(0, 99)),
).flatmap(lambda data: st.sampled_from([data, patterns.inverted(data)])), max_size=4))  # fmt: skip
def test_any_bytes_are_described_exactly_and_a_pattern_briefly(parts):
    pieces = patterns.Describer().pieces(b"".join(parts))
    assert b"".join(map(patterns.bytes_of, pieces)) == b"".join(parts)
    assert sum(len(each) for each in pieces if isinstance(each, bytes)) <= 36 * len(parts)


@seeded
@given(PLANS)
def test_a_record_comes_back_from_its_text(plan):
    record = failing(wrong_length_of(777), lambda rig: traffic(rig, [*plan, ("send", 777)]))
    assert text.decode(text.encode(record)) == record


@pytest.mark.parametrize(
    "line",
    [
        "__import__('os').getcwd()",
        "AllocPd('x); system(\"y\"', 'a[0]')",
        "Buffer(1, 2)",
        "Sleep(1e999)",
        "Fill(Buffer(0, 1), data=Run(0, 1000000000000))",
        "State.__class__",
        "(" * 500,
        7,
    ],
)
def test_a_stored_step_is_never_run_and_holds_no_c(line):
    with pytest.raises(text.Unreadable, match="step 1"):
        text.decode({"format": 1, "check": "x", "steps": [line]})


def compiled(source, tmp_path, *more):
    flags = ["-Wall", "-Wextra", "-Werror", "-o", tmp_path / "a.out", *more]
    done = subprocess.run(["cc", "-xc", "-", *flags], input=source, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return tmp_path / "a.out"


@needs_cc
def test_a_reproducer_builds_loops_ends_with_its_check_and_keeps_text_in_comments(tmp_path):
    plan = [("send", 10 + size * size) for size in range(40)]
    record = failing(wrong_length_of(7777), lambda rig: traffic(rig, [*plan, ("send", 7777)]))
    hostile = "*/ boom /* \\\n??/\n*\\\n/ \N{SNOWMAN}"
    source = c.program(record, [hostile, f" {hostile}"], hostile)

    assert source.count("ibv_post_send(") <= 3
    assert "CHECK(wc[0].byte_len == 7777);\n}" in source
    program = compiled(source, tmp_path, "-libverbs")
    for arguments in [], ["no-such-device"]:
        assert subprocess.run([program, *arguments], capture_output=True).returncode == 2


@needs_cc
def test_c_makes_the_same_pattern(tmp_path):
    helpers = (PACKAGE / "render/c/helpers/memory.h").read_text()
    pattern = helpers[helpers.index("enum { INVERTED") : helpers.index("static void put_pattern")]
    main = "int main() { for (int i = 0; i < 11e5; i++) putchar(pattern(i + i % 2 * INVERTED)); }"
    program = compiled(f"#include <stdint.h>\n#include <stdio.h>\n{pattern}{main}", tmp_path)
    made, ours = subprocess.check_output([program]), patterns.pattern(0, 1_100_000)
    assert (made[::2], patterns.inverted(made[1::2])) == (ours[::2], ours[1::2])


@needs_cc
@settings(seeded, max_examples=8)
@given(st.lists(BLOCKS, min_size=3, max_size=6), st.randoms(use_true_random=True))
def test_loops_do_what_the_statements_did(tmp_path_factory, blocks, source):
    numbers = [
        lambda n: 7,
        lambda n: 50 - 3 * n,
        lambda n: n % 3 * 1000,
        lambda n: source.randrange(99),
    ]
    calls = [
        (kind, numbers[kind](n), 3 * n)
        for body, times in blocks
        for n in range(times)
        for kind in body
    ]
    folded = loops.fold([f"say_{'abcd'[k]}(<size>{a}, 2 * {b});" for k, a, b in calls])
    says = "".join(
        f'#define say_{x}(a, b) printf("{k} %ld %ld\\n", (long)(a), (long)(b) / 2)\n'
        for k, x in enumerate("abcd")
    )
    body = "\n".join(map(loops.untagged, folded))
    text = f"#include <stdio.h>\n{says}int main(void) {{\n{body}\n}}"
    printed = subprocess.check_output([compiled(text, tmp_path_factory.mktemp("c"))], text=True)
    assert [tuple(map(int, line.split())) for line in printed.splitlines()] == calls
