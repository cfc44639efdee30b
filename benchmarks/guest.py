"""Takes all measurements, inside the guest: `python -m benchmarks.guest FILE REPEATS`."""

from __future__ import annotations

import json
import platform
import sys
import tempfile
from pathlib import Path
from typing import Any

from benchmarks import case_time, gap, growth, round_trips
from conformance.harness.rig import Rig
from conformance.outcome import Record
from conformance.race import driver
from conformance.setting import Setting
from conformance.verbs import discovery


def measure(repeats: int, folder: Path) -> dict[str, Any]:
    driver.require_engine()
    probe = gap.build(folder)
    figures: dict[str, Any] = {"round_trips_per_second": {}, "gap_ns": {}, "growth": {}}
    for port in discovery.list_ports():
        provider = port.device.rstrip("0123456789")
        print(f"measuring the engine on {port.device}", flush=True)
        with Rig(Setting(port), Record(), {}) as rig:
            figures["round_trips_per_second"][provider] = round_trips.measure(rig, repeats)
            figures["growth"][provider] = growth.measure(rig, repeats)
            for threads, name in (1, "one_thread"), (2, "two_threads"):
                figures["gap_ns"][f"{provider}_{name}"] = gap.measure(rig, probe, threads, repeats)
    print("measuring the time of a case", flush=True)
    figures["case_ms"] = case_time.measure("rxe0", 1, folder)
    return {**figures, "repeats": repeats, "kernel": platform.release()}


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        Path(sys.argv[1]).write_text(json.dumps(measure(int(sys.argv[2]), Path(scratch))))
