"""`bug`: a stored failure as a mail for linux-rdma. It sends nothing."""

from __future__ import annotations

import argparse

from conformance.commands.failure import chosen
from conformance.render.bug import mail
from conformance.render.overview import Overview
from conformance.render.progress import emit


def main(arguments: argparse.Namespace) -> int:
    port, case = chosen(arguments)
    emit(mail(Overview(port.results), case), end="")
    return 0
