"""`reproduce`: a stored failure as one standalone C file."""

from __future__ import annotations

import argparse

from conformance.commands.failure import chosen
from conformance.config.errors import UsageError
from conformance.render import reproducer
from conformance.render.progress import emit, say
from conformance.render.text import one_line
from conformance.results.folder import cannot_write


def main(arguments: argparse.Namespace) -> int:
    port, case = chosen(arguments)
    source = reproducer.source_or_none(case, port.results.facts)
    if source is None:
        raise UsageError(reproducer.why_none(case, port.results))
    if arguments.out is None:
        emit(source, end="")
        return 0
    try:
        if arguments.out.is_file() and not reproducer.is_ours(arguments.out.read_bytes()):
            raise UsageError(f"{arguments.out} exists, and is no reproducer. Choose another --out.")
        arguments.out.write_text(source, encoding="ascii")
    except OSError as error:
        raise cannot_write(arguments.out, error) from None
    build = reproducer.build_command(str(arguments.out))
    say(f"Wrote {one_line(case.id)}. Build and run it with:\n  {one_line(build)} DEVICE")
    return 0
