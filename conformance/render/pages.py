"""Filling the templates. Every value is escaped, and its control characters are spelled out."""

from __future__ import annotations

import json
import re
from functools import cache
from pathlib import Path
from typing import Any

import jinja2
from markupsafe import Markup, escape

from conformance.render.models import decider
from conformance.render.overview import STATE_LABELS
from conformance.render.text import listed, printable, shortened, tally
from conformance.results.wording import count

_TEMPLATES = Path(__file__).with_name("templates")


def fill(template: str, **values: Any) -> str:
    return _environment().get_template(template).render(values)


def script_data(data: Any) -> Markup:
    """JSON that cannot end the script element around it."""
    return Markup(json.dumps(data, separators=(",", ":")).replace("<", "\\u003c"))


def _asset(name: str) -> Markup:
    return Markup((_TEMPLATES / name).read_text(encoding="utf-8"))


def _finalize(value: Any) -> Any:
    return printable(value) if type(value) is str else value


def _with_code(text: str) -> Markup:
    """The catalogue puts names from the API in backticks."""
    return Markup(re.sub(r"`([^`]*)`", r"<code>\1</code>", str(escape(text))))


def _is_web_link(text: str) -> bool:
    return re.match(r"https?://", text, re.IGNORECASE) is not None


@cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(_TEMPLATES),
        autoescape=True,
        finalize=_finalize,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        optimized=False,  # a template runs once, so compiling it is most of its cost
    )
    environment.globals.update(
        asset=_asset, count=count, decider=decider, listed=listed, shortened=shortened, tally=tally
    )
    environment.globals.update(LABELS=STATE_LABELS, is_web_link=_is_web_link, with_code=_with_code)
    return environment
