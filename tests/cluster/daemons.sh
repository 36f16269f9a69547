# shellcheck shell=bash
# Starting, stopping and waiting for the cluster's processes. Part of cluster.sh.

# Start time of a live process. Stored beside its pid, so a reused pid is never signalled.
born() { sed 's/.*) //' "/proc/$1/stat" 2>/dev/null | awk '$1 != "Z" { print $20 }'; }
record() { echo "$2 $(born "$2")" >"$STATE/pids/$1"; }
alive() {
  local pid since
  [[ -f $STATE/pids/$1 ]] && read -r pid since <"$STATE/pids/$1" &&
    [[ -n $since && $(born "$pid") == "$since" ]]
}
start() { # NAME CMD...
  local name=$1; shift
  setsid "${ENTER[@]}" "$@" </dev/null >"$LOGS/$name.log" 2>&1 &
  record "$name" $!
}
signal() { alive "$1" && kill "-$2" "$(cut -d' ' -f1 "$STATE/pids/$1")" 2>/dev/null; } # NAME SIGNAL
stop() { # NAME. SIGKILL, because the state is thrown away anyway.
  signal "$1" KILL || return 0
  for _ in {1..600}; do alive "$1" || return 0; sleep 0.1; done
  die "$1 did not stop"
}
all_alive() { local f; for f in "$STATE"/pids/*; do alive "${f##*/}" || return 1; done; }
await() { # WHAT CMD...: poll until CMD succeeds, for two minutes at most
  local what=$1 deadline=$((SECONDS + 120)); shift
  until "$@" >/dev/null 2>&1; do
    all_alive || die "a daemon exited while waiting for $what; see $LOGS"
    ((SECONDS < deadline)) || die "timed out waiting for $what; see $LOGS"
    sleep 0.5
  done
  say "$what is ready"
}
