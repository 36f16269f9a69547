use base64::Engine;
use base64::prelude::BASE64_STANDARD;

use super::*;

/// Asserts that `hidden` are among the parts, and that no part lies within one of `shown`.
#[track_caller]
fn assert_parts(secret: &str, hidden: &[&str], shown: &[&str]) {
    let parts = Parts::of(secret).values;
    let parts = Vec::from_iter(parts.iter().filter(|part| part.len() >= MIN_CHARS));
    for expected in hidden {
        assert!(parts.iter().any(|part| part == expected), "{expected:?} is not among {parts:#?}");
    }
    for ordinary in shown {
        assert!(!parts.iter().any(|part| ordinary.contains(*part)), "{ordinary:?} is among {parts:#?}");
    }
}

#[test]
fn a_connection_string_gives_its_password_and_nothing_else() {
    for (secret, password) in [
        ("postgres://reporting:#@db.example.com:5432/warehouse?sslmode=verify-full", "tiger-lily"),
        ("postgresql+psycopg://reporting:#@db.example.com/warehouse", "ti@ger/li?ly"),
        ("postgres://reporting:#@db.example.com/warehouse?application_name=a@b", "ti:ger@lily"),
        ("postgres://db.example.com/warehouse?user=reporting&password=#&sslmode=verify-full", "tiger-lily"),
        ("mongodb://reporting:#@db.example.com:1,b.example.com:2/warehouse?authSource=warehouse", "tiger-lily"),
        ("postgres://reporting:#@db.example.com/warehouse", "tiger lily"),
        ("redis://#@db.example.com", "tiger-lily"),
        ("rediss://:#@db.example.com:6380/0", "tiger-lily"),
        ("db.example.com:6380,password=#,ssl=True", "tiger-lily="),
        ("reporting:#@tcp(db.example.com:3306)/warehouse?tls=verify-full", "tiger@li/ly"),
        ("jdbc:mysql://db.example.com/warehouse?user=reporting&password=#", "tiger-lily"),
        ("jdbc:sqlserver://db.example.com:1433;user=reporting;password=#;databaseName=warehouse", "tiger lily"),
        ("jdbc:oracle:thin:reporting/#@db.example.com:1521/warehouse", "tiger-lily"),
        ("reporting/#@db.example.com/warehouse", "tiger-lily"),
        ("host=db.example.com user=reporting password=# dbname=warehouse sslkey=/etc/ssl/db.key", "tiger;lily"),
        ("host=db.example.com password = '#' dbname=warehouse", "tiger lily=1"),
        ("Server=db.example.com;User ID=reporting;Password=#;Initial Catalog=warehouse", "tiger lily"),
        ("Password=#;User ID=reporting;Initial Catalog=warehouse;", "tiger-lily"),
        ("Driver={ODBC Driver 18};Server=db.example.com;UID=reporting;PWD={#}", "tiger;lily"),
        ("AccountName=reporting;AccountKey=#;EndpointSuffix=db.example.com", "/tiger+lily=="),
        ("db.example.com:5432:warehouse:reporting:#\n*:*:*:other:another-one", "tiger:lily"),
        ("machine db.example.com login reporting password #", "tiger-lily"),
        ("--user reporting --password # --host=db.example.com", "tiger-lily"),
        ("reporting:#", "tiger-lily"),
        ("https://#@db.example.com/warehouse.git", "ghp_0a1b2c3d4e5f6g7h8i9j"),
        ("https://db.example.com/warehouse/T01/B02/#", "x7Qp2Lw9Zr4Tb6Hn3Vc8Md1K"),
        ("https://db.example.com/mcp?profile=reporting&apiKey=#", "tiger-lily"),
        ("https://db.example.com/warehouse?sv=2026-01-01&sig=#", "tiger-lily"),
    ] {
        let shown = ["reporting", "db.example.com", "warehouse", "verify-full", "/etc/ssl/db.key", "2026-01-01"];
        assert_parts(&secret.replace('#', password), &[password], &shown);
    }
}

#[test]
fn an_escaped_password_counts_as_it_is_written_and_as_it_is_read() {
    assert_parts("mysql://app:p%40ss%2Fw%C3%B6rd@db/x", &["p%40ss%2Fw%C3%B6rd", "p@ss/wörd"], &[]);
    assert_parts("https://h/?token=one+two%2Bthree", &["one two+three", "one+two+three"], &[]);
    assert_parts(r"host=db password='it\'s a \\ secret'", &[r"it's a \ secret"], &[]);
    assert_parts(r#"Server=db;Password="say ""when"";";"#, &[r#"say "when";"#], &[]);
    assert_parts("Server=db;PWD={curly}}brace}", &["curly}brace"], &[]);
}

#[test]
fn a_password_that_results_hold_anyway_is_hidden_only_in_its_place() {
    assert_parts("postgres://postgres:postgres@localhost/postgres", &[], &["postgres:postgres"]);
    assert_parts("host=db password=password", &[], &["connect(password=password)"]);
    assert_parts("postgres://reporting:reporting@db/x", &["reporting:reporting@"], &["reporting"]);
    assert_parts("postgres://app:s3cr3t@db/x", &["app:s3cr3t@"], &[]);
}

#[test]
fn json_gives_its_secrets_at_any_depth() {
    let login = BASE64_STANDARD.encode("robot:docker password");
    let secret = serde_json::json!({
        "type": "service_account",
        "project_id": "warehouse-prod",
        "private_key_id": "0a1b2c3d4e5f60718293a4b5c6d7e8f9",
        "client_email": "robot@warehouse.example.com",
        "token_uri": "https://oauth2.example.com/token",
        "installed": [{"clientSecret": "nested-sécret", "pin_password": 1234567890}],
        "headers": {"Authorization": "Bearer header-token", "Notion-Version": "2022-06-28", "X-Odd": "x7Qp2Lw9Zr4Tb6Hn3V"},
        "list": [{"key": "X-Api-Key", "value": "listed-value"}, {"name": "Accept", "value": "application/json"}],
        "auths": {"registry.example.com": {"auth": login}},
        "secrets": {"github": "named-freely"},
        "inner": r#"{"url": "amqp://app:queue-password@mq"}"#,
    });
    let hidden = [
        "nested-sécret",
        "1234567890",
        "header-token",
        "x7Qp2Lw9Zr4Tb6Hn3V",
        "listed-value",
        "docker password",
        "named-freely",
        "queue-password",
    ];
    let shown = [
        r#""type": "service_account""#,
        "warehouse-prod",
        "0a1b2c3d4e5f60718293a4b5c6d7e8f9",
        "robot@warehouse.example.com",
        "https://oauth2.example.com/token",
        "2022-06-28",
        "X-Api-Key",
        "application/json",
        "registry.example.com",
    ];
    for text in [secret.to_string(), format!("{secret:#}\n"), BASE64_STANDARD.encode(secret.to_string())] {
        assert_parts(&text, &hidden, &shown);
    }
}

#[test]
fn files_of_settings_give_their_secrets() {
    let dotenv = "# keys\r\nexport API_TOKEN=\"quoted token\"\r\nDB_PASS=two words # old\r\nREGION=eu-central-1\r\n\
        PGPASSWORD=a1&b2=c3d4\r\nSTRIPE=sk_live_x7Qp2Lw9Zr4Tb6Hn3V\r\nURL=postgres://app:url-password@db/x\r\n\
        HEADERS={\"Authorization\": \"Bearer header-token\"}\r\nPROJECT_KEY=PLATFORM\r\nTOKEN_FILE=secrets/token";
    let hidden =
        ["quoted token", "two words", "a1&b2=c3d4", "sk_live_x7Qp2Lw9Zr4Tb6Hn3V", "url-password", "header-token"];
    assert_parts(dotenv, &hidden, &["eu-central-1", "PLATFORM", "secrets/token"]);

    let aws = "[default]\naws_access_key_id = AKIA0EXAMPLE0EXAMPLE\naws_secret_access_key = made/up+key\n\
        aws_session_token=made-up-session==\nregion = eu-central-1\n";
    assert_parts(aws, &["made/up+key", "made-up-session=="], &["AKIA0EXAMPLE0EXAMPLE", "eu-central-1"]);
    assert_parts("//registry.example.com/:_authToken=npm-token-value", &["npm-token-value"], &["registry.example.com"]);
    assert_parts("Accept: text/plain\nCookie: theme=darkness; session=cookie-value", &["cookie-value"], &["darkness"]);
    assert_parts("Authorization: Bearer header-token, X-Team: platform", &["header-token"], &["platform"]);
    assert_parts("Authorization=Bearer%20header-token,x-team=platform", &["header-token"], &["platform"]);
    assert_parts(
        "tokens:\n- first-token\n- 'second-token'\nuser:\n  reporting",
        &["first-token", "second-token"],
        &["reporting"],
    );
    assert_parts("A=1\nPASSWORD='backslash\\'", &["backslash\\"], &[]);
    assert_parts("<id>releases</id><password>xml-password</password>", &["xml-password"], &["releases"]);
    assert_parts("x7Qp2Lw9Zr4Tb6Hn3V\nHn3Vx7Qp2Lw9Zr4Tb6\n", &["x7Qp2Lw9Zr4Tb6Hn3V", "Hn3Vx7Qp2Lw9Zr4Tb6"], &[]);
}

#[test]
fn a_kubeconfig_gives_its_tokens_and_keys_but_not_its_certificates() {
    let body = "x7Qp2Lw9Zr4Tb6Hn3V".repeat(3);
    let pem = |label: &str, body: &str| format!("-----BEGIN {label}-----\n{body}\n-----END {label}-----\n");
    let key = BASE64_STANDARD.encode(pem("EC PRIVATE KEY", &body));
    let certificate = BASE64_STANDARD.encode(pem("CERTIFICATE", &body.to_lowercase()));
    let kubeconfig = format!(
        "clusters:
- cluster: {{server: 'https://k8s.example.com:6443'}}
  certificate-authority-data: {certificate}
users:
- name: cluster-admin
  user:
    client-key-data: {key}
    token: plain-token
    password: >-
      folded password
    other: {{username: cluster-admin, password: flow-password}}
    env:
    - name: VAULT_TOKEN
      value: listed-token
"
    );
    let hidden = [&key, "plain-token", "folded password", "flow-password", "listed-token"];
    assert_parts(&kubeconfig, &hidden, &[&certificate, "cluster-admin", "https://k8s.example.com:6443", "VAULT_TOKEN"]);
    assert_eq!(Parts::of(&kubeconfig).key_bodies, BTreeSet::from([body]));
}

#[test]
fn an_address_is_no_login() {
    for address in ["git@example.com:acme/warehouse.git", "mailto:somebody@example.com", "acme/warehouse@main"] {
        assert_parts(address, &[], &[address]);
    }
}

#[test]
fn no_text_makes_the_search_panic_or_run_on() {
    use rand::seq::IndexedRandom;
    use rand::{SeedableRng, rngs::StdRng};
    let random = &mut StdRng::seed_from_u64(5);
    let pieces = Vec::from_iter(
        "password|a|é|=|:|: |://|@|/|?|&|;|,| |\n|\"|'|\\|{|}|[|<|>|%|--|-----BEGIN KEY-----|-----END ".split('|'),
    );
    let mixed = (0..3000).map(|_| (0..30).map(|_| *pieces.choose(random).unwrap()).collect::<String>());
    let nested = ["a=", "key: ", "[", "password=\""].map(|piece| piece.repeat(2000));
    for secret in mixed.chain(nested) {
        assert!(Parts::of(&secret).values.len() < secret.len(), "{secret:?}");
    }
}
