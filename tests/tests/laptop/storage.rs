//! A store that is full, locked, lost, or not this release's or this key's to open.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};

use mcplane_tests::{Instance, standing_grant};
use rustix::process::{Resource, Rlimit, Signal, getrlimit, prlimit};
use serde_json::json;

use crate::scene::*;

/// While the fault lasts, what needs the store is refused. Afterwards it works, and nothing from before is lost.
async fn refuses_and_heals<T>(cause: impl AsyncFnOnce(&Instance) -> T, cure: impl AsyncFnOnce(&Instance, T)) {
    let mut scene = Scene::with(&[standing_grant(&["web"])]).await;
    read(&scene.instance.agent.in_conversation("before"), "web").await.ok();
    // Reading the trail writes what waits for it.
    items(&scene.instance.admin, "/v1/audit").await;

    let fault = cause(&scene.instance).await;
    let Instance { admin, agent, .. } = &scene.instance;
    let during = agent.in_conversation("during");
    let (call, change) = tokio::join!(read(&during, "web"), admin.post("/v1/tokens", json!({})));
    call.refused(503, "unavailable");
    change.refused(503, "unavailable");
    assert_eq!(scene.web.calls().len(), 1);

    cure(&scene.instance, fault).await;
    until("calls are allowed again", async || read(&during, "web").await.status == 200).await;
    until("the refusal is in the trail", async || {
        column(admin, "/v1/audit?conversation=during", "reason").await.contains(&"unavailable".into())
    })
    .await;
    scene.instance.restart(Signal::KILL).await;
    for id in ["before", "during"] {
        assert_eq!(scene.instance.agent.get(&format!("/v1/conversations/{id}")).await.ok()["tainted"], true);
    }
}

#[tokio::test]
async fn a_disk_that_takes_neither_records_nor_log_lines_gives_refusals_and_heals() {
    let limit_to = |instance: &Instance, current| {
        prlimit(Some(instance.pid()), Resource::Fsize, Rlimit { current, ..getrlimit(Resource::Fsize) }).unwrap()
    };
    let cure = async |instance: &Instance, usual: Rlimit| {
        limit_to(instance, usual.current);
    };
    refuses_and_heals(async |instance| limit_to(instance, Some(0)), cure).await;
}

#[tokio::test]
async fn a_locked_database_gives_refusals_and_heals() {
    refuses_and_heals(lock_database, async |_, mut holder| assert!(holder.wait().await.unwrap().success())).await;
}

#[tokio::test]
async fn a_lost_database_gives_refusals_and_heals_when_it_is_back() {
    let rename = |instance: &Instance, from, to| fs::rename(instance.path(from), instance.path(to)).unwrap();
    let cure = async |instance: &Instance, ()| rename(instance, "away", "data/mcplane.db");
    refuses_and_heals(async |instance| rename(instance, "data/mcplane.db", "away"), cure).await;
}

#[tokio::test]
async fn a_start_on_the_wrong_key_or_a_newer_missing_or_damaged_store_says_so_and_changes_nothing() {
    let mut scene = Scene::start().await;
    scene.tainted("kept").await;
    scene.instance.stop(Signal::TERM).await;
    let instance = &scene.instance;
    let files = || -> BTreeMap<_, _> {
        let paths = fs::read_dir(instance.path("data")).unwrap().map(|entry| entry.unwrap().path());
        // SQLite's own two hold nothing once it has closed the database in good order.
        let paths = paths.filter(|path| !path.ends_with("mcplane.db-shm") && path.metadata().unwrap().len() > 0);
        paths.map(|path| (path.clone(), fs::read(path).unwrap())).collect()
    };
    let is_refused = async |cause: &str| {
        let (before, said) = (files(), instance.failed_start().await);
        assert!(said.contains(cause), "{said}");
        assert!(files() == before, "a file changed, though {cause}");
    };
    for (name, other, cause) in [
        ("data/master.key", Some("k".repeat(64)), "written with another key"),
        ("data/master.key", Some(String::new()), "master.key must hold"),
        ("data/master.key", None, "master.key is missing"),
        ("data/mcplane.db", None, "mcplane.db is missing"),
        ("data/mcplane.db", Some("x".repeat(4096)), "the file is damaged"),
    ] {
        fs::rename(instance.path(name), instance.path("aside")).unwrap();
        other.into_iter().for_each(|text| fs::write(instance.path(name), text).unwrap());
        is_refused(cause).await;
        fs::rename(instance.path("aside"), instance.path(name)).unwrap();
    }
    let whole = fs::read(instance.path("data/mcplane.db")).unwrap();
    fs::write(instance.path("data/mcplane.db"), &whole[..20_000]).unwrap();
    is_refused("the file is damaged").await;
    fs::write(instance.path("data/mcplane.db"), whole).unwrap();
    execute(instance, mcplane_tests::LATER_MIGRATION);
    is_refused("a newer release of mcplane").await;
    execute(instance, "DELETE FROM _sqlx_migrations WHERE version = 9999");

    scene.instance.restart(Signal::TERM).await;
    write(&scene.instance.agent.in_conversation("kept"), "notes", "a").await.asks(REVIEW);
}

#[tokio::test]
async fn a_start_makes_a_copied_directory_private_and_leaves_what_is_not_its_own() {
    let mut instance = Instance::start(&[]).await;
    let (data, mounted) = (instance.path("data"), instance.path("mounted"));
    let mode = |name: &str| data.join(name).metadata().unwrap().permissions().mode() & 0o777;
    let set_mode = |name: &str, mode| fs::set_permissions(data.join(name), PermissionsExt::from_mode(mode)).unwrap();
    let files = ["master.key", "admin.token", "agent.token", "mcplane.db", "clients/one", "starting"];
    instance.stop(Signal::TERM).await;
    fs::create_dir(data.join("clients")).unwrap();
    fs::write(data.join("clients/one"), "").unwrap();
    // `connect` leaves this behind when it starts the instance.
    fs::write(data.join("starting"), "").unwrap();
    files.iter().for_each(|name| set_mode(name, 0o644));
    set_mode("", 0o755);
    instance.restart(Signal::TERM).await;
    assert_eq!((files.map(mode), ["", "clients"].map(mode)), ([0o600; 6], [0o700; 2]));
    assert!(instance.log().contains("master.key was open to other users"));

    instance.stop(Signal::TERM).await;
    fs::rename(data.join("master.key"), &mounted).unwrap();
    symlink(mounted, data.join("master.key")).unwrap();
    fs::write(data.join("notes"), "").unwrap();
    ["master.key", "notes", "admin.token"].iter().for_each(|name| set_mode(name, 0o644));
    set_mode("", 0o755);
    instance.restart(Signal::TERM).await;
    assert_eq!(["", "master.key", "notes", "admin.token"].map(mode), [0o755, 0o644, 0o644, 0o600]);
    assert!(instance.log().contains("master.key is open to other users"));
}
