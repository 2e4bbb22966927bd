//! Dynamic settings, and the quotas and tags that they make.

use std::collections::BTreeMap;
use std::path::PathBuf;

use croupier_base::settings::Settings;
use croupier_celeborn::client::Connection;
use croupier_celeborn::dynamic::Level;
use croupier_celeborn::master::Master;
use croupier_celeborn::protocol::control::MASTER;
use croupier_celeborn::protocol::{Status, pb};
use croupier_celeborn::security::Security;
use croupier_raft::CallError;

use crate::master::{INTERRUPTS, beat, is_interrupted, register, send, slots, worker};
use crate::support::*;

pub const USER_BYTES: &str = "celeborn.quota.user.diskBytesWritten";
const TENANT_BYTES: &str = "celeborn.quota.tenant.diskBytesWritten";
const CLUSTER_FILES: &str = "celeborn.quota.cluster.diskFileCount";
const TAGS: &str = "celeborn.tags.tagsExpr";
const PREFER_CLIENT: &str = "celeborn.tags.preferClientTagsExpr";
const USER_SPEED: &str = "celeborn.worker.congestionControl.userProduceSpeed.high.watermark";

/// `who` is `tenant.user`, `tenant`, or empty for the system.
fn level(who: &str) -> Level {
    let (tenant, user) = who.split_once('.').unwrap_or((who, ""));
    Level::named(tenant, user)
}

fn user(who: &str) -> pb::UserIdentifier {
    let (tenant, name) = who.split_once('.').unwrap();
    pb::UserIdentifier {
        tenant_id: tenant.to_owned(),
        name: name.to_owned(),
    }
}

fn values(pairs: &[(&str, &str)]) -> BTreeMap<String, String> {
    (pairs.iter().map(|&(key, value)| (key.into(), value.into()))).collect()
}

pub async fn set(master: &Master, who: &str, key: &str, value: &str) {
    let (level, values) = (level(who), values(&[(key, value)]));
    master.upsert_settings(&level, values).await.unwrap();
}

async fn unset(master: &Master, who: &str, key: &str) -> Result<(), CallError> {
    (master.delete_settings(&level(who), vec![key.to_owned()])).await
}

pub fn tag(name: &str, members: &[&str]) -> pb::ChangeTag {
    pb::ChangeTag {
        name: name.to_owned(),
        add: members.iter().map(|&one| one.to_owned()).collect(),
        ..Default::default()
    }
}

/// Each as `tenant.user key=value`, with a star if it is from the file.
pub fn lines(config: &pb::DynamicConfig) -> Vec<String> {
    let lines = config.levels.iter().flat_map(|level| {
        level.values.iter().map(|(key, value)| {
            let star = if level.from_file.contains(key) {
                "*"
            } else {
                ""
            };
            format!("{}.{} {key}={value}{star}", level.tenant, level.user)
        })
    });
    lines.collect()
}

/// Has worker 1 report that each user's application, of the same name, stores this many bytes.
pub async fn store(master: &Connection, held: &[(&str, i64)]) {
    register(master, 1).await;
    let mut report = beat(1, &[]);
    for &(who, bytes) in held {
        let sum = report.consumption.entry(user(who).key()).or_default();
        (sum.disk_bytes_written, sum.disk_file_count) = (bytes, 1);
        (sum.applications.entry(who.to_owned()).or_default()).disk_bytes_written = bytes;
    }
    send(master, report).await;
}

/// Why Spark would keep the user's next shuffle; empty if it would not.
pub async fn objection(master: &Connection, who: &str) -> String {
    let user = Some(user(who));
    let reply: pb::CheckQuotaResponse = master.ask(MASTER, &pb::CheckQuota { user }).await.unwrap();
    assert_eq!(reply.available, reply.reason.is_empty());
    reply.reason
}

async fn refused(master: &Connection, users: &[(&'static str, i64)]) -> Vec<&'static str> {
    let mut refused = Vec::new();
    for &(who, _) in users {
        refused.extend((!objection(master, who).await.is_empty()).then_some(who));
    }
    refused
}

fn slots_of(who: &str, client_tags: &str) -> pb::RequestSlots {
    pb::RequestSlots {
        application_id: who.to_owned(),
        user: Some(user(who)),
        tags_expr: client_tags.to_owned(),
        ..slots()
    }
}

/// The numbers of all workers in the offer, spare ones too.
async fn offered(master: &Connection, request: pb::RequestSlots) -> Vec<i32> {
    let reply: pb::RequestSlotsResponse = master.ask(MASTER, &request).await.unwrap();
    let is_offered =
        |&number: &i32| (reply.worker_resource).contains_key(&worker(number).to_string());
    assert_eq!(
        reply.status == Status::Success as i32,
        !reply.worker_resource.is_empty()
    );
    (1..=3).filter(is_offered).collect()
}

async fn has_workers(master: &Connection) -> bool {
    let reply =
        master.ask::<pb::CheckWorkersAvailableResponse>(MASTER, &pb::CheckWorkersAvailable {});
    reply.await.unwrap().available
}

/// Workers 1 and 2 are `ssd`, and 2 and 3 are `prod`.
async fn tag_three_workers(master: &Master, connection: &Connection) {
    for number in 1..=3 {
        register(connection, number).await;
    }
    let [one, two, three] = [1, 2, 3].map(|number| worker(number).to_string());
    for change in [tag("ssd", &[&one, &two]), tag("prod", &[&two, &three])] {
        master.change_tag(&change).await.unwrap();
    }
}

struct File {
    directory: tempfile::TempDir,
}

impl File {
    fn with(text: &str) -> Self {
        let file = Self {
            directory: tempfile::tempdir().unwrap(),
        };
        file.write(text);
        file
    }

    fn path(&self) -> PathBuf {
        self.directory.path().join("dynamicConfig.yaml")
    }

    fn write(&self, text: &str) {
        let next = self.directory.path().join("next");
        std::fs::write(&next, text).unwrap();
        std::fs::rename(next, self.path()).unwrap();
    }

    fn settings(&self, pairs: &[(&str, &str)]) -> Settings {
        (settings(pairs).with("celeborn.dynamicConfig.store.backend", "FS"))
            .with("celeborn.dynamicConfig.refresh.interval", "100ms")
            .with(
                "celeborn.dynamicConfig.store.fs.path",
                self.path().to_str().unwrap(),
            )
    }
}

fn for_tenant_t(key: &str, value: &str) -> String {
    format!("- tenantId: t\n  level: TENANT\n  config:\n    {key}: {value}\n")
}

#[tokio::test]
async fn the_nearest_level_sets_a_quota_from_the_next_check_on() {
    let machine = Machine::new();
    let running = machine.master(&settings(&[(USER_BYTES, "900")]));
    let (master, connection) = (&running.master, machine.connect().await);
    let held = [("t.a", 1000), ("t.b", 500), ("u.a", 100)];
    store(&connection, &held).await;
    assert_eq!(refused(&connection, &held).await, ["t.a"]);
    for (who, key, value, expected) in [
        ("", USER_BYTES, "100", &["t.a", "t.b", "u.a"][..]),
        ("t", USER_BYTES, "1k", &["u.a"]),
        ("t.b", USER_BYTES, "500", &["t.b", "u.a"]),
        ("u.a", USER_BYTES, "0", &["t.b"]),
        ("", "celeborn.quota.user.enabled", "false", &[]),
        ("", TENANT_BYTES, "1500", &["t.a", "t.b"]),
        ("t", TENANT_BYTES, "1501", &[]),
        ("", CLUSTER_FILES, "3", &["t.a", "t.b", "u.a"]),
        ("", CLUSTER_FILES, "-1", &[]),
        ("", "celeborn.quota.user.enabled", "true", &["t.b"]),
    ] {
        set(master, who, key, value).await;
        let now = refused(&connection, &held).await;
        assert_eq!(now, expected, "after {key}={value} for {who:?}");
    }
    assert_eq!(
        objection(&connection, "t.b").await,
        format!(r#"user "b" of tenant "t" stores 500 bytes, and the limit is 500 by {USER_BYTES}"#)
    );
    // Spark fails if slots are refused, so a shuffle that has passed the check gets them.
    assert_eq!(offered(&connection, slots_of("t.b", "")).await, [1]);

    set(master, "v.idle", USER_BYTES, "7").await;
    let quotas = master.overview().await.unwrap().quotas;
    let rows =
        (quotas.iter()).map(|one| (&*one.tenant, &*one.user, one.stored_bytes, one.max_bytes));
    let expected = [
        ("", "", 1600, None),
        ("t", "", 1500, Some(1501)),
        ("t", "a", 1000, Some(1024)),
        ("t", "b", 500, Some(500)),
        ("u", "", 100, Some(1500)),
        ("u", "a", 100, None),
        ("v", "", 0, Some(1500)),
        ("v", "idle", 0, Some(7)),
    ];
    assert_eq!(Vec::from_iter(rows), expected);

    for who in ["t.b", "t", "u.a", ""] {
        unset(master, who, USER_BYTES).await.unwrap();
    }
    assert_eq!(refused(&connection, &held).await, ["t.a"]);
}

#[tokio::test]
async fn a_name_shares_no_quota_with_those_that_begin_like_it() {
    let machine = Machine::new();
    let _master = machine.master(&settings(&[(USER_BYTES, "100"), (TENANT_BYTES, "150")]));
    let connection = machine.connect().await;
    let held = [("t.a", 60), ("t.ab", 60), ("tt.a", 90), ("tt.b", 90)];
    store(&connection, &held).await;
    assert_eq!(refused(&connection, &held).await, ["tt.a", "tt.b"]);
}

#[tokio::test]
async fn an_interruption_ends_when_the_quota_is_raised() {
    let machine = Machine::new();
    let running = machine.master(&settings(&[]));
    let (master, connection) = (&running.master, machine.connect().await);
    store(&connection, &[("t.a", 1000)]).await;
    set(master, "t.a", USER_BYTES, "500").await;
    assert!(!is_interrupted(&connection, "t.a").await);
    set(master, "", INTERRUPTS.0, "true").await;
    assert!(is_interrupted(&connection, "t.a").await);
    assert!(running.applications()[0].interruption.ends_with(USER_BYTES));
    set(master, "t.a", USER_BYTES, "900").await;
    assert!(is_interrupted(&connection, "t.a").await);
    set(master, "t.a", USER_BYTES, "2k").await;
    assert!(!is_interrupted(&connection, "t.a").await);
}

#[tokio::test]
async fn a_bad_change_is_refused_whole_and_by_name() {
    let machine = Machine::new();
    let running = machine.master(&settings(&[]));
    let master = &running.master;
    let long = "x".repeat(600);
    let many = String::from_iter((0..17).map(|number| format!("{number},")));
    for (level, key, value, cause) in [
        (level("t"), USER_BYTES, "1.5g", "expected a size"),
        (level("t"), TAGS, &*long, "512 bytes"),
        (level("t"), TAGS, &*many, "up to 16 tags"),
        (
            level("t"),
            "celeborn.master.port",
            "1",
            "not a setting that",
        ),
        (level("t"), CLUSTER_FILES, "1", "only be set for the whole"),
        (level("t.a"), TENANT_BYTES, "1", "cluster or a tenant"),
        (level("t`"), USER_BYTES, "1", "has a name of"),
        (level("t.a\nb"), USER_BYTES, "1", r#""a\nb""#),
        (level(&long), USER_BYTES, "1", "has a name of"),
        (level(".a"), USER_BYTES, "1", "has a name of"),
        (
            Level::Tenant(String::new()),
            USER_BYTES,
            "1",
            "has a name of",
        ),
    ] {
        let values = values(&[(PREFER_CLIENT, "true"), (key, value)]);
        assert_refused(master.upsert_settings(&level, values).await, cause);
    }
    assert_refused(unset(master, "", "celeborn.quota").await, "not a setting");
    for (change, cause) in [
        (tag("a,b", &["host"]), "without commas"),
        (tag("", &["host"]), "a tag has"),
        (tag("ssd", &["host", "host:9097"]), "HOST:RPC:PUSH"),
    ] {
        assert_refused(master.change_tag(&change).await, cause);
    }
    let hosts = Vec::from_iter((0..17_000).map(|number| format!("{number:0250}")));
    let crowd = tag("ssd", &Vec::from_iter(hosts.iter().map(String::as_str)));
    assert_refused(master.change_tag(&crowd).await, "4 MiB");
    let config = master.dynamic_config().await.unwrap();
    assert!(lines(&config).is_empty() && config.tags.is_empty());
}

#[tokio::test]
async fn a_shuffle_goes_only_to_workers_with_every_tag_of_the_expression_that_counts() {
    let machine = Machine::new();
    let running = machine.master(&settings(&[]));
    let (master, connection) = (&running.master, machine.connect().await);
    tag_three_workers(master, &connection).await;
    let repeated = "ssd,".repeat(100);
    let of = async |who, client_tags| offered(&connection, slots_of(who, client_tags)).await;
    assert_eq!(of("t.a", "").await, [1, 2, 3]);
    assert_eq!(of("t.a", "ssd").await, [1, 2]);
    assert_eq!(of("t.a", " ssd , prod,").await, [2]);
    assert_eq!(of("t.a", &repeated).await, [1, 2]);

    set(master, "t", TAGS, "prod").await;
    assert_eq!(of("t.a", "ssd").await, [2, 3]);
    assert_eq!(of("u.a", "").await, [1, 2, 3]);
    set(master, "t.b", PREFER_CLIENT, "true").await;
    assert_eq!(of("t.b", "ssd").await, [1, 2]);
    set(master, "u", PREFER_CLIENT, "false").await;
    assert_eq!(of("u.a", "ssd").await, [1, 2, 3]);

    master.change_tag(&tag("prod", &[HOST])).await.unwrap();
    assert_eq!(of("t.a", "").await, [1, 2, 3]);
    let tags = Vec::from_iter(running.workers().into_iter().map(|one| one.tags.join(",")));
    assert_eq!(tags, ["prod,ssd", "prod,ssd", "prod"]);
    let tags = master.dynamic_config().await.unwrap().tags;
    assert_eq!([tags[0].available, tags[1].available], [3, 2]);

    set(master, "t", TAGS, "gpu").await;
    assert!(of("t.a", "").await.is_empty());
    set(master, "", "celeborn.tags.enabled", "false").await;
    assert_eq!(of("t.a", "").await, [1, 2, 3]);
}

#[tokio::test]
async fn too_few_tagged_workers_fail_the_checks_that_let_spark_fall_back() {
    let machine = Machine::new();
    let running = machine.master(&settings(&[]));
    let (master, connection) = (&running.master, machine.connect().await);
    tag_three_workers(master, &connection).await;
    set(master, "t", TAGS, "gpu").await;
    let no_gpu = "too few available workers have the tags gpu";
    assert_eq!(objection(&connection, "t.a").await, no_gpu);
    assert_eq!(objection(&connection, "u.a").await, "");

    // A client's own tags, and its wish for replicas, are known from its first shuffle on.
    assert!(
        offered(&connection, slots_of("u.a", "gpu"))
            .await
            .is_empty()
    );
    assert_eq!(objection(&connection, "u.a").await, no_gpu);
    assert!(!has_workers(&connection).await);
    let replicated = pb::RequestSlots {
        should_replicate: true,
        ..slots_of("u.b", "ssd")
    };
    assert_eq!(offered(&connection, replicated).await, [1, 2]);
    assert!(has_workers(&connection).await);
    assert!(
        running
            .order(worker(1), pb::WorkerEvent::Decommission)
            .await
    );
    assert!(!has_workers(&connection).await);
    assert!(objection(&connection, "u.b").await.ends_with("tags ssd"));
}

#[tokio::test]
async fn the_log_beats_the_file_which_beats_the_static_settings() {
    let text = for_tenant_t(USER_BYTES, "200") + "- level: SYSTEM\n  tags:\n    ssd: [a]\n";
    let (machine, file) = (Machine::new(), File::with(&text));
    let running = machine.master(&file.settings(&[(USER_BYTES, "100")]));
    let (master, connection) = (&running.master, machine.connect().await);
    store(&connection, &[("t.a", 1), ("u.a", 1)]).await;
    let limits = || {
        let quotas = master.own_overview().unwrap().quotas.into_iter();
        Vec::from_iter(quotas.filter_map(|one| one.max_bytes))
    };
    assert_eq!(limits(), [200, 100]);
    set(master, "", USER_BYTES, "300").await;
    assert_eq!(limits(), [200, 300]);
    let listed = lines(&master.dynamic_config().await.unwrap());
    let expected = [
        format!(". {USER_BYTES}=300"),
        format!("t. {USER_BYTES}=200*"),
    ];
    assert_eq!(listed, expected);
    set(master, "t", USER_BYTES, "400").await;
    assert_eq!(limits(), [400, 300]);
    unset(master, "t", USER_BYTES).await.unwrap();
    assert_eq!(limits(), [200, 300]);
    assert_refused(unset(master, "t", USER_BYTES).await, "dynamicConfig.yaml");

    master.change_tag(&tag("ssd", &["b"])).await.unwrap();
    let ssd = master.dynamic_config().await.unwrap().tags.remove(0);
    assert_eq!(
        [ssd.members.join(","), ssd.from_file.join(",")],
        ["a,b", "a"]
    );
    let clear = pb::ChangeTag {
        clear: true,
        ..tag("ssd", &[])
    };
    assert_refused(master.change_tag(&clear).await, "dynamicConfig.yaml");
    // As in Celeborn, a client's tags count beside a file only if they are preferred.
    assert_eq!(offered(&connection, slots_of("u.a", "gpu")).await, [1]);
}

#[tokio::test]
async fn a_bad_file_keeps_its_last_good_values_and_stops_a_start() {
    let (machine, file) = (
        Machine::new(),
        File::with(&for_tenant_t(TENANT_BYTES, "1k")),
    );
    let settings = file.settings(&[]);
    let running = machine.master(&settings);
    let master = &running.master;
    let limit = || master.own_overview().unwrap().quotas[1].max_bytes;
    let says = |cause: &str| master.file_problem().is_some_and(|why| why.contains(cause));
    for (text, cause) in [
        (for_tenant_t(TENANT_BYTES, "lots"), "found \"lots\""),
        (for_tenant_t(TENANT_BYTES, "[1"), "line "),
        (String::new(), "it is empty"),
    ] {
        file.write(&text);
        eventually(cause, || says(cause)).await;
        assert_eq!(limit(), Some(1024));
        let security = Security::for_master(&settings).unwrap();
        assert_refused(Master::check(&settings, &security), cause);
    }
    std::fs::remove_file(file.path()).unwrap();
    eventually("it is missed", || says("cannot read")).await;
    assert_eq!(limit(), Some(1024));

    file.write(&for_tenant_t(TENANT_BYTES, "2k"));
    eventually("it is read", || limit() == Some(2048)).await;
    assert_eq!(master.file_problem(), None);
}

#[tokio::test]
async fn a_worker_has_the_master_s_rate_limits_over_those_in_its_own_file() {
    let (host, machine) = (Machine::new(), Machine::new());
    let file = File::with(&for_tenant_t(USER_SPEED, "1m"));
    let running = host.master(&settings(&[]));
    let master = &running.master;
    set(master, "t", USER_BYTES, "1g").await;
    let worker = (machine.worker(&beating_fast(&file.settings(&[])), &[host.port()])).await;
    let has = async |value: &str| {
        let expected = [format!("t. {USER_SPEED}={value}")];
        eventually(value, || lines(&worker.dynamic_config()) == expected).await;
    };
    has("1m*").await;
    set(master, "t", USER_SPEED, "2m").await;
    has("2m").await;
    file.write(&for_tenant_t(USER_SPEED, "3m"));
    unset(master, "t", USER_SPEED).await.unwrap();
    has("3m*").await;
}

#[tokio::test]
async fn settings_are_sent_only_to_a_worker_that_lacks_them() {
    let machine = Machine::new();
    let running = machine.master(&settings(&[]));
    let connection = machine.connect().await;
    set(&running.master, "t", USER_SPEED, "2m").await;
    register(&connection, 1).await;
    let news = async |settings_fingerprint| {
        let beat = pb::HeartbeatFromWorker {
            settings_fingerprint,
            ..beat(1, &[])
        };
        send(&connection, beat).await.settings
    };
    assert_eq!(news(None).await, None);
    let known = news(Some(0)).await.unwrap().fingerprint;
    set(&running.master, "t", USER_BYTES, "1g").await;
    assert_eq!(news(Some(known)).await, None);
    set(&running.master, "t", USER_SPEED, "3m").await;
    assert!(news(Some(known)).await.is_some());
}
