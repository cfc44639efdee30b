"""Do generated programs alone catch a bug?"""

from __future__ import annotations

from contextlib import closing

from conformance.lab.cache import locked
from conformance.lab.host import say
from tests.seeded.exploring import first_catch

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
