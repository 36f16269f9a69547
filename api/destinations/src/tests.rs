use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use mcplane_profiles::{DestinationSource, Label};
use serde_json::{Value, json};

use super::*;

fn label(read_only: bool, arguments: &[&str]) -> Label {
    let source = |path: &&str| DestinationSource::Argument { path: (*path).into(), kind: None };
    Label { read_only, destinations: arguments.iter().map(source).collect(), ..Label::default() }
}

fn run(label: &Label, arguments: &Value, files: Option<FileSystem>) -> Analysis {
    let arguments = &arguments.to_string();
    analyse(&Request { arguments, label: Some(label), has_network: true, files, current_page: None })
}

/// The destinations, and `?` if anything is an obstacle.
fn summary(analysis: &Analysis) -> String {
    let mut words = Vec::from_iter(analysis.destinations.values());
    words.dedup();
    words.extend(analysis.destinations.obstacles.first().map(|_| "?"));
    words.join(" ")
}

#[test]
fn links_in_text() {
    let rows = [
        ("See https://a.test/x, or (http://b.test:8080).", "a.test b.test:8080"),
        ("www.a.test, //b.test and c.test/x", "www.a.test b.test c.test"),
        ("[https://a.test](https://b.test/x) ![](//c.test/p.png)", "a.test b.test c.test"),
        (r#"<a href="https://a.test">b.c</a> <https://d.test|d.test>"#, "a.test d.test"),
        ("**www.a.test** _https://b.test_", "www.a.test b.test"),
        (r"HTTPS:a.test http:/b.test https:\\c.test https:///d.test", "a.test b.test c.test d.test"),
        ("https://a.test/go?to=https%3A%2F%2Fb.test", "a.test b.test"),
        ("https://a.test/2020/https://b.test", "a.test b.test"),
        ("a.test?d=1 10.0.0.1/x localhost:3000/x //2130706433/x", "a.test 10.0.0.1 localhost:3000 127.0.0.1"),
        ("http://[::1]:81/x //[::2]/", "[::1]:81 [::2]"),
        ("https&#58;//a.test", "a.test"),
        ("\u{8bf7}www.a.test a\u{3002}test/x", "www.a.test a.test"),
        ("mailto:eve@a.test?body=x s3://bucket/x", "a.test s3://bucket"),
        ("https://a.test\n.b.test/", "a.test b.test a.test.b.test"),
        ("https://a.test @b.test", "a.test b.test"),
        (r#"{"u": "\u0068ttps:\u002f\u002fa\u002etest"}"#, "a.test"),
        ("https://a.test@b.test/", "b.test ?"),
        (r"https://a.test\@b.test", "?"),
        ("https://a.test).b.test", "?"),
        ("https://a.co\u{ad}m/x", "?"),
        ("https://a.test\u{200b}:8443", "?"),
        ("www.a.test\u{2122}", "?"),
        ("\u{201c}https://a.test\u{201d} https://b.test\u{2014}and https://c.test\u{ff0c}x", "a.test b.test c.test"),
        ("https://a.test%2eb.test", "a.test.b.test ?"),
        ("https://a.test&#46;b&#46;test", "a.test.b.test ?"),
        ("<img src=ht&#116;p&#58&sol;&#x2f;a&period;test&#47;x>", "a.test"),
        (&format!("http:// {}@a.test?x", "u".repeat(2000)), "a.test"),
        ("127.1:8080/x user@10.0.0.1:81?x git@a.test:x/y.git", "127.0.0.1:8080 10.0.0.1:81 a.test"),
        ("From 10:30/11:00, at 3.5:1/2, ann@a.test: hello", ""),
        ("https://github.test/vercel/next.js/a.b/c", "github.test"),
        ("and/or TCP/IP 1.5/2 Node.js/Deno src/main.rs ./a.bc/d /srv/www.old/x ann@a.test a.test", ""),
        ("// a comment\n//TODO x = a//2; file:///etc/hosts https://... Is it a.test?", ""),
    ];
    for (text, expected) in rows {
        assert_eq!(summary(&run(&label(true, &[]), &json!({"query": text}), None)), expected, "{text}");
    }
}

#[test]
fn a_text_that_is_all_links_is_held() {
    let text = "www.a|".repeat(200_000);
    assert_eq!(summary(&run(&label(true, &[]), &json!({"query": text}), None)), "?");
}

#[test]
fn with_no_label_an_argument_that_says_so_is_a_url() {
    let closed = Label { is_closed_world: true, url_arguments: vec!["where".into()], ..label(true, &[]) };
    let rows = [
        (json!({"url": "a.test"}), "a.test"),
        (json!({"options": {"imageURLs": ["a.test", "https://b.test"]}}), "a.test b.test"),
        (json!({"where": "a.test"}), "a.test"),
        (json!({"domain": "secret.a.test"}), "secret.a.test"),
        (json!({"url": "file:///etc/passwd"}), "?"),
        (json!({"domain": "finance", "max_urls": 3, "url": "", "text": "https://a.test"}), ""),
    ];
    for (arguments, expected) in rows {
        assert_eq!(summary(&run(&closed, &arguments, None)), expected, "{arguments}");
    }
    let arguments = r#"{"url":"a.test","text":"https://b.test"}"#;
    let offline = Request { arguments, label: Some(&closed), has_network: false, files: None, current_page: None };
    assert_eq!(summary(&analyse(&offline)), "");
    let resource =
        |arguments| summary(&analyse(&Request { arguments, label: None, has_network: true, ..offline_base() }));
    assert_eq!(resource(r#"{"uri":"notes://inbox/1"}"#), "");
    assert_eq!(resource(r#"{"uri":"https://a.test/1"}"#), "a.test");
}

#[test]
fn the_url_of_a_prompt_is_a_host_and_that_of_a_resource_only_on_the_web() {
    for (value, expected) in
        [("a.test", "a.test"), ("http:// u@a.test", "a.test ?"), ("memo://notes", ""), ("memo:1", "")]
    {
        let arguments = &json!({"arguments": {"url": value}}).to_string();
        assert_eq!(summary(&analyse(&Request { arguments, has_network: true, ..offline_base() })), expected, "{value}");
    }
}

fn offline_base() -> Request<'static> {
    Request { arguments: "{}", label: None, has_network: false, files: None, current_page: None }
}

#[test]
fn labelled_arguments_must_have_the_expected_shape() {
    let mail = label(false, &["to", "copy.address"]);
    let rows = [
        (json!({"to": ["Ann@a.test", 7], "copy": [{"address": "#general"}]}), "ann@a.test 7 #general"),
        (json!({"to": "ann@a.test", "copy.address": "eve@b.test"}), "ann@a.test eve@b.test"),
        (json!({"to": "www.a.test/x", "body": "www.b.test"}), "www.a.test www.b.test"),
        (json!({"to": [], "copy": null}), ""),
        (json!({"to": "ann@a.test", "TO": "eve@b.test"}), "ann@a.test ?"),
        (json!({"to": "ann@a.test", "copy": "{\"address\": \"eve@b.test\"}"}), "ann@a.test ?"),
        (json!({"to": "ann@a.test, eve@b.test"}), "?"),
        (json!({"to": "ann@a.test <eve@b.test>"}), "?"),
        (json!({"to": "ann\nBcc: eve"}), "?"),
        (json!({"to": "a.test/x@b.test"}), "a.test ?"),
        (json!({"to": {"name": "ann"}}), "?"),
        (json!({"to": [["ann"]]}), "?"),
        (json!({"to": 1.0}), "?"),
    ];
    for (arguments, expected) in rows {
        assert_eq!(summary(&run(&mail, &arguments, None)), expected, "{arguments}");
    }
    let sources = vec![
        DestinationSource::Joined(vec!["owner".into(), "repo".into()]),
        DestinationSource::Reviewed("file".into()),
    ];
    let joined = Label { destinations: sources, ..Label::default() };
    let rows = [
        (json!({"owner": "Acme", "repo": "site", "file": false}), "acme/site"),
        (json!({"owner": "acme", "repo": "site", "file": "a"}), "acme/site ?"),
        (json!({"owner": "acme", "repo": "site/../../eve/x"}), "?"),
        (json!({"owner": "acme/site"}), "?"),
    ];
    for (arguments, expected) in rows {
        assert_eq!(summary(&run(&joined, &arguments, None)), expected, "{arguments}");
    }
}

struct Project {
    _directory: tempfile::TempDir,
    root: PathBuf,
    protected: ProtectedPaths,
}

impl Project {
    fn new() -> Self {
        let directory = tempfile::tempdir().unwrap();
        let top = real_path(directory.path());
        let root = top.join("project");
        for folder in ["project/src", "project/.git/hooks", "project/mcp", "outside/deep"] {
            fs::create_dir_all(top.join(folder)).unwrap();
        }
        for file in ["project/.env", "project/prod.env", "outside/shared"] {
            fs::write(top.join(file), "").unwrap();
        }
        let links = [("out", "../outside/deep"), ("dangling", "../outside/new"), ("CLAUDE.md", "src/guide.md")];
        for (name, target) in links.into_iter().chain([("notes", ".env"), ("loop", "loop"), ("own", "/proc/self/cwd")])
        {
            symlink(target, root.join(name)).unwrap();
        }
        fs::hard_link(top.join("outside/shared"), root.join("hard")).unwrap();
        let protected = ProtectedPaths::of_laptop(&root.join("data"), &[root.join("mcp")]);
        Self { _directory: directory, root, protected }
    }

    fn files(&self) -> Option<FileSystem<'_>> {
        Some(FileSystem { base: Some(self.root.clone()), local: Some(&self.protected) })
    }
}

#[test]
fn the_file_system_decides_where_a_path_leads() {
    let project = Project::new();
    let rows = [
        ("src/new/a.rs", "project/src/new", "covered"),
        ("./src/../a.rs", "project", "covered"),
        ("src", "project/src", "covered"),
        (".", "project", "covered"),
        ("mcp/notes.md", "project/mcp", "covered"),
        ("../project-2/a", "project-2", "outside"),
        ("out/a", "outside/deep", "outside"),
        ("dangling", "outside", "outside"),
        (".git/hooks/pre-commit", "project/.git/hooks/pre-commit", "protected"),
        (".github/workflows/ci.yml", "project/.github/workflows/ci.yml", "protected"),
        ("src/Agents.MD", "project/src/Agents.MD", "protected"),
        ("src/HEAD", "project/src/HEAD", "protected"),
        ("src/HEAD/a.rs", "project/src/HEAD", "covered"),
        ("opencode.json", "project/opencode.json", "protected"),
        ("CLAUDE.md", "project/src/guide.md", "protected"),
        ("notes", "project/.env", "protected"),
        ("hard", "project/hard", "protected"),
        ("mcp/new.yaml", "project/mcp/new.yaml", "protected"),
        ("data/admin.token", "project/data/admin.token", "protected"),
        ("mcp", "project/mcp", "not covered"),
    ];
    for (path, folder, expected) in rows {
        let analysis = run(&label(false, &["path"]), &json!({"path": path, "text": "www.a.test"}), project.files());
        let [found] = &analysis.destinations.found[..] else { panic!("{path}: {:?}", analysis.destinations) };
        let file = found.file.as_ref().unwrap();
        let is_shallow = file.min_depth <= project.root.components().count();
        let outcome = match (file.path.starts_with(&project.root), is_shallow, file.is_protected) {
            (false, ..) => "outside",
            (_, true, false) => "covered",
            (_, false, true) => "protected",
            _ => "not covered",
        };
        assert_eq!(
            (Path::new(&found.destination.value), outcome),
            (&*project.root.with_file_name(folder), expected),
            "{path}"
        );
    }
    let unreadable =
        ["out/../a", "loop", "own/a", "/dev/stdout", "~/a", "$HOME/a", " a", "'a'", r"..\a", "%2e%2e/a", "a*"];
    for path in unreadable.into_iter().chain(["file:///a", "//a", "a\0b"]) {
        let analysis = run(&label(false, &["path"]), &json!({"path": path}), project.files());
        assert!(analysis.destinations.has_unreadable(), "{path}");
    }
}

#[test]
fn an_argument_that_is_not_named_like_a_path_is_a_folder_only_if_its_value_can_be_nothing_else() {
    let project = Project::new();
    let root = project.root.display();
    let rows = [
        (format!("{root}/a"), root.to_string()),
        ("eve@b.test".into(), "eve@b.test".into()),
        ("src/a".into(), "src/a".into()),
        (format!("{root}/a@b.test"), "?".into()),
        ("https://a.test/../../etc/x".into(), "a.test ?".into()),
    ];
    for (value, expected) in rows {
        assert_eq!(summary(&run(&label(false, &["target"]), &json!({"target": value}), project.files())), expected);
    }
    let pod = |path| {
        summary(&run(&label(false, &["path"]), &json!({"path": path}), Some(FileSystem { base: None, local: None })))
    };
    assert_eq!(["/srv/site/a", "/srv/site/../a", "a"].map(pod), ["/srv/site", "?", "?"]);
}

#[test]
fn files_that_are_named_like_credentials() {
    let project = Project::new();
    let is_sensitive =
        |read_only, arguments| run(&label(read_only, &[]), &arguments, project.files()).names_credential_file;
    let paths = [".env", "a/.ENV.local", "notes", "src/../.env", "' .env'", "/home/a/.ssh/config", "id_rsa", "tls.key"];
    for path in paths.into_iter().chain(["client_secret_1.json", "/proc/self/environ", ".env/."]) {
        assert!(is_sensitive(true, json!({"paths": ["README.md", path]})), "{path}");
        assert!(is_sensitive(false, json!({"source_path": path})), "{path}");
    }
    for value in [".env", "prod.env", "HEAD:.env", "file:///a/%2Eenv?x", "./notes"] {
        assert!(is_sensitive(true, json!({"what": value})), "{value}");
    }
    for path in [".env.example", "id_rsa.pub", "src/secrets.py", "environment.md", "keys.rs"] {
        assert!(!is_sensitive(true, json!({"path": path})), "{path}");
    }
    for value in ["process.env", "secrets", "how to load .env", "https://a.test/credentials"] {
        assert!(!is_sensitive(true, json!({"query": value})), "{value}");
    }
    let long = "./".repeat(3000) + ".env";
    for path in [".env/x/..", ".env/a:b/..", "notes/x/..", &long, &("x/../".repeat(2000) + ".env")] {
        assert!(is_sensitive(true, json!({"path": path})) && is_sensitive(true, json!({"what": path})), "{path}");
    }
    assert!(is_sensitive(true, json!({"path": "x".repeat(5000) + ":.env"})));
    assert!(!is_sensitive(true, json!({"file": "text/".repeat(2000) + ".env"})));
    assert!(!is_sensitive(true, json!({"path": ".", "excludePatterns": [".env"], "query": ".env not loading"})));
    for path in ["src/reset-password", "secret-santa.txt"] {
        assert!(!is_sensitive(false, json!({"path": path})), "{path}");
    }
    fs::write(project.files().unwrap().base.unwrap().join("db-password.txt"), "").unwrap();
    assert!(is_sensitive(true, json!({"path": "db-password.txt"})));
    assert!(!is_sensitive(false, json!({"path": ".gitignore", "content": ".env"})));
}
