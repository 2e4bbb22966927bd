//! An application that pushes, and the check of what a finalize promised.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::PathBuf;

use croupier_base::checksum::crc32c;
use croupier_ess::client::{Client, MergeId};
use croupier_ess::protocol::*;

use crate::support::*;

pub const CHUNK_SIZE: &str = "spark.shuffle.push.server.minChunkSizeInMergedShuffleFile";
pub const SUFFIXES: [&str; 4] = ["data", "index", "meta", "crc32c"];
const HEADER: usize = 24;

/// The maps of each partition.
pub type Merged = BTreeMap<i32, BTreeSet<i32>>;

/// One merge of one attempt.
#[derive(Clone)]
pub struct Job {
    pub executor: Executor,
    pub id: MergeId,
    pub dirs: Vec<PathBuf>,
}

impl Job {
    pub fn register(node: &Node, attempt_id: i32, disks: &[usize]) -> Self {
        let executor = node.host.executor_on("app", &attempt_id.to_string(), disks);
        Self::register_as(node, attempt_id, executor)
    }

    pub fn register_as(node: &Node, attempt_id: i32, executor: Executor) -> Self {
        let name = format!("merge_manager_{attempt_id}");
        let dirs: Vec<_> = (executor.dirs.iter().map(|dir| dir.with_file_name(&name))).collect();
        // Executors make them, since the service may not.
        for sub_dir in dirs
            .iter()
            .flat_map(|dir| (0..4).map(|number| dir.join(format!("0{number}"))))
        {
            fs::create_dir_all(sub_dir).unwrap();
        }
        let mut registration = executor.registration();
        registration.info.shuffle_manager +=
            &format!(r#":{{"mergeDir":"{name}","attemptId":"{attempt_id}"}}}}}}"#);
        node.connect().ask(registration).unwrap();
        let id = MergeId {
            attempt_id,
            shuffle_id: 0,
            shuffle_merge_id: 0,
        };
        Self { executor, id, dirs }
    }

    pub fn merge(&self, shuffle_id: i32, shuffle_merge_id: i32) -> Self {
        let id = MergeId {
            shuffle_id,
            shuffle_merge_id,
            ..self.id
        };
        Self { id, ..self.clone() }
    }

    /// A block that says whose it is and how long, so that a reader can check it by itself.
    pub fn block(&self, map: i32, reduce: i32, len: usize) -> Vec<u8> {
        let MergeId {
            attempt_id,
            shuffle_id,
            shuffle_merge_id,
        } = self.id;
        let header = [
            map,
            len as i32,
            reduce,
            attempt_id,
            shuffle_id,
            shuffle_merge_id,
        ];
        let mut block = header.map(i32::to_le_bytes).concat();
        let mut period = vec![0; len.min(4093)];
        fastrand::Rng::with_seed(crc32c(&block).into()).fill(&mut period);
        block.extend(period.repeat(len.div_ceil(4093)));
        block.truncate(len.max(HEADER));
        block
    }

    /// The frame and the block after it.
    pub fn wire(&self, map: i32, reduce: i32, len: usize) -> Vec<u8> {
        let block = self.block(map, reduce, len);
        let meta = &encoded(PushBlockStream {
            app_id: "app".into(),
            attempt_id: self.id.attempt_id,
            shuffle_id: self.id.shuffle_id,
            shuffle_merge_id: self.id.shuffle_merge_id,
            map_index: map,
            reduce_id: reduce,
            index: 0,
        });
        let byte_count = block.len() as i64;
        [
            framed(Frame::UploadStream {
                request_id: 1,
                meta,
                byte_count,
            }),
            block,
        ]
        .concat()
    }

    #[track_caller]
    pub fn push(
        &self,
        peer: &mut Peer,
        map: i32,
        reduce: i32,
        len: usize,
    ) -> Result<PushCode, String> {
        peer.write(&self.wire(map, reduce, len));
        code(peer)
    }

    #[track_caller]
    pub fn push_all(
        &self,
        node: &Node,
        maps: impl IntoIterator<Item = i32>,
        reduce: i32,
        len: usize,
    ) {
        let mut peer = node.connect();
        for map in maps {
            assert_eq!(
                self.push(&mut peer, map, reduce, len),
                Ok(PushCode::Success)
            );
        }
    }

    pub fn finalize_request(&self) -> FinalizeShuffleMerge {
        let MergeId {
            attempt_id,
            shuffle_id,
            shuffle_merge_id,
        } = self.id;
        FinalizeShuffleMerge {
            app_id: "app".into(),
            attempt_id,
            shuffle_id,
            shuffle_merge_id,
        }
    }

    pub fn remove(&self, node: &Node) {
        let MergeId {
            attempt_id,
            shuffle_id,
            shuffle_merge_id,
        } = self.id;
        let request = RemoveShuffleMerge {
            app_id: "app".into(),
            attempt_id,
            shuffle_id,
            shuffle_merge_id,
        };
        node.connect().ask(request).unwrap();
    }

    /// Finalizes, and checks that exactly what is reported can be read.
    #[track_caller]
    pub fn finalize(&self, node: &Node) -> Merged {
        let mut driver = node.connect();
        driver.send_request(self.finalize_request());
        self.verify(node, &statuses(&mut driver).unwrap())
    }

    /// Reads each reported partition through the service, and from its file as a local reducer does.
    #[track_caller]
    pub fn verify(&self, node: &Node, statuses: &MergeStatuses) -> Merged {
        let (client, mut peer, mut merged) = (client(node), node.connect(), Merged::new());
        for (at, &reduce) in statuses.reduce_ids.iter().enumerate() {
            let bitmaps = wait(client.merged_meta(self.id, reduce)).unwrap();
            let chunks = peer.fetch(self.chunks(reduce, bitmaps.len())).unwrap();
            let mut maps = BTreeSet::new();
            for (bitmap, chunk) in bitmaps.iter().zip(&chunks) {
                let in_chunk = self.maps_in(chunk, reduce);
                assert!(
                    bitmap
                        .iter()
                        .map(|map| map as i32)
                        .eq(in_chunk.iter().copied())
                );
                in_chunk
                    .into_iter()
                    .for_each(|map| assert!(maps.insert(map), "map {map} twice"));
            }
            assert!(
                statuses.maps[at]
                    .iter()
                    .map(|map| map as i32)
                    .eq(maps.iter().copied())
            );
            let data = fs::read(self.file(reduce, "data")).unwrap();
            assert!(data == chunks.concat(), "the file holds other bytes");
            assert_eq!(statuses.sizes[at], data.len() as i64);
            assert!(merged.insert(reduce, maps).is_none());
        }
        merged
    }

    pub fn chunks(&self, reduce: i32, count: usize) -> FetchShuffleBlockChunks {
        let mut chunk_ids = IdLists::default();
        chunk_ids.push(&Vec::from_iter(0..count as i32));
        FetchShuffleBlockChunks {
            app_id: "app".into(),
            exec_id: "shuffle-push-merger".into(),
            shuffle_id: self.id.shuffle_id,
            shuffle_merge_id: self.id.shuffle_merge_id,
            reduce_ids: vec![reduce],
            chunk_ids,
        }
    }

    pub fn is_readable(&self, node: &Node, reduce: i32) -> bool {
        let mut peer = node.connect();
        let has_chunk = match peer.ask(self.chunks(reduce, 1)) {
            Ok(Some(Message::StreamHandle(stream))) => {
                peer.request_chunks(&stream);
                peer.receive_chunk(&stream).1.is_ok()
            }
            _ => false,
        };
        has_chunk || wait(client(node).merged_meta(self.id, reduce)).is_ok()
    }

    /// Whether a reducer on this host is told where the files are.
    pub fn is_open_to_local_reducers(&self, node: &Node) -> bool {
        let request = GetLocalDirsForExecutors {
            exec_ids: ["shuffle-push-merger"].into_iter().collect(),
            ..self.executor.local_dirs()
        };
        node.connect().ask(request).is_ok()
    }

    pub fn file(&self, reduce: i32, suffix: &str) -> PathBuf {
        let (shuffle, merge) = (self.id.shuffle_id, self.id.shuffle_merge_id);
        let hashed_as = if suffix == "crc32c" { "index" } else { suffix };
        let name = format!("shuffleMerged_app_{shuffle}_{merge}_{reduce}.{hashed_as}");
        layout::path(&self.dirs, 4, &name).with_extension(suffix)
    }

    pub fn has_files(&self, reduce: i32) -> bool {
        SUFFIXES
            .iter()
            .any(|suffix| self.file(reduce, suffix).exists())
    }

    #[track_caller]
    fn maps_in(&self, mut chunk: &[u8], reduce: i32) -> BTreeSet<i32> {
        let mut maps = BTreeSet::new();
        while !chunk.is_empty() {
            let [map, len] =
                [0, 4].map(|at| i32::from_le_bytes(chunk[at..at + 4].try_into().unwrap()));
            assert!(
                (0..=chunk.len().max(HEADER) as i32).contains(&len),
                "a block is cut short"
            );
            let block = self.block(map, reduce, len as usize);
            chunk = chunk
                .strip_prefix(&block[..])
                .expect("a block is not whole");
            assert!(maps.insert(map), "map {map} twice");
        }
        maps
    }
}

pub fn client(node: &Node) -> Client {
    wait(Client::connect(node.address, "app", &Default::default())).unwrap()
}

#[track_caller]
pub fn code(peer: &mut Peer) -> Result<PushCode, String> {
    match Message::decode(&peer.receive_rpc()?).unwrap() {
        Message::BlockPushReturnCode(reply) => Ok(reply.code),
        other => panic!("expected a return code: {other:?}"),
    }
}

#[track_caller]
pub fn statuses(peer: &mut Peer) -> Result<MergeStatuses, String> {
    match Message::decode(&peer.receive_rpc()?).unwrap() {
        Message::MergeStatuses(statuses) => Ok(statuses),
        other => panic!("expected statuses: {other:?}"),
    }
}

pub fn merged<const N: usize>(partitions: [(i32, &[i32]); N]) -> Merged {
    partitions
        .map(|(reduce, maps)| (reduce, maps.iter().copied().collect()))
        .into()
}
