//! What the chart renders, and what it refuses to.

use crate::kubectl::{Namespace, assert_refused, output};

#[test]
fn the_chart_renders_the_same_each_time_and_refuses_what_cannot_work() {
    let namespace = Namespace::create("chart");
    let render = |options: &str| {
        output(&mut namespace.command("helm", &format!("template mcplane charts/mcplane {options}")), "")
    };
    assert_refused(render("--set gateway.replicas=2"), "need PostgreSQL");
    assert_refused(render("--set ingress.enabled=true"), "need gateway.publicUrl");
    assert_refused(render("--set gateway.replica=2"), "replica");
    assert_refused(render("--set servers.resources.limits.memory=1GB"), "memory");
    let binding =
        "--set people.bindings[0].namespace=other,people.bindings[0].role=edit,people.bindings[0].users={ann}";
    assert_refused(render(binding), "not in watchNamespaces");
    assert!(!render("").unwrap().contains("aggregate-to"));
    assert_eq!(render("--set people.aggregate=true").unwrap().matches("aggregate-to").count(), 2);
    let placed = render("--set operator.podLabels.team=tools,gateway.priorityClassName=high,gateway.drainSeconds=0");
    for words in ["team: tools", "priorityClassName: \"high\"", "\"drainSeconds\": 0", "\"caBundle\": \"\""] {
        assert!(placed.as_ref().unwrap().contains(words), "{words}");
    }
    for (options, user) in [
        ("", Some("65532")),
        ("--set podUser=1000660000", Some("1000660000")),
        ("--set podUser=platform", None),
        ("--api-versions security.openshift.io/v1", None),
    ] {
        let rendered = render(options).unwrap();
        for (field, count) in [("runAsUser", 3), ("runAsGroup", 3), ("fsGroup", 3), ("\"user\"", 1)] {
            let lines = rendered.lines().map(|line| line.trim().trim_end_matches(','));
            let ids = Vec::from_iter(lines.filter_map(|line| line.strip_prefix(field)?.strip_prefix(": ")));
            assert_eq!(ids, user.map_or(Vec::new(), |user| vec![user; count]), "{field} with {options}");
        }
    }
    assert_refused(render("--set podUser=0"), "podUser");

    // This is what `helm upgrade --reuse-values` leaves of a release of 0.1.0.
    let reused = "--set people=null,podUser=null,database.copyFromSqlite=null,networkPolicy=null,proxy=null \
        --set servers.storage=null,servers.egress.privateRanges=null,servers.egress.mirrors=null";
    assert_eq!(render(&format!("{reused},servers.egress.enabled=null")).unwrap(), render("").unwrap());
    let off = "--set servers.egress.enabled=false";
    assert_eq!(render(&format!("{reused} {off}")).unwrap(), render(off).unwrap());

    let known = "--set gateway.replicas=2,database.secretName=database,gateway.publicUrl=https://mcp.example.com:8443 \
        --set ingress.enabled=true,ingress.tlsSecret=tls,monitoring.dashboard=true,crds.install=false";
    let rendered = render(known).unwrap();
    assert!(rendered.contains("host: \"mcp.example.com\"") && !rendered.contains("PersistentVolumeClaim"));
    let accepted = output(&mut namespace.command("kubectl", "apply --dry-run=server -o name -f -"), &rendered).unwrap();
    for name in
        ["ingress.networking.k8s.io/mcplane", "poddisruptionbudget.policy/mcplane", "configmap/mcplane-dashboard"]
    {
        assert!(accepted.lines().any(|line| line == name), "{accepted}");
    }

    // The cluster has no CRDs for these.
    let all = format!(
        "{known} --set httpRoute.enabled=true,httpRoute.parentRefs[0].name=public \
         --set monitoring.serviceMonitor=true,monitoring.alerts=true"
    );
    let rendered = render(&all).unwrap();
    assert_eq!(render(&all).unwrap(), rendered);
    for words in ["kind: HTTPRoute", "kind: ServiceMonitor", "alert: McplaneDown", "alert: McplaneStaleCRDs"] {
        assert!(rendered.contains(words), "{words}");
    }
    let nested = render(&format!("{all} --set gateway.publicUrl=https://example.com/tools/mcplane")).unwrap();
    for start in ["", "/.well-known/oauth-authorization-server", "/.well-known/oauth-protected-resource"] {
        assert_eq!(nested.matches(&format!(": {start}/tools/mcplane")).count(), 2, "{nested}");
    }
    let parent = r#"{"group":"gateway.networking.k8s.io","kind":"Gateway","name":"public"}"#;
    assert!(rendered.contains(parent), "{rendered}");
}
