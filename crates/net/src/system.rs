//! The machine's sockets and threads. The `simulation` feature puts `simulated.rs` in its place.

use std::io;
use std::net::SocketAddr;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::thread::JoinHandle;

use socket2::SockRef;
use tokio::io::Interest;
pub(crate) use tokio::net::ToSocketAddrs as Destination;
use tokio::runtime::{Builder, Handle};
use tokio::sync::oneshot;

use crate::Options;

/// Tasks polled between two looks at the sockets and at what the disks have finished.
const POLLS_BETWEEN_EVENTS: u32 = 8;

/// A port that is bound, and not yet served.
pub type Listener = std::net::TcpListener;
pub(crate) type Incoming = tokio::net::TcpListener;
pub(crate) type Socket = tokio::net::TcpStream;
/// A socket on its way to the thread that will serve it.
pub(crate) type Detached = std::net::TcpStream;

pub(crate) async fn connect(to: impl Destination) -> io::Result<(Socket, SocketAddr)> {
    let socket = Socket::connect(to).await?;
    socket.set_nodelay(true)?;
    let peer = socket.peer_addr()?;
    Ok((socket, peer))
}

/// Lends the descriptor for one write. `WouldBlock` tells the runtime that the socket is full.
pub(crate) fn write(
    socket: &Socket,
    send: impl FnOnce(BorrowedFd<'_>) -> io::Result<usize>,
) -> io::Result<usize> {
    socket.try_io(Interest::WRITABLE, || send(socket.as_fd()))
}

pub(crate) fn detach(socket: Socket) -> io::Result<Detached> {
    socket.into_std()
}

pub(crate) fn attach(socket: Detached) -> io::Result<Socket> {
    Socket::from_std(socket)
}

pub(crate) fn export(socket: &Socket) -> io::Result<OwnedFd> {
    socket.as_fd().try_clone_to_owned()
}

pub(crate) fn import(socket: OwnedFd) -> io::Result<Detached> {
    let socket = Detached::from(socket);
    socket.set_nonblocking(true)?;
    Ok(socket)
}

/// A network thread. Each has its own runtime, so a connection never moves or wakes a neighbour.
pub(crate) struct NetworkThread {
    pub(crate) handle: Handle,
    _keeps_running: oneshot::Sender<()>,
}

impl NetworkThread {
    pub(crate) fn start() -> io::Result<Self> {
        let runtime = Builder::new_current_thread()
            .enable_all()
            .event_interval(POLLS_BETWEEN_EVENTS)
            .global_queue_interval(POLLS_BETWEEN_EVENTS / 4)
            .build()?;
        let handle = runtime.handle().clone();
        let (_keeps_running, stopped) = oneshot::channel();
        std::thread::Builder::new()
            .name("net".to_owned())
            .spawn(move || runtime.block_on(stopped))?;
        Ok(Self {
            handle,
            _keeps_running,
        })
    }
}

/// The thread that accepts a listener's connections.
pub(crate) struct AcceptThread(JoinHandle<()>);

impl AcceptThread {
    pub(crate) fn start<F: Future<Output = ()>>(
        listener: Listener,
        options: &Options,
        accept: impl FnOnce(Incoming) -> F + Send + 'static,
    ) -> io::Result<Self> {
        configure(&listener, options)?;
        let (started, has_started) = std::sync::mpsc::channel();
        // The runtime lives and dies on its thread, since the caller may be inside another.
        let thread = std::thread::Builder::new()
            .name("accept".to_owned())
            .spawn(move || {
                let run = || -> io::Result<()> {
                    Builder::new_current_thread()
                        .enable_all()
                        .build()?
                        .block_on(async {
                            let incoming = Incoming::from_std(listener)?;
                            let _ = started.send(Ok(()));
                            accept(incoming).await;
                            Ok(())
                        })
                };
                let _ = started.send(run());
            })?;
        has_started.recv().map_err(io::Error::other)??;
        Ok(Self(thread))
    }

    pub(crate) fn join(self) {
        let _ = self.0.join();
    }
}

fn configure(listener: &Listener, options: &Options) -> io::Result<()> {
    listener.set_nonblocking(true)?;
    // Accepted sockets inherit these.
    let socket = SockRef::from(listener);
    socket.set_tcp_nodelay(true)?;
    socket.set_keepalive(options.keep_alive)?;
    if let Some(size) = options.receive_buffer {
        socket.set_recv_buffer_size(size)?;
    }
    if let Some(size) = options.send_buffer {
        socket.set_send_buffer_size(size)?;
    }
    Ok(())
}
