//! The floor's load. Like a service's, it has one thread and checks every byte.

use std::collections::VecDeque;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use anyhow::{Result, ensure};
use croupier_bench::Reducers;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::runtime::Runtime;
use tokio::task::JoinSet;

use super::cipher::Cipher;
use super::{BATCH_BYTES, Plan};

/// Runs until it is dropped.
pub struct Load {
    shared: Arc<Shared>,
    connections: JoinSet<Result<()>>,
    _runtime: Runtime,
}

struct Shared {
    plan: Plan,
    reducers: Reducers,
    next_request: AtomicU64,
    blocks: AtomicU64,
}

impl Load {
    pub fn start(address: SocketAddr, plan: &Plan, reducers: &Reducers) -> Result<Self> {
        let runtime = croupier_bench::runtime()?;
        let shared = Arc::new(Shared {
            plan: plan.clone(),
            reducers: reducers.clone(),
            next_request: 0.into(),
            blocks: 0.into(),
        });
        let mut connections = JoinSet::new();
        for _ in 0..reducers.connections {
            let socket = runtime.block_on(TcpStream::connect(address))?;
            connections.spawn_on(shared.clone().fetch(socket), runtime.handle());
        }
        Ok(Self {
            shared,
            connections,
            _runtime: runtime,
        })
    }

    /// The blocks that have arrived since the last call, or the first error.
    pub fn take_blocks(&mut self) -> Result<u64> {
        if let Some(outcome) = self.connections.try_join_next() {
            outcome??;
        }
        Ok(self.shared.blocks.swap(0, Relaxed))
    }
}

impl Shared {
    async fn fetch(self: Arc<Self>, mut socket: TcpStream) -> Result<()> {
        socket.set_nodelay(true)?;
        let (mut cipher, span_bytes) = (Cipher::new(self.plan.mode)?, self.plan.span_bytes());
        let mut buffer = vec![0; cipher.wire_bytes(BATCH_BYTES)];
        let mut asked = VecDeque::new();
        loop {
            while asked.len() < self.reducers.in_flight {
                let request = self.next_request.fetch_add(1, Relaxed);
                socket.write_u64(request).await?;
                asked.push_back(request);
            }
            let spans = self.plan.spans(asked.pop_front().expect("one was asked"));
            for spans in spans.chunks(BATCH_BYTES / span_bytes) {
                let text_bytes = spans.len() * span_bytes;
                let batch = &mut buffer[..cipher.wire_bytes(text_bytes)];
                socket.read_exact(batch).await?;
                cipher.open(batch, text_bytes)?;
                for (span, found) in spans.iter().zip(batch.chunks(span_bytes)) {
                    let block = self.reducers.shuffle.block(span.map, span.partition);
                    let is_right = block[span.start..][..span_bytes] == *found;
                    ensure!(is_right, "the floor sent the wrong bytes");
                    let is_last = span.start + span_bytes == block.len();
                    self.blocks.fetch_add(is_last.into(), Relaxed);
                }
            }
        }
    }
}
