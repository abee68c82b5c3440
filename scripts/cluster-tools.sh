#!/usr/bin/env bash
# Installs what the tests lack: Kubernetes, etcd, Helm, SeaweedFS, Prometheus and actionlint into .tools/ and, when run
# as root, the Debian packages that they need. It changes nothing when all is there, and never calls sudo.
#
# What it cannot install, it names. That is a failure only with CI=true: elsewhere the tests that need it say that
# they are skipped.
set -euo pipefail

cd "$(dirname "$(readlink -f "$0")")/.."
PATH=$PWD/.tools/bin:$PATH
KUBERNETES=1.34
# The machine's own kubectl may be too far from that release, so it serves only where no other can be had.
if type -P micromamba >/dev/null; then KUBECTL=.tools/bin/kubectl; else KUBECTL=kubectl; fi

# Each entry is a program and the package that has it.
CONDA=(etcd:etcd helm:kubernetes-helm weed:seaweedfs actionlint:actionlint
  "$KUBECTL:kubernetes-client=$KUBERNETES" "kube-apiserver:kubernetes-server=$KUBERNETES")
CONDA_FOR_NODES=(coredns:coredns "kubelet:kubernetes-node=$KUBERNETES" "kube-scheduler:kubernetes-server=$KUBERNETES")
DEBIAN=(openssl:openssl setpriv:util-linux ip:iproute2 iptables:iptables curl:curl chromium:chromium)
DEBIAN_FOR_NODES=(containerd:containerd runc:runc /usr/lib/cni/bridge:containernetworking-plugins
  conntrack:conntrack buildah:buildah mmdebstrap:mmdebstrap)

missing() {
  local entry
  for entry; do type -P "${entry%%:*}" >/dev/null || echo "${entry#*:}"; done | sort -u
}

cannot() {
  echo "Some tests need $1" >&2
  [[ ${CI:-} != true ]]
}

install_conda() {
  local verb=create
  (($#)) || return 0
  if ! type -P micromamba >/dev/null; then
    cannot "micromamba, to install $* from conda-forge. Install it, or put those programs on PATH."
    return
  fi
  [[ ! -d .tools/conda-meta ]] || verb=install
  echo "installing $* into .tools"
  micromamba "$verb" --yes --quiet --prefix "$PWD/.tools" --override-channels --channel conda-forge "$@" ||
    cannot "$* from conda-forge, which micromamba could not install."
}

install_debian() {
  (($#)) || return 0
  if ((EUID != 0)) || ! type -P apt-get >/dev/null; then
    cannot "these packages, which only root can install with apt-get: $*"
    return
  fi
  echo "installing $*"
  # One unreachable source does not stop the others from serving.
  apt-get update -qq || true
  DEBIAN_FRONTEND=noninteractive apt-get install -qq --yes --no-install-recommends "$@" >/dev/null ||
    cannot "$*, which apt-get could not install."
}

# Installing Debian's package would also start it as a service.
unpack_prometheus() (
  type -P prometheus >/dev/null && type -P promtool >/dev/null && return
  mkdir -p .tools/bin .tools/debian && cd .tools/debian
  ((EUID != 0)) || apt-cache show prometheus >/dev/null 2>&1 || apt-get update -qq || true
  if ! apt-get download -qq prometheus 2>/dev/null; then
    cannot "Prometheus, which apt-get could not download."
    return
  fi
  # Later releases of Debian have a package for it.
  apt-get download -qq promtool 2>/dev/null || true
  for package in ./*.deb; do dpkg --extract "$package" .; done
  mv usr/bin/prom{etheus,tool} ../bin
  cd .. && rm -r debian
)

# Only root on cgroup v1 can start nodes, so nobody else gets a container runtime installed.
if ((EUID == 0)) && [[ -w /sys/fs/cgroup/cpu/tasks ]]; then
  CONDA+=("${CONDA_FOR_NODES[@]}")
  DEBIAN+=("${DEBIAN_FOR_NODES[@]}")
  # The sandbox image holds busybox alone, so a dynamically linked one does not serve.
  if ! type -P busybox >/dev/null || ldd "$(type -P busybox)" >/dev/null 2>&1; then
    DEBIAN+=(busybox-static:busybox-static)
  fi
fi

mapfile -t packages < <(missing "${CONDA[@]}")
install_conda "${packages[@]}"
mapfile -t packages < <(missing "${DEBIAN[@]}")
install_debian "${packages[@]}"
unpack_prometheus
