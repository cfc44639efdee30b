"""--resume: finding the earlier run, and refusing to mix it with a different one."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from conformance.config.errors import UsageError
from conformance.config.options import Options
from conformance.results.data import flat, plain
from conformance.results.folder import (
    DEFAULT_PARENT,
    JOURNAL,
    MODELS_FOLDER,
    RESULTS,
    FolderError,
    in_ports,
)
from conformance.results.history import History, read_history
from conformance.results.model import CaseResult
from conformance.results.reading import read
from conformance.setting import TESTED_FACTS

# What a verdict depends on. --jobs, --timeout-scale and what counts as a surprise may change.
_OF_THE_RUN = (
    *("suite_version", "lab", "kernel_build", "profile", "soak", "seed", "disruptive"),
    *("ports", "fabric", "peer", "bisect"),
)
_WORDS = {
    **{"ports": "set of ports", "lab": "guest", "patches": "set of patches"},
    **{"debs": "set of packages", "given_modules": "set of modules"},
    **{name: f"choice of --{name}" for name in ("disruptive", "bisect")},
}
_FACTS = ("host", "kernel", "rdma_core", "provider_library", "firmware", "environment")


def resumed(options: Options) -> Options:
    """The options with the earlier run's folder, seed and label."""
    if not options.resume:
        return options
    out = options.out or DEFAULT_PARENT / "latest"
    if not out.is_dir():
        raise UsageError(
            f"There is no run to resume in {out}. Name its folder with --out, "
            "or leave out --resume."
        )
    for file in in_ports(out, RESULTS):
        # A port that could not be tested has no journal, and nothing to lose.
        if not file.with_name(JOURNAL).exists() and set(read(file).counts()) - {"not-run"}:
            raise UsageError(
                f"Cannot resume {file.parent}: it has results, and no {JOURNAL} to carry on from. "
                "Choose a new --out, and leave out --resume."
            )
    journals = [*in_ports(out, JOURNAL), *in_ports(out / MODELS_FOLDER, JOURNAL)]
    first, *_ = [read_history(file.parent).run for file in journals] or [{}]
    seed = first.get("seed") if options.seed is None else options.seed
    label = options.label or first.get("label")
    return replace(options, out=options.out or out.resolve(), seed=seed, label=label)


def stored_cases(folder: Path) -> list[CaseResult]:
    """Those of a port's results.json. One that is damaged is made again from the journal."""
    try:
        return read(folder / RESULTS).cases
    except FolderError:
        return []


def histories(out: Path) -> dict[str, History]:
    """What the journals say, by the names of their folders."""
    inner = [*out.glob(JOURNAL), *out.glob(f"*/*/{JOURNAL}")]
    if inner:
        raise UsageError(
            f"{out} is not the --out of one run on one host: it holds {inner[0]}. "
            "Resume with the command that started the run, and --resume added."
        )
    return {path.parent.name: read_history(path.parent) for path in out.glob(f"*/{JOURNAL}")}


def check_same(
    earlier: History,
    folder: Path,
    run: Mapping[str, Any],
    facts: Mapping[str, Any],
    case_ids: Sequence[str],
) -> None:
    compared = [(key, earlier.facts.get(key), facts.get(key)) for key in _FACTS]
    given, given_now = (flat({k: f.get(k) for k in TESTED_FACTS}) for f in (earlier.facts, facts))
    compared += [(key, given.get(key), given_now.get(key)) for key in {**given, **given_now}]
    compared += _builds(earlier.facts, facts)
    compared.append(("extension", earlier.facts.get("extensions", {}), facts.get("extensions", {})))
    old_peer, peer = earlier.facts.get("peer", {}), facts.get("peer", {})
    compared += [(f"peer's {key}", old_peer.get(key), peer.get(key)) for key in _FACTS]
    compared += [(key, earlier.run.get(key), plain(run.get(key))) for key in _OF_THE_RUN]
    for name, then, now in compared:
        if then != now:
            if isinstance(then, dict) and isinstance(now, dict):
                key = next(key for key in {**then, **now} if then.get(key) != now.get(key))
                name, then, now = f"{name} {key}", then.get(key), now.get(key)
            spelt = name if name.startswith("build of") else name.replace("_", " ")
            raise _differs(folder, _WORDS.get(name, spelt), then, now)
    if set(earlier.planned) != set(case_ids):
        then = _selection(earlier.run.get("selection", {}), earlier.planned)
        raise _differs(folder, "selection", then, _selection(run["selection"], case_ids))


def _builds(then: Mapping[str, Any], now: Mapping[str, Any]) -> list[tuple[str, Any, Any]]:
    """Those that both name. Some modules are loaded on demand, and old journals name none."""
    old, new = ({**f.get("modules", {}), **f.get("libraries", {})} for f in (then, now))
    return [(f"build of {name}", old[name], new[name]) for name in old if name in new]


def _selection(named: Mapping[str, Sequence[str]], case_ids: Sequence[str]) -> str:
    words = [f"--{option} {value}" for option, values in named.items() for value in values]
    return f"{' '.join(words) or 'everything'} ({len(case_ids)} selected)"


def _differs(folder: Path, what: str, then: object, now: object) -> UsageError:
    then, now = (", ".join(each) if isinstance(each, list) else each for each in (then, now))
    return UsageError(
        f"Cannot resume {folder} with another {what}: it had {then}, and now has {now}. "
        "Resume as it was started, or start afresh with a new --out."
    )
