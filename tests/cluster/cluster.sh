#!/usr/bin/env bash
# Real Kubernetes for the tests, with no Docker and no registry. docs/testing.md describes the tiers.
#
#   cluster.sh check control-plane|nodes      print why that tier cannot run here, and fail
#   cluster.sh serve control-plane DIR PORT   etcd and an API server on loopback
#   cluster.sh serve nodes DIR                a two-node cluster in namespaces of its own, with no route out
#
# `serve` fills the empty folder DIR, and prints "ready PID" once DIR/kubeconfig works from the network namespace
# of PID. It runs until its standard input closes, then removes all that it made, DIR included. So the cluster ends
# with its caller, however that ends.
set -euo pipefail

HERE=$(dirname "$(readlink -f "$0")")
PATH=$HERE/../../.tools/bin:$PATH
# shellcheck source=tests/cluster/control-plane.sh
source "$HERE/control-plane.sh"
# shellcheck source=tests/cluster/nodes.sh
source "$HERE/nodes.sh"

fail() {
  echo "$1"
  exit 1
}

require() {
  local program
  for program; do
    command -v "$program" >/dev/null || fail "$program is not installed; run scripts/cluster-tools.sh"
  done
}

check() {
  local controller
  require etcd kube-apiserver kubectl helm openssl setpriv
  [[ $1 == nodes ]] || return 0
  ((EUID == 0)) || fail "starting nodes needs root"
  for controller in "${CGROUPS[@]}"; do
    [[ -w /sys/fs/cgroup/$controller/tasks ]] || fail "starting nodes needs a writable cgroup v1 mount of $controller"
  done
  require kube-controller-manager kube-scheduler kubelet kube-proxy coredns containerd ctr runc ip iptables \
    conntrack busybox buildah mmdebstrap unshare nsenter "$CNI_PLUGINS/bridge"
  unshare --net --mount --pid --fork true 2>/dev/null || fail "this machine does not let root create namespaces"
}

# Starts a program that logs to NAME.log and dies with this shell.
spawn() {
  setpriv --pdeathsig KILL "${@:2}" </dev/null >"$1.log" 2>&1 &
}

# Repeats a command until it succeeds. Fails after 180 s, or as soon as a program that this shell spawned exits.
await() {
  local what=$1 deadline=$((SECONDS + 180)) spawned
  spawned=$(jobs -rp)
  until "${@:2}" >/dev/null 2>&1; do
    if ((SECONDS > deadline)) || [[ $(jobs -rp) != "$spawned" ]]; then
      echo "gave up waiting for $what" >&2
      return 1
    fi
    sleep 0.2
  done
}

tear_down() {
  local pid
  trap '' HUP INT TERM PIPE
  set +e
  {
    for pid in $(jobs -p); do kill -KILL "$pid"; done
    wait
  } 2>/dev/null
  remove_cgroups
  cd / && await "$DIR to be removed" rm -rf "$DIR"
}

serve() {
  local network=$$
  DIR=$(readlink -f "$2")
  [[ -d $DIR && -z $(ls -A "$DIR") ]] || fail "$2 must be an empty folder"
  export DIR KUBECONFIG=$DIR/kubeconfig KUBECACHEDIR=$DIR/cache NO_PROXY='*' no_proxy='*'
  trap tear_down EXIT
  trap 'exit 1' HUP INT TERM PIPE
  trap 'tail -n 12 "$DIR"/*.log "$DIR"/node*/*.log >&2 2>/dev/null' ERR
  set -E
  cd "$DIR"
  if [[ $1 == nodes ]]; then
    # The kernel kills every process of a PID namespace when its first process exits, which frees its mounts and links.
    spawn cluster unshare --net --mount --pid --fork --kill-child --mount-proc "$HERE/cluster.sh" _run-cluster
    network=$!
    await "the nodes" test -e ready
  else
    start_api_server 127.0.0.1 "$3" --endpoint-reconciler-type=none --disable-admission-plugins=ServiceAccount
  fi
  echo "ready $network"
  while read -r _; do :; done
}

case ${1:-} in
  check) check "$2" ;;
  serve) serve "${@:2}" ;;
  _run-cluster) run_cluster ;;
  _enter-node) enter_node "$2" ;;
  _run-node) run_node "$2" ;;
  *)
    sed -n '2,10s/^# \?//p' "$0" >&2
    exit 2
    ;;
esac
