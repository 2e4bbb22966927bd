//! Three masters, of which any answers.

use croupier_celeborn::protocol::control::MASTER;
use croupier_celeborn::protocol::pb;
use serde_json::{Value, json};

use super::{Api, id_of, name_of, stranger};
use crate::remote::group::{Host, start_group};
use crate::remote::support::{connect, run, write};
use crate::support::{Node, eventually};

#[test]
fn a_follower_has_the_leader_answer_and_its_changes_outlast_that_leader() {
    let (a, b, c) = (Host::new(), Host::new(), Host::new());
    let [follower, second, leader] = start_group([&a, &b, &c]);
    c.takes_the_lead();
    let (api, machine) = (Api::of(&a.node, &follower), Node::new());
    let worker = machine.start_worker(leader.address("master"));
    a.node.sees(&["available"]);
    for key in ["app-0", "app-1", "other-0"] {
        write(&leader, key, false);
    }
    let id = id_of(&Api::of(&machine, &worker).get("workers"));
    assert_eq!(id_of(&api.get("workers")["workers"][0]), id);
    drop(worker);

    let too_many = Value::from_iter((0..=10_000).map(|port| {
        let mut worker = stranger();
        worker["rpcPort"] = port.into();
        worker
    }));
    api.refuses("workers/exclude", json!({"add": too_many}), "at most 10000");
    api.post("workers/exclude", json!({"add": [stranger()]}));
    api.post(
        "workers/events",
        json!({"eventType": "DECOMMISSION", "workers": [id]}),
    );
    api.post(
        "shuffles/unregister",
        json!({"appId": "app", "shuffleIds": [1]}),
    );
    api.post("applications/delete_apps", json!({"apps": ["other"]}));
    let quota = json!({"celeborn.quota.user.diskFileCount": "77"});
    api.post(
        "conf/dynamic/upsert",
        json!({"level": "SYSTEM", "configs": quota}),
    );

    drop(leader);
    eventually("another master leads", || {
        follower.get("/api/v1/shuffles").0 == 200
    });
    assert_eq!(api.get("shuffles")["shuffleIds"], json!(["app-0"]));
    assert_eq!(api.lines("/excludedWorkers"), [name_of(&stranger())]);
    assert_eq!(api.lines("/decommissionWorkers"), [name_of(&id)]);
    assert!(api.text("/listDynamicConfigs").contains(" 77\n"));

    drop(second);
    eventually("it says that none leads", || {
        follower.get("/api/v1/workers").0 == 503
    });
}

#[test]
fn the_group_is_listed_and_changed_through_any_master() {
    let (a, b, c, d) = (Host::new(), Host::new(), Host::new(), Host::new());
    let masters = start_group([&a, &b, &c]);
    let api = Api::of(&a.node, &masters[0]);
    let leader = || api.get("masters")["leader"]["address"].clone();
    let change = |path: &str, body: Value| {
        eventually(path, || {
            api.attempt("POST", path, body.clone()).status == 200
        });
    };
    change("ratis/election/transfer", json!({"peerAddress": b.address}));
    eventually("it leads", || leader() == b.address);
    let group = api.get("masters");
    assert_eq!(group["masterCommitInfo"].as_array().unwrap().len(), 3);
    assert!(
        group["logInfo"]["committed"]["index"].as_u64() > Some(0),
        "{group}"
    );
    assert_eq!(
        Api::of(&c.node, &masters[2]).get("masters")["groupId"],
        group["groupId"]
    );
    assert!(api.lines("/masterGroupInfo")[1].starts_with("leader info: "));
    api.refuses(
        "ratis/election/transfer",
        json!({"peerAddress": "x:1"}),
        "no master has",
    );
    change("ratis/election/step_down", json!({}));
    eventually("another leads", || {
        [&a, &c].iter().any(|host| leader() == host.address)
    });

    let peer = |address: &str| json!({"peers": [{"id": d.address, "address": address}]});
    change("ratis/peer/add", peer(&d.address));
    let _fourth = d.start(&[&a, &b, &c, &d]);
    d.becomes_ready();
    api.refuses("ratis/peer/remove", peer(&c.address), "is not at");
    change("ratis/peer/remove", peer(&d.address));
    eventually("it has left", || a.roles().len() == 3);
}

#[test]
fn lists_that_take_several_messages_between_masters_are_whole() {
    const WORKERS: i32 = 70;
    const APPLICATIONS: usize = 700;
    let (a, b, c) = (Host::new(), Host::new(), Host::new());
    let [follower, _second, leader] = start_group([&a, &b, &c]);
    c.takes_the_lead();
    let disks = Vec::from_iter((0..64).map(|number| pb::DiskInfo {
        mount_point: format!("/{number:0599}"),
        ..Default::default()
    }));
    let apps = Vec::from_iter((0..APPLICATIONS).map(|number| format!("{number:0255}")));
    let introductions = async {
        let master = connect(&leader).await?;
        for rpc_port in 0..WORKERS {
            let worker = pb::RegisterWorker {
                host: "elsewhere".to_owned(),
                rpc_port,
                disks: disks.clone(),
                ..Default::default()
            };
            let _: pb::RegisterWorkerResponse = master.ask(MASTER, &worker).await?;
        }
        let extra_info = [("note".to_owned(), "x".repeat(1900))];
        let infos = Vec::from_iter(apps.iter().map(|id| pb::RegisterApplicationInfo {
            app_id: id.clone(),
            extra_info: extra_info.clone().into(),
            ..Default::default()
        }));
        let asks = infos
            .iter()
            .map(|info| master.ask::<pb::OneWayMessageResponse>(MASTER, info));
        futures_util::future::try_join_all(asks).await
    };
    run(introductions).unwrap();

    let api = Api::of(&a.node, &follower);
    let column = |path: &str, list: &str, field: &str| {
        Value::from_iter(
            api.get(path)[list]
                .as_array()
                .unwrap()
                .iter()
                .map(|one| one[field].clone()),
        )
    };
    // Each of these large replies has to give its turn back.
    for _ in 0..2 {
        assert_eq!(
            column("applications/info", "applications", "appId"),
            json!(apps)
        );
        assert_eq!(
            column("workers", "workers", "rpcPort"),
            Value::from_iter(0..WORKERS)
        );
    }
}
