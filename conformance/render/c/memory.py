"""Memory, and what is written to it and asked of it."""

from __future__ import annotations

from collections.abc import Sequence

from conformance.calls.data import Buffer
from conformance.calls.memory import (
    AwaitChange,
    Fill,
    InvertMemory,
    Mmap,
    Munmap,
    ReadMemory,
    RegMr,
    WriteMemory,
)
from conformance.calls.patterns import Piece, Run, Slice
from conformance.render.c.printers import Spelling, access, prints, wide


@prints(Mmap, declares="uint8_t *")
def map_memory(c: Spelling, call: Mmap) -> str:
    c.lengths[call.mapping] = call.length
    return f"{call.mapping} = map_memory({call.length})"


@prints(Munmap)
def unmap_memory(c: Spelling, call: Munmap) -> str:
    return f"munmap({call.mapping}, {c.lengths[call.mapping]})"


@prints(RegMr, declares="struct ibv_mr *")
def reg_mr(c: Spelling, call: RegMr) -> str:
    return f"{call.mr} = ibv_reg_mr({call.pd}, {c.place(call.buffer)}, {access(call.access)})"


@prints(Fill)
def fill(c: Spelling, call: Fill) -> list[str]:
    pieces = list(c.pieces([call.buffer], call.data or b""))
    if len(pieces) == 1 and isinstance(pieces[0][1], Slice):
        return [f"new_message({c.place(call.buffer)}, {c.start(pieces[0][1])});"]
    return [f"new_buffer({c.place(call.buffer)});", *(_put(c, *each) for each in pieces)]


@prints(WriteMemory)
def write(c: Spelling, call: WriteMemory) -> list[str]:
    return [_put(c, *each) for each in c.pieces(call.buffers, call.data)]


@prints(InvertMemory)
def invert(c: Spelling, call: InvertMemory) -> list[str]:
    return [f"invert({c.place(buffer)});" for buffer in call.buffers]


@prints(ReadMemory)
def read(c: Spelling, call: ReadMemory) -> list[str]:
    return []  # its conditions look at the memory itself


@prints(AwaitChange)
def await_change(c: Spelling, call: AwaitChange) -> str:
    before = _string(call.before)
    return f"n = await_change({c.place(call.buffer)}, {before}, {call.seconds})"


def holds(c: Spelling, buffers: Sequence[Buffer], data: bytes, skip: int) -> list[str]:
    """Expressions that are all true if the data is there."""
    found = []
    for buffer, piece in c.pieces(buffers, data, skip):
        if isinstance(piece, Slice):
            found.append(f"has_pattern({c.place(buffer)}, {c.start(piece)})")
        elif isinstance(piece, Run):
            found.append(f"has_only({c.place(buffer)}, {piece.byte:#04x})")
        elif len(piece) == 8:
            found.append(f"word_at({c.pointer(buffer)}) == {_word(piece)}")
        else:
            found.append(f"!memcmp({c.pointer(buffer)}, {_string(piece)}, {len(piece)})")
    return found


def _put(c: Spelling, buffer: Buffer, piece: Piece) -> str:
    if isinstance(piece, Slice):
        return f"put_pattern({c.place(buffer)}, {c.start(piece)});"
    if isinstance(piece, Run):
        return f"memset({c.pointer(buffer)}, {piece.byte:#04x}, {piece.length});"
    if len(piece) == 8:
        return f"put_word({c.pointer(buffer)}, {_word(piece)});"
    return f"memcpy({c.pointer(buffer)}, {_string(piece)}, {len(piece)});"


def _word(data: bytes) -> str:
    return wide(int.from_bytes(data, "little"))


def _string(data: bytes) -> str:
    rows = (data[at : at + 16] for at in range(0, len(data), 16))
    return " ".join('"' + "".join(f"\\x{byte:02x}" for byte in row) + '"' for row in rows)
