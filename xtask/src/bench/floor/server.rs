//! The floor's loop, on a thread for each connection.

use std::fs::File;
use std::io::{ErrorKind, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::os::unix::fs::FileExt;
use std::thread;

use anyhow::{Result, ensure};
use croupier_bench::Fixture;
use rustix::fs::sendfile;
use rustix::net::sockopt::set_tcp_cork;

use super::cipher::{Cipher, Mode};
use super::{BATCH_BYTES, LISTENING, Plan};

/// Smaller blocks are cheaper to copy.
const SENDFILE_BYTES: usize = 16 << 10;

/// Serves on a free port until it is killed.
pub fn serve(plan: &Plan) -> Result<()> {
    let files = &open_files(plan)?;
    let listener = TcpListener::bind((plan.bind, 0))?;
    println!("{LISTENING} {}", listener.local_addr()?);
    thread::scope(|scope| {
        loop {
            let socket = listener.accept()?.0;
            scope.spawn(move || {
                if let Err(error) = converse(socket, plan, files) {
                    eprintln!("a connection ended: {error}");
                }
            });
        }
    })
}

pub(super) fn open_files(plan: &Plan) -> Result<Vec<File>> {
    let (fixture, shuffle) = (Fixture::new([&plan.dir]), plan.shuffle());
    let open = |map| Ok(File::open(&fixture.paths(&shuffle, map)[0])?);
    (0..plan.maps).map(open).collect()
}

pub(super) fn converse(mut socket: TcpStream, plan: &Plan, files: &[File]) -> Result<()> {
    socket.set_nodelay(true)?;
    let mut cipher = Cipher::new(plan.mode)?;
    let mut buffer = vec![0; cipher.wire_bytes(BATCH_BYTES)];
    let offset = |partition: u32| u64::from(partition) * plan.block_bytes as u64;
    loop {
        let mut request = [0; 8];
        match socket.read_exact(&mut request) {
            Err(error) if error.kind() == ErrorKind::UnexpectedEof => return Ok(()),
            read => read?,
        }
        let request = u64::from_be_bytes(request);
        set_tcp_cork(&socket, true)?;
        if plan.mode == Mode::Plain && plan.block_bytes >= SENDFILE_BYTES {
            for (map, partition) in plan.blocks(request) {
                let (mut at, end) = (offset(partition), offset(partition + 1));
                while at < end {
                    let left = (end - at) as usize;
                    let sent = sendfile(&socket, &files[map as usize], Some(&mut at), left)?;
                    ensure!(sent > 0, "the file of map {map} is too short");
                }
            }
        } else {
            for spans in plan.spans(request).chunks(BATCH_BYTES / plan.span_bytes()) {
                for (span, room) in spans.iter().zip(buffer.chunks_mut(plan.span_bytes())) {
                    let at = offset(span.partition) + span.start as u64;
                    files[span.map as usize].read_exact_at(room, at)?;
                }
                let text_bytes = spans.len() * plan.span_bytes();
                let batch = &mut buffer[..cipher.wire_bytes(text_bytes)];
                cipher.seal(batch, text_bytes)?;
                socket.write_all(batch)?;
            }
        }
        set_tcp_cork(&socket, false)?;
    }
}
