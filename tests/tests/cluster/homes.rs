//! The claim that keeps a package and what its server stores.

use std::time::{Duration, Instant};

use serde_json::{Value, json};

use crate::gateway::Gateway;
use crate::kubectl::becomes;
use crate::release::{MEMORY_UNDER_NPX, Release, claim, ledger, memory, npm, stdio};

/// `tests/cluster/images.sh` puts it into the image.
const EARLIER_VERSION: &str = "2026.7.4";

/// Allows the consent and the review that the call may need.
fn call(gateway: &Gateway, tool: &str, arguments: Value) -> String {
    for _ in 0..3 {
        let (status, reply) = gateway.call_as(&gateway.agent, tool, arguments.clone());
        if status != 403 {
            assert_eq!((status, &reply["isError"]), (200, &json!(false)), "{reply}");
            return reply["result"].to_string();
        }
        gateway.allow(&reply);
    }
    panic!("{tool} is still refused");
}

fn remember(gateway: &Gateway, server: &str) {
    let entities = json!({"entities": [{"name": "Ada", "entityType": "person", "observations": []}]});
    call(gateway, &format!("{server}__create_entities"), entities);
}

fn remembers(gateway: &Gateway, server: &str) -> bool {
    call(gateway, &format!("{server}__read_graph"), json!({})).contains("Ada")
}

/// Returns when a new pod is all that the server has, and it is ready.
pub fn replace_pod(release: &Release, server: &str, cause: impl FnOnce()) {
    let pods = || release.names(&format!("pod -l mcplane.dev/server={server}"));
    let old = pods();
    cause();
    becomes(true, || matches!(&pods()[..], [pod] if !old.contains(pod)));
    release.run(&format!("rollout status deployment/mcp-{server} --timeout=2m"));
    release.await_ready(server);
}

#[test]
fn a_package_is_installed_once_and_what_its_server_stores_lasts_until_its_claim_is_deleted() {
    let release = Release::install_with("homes", "--set servers.allowed.claims={own}");
    let mut earlier = memory("memory");
    earlier["spec"]["stdio"]["npm"]["version"] = EARLIER_VERSION.into();
    release.apply(&earlier);
    // This is how 0.1.0 ran a package whose home was to last.
    let pod = json!({"volumes": [{"path": "/home/mcp", "claimName": "own"}]});
    release.apply(&claim("own"));
    release.apply(&stdio("upgraded", json!({"command": MEMORY_UNDER_NPX, "pod": pod})));
    let gateway = Gateway::of(&release);
    for server in ["memory", "upgraded"] {
        release.await_ready(server);
        remember(&gateway, server);
    }
    let has_installed = || release.run("logs deploy/mcp-memory -c server").contains("Installing");
    assert!(has_installed());
    let claims = || release.run("get pvc -l mcplane.dev/server -o jsonpath={.items[*].metadata.uid}");
    let first_claim = claims();

    replace_pod(&release, "upgraded", || release.apply(&stdio("upgraded", json!({"npm": npm("memory"), "pod": pod}))));
    assert!(remembers(&gateway, "upgraded"));
    assert_eq!(claims(), first_claim);
    assert_eq!(release.names("pvc -l mcplane.dev/server=memory").len(), 1);

    replace_pod(&release, "memory", || release.apply(&memory("memory")));
    assert!(remembers(&gateway, "memory") && has_installed());

    replace_pod(&release, "memory", || {
        release.patch("mcps/memory", json!({"spec": {"enabled": false}})).unwrap();
        becomes([""; 0], || release.owned_by("memory"));
        release.patch("mcps/memory", json!({"spec": {"enabled": true}})).unwrap();
    });
    assert!(remembers(&gateway, "memory") && !has_installed());
    assert_eq!(claims(), first_claim);

    replace_pod(&release, "memory", || {
        release.run("delete mcps/memory");
        becomes([""; 0], || release.owned_by("memory"));
        release.apply(&memory("memory"));
    });
    assert!(remembers(&gateway, "memory"));
    assert_eq!(claims(), first_claim);

    replace_pod(&release, "memory", || {
        release.run("delete mcps/memory");
        release.run("delete pvc -l mcplane.dev/server=memory --timeout=2m");
        release.apply(&memory("memory"));
    });
    assert!(!remembers(&gateway, "memory"));
    assert_ne!(claims(), first_claim);
}

#[test]
fn with_no_default_class_in_the_throwaway_cluster_a_package_runs_with_no_claim() {
    let release = Release::install_alone("classless");
    let annotate = "annotate --overwrite storageclass/local storageclass.kubernetes.io/is-default-class";
    release.run(&format!("{annotate}=false"));
    let outcome = release.send("apply", &memory("memory"));
    let outcome = outcome.and_then(|_| release.attempt("wait --for=condition=Ready mcps/memory --timeout=2m"));
    let claims = release.attempt("get pvc -l mcplane.dev/server -o name");
    release.run(&format!("{annotate}=true"));
    outcome.unwrap();
    assert_eq!(claims.unwrap(), "");
}

#[test]
#[ignore = "a measurement, which takes some minutes"]
fn wake_times() {
    let release = Release::install_alone("wake");
    let empty_home = json!({"volumes": [{"path": "/home/mcp"}]});
    let servers = [
        (ledger("bare", json!({})), "bare__note"),
        (memory("kept"), "kept__read_graph"),
        (stdio("confined", json!({"npm": npm("memory"), "sandbox": {"network": "None"}})), "confined__read_graph"),
        (stdio("empty", json!({"npm": npm("memory"), "pod": empty_home})), "empty__read_graph"),
    ];
    let gateway = Gateway::of(&release);
    for (mut server, tool) in servers.clone() {
        server["spec"]["timeouts"] = json!({"idle": "1s"});
        release.apply(&server);
        release.await_reason(server["metadata"]["name"].as_str().unwrap(), "Sleeping");
        gateway.consent(&gateway.agent, tool, json!({}));
    }
    let mut times = servers.each_ref().map(|_| Vec::<Duration>::new());
    for _ in 0..7 {
        becomes([""; 0], || release.names("pod -l mcplane.dev/server"));
        for ((_, tool), times) in servers.iter().zip(&mut times) {
            let start = Instant::now();
            gateway.call(tool, json!({}));
            times.push(start.elapsed());
        }
    }
    for ((_, tool), mut times) in servers.into_iter().zip(times) {
        times.sort();
        println!("{tool}: median {:.1?} of {times:.1?}", times[times.len() / 2]);
    }
}
