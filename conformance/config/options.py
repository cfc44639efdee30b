"""The options of a run: one table serves `run`, `lab`, `list` and pytest's --rdma-* twins."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from conformance.config.errors import UsageError, suggest
from conformance.config.flags import FLAGS, Flag
from conformance.config.ports import PortName
from conformance.config.tables import parse_integer

PROFILES = ("quick", "standard", "soak")
SOFT_KINDS = ("rxe", "siw")
DEFAULT_SOAK_SECONDS = 600.0
LONGEST_LABEL = 200
ONE_HOST = "--bisect tests the code of one host. Give the command on that host."
UNITS = {"s": 1, "m": 60, "h": 3600, "d": 86400}


@dataclass(frozen=True)
class Options:
    device: tuple[PortName, ...] = ()
    exclude: tuple[PortName, ...] = ()
    gid_index: int | None = None
    soft: tuple[str, ...] = ()
    config: Path | None = None
    peer: str | None = None
    peer_device: PortName | None = None
    peer_process: bool = False
    lossy: bool = False
    suite: tuple[str, ...] = ()
    rule: tuple[str, ...] = ()
    case: tuple[str, ...] = ()
    profile: str = "standard"
    duration: float | None = None
    trials: int | None = None
    round: int = 1
    jobs: int = 1
    seed: int | None = None
    timeout_scale: float = 1.0
    disruptive: bool = False
    expect: tuple[Path, ...] = ()
    no_builtin_deviations: bool = False
    require: tuple[str, ...] = ()
    strict: bool = False
    out: Path | None = None
    resume: bool = False
    lab_arguments: str = ""
    shrink: float = 60.0
    trace: bool = False
    hosts: Path | None = None
    peer_python: str | None = None
    bisect: bool = False
    label: str | None = None

    @property
    def in_rounds(self) -> bool:
        """Whether the cases are repeated."""
        return self.profile == "soak" or self.bisect

    def arguments(self, names: Collection[str]) -> list[str]:
        """The named options as command-line arguments, leaving out those at their defaults."""
        defaults = Options()
        arguments = []
        for flag in FLAGS:
            value = getattr(self, flag.field)
            if flag.name not in names or value == getattr(defaults, flag.field):
                continue
            for each in value if flag.repeats else [value]:
                if each is True:
                    arguments.append(f"--{flag.name}")
                elif str(each).startswith("-"):
                    arguments.append(f"--{flag.name}={each}")
                else:
                    arguments += [f"--{flag.name}", str(each)]
        return arguments


def parse_options(given: Mapping[str, Any], prefix: str = "") -> Options:
    """Check what argparse or pytest collected for the flags, and convert it."""
    values: dict[str, Any] = {}
    for flag in FLAGS:
        raw = given.get(prefix.replace("-", "_") + flag.field)
        if raw is not None and raw is not False:
            values[flag.field] = _convert(flag, raw, f"--{prefix}{flag.name}")
    soak_only = [name for name in ("duration", "trials", "round") if name in values]
    if values.get("bisect"):
        values = {"shrink": 0.0, **values, "strict": True}
    elif soak_only and values.setdefault("profile", "soak") != "soak":
        raise UsageError(
            f"--{prefix}{soak_only[0]} belongs to the soak profile. "
            f"Leave it out, or use --{prefix}profile soak."
        )
    options = Options(**values)
    if options.peer and options.peer_process:
        raise UsageError(
            f"--{prefix}peer and --{prefix}peer-process both place the target. Keep one."
        )
    if options.peer_python and not options.peer:
        raise UsageError(f"--{prefix}peer-python needs a peer. Name one with --{prefix}peer.")
    if options.bisect and options.hosts:
        raise UsageError(ONE_HOST)
    if options.trace and options.out is None:
        raise UsageError(f"--{prefix}trace writes to the folder of --{prefix}out. Name one.")
    if options.profile == "soak" and options.duration is None and options.trials is None:
        if "round" in values:
            return replace(options, trials=1)
        return replace(options, duration=DEFAULT_SOAK_SECONDS)
    return options


def _convert(flag: Flag, raw: Any, option: str) -> Any:
    if raw is True:
        return True
    convert = _CONVERTERS.get(flag.name, _word)
    texts = list(raw)
    if flag.commas:
        texts = [part for text in texts for part in text.strip(", ").split(",")]
    if not all(text.strip() for text in texts):
        raise UsageError(f"{option} is empty. Give it a value, or leave it out.")
    values = tuple(dict.fromkeys(convert(text, option) for text in texts))
    if flag.repeats:
        return values
    if len(values) > 1:
        raise UsageError(f"{option} is given twice, with different values. Keep one.")
    return values[0]


def parse_duration(text: str, option: str) -> float:
    unit = r"s(?:ec(?:ond)?s?)?|m(?:in(?:ute)?s?)?|h(?:(?:ou)?rs?)?|d(?:ays?)?"
    part = rf"([0-9]+(?:\.[0-9]+)?)\s*({unit})"
    plain = text.strip().lower()
    if re.fullmatch(r"[0-9]+(\.[0-9]+)?", plain):
        plain += "s"
    seconds = sum(float(count) * UNITS[word[0]] for count, word in re.findall(part, plain))
    if not re.fullmatch(rf"(?:{part}\s*)+", plain) or not 0.001 <= seconds <= 366 * UNITS["d"]:
        raise UsageError(f"{option}: {text!r} is not a time. Write it like 90s, 30m or 1h30m.")
    return seconds


def parse_number(text: str, option: str, low: float, high: float) -> float:
    if not re.fullmatch(r"[0-9]*\.?[0-9]+", text.strip()) or not low <= float(text) <= high:
        raise UsageError(f"{option} must be a number from {low:g} to {high:g}, not {text!r}.")
    return float(text)


def parse_choice(text: str, option: str, choices: Collection[str]) -> str:
    word = text.strip().lower()
    if word not in choices:
        raise UsageError(f"{option} cannot be {text!r}. {suggest(word, choices)}")
    return word


def _integer(low: int, high: int) -> Callable[[str, str], int]:
    def convert(text: str, option: str) -> int:
        value = parse_integer(text)
        if value is None or not low <= value <= high:
            raise UsageError(f"{option} must be a whole number from {low} to {high}, not {text!r}.")
        return value

    return convert


def _host(text: str, option: str) -> str:
    if not re.fullmatch(r"\w[\w.@:%+-]*", text.strip()):
        raise UsageError(f"{option}: {text!r} is not an ssh destination. Write HOST or USER@HOST.")
    return text.strip()


def _label(text: str, option: str) -> str:
    label = " ".join(text.split())
    if len(label) > LONGEST_LABEL or not label.isprintable():
        raise UsageError(f"{option} must be printable text of at most {LONGEST_LABEL} characters.")
    return label


def _is_zero(text: str) -> bool:
    return bool(re.fullmatch(r"0+(\.0+)?\s*[smh]?", text.strip().lower()))


def _word(text: str, _option: str) -> str:
    return text.strip()


def _path(text: str, _option: str) -> Path:
    return Path(os.path.expanduser(text))


_CONVERTERS: dict[str, Callable[[str, str], Any]] = {
    "device": PortName.parse,
    "exclude": PortName.parse,
    "peer-device": PortName.parse,
    "gid-index": _integer(0, 255),
    "soft": lambda text, option: parse_choice(text, option, SOFT_KINDS),
    "profile": lambda text, option: parse_choice(text, option, PROFILES),
    "peer": _host,
    "label": _label,
    "duration": parse_duration,
    "shrink": lambda text, option: 0.0 if _is_zero(text) else parse_duration(text, option),
    "trials": _integer(1, 10**9),
    "round": _integer(1, 10**9),
    "jobs": _integer(1, 256),
    "seed": _integer(0, 2**64 - 1),
    "timeout-scale": lambda text, option: parse_number(text, option, 0.001, 1000),
    "config": _path,
    "hosts": _path,
    "expect": _path,
    "out": _path,
}
