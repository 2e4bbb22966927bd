//! Opens that need a sort or an index: who waits for what, and how each wait ends.

use std::io::ErrorKind::PermissionDenied;
use std::ops::Range;
use std::sync::Arc;

use croupier_celeborn::client::{Connection, Error};
use croupier_celeborn::protocol::{Legacy, Status, pb};
use croupier_celeborn::security::Caller;
use croupier_disk::Op;
use tokio::task::JoinHandle;

use crate::support::*;

const SORT: (&str, &str) = ("croupier.worker.rangeRead", "sort");
const WAITERS: &str = "SortedFileWaiters";
const FAILURES: &str = "OpenStreamFailCount";

#[derive(Clone, Copy)]
enum Form {
    Single,
    Batched,
    Legacy,
}

type Opening = JoinHandle<Result<pb::StreamHandler, Error>>;

fn file(seed: i32) -> Vec<Batch> {
    interleaved(32, 3, 100 + seed as usize)
}

/// It has `file(n)` as partition n of shuffle 0.
async fn worker_with(files: i32, settings: &[(&str, &str)]) -> (Worker, Arc<Connection>) {
    let worker = Worker::start(settings);
    for partition in 0..files {
        worker.store(0, partition, &file(partition)).await;
    }
    let reader = worker.reader().await.into();
    (worker, reader)
}

fn begin_open(reader: &Arc<Connection>, form: Form, request: pb::OpenStream) -> Opening {
    let reader = reader.clone();
    tokio::spawn(soon(async move {
        let (start_index, end_index) = (request.start_index, request.end_index);
        let (shuffle_key, file_name) = (&*request.shuffle_key, &*request.file_name);
        match form {
            Form::Single => reader.call(&request).await,
            Form::Batched => {
                let request = list(&[file_name], start_index..end_index);
                let mut reply: pb::OpenStreamListResponse = reader.call(&request).await?;
                Ok(reply.stream_handler_opt.remove(0).stream_handler.unwrap())
            }
            Form::Legacy => {
                let request = Legacy::OpenStream {
                    shuffle_key,
                    file_name,
                    start_index,
                    end_index,
                };
                let reply = reader.rpc(&request.encode()).await?;
                let Legacy::StreamHandle {
                    stream_id,
                    num_chunks,
                } = Legacy::decode(&reply)?
                else {
                    panic!("a legacy open got another reply");
                };
                Ok(pb::StreamHandler {
                    stream_id,
                    num_chunks,
                    ..Default::default()
                })
            }
        }
    }))
}

fn begin_range(reader: &Arc<Connection>, file: &str, maps: Range<i32>) -> Opening {
    begin_open(reader, Form::Single, open_request(KEY, file, maps))
}

async fn batches_of(reader: &Connection, opening: Opening) -> Vec<Batch> {
    chunks(reader, &opening.await.unwrap().unwrap())
        .await
        .concat()
}

async fn ready_partition_passes_parked_readers(form: Form) {
    let (worker, reader) = worker_with(2, &[SORT]).await;
    let sort = worker.disk.hold(Op::Write, "0-0-0.sorting");
    let open = |map| begin_open(&reader, form, open_request(KEY, "0-0-0", map..map + 1));
    let parked: Vec<_> = (0..32).map(open).collect();
    sort.reached().await;
    worker.until_metric(WAITERS, 32).await;

    let ready = begin_open(&reader, form, open_request(KEY, "1-0-0", WHOLE));
    assert_eq!(batches_of(&reader, ready).await, file(1));
    assert_eq!(worker.read("0-0-0", WHOLE).await, file(0));
    assert_eq!(worker.metric(WAITERS), 32);

    drop(sort);
    for (map, opening) in (0..).zip(parked) {
        assert_eq!(
            batches_of(&reader, opening).await,
            in_range(&file(0), map..map + 1)
        );
    }
    assert_eq!(worker.metric(WAITERS), 0);
    assert_eq!(worker.disk.count(Op::Create, "0-0-0.sorting"), 1);
}

#[tokio::test]
async fn a_ready_partition_passes_32_parked_single_opens() {
    ready_partition_passes_parked_readers(Form::Single).await;
}

#[tokio::test]
async fn a_ready_partition_passes_32_parked_batched_opens() {
    ready_partition_passes_parked_readers(Form::Batched).await;
}

#[tokio::test]
async fn a_ready_partition_passes_32_parked_legacy_opens() {
    ready_partition_passes_parked_readers(Form::Legacy).await;
}

#[tokio::test]
async fn a_batch_starts_its_sorts_together_and_answers_in_order_with_failures_by_entry() {
    let (worker, reader) =
        worker_with(5, &[SORT, ("celeborn.worker.sortPartition.threads", "4")]).await;
    let mut sorts =
        Vec::from([0, 1, 2].map(|n| worker.disk.hold(Op::Write, &format!("{n}-0-0.sorting"))));
    let _broken = worker
        .disk
        .fail(Op::Write, "3-0-0.sorting", PermissionDenied);
    let request = list(&["0-0-0", "9-0-0", "1-0-0", "3-0-0", "2-0-0"], 4..9);
    let finish_in_reverse = async {
        for sort in &sorts {
            sort.reached().await;
        }
        for finished in 1..=3 {
            assert_eq!(worker.read("4-0-0", WHOLE).await, file(4));
            sorts.pop();
            worker.until_metric("SortedFiles", finished).await;
        }
    };
    let (reply, ()) = tokio::join!(
        reader.call::<pb::OpenStreamListResponse>(&request),
        finish_in_reverse
    );

    let entries = reply.unwrap().stream_handler_opt;
    let failed = i32::from(Status::OpenStreamFailed);
    let statuses: Vec<_> = entries.iter().map(|entry| entry.status).collect();
    assert_eq!(statuses, [0, failed, 0, failed, 0]);
    assert_says(&entries[1].error_msg, "no committed file");
    assert_says(&entries[3].error_msg, "permission denied");
    for (partition, entry) in (0..).zip(entries.iter().step_by(2)) {
        let batches = chunks(&reader, entry.stream_handler.as_ref().unwrap())
            .await
            .concat();
        assert_eq!(batches, in_range(&file(partition), 4..9));
    }
    assert_eq!(worker.metric(FAILURES), 2);
}

#[tokio::test]
async fn a_batch_with_a_missing_or_an_extra_entry_fails_before_its_timer_starts() {
    let (worker, reader) = worker_with(1, &[SORT]).await;
    let changes: [fn(&mut pb::OpenStreamList, usize); 4] = [
        |list, len| list.file_name.resize(len, "0-0-0".to_owned()),
        |list, len| list.start_index.resize(len, 0),
        |list, len| list.end_index.resize(len, 1),
        |list, len| list.read_local_shuffle.resize(len, false),
    ];
    for change in changes {
        for len in [1, 3] {
            let mut request = list(&["0-0-0", "0-0-0"], 0..1);
            change(&mut request, len);
            let reply = reader.call::<pb::OpenStreamListResponse>(&request).await;
            assert_says(failure(reply), "differ in length");
        }
    }
    assert_eq!(
        (worker.metric(FAILURES), worker.metric("OpenStreamTime")),
        (8, 0)
    );
    assert_eq!(worker.read("0-0-0", WHOLE).await, file(0));
    assert_eq!(worker.metric("OpenStreamTime"), 1);
}

#[tokio::test]
async fn equal_file_names_in_other_shuffles_are_unrelated() {
    let (worker, reader) = worker_with(1, &[SORT]).await;
    worker.store(1, 0, &file(7)).await;
    let sort = worker.disk.hold(Op::Write, "/app-1-0.");
    let parked = begin_range(&reader, "0-0-0", 0..4);
    sort.reached().await;

    let other = read(&reader, &open_request("app-1-1", "0-0-0", 0..4)).await;
    assert_eq!(other, in_range(&file(7), 0..4));
    assert_eq!(worker.metric(WAITERS), 1);
    drop(sort);
    assert_eq!(batches_of(&reader, parked).await, in_range(&file(0), 0..4));
}

#[tokio::test]
async fn a_slow_index_holds_up_no_other_and_their_number_is_bounded() {
    // A shuffle for each file, so that each index has a segment to itself.
    let (worker, reader) = worker_with(1, &[("croupier.worker.indexThreads", "2")]).await;
    for shuffle in 1..4 {
        worker.store(shuffle, 0, &file(shuffle)).await;
    }
    let request = |shuffle, maps| open_request(&shuffle_key(shuffle).to_string(), "0-0-0", maps);
    let begin = |shuffle, maps| begin_open(&reader, Form::Single, request(shuffle, maps));
    let first = worker.disk.hold(Op::Read, &segments_of(0));
    let slow = [0..1, 1..2].map(|maps| begin(0, maps));
    first.reached().await;
    assert_eq!(
        read(&reader, &request(1, 3..5)).await,
        in_range(&file(1), 3..5)
    );

    let second = worker.disk.hold(Op::Read, &segments_of(2));
    let also_slow = begin(2, 0..1);
    second.reached().await;
    let queued = begin(3, 0..1);
    worker.until_metric("IndexCacheMissCount", 5).await;
    assert_eq!(
        read(&reader, &request(1, 5..9)).await,
        in_range(&file(1), 5..9)
    );
    assert_eq!(worker.disk.met(Op::Read, &segments_of(3)), 0);

    drop(second);
    assert_eq!(
        batches_of(&reader, also_slow).await,
        in_range(&file(2), 0..1)
    );
    assert_eq!(batches_of(&reader, queued).await, in_range(&file(3), 0..1));
    drop(first);
    let streams = futures_util::future::join_all(slow).await;
    assert_eq!(worker.disk.met(Op::Read, &segments_of(0)), 1);
    for (map, stream) in (0..).zip(streams) {
        let chunks = chunks(&reader, &stream.unwrap().unwrap()).await;
        assert_eq!(chunks.concat(), in_range(&file(0), map..map + 1));
    }
}

/// How many descriptors of this process lead to the path, be it deleted or not.
#[cfg(target_os = "linux")]
fn handles(path: &std::path::Path) -> usize {
    let descriptors = std::fs::read_dir("/proc/self/fd").unwrap().flatten();
    let targets = descriptors.filter_map(|entry| std::fs::read_link(entry.path()).ok());
    let path = path.to_str().unwrap();
    targets
        .filter(|target| target.to_string_lossy().starts_with(path))
        .count()
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn segments_and_copies_are_closed_before_their_deletion_so_that_it_frees_their_space() {
    let (worker, _reader) = worker_with(1, &[SORT]).await;
    assert_eq!(worker.read("0-0-0", 0..4).await, in_range(&file(0), 0..4));
    assert_eq!(worker.read("0-0-0", WHOLE).await, file(0));
    let directory = worker.path_of("segment-0").parent().unwrap().join("");

    let deletion = worker.disk.hold(Op::Unlink, "");
    worker.data_plane.expire(&shuffle_key(0));
    deletion.reached().await;
    assert_eq!(handles(&directory), 0);
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn a_sort_is_published_only_once_its_output_is_complete_and_closed() {
    let (worker, reader) = worker_with(1, &[SORT]).await;
    let writing = worker.disk.hold(Op::Write, "0-0-0.sorting");
    let naming = worker.disk.hold(Op::Rename, "0-0-0.sorting");
    let opening = begin_range(&reader, "0-0-0", 0..32);
    writing.reached().await;
    let output = worker.path_of("0-0-0.sorting");
    assert_eq!(handles(&output), 1);

    drop(writing);
    naming.reached().await;
    assert_eq!(handles(&output), 0);
    assert_eq!(
        std::fs::read(output).unwrap(),
        joined(&in_range(&file(0), WHOLE))
    );
    worker.until_metric(WAITERS, 1).await;
    drop(naming);
    assert_eq!(
        batches_of(&reader, opening).await,
        in_range(&file(0), WHOLE)
    );
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn a_failed_sort_is_closed_and_cleared_away_before_another_can_start() {
    let (worker, reader) = worker_with(1, &[SORT]).await;
    let broken = worker
        .disk
        .fail(Op::Write, "0-0-0.sorting", PermissionDenied);
    let clearing = worker.disk.hold(Op::Unlink, "0-0-0.sorting");
    let first = begin_range(&reader, "0-0-0", 0..4);
    clearing.reached().await;
    assert_eq!(handles(&worker.path_of("0-0-0.sorting")), 0);
    drop(broken);

    let meanwhile = begin_range(&reader, "0-0-0", 0..4);
    worker.until_metric(WAITERS, 2).await;
    assert_eq!(worker.disk.count(Op::Create, "0-0-0.sorting"), 1);
    drop(clearing);
    for opening in [first, meanwhile] {
        assert_says(failure(opening.await.unwrap()), "permission denied");
    }
    assert_eq!(worker.file_names(), ["commit-0", "segment-0"]);
    assert_eq!(worker.read("0-0-0", 0..4).await, in_range(&file(0), 0..4));
}

#[tokio::test]
async fn a_failed_sort_or_index_fails_all_its_waiters_and_a_retry_succeeds() {
    for (op, name) in [(Op::Write, "0-0-0.sorting"), (Op::Read, SEGMENTS)] {
        let (worker, reader) = worker_with(1, &[SORT]).await;
        let fault = worker.disk.hold(op, name);
        let open = |form| begin_open(&reader, form, open_request(KEY, "0-0-0", 0..4));
        let waiters = [Form::Single, Form::Legacy].map(open);
        worker.until_metric(WAITERS, 2).await;
        fault.reached().await;
        fault.fail(PermissionDenied);
        for opening in waiters {
            assert_says(failure(opening.await.unwrap()), "permission denied");
        }
        assert_eq!((worker.metric(FAILURES), worker.metric(WAITERS)), (2, 0));

        drop(fault);
        assert_eq!(worker.read("0-0-0", 0..4).await, in_range(&file(0), 0..4));
    }
}

#[tokio::test]
async fn a_timeout_releases_waiters_and_a_later_open_succeeds_with_no_second_writer() {
    let (worker, reader) = worker_with(
        1,
        &[SORT, ("celeborn.worker.sortPartition.timeout", "500ms")],
    )
    .await;
    let sort = worker.disk.hold(Op::Write, "0-0-0.sorting");
    for _ in 0..2 {
        let opened = begin_range(&reader, "0-0-0", 0..4).await.unwrap();
        assert_says(failure(opened), "celeborn.worker.sortPartition.timeout");
        assert_eq!(worker.metric(WAITERS), 0);
    }
    sort.reached().await;
    drop(sort);
    worker.until_metric("SortedFiles", 1).await;
    assert_eq!(worker.read("0-0-0", 0..4).await, in_range(&file(0), 0..4));
    assert_eq!(worker.disk.count(Op::Create, "0-0-0.sorting"), 1);
}

#[tokio::test]
async fn expiry_releases_only_its_own_waiters_and_its_sort_cannot_disturb_a_successor() {
    let (worker, reader) = worker_with(1, &[SORT]).await;
    worker.store(1, 0, &file(7)).await;
    let old = worker
        .paths()
        .into_iter()
        .find(|path| path.to_str().unwrap().contains("/app-1-0."));
    let old = old.unwrap().parent().unwrap().to_owned();
    let stale = worker.disk.hold(Op::Write, old.to_str().unwrap());
    let other = worker.disk.hold(Op::Write, "/app-1-1.");
    let doomed = begin_range(&reader, "0-0-0", 0..4);
    let spared = begin_open(
        &reader,
        Form::Single,
        open_request("app-1-1", "0-0-0", 0..4),
    );
    tokio::join!(
        stale.reached(),
        other.reached(),
        worker.until_metric(WAITERS, 2)
    );

    worker.data_plane.expire(&shuffle_key(0));
    assert_says(failure(doomed.await.unwrap()), "expired");
    assert_eq!(worker.metric(WAITERS), 1);
    assert!(
        old.join("segment-0").exists(),
        "it was removed under the sort"
    );

    worker.store(0, 0, &file(3)).await;
    assert_eq!(worker.read("0-0-0", 0..4).await, in_range(&file(3), 0..4));
    drop((stale, other));
    until("the expired directory is gone", || !old.exists()).await;
    assert_eq!(worker.read("0-0-0", 4..8).await, in_range(&file(3), 4..8));
    assert_eq!(batches_of(&reader, spared).await, in_range(&file(7), 0..4));
}

#[tokio::test]
async fn shutdown_releases_all_waiters_and_later_opens_fail_at_once() {
    let (worker, reader) = worker_with(3, &[SORT]).await;
    let sorts = worker.disk.hold(Op::Write, ".sorting");
    let parked = ["0-0-0", "1-0-0", "2-0-0"].map(|name| begin_range(&reader, name, 0..4));
    worker.until_metric(WAITERS, 3).await;
    sorts.reached().await;
    worker.until_metric("SortingFiles", 2).await;
    worker.until_metric("PendingSortTasks", 1).await;

    worker.data_plane.begin_close();
    for opening in parked
        .into_iter()
        .chain([begin_range(&reader, "0-0-0", 0..4)])
    {
        assert_says(failure(opening.await.unwrap()), "shutting down");
    }
    for gauge in [WAITERS, "SortingFiles", "PendingSortTasks"] {
        assert_eq!(worker.metric(gauge), 0);
    }
}

#[tokio::test]
async fn a_waiter_that_hangs_up_is_no_longer_counted_and_the_sort_goes_on() {
    let (worker, reader) = worker_with(1, &[SORT]).await;
    let sort = worker.disk.hold(Op::Write, "0-0-0.sorting");
    let opening = begin_range(&reader, "0-0-0", 0..4);
    worker.until_metric(WAITERS, 1).await;
    opening.abort();
    drop(reader);
    worker.until_metric(WAITERS, 0).await;
    sort.reached().await;
    drop(sort);
    worker.until_metric("SortedFiles", 1).await;
}

#[tokio::test]
async fn the_blocking_form_shares_the_sort_and_its_failure() {
    let (worker, reader) = worker_with(1, &[SORT]).await;
    let open_blocking = || {
        let (data_plane, request) = (worker.data_plane.clone(), open_request(KEY, "0-0-0", 0..4));
        tokio::task::spawn_blocking(move || {
            data_plane.open_stream_blocking(&Caller::unrestricted(), &request)
        })
    };
    let broken = worker
        .disk
        .fail(Op::Create, "0-0-0.sorting", PermissionDenied);
    assert_says(
        open_blocking().await.unwrap().unwrap_err(),
        "permission denied",
    );
    drop(broken);

    let sort = worker.disk.hold(Op::Write, "0-0-0.sorting");
    let (blocked, remote) = (open_blocking(), begin_range(&reader, "0-0-0", 0..4));
    worker.until_metric(WAITERS, 2).await;
    sort.reached().await;
    drop(sort);
    let stream = blocked.await.unwrap().unwrap();
    assert_eq!(
        chunks(&reader, &stream).await.concat(),
        batches_of(&reader, remote).await
    );
    assert_eq!(worker.metric("SortedFiles"), 1);
}
