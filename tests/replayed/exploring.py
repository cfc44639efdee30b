"""Do generated programs alone catch a bug?"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from contextlib import closing

from conformance.lab.cache import locked
from conformance.lab.host import say
from conformance.results.exploring import RULE
from conformance.results.model import FAILURES

from .bugs import HERE, Bug, put_back
from .score import results_on
from .source import clean_tree


def score(bug: Bug, seed: int, seconds: float) -> dict:
    common = [f"--model={bug.model}", "--timeout-scale=0.2", f"--seed={seed}"]
    common.append(f"--config={HERE / 'short-waits.toml'}")
    clean = clean_tree()
    tree = clean.with_name("edited")

    def passes_without(batch: dict) -> bool:
        again = [f"--case={batch['id']}", f"--round={batch['round']}", "--trials=1"]
        return [each["verdict"] for each in results_on(clean, [*common, *again])] == ["pass"]

    with locked(tree.with_suffix(".lock"), lambda: say("waiting for another score")):
        put_back(bug, clean, tree)
        arguments = [*common, "--suite=explore", f"--duration={seconds:g}s", "--shrink=5s"]
        with closing(results_on(tree, arguments)) as results:
            return {"seed": seed, **first_catch(results, passes_without)}


def first_catch(results: Iterable[dict], passes_without: Callable[[dict], bool]) -> dict:
    """The first batch that finds something, and that passes without the bug."""
    programs, seconds, findings, not_clean = 0, 0.0, {}, []
    for result in results:
        if result["rule"] != RULE or "/explored/" in result["id"]:
            findings[result["id"]] = result
            continue
        programs += result.get("measurements", {}).get("explored", {}).get("programs", 0)
        seconds += result.get("duration", 0)
        found = [findings[name] for name in result.get("measurements", {}).get("found", ())]
        failure = found[0] if found else result
        if failure["verdict"] not in FAILURES or "known" in failure:
            continue
        evidence = failure.get("evidence", {})
        caught = {key: failure[key] for key in ("id", "verdict", "message")}
        caught.update({key: evidence.get(key) for key in ("calls", "program", "reproducer")})
        if passes_without(result):
            break
        not_clean.append(caught)
    else:
        caught = None
    return {
        "caught": caught,
        "not_clean": not_clean,
        "programs": programs,
        "for": round(seconds, 1),
    }
