"""Reading and applying patches, on a miniature of the kernel's source."""

import base64
import difflib
import gzip
import quopri
import shutil

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from conformance.lab import patches
from conformance.lab.diffs import Damaged, parse_diff
from conformance.lab.patched_modules import touched_modules
from conformance.lab.patches import read_patches
from conformance.lab.patching import CORE, apply_patches, sources_in, write_sources
from conformance.outcome import SetupError

pytestmark = pytest.mark.skipif(not shutil.which("patch"), reason="needs patch")

FILE = "drivers/infiniband/sw/rxe/rxe_one.c"
BEFORE = "int one(void)\n{\n\n\treturn 1;\n}\n"
AFTER = BEFORE.replace("1;", "2; /* größer=besser */")
SEPARATOR = "From 0123456789abcdef0123456789abcdef01234567 Mon Sep 17 00:00:00 2001\n"


def diff(before=BEFORE, after=AFTER, old=f"a/{FILE}", new=f"b/{FILE}"):
    lines = (text.splitlines(keepends=True) for text in (before, after))
    return "".join(difflib.unified_diff(*lines, old, new))


def mail(body, subject="[PATCH] Return\n two", *headers):
    return "\n".join(["From: n@example.org", f"Subject: {subject}", *headers, "", body])


def formatted(change, subject="[PATCH] Return two"):
    body = (
        f"Why:\n- a list\n---\n 1 file changed\n\ndiff --git a/{FILE} b/{FILE}\n{change}-- \n2.39\n"
    )
    return SEPARATOR + mail(body, subject) + "\n"


def encoded(name, encode):
    return mail(encode(diff().encode()).decode(), "[PATCH] x", f"Content-Transfer-Encoding: {name}")


ATTACHED = mail(
    f"--b\nContent-Type: text/html\n\n{diff()}--b\nContent-Type: text/x-patch\n\n{diff()}\n--b--\n",
    "a fix",
    "Content-Type: multipart/mixed; boundary=b",
)
FORMS = {
    "diff": diff(),
    "no-prefix": diff(old=FILE, new=FILE),
    "two-trees": diff(old=f"/src/linux.orig/{FILE}\t2026-01-01", new=f"/src/linux/{FILE}"),
    "in-its-folder": diff(old="rxe_one.c.orig", new="rxe_one.c"),
    "blank-context-trimmed": diff().replace("\n \n", "\n\n"),
    "no-last-newline": diff().rstrip("\n"),
    "format-patch": formatted(diff()),
    "mail": mail(diff()),
    "quoted-printable": encoded("quoted-printable", quopri.encodestring),
    "base64": encoded("base64", base64.encodebytes),
    "attached": ATTACHED,
    "thread": SEPARATOR
    + mail("A cover.\n", "[PATCH 0/2] Cover")
    + formatted(diff("mid\n", AFTER), "[PATCH 2/2] Second")
    + formatted(diff(BEFORE, "mid\n"), "[PATCH 1/2] First")
    + formatted(diff(BEFORE, "other\n"), "Re: [PATCH 1/2] First"),
}
SAVED = {
    "plain": str.encode,
    "crlf-bom": lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
    "utf-16": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "gzip": lambda text: gzip.compress(text.encode()),
}


def applied(folder, content, before=BEFORE):
    write_sources({FILE: before.encode()}, folder / "tree")
    (folder / "it").write_bytes(content.encode() if isinstance(content, str) else content)
    apply_patches(read_patches(folder / "it"), folder / "tree", "the miniature")
    return {name: text.decode() for name, text in sources_in(folder / "tree").items()}


@pytest.mark.parametrize("saved", SAVED)
@pytest.mark.parametrize("form", FORMS)
def test_every_form_makes_the_same_change(tmp_path, form, saved):
    assert applied(tmp_path, SAVED[saved](FORMS[form])) == {FILE: AFTER}


def test_a_subject_is_unfolded_and_decoded(tmp_path):
    (tmp_path / "it").write_text(mail(diff(), "[PATCH] =?UTF-8?q?gr=C3=B6=C3=9Fer?=\n now"))
    assert [patch.subject for patch in read_patches(tmp_path / "it")] == ["[PATCH] größer now"]


def test_files_come_go_and_move(tmp_path):
    two, three = FILE.replace("one", "two"), FILE.replace("one", "three")
    rename = (
        f"diff --git a/{FILE} b/{two}\nsimilarity index 100%\nrename from {FILE}\nrename to {two}\n"
    )
    create = diff("", "new\n", "/dev/null", f"b/{three}")
    assert applied(tmp_path, rename + create) == {two: BEFORE, three: "new\n"}
    assert applied(tmp_path, diff(BEFORE, "", new="/dev/null")) == {}


def test_what_no_guest_runs_is_left_out_aloud(tmp_path, capsys):
    other = "drivers/infiniband/hw/mlx5/main.c"
    assert applied(tmp_path, diff(old=other, new=other) + diff()) == {FILE: AFTER}
    assert other in capsys.readouterr().err


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "no unified diff"),
        (mail("> " + diff().replace("\n", "\n> ")), "no unified diff"),
        (diff(BEFORE.replace("one", "uno"), AFTER.replace("one", "uno")), "Hunk #1 FAILED"),
        (diff(AFTER, BEFORE), "previously applied"),
        (diff().replace("}\n", "").rstrip(), "cut short"),
        (diff().replace("2; ", "2;\n"), "wrapped"),
        (diff() + "+more\n", "more lines than it says"),
        (diff() + "prose\n@@ -9 +9 @@\n-a\n+b\n", "belongs to no file"),
        (diff() + "diff --git a/x b/x\nGIT binary patch\n", "no lines of text"),
        (diff().replace("rxe_one", "rxe_none"), "there is no"),
        (diff("", "x\n", "/dev/null"), "exists already"),
        (diff() + diff(new="b/net/core/dev.c"), "changes b/net/core/dev.c.*--kernel"),
        (diff(new="b/drivers/infiniband/sw/rxe/Kconfig"), "--kernel"),
        (diff("", "x\n", "/dev/null", f"b/{CORE}/../../../../out.c"), "--kernel"),
        (formatted(diff(), "[PATCH] a") + formatted(diff(), "[PATCH v2] a"), "more than one"),
        (b"\x1f\x8bnot gzip", "does not decompress"),
    ],
)
def test_a_patch_that_would_not_be_tested_whole_is_refused(tmp_path, content, message):
    with pytest.raises(SetupError, match=message):
        applied(tmp_path, content)


def test_a_huge_file_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(patches, "MOST_MIB", 1)
    with pytest.raises(SetupError, match="over 1 MiB"):
        applied(tmp_path, gzip.compress(bytes(2 << 20)))


AWKWARD = ["", "x", "-- ", "-- a/f", "++ b/f", "@@ -1 +1 @@", "diff --git a b", "\\", "\ty", "-"]
TEXTS = st.lists(st.sampled_from(AWKWARD), min_size=1).map(lambda lines: "\n".join(lines) + "\n")


@settings(derandomize=True, deadline=None, max_examples=40)
@given(TEXTS, TEXTS)
def test_source_that_looks_like_a_diff_survives(tmp_path_factory, before, after):
    if before != after:
        folder = tmp_path_factory.mktemp("patch")
        assert applied(folder, formatted(diff(before, after)), before) == {FILE: after}


@settings(derandomize=True, deadline=None, max_examples=200)
@given(st.lists(st.sampled_from([*formatted(diff()).splitlines(), *AWKWARD, "@@ -x"])))
def test_jumbled_lines_are_read_or_called_damaged(lines):
    try:
        changes = parse_diff("\n".join(lines))
    except Damaged:
        return
    assert all(change.hunks.startswith("@@ -") for change in changes)


MAKEFILE = """\
obj-$(CONFIG_INFINIBAND) += ib_core.o ib_cm.o
ib_core-y := verbs.o \\
\tcq.o
ib_core-$(CONFIG_SECURITY_INFINIBAND) += security.o
rdma_ucm-y := ucma.o
"""
WHOLE_CORE = "ib_core ib_uverbs ib_cm iw_cm rdma_cm rdma_ucm"


@pytest.mark.parametrize(
    ("changed", "modules"),
    [
        ([FILE], "rdma_rxe"),
        (["drivers/infiniband/sw/siw/siw.h", f"{CORE}/ucma.c"], "siw rdma_ucm"),
        ([f"{CORE}/cq.c", f"{CORE}/security.c"], "ib_core"),
        ([f"{CORE}/uverbs.h"], WHOLE_CORE),
        (["include/rdma/ib_verbs.h"], f"{WHOLE_CORE} rdma_rxe"),
    ],
)
def test_only_the_modules_that_are_touched_are_built(changed, modules):
    assert touched_modules(changed, MAKEFILE, ["rxe"]) == modules.split()
