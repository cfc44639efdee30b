"""Site configuration, provider files, expectations and options."""

import argparse
import re
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from conformance.config.entries import DEVIATION_KEYS, FEATURE_KEYS
from conformance.config.errors import UsageError
from conformance.config.flags import FLAGS, add_flags
from conformance.config.options import Options, parse_duration, parse_options
from conformance.config.ports import PortName
from conformance.config.providers import (
    load_expectations,
    load_provider,
    load_providers,
    provider_for,
)
from conformance.config.site import PEER_KEYS, RANGES, load_site
from conformance.plugin.selection import check_reach
from conformance.rules import catalogue
from conformance.setting import Fabric, Port

seeded = settings(
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=100,
    suppress_health_check=list(HealthCheck),
)
SITE = """\
[defaults]
service_level = 3
gid_index = 1
[port.mlx5_0]
mtu = 1024
pkey = 0x8001
[port."mlx5_0:2"]
mtu = 4096
gid = "192.0.2.1"
source_address = "192.0.2.1"
[peer."far.example"]
device = "mlx5_1:2"
traffic_class = 8
"""
ENTRY = '[[deviation]]\nrule = "cq.one-shot"\ncause = "why"\n'


def port(device, number):
    return Port(device, number, "mlx5", "ib", "Ethernet", "active")


@pytest.fixture
def saved(tmp_path):
    def save(content):
        path = tmp_path / "file.toml"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return save


def test_a_port_overrides_its_device_and_that_the_defaults(saved):
    site = load_site(saved(SITE))
    assert site.fabric(port("rxe0", 1)) == Fabric(service_level=3, gid_index=1)
    assert site.fabric(port("mlx5_0", 1)).mtu == 1024
    second = site.fabric(port("mlx5_0", 2))
    assert (second.mtu, second.pkey, second.gid_index) == (4096, 0x8001, None)
    assert second.gid == "0000:0000:0000:0000:0000:ffff:c000:0201"

    peer = site.peer("root@FAR.example", second)
    assert (peer.device, peer.port) == ("mlx5_1", 2)
    assert peer.fabric == Fabric(service_level=3, mtu=4096, pkey=0x8001, traffic_class=8)
    assert site.peer("other", second).fabric is None


@seeded
@given(
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
    st.sampled_from(["\n", "\r\n", "\r", "  \n\n"]),
    st.sampled_from([str.lower, str.upper, str.title, lambda key: key.replace("_", "-")]),
)
def test_a_file_reads_the_same_however_it_was_saved(saved, encoding, newline, spell):
    clean = load_site(saved(SITE))
    text = re.sub(r"(?m)^\[?\w+", lambda key: spell(key[0]), SITE).replace("\n", newline)
    assert load_site(saved(text.encode(encoding))) == clean


@seeded
@given(st.sampled_from(list(RANGES)), st.integers(-3, 300))
def test_a_number_is_taken_exactly_when_it_is_in_range(saved, key, value):
    path = saved(f"[defaults]\n{key} = {value}")
    if RANGES[key][0] <= value <= RANGES[key][1]:
        assert getattr(load_site(path).fabric(port("x", 1)), key) == value
    else:
        with pytest.raises(UsageError, match=f"{key} must be a whole number from"):
            load_site(path)


VALUES = st.sampled_from(
    [
        *("1", "-1", "1.5", "nan", "true", "2020-01-01", "[]", "[[1]]", "{}", "{ a = [] }"),
        *('""', '"x"', '"("', '"cq.*"', '"\\u0000"', '">=6"', '["fail", 1]', '"~nobody-here/x"'),
    ]
)


@seeded
@given(
    st.dictionaries(st.sampled_from([*DEVIATION_KEYS, *FEATURE_KEYS, *PEER_KEYS]), VALUES),
    st.binary(max_size=40),
)
def test_any_file_is_read_or_refused_with_its_name(saved, values, noise):
    def lines(keys, **given):
        pairs = {**given, **{key: value for key, value in values.items() if key in keys}}
        return "".join(f"{key} = {value}\n" for key, value in pairs.items())

    entry = "[[deviation]]\n" + lines(DEVIATION_KEYS, rule='"cq.*"', cause='"x"')
    feature = "[[feature]]\n" + lines(FEATURE_KEYS, name='"srq"')
    for content in (entry, feature, "[peer.x]\n" + lines(PEER_KEYS), lines(PEER_KEYS), noise):
        for load in (load_site, lambda path: load_expectations(path, catalogue())):
            try:
                load(saved(content))
            except UsageError as error:
                assert "file.toml" in str(error)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("mtu = 1024", "Put it under [defaults]"),
        ("[default]", "Did you mean defaults?"),
        ("[defaults]\nmtu = 1500", "256, 512, 1024, 2048, 4096"),
        ("[defaults]\nmtu = 256\nMTU = 512", "given twice"),
        ("[defaults]\ngid = '::1'\ngid_index = 1", "Keep one"),
        ("[defaults]\nsource_address = '10.0.0.1/24'", "like 192.0.2.1"),
        ("[port.mlx5_0:1]", "in quotes"),
        ("[port]\nmtu = 1024", "needs a name"),
        ("[peer.far.example]\nlossy = true", "name with dots in quotes"),
        ("[peer.far]\npython = \u201cpy\u201d", "curly quotes"),
        ("[peer.far]\nssh_config = 'absent'", "not a file"),
        ("# nothing", "holds no settings"),
        ("format = 2", "Upgrade"),
        ("a = " + "[" * 100_000, "nests more than 16 brackets"),
        ("a = " + "{a=" * 100_000, "nests more than 16 brackets"),
        ("a." * 20_000 + "a = 1", "more than 16 dotted parts"),
        ("[" + '"a" . ' * 20_000 + "a]", "more than 16 dotted parts"),
        ("[defaults]\nmtu = 0x" + "f" * 100_000, "more than 1000 characters"),
        ("a = " + '"\\' * 100_000, "not valid TOML"),
    ],
    ids=lambda text: text[:30],
)
def test_a_mistake_in_a_site_file_names_its_cure(saved, text, words):
    with pytest.raises(UsageError, match=re.escape(words)):
        load_site(saved(text))


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (ENTRY + ENTRY + "kernal = '6'", "deviation 2: unknown key 'kernal'. Did you mean kernel?"),
        (ENTRY.replace("one-shot", "oneshot"), "Did you mean cq.one-shot?"),
        (ENTRY.replace("cause", "link"), "cause is missing"),
        (ENTRY.replace("rule", "link"), "names no rule and no case"),
        (ENTRY.replace("[[deviation]]", "[deviation]"), "double brackets"),
        ("", "it is empty"),
        (ENTRY + "kernel = 6.10", 'in "quotes"'),
        (ENTRY + "kernel = '6.1, 6.12'", "stands alone"),
        (ENTRY + "kernel = '>=6.1-rc2'", "Write a range like"),
        (ENTRY + "verdict = 'error'", "fail, hang, crash"),
        (ENTRY + "message = '('", "not a regular expression"),
        (ENTRY + "traffic = 'loopback'", "Did you mean looped back?"),
        (ENTRY + f"message = '{'(' * 2000}{')' * 2000}'", "message nests more than 100 groups"),
        (ENTRY + f"seen = '{'(?:' * 2000}'", "seen nests more than 100 groups"),
        (ENTRY + "expires = '01/02/2027'", "year-month-day"),
        (ENTRY + "expires = '2027-02-30'", "year-month-day"),
        (ENTRY + "fixed_in = '6.13'", "expected a table"),
        (ENTRY + "fixed_in.kernel = [6.10]", 'in "quotes"'),
        (ENTRY + "fixed_in.kernel = '<6.13'", "is not a release"),
        ("[[feature]]\nname = 'atomic'", "Did you mean atomics?"),
        ("[[feature]]\nkernel = '6'", "name is missing"),
        ("[[feature]]\nname = 'srq'\nabsent = true", "cause is missing"),
    ],
    ids=lambda text: text[-30:],
)
def test_a_mistake_in_an_expectation_names_its_cure(saved, text, words):
    with pytest.raises(UsageError, match=re.escape(words)):
        load_expectations(saved(text), catalogue())


@pytest.mark.parametrize("quote", ['"', "'", '"""', "'''"])
def test_text_and_comments_count_towards_no_limit(saved, quote):
    text = "a.[{" * 2000
    entry = f"# {text}\n{ENTRY}link = {quote}{text}{quote}\nmessage = '{'[(]' * 200}'"
    assert load_expectations(saved(entry), catalogue())[0].link == text


def test_a_provider_is_known_by_its_driver_and_a_stranger_by_its_own_name(saved):
    text = f"name = 'acme'\ndrivers = ['acme_core']\n[tuning]\nlaps = 2\n{ENTRY}"
    provider = load_provider(saved(text), catalogue())
    assert provider_for("acme_core", [provider]).tuning == {"laps": 2}
    assert provider.deviations[0].providers == ("acme",)
    stranger = provider_for("efa", [provider])
    assert (stranger.name, stranger.deviations) == ("efa", ())


def test_a_provider_declares_promises_and_modes(saved):
    head = "name = 'acme'\ndrivers = 'acme'\npromises = 'Sets-Errno'\n[modes]\n"
    provider = load_provider(saved(f"{head}Single_Threaded = 'One=1 TWO=a=B'"), catalogue())
    assert provider.promises == ("sets-errno",)
    assert provider.modes == {"single-threaded": {"One": "1", "TWO": "a=B"}}
    for mistake, words in ("huge-rings = 'yes'", "must set variables"), ("fast = 'A=1'", "unknown"):
        with pytest.raises(UsageError, match=words):
            load_provider(saved(head + mistake), catalogue())


def test_the_shipped_provider_files_load_and_name_real_cases():
    providers = load_providers(catalogue())
    assert {"mlx4", "mlx5"} <= {provider.name for provider in providers}
    check_reach(
        [entry for provider in providers for entry in (*provider.deviations, *provider.features)]
    )


def parse(*words):
    parser = argparse.ArgumentParser()
    add_flags(parser.add_argument, FLAGS)
    return parse_options(vars(parser.parse_args(words)))


@seeded
@given(
    st.builds(
        Options,
        device=st.sampled_from([(), (PortName("a"), PortName("b", 2))]),
        case=st.sampled_from([(), ("cq.*/x/qp=rc,op=send", "-odd")]),
        config=st.sampled_from([None, Path("my site.toml")]),
        gid_index=st.none() | st.integers(0, 255),
        seed=st.none() | st.integers(0, 2**64 - 1),
        profile=st.just("soak"),
        duration=st.floats(1, 1e7),
        round=st.integers(1, 99),
        strict=st.booleans(),
    )
)
def test_options_survive_being_turned_back_into_arguments(options):
    assert parse(*options.arguments({flag.name for flag in FLAGS})) == options


@pytest.mark.parametrize(
    ("text", "seconds"), [("90", 90), ("1.5h", 5400), ("1h 30M", 5400), ("2 minutes", 120)]
)
def test_durations(text, seconds):
    assert parse_duration(text, "--duration") == seconds


@pytest.mark.parametrize(
    "words",
    [
        *("--duration=0", "--duration=5ms", "--duration=1h30", "--duration=1m --profile=quick"),
        *("--jobs=0", "--seed=-1", "--seed=1 --seed=2", "--device=a:0", "--device=", "--soft=mlx5"),
        *("--peer=-oProxyCommand=x", "--peer=a --peer-process", "--timeout-scale=nan", "--out="),
    ],
)
def test_bad_options_are_refused_by_name(words):
    with pytest.raises(UsageError, match=words.partition("=")[0]):
        parse(*words.split())
