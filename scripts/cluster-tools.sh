#!/usr/bin/env bash
# Installs the tools that the tests need: Kubernetes, etcd, Helm, SeaweedFS, Azurite, Prometheus and actionlint into .tools/
# and, when run as root, Debian packages. It changes nothing if all are present, and never calls sudo.
#
# The script reports each tool that it cannot install. That is a failure only with CI=true. Otherwise the tests that
# need the tool say that they are skipped.
set -euo pipefail

cd "$(dirname "$(readlink -f "$0")")/.."
PATH=$PWD/.tools/bin:$PATH
KUBERNETES=1.34
# The machine's kubectl may be too many versions from that release, so it is used only if no other can be installed.
if type -P micromamba >/dev/null; then KUBECTL=.tools/bin/kubectl; else KUBECTL=kubectl; fi

# Each entry is PROGRAM:PACKAGE, a program and the package that provides it.
CONDA=(etcd:etcd npm:nodejs helm:kubernetes-helm weed:seaweedfs actionlint:actionlint
  "$KUBECTL:kubernetes-client=$KUBERNETES" "kube-apiserver:kubernetes-server=$KUBERNETES")
CONDA_FOR_NODES=(coredns:coredns "kubelet:kubernetes-node=$KUBERNETES" "kube-scheduler:kubernetes-server=$KUBERNETES")
DEBIAN=(openssl:openssl setpriv:util-linux ip:iproute2 iptables:iptables curl:curl chromium:chromium lua5.1:lua5.1)
DEBIAN_FOR_NODES=(containerd:containerd runc:runc /usr/lib/cni/bridge:containernetworking-plugins
  conntrack:conntrack buildah:buildah mmdebstrap:mmdebstrap)

# Prints the packages of the given entries whose programs are not installed.
missing_packages() {
  local entry
  for entry; do type -P "${entry%%:*}" >/dev/null || echo "${entry#*:}"; done | sort -u
}

report_missing() {
  echo "Some tests need $1" >&2
  [[ ${CI:-} != true ]]
}

install_conda() {
  local subcommand=create
  (($#)) || return 0
  if ! type -P micromamba >/dev/null; then
    report_missing "micromamba, to install $* from conda-forge. Install it, or put those programs on PATH."
    return
  fi
  [[ ! -d .tools/conda-meta ]] || subcommand=install
  echo "installing $* into .tools"
  micromamba "$subcommand" --yes --quiet --prefix "$PWD/.tools" --override-channels --channel conda-forge "$@" ||
    report_missing "$* from conda-forge, which micromamba could not install."
}

install_debian() {
  (($#)) || return 0
  if ((EUID != 0)) || ! type -P apt-get >/dev/null; then
    report_missing "these packages, which only root can install with apt-get: $*"
    return
  fi
  echo "installing $*"
  # If one package source is unreachable, the others may still provide the packages.
  apt-get update -qq || true
  DEBIAN_FRONTEND=noninteractive apt-get install -qq --yes --no-install-recommends "$@" >/dev/null ||
    report_missing "$*, which apt-get could not install."
}

# Prometheus is only unpacked, because installing Debian's package would also start it as a service.
unpack_prometheus() (
  type -P prometheus >/dev/null && type -P promtool >/dev/null && return
  mkdir -p .tools/bin .tools/debian && cd .tools/debian
  ((EUID != 0)) || apt-cache show prometheus >/dev/null 2>&1 || apt-get update -qq || true
  if ! apt-get download -qq prometheus 2>/dev/null; then
    report_missing "Prometheus, which apt-get could not download."
    return
  fi
  # Later releases of Debian ship promtool as a separate package.
  apt-get download -qq promtool 2>/dev/null || true
  for package in ./*.deb; do dpkg --extract "$package" .; done
  mv usr/bin/prom{etheus,tool} ../bin
  cd .. && rm -r debian
)

install_azurite() {
  type -P azurite-blob >/dev/null && return
  # Later releases need Node.js 22.
  npm install --silent --global --ignore-scripts --prefix "$PWD/.tools" azurite@3.35.0 ||
    report_missing "Azurite, which npm could not install."
}

# Only root on cgroup v1 can start nodes, so a container runtime is installed only in that case.
if ((EUID == 0)) && [[ -w /sys/fs/cgroup/cpu/tasks ]]; then
  CONDA+=("${CONDA_FOR_NODES[@]}")
  DEBIAN+=("${DEBIAN_FOR_NODES[@]}")
  # The sandbox image holds only busybox, so the binary must be statically linked.
  if ! type -P busybox >/dev/null || ldd "$(type -P busybox)" >/dev/null 2>&1; then
    DEBIAN+=(busybox-static:busybox-static)
  fi
fi

mapfile -t packages < <(missing_packages "${CONDA[@]}")
install_conda "${packages[@]}"
mapfile -t packages < <(missing_packages "${DEBIAN[@]}")
install_debian "${packages[@]}"
unpack_prometheus
install_azurite
