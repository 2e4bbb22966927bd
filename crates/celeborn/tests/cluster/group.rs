//! Three masters: what clients and workers see of them while the lead moves.

use croupier_auth::sealed;
use croupier_base::settings::Settings;
use croupier_celeborn::dynamic::Level;
use croupier_celeborn::master::Standing;
use croupier_celeborn::protocol::control::{Content, MASTER, Request};
use croupier_celeborn::protocol::{Typed, pb};
use croupier_raft::{CallError, Role};
use croupier_state::{Batch, Store};

use crate::master::{beat, expired, register, slots};
use crate::security::{self, log_in, with_cluster_secret, with_key};
use crate::store;
use crate::support::*;
use crate::tenants::{self, USER_BYTES};

const AUTH: (&str, &str) = ("celeborn.auth.enabled", "true");
const NO_LEADER: &str = "leader is not present";

struct Group {
    /// First, so that they stop before their directories go.
    masters: [Option<RunningMaster>; 3],
    hosts: [Machine; 3],
    settings: Settings,
}

impl Group {
    /// None runs yet.
    fn listed(mut settings: Settings) -> Self {
        let hosts: [_; 3] = std::array::from_fn(|_| Machine::new());
        settings.set("celeborn.master.ha.enabled", "true");
        for (id, host) in hosts.iter().enumerate() {
            let key = |name| format!("celeborn.master.ha.node.{id}.{name}");
            settings.set(key("host"), HOST);
            settings.set(key("ratis.port"), host.raft_port().to_string());
        }
        Self {
            masters: [None, None, None],
            hosts,
            settings,
        }
    }

    async fn start(settings: Settings) -> Self {
        let mut group = Self::listed(settings);
        group.start_all().await;
        group
    }

    async fn start_all(&mut self) {
        (0..3).for_each(|id| self.start_one(id));
        self.whole().await;
    }

    fn start_one(&mut self, id: usize) {
        let settings = (self.settings.clone()).with("celeborn.master.ha.node.id", id.to_string());
        self.masters[id] = None;
        self.masters[id] = Some(self.hosts[id].master(&settings));
    }

    fn master(&self, id: usize) -> &RunningMaster {
        self.masters[id].as_ref().unwrap()
    }

    async fn whole(&self) {
        let is_ready = |id| self.master(id).master.group().obstacle().is_none();
        eventually("all three vote", || (0..3).all(is_ready)).await;
    }

    async fn leader(&self) -> usize {
        let leads = |one: &RunningMaster| {
            one.master.group().figures().is_leader && one.master.own_overview().is_some()
        };
        let mut found = None;
        eventually("a master leads", || {
            found = (self.masters.iter()).position(|one| one.as_ref().is_some_and(leads));
            found.is_some()
        })
        .await;
        found.unwrap()
    }

    async fn make_leader(&self, id: usize) {
        while self.leader().await != id {
            let group = self.master(id).master.group();
            let _ = group.hand_over(Some(&id.to_string())).await;
        }
    }

    /// The reply, or the address that a redirect names.
    async fn ask<R: Typed>(&self, id: usize, message: &impl Typed) -> Result<R, String> {
        let request = Request {
            endpoint: MASTER,
            content: Content::Message(message.to_bare()),
        };
        let reply = self.hosts[id].connect().await.rpc(&request.encode()).await;
        match Content::decode(&reply.unwrap()).unwrap() {
            Content::Message(reply) => Ok(reply.parse().unwrap()),
            Content::Failure(exception) => Err(exception.leader.unwrap().peer),
            other => panic!("{other:?}"),
        }
    }

    async fn place(&self, shuffle_id: i32) {
        let request = pb::RequestSlots {
            shuffle_id,
            ..slots()
        };
        let reply: pb::RequestSlotsResponse =
            self.ask(self.leader().await, &request).await.unwrap();
        assert_eq!(reply.status, 0);
    }

    async fn live_shuffles(&self) -> Vec<i32> {
        self.master(self.leader().await)
            .applications()
            .remove(0)
            .shuffle_ids
    }
}

#[tokio::test]
async fn a_follower_passes_the_endpoint_check_and_holds_a_call_until_it_can_name_a_live_leader() {
    let mut group = Group::start(settings(&[])).await;
    group.make_leader(0).await;
    let check = Request {
        endpoint: "endpoint-verifier",
        content: Content::CheckExistence(MASTER.to_owned()),
    };
    let reply = group.hosts[1].connect().await.rpc(&check.encode()).await;
    assert_eq!(Content::decode(&reply.unwrap()), Ok(Content::Boolean(true)));
    let (quota, address) = (pb::CheckQuota::default(), |host: &Machine| {
        format!("{HOST}:{}", host.port())
    });
    let named = group.ask::<pb::CheckQuotaResponse>(1, &quota).await;
    assert_eq!(named, Err(address(&group.hosts[0])));

    group.masters[0] = None;
    match group.ask::<pb::CheckQuotaResponse>(1, &quota).await {
        Ok(reply) => assert!(reply.available),
        Err(named) => assert_eq!(named, address(&group.hosts[2])),
    }
}

#[tokio::test]
async fn each_leader_knows_every_shuffle_and_worker_of_the_last() {
    let mut group = Group::start(settings(&[])).await;
    register(&group.hosts[group.leader().await].connect().await, 1).await;
    for shuffle_id in 0..3 {
        group.place(shuffle_id).await;
        let leader = group.leader().await;
        group.masters[leader] = None;
        assert_eq!(group.live_shuffles().await, Vec::from_iter(0..=shuffle_id));
        group.start_one(leader);
        group.whole().await;
    }
    group.masters = [None, None, None];
    group.start_all().await;
    assert_eq!(group.live_shuffles().await, [0, 1, 2]);
}

#[tokio::test]
async fn a_leader_without_a_majority_expires_nothing_offers_nothing_and_blames_nobody() {
    let timeout = ("celeborn.master.heartbeat.application.timeout", "5s");
    let mut group = Group::start(settings(&[timeout])).await;
    group.make_leader(0).await;
    register(&group.hosts[0].connect().await, 1).await;
    group.place(0).await;
    (group.masters[1], group.masters[2]) = (None, None);

    // Each call is held for 3 s, so together they outlast the application's time-out.
    let other = pb::RequestSlots {
        application_id: "other".to_owned(),
        ..slots()
    };
    let offer = group.ask::<pb::RequestSlotsResponse>(0, &other).await;
    assert_eq!(offer.unwrap_err(), NO_LEADER);
    let report = beat(1, &["app-0", "stray-0"]);
    let reply = group
        .ask::<pb::HeartbeatFromWorkerResponse>(0, &report)
        .await;
    assert_eq!(reply.unwrap_err(), NO_LEADER);

    group.start_one(1);
    let leader = group.hosts[group.leader().await].connect().await;
    assert!(expired(&leader, &["app-0"]).await.is_empty());
}

#[tokio::test]
async fn a_worker_follows_the_lead_and_deletes_only_what_was_unregistered() {
    let mut group = Group::start(settings(&[])).await;
    let (machine, ports) = (Machine::new(), group.hosts.each_ref().map(Machine::port));
    group.make_leader(2).await;
    let worker = machine.worker(&beating_fast(&settings(&[])), &ports).await;
    group.master(2).sees(worker.id(), Standing::Available).await;
    let first = group.hosts[2].connect().await;
    let (kept, dropped) = (
        write(&first, "app-0", false).await,
        write(&first, "app-1", false).await,
    );
    kept.commit(1).await.unwrap();

    // Its ports stay open, like those of a frozen process.
    group.masters[2] = None;
    let next = group.hosts[group.leader().await].connect().await;
    dropped.unregister(&next).await.unwrap();
    eventually("one is deleted", || worker.data().shuffles().len() == 1).await;
    assert_eq!(read(&kept, &kept.locations[0]).await.unwrap(), batch());
}

#[tokio::test]
async fn a_group_that_has_lost_all_its_state_adopts_what_workers_hold() {
    let mut group = Group::start(settings(&[])).await;
    group.masters = [None, None, None];
    group.hosts.iter().for_each(Machine::lose_state);
    group.start_all().await;
    let leader = group.hosts[group.leader().await].connect().await;
    register(&leader, 1).await;
    assert!(expired(&leader, &["app-4"]).await.is_empty());
    assert_eq!(group.live_shuffles().await, [4]);
}

#[tokio::test]
async fn a_single_master_grows_to_three_and_each_can_then_lose_its_disk() {
    let mut group = Group::listed(settings(&[]));
    group.masters[1] = Some(group.hosts[1].master(&settings(&[])));
    register(&group.hosts[1].connect().await, 1).await;
    group.place(7).await;
    // The blank two must not take the silent one for blank.
    group.start_one(0);
    group.start_one(2);
    group.start_one(1);
    group.whole().await;
    for id in 0..3 {
        group.masters[id] = None;
        group.hosts[id].lose_state();
        group.start_one(id);
        group.whole().await;
        group.make_leader(id).await;
        assert_eq!(group.live_shuffles().await, [7]);
        assert_eq!(group.master(id).master.group().members().await.len(), 3);
    }
}

#[tokio::test]
async fn heartbeats_write_nothing_to_the_log() {
    let group = Group::start(settings(&[])).await;
    let leader = group.leader().await;
    let connection = group.hosts[leader].connect().await;
    register(&connection, 1).await;
    group.place(0).await;
    let figures = || group.master(leader).master.group().figures();
    let before = figures().log_index;
    let of_application = pb::HeartbeatFromApplication {
        app_id: "app".to_owned(),
        ..Default::default()
    };
    for round in 0..20 {
        let mut report = beat(1, &["app-0"]);
        report.disks[0].usable_space += round;
        report.high_workload = round % 2 == 0;
        let _: pb::HeartbeatFromWorkerResponse = group.ask(leader, &report).await.unwrap();
        let _: pb::OneWayMessageResponse = group.ask(leader, &of_application).await.unwrap();
    }
    assert_eq!(figures().log_index, before);
}

#[tokio::test]
async fn a_secret_registered_at_a_follower_opens_every_master_and_is_in_no_file() {
    const SECRET: &str = "a secret that is easy to find";
    let directory = tempfile::tempdir().unwrap();
    let knowing = |secret, settings| with_cluster_secret(directory.path(), secret, settings);
    let mut group = Group::start(knowing("first", settings(&[AUTH]))).await;
    group.make_leader(0).await;
    security::register(&group.hosts[1], "app", SECRET)
        .await
        .unwrap();
    assert_refused(
        security::register(&group.hosts[2], "app", "other").await,
        "another run",
    );

    // The cluster's secret may change, and a master may lose its disk with the key on it.
    for cluster_secret in ["first", "second"] {
        for host in &group.hosts {
            log_in(host.port(), "app", SECRET).await.unwrap();
            assert!(log_in(host.port(), "app", "wrong").await.is_err());
        }
        group.masters = [None, None, None];
        group.hosts[0].lose_state();
        group.settings = knowing(cluster_secret, group.settings.clone());
        group.start_all().await;
        group.make_leader(0).await;
    }
    log_in(group.hosts[0].port(), "app", SECRET).await.unwrap();
    group.masters = [None, None, None];
    for host in &group.hosts {
        let records = croupier_raft::read_records(&host.state()).unwrap();
        assert!(records.iter().any(|one| one.key == "master/secret/app"));
        let file = std::fs::read(host.state().join("raft.redb")).unwrap();
        assert!(
            !file
                .windows(SECRET.len())
                .any(|bytes| bytes == SECRET.as_bytes())
        );
    }
}

#[tokio::test]
async fn the_raft_port_takes_only_holders_of_the_secret_also_beside_stock_servers() {
    let directory = tempfile::tempdir().unwrap();
    let open = settings(&[AUTH, ("croupier.cluster.hasStockServers", "true")]);
    let group = Group::start(with_cluster_secret(directory.path(), "ours", open)).await;
    let mut stranger = Wire::to(group.hosts[0].raft_port()).await;
    let message = pb::RaftMessage::default();
    let outcome = stranger.ask::<pb::RaftMessage>("CroupierRaftEndpoint", &message);
    assert_refused(outcome.await, "needs authentication");
    assert!(
        log_in(group.hosts[0].raft_port(), "croupier-cluster", "theirs")
            .await
            .is_err()
    );
}

#[tokio::test]
async fn masters_speak_tls_to_each_other() {
    let directory = tempfile::tempdir().unwrap();
    let tls = settings(&[("celeborn.ssl.rpc_service.enabled", "true")]);
    let group = Group::start(with_key(&directory.path().join("a"), tls)).await;
    let (mut plain, message) = (
        Wire::to(group.hosts[0].raft_port()).await,
        pb::RaftMessage::default(),
    );
    assert!(
        (plain
            .ask::<pb::RaftMessage>("CroupierRaftEndpoint", &message)
            .await)
            .is_err()
    );
}

#[tokio::test]
async fn a_removal_that_would_leave_no_majority_is_refused() {
    let mut group = Group::start(settings(&[])).await;
    group.make_leader(0).await;
    group.masters[2] = None;
    let commands = group.master(1).master.group();
    while commands.members().await[2].role() != Role::Unreachable {}
    let refused = commands.remove("1").await.unwrap_err();
    assert!(matches!(refused, CallError::Refused(why) if why.contains("no majority")));
    assert_refused(
        commands.hand_over(Some("2")).await,
        "not a follower that answers",
    );
    commands.remove("2").await.unwrap();
    assert_eq!(commands.members().await.len(), 2);
}

#[tokio::test]
async fn a_former_leader_does_not_campaign_as_it_starts() {
    let mut group = Group::start(settings(&[])).await;
    let leader = group.leader().await;
    let term = |group: &Group| group.master(leader).master.group().figures().term;
    let before = term(&group);
    group.masters = [None, None, None];
    group.start_one(leader);
    let request = pb::CheckQuota::default();
    let reply = group.ask::<pb::CheckQuotaResponse>(leader, &request);
    assert_eq!(reply.await.unwrap_err(), NO_LEADER);
    assert_eq!(term(&group), before);
}

#[tokio::test]
async fn the_records_of_the_first_release_reach_a_whole_group_with_their_secrets() {
    let directory = tempfile::tempdir().unwrap();
    let mut group = Group::listed(with_cluster_secret(
        directory.path(),
        "ours",
        settings(&[AUTH]),
    ));
    let store = Store::open(&[group.hosts[2].state()], Default::default()).unwrap();
    let (name, mut batch) = (b"master/secret/app", Batch::default());
    batch.put(
        name,
        &sealed::seal(store.storage_key(), name, b"secret").unwrap(),
    );
    batch.put(b"master/application/app", &[]);
    batch.put(b"master/shuffle/app-3", &[]);
    store.commit(batch).await.unwrap();
    drop(store);

    group.start_all().await;
    group.masters[2] = None;
    assert_eq!(group.live_shuffles().await, [3]);
    log_in(group.hosts[0].port(), "app", "secret")
        .await
        .unwrap();
    let left = croupier_state::Inspection::of(&group.hosts[2].state()).unwrap();
    assert!(left.records().all(|(key, _)| !key.starts_with(b"master/")));
}

#[tokio::test]
async fn a_master_that_is_behind_the_log_s_start_gets_a_snapshot_in_many_parts() {
    // With long names, these few records take 11 MB of a log that is cut at 8 MiB.
    let (app_id, count) = ("a".repeat(200), 50_000);
    let slow = ("croupier.master.electionTimeout", "3s");
    let mut group = Group::start(settings(&[slow])).await;
    group.make_leader(0).await;
    group.masters[2] = None;
    // In steps, so that a slow machine commits each within the time that a call is held.
    for first in (0..count).step_by(1000) {
        let request = pb::ReviseLostShuffles {
            app_id: app_id.clone(),
            lost_shuffles: (first..first + 1000).collect(),
            ..Default::default()
        };
        let revive = async || {
            let leader = group.leader().await;
            group
                .ask::<pb::ReviseLostShufflesResponse>(leader, &request)
                .await
        };
        soon(async { while revive().await.is_err() {} }).await;
    }
    let leader = group.master(0).master.group();
    eventually("the log is cut", || leader.figures().log_bytes <= 8 << 20).await;

    group.start_one(2);
    group.whole().await;
    group.make_leader(2).await;
    assert_eq!(group.live_shuffles().await, Vec::from_iter(0..count));
}

#[tokio::test]
async fn a_leader_whose_disk_hangs_hands_over_and_points_to_its_successor() {
    let group = Group::start(settings(&[])).await;
    group.make_leader(0).await;
    register(&group.hosts[0].connect().await, 1).await;
    group.hosts[0].log.hang();
    group.place(0).await;
    let first = &group.master(0).master;
    eventually("it gives up the lead", || first.own_overview().is_none()).await;
    let successor = format!("{HOST}:{}", group.hosts[group.leader().await].port());
    let request = pb::CheckQuota::default();
    assert_eq!(
        group.ask::<pb::CheckQuotaResponse>(0, &request).await,
        Err(successor)
    );
    assert_eq!(first.group().obstacle(), Some("it cannot write its log"));

    group.hosts[0].log.resume();
    group.whole().await;
    group.make_leader(0).await;
    assert_eq!(group.live_shuffles().await, [0]);
}

#[tokio::test]
async fn settings_and_tags_given_to_a_follower_outlast_a_failover_and_a_restart_of_all() {
    let mut group = Group::start(settings(&[])).await;
    group.make_leader(0).await;
    let follower = &group.master(1).master;
    tenants::set(follower, "t.a", USER_BYTES, "1k").await;
    tenants::set(follower, "t", USER_BYTES, "2k").await;
    let (tenant, keys) = (Level::named("t", ""), vec![USER_BYTES.to_owned()]);
    follower.delete_settings(&tenant, keys).await.unwrap();
    let members = ["::1", "::1:1:2:3:4", "gone"];
    (follower.change_tag(&tenants::tag("ssd", &members)).await).unwrap();
    let removal = pb::ChangeTag {
        remove: vec!["gone".to_owned()],
        ..tenants::tag("ssd", &[])
    };
    follower.change_tag(&removal).await.unwrap();

    let assert_in_force = async |group: &Group| {
        let leader = group.leader().await;
        let config = group.master(leader).master.dynamic_config().await.unwrap();
        assert_eq!(tenants::lines(&config), [format!("t.a {USER_BYTES}=1k")]);
        assert_eq!(config.tags[0].members, members[..2]);
        let connection = group.hosts[leader].connect().await;
        tenants::store(&connection, &[("t.a", 1024)]).await;
        let objection = tenants::objection(&connection, "t.a").await;
        assert!(objection.ends_with(USER_BYTES), "{objection}");
    };
    group.masters[0] = None;
    assert_in_force(&group).await;
    group.masters = [None, None, None];
    group.start_all().await;
    assert_in_force(&group).await;
}

#[tokio::test]
async fn the_cluster_s_id_and_a_durable_worker_s_ports_outlast_the_leader() {
    let mut group = Group::start(settings(&[])).await;
    let (machine, ports) = (
        Machine::with(&Default::default()),
        group.hosts.each_ref().map(Machine::port),
    );
    let worker = machine.worker(&store::durable("w"), &ports).await;
    eventually("it has joined", || worker.is_in_touch()).await;
    let (id, cluster) = (worker.id().clone(), worker.cluster());
    drop(worker);
    machine.wipe();
    let leader = group.leader().await;
    group.masters[leader] = None;

    let identity = store::former(&store::durable("w"), &ports).await.unwrap();
    assert_eq!(identity.ports, store::ports_of(&id));
    let worker = machine.worker(&store::durable("w"), &ports).await;
    eventually("it has joined", || worker.is_in_touch()).await;
    assert_eq!(worker.cluster(), cluster);
}
