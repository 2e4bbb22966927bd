//! A master's routes, and what they do to a real worker.

use serde_json::{Value, json};

use super::{Api, Pair, id_of, name_of, stranger};
use crate::remote::support::{assert_readable, batch, push, write};
use crate::support::{Node, eventually};

const NONE: [&str; 0] = [];

fn ids(api: &Api, list: &str) -> Vec<Value> {
    api.get("workers")[list]
        .as_array()
        .unwrap()
        .iter()
        .map(id_of)
        .collect()
}

#[test]
fn a_worker_is_listed_with_its_disks_and_what_each_application_stores() {
    let pair = Pair::start();
    let (api, name) = (&pair.at_master, name_of(&pair.worker_id()));
    let shuffle = write(&pair.master, "app-0", false);
    let own = pair.at_worker.get("workers")["resourceConsumptions"].clone();
    let held = own.as_object().unwrap().values().next().unwrap();
    let stored = &held["subResourceConsumptions"]["app"];
    assert!(stored["diskBytesWritten"].as_u64().unwrap() >= batch(&shuffle).len() as u64);
    assert_eq!(stored["diskFileCount"], 1);
    eventually("the master has the worker's figures", || {
        api.get("workers")["workers"][0]["resourceConsumptions"] == own
    });

    let worker = &api.get("workers")["workers"][0];
    assert_eq!(id_of(worker), pair.worker_id());
    assert_eq!(worker["workerState"], "Normal");
    assert!(worker["lastHeartbeatTimestamp"].as_i64() >= worker["workerStateStartTime"].as_i64());
    let disk = worker["diskInfos"]
        .as_object()
        .unwrap()
        .values()
        .next()
        .unwrap();
    assert!(
        disk.as_str()
            .unwrap()
            .ends_with("storageType: HDD) status: HEALTHY"),
        "{disk}"
    );
    let topology = json!([{"networkLocation": "/default-rack", "workers": [name]}]);
    assert_eq!(api.get("workers/topology")["topologies"], topology);
    let text = api.lines("/workerInfo");
    assert!(
        text.contains(&format!("RpcPort: {}", worker["rpcPort"])),
        "{text:?}"
    );
    assert!(
        text.iter()
            .any(|line| line.contains("(app -> ResourceConsumption(")),
        "{text:?}"
    );

    let notice = |workers: Value| {
        (api.attempt(
            "PUT",
            "workers/updateInterruptionNotice",
            json!({"workers": workers}),
        ))
        .expect(200);
        api.get("workers")["workers"][0]["nextInterruptionNotice"].clone()
    };
    assert_eq!(
        notice(json!([{"workerId": pair.worker_id(), "interruptionTimestamp": 7}])),
        7
    );
    assert_eq!(notice(json!([])), i64::MAX);
}

#[test]
fn an_excluded_worker_gets_no_slots_and_serves_what_it_has() {
    let pair = Pair::start();
    let (api, id) = (&pair.at_master, pair.worker_id());
    let shuffle = write(&pair.master, "app-0", false);
    // As in Celeborn's manual, with numbers in quotes.
    let mut quoted = id.clone();
    quoted["rpcPort"] = id["rpcPort"].to_string().into();
    let message = api.post(
        "workers/exclude",
        json!({"add": [quoted, stranger()], "remove": null}),
    );
    assert!(
        message.ends_with("Unknown workers elsewhere:1:2:3:4."),
        "{message}"
    );
    for list in ["excludedWorkers", "manualExcludedWorkers"] {
        assert_eq!(ids(api, list), [id.clone(), stranger()]);
    }
    assert!(push(&pair.master, "app-1", false).is_err());
    assert_readable(&shuffle, &shuffle.locations[0]);

    api.form("/exclude", &format!("remove={}", name_of(&id)))
        .expect(200);
    assert_eq!(api.lines("/excludedWorkers"), [name_of(&stranger())]);
    write(&pair.master, "app-2", false);
    api.form(&format!("/exclude?remove={}", name_of(&stranger())), "")
        .expect(200);
    assert_eq!(api.lines("/excludedWorkers"), NONE);
}

#[test]
fn a_worker_is_drained_taken_back_decommissioned_and_forgotten() {
    let mut pair = Pair::start();
    let (api, id) = (&pair.at_master, pair.worker_id());
    let (name, order) = (
        name_of(&id),
        |event: &str| json!({"eventType": event, "workers": [id]}),
    );
    api.refuses(
        "workers/events",
        order("Explode"),
        "expected one of None, Immediately",
    );
    let to_stranger = json!({"eventType": "GRACEFUL", "workers": [stranger()]});
    api.refuses(
        "workers/events",
        to_stranger,
        "None of the workers are known",
    );
    api.post("workers/events", order("DECOMMISSIONTHENIDLE"));
    pair.nodes[0].sees(&["idle"]);
    assert_eq!(api.lines("/decommissionWorkers"), [name.as_str()]);
    api.form(
        "/sendWorkerEvent",
        &format!("type=Recommission&workers={name}"),
    )
    .expect(200);
    pair.nodes[0].sees(&["available"]);

    write(&pair.master, "app-0", false);
    api.post("workers/events", order("Decommission"));
    let pending = &api.get("workers/events")["workerEvents"][0];
    assert_eq!(
        (id_of(&pending["worker"]), &pending["event"]["eventType"]),
        (id.clone(), &json!("Decommission"))
    );
    assert!(api.lines("/workerEventInfo")[0].contains("WorkerEventInfo{eventType=Decommission, "));
    let forget = || api.post("workers/remove_unavailable", json!({"workers": [id]}));
    assert!(forget().ends_with(&format!("Not among the lost: {name}.")));

    api.post(
        "shuffles/unregister",
        json!({"appId": "app", "shuffleIds": [0]}),
    );
    assert!(pair.worker.process.wait().success());
    pair.nodes[0].sees(&["decommissioned"]);
    assert_eq!(pair.master.metric("LostWorkerCount"), 0);
    assert_eq!(id_of(&api.get("workers")["lostWorkers"][0]["worker"]), id);
    assert!(api.lines("/lostWorkers")[0].starts_with(&format!("{name} ")));
    assert_eq!(api.get("workers/events")["workerEvents"], json!([]));
    assert!(forget().starts_with("Removed 1 "));
    pair.nodes[0].sees(&[]);
}

#[test]
fn a_restarted_master_keeps_exclusions_and_claims_no_heartbeat() {
    let pair = Pair::start();
    let id = pair.worker_id();
    write(&pair.master, "app-0", false);
    pair.at_master.post("workers/exclude", json!({"add": [id]}));
    let info = pair.at_master.get("applications/info");
    drop(pair.worker);
    pair.master.stop();

    let master = pair.nodes[0].start_master(0);
    let api = Api::of(&pair.nodes[0], &master);
    assert_eq!(ids(&api, "manualExcludedWorkers"), [id]);
    assert_eq!(
        api.get("workers")["workers"][0].get("lastHeartbeatTimestamp"),
        Some(&Value::Null)
    );
    assert!(
        String::from_utf8(pair.nodes[0].order(&["workers"]).stdout)
            .unwrap()
            .contains("none yet")
    );
    let unheard = json!([{"appId": "app", "lastHeartbeatTimestamp": null}]);
    assert_eq!(api.get("applications")["applications"], unheard);
    assert_eq!(api.get("applications/info"), info);
}

#[test]
fn applications_and_shuffles_are_listed_revised_and_deleted() {
    let pair = Pair::start();
    let (api, app) = (&pair.at_master, "<img src=x>\"é");
    let keys = [format!("{app}-0"), format!("{app}-1"), "other-0".to_owned()];
    for key in &keys {
        write(&pair.master, key, false);
    }
    assert_eq!(api.get("shuffles")["shuffleIds"], json!(keys));
    assert_eq!(api.lines("/shuffle"), keys);
    let first = &api.get("applications")["applications"][0];
    assert!(
        first["appId"] == app && first["lastHeartbeatTimestamp"].is_i64(),
        "{first}"
    );
    let info = &api.get("applications/info")["applications"][0];
    assert!(
        info["appId"] == app && info["registrationTime"].as_i64() > Some(0),
        "{info}"
    );
    assert!(info["userIdentifier"].as_str().unwrap().contains("`.`"));
    assert_eq!(
        api.get("applications/hostnames")["hostnames"],
        json!(["localhost"])
    );
    assert_eq!(api.lines("/hostnames"), ["localhost"]);
    let page = api.send("GET", "/applications", &[("accept", "text/html")], "");
    assert_eq!(page.headers["content-type"], "text/plain; charset=utf-8");
    assert_eq!(page.headers["x-content-type-options"], "nosniff");
    assert!(page.text.lines().any(|line| line.starts_with(app)));

    let shuffles = |app: &str, ids: &[i32]| json!({"appId": app, "shuffleIds": ids});
    api.refuses("shuffles/unregister", shuffles(app, &[0, -1]), "shuffle id");
    api.refuses("shuffles/unregister", shuffles(app, &[]), "at least one");
    assert!(
        api.post("shuffles/unregister", shuffles(app, &[1, 9]))
            .ends_with("Not registered: 9.")
    );
    api.post("shuffles/unregister", shuffles("misspelt", &[0]));
    let message = api.post(
        "applications/delete_apps",
        json!({"apps": ["other", "misspelt"]}),
    );
    assert!(
        message.contains("[other].") && message.ends_with(" Not running: misspelt."),
        "{message}"
    );
    eventually("the worker has deleted them", || {
        pair.at_worker.get("shuffles")["shuffleIds"] == json!([keys[0]])
    });
    api.post("applications/revise_lost_shuffles", shuffles(app, &[1]));
    assert_eq!(api.get("shuffles")["shuffleIds"], json!(keys[..2]));
}

#[test]
fn a_single_master_says_that_it_has_no_group() {
    let node = Node::new();
    let master = node.start_master(0);
    let api = Api::of(&node, &master);
    api.send("GET", "/api/v1/masters", &[], "")
        .expect_failure(400, "HA is not enabled");
    assert_eq!(api.lines("/masterGroupInfo"), ["HA is not enabled"]);
    api.refuses("ratis/election/step_down", json!({}), "HA is not enabled");
    api.attempt("POST", "ratis/election/pause", json!({}))
        .expect_failure(501, "cannot be paused");
}
