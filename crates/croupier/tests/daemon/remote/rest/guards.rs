//! Who may read and who may change, for every route in the OpenAPI documents.

use std::io::{Read, Write};
use std::net::TcpStream;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use super::{Api, FORM, JSON, Pair, stranger};
use crate::support::{Node, PATIENCE, Process, Service};

const USERS: &str = "ann:the-secret-of-ann\nbob:the-secret-of-bob\n";
const LOGGERS: &str = "/api/v1/loggers";
const CHANGE: &str = r#"{"name": "root", "level": "INFO"}"#;

fn basic(pair: &str) -> String {
    format!("Basic {}", BASE64_STANDARD.encode(pair))
}

/// With `ann` as its administrator.
fn with_users(node: &Node, role: &str, schemes: &str) -> Service {
    std::fs::write(node.path("users"), USERS).unwrap();
    let settings = [
        format!("celeborn.{role}.http.auth.supportedSchemes={schemes}"),
        format!("celeborn.{role}.http.auth.administers=ann"),
        "celeborn.http.auth.bypass.api.paths=/metrics,/api/v1/loggers".to_owned(),
        "croupier.http.usersFile=users".to_owned(),
    ];
    Service::start(
        node.remote(role)
            .args(settings.iter().flat_map(|one| ["--conf", one])),
    )
}

fn changes(api: &Api) -> Vec<(String, String)> {
    let changes = Vec::from_iter(
        api.routes()
            .into_iter()
            .filter(|(method, _)| method != "GET"),
    );
    assert!(changes.len() >= 5, "{changes:?}");
    changes
}

#[test]
fn by_default_no_change_is_made_without_this_process_s_token() {
    let pair = Pair::start();
    let apis = [&pair.at_master, &pair.at_worker];
    for (api, other) in [(apis[0], apis[1]), (apis[1], apis[0])] {
        let as_password = basic(&api.bearer.replace("Bearer ", "admin:"));
        for (method, path) in changes(api) {
            api.send(&method, &path, &[JSON], "{}")
                .expect_failure(401, "croupier http-token");
            for wrong in [&other.bearer, "Bearer ", &basic("admin:"), &as_password] {
                api.send(&method, &path, &[JSON, ("authorization", wrong)], "{}")
                    .expect(401);
            }
        }
    }
    let refused = 5 * changes(&pair.at_master).len() as u64;
    assert_eq!(pair.master.metric("refusedHttpRequests"), refused);
    assert_eq!(pair.at_worker.get("workers")["workerState"], "Normal");
}

#[test]
fn a_browser_makes_no_change_even_with_an_administrator_s_password() {
    let node = Node::new();
    let worker = with_users(&node, "worker", "BASIC");
    let (api, password) = (Api::of(&node, &worker), basic("ann:the-secret-of-ann"));
    let pages: [&[_]; 5] = [
        &[("origin", "https://pages.example")],
        &[("origin", "null")],
        // A page whose own name has been made to lead here.
        &[
            ("origin", "http://pages.example"),
            ("host", "pages.example"),
        ],
        &[("referer", "https://pages.example/form")],
        &[("sec-fetch-site", "same-origin")],
    ];
    for api in [&api, &api.embedded()] {
        for (method, path) in changes(api) {
            for (page, credentials) in pages
                .iter()
                .flat_map(|page| [(page, &password), (page, &api.bearer)])
            {
                let headers = [page, &[FORM, ("authorization", credentials)][..]].concat();
                (api.send(&method, &path, &headers, "type=Immediately"))
                    .expect_failure(403, "browsers");
            }
        }
    }
    let login = ("authorization", password.as_str());
    api.send("GET", "/exit?type=Immediately", &[login], "")
        .expect(405);
    api.send(
        "POST",
        LOGGERS,
        &[("content-type", "text/plain"), login],
        CHANGE,
    )
    .expect(415);
    let preflight = api.send("OPTIONS", LOGGERS, pages[0], "");
    assert!(
        !preflight
            .headers
            .contains_key("access-control-allow-origin")
    );
    assert!(
        api.send("GET", "/isShutdown", &[login], "")
            .expect(200)
            .ends_with("\nfalse\n")
    );
    api.send("POST", LOGGERS, &[JSON, login], CHANGE)
        .expect(200);
}

#[test]
fn with_schemes_users_read_and_administrators_change() {
    for role in ["master", "worker"] {
        let node = Node::new();
        let mut service = with_users(&node, role, "BASIC,BEARER");
        assert!(!service.process.has_logged("no effect"));
        let api = Api::of(&node, &service);
        let read = |path: &str, credentials: &str| {
            api.send("GET", path, &[("authorization", credentials)], "")
        };
        let change = |credentials: &str| {
            api.send(
                "POST",
                LOGGERS,
                &[JSON, ("authorization", credentials)],
                CHANGE,
            )
        };

        let reads = api
            .routes()
            .into_iter()
            .filter(|(method, path)| method == "GET" && path != LOGGERS);
        let others = ["/", "/status/json", "/metrics/json"].map(str::to_owned);
        for path in reads.map(|(_, path)| path).chain(others) {
            let reply = api.send("GET", &path, &[], "");
            assert!(
                reply.headers["www-authenticate"]
                    .as_bytes()
                    .starts_with(b"Basic ")
            );
            reply.expect(401);
        }
        for path in ["/health", "/ready", "/metrics", LOGGERS] {
            assert_ne!(api.send("GET", path, &[], "").status, 401, "{path}");
        }
        api.send("POST", LOGGERS, &[JSON], CHANGE).expect(401);

        for wrong in [
            &basic("ann:the-secret-of-bob"),
            &basic("ann:"),
            "Basic !",
            "Bearer ann",
            "x",
        ] {
            read("/ping", wrong).expect(401);
            change(wrong).expect(401);
        }
        for bob in [&basic("bob:the-secret-of-bob"), "bearer the-secret-of-bob"] {
            assert_eq!(read("/ping", bob).expect(200), "pong");
            change(bob).expect_failure(403, "bob is not among the administrators");
        }
        for allowed in [
            &basic("ann:the-secret-of-ann"),
            "Bearer the-secret-of-ann",
            &api.bearer,
        ] {
            read("/status/json", allowed).expect(200);
            change(allowed).expect(200);
        }
        service
            .process
            .wait_for("user ann at 127.0.0.1 asks for POST /api/v1/loggers");
    }
}

#[test]
fn only_the_schemes_that_are_set_are_taken_and_a_reload_reads_the_users() {
    let node = Node::new();
    let master = with_users(&node, "master", "BEARER");
    let api = Api::of(&node, &master);
    let status = |credentials: &str| {
        api.send("GET", "/ping", &[("authorization", credentials)], "")
            .status
    };
    assert_eq!(status(&basic("bob:the-secret-of-bob")), 401);

    std::fs::write(node.path("users"), "no user").unwrap();
    assert!(!node.order(&["reload"]).status.success());
    assert_eq!(status("Bearer the-secret-of-bob"), 200);
    std::fs::write(node.path("users"), "bob:a-new-secret-of-bob").unwrap();
    assert!(node.order(&["reload"]).status.success());
    assert_eq!(status("Bearer the-secret-of-bob"), 401);
    assert_eq!(status("Bearer a-new-secret-of-bob"), 200);
}

#[test]
fn users_without_schemes_are_warned_of_and_a_missing_file_stops_the_start() {
    let node = Node::new();
    let mut command = node.remote("master");
    command.args(["--conf", "croupier.http.usersFile=users"]);
    let master = Service::start(&mut command);
    assert!(
        master
            .process
            .has_logged("croupier.http.usersFile has no effect")
    );
    drop(master);
    command.args(["--conf", "celeborn.master.http.auth.supportedSchemes=BASIC"]);
    let line = Process::refusal(&mut command);
    assert!(
        line.contains("croupier.http.usersFile: cannot read users"),
        "{line}"
    );
}

#[test]
fn bad_input_is_refused_with_its_reason() {
    let node = Node::new();
    let master = node.start_master(0);
    let api = Api::of(&node, &master);
    let headers = [JSON, ("authorization", &api.bearer)];
    for body in ["", "{", &"[".repeat(100_000), r#"{"add": 1}"#] {
        api.send("POST", "/api/v1/workers/exclude", &headers, body)
            .expect(400);
    }
    for (field, value, reason) in [
        ("host", json!("two\nlines"), "worker host"),
        ("rpcPort", json!(70_000), "worker port"),
        ("rpcPort", json!("many"), "add[0].rpcPort"),
    ] {
        let mut worker = stranger();
        worker[field] = value;
        api.refuses("workers/exclude", json!({"add": [worker]}), reason);
    }
    api.form("/exclude", "add=host:1:2")
        .expect_failure(400, "HOST:RPC:PUSH:FETCH:REPLICATE");
    api.send("GET", "/api/v1/nothing", &[], "")
        .expect_failure(404, "/openapi.json");

    let too_much = (2 << 20) + 1;
    let chunk = format!(
        "transfer-encoding: chunked\r\n\r\n{too_much:x}\r\n{}",
        " ".repeat(too_much)
    );
    for rest in [format!("content-length: {too_much}\r\n\r\n"), chunk] {
        let mut socket = TcpStream::connect(master.address("http")).unwrap();
        socket.set_read_timeout(Some(PATIENCE)).unwrap();
        let bearer = &api.bearer;
        write!(
            socket,
            "POST /exclude HTTP/1.1\r\nauthorization: {bearer}\r\n{rest}"
        )
        .unwrap();
        let mut reply = String::new();
        socket.read_to_string(&mut reply).unwrap();
        assert!(
            reply.starts_with("HTTP/1.1 413") && reply.contains("2 MiB"),
            "{reply}"
        );
    }
    assert_eq!(api.get("workers")["manualExcludedWorkers"], json!([]));
}

#[test]
fn the_documents_are_whole_and_the_manual_has_every_route() {
    let (pair, manual) = (
        Pair::start(),
        include_str!("../../../../../../docs/rest.md"),
    );
    for api in [&pair.at_master, &pair.at_worker] {
        for (method, path) in api.routes() {
            let short = path.strip_prefix("/api/v1/").unwrap_or(&path);
            assert!(
                manual.contains(&format!("`{method} {short}`")),
                "{method} {path}"
            );
        }
        let text = api.text("/openapi.json");
        let document: Value = serde_json::from_str(&text).unwrap();
        let references = Vec::from_iter(text.split("\"#/components/schemas/").skip(1));
        assert!(references.len() > api.routes().len());
        for name in references
            .iter()
            .map(|rest| rest.split('"').next().unwrap())
        {
            assert!(
                document["components"]["schemas"][name].is_object(),
                "{name}"
            );
        }
        let ids = text
            .split("\"operationId\":\"")
            .skip(1)
            .map(|rest| rest.split('"').next());
        assert_eq!(
            std::collections::HashSet::<_>::from_iter(ids).len(),
            api.routes().len()
        );
    }
}
