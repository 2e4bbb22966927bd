//! The routes that both roles have.

use serde_json::{Value, json};

use super::{Api, Pair};
use crate::support::{Node, Service, eventually};

const QUOTA: &str = "celeborn.quota.user.diskBytesWritten";
const SPEED: &str = "celeborn.worker.congestionControl.userProduceSpeed.high.watermark";

#[test]
fn the_settings_in_force_are_listed_without_secrets() {
    for role in ["master", "worker"] {
        let node = Node::new();
        let file = "celeborn.ssl.keyStorePassword hunter2\nceleborn.ssl.push.trustStorePassword hunter2\n\
                    celeborn.storage.oss.key hunter2\nmine hunter2\nceleborn.redaction.regex rack\n\
                    croupier.worker.rack hunter2\ncroupier.log.level info\n";
        std::fs::write(node.path("all.conf"), file).unwrap();
        let service = Service::start(node.remote(role).arg("--properties-file=all.conf"));
        let api = Api::of(&node, &service);
        let has = |name: &str, value: &str| {
            let is_line = |line: &String| line.split_whitespace().eq([name, value]);
            let entry = json!({"name": name, "value": value});
            api.get("conf")["configs"]
                .as_array()
                .unwrap()
                .contains(&entry)
                && api.lines("/conf").iter().any(is_line)
        };
        assert!(has("croupier.memory.limit", "64m"));
        assert!(has("celeborn.master.heartbeat.worker.timeout", "120s"));
        assert!(has("celeborn.ssl.keyStorePassword", "*********(redacted)"));
        assert!(!(api.text("/conf") + &api.text("/api/v1/conf")).contains("hunter2"));

        let changed = file.replace("level info", "level warn")
            + "celeborn.master.heartbeat.worker.timeout 9s";
        std::fs::write(node.path("all.conf"), changed).unwrap();
        assert!(node.order(&["reload"]).status.success());
        assert!(has("croupier.log.level", "warn"));
        assert!(has("celeborn.master.heartbeat.worker.timeout", "120s"));
    }
}

#[test]
fn each_role_describes_its_process_and_takes_a_log_level() {
    let pair = Pair::start();
    for (api, node) in [&pair.at_master, &pair.at_worker]
        .into_iter()
        .zip(&pair.nodes)
    {
        assert_eq!(api.text("/ping"), "pong");
        let host = dns_lookup::get_hostname().unwrap();
        assert_eq!(api.get("container_info")["containerHostName"], host);
        if cfg!(target_os = "linux") {
            let threads = &api.get("thread_dump")["threadStacks"];
            assert!(
                threads
                    .as_array()
                    .unwrap()
                    .iter()
                    .any(|one| one["threadName"] == "log")
            );
            assert!(
                api.lines("/threadDump")
                    .iter()
                    .any(|line| line.starts_with("\"log\" Id="))
            );
        }

        assert_eq!(
            api.get("loggers?all=true")["loggers"],
            json!([{"name": "", "level": "INFO"}])
        );
        api.refuses(
            "loggers",
            json!({"name": "io.netty", "level": "ERROR"}),
            "no logger",
        );
        api.refuses(
            "loggers",
            json!({"name": "", "level": "LOUD"}),
            "expected one of",
        );
        api.post(
            "loggers",
            json!({"name": "org.apache.celeborn", "level": "debug"}),
        );
        assert_eq!(
            api.get("loggers?name=x")["loggers"],
            json!([{"name": "x", "level": "DEBUG"}])
        );
        assert!(
            String::from_utf8(node.order(&["log-level"]).stdout)
                .unwrap()
                .contains("debug")
        );
    }
}

#[test]
fn dynamic_settings_are_changed_at_a_master_and_reach_its_workers() {
    let pair = Pair::start();
    let api = &pair.at_master;
    let request = |level: &str, configs: Value| json!({"level": level, "tenant": "t", "name": "u & v", "configs": configs});
    for (level, value) in [
        ("SYSTEM", json!("1g")),
        ("TENANT", json!("2g")),
        ("TENANT_USER", json!(3)),
    ] {
        api.post(
            "conf/dynamic/upsert",
            request(level, json!({QUOTA: value, SPEED: "9m"})),
        );
    }
    let values = |query: &str| {
        let levels = &api.get(&format!("conf/dynamic{query}"))["configs"];
        let all = levels
            .as_array()
            .unwrap()
            .iter()
            .flat_map(|one| one["configs"].as_array().unwrap());
        Value::from_iter(
            all.filter(|one| one["name"] == QUOTA)
                .map(|one| one["value"].clone()),
        )
    };
    assert_eq!(values(""), json!(["1g", "2g", "3"]));
    assert_eq!(values("?level=tenant"), json!(["2g"]));
    assert_eq!(
        values("?level=TENANT_USER&tenant=t&name=u+%26+v"),
        json!(["3"])
    );
    assert_eq!(values("?level=TENANT&tenant=other"), json!([]));
    let text = api.text("/listDynamicConfigs?level=TENANT_USER");
    assert!(
        text.contains("= Tenant: t, Name: u & v =") && text.contains(QUOTA),
        "{text}"
    );
    eventually("the worker has its setting", || {
        pair.at_worker.text("/api/v1/conf/dynamic").contains(SPEED)
    });

    api.refuses(
        "conf/dynamic/upsert",
        request("TENANT", json!({QUOTA: "lots"})),
        QUOTA,
    );
    api.refuses(
        "conf/dynamic/upsert",
        json!({"level": "TENANT", "configs": {QUOTA: "1"}}),
        "`tenant`",
    );
    (pair.at_worker).refuses(
        "conf/dynamic/upsert",
        request("SYSTEM", json!({SPEED: "1"})),
        "masters keep",
    );
    api.post("conf/dynamic/delete", request("TENANT", json!([QUOTA])));
    assert_eq!(values(""), json!(["1g", "3"]));
}
