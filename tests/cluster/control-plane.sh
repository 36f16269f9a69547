# shellcheck shell=bash
# Certificates, etcd, the API server and the controllers. Part of cluster.sh.

ETCD=http://127.0.0.1:2379

new_key() { openssl ecparam -name prime256v1 -genkey -noout -out "$PKI/$1.key"; }
issue() { # NAME SUBJECT [SANS]: a client and server certificate signed by the cluster's CA
  new_key "$1"
  openssl req -x509 -key "$PKI/$1.key" -subj "$2" -days 30 -out "$PKI/$1.crt" \
    -CA "$PKI/ca.crt" -CAkey "$PKI/ca.key" -addext basicConstraints=critical,CA:FALSE \
    -addext extendedKeyUsage=serverAuth,clientAuth ${3:+-addext "subjectAltName=$3"}
}
identity() { # NAME SUBJECT [SANS]: a certificate, and $STATE/NAME.conf that uses it
  issue "$@"
  cat >"$STATE/$1.conf" <<EOF
apiVersion: v1
kind: Config
current-context: test
contexts: [{name: test, context: {cluster: test, user: test}}]
clusters: [{name: test, cluster: {server: "https://127.0.0.1:$API_PORT", certificate-authority: $PKI/ca.crt}}]
users: [{name: test, user: {client-certificate: $PKI/$1.crt, client-key: $PKI/$1.key}}]
EOF
}

start_api_server() {
  start apiserver kube-apiserver --bind-address 0.0.0.0 --advertise-address "$NODE_IP" \
    --secure-port "$API_PORT" --etcd-servers "$ETCD" \
    --tls-cert-file "$PKI/apiserver.crt" --tls-private-key-file "$PKI/apiserver.key" \
    --client-ca-file "$PKI/ca.crt" --authorization-mode Node,RBAC --allow-privileged \
    --enable-admission-plugins NodeRestriction,OwnerReferencesPermissionEnforcement \
    --service-cluster-ip-range "$SVC_CIDR" \
    --service-account-issuer https://kubernetes.default.svc.cluster.local \
    --service-account-key-file "$PKI/sa.key" --service-account-signing-key-file "$PKI/sa.key" \
    --kubelet-client-certificate "$PKI/admin.crt" --kubelet-client-key "$PKI/admin.key" \
    --kubelet-certificate-authority "$PKI/ca.crt" --kubelet-preferred-address-types InternalIP
  await "API server" k get --raw /readyz
}

start_control_plane() {
  new_key ca
  openssl req -x509 -key "$PKI/ca.key" -subj /CN=test-ca -days 30 -out "$PKI/ca.crt" \
    -addext keyUsage=critical,keyCertSign,digitalSignature
  openssl genrsa -out "$PKI/sa.key" 2048 2>/dev/null # RS256 tokens, as on most real clusters
  issue apiserver /CN=kube-apiserver \
    "IP:127.0.0.1,IP:$NODE_IP,IP:$API_SVC_IP,DNS:kubernetes.default.svc,DNS:kubernetes.default.svc.cluster.local"
  identity admin /O=system:masters/CN=admin
  identity controller-manager /CN=system:kube-controller-manager

  local peer=http://127.0.0.1:2380
  start etcd etcd --data-dir "$STATE/etcd" --unsafe-no-fsync \
    --listen-client-urls "$ETCD" --advertise-client-urls "$ETCD" --listen-peer-urls "$peer" \
    --initial-advertise-peer-urls "$peer" --initial-cluster "default=$peer"

  start_api_server

  start controller-manager kube-controller-manager --kubeconfig "$STATE/controller-manager.conf" \
    --secure-port 0 --leader-elect=false --use-service-account-credentials \
    --root-ca-file "$PKI/ca.crt" --service-account-private-key-file "$PKI/sa.key" \
    --flex-volume-plugin-dir "$STATE/flex"
}
