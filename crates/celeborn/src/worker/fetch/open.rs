//! Opening streams.

use std::ops::Range;
use std::sync::Arc;

use futures_util::StreamExt;
use futures_util::stream::FuturesOrdered;
use tokio::time::Instant;

use super::credit::{CreditStream, CreditStreams};
use super::streams::Stream;
use super::{CUT_IN_PLACE_UP_TO, Reader};
use crate::protocol::{Status, pb};
use crate::security::Caller;
use crate::worker::context::Context;
use crate::worker::error::RequestError;
use crate::worker::settings::RangeRead;
use crate::worker::shuffles::{Shuffle, application_of};
use crate::worker::storage::{Cut, FileName, Order, Partition};

/// One file to open.
struct FileToOpen<'a> {
    file_name: &'a str,
    /// `None` for the whole file.
    maps: Option<Range<i32>>,
    is_local: bool,
}

impl<'a> FileToOpen<'a> {
    fn new(file_name: &'a str, start: i32, end: i32, is_local: bool) -> Self {
        // Readers that split a file by chunk numbers send -1, or a start past the end.
        let is_whole = end == i32::MAX || end == -1 || start > end;
        let maps = (!is_whole).then_some(start..end);
        Self {
            file_name,
            maps,
            is_local,
        }
    }
}

impl Reader {
    /// `None` if the shuffle has reduce partitions.
    pub(super) async fn open_with_credit(
        &self,
        caller: &Caller,
        streams: &CreditStreams,
        request: &pb::OpenStream,
    ) -> Option<Result<Arc<CreditStream>, RequestError>> {
        let (began, key) = (Instant::now(), &request.shuffle_key);
        let opened = match self.find_shuffle(caller, key).await {
            Ok(shuffle) if !shuffle.owner.has_map_partitions => return None,
            Ok(shuffle) => {
                (self.find_file(&shuffle, &request.file_name, false).await).and_then(|partition| {
                    if let Some(folder) = &partition.directory().folder {
                        // All tasks' files are read at once, each at a place of its own.
                        folder.note_spread(shuffle.files.read().count() as u32);
                    }
                    self.add_credit_stream(streams, &partition, request)
                })
            }
            Err(error) => Err(error),
        };
        self.storage
            .context
            .metrics
            .open_time
            .record(began.elapsed());
        Some(self.count_open(key, opened))
    }

    pub async fn open(
        &self,
        caller: &Caller,
        request: &pb::OpenStream,
    ) -> Result<pb::StreamHandler, RequestError> {
        let (began, is_local) = (Instant::now(), request.read_local_shuffle);
        let wanted = FileToOpen::new(
            &request.file_name,
            request.start_index,
            request.end_index,
            is_local,
        );
        let opened = self
            .open_counted(caller, &request.shuffle_key, wanted)
            .await;
        self.storage
            .context
            .metrics
            .open_time
            .record(began.elapsed());
        opened
    }

    /// Works on all entries at once, and answers in their order.
    pub(super) async fn open_list(
        &self,
        caller: &Caller,
        list: &pb::OpenStreamList,
    ) -> Result<pb::OpenStreamListResponse, RequestError> {
        let (metrics, count) = (&self.storage.context.metrics, list.file_name.len());
        if [
            list.start_index.len(),
            list.end_index.len(),
            list.read_local_shuffle.len(),
        ] != [count; 3]
        {
            metrics.open_failures.add(1);
            return Err(RequestError::UnevenLists);
        }
        let began = Instant::now();
        let open = |at: usize| {
            let (start, end) = (list.start_index[at], list.end_index[at]);
            let wanted =
                FileToOpen::new(&list.file_name[at], start, end, list.read_local_shuffle[at]);
            self.open_counted(caller, &list.shuffle_key, wanted)
        };
        let opening: FuturesOrdered<_> = (0..count).map(open).collect();
        let stream_handler_opt = opening.map(entry).collect().await;
        metrics.open_time.record(began.elapsed());
        Ok(pb::OpenStreamListResponse { stream_handler_opt })
    }

    async fn open_counted(
        &self,
        caller: &Caller,
        shuffle_key: &str,
        wanted: FileToOpen<'_>,
    ) -> Result<pb::StreamHandler, RequestError> {
        self.count_open(
            shuffle_key,
            self.open_file(caller, shuffle_key, wanted).await,
        )
    }

    fn count_open<T>(
        &self,
        shuffle_key: &str,
        opened: Result<T, RequestError>,
    ) -> Result<T, RequestError> {
        let Context {
            metrics, activity, ..
        } = &*self.storage.context;
        match &opened {
            Ok(_) => metrics.opens.add(1),
            Err(error) => {
                metrics.open_failures.add(1);
                let application = application_of(shuffle_key).unwrap_or_default();
                activity.note_failure("open failed", application, &error.to_string());
                tracing::debug!("cannot open a stream: {error}");
            }
        }
        opened
    }

    async fn find_shuffle(&self, caller: &Caller, key: &str) -> Result<Arc<Shuffle>, RequestError> {
        if self.storage.context.closed.is_raised() {
            return Err(RequestError::Closed);
        }
        if let Some(remote) = self
            .storage
            .context
            .remote
            .as_ref()
            .filter(|one| one.is_awaited())
        {
            let ready =
                tokio::time::timeout(self.storage.context.config.sort_timeout, remote.ready());
            Box::pin(ready)
                .await
                .map_err(|_| RequestError::StoreUnread)?;
        }
        self.storage.shuffles.find(caller, key)
    }

    /// A file that may be read.
    async fn find_file(
        &self,
        shuffle: &Shuffle,
        file_name: &str,
        is_local: bool,
    ) -> Result<Arc<Partition>, RequestError> {
        let name = FileName::parse(file_name).ok_or(RequestError::UnknownFile)?;
        let commit = shuffle.files.read().commit_of(name).cloned();
        let commit = commit.ok_or(RequestError::UnknownFile)?;
        if is_local && commit.directory.folder.is_some() {
            return Err(RequestError::NotLocal);
        }
        let partition = self.indexes.partition(&commit, name).await?;
        let needs_disk = is_local || partition.content().is_none();
        if needs_disk && !partition.is_verified()? {
            Box::pin(self.patiently(self.verified(&partition))).await?;
        }
        Ok(partition)
    }

    async fn open_file(
        &self,
        caller: &Caller,
        shuffle_key: &str,
        wanted: FileToOpen<'_>,
    ) -> Result<pb::StreamHandler, RequestError> {
        let shuffle = self.find_shuffle(caller, shuffle_key).await?;
        if shuffle.owner.has_map_partitions {
            return Err(RequestError::MapPartitions);
        }
        let partition = self
            .find_file(&shuffle, wanted.file_name, wanted.is_local)
            .await?;
        let cuts = match wanted.maps {
            _ if partition.size() == 0 => None,
            Some(maps) => {
                let resolving = self.patiently(self.resolve(&partition, maps, wanted.is_local));
                Some(Box::pin(resolving).await?)
            }
            None if wanted.is_local => {
                Box::pin(self.patiently(self.copier.copied(&partition, Order::Arrival))).await?;
                None
            }
            None => None,
        };
        let stream = Stream {
            shuffle,
            partition,
            cuts,
        };
        let mut handler = pb::StreamHandler {
            num_chunks: stream.chunks() as i32,
            ..Default::default()
        };
        if wanted.is_local {
            let order = stream.cuts.as_ref().map_or(Order::Arrival, |_| Order::Maps);
            let path = stream
                .partition
                .directory()
                .spelling(&order.file_name(stream.partition.name));
            handler.full_path = path.display().to_string();
            handler.chunk_offsets = stream.offsets();
        }
        handler.stream_id = self.streams.add(stream)?;
        Ok(handler)
    }

    /// The chunks of a range, once they can be read.
    async fn resolve(
        &self,
        partition: &Arc<Partition>,
        maps: Range<i32>,
        is_local: bool,
    ) -> Result<Box<[Cut]>, RequestError> {
        let must_sort = self.storage.context.config.range_read == RangeRead::Sort
            && partition.directory().folder.is_none();
        if partition.content().is_some() && !is_local {
            tracing::debug!("serving maps {maps:?} of {} from memory", partition.name);
        } else if is_local || must_sort {
            self.copier.copied(partition, Order::Maps).await?;
        }
        let index = self.indexes.batches(partition).await?;
        let (directory, chunk_size) = (partition.directory(), partition.range_chunk_size);
        if index.entries.len() <= CUT_IN_PLACE_UP_TO {
            return Ok(index.cuts(maps, chunk_size).into());
        }
        let disk = directory.volume.disk();
        Ok(disk
            .run(directory.range_tenant, move |_| {
                index.cuts(maps, chunk_size)
            })
            .await?
            .into())
    }
}

fn entry(opened: Result<pb::StreamHandler, RequestError>) -> pb::StreamHandlerOpt {
    match opened {
        Ok(handler) => pb::StreamHandlerOpt {
            stream_handler: Some(handler),
            ..Default::default()
        },
        Err(error) => pb::StreamHandlerOpt {
            status: Status::OpenStreamFailed.into(),
            stream_handler: None,
            error_msg: error.to_string(),
        },
    }
}
