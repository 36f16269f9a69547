//! What Argo CD and Flux do: apply a rendering again and again, compare it with what is there, and judge health.

use std::fs;
use std::process::Command;

use mcplane_tests::{manifest, repository};
use serde_json::{Value, json};

use crate::kubectl::{Outcome, assert_refused, becomes, output};
use crate::release::{CHART, Release, from_secret, ledger, remote, resource, secret, stdio, with_crds};

/// Helm waits by the same library as Flux.
fn install_and_wait(release: &Release, server: &Value, limit: &str) -> Outcome {
    let (chart, name) = (tempfile::tempdir().unwrap(), server["metadata"]["name"].as_str().unwrap());
    fs::create_dir(chart.path().join("templates")).unwrap();
    fs::write(chart.path().join("Chart.yaml"), "{apiVersion: v2, name: server, version: 1.0.0}").unwrap();
    fs::write(chart.path().join("server.json"), server.to_string()).unwrap();
    fs::write(chart.path().join("templates/server.yaml"), r#"{{ .Files.Get "server.json" }}"#).unwrap();
    output(release.command("helm", &format!("install {name} --wait --timeout={limit}")).arg(chart.path()), "")
}

/// What Argo CD's health check says of a server.
fn health(server: &Value) -> String {
    fn lua(value: &Value) -> String {
        match value {
            Value::Object(members) => {
                format!("{{{}}}", members.iter().map(|(key, it)| format!("[{key:?}]={},", lua(it))).collect::<String>())
            }
            Value::Array(items) => format!("{{{}}}", items.iter().map(|it| lua(it) + ",").collect::<String>()),
            value => value.to_string(),
        }
    }
    let script =
        format!("obj = {}; io.write(dofile({:?}).status)", lua(server), repository("deploy/argocd-health.lua"));
    output(Command::new("lua").arg("-"), &script).unwrap()
}

/// What Flux's health check says of a server.
fn flux_health(server: &Value) -> &'static str {
    let checks: Value = serde_saphyr::from_str(include_str!("../../../deploy/flux-health.yaml")).unwrap();
    let mut context = cel::Context::default();
    for (name, value) in server.as_object().unwrap() {
        context.add_variable(name, value).unwrap();
    }
    let holds = |name: &&str| {
        let program = cel::Program::compile(checks["healthCheckExprs"][0][name].as_str().unwrap()).unwrap();
        program.execute(&context).unwrap() == cel::Value::Bool(true)
    };
    ["failed", "current"].into_iter().find(holds).unwrap_or("in progress")
}

#[test]
fn a_rendering_that_is_applied_again_changes_nothing_and_health_can_be_judged() {
    let release = Release::planned("gitops");
    let kubectl = |verb: &str, text: &str| {
        let line = format!("{verb} --server-side --force-conflicts --field-manager=gitops -f -");
        with_crds(|| output(&mut release.command("kubectl", &line), text))
    };
    let chart = release.helm(&format!("template mcplane {CHART}"));
    kubectl("apply", &chart).unwrap();
    release.await_rollouts();
    let mut server = ledger("ledger", json!({"env": [from_secret("LEDGER", "ledger", "path")]}));
    server["metadata"]["labels"] = json!({"app.kubernetes.io/instance": "tracked"});
    let instance = resource("McpInstance", "default", json!({"registries": []}));
    let declared = manifest(&[instance, secret("ledger", json!({"path": "ledger"})), server]);
    kubectl("apply", &declared).unwrap();
    release.await_ready("ledger");

    let state = || release.run("get pod,secret,mcpinstance -o jsonpath={..uid}{..generation}{..data}");
    let (before, all) = (state(), chart.clone() + &declared);
    assert_eq!(kubectl("diff", &all), Ok(String::new()));
    kubectl("apply", &all).unwrap();
    assert_eq!(state(), before);
    // Argo CD would prune what carries its label and is not in Git.
    assert_eq!(release.names("all,secret,networkpolicy -l app.kubernetes.io/instance=tracked"), [""; 0]);
    for kept in ["pvc/mcplane", "networkpolicy/mcplane-servers", "crd/mcpservers.mcplane.dev"] {
        let annotations = release.get(kept)["metadata"]["annotations"].take();
        assert_eq!(annotations["argocd.argoproj.io/sync-options"], "Prune=false,Delete=false");
        assert_eq!(annotations["kustomize.toolkit.fluxcd.io/prune"], "disabled");
    }

    install_and_wait(&release, &ledger("sound", json!({})), "2m").unwrap();
    assert_eq!(release.condition("sound", "Ready")["status"], "True");
    assert_refused(install_and_wait(&release, &remote("down"), "3s"), "InProgress");
    assert_refused(install_and_wait(&release, &stdio("invalid", json!({"command": ["x"]})), "20s"), "status: Failed");
    release.patch("mcps/ledger", json!({"spec": {"enabled": false}})).unwrap();
    for (name, expected) in [("sound", "Healthy"), ("down", "Degraded"), ("ledger", "Suspended")] {
        becomes(expected, || health(&release.get(&format!("mcps/{name}"))));
    }
    for (name, expected) in
        [("sound", "current"), ("down", "in progress"), ("ledger", "current"), ("invalid", "failed")]
    {
        assert_eq!(flux_health(&release.get(&format!("mcps/{name}"))), expected, "{name}");
    }
    let changed = release.patch("mcps/sound --dry-run=server -o json", json!({"spec": {"trust": "Trusted"}}));
    assert_eq!(flux_health(&changed.clone().unwrap().parse().unwrap()), "in progress");
    let unseen = release.send("create --dry-run=server -o json", &remote("unseen"));
    for server in [changed, unseen] {
        assert_eq!(health(&server.unwrap().parse().unwrap()), "Progressing");
    }

    // The label spares the CRDs.
    output(&mut release.command("kubectl", "delete --wait=false -l app.kubernetes.io/name=mcplane -f -"), &chart)
        .unwrap();
}
