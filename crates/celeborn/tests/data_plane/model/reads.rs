//! Every kind of read, judged by the model.

use std::ops::Range;

use croupier_celeborn::client::Error;
use croupier_celeborn::protocol::{Slice, pb};

use super::writes::STREAMED_FROM;
use super::{MAPS, Name, State, World};
use crate::support::*;

impl World {
    pub async fn read_some(&mut self) {
        let mut names = Vec::from_iter(self.files.keys().copied());
        names.retain(|name| self.files[name].state == State::Committed || self.rng.u8(..8) == 0);
        for name in self.rng.choose_multiple(names, 3) {
            // Few different ranges, so that each is met again.
            let maps = [WHOLE, WHOLE, 0..MAPS, 1..4, 4..5];
            let (maps, is_local) = (self.rng.choice(maps).unwrap(), self.rng.u8(..4) == 0);
            self.check(name, maps, is_local).await;
        }
    }

    pub async fn read_all(&mut self) {
        for name in Vec::from_iter(self.files.keys().copied()) {
            self.check(name, WHOLE, false).await;
            self.check(name, 1..4, false).await;
        }
    }

    async fn check(&mut self, name: Name, maps: Range<i32>, is_local: bool) {
        let key = shuffle_key(name.0).to_string();
        let request = open_request(&key, &format!("{}-0-0", name.1), maps.clone());
        // No reader is told of an empty file, so it has no path.
        let outcome = match is_local && !self.file(name).batches.is_empty() {
            true => local_chunks(&self.worker.reader().await, request).await,
            false => self.fetch(&request).await,
        };
        let file = self.files.get_mut(&name).unwrap();
        let what = format!("maps {maps:?} of {name:?}, which is {:?}", file.state);
        let chunks = match outcome {
            Ok(chunks) if file.state == State::Committed => chunks,
            Err(Error::Failure(_)) if file.state != State::Committed => return,
            Err(Error::Failure(_)) if file.is_at_risk => {
                self.seen.insert("a damaged file was refused");
                return;
            }
            other => panic!("{what}: {other:?}"),
        };
        let expected = match maps == WHOLE {
            true => file.batches.clone(),
            false => in_range(&file.batches, maps.clone()),
        };
        assert_eq!(chunks.concat(), expected, "{what}");
        let lens = Vec::from_iter(chunks.iter().map(|chunk| joined(chunk).len()));
        let first_told = file.chunks.entry((maps.start, maps.end));
        assert_eq!(first_told.or_insert_with(|| lens.clone()), &lens, "{what}");
        if expected.iter().any(|batch| batch.0.len() > STREAMED_FROM) {
            self.seen.insert("a streamed batch was read");
        }
    }

    /// Takes the chunks in any order, and a slice of one.
    async fn fetch(&mut self, request: &pb::OpenStream) -> Result<Vec<Vec<Batch>>, Error> {
        let reader = self.worker.reader().await;
        let stream: pb::StreamHandler = soon(reader.call(request)).await?;
        let mut order = Vec::from_iter(0..stream.num_chunks);
        self.rng.shuffle(&mut order);
        let mut chunks = vec![Vec::new(); order.len()];
        for &number in &order {
            let reply = soon(reader.fetch_chunk(stream.stream_id, number)).await?;
            chunks[number as usize] = split(&reply.body);
        }
        if let Some(&chunk_index) = order.first() {
            let chunk = joined(&chunks[chunk_index as usize]);
            let start = self.rng.usize(..=chunk.len());
            let end = self.rng.usize(start..=chunk.len());
            let slice = Slice {
                stream_id: stream.stream_id,
                chunk_index,
                offset: start as i32,
                len: (end - start) as i32,
            };
            assert!(
                self.worker.slice(slice).await == chunk[start..end],
                "{slice:?}"
            );
        }
        Ok(chunks)
    }
}
