//! What a driver and its map tasks do, and disks that fail them.

use std::io::ErrorKind::PermissionDenied;

use croupier_celeborn::protocol::pb;
use croupier_disk::Op;

use super::{DISKS, File, MAPS, SHUFFLES, State, World};
use crate::support::*;

/// Under the world's memory limit, a push of this length is streamed.
pub const STREAMED_FROM: usize = 1_200_000;

fn id(partition: &i32) -> String {
    format!("{partition}-0")
}

impl World {
    fn new_number(&mut self) -> i32 {
        self.next_number += 1;
        self.next_number
    }

    fn new_batch(&mut self) -> Batch {
        let len = match self.rng.u8(..100) {
            0 => self.rng.usize(STREAMED_FROM..2 * STREAMED_FROM),
            1..10 => self.rng.usize(20_000..300_000),
            10..15 => 0,
            _ => self.rng.usize(..3000),
        };
        large_batch(self.rng.i32(0..MAPS), self.new_number(), len)
    }

    /// A destroyed slot's name comes again, with none of its batches.
    async fn reserve(&mut self, shuffle: i32) -> i32 {
        let mut all = self.files.iter();
        let destroyed =
            all.find(|(name, file)| (name.0, file.state) == (shuffle, State::Destroyed));
        let partition = destroyed.map(|(name, _)| name.1);
        let partition = partition.unwrap_or_else(|| self.new_number());
        let (disk, mut location) = (
            self.rng.usize(..DISKS.len()),
            self.worker.location(partition),
        );
        location.place.mount_point = self
            .worker
            .data_plane
            .disks()
            .remove(disk)
            .mount_point
            .into();
        let request = pb::ReserveSlots {
            shuffle_id: shuffle,
            ..Worker::reservation(&[location])
        };
        self.worker.reserve_with(request).await;
        let file = File {
            state: State::Open,
            disk,
            batches: Vec::new(),
            is_at_risk: false,
            chunks: Default::default(),
        };
        self.files.insert((shuffle, partition), file);
        partition
    }

    pub async fn push_some(&mut self, shuffle: i32) {
        for _ in self.open_in(shuffle).len()..self.rng.usize(1..16) {
            self.reserve(shuffle).await;
        }
        let mut open = self.open_in(shuffle);
        if self.rng.bool() {
            let (partition, batch) = (self.rng.choice(open).unwrap(), self.new_batch());
            return self.push(shuffle, partition, batch).await;
        }
        // A merged push that fails leaves it open which of its batches were stored.
        open.retain(|&partition| !self.files[&(shuffle, partition)].is_at_risk);
        let mut entries = Vec::new();
        for _ in 0..self.rng.usize(..=2 * open.len()) {
            entries.push((*self.rng.choice(&open).unwrap(), self.new_batch()));
        }
        if entries.is_empty() {
            return;
        }
        let ids = Vec::from_iter(entries.iter().map(|(partition, _)| id(partition)));
        let named = Vec::from_iter((ids.iter().zip(&entries)).map(|(id, one)| (&**id, &one.1)));
        let (key, pusher) = (shuffle_key(shuffle).to_string(), self.worker.pusher().await);
        assert_eq!(
            push_merged_to(&pusher, &key, &named).await.unwrap()[..],
            [0]
        );
        for (partition, batch) in entries {
            self.file((shuffle, partition)).batches.push(batch);
        }
    }

    async fn push(&mut self, shuffle: i32, partition: i32, batch: Batch) {
        let (key, pusher) = (shuffle_key(shuffle).to_string(), self.worker.pusher().await);
        let reply = soon(pusher.push(&key, &id(&partition), &batch.0)).await;
        let file = self.file((shuffle, partition));
        match reply {
            Ok(status) if status.is_empty() => file.batches.push(batch),
            other => assert!(file.is_at_risk, "{key} {partition}: {other:?}"),
        }
    }

    pub async fn commit_some(&mut self, shuffle: i32) {
        let mut some = self.open_in(shuffle);
        some.retain(|_| self.rng.u8(..3) == 0);
        self.commit(shuffle, &some).await;
    }

    pub async fn commit(&mut self, shuffle: i32, partitions: &[i32]) {
        let request = pb::CommitFiles {
            shuffle_id: shuffle,
            ..Worker::commit_request(&Vec::from_iter(partitions.iter().map(id)))
        };
        let reply: pb::CommitFilesResponse = self.worker.ask(&request).await;
        for partition in partitions {
            let file = self.file((shuffle, *partition));
            if reply.failed_primary_ids.contains(&id(partition)) {
                assert!(file.is_at_risk, "the commit of {partition} has failed");
                file.state = State::Lost;
                self.seen.insert("a commit failed");
                continue;
            }
            let info = reply.committed_primary_storage_infos.get(&id(partition));
            let offsets = info.map_or(&[][..], |info| &info.chunk_offsets);
            let lens = offsets.windows(2).map(|ends| (ends[1] - ends[0]) as usize);
            assert_eq!(lens.clone().sum::<usize>(), joined(&file.batches).len());
            file.chunks.insert((WHOLE.start, WHOLE.end), lens.collect());
            (file.state, file.is_at_risk) = (State::Committed, false);
        }
    }

    pub async fn destroy(&mut self, shuffle: i32) {
        let Some(partition) = self.rng.choice(self.open_in(shuffle)) else {
            return;
        };
        let request = pb::DestroyWorkerSlots {
            shuffle_key: shuffle_key(shuffle).to_string(),
            primary_locations: vec![id(&partition)],
            ..Default::default()
        };
        let reply: pb::DestroyWorkerSlotsResponse = self.worker.ask(&request).await;
        assert_eq!(reply.status, 0);
        self.file((shuffle, partition)).state = State::Destroyed;
    }

    pub async fn fail_one_write(&mut self, shuffle: i32) {
        let (partition, batch) = (self.reserve(shuffle).await, self.new_batch());
        // A commit writes batches and then their index, so there are two writes at least.
        let which = self.rng.usize(..2);
        let _fault = self
            .worker
            .disk
            .fail_only(Op::Write, SEGMENTS, which..which + 1);
        self.push(shuffle, partition, batch).await;
        self.commit(shuffle, &[partition]).await;
        self.seen.insert("a write was repeated");
    }

    pub async fn fail_a_directory(&mut self, shuffle: i32) {
        let partition = self.reserve(shuffle).await;
        let (disk, batch) = (self.file((shuffle, partition)).disk, self.new_batch());
        let path = format!("/{}/*{}", DISKS[disk], segments_of(shuffle));
        let _fault = self.worker.disk.fail(Op::Write, &path, PermissionDenied);
        self.endanger(State::Open, shuffle, disk);
        self.push(shuffle, partition, batch).await;
        self.push_some((shuffle + 1) % SHUFFLES).await;
        self.commit(shuffle, &[partition]).await;
        let file = self.file((shuffle, partition));
        assert!(file.state == State::Lost || file.batches.is_empty());
    }
}
