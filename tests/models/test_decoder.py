"""The layer's decoder of x86 moves, against the assembler."""

import platform
import random
import subprocess
from pathlib import Path

import pytest

pytestmark = pytest.mark.skipif(platform.machine() != "x86_64", reason="the models are for x86-64")

WIDE = ["rax", "rcx", "rdx", "rbx", "rsp", "rbp", "rsi", "rdi", *(f"r{n}" for n in range(8, 16))]
NARROW = [f"e{name[1:]}" for name in WIDE[:8]] + [f"{name}d" for name in WIDE[8:]]


def value_of(register):
    return (register + 1) << 33 | (register + 1)


def any_move(source):
    """A line of assembly, and what the decoder must say of it."""
    base, register = source.choice([None, *range(16)]), source.randrange(16)
    index = source.choice([n for n in range(16) if n != 4] + [None] * 15 * (base is not None))
    scale, size = source.choice((1, 2, 4, 8)), source.choice((4, 8))
    offset = source.choice((0, source.randint(-128, 127), source.randint(-(2**31), 2**31 - 1)))
    address, operand = offset, "" if base is None else f"%{WIDE[base]}"
    address += 0 if base is None else value_of(base)
    if index is not None:
        address, operand = address + value_of(index) * scale, f"{operand},%{WIDE[index]},{scale}"
    memory, name = f"{offset}({operand})", "%" + (WIDE if size == 8 else NARROW)[register]
    value, number = value_of(register) % 256**size, source.randint(-(2**31), 2**31 - 1)
    line, direction, value = source.choice(
        (
            (f"mov {name},{memory}", "store", value),
            (f"mov {memory},{name}", "load", value),
            (f"mov{'q' if size == 8 else 'l'} ${number},{memory}", "store", number % 256**size),
            (
                f"movbe {name},{memory}",
                "store",
                int.from_bytes(value.to_bytes(size, "big"), "little"),
            ),
        )
    )
    return line, f"{direction} {size} {address % 2**64} {value}"


@pytest.fixture(scope="module")
def decode(tmp_path_factory):
    folder = tmp_path_factory.mktemp("decode")
    source = Path(__file__).with_name("programs") / "decode.c"
    subprocess.run(["cc", "-o", folder / "decode", source], check=True)

    def run(lines):
        subprocess.run(
            ["as", "-o", folder / "o"], input="\n".join([*lines, ""]).encode(), check=True
        )
        subprocess.run(
            ["objcopy", "-Obinary", "-j.text", folder / "o", folder / "code"], check=True
        )
        code = (folder / "code").read_bytes()
        return subprocess.run([folder / "decode"], input=code, capture_output=True)

    return run


def test_every_form_of_a_move_is_read_as_it_was_assembled(decode):
    source = random.Random(1)
    lines, meanings = zip(*(any_move(source) for _ in range(3000)))
    assert decode(lines).stdout.decode().splitlines() == list(meanings)


@pytest.mark.parametrize(
    "line", ["mov %rax,%rbx", "mov %rax,8(%rip)", "movb $1,(%rax)", "mov %ax,(%rbx)", "add $1,%rax"]
)
def test_anything_else_is_left_to_the_processor(decode, line):
    assert decode([line]).returncode == 1
