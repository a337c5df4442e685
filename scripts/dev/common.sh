# shellcheck shell=bash
# What the development scripts share: installing what is missing, and building.
set -euo pipefail

ROOT=$(cd "$(dirname "${BASH_SOURCE[0]}")/../.." && pwd)
TOOLS=${XDG_CACHE_HOME:-$HOME/.cache}/kflua-dev
export PATH=$TOOLS/kubernetes/bin:$PATH

say() { echo "kflua-dev: $*" >&2; }

# need_packages PACKAGE...: installs those of Debian's or Ubuntu's packages that are missing.
need_packages() {
    local package missing=() sudo=()
    if ! command -v dpkg-query >/dev/null; then
        say "this is not Debian or Ubuntu, so these are taken to be installed: $*"
        return
    fi
    for package; do
        [[ $(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null) == installed ]] || missing+=("$package")
    done
    ((${#missing[@]})) || return 0
    ((EUID == 0)) || sudo=(sudo)
    say "installing with apt-get: ${missing[*]}"
    "${sudo[@]}" apt-get -qq -o DPkg::Lock::Timeout=300 update >&2
    "${sudo[@]}" env DEBIAN_FRONTEND=noninteractive apt-get -qq -o DPkg::Lock::Timeout=300 install -y \
        --no-install-recommends "${missing[@]}" >/dev/null
}

# need_conda NAME PACKAGE...: installs from conda-forge into $TOOLS/NAME. Fails if there is no micromamba.
need_conda() {
    local prefix=$TOOLS/$1
    shift
    [[ ! -d $prefix/bin ]] || return 0
    command -v micromamba >/dev/null || return 1
    say "installing from conda-forge into $prefix: $*"
    micromamba create -q -y -p "$prefix" -c conda-forge "$@" >&2
}

need_toolchain() {
    need_packages gcc libc6-dev make cmake pkg-config lua5.4 liblua5.4-dev libcurl4-openssl-dev libssl-dev \
        libyaml-dev libuv1-dev libpcre2-dev libwslay-dev libarchive-dev lua-cjson lua-argparse python3
}

need_kubernetes() {
    need_conda kubernetes kubernetes-server=1.34 kubernetes-node=1.34 kubernetes-client=1.34 etcd coredns || return 1
    need_packages busybox-static containerd containernetworking-plugins iproute2 iptables openssl runc socat util-linux
}

# build FOLDER [CMAKE_OPTION...]: quiet unless it fails.
build() {
    local folder=$1 log
    shift
    if ! log=$(cmake -S "$ROOT" -B "$folder" "$@" 2>&1 && cmake --build "$folder" -j "$(nproc)" 2>&1); then
        echo "$log" >&2
        return 1
    fi
}
