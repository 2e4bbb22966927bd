//! The floor of the `rpc` benchmark: the least that answers Hadoop's client with its own words.
//!
//! Each connection has a thread that blocks in `read`, and answers all that one read gave with one
//! `write`. There is no queue, timer, limit, dispatch or allocation.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::thread;

use anyhow::{Context, Result};

const CONNECTION_HEADER_BYTES: usize = 7;
const WRITABLE: u8 = 1;

/// Serves until killed.
pub fn serve() -> Result<()> {
    let listener = TcpListener::bind("127.0.0.1:0")?;
    println!("listening on {}", listener.local_addr()?);
    loop {
        let (socket, _) = listener.accept()?;
        thread::spawn(move || converse(socket));
    }
}

fn converse(mut socket: TcpStream) -> Result<()> {
    socket.set_nodelay(true)?;
    socket.read_exact(&mut [0; CONNECTION_HEADER_BYTES])?;
    let (mut input, mut filled, mut replies) = (vec![0; 64 << 10], 0, Vec::new());
    while let count @ 1.. = socket.read(&mut input[filled..])? {
        filled += count;
        let mut rest = &input[..filled];
        while let Some((length, after)) = rest.split_first_chunk()
            && let Some((frame, after)) =
                after.split_at_checked(u32::from_be_bytes(*length) as usize)
        {
            answer(frame, &mut replies).context("a request is malformed")?;
            rest = after;
        }
        let used = filled - rest.len();
        input.copy_within(used..filled, 0);
        filled -= used;
        socket.write_all(&replies)?;
        replies.clear();
    }
    Ok(())
}

/// Java's header is `08 KIND 10 00 18 CALL_ID 22 10 CLIENT_ID 28 RETRIES`.
fn answer(frame: &[u8], replies: &mut Vec<u8>) -> Option<()> {
    let (header, body) = delimited(frame)?;
    let id_bytes = 1 + header.get(5..)?.iter().position(|byte| byte & 0x80 == 0)?;
    let (id, rest) = header[5..].split_at(id_bytes);
    let zigzag = (id.iter().rev()).fold(0, |sum, byte| sum << 7 | u64::from(byte & 0x7f));
    if zigzag % 2 == 1 {
        // The context and pings get no reply.
        return Some(());
    }
    let value = match header[1] {
        // The engine's version and two names, then a version, a hash and a count.
        WRITABLE => after_name(after_name(body.get(8..)?)?)?.get(16..)?,
        _ => delimited(body)?.1,
    };
    let start = replies.len();
    replies.extend([0, 0, 0, 0, 0, 0x08]);
    hadoop_rpc::prost::encoding::encode_varint(zigzag / 2, replies);
    replies.extend([0x10, 0, 0x18, 9, 0x3a]);
    replies.extend_from_slice(rest.get(1..18)?);
    replies.extend([0x40, 0]);
    replies[start + 4] = (replies.len() - start - 5) as u8;
    replies.extend_from_slice(value);
    let length = (replies.len() - start - 4) as u32;
    replies[start..start + 4].copy_from_slice(&length.to_be_bytes());
    Some(())
}

/// For messages of under 128 bytes.
fn delimited(bytes: &[u8]) -> Option<(&[u8], &[u8])> {
    let (&length, rest) = bytes.split_first()?;
    rest.split_at_checked(length.into())
}

fn after_name(bytes: &[u8]) -> Option<&[u8]> {
    let (length, rest) = bytes.split_first_chunk()?;
    rest.get(u16::from_be_bytes(*length).into()..)
}
