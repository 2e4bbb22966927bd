//! The floor's server. One thread does everything and waits for its disk, since only its CPU time
//! is of interest. A byte is read into the buffer from which it is written.

use std::fs::{self, File};
use std::future::poll_fn;
use std::io::{self, ErrorKind, Write};
use std::ops::Range;
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use croupier_celeborn::protocol::{Bare, Header, Prefix, Slice, pb};
use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncWriteExt, Interest, ReadBuf};
use tokio::net::{TcpListener, TcpStream};
use tokio::runtime::Builder;

use super::{COMMIT, DELETE};

/// What the server prints before its address.
pub const LISTENING: &str = "listening on";

const WRITE_BYTES: usize = 4 << 20;
/// Room beyond a full write, so that a frame which begins before its end can be completed.
const LARGEST_FRAME: usize = 1 << 20;

/// Serves on a free port of loopback until it is killed, storing in `file`.
pub fn serve(file: &Path) -> io::Result<()> {
    let runtime = Builder::new_current_thread().enable_io().build()?;
    let listener = runtime.block_on(TcpListener::bind("127.0.0.1:0"))?;
    println!("{LISTENING} {}", listener.local_addr()?);
    runtime.block_on(accept(listener, file))
}

pub(super) async fn accept(listener: TcpListener, file: &Path) -> io::Result<()> {
    let store = Arc::new(Mutex::new(Store {
        path: file.to_owned(),
        file: None,
        buffer: vec![0; WRITE_BYTES + LARGEST_FRAME],
        filled: 0,
        chunks: Vec::new(),
    }));
    loop {
        let (socket, store) = (listener.accept().await?.0, store.clone());
        tokio::spawn(async move {
            if let Err(error) = converse(socket, &store).await {
                eprintln!("a connection failed: {error}");
            }
        });
    }
}

async fn converse(mut socket: TcpStream, store: &Mutex<Store>) -> io::Result<()> {
    socket.set_nodelay(true)?;
    let (mut partial, mut replies, mut fetches) = (Vec::new(), Vec::new(), Vec::new());
    loop {
        let receive = |cx: &mut Context| {
            (store.lock()).poll_receive(cx, &mut socket, &mut partial, &mut replies, &mut fetches)
        };
        if poll_fn(receive).await? == 0 {
            return Ok(());
        }
        socket.write_all(&replies).await?;
        replies.clear();
        for slice in fetches.drain(..) {
            let chunk = store.lock().chunk(slice.chunk_index);
            let (file, range) = chunk.ok_or(ErrorKind::NotFound)?;
            send_chunk(&mut socket, slice, &file, range).await?;
        }
    }
}

async fn send_chunk(
    socket: &mut TcpStream,
    slice: Slice,
    file: &File,
    mut range: Range<usize>,
) -> io::Result<()> {
    let mut header = Vec::new();
    Header::ChunkFetchSuccess(slice).encode(range.len(), &mut header);
    socket.write_all(&header).await?;
    while !range.is_empty() {
        let send =
            || croupier_sys::send_file(socket.as_fd(), file, range.start as u64, range.len());
        match socket.async_io(Interest::WRITABLE, send).await? {
            0 => return Err(ErrorKind::UnexpectedEof.into()),
            sent => range.start += sent,
        }
    }
    Ok(())
}

struct Store {
    path: PathBuf,
    file: Option<Arc<File>>,
    /// Whole pushes from all connections, up to `filled`.
    buffer: Vec<u8>,
    filled: usize,
    /// Where each write lies in the file.
    chunks: Vec<Range<usize>>,
}

impl Store {
    /// Reads once, and returns how much. `partial` carries the start of a frame to the next call.
    fn poll_receive(
        &mut self,
        cx: &mut Context,
        socket: &mut TcpStream,
        partial: &mut Vec<u8>,
        replies: &mut Vec<u8>,
        fetches: &mut Vec<Slice>,
    ) -> Poll<io::Result<usize>> {
        let (mut at, start) = (self.filled, self.filled + partial.len());
        let room = self
            .buffer
            .get_mut(start..)
            .ok_or_else(|| io::Error::other("a frame is too large"))?;
        let mut room = ReadBuf::new(room);
        // Unlike `try_read`, this takes a short read for an empty socket, which saves a call.
        ready!(Pin::new(socket).poll_read(cx, &mut room))?;
        let received = room.filled().len();
        self.buffer[at..start].copy_from_slice(partial);
        let end = start + received;
        while let Ok((header, body)) = Header::decode_frame(&self.buffer[at..end]) {
            let prefix = Prefix::decode(&self.buffer[at..end]).map_err(io::Error::other)?;
            at += prefix.frame_len();
            match header {
                Header::PushData { id, .. } | Header::PushMergedData { id, .. } => {
                    // A connection either pushes or asks, so the pushes lie back to back.
                    self.filled = at;
                    Header::RpcResponse { id }.encode(0, replies);
                }
                Header::RpcRequest { id } if body == COMMIT => {
                    self.write()?;
                    let chunks = (self.chunks.len() as i32).to_be_bytes();
                    replies.extend(Header::RpcResponse { id }.frame(&chunks));
                }
                Header::RpcRequest { id } if body == DELETE => {
                    (self.file, self.chunks) = (None, Vec::new());
                    fs::remove_file(&self.path)?;
                    Header::RpcResponse { id }.encode(0, replies);
                }
                _ => {
                    let request = Bare::decode(body).and_then(|bare| bare.parse());
                    let pb::ChunkFetchRequest { slice } = request.map_err(io::Error::other)?;
                    fetches.extend(slice);
                }
            }
        }
        self.buffer[at..end].clone_into(partial);
        if self.filled >= WRITE_BYTES {
            self.write()?;
        }
        Poll::Ready(Ok(received))
    }

    fn write(&mut self) -> io::Result<()> {
        if self.filled == 0 {
            return Ok(());
        }
        let mut file: &File = match &mut self.file {
            Some(file) => file,
            none => none.insert(File::create_new(&self.path)?.into()),
        };
        file.write_all(&self.buffer[..self.filled])?;
        let start = self.chunks.last().map_or(0, |chunk| chunk.end);
        self.chunks.push(start..start + self.filled);
        self.filled = 0;
        Ok(())
    }

    fn chunk(&self, index: i32) -> Option<(Arc<File>, Range<usize>)> {
        let range = self.chunks.get(usize::try_from(index).ok()?)?;
        Some((self.file.clone()?, range.clone()))
    }
}
