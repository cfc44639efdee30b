"""What `git bisect run` needs of `run` and `lab`: its own exit statuses, and a folder a step."""

from __future__ import annotations

import itertools
import os
from collections.abc import Sequence
from pathlib import Path

from conformance.render.progress import say
from conformance.results.folder import JOURNAL, MODELS_FOLDER, RESULTS, in_ports
from conformance.results.status import NO_SURPRISE, SURPRISE, WRONG_USAGE
from conformance.setting import LAB_VARIABLE

# git takes our usual 2 and 3 for "bad".
_FOR_GIT = {
    NO_SURPRISE: (0, "good"),
    SURPRISE: (1, "bad"),
    WRONG_USAGE: (128, "wrong usage, which stops git bisect"),
}
_SKIP = (125, "cannot tell, so git bisect skips this commit")


def answers_git(words: Sequence[str]) -> bool:
    """By the bare words, which may not parse. A run inside the lab answers the lab."""
    own = list(itertools.takewhile("--".__ne__, words))
    return "--bisect" in own and not os.environ.get(LAB_VARIABLE)


def status_for_git(status: int) -> int:
    status, meaning = _FOR_GIT.get(status, _SKIP)
    say(f"Exit status {status}: {meaning}.")
    return status


def unused_out(text: str) -> str:
    """Every step has the same --out, and earlier results are never overwritten."""
    names = (f"{text.rstrip('/')}-{number}" for number in itertools.count(2))
    return next(name for name in itertools.chain([text], names) if not _holds_a_run(name))


def _holds_a_run(name: str) -> bool:
    out = Path(os.path.expanduser(name))
    folders = out, out / MODELS_FOLDER
    return bool(name) and any(in_ports(at, file) for at in folders for file in (RESULTS, JOURNAL))
