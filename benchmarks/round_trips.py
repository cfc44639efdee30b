"""The ping-pong race of recv.ready-on-return, against ib_send_lat.

`python -m benchmarks.round_trips REPEATS` prints the figures of the only device, as JSON.
"""

from __future__ import annotations

import itertools
import json
import re
import statistics
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from conformance.calls.data import Op
from conformance.harness.rig import Rig
from conformance.outcome import Record
from conformance.race import races
from conformance.race.driver import NativeRace
from conformance.race.fallback import PythonRace
from conformance.race.model import Race, Shot
from conformance.race.sweep import Sweep
from conformance.setting import Setting
from conformance.verbs import addressing, discovery

SIZE = 8
_PERFTEST_TRIPS = 1500
_PORT = 18515
_ALTERNATIONS = 4  # for each repeat: an emulator's speed swings by half from second to second


def ready_race(rig: Rig) -> NativeRace:
    return NativeRace("ready", races.connect(rig, rnr_retry=0), [SIZE], op=Op.SEND)


def measure(rig: Rig, repeats: int) -> dict[str, int]:
    native = races.race("relay", races.connect(rig, rnr_retry=0), [SIZE], op=Op.SEND)
    in_python = PythonRace("relay", races.connect(rig, rnr_retry=0), [SIZE], op=Op.SEND)
    _fixed(rig, native, 2)  # an emulator translates code when it first runs
    ports = itertools.count(_PORT)
    samples = [
        {
            **_perftest(rig, ports),
            "engine": _swept(rig, native),
            "pyverbs": _fixed(rig, in_python, 1),
        }
        for _ in range(_ALTERNATIONS * repeats)
    ]
    return {key: round(statistics.mean(each[key] for each in samples)) for key in samples[0]}


def _swept(rig: Rig, race: Race) -> float:
    """As the case runs it, with its choice of threads and all that Python does."""
    sweep, began = Sweep(rig), time.monotonic()
    sweep.flat_out(race)
    return sweep.totals["trials"] / 2 / (time.monotonic() - began)


def _fixed(rig: Rig, race: Race, threads: int) -> float:
    began = time.monotonic()
    score = Sweep(rig).run(race, Shot(1 << 30, threads=threads, seconds=0.12))
    return score.trials / 2 / (time.monotonic() - began)


def _perftest(rig: Rig, ports: Iterator[int]) -> dict[str, float]:
    """Over rdma_cm, its two sides now and then miss each other and wait for ever."""
    for _ in range(3):
        with suppress(subprocess.TimeoutExpired):
            return _perftest_at(rig, next(ports))
    raise RuntimeError("ib_send_lat hung three times in a row.")


def _perftest_at(rig: Rig, port: int) -> dict[str, float]:
    route = addressing.route_of(rig.setting.port, rig.setting.fabric)
    command = ["ib_send_lat", "-d", rig.setting.port.device, "-F", "-p", str(port)]
    command += ["-s", str(SIZE), "-n", str(_PERFTEST_TRIPS)]
    command += ["-R"] if rig.is_iwarp else ["-x", str(route.gid_index)] if route.ip else []
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as server:
        try:
            _await_listener(port)
            client = [*command, str(route.ip or "127.0.0.1")]
            output = subprocess.run(client, stdout=subprocess.PIPE, text=True, timeout=20).stdout
        finally:
            server.kill()
    typical, average = latencies_of(output)
    return {"perftest": 1e6 / (2 * average), "perftest_by_its_median": 1e6 / (2 * typical)}


def latencies_of(output: str) -> tuple[float, float]:
    """t_typical and t_avg: the microseconds of half a round trip."""
    row = re.search(r"^\s*\d+\s+\d+\s+[\d.]+\s+[\d.]+\s+([\d.]+)\s+([\d.]+)\s", output, re.M)
    if row is None:
        raise RuntimeError(f"ib_send_lat printed no result:\n{output}")
    return float(row[1]), float(row[2])


def _await_listener(port: int) -> None:
    listening = re.compile(rf":{port:04X} 0+:0000 0A ")
    for _ in range(500):
        if any(listening.search(path.read_text()) for path in Path("/proc/net").glob("tcp*")):
            return
        time.sleep(0.02)
    raise RuntimeError("The ib_send_lat server did not start to listen.")


if __name__ == "__main__":
    with Rig(Setting(discovery.list_ports()[0]), Record(), {}) as only:
        print(json.dumps(measure(only, int(sys.argv[1]))))
