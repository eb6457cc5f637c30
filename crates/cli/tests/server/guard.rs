use serde_json::json;

use crate::harness::{Server, assert_mentions, ogham, task};

#[test]
fn a_foreign_host_or_origin_is_refused() {
    let server = Server::start(&["--public-url", "https://ogham.example.com"]);
    for (header, value, status) in [
        ("Origin", "http://evil.example", 403),
        ("Origin", "null", 403),
        ("Origin", "http://127.0.0.1:1", 403),
        ("Origin", "http://ogham.example.com", 403),
        ("Host", "evil.example", 403),
        ("Origin", server.url.as_str(), 200),
        ("Origin", "https://ogham.example.com", 200),
        ("Host", "ogham.example.com", 200),
        ("Host", "localhost:8888", 200),
    ] {
        assert_eq!(
            server.send("POST", "/druid/v2/sql/", &[(header, value)], br#"{"query": "SELECT 1"}"#).status,
            status,
            "{header}: {value}"
        );
    }
}

#[test]
fn with_a_password_every_route_but_health_needs_the_login() {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("password"), "secret\n").unwrap();
    let server = Server::start_in(folder, &["--admin-password-file", "password"]);
    assert_eq!(server.get("/status/health").ok(), json!(true));
    for path in ["/status", "/druid/v2/sql", "/druid/indexer/v1/task/x/status", "/no/such/route", "/status/health/../"]
    {
        let reply = server.get(path);
        assert_eq!((reply.status, reply.headers.contains_key("www-authenticate")), (401, true), "{path}");
    }
    let status = |login| server.send("GET", "/status", &[("Authorization", login)], &[]).status;
    assert_eq!(
        (status("Basic YWRtaW46c2VjcmV0"), status("Basic YWRtaW46d3Jvbmc="), status("Basic b3RoZXI6c2VjcmV0")),
        (200, 401, 401)
    );

    let sql = |extra: &[&str]| {
        ogham()
            .args(["sql", "--url", &server.url, "-e", "SELECT 1"])
            .args(extra)
            .current_dir(&server.folder)
            .output()
            .unwrap()
    };
    assert_eq!((sql(&[]).status.success(), sql(&["--password-file", "password"]).status.success()), (false, true));

    // The password lies in the working directory, which specs may otherwise read.
    let spec = task("t", "", json!({"ioConfig": {"inputSource": {"type": "local", "files": ["password"]}}}));
    std::fs::write(server.folder.path().join("spec.json"), spec.to_string()).unwrap();
    let output = ogham()
        .args(["ingest", "--url", &server.url, "--password-file", "password", "-f", "spec.json"])
        .current_dir(&server.folder)
        .output()
        .unwrap();
    assert_mentions(&String::from_utf8_lossy(&output.stderr), &["may not read [password]"]);
}

#[test]
fn an_address_beyond_loopback_is_refused_without_a_login() {
    let folder = tempfile::tempdir().unwrap();
    let output = ogham().args(["serve", "--listen", "0.0.0.0:0"]).current_dir(&folder).output().unwrap();
    assert!(!output.status.success());
    assert_mentions(&String::from_utf8_lossy(&output.stderr), &["--admin-password-file", "--insecure-no-auth"]);
}

#[test]
fn specs_read_only_the_working_directory_less_its_hidden_files_and_the_data() {
    const ROW: &str = r#"{"ts": "2024-01-01", "k": "a"}"#;
    let (server, outside) = (Server::start(&[]), tempfile::tempdir().unwrap());
    let secret = outside.path().join("rows.json");
    std::fs::write(&secret, ROW).unwrap();
    for name in ["data/rows.json", "data/.hidden.json", ".git/rows.json", "ogham-data/rows.json"] {
        server.write(name, ROW);
    }
    let load = |source| server.load(&task("t", "", json!({"ioConfig": {"inputSource": source}})));
    assert_eq!(load(json!({"type": "local", "baseDir": ".", "filter": "*.json"})).unwrap()["ledger"]["read"], 1);

    std::os::unix::fs::symlink(&secret, server.folder.path().join("data/link.json")).unwrap();
    let climbing = format!("data/../../{}/rows.json", outside.path().file_name().unwrap().to_str().unwrap());
    let absent = outside.path().join("absent.json");
    for path in [
        secret.to_str().unwrap(),
        absent.to_str().unwrap(),
        &climbing,
        "data/link.json",
        ".git/rows.json",
        "ogham-data/rows.json",
    ] {
        assert_mentions(
            &load(json!({"type": "local", "files": [path]})).unwrap_err(),
            &["may not read", "--allow-read"],
        );
    }
    assert_mentions(
        &load(json!({"type": "local", "baseDir": "data", "filter": "*"})).unwrap_err(),
        &["may not read [data/link.json]"],
    );
    assert_mentions(
        &load(json!({"type": "local", "files": ["data/absent.json"]})).unwrap_err(),
        &["cannot read [data/absent.json]"],
    );
}
