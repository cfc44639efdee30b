"""The parts of the verbs layer that need no device."""

import ctypes
import ipaddress
import os
import pickle
import shutil
import subprocess
from pathlib import Path

import pytest

from conformance.calls import data
from conformance.outcome import PeerLost, SetupError
from conformance.setting import Fabric, Peer, Port
from conformance.verbs import abi, facts, peer
from conformance.verbs.addressing import Gid, choose_gid

ROCE = Port("a", 1, "x", "ib", "Ethernet", "active")
GIDS = [
    Gid(position, ipaddress.IPv6Address(address), kind)
    for position, (address, kind) in enumerate(
        (address, kind)
        for address in ("fe80::1", "2001:db8::1", "::ffff:192.0.2.1")
        for kind in ("IB/RoCE v1", "RoCE v2")
    )
]


@pytest.mark.parametrize(
    ("gids", "fabric", "position"),
    [
        (GIDS, Fabric(), 5),
        (GIDS[:4], Fabric(), 3),
        (GIDS[::2], Fabric(), 4),
        (GIDS, Fabric(gid_index=0), 0),
        (GIDS, Fabric(gid="2001:db8::1"), 3),
        (GIDS, Fabric(source_address="192.0.2.1"), 5),
    ],
)
def test_choice_of_gid(gids, fabric, position):
    assert choose_gid(gids, ROCE, fabric).position == position


def test_a_gid_that_is_not_there_lists_those_that_are():
    with pytest.raises(SetupError, match=r"at index 9.*0 \(fe80::1\)"):
        choose_gid(GIDS, ROCE, Fabric(gid_index=9))


def test_library_names_give_the_release_and_the_provider():
    loaded = ["/l/libmlx4.so.1.0.56.1", "/l/libmlx5.so.1.25.56.1", "/l/librxe-rdmav34.so"]
    assert facts.release_of("/l/libibverbs.so.1.14.56.1") == "56.1"
    assert facts.release_of("/l/libibverbs.so") == "unknown"
    assert facts.provider_library(loaded, "mlx5_core") == loaded[1]
    assert facts.provider_library(loaded, "rxe") == loaded[2]
    assert facts.provider_library(loaded, "siw") == "unknown"


def test_only_plain_data_crosses_a_link():
    request = data.Request(data.Op.ADD, 1 << 63, (data.Buffer(1, 2, 3, 4),))
    assert peer.decode(peer.encode((request, ROCE, b"\0"))) == (request, ROCE, b"\0")
    assert peer.decode(peer.encode(data.State.ERR)) is data.State.ERR
    for smuggled in os.getcwd, Path("x"), data.describe_errno:
        with pytest.raises(pickle.UnpicklingError):
            peer.decode(peer.encode(smuggled))


@pytest.mark.parametrize("host", ["-oProxyCommand=x", "a b", "a//python=x", "a;b", ""])
def test_a_peer_name_stays_a_name(host):
    with pytest.raises(SetupError, match="not an ssh destination"):
        peer.gateway_spec(Peer(host=host))


def test_ssh_checks_host_keys_and_never_asks():
    spec = peer.gateway_spec(Peer(host="root@lab-2.example"))
    assert "StrictHostKeyChecking=yes" in spec and "BatchMode=yes" in spec


def test_a_peer_of_another_version_is_refused(monkeypatch):
    monkeypatch.setattr(peer, "version", lambda: "version 0.0.1 (0)")
    with pytest.raises(SetupError, match="Install the same"):
        peer.Link(Peer(separate_process=True), patience=30)


def test_a_peer_that_dies_is_lost_and_not_blamed():
    link = peer.Link(Peer(separate_process=True), patience=30)
    with pytest.raises(RuntimeError, match="no_such_call"):
        link.call("no_such_call")
    link._channel.gateway._io.kill()
    with pytest.raises(PeerLost, match="nothing was judged"):
        link.call("no_such_call")
    assert not link.alive


def abi_claims():
    structures = {
        "ibv_context": (abi.Context, "ops async_fd"),
        "ibv_qp": (abi.Qp, "pd send_cq recv_cq srq qp_num qp_type"),
        "ibv_cq": (abi.Cq, "channel cq_context cqe"),
        "ibv_comp_channel": (abi.Channel, "fd"),
        "ibv_ah": (abi.Ah, "pd"),
        "ibv_async_event": (abi.AsyncEvent, "event_type"),
        "ibv_wc": (abi.Wc, "status opcode vendor_err byte_len imm_data qp_num src_qp wc_flags"),
        "ibv_sge": (abi.Sge, "length lkey"),
        "ibv_recv_wr": (abi.RecvWr, "next sg_list num_sge"),
        "ibv_send_wr": (abi.SendWr, "next sg_list num_sge opcode send_flags imm_data wr"),
    }
    for name, (layout, fields) in structures.items():
        for field in fields.split():
            yield f"offsetof(struct {name}, {field})", getattr(layout, field).offset
        if name in ("ibv_wc", "ibv_sge", "ibv_recv_wr", "ibv_send_wr", "ibv_async_event"):
            yield f"sizeof(struct {name})", ctypes.sizeof(layout)
    for slot in "POLL_CQ", "REQ_NOTIFY_CQ", "POST_SRQ_RECV", "POST_SEND", "POST_RECV":
        yield (
            f"offsetof(struct ibv_context_ops, {slot.lower()}) / sizeof(void *)",
            getattr(abi, slot),
        )
    prefixes = {data.Status: "WC", data.WcOpcode: "WC", data.State: "QPS", data.Event: "EVENT"}
    for enumeration, prefix in prefixes.items():
        for member in enumeration:
            if member.name not in ("FLUSH", "ATOMIC_WRITE"):  # older headers lack them
                yield f"IBV_{prefix}_{member.name}", member.value
    for flag in "SEND_FENCE", "SEND_SIGNALED", "SEND_SOLICITED", "SEND_INLINE", "WC_WITH_INV":
        yield f"IBV_{flag}", getattr(data, flag)
    yield "IBV_ACCESS_RELAXED_ORDERING", data.RELAXED_ORDERING


@pytest.mark.skipif(
    not (shutil.which("cc") and Path("/usr/include/infiniband/verbs.h").exists()),
    reason="needs a compiler and libibverbs' headers",
)
def test_our_layouts_and_numbers_are_those_of_the_header():
    source = "#include <stddef.h>\n#include <infiniband/verbs.h>\n" + "".join(
        f'_Static_assert({text} == {value}, "{text}");\n' for text, value in abi_claims()
    )
    command = ["cc", "-fsyntax-only", "-x", "c", "-"]
    compiled = subprocess.run(command, input=source, capture_output=True, text=True)
    assert compiled.returncode == 0, compiled.stderr
