#!/bin/bash
# Process 1 of a guest. /lab is a folder of the host, through which the two talk:
#   from the host:  job.sh (settings and the command), suite.tar, kept.tar, stop
#   from the guest: heartbeat.ROLE, set-up-failed, started, stdout, stderr, status, kept.new, finished
# The kernel's command line sets $role to "main" or "peer".
# shellcheck disable=SC2154
export PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin
export HOME=/root USER=root LOGNAME=root LANG=C.UTF-8 TERM=dumb PYTHONUNBUFFERED=1
# shellcheck source=/dev/null
. /lab/job.sh

# Sleeps without starting a process, which would disturb the races.
pause() { read -r -t "$1" -u "$never" || true; }

await_file() { until [[ -s $1 ]]; do pause 0.1; done; }

mount_file_systems() {
    mkdir -p /dev/shm /dev/pts
    busybox mount -t proc proc /proc
    busybox mount -t sysfs sys /sys
    busybox mount -t debugfs debug /sys/kernel/debug
    busybox mount -t tmpfs shm /dev/shm
    busybox mount -t devpts pts /dev/pts
    ln -s /proc/self/fd /dev/fd
    ln -s fd/0 /dev/stdin
    ln -s fd/1 /dev/stdout
    ln -s fd/2 /dev/stderr
    if [[ $share && $role == main ]]; then
        busybox mount -t 9p -o trans=virtio,version=9p2000.L,msize=262144 share /share
    fi
    echo "$role" >/proc/sys/kernel/hostname
    echo "127.0.0.1 localhost $role" >/etc/hosts
}

unpack_suite() {
    tar -xf /lab/suite.tar -C /
    if [[ -e /lab/kept.tar ]]; then tar -xf /lab/kept.tar -C / || true; fi
    : >/run/unpacked
}

# What the host has put into /opt/lab takes the place of the guest's own code.
install_kernel() {
    rm -rf "$modules"
    mv /opt/lab/kernel "$modules"
    depmod 2>/dev/null
}

install_packages() {
    DEBIAN_FRONTEND=noninteractive dpkg --force-confnew --install /opt/lab/debs/*.deb >/dev/null
    # dpkg does not look at what depends on the version that it has replaced.
    apt-get -qq check
    if [[ $(find "$modules/" -name '*.ko*' -cnewer /run/unpacked -print -quit) ]]; then depmod; fi
}

install_modules() {
    local file name old needs logged
    mkdir -p /etc/modprobe.d
    for file in /opt/lab/modules/*.ko; do
        name=$(basename "$file" .ko)
        if [[ -e /sys/module/$name ]] || grep -qs "/${name//_/[-_]}.ko" "$modules/modules.builtin"; then
            echo "$name is built into this kernel, or in use, so it cannot be replaced."
            return 1
        elif old=$(modinfo -n "$name" 2>/dev/null); then
            cp "$file" "$old"
        else
            install -D "$file" "$modules/extra/$name.ko"
            depmod 2>/dev/null
        fi
        # It may need other modules than the one that it replaces.
        needs=$(modinfo -F depends "$file")
        if [[ $needs ]]; then echo "softdep $name pre: ${needs//,/ }" >>/etc/modprobe.d/lab.conf; fi
    done
    logged=$(dmesg | wc -l)
    for file in /opt/lab/modules/*.ko; do
        modprobe "$(basename "$file" .ko)" || { dmesg | tail -n "+$((logged + 1))" && return 1; }
    done
}

# Each kind gets an interface of its own, because rdma_cm picks a device by its address.
make_devices() {
    local kind link=0 host=1
    [[ $role == main ]] || host=2
    ip link set lo up
    if [[ $pair ]]; then
        modprobe virtio_net
        ip address add "198.19.0.$host/24" dev eth0
        ip link set eth0 up
    elif [[ $kinds ]]; then
        modprobe dummy numdummies=0
    fi
    [[ $kinds ]] || return 0
    # shellcheck disable=SC2086
    modprobe -a ib_uverbs rdma_ucm ${kinds/rxe/rdma_rxe}
    for kind in $kinds; do
        link=$((link + 1))
        if [[ $pair ]]; then
            echo "link set eth$link name ${kind}net0"
        else
            echo "link add ${kind}net0 type dummy"
        fi
        echo "address add 198.18.$link.$host/24 dev ${kind}net0"
        echo "link set ${kind}net0 up"
        if [[ $kind == rxe && ! $pair ]]; then # as `run --soft` does
            echo "address add 198.18.$link.101/24 dev ${kind}net0"
            printf 'address add 2001:2::198.18.%s/120 dev rxenet0 nodad\n' "$link".{1,101}
        fi
    done | ip -batch -
    for kind in $kinds; do
        rdma link add "${kind}0" type "$kind" netdev "${kind}net0"
        # shellcheck disable=SC2086
        if [[ $netem ]]; then tc qdisc add dev "${kind}net0" root netem $netem; fi
    done
    # What udev's rules would do.
    chmod 666 /dev/infiniband/*
}

serve_ssh() {
    mkdir -p /run/sshd /root/.ssh
    ssh-keygen -q -t ed25519 -N '' -f /etc/ssh/ssh_host_ed25519_key
    await_file /lab/user-key.pub
    cp /lab/user-key.pub /root/.ssh/authorized_keys
    /usr/sbin/sshd -h /etc/ssh/ssh_host_ed25519_key -o UsePAM=no -o PasswordAuthentication=no \
        "${sshd_options[@]}"
    cp /etc/ssh/ssh_host_ed25519_key.pub /lab/host-key.pub
}

reach_peer() {
    mkdir -p /root/.ssh
    ssh-keygen -q -t ed25519 -N '' -f /root/.ssh/id_ed25519
    cp /root/.ssh/id_ed25519.pub /lab/user-key.pub
    echo "198.19.0.2 peer" >>/etc/hosts
    printf '%s\n' 'Host peer' 'BatchMode yes' 'StrictHostKeyChecking yes' 'CheckHostIP no' \
        'KexAlgorithms curve25519-sha256' >/root/.ssh/config
    await_file /lab/host-key.pub
    echo "peer $(</lab/host-key.pub)" >/root/.ssh/known_hosts
}

set_up() {
    set -e -o pipefail
    mount_file_systems
    unpack_suite &
    local unpacking=$! modules
    modules=/lib/modules/$(</proc/sys/kernel/osrelease)
    if [[ ! $stock ]]; then wait $unpacking; fi
    if [[ -d /opt/lab/kernel ]]; then install_kernel; fi
    if [[ -d /opt/lab/debs ]]; then install_packages; fi
    if [[ -d /opt/lab/modules ]]; then install_modules; fi
    make_devices
    if [[ $stock ]]; then wait $unpacking; fi
    if [[ $role == peer ]]; then serve_ssh; elif [[ $pair ]]; then reach_peer; fi
}

# Shows the host that the kernel lives, and passes on its request to stop as a Ctrl-C.
keep_in_touch() {
    local beat=0 stopped=
    while :; do
        echo $((beat += 1)) >"/lab/heartbeat.$role"
        if [[ ! $stopped && -e /lab/stop && -s /run/command.pid ]]; then
            stopped=yes
            kill -INT -- "-$(</run/command.pid)"
        fi
        pause 2
    done
}

run_command() {
    local status copiers=() stream
    : >/lab/started
    for stream in stdout stderr; do
        mkfifo -m 666 "/run/$stream"
        cat "/run/$stream" >>"/lab/$stream" &
        copiers+=($!)
    done
    (
        echo $BASHPID >/run/command.pid
        cd "$suite" && exec setsid env -u role -- "${environment[@]}" "${command[@]}"
    ) </dev/null >/run/stdout 2>/run/stderr {never}<&-
    status=$?
    # A process left in the background may hold the streams open for ever.
    for _ in {1..40}; do
        kill -0 "${copiers[@]}" 2>/dev/null || break
        pause 0.05
    done
    echo "$status" >/lab/status
}

# Bytecode and the compiled engine save seconds in the next boot.
keep_caches() {
    local folders
    mkdir -p /root/.cache/rdma-conformance
    mapfile -t folders < <(find "$suite" -name __pycache__ -prune)
    folders+=(/root/.cache/rdma-conformance)
    if [[ $(find "${folders[@]}" -type f -newer /run/unpacked -print -quit) ]]; then
        tar -cf /lab/kept.part "${folders[@]}" 2>/dev/null && mv /lab/kept.part /lab/kept.new
    fi
}

mkfifo /run/never
exec {never}<>/run/never
ulimit -l unlimited
keep_in_touch &
(set_up) >/run/set-up.log 2>&1
# shellcheck disable=SC2181  # as a condition, set_up would run without its "set -e"
if (($? != 0)); then
    tail -n 30 /run/set-up.log | tee "/lab/set-up.$role"
    mv "/lab/set-up.$role" /lab/set-up-failed
elif [[ $role == peer ]]; then
    while :; do pause 3600; done
else
    run_command
    if [[ $stock ]]; then keep_caches; fi
fi
: >/lab/finished
while :; do pause 3600; done
