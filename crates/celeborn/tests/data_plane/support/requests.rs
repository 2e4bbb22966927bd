use std::ops::Range;

use bytes::Bytes;
use croupier_celeborn::client::{Connection, Error};
use croupier_celeborn::protocol::{Header, Mode, Prefix, ShuffleKey, pb};
use tokio::io::{AsyncRead, AsyncReadExt};

use super::{Batch, soon, split};

pub const APP: &str = "app-1";
/// Of shuffle 0, which most tests use.
pub const KEY: &str = "app-1-0";
pub const WHOLE: Range<i32> = 0..i32::MAX;

pub fn shuffle_key(shuffle: i32) -> ShuffleKey {
    ShuffleKey::new(APP, shuffle).unwrap()
}

pub fn open_request(key: &str, file: &str, maps: Range<i32>) -> pb::OpenStream {
    pb::OpenStream {
        shuffle_key: key.to_owned(),
        file_name: file.to_owned(),
        start_index: maps.start,
        end_index: maps.end,
        ..Default::default()
    }
}

/// Opens the same maps of several files of shuffle 0.
pub fn list(files: &[&str], maps: Range<i32>) -> pb::OpenStreamList {
    pb::OpenStreamList {
        shuffle_key: KEY.to_owned(),
        file_name: files.iter().map(|&file| file.to_owned()).collect(),
        start_index: vec![maps.start; files.len()],
        end_index: vec![maps.end; files.len()],
        initial_credit: Vec::new(),
        read_local_shuffle: vec![false; files.len()],
    }
}

pub async fn chunks(connection: &Connection, stream: &pb::StreamHandler) -> Vec<Vec<Batch>> {
    let mut chunks = Vec::new();
    for number in 0..stream.num_chunks {
        let reply = soon(connection.fetch_chunk(stream.stream_id, number)).await;
        chunks.push(split(&reply.unwrap().body));
    }
    chunks
}

pub async fn read(connection: &Connection, request: &pb::OpenStream) -> Vec<Batch> {
    let stream = soon(connection.call(request)).await.unwrap();
    chunks(connection, &stream).await.concat()
}

/// Reads as a client on the worker's host does.
pub async fn local_chunks(
    connection: &Connection,
    mut request: pb::OpenStream,
) -> Result<Vec<Vec<Batch>>, Error> {
    request.read_local_shuffle = true;
    let stream: pb::StreamHandler = soon(connection.call(&request)).await?;
    assert_eq!(stream.chunk_offsets.len(), stream.num_chunks as usize + 1);
    let file = std::fs::read(stream.full_path).unwrap();
    let chunk = |ends: &[i64]| split(&file[ends[0] as usize..ends[1] as usize]);
    Ok(stream.chunk_offsets.windows(2).map(chunk).collect())
}

pub async fn next_frame(socket: &mut (impl AsyncRead + Unpin)) -> Vec<u8> {
    let mut frame = vec![0; Prefix::LEN];
    socket.read_exact(&mut frame).await.unwrap();
    frame.resize(Prefix::decode(&frame).unwrap().frame_len(), 0);
    socket.read_exact(&mut frame[Prefix::LEN..]).await.unwrap();
    frame
}

pub fn push_header<'a>(id: i64, shuffle_key: &'a str, unique_id: &'a str) -> Header<'a> {
    Header::PushData {
        id,
        mode: Mode::Primary,
        shuffle_key,
        unique_id,
    }
}

/// Those of the partitions' first epochs.
pub fn ids(partitions: impl Iterator<Item = i32>) -> Vec<String> {
    partitions.map(|one| format!("{one}-0")).collect()
}

/// Pushes to primaries of shuffle 0.
pub async fn push_merged(
    connection: &Connection,
    entries: &[(&str, &Batch)],
) -> Result<Bytes, Error> {
    push_merged_to(connection, KEY, entries).await
}

pub async fn push_merged_to(
    connection: &Connection,
    key: &str,
    entries: &[(&str, &Batch)],
) -> Result<Bytes, Error> {
    let (header, body) = merged(key, entries);
    soon(connection.request(header, &body)).await
}

/// What [`push_merged`] sends.
pub fn merged_frame(entries: &[(&str, &Batch)]) -> Vec<u8> {
    let (header, body) = merged(KEY, entries);
    header(0).frame(&body)
}

fn merged<'a>(
    shuffle_key: &'a str,
    entries: &[(&'a str, &Batch)],
) -> (impl FnOnce(i64) -> Header<'a>, Vec<u8>) {
    let (mut offsets, mut body) = (Vec::new(), Vec::new());
    for (_, batch) in entries {
        offsets.push(body.len() as i32);
        body.extend_from_slice(&batch.0);
    }
    let header = move |id| Header::PushMergedData {
        id,
        mode: Mode::Primary,
        shuffle_key,
        unique_ids: entries.iter().map(|&(id, _)| id).collect(),
        offsets,
    };
    (header, body)
}
