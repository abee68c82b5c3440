# shellcheck shell=bash
# The nodes of cluster.sh. Each has its own namespaces, containerd, kubelet and kube-proxy, and a link to a bridge
# beside the API server. Node N is 10.200.0.1N, and its pods are in 10.244.N.0/24.

NODES=(1 2)
CONTROL_PLANE_IP=10.200.0.1
CGROUPS=(cpu cpuacct cpuset memory devices freezer blkio pids systemd)
CNI_PLUGINS=/usr/lib/cni

# Writes a docker-archive of the sandbox image, since the cluster cannot pull one.
write_pause_image() {
  local layer
  mkdir -p pause/root
  cp "$(command -v busybox)" pause/root/busybox
  tar -C pause/root -cf pause/layer.tar busybox
  layer=$(sha256sum pause/layer.tar)
  cat >pause/config.json <<END
{"os": "linux", "architecture": "$(dpkg --print-architecture)",
 "config": {"Entrypoint": ["/busybox", "sh", "-c", "trap exit TERM INT; /busybox sleep 9999999 & wait"]},
 "rootfs": {"type": "layers", "diff_ids": ["sha256:${layer%% *}"]}}
END
  echo '[{"Config": "config.json", "RepoTags": ["localhost/pause:1"], "Layers": ["layer.tar"]}]' >pause/manifest.json
  tar -C pause -cf pause.tar manifest.json config.json layer.tar
}

write_node_config() {
  local n=$1
  mkdir -p "node$n"/{cni,lib,log}
  cat >"node$n/cni/10-pods.conflist" <<END
{"cniVersion": "0.4.0", "name": "pods", "plugins": [{"type": "bridge", "bridge": "cni0",
  "isDefaultGateway": true, "hairpinMode": true, "ipam": {"type": "host-local", "subnet": "10.244.$n.0/24"}}]}
END
  # Root in a sandbox may lack CAP_SYS_RESOURCE, so nothing here lowers an OOM score.
  cat >"node$n/containerd.toml" <<END
version = 2
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "localhost/pause:1"
restrict_oom_score_adj = true
disable_hugetlb_controller = true
disable_apparmor = true
cni = { bin_dir = "$CNI_PLUGINS", conf_dir = "$DIR/node$n/cni" }
[plugins."io.containerd.internal.v1.opt"]
path = "/var/lib/containerd/opt"
[grpc]
address = "$DIR/node$n/containerd.sock"
END
  cat >"node$n/kubelet.yaml" <<END
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
cgroupDriver: cgroupfs
oomScoreAdj: 0
failSwapOn: false
clusterDNS: [$CONTROL_PLANE_IP]
clusterDomain: cluster.local
resolvConf: ""
containerRuntimeEndpoint: unix://$DIR/node$n/containerd.sock
volumePluginDir: /var/lib/kubelet/volume-plugins
imageGCHighThresholdPercent: 100
evictionHard: {nodefs.available: 0%, imagefs.available: 0%}
authentication: {x509: {clientCAFile: $DIR/ca.crt}}
END
}

link_node() {
  local n=$1 peer
  ip netns add "node$n"
  ip link add "node$n" type veth peer name eth0 netns "node$n"
  ip link set "node$n" master br0 up
  ip route add "10.244.$n.0/24" via "10.200.0.1$n"
  ip -n "node$n" link set lo up
  ip -n "node$n" addr add "10.200.0.1$n/24" dev eth0
  ip -n "node$n" link set eth0 up
  ip -n "node$n" route add default via $CONTROL_PLANE_IP
  for peer in "${NODES[@]}"; do
    ((peer == n)) || ip -n "node$n" route add "10.244.$peer.0/24" via "10.200.0.1$peer"
  done
}

# Runs the cluster, as the first process of its network, mount and PID namespaces.
run_cluster() {
  local n
  mount -t tmpfs none /run
  ip link set lo up
  ip link add br0 type bridge
  ip addr add $CONTROL_PLANE_IP/24 dev br0
  ip link set br0 up
  echo 1 >/proc/sys/net/ipv4/ip_forward
  start_api_server $CONTROL_PLANE_IP 6443 --kubelet-client-certificate=admin.crt --kubelet-client-key=admin.key \
    --kubelet-preferred-address-types=InternalIP
  start_controllers $CONTROL_PLANE_IP
  write_pause_image
  for n in "${NODES[@]}"; do
    write_node_config "$n"
    link_node "$n"
    spawn "node$n" "$HERE/cluster.sh" _enter-node "$n"
  done
  for n in "${NODES[@]}"; do
    await "node$n" kubectl wait --for=condition=Ready "node/node$n" --timeout=5s
  done
  await "the controllers" kubectl get serviceaccount default
  touch ready
  wait
}

# A node's cgroups nest under the caller's own, so the caller's limits still cover every pod.
enter_node() {
  local controller group
  for controller in "${CGROUPS[@]}"; do
    group=$(grep -E "[:,](name=)?${controller}[:,]" /proc/self/cgroup | cut -d: -f3)
    group=/sys/fs/cgroup/$controller$group/${DIR##*/}-node$1
    echo "$group" >>cgroups
    mkdir "$group"
    if [[ $controller == cpuset ]]; then
      cat "$group/../cpuset.cpus" >"$group/cpuset.cpus"
      cat "$group/../cpuset.mems" >"$group/cpuset.mems"
    fi
    echo $$ >"$group/cgroup.procs"
  done
  exec ip netns exec "node$1" unshare --mount --uts --cgroup --pid --fork --kill-child --mount-proc \
    --propagation private "$HERE/cluster.sh" _run-node "$1"
}

remove_cgroups() {
  local group
  [[ -f $DIR/cgroups ]] || return 0
  while read -r group; do
    [[ ! -d $group ]] || await "$group to empty" find "$group" -depth -type d -delete
  done <"$DIR/cgroups"
}

run_node() {
  local n=$1 controller setting
  cd "node$n" || exit
  echo "node$n" >/proc/sys/kernel/hostname
  echo 1 >/proc/sys/net/ipv4/ip_forward
  mount -t tmpfs none /run
  mount --bind lib /var/lib
  mount --bind log /var/log
  mount -t tmpfs none /sys/fs/cgroup
  for controller in "${CGROUPS[@]}"; do
    mkdir "/sys/fs/cgroup/$controller"
    mount -t cgroup -o "${controller/systemd/none,name=systemd}" none "/sys/fs/cgroup/$controller"
  done
  # The kubelet overwrites these host-wide settings unless they have the values that it wants, so they are masked.
  for setting in vm/overcommit_memory=1 vm/panic_on_oom=0 kernel/panic=10 kernel/panic_on_oops=1 \
    kernel/keys/root_maxkeys=1000000 kernel/keys/root_maxbytes=25000000; do
    echo "${setting#*=}" >"/run/${setting##*/}"
    mount --bind "/run/${setting##*/}" "/proc/sys/${setting%=*}"
  done
  mount --make-rshared /
  spawn containerd containerd --config containerd.toml
  await containerd ctr -a containerd.sock -n k8s.io images import "$DIR/pause.tar"
  # Zeros keep kube-proxy from changing the host's conntrack settings.
  spawn kube-proxy kube-proxy --kubeconfig "$KUBECONFIG" --cluster-cidr=10.244.0.0/16 --oom-score-adj=0 \
    --conntrack-max-per-core=0 --conntrack-tcp-timeout-established=0 --conntrack-tcp-timeout-close-wait=0
  spawn kubelet kubelet --config kubelet.yaml --kubeconfig "$KUBECONFIG" --node-ip "10.200.0.1$n"
  if type -P kube-router >/dev/null; then
    await "node$n to register" kubectl get node "node$n"
    spawn kube-router kube-router --kubeconfig "$KUBECONFIG" --run-router=false --run-service-proxy=false
  fi
  wait
}
