# shellcheck shell=bash
# What scripts/run and scripts/test share: system packages and virtual environments.

top=$(cd "$(dirname "$(readlink -f "${BASH_SOURCE[0]}")")/.." && pwd)
PATH=$PATH:/usr/sbin:/sbin
# pyverbs comes from the distribution, so the Python has to, whatever is first on PATH.
python=${RDMA_CONFORMANCE_PYTHON:-/usr/bin/python3}

missing_debian=() missing_elsewhere=()

say() { echo "$(basename "$0"): $*" >&2; }

# Exit status 3 means that there is no usable verdict.
give_up() {
    say "$@"
    exit "${no_verdict:-3}"
}

have() { command -v "$1" >/dev/null; }

# Not from the current folder: a tree of rdma-core has a pyverbs that is not built.
python_has() { "$python" -c "import sys; sys.path = [p for p in sys.path if p]; import $1" 2>/dev/null; }

is_debian() { grep -qsE '^ID(_LIKE)?=.*(debian|ubuntu)' /etc/os-release; }

is_installed() { [[ $(dpkg-query -W -f '${db:Status-Status}' "$1" 2>/dev/null) == installed ]]; }

# Usage: need DEBIAN-PACKAGE ITS-NAME-ELSEWHERE [CHECK...]. With no check, dpkg is asked.
need() {
    local debian=$1 elsewhere=$2
    shift 2
    if (($#)); then "$@" && return; else ! is_debian || is_installed "$debian" && return; fi
    missing_debian+=("$debian")
    missing_elsewhere+=("$elsewhere")
}

need_python() { need python3-venv "python3 (3.9 or later, with venv)" python_has ensurepip; }

need_lab() {
    need qemu-system-x86 qemu-system-x86 have qemu-system-x86_64
    need mmdebstrap mmdebstrap have mmdebstrap
    need apt apt have apt-get
    need xz-utils xz have xz
    need mount util-linux have mount
    need ca-certificates ca-certificates
    need debian-archive-keyring "debian-keyring (or debian-archive-keyring)" \
        test -e "${RDMA_CONFORMANCE_KEYRING:-/usr/share/keyrings/debian-archive-keyring.gpg}"
    if ((EUID)); then need uidmap "shadow-utils (newuidmap)" have newuidmap; fi
}

# Usage: need_for_candidate ARGUMENTS... What the options of `lab` need, beyond need_lab.
need_for_candidate() {
    local words=" $* " machine=x86_64 foreign=
    if [[ ${words,,} =~ \ --arch[\ =](arm64|aarch64) ]]; then
        machine=aarch64
        need qemu-system-arm qemu-system-aarch64 have qemu-system-aarch64
    fi
    if [[ $machine != "$(uname -m)" ]]; then
        foreign=yes
        need qemu-user-static qemu-user-static
        need binfmt-support binfmt-support
        need arch-test arch-test have arch-test
    fi
    if [[ $words == *" --patch"* ]]; then
        need patch patch have patch
        need e2fsprogs e2fsprogs have debugfs
    fi
    if [[ $words == *" --kernel"* || $words == *" --module"* ]]; then need zstd zstd have zstd; fi
    if [[ $words == *" --debug-kernel"* ]]; then
        need_compiler
        for tool in make flex bison bc; do need "$tool" "$tool" have "$tool"; done
        need libelf-dev elfutils-libelf-devel test -e /usr/include/gelf.h
        if [[ $foreign ]]; then
            need "gcc-${machine/_/-}-linux-gnu" "gcc-$machine-linux-gnu" have "$machine-linux-gnu-gcc"
        fi
    fi
}

# Prints the browser that the tests and the README's picture use.
find_chromium() { type -P "${RDMA_CONFORMANCE_CHROMIUM:-chromium}" chromium-browser google-chrome | head -n 1; }

has_chromium() { [[ $(find_chromium) ]]; }

has_headers() { echo '#include <infiniband/verbs.h>
#include <rdma/rdma_cma.h>' | "${CC:-cc}" -E - >/dev/null 2>&1; }

need_compiler() {
    need gcc gcc have "${CC:-cc}"
    need libc6-dev glibc-devel test -e /usr/include/stdio.h
}

need_pyverbs() {
    need python3-pyverbs python3-pyverbs python_has pyverbs.device
    need ibverbs-providers libibverbs
}

need_headers() {
    need_compiler
    need librdmacm-dev rdma-core-devel has_headers
}

need_rdma_core_tools() {
    need cmake cmake have cmake
    need ninja-build ninja-build have ninja
    need pkg-config pkgconf-pkg-config have pkg-config
    need libnl-route-3-dev libnl3-devel test -e /usr/include/libnl3/netlink/route/link.h
}

can_install() { is_debian && { ((EUID == 0)) || sudo -n true 2>/dev/null; }; }

# Prints why this host's RDMA libraries are not the distribution's own, if they are not.
foreign_stack() {
    local library folders
    if have ofed_info; then
        echo "a vendor's RDMA stack ($(ofed_info -s 2>/dev/null | tr -d :))"
        return
    fi
    if dpkg-query -W -f '${Version}' libibverbs1 rdma-core 2>/dev/null | grep -qiE 'mlnx|ofed|doca|amzn'; then
        echo "a vendor's build of rdma-core"
        return
    fi
    IFS=: read -r -a folders <<<"${LD_LIBRARY_PATH:-}"
    while read -r library; do
        [[ -e $library ]] || continue
        # dpkg knows a file under one of its two names, with or without /usr.
        if have dpkg-query; then
            dpkg-query -S "$library" >/dev/null 2>&1 && continue
            dpkg-query -S "$(readlink -f "$library")" >/dev/null 2>&1 && continue
        elif [[ $library == /lib* || $library == /usr/lib* ]]; then
            continue
        fi
        echo "a private rdma-core ($library)"
        return
    done < <(
        printf '%s/libibverbs.so.1\n' "${folders[@]}"
        ldconfig -p | sed -n 's/^[[:space:]]*libibverbs\.so\.1 .*=> //p'
    )
}

install_missing() {
    ((${#missing_debian[@]})) || return 0
    if ! is_debian; then
        give_up "install these packages, then try again:$(printf '\n  %s' "${missing_elsewhere[@]}")"
    fi
    local as_root=(env DEBIAN_FRONTEND=noninteractive)
    if ((EUID)); then
        have sudo || give_up "packages are missing. As root, run: apt-get install ${missing_debian[*]}"
        as_root=(sudo "${as_root[@]}")
    fi
    say "installing with apt-get: ${missing_debian[*]}"
    # One unreachable source need not stop the installation.
    "${as_root[@]}" apt-get -qq update >&2 || true
    "${as_root[@]}" apt-get -qq install -y -o DPkg::Lock::Timeout=300 \
        --no-install-recommends --no-remove "${missing_debian[@]}" >&2 ||
        give_up "apt-get failed. As root, install: ${missing_debian[*]}"
    missing_debian=() missing_elsewhere=()
}

# Usage: make_venv NAME WHAT PIP-ARGUMENTS... Sets $venv, and installs only if something changed.
make_venv() {
    local what=$2 stamp lock
    venv=$top/.venv/$1
    shift 2
    "$python" -c 'import sys; sys.exit(sys.version_info < (3, 9))' ||
        give_up "$python is not Python 3.9 or later. Name one in RDMA_CONFORMANCE_PYTHON."
    stamp=$({ echo "$top" "$python" "$@"; "$python" -V; cat "$top/pyproject.toml"; } | sha256sum)
    grep -qsxF "$stamp" "$venv/stamp" && return
    { mkdir -p "$top/.venv" && : >>"$venv.lock"; } 2>/dev/null ||
        give_up "cannot write $top/.venv. Use a copy of the project that you own."
    exec {lock}>>"$venv.lock"
    flock "$lock"
    if ! grep -qsxF "$stamp" "$venv/stamp"; then
        say "installing $what into $venv"
        "$python" -m venv --clear --system-site-packages "$venv" >&2 ||
            give_up "$python could not make a virtual environment. Install its venv module."
        "$venv/bin/python" -m pip install --quiet --disable-pip-version-check "$@" >&2 ||
            give_up "pip failed. Check that it can reach its package index."
        echo "$stamp" >"$venv/stamp"
    fi
    exec {lock}>&-
}
