# shellcheck shell=bash
# The control plane of cluster.sh. Its functions run in the cluster's folder.

new_key() {
  openssl ecparam -name prime256v1 -genkey -noout -out "$1.key"
}

issue_certificate() {
  local name=$1 subject=$2 names=$3
  new_key "$name"
  openssl req -new -key "$name.key" -subj "$subject" |
    openssl x509 -req -CA ca.crt -CAkey ca.key -CAcreateserial -days 2 -out "$name.crt" \
      -extfile <(echo "subjectAltName=$names") 2>/dev/null
}

write_credentials() {
  local address=$1 port=$2
  new_key ca
  new_key accounts
  openssl req -x509 -key ca.key -subj /CN=rljob-tests -days 2 -out ca.crt
  issue_certificate api /CN=api "IP:$address,IP:10.96.0.1,DNS:kubernetes.default.svc"
  issue_certificate admin /O=system:masters/CN=admin DNS:admin
  cat >kubeconfig <<END
apiVersion: v1
kind: Config
current-context: test
contexts: [{name: test, context: {cluster: test, user: admin}}]
clusters: [{name: test, cluster: {server: "https://$address:$port", certificate-authority: "$DIR/ca.crt"}}]
users: [{name: admin, user: {client-certificate: "$DIR/admin.crt", client-key: "$DIR/admin.key"}}]
END
  chmod 600 kubeconfig
}

# Starts etcd and the API server. The arguments are the address, the port and any further flags of the API server.
start_api_server() {
  local address=$1 port=$2
  write_credentials "$address" "$port"
  # These are Unix sockets in the cluster's folder, so etcd takes no port and no other user can reach it.
  spawn etcd etcd --data-dir etcd --unsafe-no-fsync --listen-client-urls unix://etcd:1 \
    --advertise-client-urls unix://etcd:1 --listen-peer-urls unix://etcd:2
  await etcd test -S etcd:1
  # The audit log shows what service accounts list and watch.
  echo '{"apiVersion": "audit.k8s.io/v1", "kind": "Policy",
    "rules": [{"level": "Metadata", "userGroups": ["system:serviceaccounts"], "verbs": ["list", "watch"]}]}' >audit.json
  spawn apiserver kube-apiserver --audit-policy-file=audit.json --audit-log-path=audit.jsonl \
    --etcd-servers="unix://$DIR/etcd:1" --bind-address="$address" \
    --advertise-address="$address" --secure-port="$port" --service-cluster-ip-range=10.96.0.0/16 \
    --authorization-mode=RBAC --enable-admission-plugins=OwnerReferencesPermissionEnforcement \
    --tls-cert-file=api.crt --tls-private-key-file=api.key --client-ca-file=ca.crt \
    --service-account-key-file=accounts.key --service-account-signing-key-file=accounts.key \
    --service-account-issuer=https://kubernetes.default.svc "${@:3}"
  await "the API server" kubectl get --raw /readyz
  await "the default namespace" kubectl get namespace default
}

# Starts what a cluster with nodes also needs: the controllers, the scheduler, and DNS at the given address.
start_controllers() {
  spawn controller-manager kube-controller-manager --kubeconfig kubeconfig --leader-elect=false --secure-port=0 \
    --root-ca-file=ca.crt --service-account-private-key-file=accounts.key --node-monitor-grace-period=40s \
    --horizontal-pod-autoscaler-sync-period=2s --pvclaimbinder-sync-period=1s
  spawn scheduler kube-scheduler --kubeconfig kubeconfig --leader-elect=false --secure-port=0
  cat >Corefile <<END
cluster.local:53 {
  bind $1
  errors
  kubernetes cluster.local {
    kubeconfig kubeconfig test
  }
}
END
  spawn coredns coredns -conf Corefile
}
