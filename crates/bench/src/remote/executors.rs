//! One user's executors, which push for as long as they are left to.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::thread::JoinHandle;
use std::time::Duration;

use croupier_celeborn::client::{self, Shuffle};
use croupier_celeborn::protocol::{Header, Mode, Prefix, Status};
use futures_util::future::{try_join, try_join_all};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpStream;
use tokio::sync::Semaphore;
use tokio::time::timeout;

use super::{Batches, Traffic};
use crate::Error;

/// After this long without a reply Celeborn's client gives up.
const PUSH_TIMEOUT: Duration = Duration::from_secs(120);
/// The replies of a push that was stored, beside the empty one.
const STORED: [Status; 3] = [
    Status::Success,
    Status::PrimaryCongested,
    Status::ReplicaCongested,
];

/// Like Celeborn's default client, each sends a push whenever its window has room, and ignores
/// congestion statuses. They have a thread of their own and repeat frames that are encoded once,
/// so that the worker sets their speed. Dropping them cuts them off.
pub struct Executors {
    shared: Arc<Shared>,
    thread: Option<JoinHandle<Result<(), Error>>>,
}

struct Shared {
    frames: Vec<Vec<u8>>,
    push_bytes: u64,
    window: usize,
    pause: Duration,
    acknowledged: AtomicU64,
    is_over: AtomicBool,
}

impl Executors {
    /// Sends merged pushes of one map's `batches` to the worker of the shuffle's first partition.
    /// Each connection waits for `pause` after each push.
    pub fn start(
        shuffle: &Shuffle,
        batches: &Batches,
        traffic: Traffic,
        pause: Duration,
    ) -> Result<Self, Error> {
        let worker = shuffle.locations[0].place.worker.clone();
        let primaries = (shuffle.locations.iter())
            .filter(|copy| copy.mode == Mode::Primary && copy.place.worker == worker);
        let (primaries, key) = (Vec::from_iter(primaries), shuffle.key.to_string());
        let size = batches.batch_bytes();
        let per_push = traffic.merged_bytes.map_or(1, |bytes| bytes.div_ceil(size));
        let frames = primaries.chunks_exact(per_push).map(|group| {
            let ids = Vec::from_iter(group.iter().map(|copy| copy.unique_id()));
            let body = batches.encode(0, group.iter().map(|copy| copy.id as u32));
            let header = Header::PushMergedData {
                id: 0,
                mode: Mode::Primary,
                shuffle_key: &key,
                unique_ids: ids.iter().map(String::as_str).collect(),
                offsets: (0..body.len() as i32).step_by(size).collect(),
            };
            header.frame(&body)
        });
        let shared = Arc::new(Shared {
            frames: frames.collect(),
            push_bytes: (per_push * size) as u64,
            window: traffic.in_flight,
            pause,
            acknowledged: 0.into(),
            is_over: false.into(),
        });
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build()?;
        let own = shared.clone();
        let thread = std::thread::spawn(move || {
            let executor = async |number| {
                let socket = TcpStream::connect((&*worker.host, worker.push_port)).await?;
                own.push(socket, number).await
            };
            let all = try_join_all((0..traffic.connections).map(executor));
            runtime.block_on(all).map(drop)
        });
        Ok(Self {
            shared,
            thread: Some(thread),
        })
    }

    /// The bytes of the batches that were acknowledged so far.
    pub fn bytes(&self) -> u64 {
        self.shared.acknowledged.load(Relaxed) * self.shared.push_bytes
    }

    /// Waits for the replies to what was sent. Fails if any push has, or has timed out.
    pub fn finish(mut self) -> Result<(), Error> {
        self.shared.is_over.store(true, Relaxed);
        let ended = self.thread.take().map_or(Ok(Ok(())), JoinHandle::join);
        ended.unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    }
}

impl Drop for Executors {
    fn drop(&mut self) {
        self.shared.is_over.store(true, Relaxed);
    }
}

impl Shared {
    async fn push(&self, mut socket: TcpStream, number: usize) -> Result<(), Error> {
        socket.set_nodelay(true)?;
        let (input, mut output) = socket.split();
        let (mut input, window) = (BufReader::new(input), Semaphore::new(self.window));
        let (sent, mut unanswered) = tokio::sync::mpsc::unbounded_channel();
        let send = async {
            let sent = sent;
            for frame in self.frames.iter().cycle().skip(number) {
                let place = window.acquire().await;
                if self.is_over.load(Relaxed) || sent.send(place).is_err() {
                    break;
                }
                output.write_all(frame).await?;
                if !self.pause.is_zero() {
                    tokio::time::sleep(self.pause).await;
                }
            }
            Ok(())
        };
        let receive = async {
            while let Some(_place) = unanswered.recv().await {
                let reply = timeout(PUSH_TIMEOUT, read_reply(&mut input)).await;
                reply.map_err(io::Error::from)??;
                self.acknowledged.fetch_add(1, Relaxed);
            }
            Ok(())
        };
        try_join(send, receive).await.map(drop)
    }
}

async fn read_reply(input: &mut (impl AsyncRead + Unpin)) -> Result<(), Error> {
    let mut frame = vec![0; Prefix::LEN];
    input.read_exact(&mut frame).await?;
    let prefix = Prefix::decode(&frame).map_err(client::Error::from)?;
    frame.resize(prefix.frame_len(), 0);
    input.read_exact(&mut frame[Prefix::LEN..]).await?;
    let is_stored = |status: u8| STORED.iter().any(|&stored| stored as u8 == status);
    Err(
        match Header::decode_frame(&frame).map_err(client::Error::from)? {
            (Header::RpcResponse { .. }, &[status, ..]) if !is_stored(status) => {
                client::Error::Status {
                    request: "a push",
                    status: status.into(),
                }
            }
            (Header::RpcResponse { .. }, _) => return Ok(()),
            (other, _) => client::Error::Failure(format!("{other:?}")),
        }
        .into(),
    )
}
