//! An application id that is used again, with heartbeats too rare to clear anything away.

use std::collections::BTreeMap;
use std::process::Command;

use croupier_base::settings::Settings;
use croupier_celeborn::protocol::control::{Content, MASTER, Request, WORKER};
use croupier_celeborn::protocol::{
    Bare, Header, Location, Mode, Slice, Status, Typed, WorkerId, pack, pb,
};
use croupier_celeborn::security::prove;
use croupier_state::Condition;
use rustix::fs::{CWD, RenameFlags, renameat_with};

use crate::recording::{self, body};
use crate::support::{
    HOST, Machine, RunningMaster, RunningWorker, Wire, assert_refused, beating_fast, eventually,
    settings, soon, write,
};

const APP: &str = "nightly";
const KEY: &str = "nightly-0";
const IN_USE: &str = "already registered by another run";

struct Cluster {
    host: Machine,
    master: Option<RunningMaster>,
    machines: Vec<Machine>,
    workers: Vec<RunningWorker>,
    settings: Settings,
    authenticates: bool,
}

impl Cluster {
    async fn start(workers: usize, authenticates: bool) -> Self {
        let settings = match authenticates {
            true => settings(&[
                ("celeborn.auth.enabled", "true"),
                ("croupier.cluster.hasStockServers", "true"),
            ]),
            false => settings(&[]),
        };
        let host = Machine::new();
        let mut cluster = Self {
            master: Some(host.master(&settings)),
            host,
            machines: (0..workers).map(|_| Machine::new()).collect(),
            workers: Vec::new(),
            settings,
            authenticates,
        };
        for _ in 0..workers {
            cluster.start_worker(&cluster.settings.clone()).await;
        }
        cluster
    }

    async fn start_worker(&mut self, settings: &Settings) {
        let port = match self.authenticates {
            true => self.host.internal_port(),
            false => self.host.port(),
        };
        let machine = &self.machines[self.workers.len()];
        self.workers.push(machine.worker(settings, &[port]).await);
    }

    fn restart_master(&mut self) {
        self.master = None;
        self.master = Some(self.host.master(&self.settings));
    }

    /// A driver that listens on `port`, and whose maps write `rows`, which is also its secret.
    async fn try_run(&self, port: u16, rows: &'static str) -> Result<Run, String> {
        let mut master = Wire::to(self.host.port()).await;
        if self.authenticates {
            for step in recording::of("auth_client_0_5_4").take(2) {
                master.rpc(body(&step.request)).await?;
            }
            let request = pb::RegisterApplicationRequest {
                id: APP.to_owned(),
                secret: rows.to_owned(),
            };
            master.rpc(&request.to_bare().encode()).await?;
        }
        Ok(Run {
            port,
            rows,
            authenticates: self.authenticates,
            master: self.host.port(),
            wires: [(self.host.port(), master)].into(),
        })
    }

    async fn run(&self, port: u16, rows: &'static str) -> Run {
        self.try_run(port, rows).await.unwrap()
    }

    async fn assert_newcomer_is_refused(&self) {
        let offer = async { self.try_run(2, "second").await?.offer(false, &[]).await };
        assert_refused(offer.await, IN_USE);
    }
}

/// Keeps one connection to each port, as Celeborn's client does. Dropping it is a kill.
struct Run {
    port: u16,
    rows: &'static str,
    authenticates: bool,
    master: u16,
    wires: BTreeMap<u16, Wire>,
}

impl Run {
    async fn wire(&mut self, port: u16) -> &mut Wire {
        if !self.wires.contains_key(&port) {
            let mut wire = Wire::to(port).await;
            if self.authenticates {
                soon(prove(&mut wire.0, APP, &self.rows.into()))
                    .await
                    .unwrap();
            }
            self.wires.insert(port, wire);
        }
        self.wires.get_mut(&port).unwrap()
    }

    async fn ask<R: Typed>(&mut self, port: u16, message: &impl Typed) -> Result<R, String> {
        let endpoint = if port == self.master { MASTER } else { WORKER };
        let content = Content::Message(message.to_bare());
        let request = Request { endpoint, content }.encode_from(HOST, self.port);
        match Content::decode(&self.wire(port).await.rpc(&request).await?).unwrap() {
            Content::Message(reply) => Ok(reply.parse().unwrap()),
            Content::Failure(exception) => Err(exception.message),
            other => panic!("{other:?}"),
        }
    }

    /// The copies of the one partition of shuffle 0, the primary first.
    async fn offer(
        &mut self,
        should_replicate: bool,
        avoided: &[&WorkerId],
    ) -> Result<Vec<Location>, String> {
        let request = pb::RequestSlots {
            application_id: APP.to_owned(),
            partition_ids: vec![0],
            should_replicate,
            excluded_workers: avoided.iter().map(|id| id.to_info()).collect(),
            ..Default::default()
        };
        let reply: pb::RequestSlotsResponse = self.ask(self.master, &request).await?;
        let mut copies = reply.locations().unwrap();
        copies.sort_by_key(|copy| copy.mode);
        assert_eq!(copies.len(), 1 + usize::from(should_replicate));
        Ok(copies)
    }

    async fn reserve(&mut self, copy: &Location) -> Result<(), String> {
        let request = pb::ReserveSlots {
            application_id: APP.to_owned(),
            split_threshold: 1 << 30,
            packed: Some(pack(std::slice::from_ref(copy))),
            ..Default::default()
        };
        let reply: pb::ReserveSlotsResponse =
            self.ask(copy.place.worker.rpc_port, &request).await?;
        (reply.status == 0).then_some(()).ok_or(reply.reason)
    }

    fn batch(&self) -> Vec<u8> {
        let header = [0, 0, 0, self.rows.len() as i32].map(i32::to_ne_bytes);
        [header.as_flattened(), self.rows.as_bytes()].concat()
    }

    async fn push(&mut self, primary: &Location) -> Result<Vec<u8>, String> {
        let (unique_id, batch) = (&primary.unique_id(), self.batch());
        let header = Header::PushData {
            id: 1,
            mode: Mode::Primary,
            shuffle_key: KEY,
            unique_id,
        };
        let wire = self.wire(primary.place.worker.push_port).await;
        wire.request(header, &batch).await
    }

    async fn fill(&mut self, copies: &[Location]) {
        for copy in copies {
            self.reserve(copy).await.unwrap();
        }
        assert_eq!(self.push(&copies[0]).await.unwrap(), b"");
    }

    /// As a client does, revives the partition for as long as its push is split. Returns the
    /// copies that took the push, having committed the others.
    async fn fill_or_revive(&mut self, copies: &[Location]) -> Vec<Location> {
        let mut copies = copies.to_vec();
        for _ in 0..10 {
            for copy in &copies {
                self.reserve(copy).await.unwrap();
            }
            match self.push(&copies[0]).await.unwrap()[..] {
                [] => return copies,
                ref reply => assert_eq!(reply, [Status::HardSplit as u8]),
            }
            for copy in &mut copies {
                assert_eq!(self.commit(copy).await, 0);
                copy.epoch += 1;
            }
        }
        panic!("every epoch is split");
    }

    async fn commit(&mut self, copy: &Location) -> i32 {
        let ids = |mode| Vec::from_iter((copy.mode == mode).then(|| copy.unique_id()));
        let request = pb::CommitFiles {
            application_id: APP.to_owned(),
            primary_ids: ids(Mode::Primary),
            replica_ids: ids(Mode::Replica),
            map_attempts: vec![0],
            ..Default::default()
        };
        let reply = self.ask::<pb::CommitFilesResponse>(copy.place.worker.rpc_port, &request);
        reply.await.unwrap().status
    }

    async fn read(&mut self, copy: &Location) -> Result<Vec<u8>, String> {
        let open = pb::OpenStream {
            shuffle_key: KEY.to_owned(),
            file_name: copy.file_name(),
            end_index: i32::MAX,
            ..Default::default()
        };
        let wire = self.wire(copy.place.worker.fetch_port).await;
        let opened = wire.rpc(&open.to_bare().encode()).await?;
        let pb::StreamHandler { stream_id, .. } = Bare::decode(&opened).unwrap().parse().unwrap();
        let slice = Slice {
            stream_id,
            chunk_index: 0,
            offset: 0,
            len: i32::MAX,
        };
        wire.request(Header::ChunkFetchRequest(slice), &[]).await
    }

    /// Commits the copies, and insists that each holds this run's rows and no others.
    async fn finish(&mut self, copies: &[Location]) {
        for copy in copies {
            assert_eq!(self.commit(copy).await, 0);
            assert_eq!(self.read(copy).await.unwrap(), self.batch());
        }
    }

    async fn shuffle(&mut self, is_replicated: bool) -> Vec<Location> {
        let copies = self.offer(is_replicated, &[]).await.unwrap();
        let copies = self.fill_or_revive(&copies).await;
        self.finish(&copies).await;
        copies
    }

    async fn end(&mut self) -> Result<pb::ApplicationLostResponse, String> {
        let request = pb::ApplicationLost {
            app_id: APP.to_owned(),
            ..Default::default()
        };
        self.ask(self.master, &request).await
    }

    async fn unregister(&mut self) -> Result<pb::UnregisterShuffleResponse, String> {
        let request = pb::UnregisterShuffle {
            app_id: APP.to_owned(),
            ..Default::default()
        };
        self.ask(self.master, &request).await
    }
}

/// The next epoch of a partition, which a driver places by itself.
fn revived(copy: &Location, worker: &WorkerId) -> [Location; 1] {
    let mut next = Location {
        epoch: copy.epoch + 1,
        ..copy.clone()
    };
    (next.place.worker, next.place.mount_point) = (worker.clone().into(), "".into());
    [next]
}

#[tokio::test]
async fn a_run_reads_its_own_rows_after_one_that_ended() {
    for authenticates in [false, true] {
        let cluster = Cluster::start(2, authenticates).await;
        let mut first = cluster.run(1, "first").await;
        first.shuffle(true).await;
        first.end().await.unwrap();
        cluster.run(2, "second").await.shuffle(true).await;
    }
}

#[tokio::test]
async fn a_master_that_goes_on_from_memory_gives_slots_only_to_ids_that_its_log_has_not_ended() {
    for ends_application in [true, false] {
        let cluster = Cluster::start(1, false).await;
        let mut run = cluster.run(1, "first").await;
        run.shuffle(false).await;
        if ends_application {
            run.end().await.unwrap();
            run = cluster.run(2, "second").await;
        } else {
            run.unregister().await.unwrap();
        }
        cluster.host.log.hang();
        assert_refused(run.offer(false, &[]).await, "cannot write its log");
        write(&cluster.host.connect().await, "another-0", false).await;
        cluster.host.log.resume();
        run.shuffle(false).await;
    }
}

#[tokio::test]
async fn a_shuffle_that_was_unregistered_begins_anew() {
    let cluster = Cluster::start(2, false).await;
    let mut run = cluster.run(1, "first").await;
    run.shuffle(true).await;
    run.unregister().await.unwrap();
    run.rows = "second";
    run.shuffle(true).await;
}

#[tokio::test]
async fn a_run_reads_its_own_rows_after_a_killed_driver_whatever_that_left() {
    for authenticates in [false, true] {
        let cluster = Cluster::start(2, authenticates).await;
        // With celeborn.client.shuffle.manager.port, the next driver can have the same address.
        for port in [1, 1, 2] {
            let mut killed = cluster.run(1, "left open").await;
            let copies = killed.offer(true, &[]).await.unwrap();
            killed.fill_or_revive(&copies).await;
            drop(killed);
            cluster.run(port, "committed").await.shuffle(true).await;
        }
        assert!(
            cluster
                .workers
                .iter()
                .all(|one| one.data().open_slots() == 0)
        );
    }
}

#[tokio::test]
async fn a_worker_that_was_down_serves_the_new_run_s_revived_partition() {
    for port in [1, 2] {
        let mut cluster = Cluster::start(2, false).await;
        let down = cluster.workers[1].id().clone();
        let mut first = cluster.run(1, "first").await;
        let old = revived(&first.shuffle(false).await[0], &down);
        first.fill(&old).await;
        first.finish(&old).await;
        cluster.workers.pop();
        drop(first);

        let mut second = cluster.run(port, "second").await;
        let copies = second.offer(false, &[&down]).await.unwrap();
        second.fill(&copies).await;
        cluster.start_worker(&cluster.settings.clone()).await;
        assert_eq!(cluster.workers[1].data().shuffles(), []);
        let old = second.fill_or_revive(&old).await;
        second.finish(&old).await;
        second.finish(&copies).await;
    }
}

#[tokio::test]
async fn a_spare_worker_gives_up_the_earlier_run_at_a_revive_or_else_at_its_heartbeat() {
    let mut cluster = Cluster::start(3, false).await;
    cluster.workers.pop();
    cluster.start_worker(&beating_fast(&cluster.settings)).await;
    let [spare, unused] = [1, 2].map(|number| cluster.workers[number].id().clone());
    let mut first = cluster.run(1, "first").await;
    let copies = first.offer(false, &[&spare, &unused]).await.unwrap();
    for slots in [
        &copies[..],
        &revived(&copies[0], &spare),
        &revived(&copies[0], &unused),
    ] {
        first.fill(slots).await;
    }
    drop(first);

    let mut second = cluster.run(1, "second").await;
    let copies = second.offer(false, &[&spare, &unused]).await.unwrap();
    for slots in [&copies[..], &revived(&copies[0], &spare)] {
        let slots = second.fill_or_revive(slots).await;
        second.finish(&slots).await;
    }
    let is_free = || cluster.workers[2].data().open_slots() == 0;
    eventually("the open slot is given up", is_free).await;
}

#[tokio::test]
async fn of_two_live_runs_the_newcomer_is_refused_and_can_harm_nothing() {
    for authenticates in [false, true] {
        let cluster = Cluster::start(1, authenticates).await;
        let mut first = cluster.run(1, "first").await;
        let copies = first.offer(false, &[]).await.unwrap();
        first.fill(&copies).await;
        cluster.assert_newcomer_is_refused().await;
        if !authenticates {
            let mut second = cluster.run(2, "second").await;
            assert_refused(second.reserve(&copies[0]).await, "another run is using");
            assert_eq!(
                second.commit(&copies[0]).await,
                Status::ShuffleUnregistered as i32
            );
            assert_refused(second.end().await, IN_USE);
        }
        first.finish(&copies).await;
        assert_eq!(
            cluster.master.as_ref().unwrap().applications()[0].shuffle_ids,
            [0]
        );
    }
}

#[tokio::test]
async fn a_restarted_master_refuses_a_newcomer_and_lets_the_holder_ask_again() {
    for authenticates in [false, true] {
        let mut cluster = Cluster::start(1, authenticates).await;
        let mut first = cluster.run(1, "first").await;
        let copies = first.shuffle(false).await;
        cluster.restart_master();
        first.wires.clear();
        cluster.assert_newcomer_is_refused().await;

        // With dynamic resources, a driver asks again only to learn of more workers.
        first.offer(false, &[]).await.unwrap();
        let next = revived(&copies[0], cluster.workers[0].id());
        first.fill(&next).await;
        first.finish(&[copies[0].clone(), next[0].clone()]).await;
    }
}

#[tokio::test]
async fn a_master_without_state_gives_a_run_its_own_rows() {
    let mut cluster = Cluster::start(1, false).await;
    cluster.run(1, "first").await.shuffle(false).await;
    cluster.master = None;
    cluster.host.lose_state();
    cluster.restart_master();
    cluster.run(1, "second").await.shuffle(false).await;
}

#[tokio::test]
async fn what_remains_of_an_earlier_run_cannot_reach_the_new_one_s_data() {
    for authenticates in [false, true] {
        let cluster = Cluster::start(1, authenticates).await;
        let mut first = cluster.run(1, "first").await;
        let copies = first.shuffle(false).await;
        first.end().await.unwrap();
        let mut second = cluster.run(2, "second").await;
        second.offer(false, &[]).await.unwrap();
        second.fill(&copies).await;

        assert_refused(first.push(&copies[0]).await, "not on this worker");
        assert_refused(first.reserve(&copies[0]).await, "another run is using");
        assert_eq!(
            first.commit(&copies[0]).await,
            Status::ShuffleUnregistered as i32
        );
        assert_refused(first.unregister().await, IN_USE);
        second.finish(&copies).await;
        assert_refused(first.read(&copies[0]).await, "not on this worker");
    }
}

#[tokio::test]
async fn a_killed_driver_s_executor_adds_no_rows_also_after_the_worker_s_restart() {
    for restarts in [false, true] {
        let mut cluster = Cluster::start(1, false).await;
        let mut first = cluster.run(1, "first").await;
        let old = first.offer(false, &[]).await.unwrap();
        first.fill(&old).await;
        first.wires.clear();
        if restarts {
            cluster.workers.pop();
            cluster.start_worker(&cluster.settings.clone()).await;
        }
        let mut second = cluster.run(2, "second").await;
        let copies = second.offer(false, &[]).await.unwrap();
        let copies = second.fill_or_revive(&copies).await;
        first.push(&old[0]).await.unwrap();
        second.finish(&copies).await;
    }
}

#[tokio::test]
async fn files_that_a_power_cut_brings_back_are_not_served_to_the_next_run() {
    for (port, restarts_between) in [(2, false), (1, false), (2, true), (1, true)] {
        let mut cluster = Cluster::start(1, false).await;
        let (data, settings) = (cluster.machines[0].data(), cluster.settings.clone());
        let synced = data.with_extension("synced");
        let mut first = cluster.run(1, "first").await;
        first.shuffle(false).await;
        let copied = Command::new("cp").arg("-a").args([&data, &synced]).status();
        assert!(copied.unwrap().success());
        first.end().await.unwrap();
        drop(first);
        if restarts_between {
            cluster.workers.pop();
            std::fs::remove_dir_all(&data).unwrap();
            cluster.start_worker(&settings).await;
        }
        let mut second = cluster.run(port, "second").await;
        let copies = second.shuffle(false).await;

        // No master is there to say that the files are stale.
        let closed = Machine::new().port();
        cluster.workers.pop();
        std::fs::rename(&data, data.with_extension("lost")).unwrap();
        std::fs::rename(&synced, &data).unwrap();
        let _worker = cluster.machines[0].worker(&settings, &[closed]).await;
        second.wires.clear();
        assert_refused(second.read(&copies[0]).await, "not on this worker");
    }
}

#[tokio::test]
async fn a_worker_that_cannot_note_the_next_run_gives_it_no_slots() {
    let cluster = Cluster::start(1, false).await;
    let (state, store) = (cluster.machines[0].state(), &cluster.workers[0].store);
    let mut first = cluster.run(1, "first").await;
    first.shuffle(false).await;
    first.end().await.unwrap();
    let away = state.with_extension("away");
    std::fs::write(&away, "in the way").unwrap();
    renameat_with(CWD, &state, CWD, &away, RenameFlags::EXCHANGE).unwrap();
    std::fs::remove_dir_all(&away).unwrap();
    eventually("the state directory fails", || {
        matches!(store.copies()[0].condition, Condition::Failed(_))
    })
    .await;

    let mut second = cluster.run(2, "second").await;
    let copies = second.offer(false, &[]).await.unwrap();
    for _attempt in 0..2 {
        assert_refused(second.reserve(&copies[0]).await, "cannot write its state");
    }
    std::fs::remove_file(&state).unwrap();
    eventually("the record is written", || store.unwritten() == 0).await;
    second.fill(&copies).await;
    second.finish(&copies).await;
}

#[tokio::test]
async fn an_application_that_is_removed_may_return_until_its_driver_hangs_up() {
    let cluster = Cluster::start(1, false).await;
    let master = &cluster.master.as_ref().unwrap().master;
    let mut first = cluster.run(1, "first").await;
    first.shuffle(false).await;
    assert!(master.end_application(APP).await.unwrap().may_return);
    first.shuffle(false).await;

    drop((first, cluster.workers));
    eventually("the master has seen the hang-up", || {
        let mut metrics = master.metrics().into_iter();
        let open = metrics.find(|one| one.name() == "MasterConnectionCount");
        open.unwrap().read().value() == 0.0
    })
    .await;
    let ended = master.end_application(APP).await.unwrap();
    assert!(ended.was_running && !ended.may_return);
}

#[tokio::test]
async fn a_primary_that_has_not_heard_of_the_next_run_adds_no_rows_to_its_replica() {
    let cluster = Cluster::start(3, true).await;
    let ids = Vec::from_iter(cluster.workers.iter().map(|one| one.id().clone()));
    let mut first = cluster.run(1, "first").await;
    let old = first.offer(true, &[&ids[2]]).await.unwrap();
    first.fill(&old).await;
    first.end().await.unwrap();

    let mut second = cluster.run(2, "second").await;
    second.offer(true, &[]).await.unwrap();
    let mut copies = old.clone();
    (copies[0].place.worker, copies[0].place.mount_point) = (ids[2].clone().into(), "".into());
    copies[1].peer = Some(copies[0].place.clone());
    let copies = second.fill_or_revive(&copies).await;
    first.push(&old[0]).await.unwrap();
    second.finish(&copies).await;
}

#[tokio::test]
async fn a_driver_that_dies_right_after_registering_its_secret_frees_the_id() {
    let cluster = Cluster::start(1, true).await;
    drop(cluster.run(1, "first").await);
    cluster.run(2, "second").await.shuffle(false).await;
}

#[tokio::test]
async fn whoever_registers_a_free_id_cannot_read_its_earlier_run() {
    let cluster = Cluster::start(1, true).await;
    let mut first = cluster.run(1, "first").await;
    let copies = first.shuffle(false).await;
    first.end().await.unwrap();
    let mut second = cluster.run(2, "second").await;
    assert_refused(second.read(&copies[0]).await, "not on this worker");
}
