//! Which token goes where.

use std::net::TcpListener;

use mcplane_tests::Instance;
use mcplane_tests::shell::{Running, admin, agent, as_admin, piped, terminal};
use rustix::process::Signal;

#[track_caller]
fn assert_not_dialled(listener: &TcpListener) {
    listener.set_nonblocking(true).unwrap();
    assert_eq!(listener.accept().unwrap_err().kind(), std::io::ErrorKind::WouldBlock);
}

#[tokio::test]
async fn the_admin_token_is_picked_up_only_at_a_terminal() {
    let instance = Instance::start(&[]).await;
    terminal(&instance, &["token", "list"]).finish().await.ok("admin.token owner admin person");
    agent(&instance, &["token", "list"]).await.fails("needs an admin's token").says("MCPLANE_TOKEN");
    agent(&instance, &["get", "servers"]).await.ok("There are no servers.");
    agent(&instance, &["token", "list", "--token", &instance.admin.token]).await.ok("agent.token");
    terminal(&instance, &["token", "list", "--token", ""]).finish().await.fails("is empty");
}

#[tokio::test]
async fn a_local_token_goes_to_no_other_url_and_no_proxy() {
    let (instance, other) = (Instance::start(&[]).await, TcpListener::bind("127.0.0.1:0").unwrap());
    let url = format!("http://{}", other.local_addr().unwrap());
    agent(&instance, &["tools", "--url", &url]).await.fails("needs a token");
    terminal(&instance, &["tools", "--url", &url]).finish().await.fails("needs a token");
    agent(&instance, &["tools", "--url", &instance.url.replace("127.0.0.1", "localhost")]).await.ok("no tools");
    let proxy = [("http_proxy", &*url), ("HTTP_PROXY", &url), ("no_proxy", ""), ("NO_PROXY", "")];
    Running::start(piped(&instance, &["tools"]).envs(proxy)).finish().await.ok("no tools");
    assert_not_dialled(&other);
}

#[tokio::test]
async fn the_url_that_a_killed_instance_left_is_not_dialled() {
    let mut instance = Instance::start(&[]).await;
    instance.stop(Signal::KILL).await;
    // Rather than its old port, which another test may have taken by now.
    let heir = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", heir.local_addr().unwrap());
    assert!(instance.path("data/url").exists());
    std::fs::write(instance.path("data/url"), &url).unwrap();
    // As while the next instance starts, and has no port yet.
    let lock = std::fs::File::open(instance.path("data/lock")).unwrap();
    lock.lock().unwrap();
    terminal(&instance, &["tools"]).finish().await.fails("no instance is running");
    admin(&instance, &["tools"]).await.fails("no instance is running");
    agent(&instance, &["tools", "--url", &url]).await.fails("needs a token");
    assert_not_dialled(&heir);
}

#[tokio::test]
async fn help_and_errors_show_no_token() {
    let instance = Instance::start(&[]).await;
    let token = &instance.admin.token;
    admin(&instance, &["get", "--help"]).await.ok("MCPLANE_TOKEN").never_says(token);
    admin(&instance, &["token", "revoke", token]).await.fails("no such token").never_says(token);
    agent(&instance, &["tools", "--token", &format!("{token}x")]).await.fails("not known").never_says(token);
    agent(&instance, &["tools", "--token", &format!("Bearer {token}")]).await.fails("one word").never_says(token);
    let url = instance.url.replace("://", &format!("://me:{token}@"));
    admin(&instance, &["tools", "--url", &url]).await.fails("no credentials").never_says(token);
}

#[tokio::test]
async fn a_remote_instance_needs_no_data_directory() {
    let (instance, upstream) = (Instance::start(&[]).await, mcplane_tests::Upstream::start().await);
    let mut command = as_admin(&instance, &["get", "instance", "-o", "json", "--data-dir", "absent"]);
    assert_eq!(Running::start(command.env("MCPLANE_URL", &instance.url)).finish().await.json()["claimed"], false);
    admin(&instance, &["tools", "--url", &upstream.url]).await.fails("not as mcplane does");
    admin(&instance, &["tools", "--url", "localhost:7400"]).await.fails("http or https URL");
}
