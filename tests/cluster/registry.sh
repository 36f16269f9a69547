# shellcheck shell=bash
# A real registry beside the node, with one private image that has an entrypoint of its own. Part of cluster.sh.

# Unpacked and not installed, since the package would start a service on this machine.
fetch_registry() {
  [[ ! -x $TOOLS/bin/docker-registry ]] || return 0
  update_apt
  (cd "$STATE" && apt-get download docker-registry >>"$LOGS/apt.log" 2>&1) || die "apt failed; see $LOGS/apt.log"
  dpkg-deb --extract "$STATE"/docker-registry_*.deb "$STATE/registry-package"
  install "$STATE/registry-package/usr/bin/docker-registry" "$TOOLS/bin/"
}

start_registry() {
  local root=$STATE/rootfs/greeter container
  fetch_registry
  # The password is "secret".
  # shellcheck disable=SC2016
  echo 'tester:$2a$04$mcplanetestsaltmcplaneDliptxg/kwBkm2tC/nmBQAEZVZjHGxS' >"$STATE/htpasswd"
  cat >"$STATE/registry.yaml" <<END
version: 0.1
storage: {inmemory: {}}
auth: {htpasswd: {realm: tests, path: "$STATE/htpasswd"}}
http: {addr: "$REGISTRY"}
END
  start registry docker-registry serve "$STATE/registry.yaml"
  install -D /bin/busybox "$root/busybox"
  install -D "$HERE/../fixtures/greeter.sh" "$root/app/greeter.sh"
  container=$(builder from scratch)
  builder copy --quiet "$container" "$root" / >/dev/null
  builder config --workingdir /app --entrypoint '["/busybox", "sh", "greeter.sh"]' --cmd hello "$container"
  builder commit --quiet --rm "$container" greeter >/dev/null
  await registry push_greeter
}

push_greeter() {
  local store=(--root "$STATE/buildah" --runroot "$STATE/buildah-run" --storage-driver vfs)
  "${ENTER[@]}" buildah "${store[@]}" push --tls-verify=false --creds tester:secret greeter "docker://$REGISTRY/team/greeter:1"
}
