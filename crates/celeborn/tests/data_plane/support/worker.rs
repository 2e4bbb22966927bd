use std::net::TcpListener;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use croupier_base::metrics::Reading;
use croupier_base::settings::Settings;
use croupier_celeborn::client::Connection;
use croupier_celeborn::protocol::{
    Header, Location, Mode, Place, Slice, Status, Typed, WorkerId, pack, pb,
};
use croupier_celeborn::security::{Caller, Received};
use croupier_celeborn::worker::{Backends, DataPlane, Port};
use croupier_net::{Link, Server};
use futures_util::future::join;
use parking_lot::Mutex;
use tempfile::TempDir;
use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;

use super::cipher::Transparent;
use super::{
    APP, Batch, Bucket, Tampering, files_beneath, ids, next_frame, open_request, push_header,
    push_merged, read, shuffle_key, soon, until,
};

const HOST: &str = "127.0.0.1";

/// A data plane behind its three ports, with one network thread for each.
pub struct Worker {
    pub data_plane: DataPlane,
    pub disk: Arc<Tampering>,
    pub id: Arc<WorkerId>,
    pub dir: Arc<TempDir>,
    bucket: Option<Bucket>,
    servers: Mutex<Vec<Server>>,
}

impl Worker {
    /// In the settings, `DIR` stands for its temporary directory.
    pub fn start(settings: &[(&str, &str)]) -> Self {
        Self::start_in(
            TempDir::new().unwrap().into(),
            settings,
            Caller::unrestricted(),
        )
    }

    /// Every connection counts as `caller`'s.
    pub fn start_in(dir: Arc<TempDir>, settings: &[(&str, &str)], caller: Caller) -> Self {
        Self::start_with(dir, settings, caller, Tampering::default(), None)
    }

    /// Its temporary directory stands for a file system of this size.
    pub fn start_on_file_system(bytes: u64, inodes: u64, settings: &[(&str, &str)]) -> Self {
        let dir = TempDir::new().unwrap();
        let disk = Tampering::with_file_system(dir.path(), bytes, inodes);
        Self::start_with(dir.into(), settings, Caller::unrestricted(), disk, None)
    }

    /// With empty disks, and under the same name as every other.
    pub fn start_with_store(bucket: &Bucket, settings: &[(&str, &str)]) -> Self {
        Self::start_on(
            TempDir::new().unwrap().into(),
            settings,
            Tampering::default(),
            bucket,
        )
    }

    pub fn start_on(
        dir: Arc<TempDir>,
        settings: &[(&str, &str)],
        disk: Tampering,
        bucket: &Bucket,
    ) -> Self {
        Self::start_with(
            dir,
            settings,
            Caller::unrestricted(),
            disk,
            Some(bucket.clone()),
        )
    }

    fn start_with(
        dir: Arc<TempDir>,
        settings: &[(&str, &str)],
        caller: Caller,
        disk: Tampering,
        bucket: Option<Bucket>,
    ) -> Self {
        let usual = [
            ("croupier.worker.networkThreads", "1"),
            ("croupier.disk.threads", "8"),
            ("croupier.disk.hungAfter", "600s"),
            ("celeborn.worker.storage.disk.reserve.size", "1m"),
        ];
        let path = dir.path().to_str().unwrap();
        let add =
            |all: Settings, &(key, value): &(&str, &str)| all.with(key, value.replace("DIR", path));
        let settings = usual.iter().chain(settings).fold(Settings::new(), add);
        let disk = Arc::new(disk);
        let backing = Backends {
            faults: Some(disk.clone()),
            store: bucket.as_ref().map(Bucket::connect),
        };
        let data_plane = DataPlane::open_on(&settings, dir.path(), None, backing).unwrap();
        data_plane.move_in("cluster", "worker");
        let servers = [Port::Push, Port::Fetch, Port::Replicate].map(|port| {
            let (options, data_plane, caller) = (
                data_plane.net_options(port),
                data_plane.clone(),
                caller.clone(),
            );
            let serve = move |link| {
                let (data_plane, caller) = (data_plane.clone(), caller.clone());
                async move { data_plane.serve(port, link, caller).await }
            };
            Server::start(TcpListener::bind((HOST, 0)).unwrap(), options, serve).unwrap()
        });
        let [push, fetch, replicate] = servers.each_ref().map(|one| one.local_addr().port().into());
        let id = WorkerId::new(HOST, [1, push, fetch, replicate])
            .unwrap()
            .into();
        Self {
            data_plane,
            disk,
            id,
            dir,
            bucket,
            servers: Mutex::new(servers.into()),
        }
    }

    /// Closing writes nothing, so the next worker finds what a killed one would leave.
    pub fn stop(self) -> Arc<TempDir> {
        self.dir.clone()
    }

    /// Stops it so that not even a write that was under way changes its files afterwards.
    pub async fn freeze(&self) {
        self.close();
        self.disk.die().await;
    }

    fn close(&self) {
        self.data_plane.begin_close();
        (self.servers.lock().drain(..)).for_each(|server| server.stop(Duration::ZERO));
        self.data_plane.close();
    }

    pub fn restart(self, settings: &[(&str, &str)]) -> Self {
        let (disk, bucket) = (self.disk.after(0), self.bucket.clone());
        Self::start_with(self.stop(), settings, Caller::unrestricted(), disk, bucket)
    }

    /// Restarts it under another boot id.
    pub fn reboot(self, settings: &[(&str, &str)]) -> Self {
        let (disk, bucket) = (self.disk.after(1), self.bucket.clone());
        Self::start_with(self.stop(), settings, Caller::unrestricted(), disk, bucket)
    }

    /// Zeroes the end of a batch wherever it is stored, as if that page had never been written.
    pub fn lose(&self, batch: &Batch) {
        let copies = self.places_of(batch);
        assert!(!copies.is_empty(), "{batch:?} is not on the disk");
        for (path, start) in copies {
            let file = std::fs::File::options().write(true).open(path).unwrap();
            (file.write_all_at(&[0; 8], (start + batch.0.len() - 8) as u64)).unwrap();
        }
    }

    /// The files that hold a batch, each with its first offset there.
    pub fn places_of(&self, batch: &Batch) -> Vec<(PathBuf, usize)> {
        let find = |path: PathBuf| {
            let bytes = std::fs::read(&path).ok()?;
            let start = bytes.windows(batch.0.len()).position(|one| one == batch.0);
            Some((path, start?))
        };
        self.paths().into_iter().filter_map(find).collect()
    }

    /// Waits until every acknowledged batch is written, or has failed to be.
    pub async fn until_flushed(&self) {
        self.until_metric("DiskBuffer", 0).await;
    }

    /// Waits until the worker has looked at its storage directories anew.
    pub async fn until_measured(&self) {
        let looks = || self.disk.count(croupier_disk::Op::Probe, "lock");
        let enough = looks() + 2 * self.data_plane.disks().len();
        until("the directories are measured", || looks() >= enough).await;
    }

    pub async fn socket(port: u16) -> TcpStream {
        TcpStream::connect((HOST, port)).await.unwrap()
    }

    pub async fn pusher(&self) -> Connection {
        Connection::open(HOST, self.id.push_port).await.unwrap()
    }

    pub async fn reader(&self) -> Connection {
        Connection::open(HOST, self.id.fetch_port).await.unwrap()
    }

    /// A reader for which the worker has to give every byte to a cipher.
    pub async fn ciphered_reader(&self, cipher_batch: usize) -> Connection {
        let (options, data_plane) = (
            self.data_plane.net_options(Port::Fetch),
            self.data_plane.clone(),
        );
        let serve = move |mut link: Link| {
            let data_plane = data_plane.clone();
            async move {
                link.push_layer(Box::new(Transparent(cipher_batch)))?;
                data_plane
                    .serve(Port::Fetch, link, Caller::unrestricted())
                    .await
            }
        };
        let server = Server::start(TcpListener::bind((HOST, 0)).unwrap(), options, serve).unwrap();
        let port = server.local_addr().port();
        self.servers.lock().push(server);
        Connection::open(HOST, port).await.unwrap()
    }

    pub async fn slice(&self, slice: Slice) -> Vec<u8> {
        let mut socket = Self::socket(self.id.fetch_port).await;
        let request = Header::ChunkFetchRequest(slice).frame(&[]);
        socket.write_all(&request).await.unwrap();
        match Header::decode_frame(&soon(next_frame(&mut socket)).await).unwrap() {
            (Header::ChunkFetchSuccess(answered), body) if answered == slice => body.to_vec(),
            other => panic!("{other:?}"),
        }
    }

    pub async fn ask<R: Typed>(&self, request: &impl Typed) -> R {
        let reply = soon(
            self.data_plane
                .answer(Received::new(&Caller::unrestricted(), request.to_bare())),
        )
        .await;
        reply.unwrap().parse().unwrap()
    }

    /// Epoch 0 of a partition, without a replica.
    pub fn location(&self, partition: i32) -> Location {
        let place = Place {
            worker: self.id.clone(),
            mount_point: "".into(),
            storage_type: 1,
            available_storage_types: 2,
        };
        Location {
            id: partition,
            epoch: 0,
            mode: Mode::Primary,
            place,
            peer: None,
        }
    }

    pub fn reservation(locations: &[Location]) -> pb::ReserveSlots {
        pb::ReserveSlots {
            application_id: APP.to_owned(),
            split_threshold: 1 << 30,
            packed: Some(pack(locations)),
            ..Default::default()
        }
    }

    pub async fn reserve_with(&self, request: pb::ReserveSlots) {
        let reply: pb::ReserveSlotsResponse = self.ask(&request).await;
        assert_eq!(reply, pb::ReserveSlotsResponse::default());
    }

    pub async fn reserve(&self, partitions: Range<i32>) {
        let locations: Vec<_> = partitions
            .map(|partition| self.location(partition))
            .collect();
        self.reserve_with(Self::reservation(&locations)).await;
    }

    /// Asks for the storage directory of this number.
    pub async fn reserve_on(&self, disk: usize, partition: i32) {
        let mut location = self.location(partition);
        location.place.mount_point = self.data_plane.disks().remove(disk).mount_point.into();
        self.reserve_with(Self::reservation(&[location])).await;
    }

    pub fn commit_request(primaries: &[impl ToString]) -> pb::CommitFiles {
        pb::CommitFiles {
            application_id: APP.to_owned(),
            primary_ids: primaries.iter().map(ToString::to_string).collect(),
            ..Default::default()
        }
    }

    pub async fn commit(&self, primaries: &[impl ToString]) -> pb::CommitFilesResponse {
        self.ask(&Self::commit_request(primaries)).await
    }

    /// Pushes in order, and insists that each batch is stored.
    pub async fn push_all(&self, key: &str, id: &str, batches: &[Batch]) {
        let (mut input, mut output) = Self::socket(self.id.push_port).await.into_split();
        let send = async {
            for (number, batch) in (0..).zip(batches) {
                let frame = push_header(number, key, id).frame(&batch.0);
                output.write_all(&frame).await.unwrap();
            }
        };
        let check = async {
            for _ in batches {
                let frame = next_frame(&mut input).await;
                let reply = Header::decode_frame(&frame).unwrap();
                assert!(
                    matches!(reply, (Header::RpcResponse { .. }, [])),
                    "{reply:?}"
                );
            }
        };
        soon(join(send, check)).await;
    }

    /// Gives each partition of shuffle 0 one batch, in merged pushes of 64 KiB as a client does.
    pub async fn push_to_each(
        &self,
        partitions: impl Iterator<Item = i32> + Clone,
        batch_of: impl Fn(i32) -> Batch,
    ) {
        let (ids, batches) = (
            ids(partitions.clone()),
            Vec::from_iter(partitions.map(batch_of)),
        );
        let entries = Vec::from_iter(ids.iter().map(String::as_str).zip(&batches));
        let pusher = self.pusher().await;
        for some in entries.chunks((64_usize << 10).div_ceil(batches[0].0.len())) {
            assert_eq!(push_merged(&pusher, some).await.unwrap()[..], [0]);
        }
    }

    /// Reserves, fills and commits the file `<partition>-0-0`.
    pub async fn store(
        &self,
        shuffle_id: i32,
        partition: i32,
        batches: &[Batch],
    ) -> pb::CommitFilesResponse {
        let reservation = Self::reservation(&[self.location(partition)]);
        self.reserve_with(pb::ReserveSlots {
            shuffle_id,
            ..reservation
        })
        .await;
        let id = format!("{partition}-0");
        self.push_all(&shuffle_key(shuffle_id).to_string(), &id, batches)
            .await;
        let commit = pb::CommitFiles {
            shuffle_id,
            ..Self::commit_request(&[id])
        };
        let reply: pb::CommitFilesResponse = self.ask(&commit).await;
        assert_eq!(reply.status, i32::from(Status::Success));
        reply
    }

    /// As [`store`](Self::store) in shuffle 0, for many small batches.
    pub async fn store_merged(&self, partition: i32, batches: &[Batch]) {
        self.reserve(partition..partition + 1).await;
        let (id, pusher) = (format!("{partition}-0"), self.pusher().await);
        for run in batches.chunks(1000) {
            let entries = Vec::from_iter(run.iter().map(|batch| (&*id, batch)));
            assert_eq!(push_merged(&pusher, &entries).await.unwrap()[..], [0]);
        }
        assert_eq!(self.commit(&[&id]).await.committed_primary_ids, [id]);
    }

    /// Reads a file of shuffle 0.
    pub async fn read(&self, file: &str, maps: Range<i32>) -> Vec<Batch> {
        read(&self.reader().await, &open_request(super::KEY, file, maps)).await
    }

    pub fn metric(&self, name: &str) -> u64 {
        let mut all = self.data_plane.metrics().into_iter();
        all.find(|one| one.name() == name)
            .expect(name)
            .read()
            .value() as u64
    }

    /// All the time that a timer has recorded.
    pub fn total_time(&self, name: &str) -> Duration {
        let mut all = self.data_plane.metrics().into_iter();
        match all.find(|one| one.name() == name).expect(name).read() {
            Reading::Timer(timings) => Duration::from_secs_f64(timings.total_millis / 1e3),
            other => panic!("{other:?}"),
        }
    }

    pub fn pool_used(&self, pool: &str) -> u64 {
        self.of_pool("memoryUsedBytes", pool)
    }

    /// Of all pools.
    pub fn memory_used(&self) -> u64 {
        let all = self.data_plane.metrics().into_iter();
        let pools = all.filter(|one| one.name() == "memoryUsedBytes");
        pools.map(|one| one.read().value() as u64).sum()
    }

    pub fn pool_waits(&self, pool: &str) -> usize {
        self.of_pool("memoryWaits", pool) as usize
    }

    fn of_pool(&self, name: &str, pool: &str) -> u64 {
        let mut all = self.data_plane.metrics().into_iter();
        let gauge = all.find(|one| one.name() == name && one.label() == Some(("pool", pool)));
        gauge.expect(pool).read().value() as u64
    }

    pub async fn until_metric(&self, name: &str, value: u64) {
        until(&format!("{name} is {value}"), || self.metric(name) == value).await;
    }

    /// The files of all shuffles.
    pub fn paths(&self) -> Vec<PathBuf> {
        let mut files = files_beneath(self.dir.path());
        files.retain(|path| !path.ends_with("lock"));
        files
    }

    pub fn path_of(&self, name: &str) -> PathBuf {
        self.paths()
            .into_iter()
            .find(|path| path.ends_with(name))
            .expect(name)
    }

    pub fn file_names(&self) -> Vec<String> {
        let name = |path: PathBuf| path.file_name().unwrap().to_str().unwrap().to_owned();
        let mut names: Vec<_> = self.paths().into_iter().map(name).collect();
        names.sort();
        names
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        self.close();
    }
}
