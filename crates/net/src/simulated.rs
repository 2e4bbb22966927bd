//! Takes the place of `system.rs`: sockets on a [`Network`] that a simulation provides, and tasks
//! on the caller's runtime for threads.

use std::cell::RefCell;
use std::future::poll_fn;
use std::io::{self, ErrorKind, Read};
use std::net::SocketAddr;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::runtime::Handle;

use crate::Options;

/// The kernel's side of TCP. Sockets are numbers, and belong to the process that is running.
#[allow(missing_docs, reason = "they are the system calls of these names")]
pub trait Network: Send + Sync {
    fn listen(&self, address: SocketAddr);
    fn stop_listening(&self, address: SocketAddr);
    fn poll_accept(&self, cx: &mut Context<'_>, address: SocketAddr) -> Poll<(u64, SocketAddr)>;
    /// The socket becomes writable once it is connected.
    fn connect(&self, address: SocketAddr) -> u64;
    fn poll_readable(&self, cx: &mut Context<'_>, socket: u64) -> Poll<io::Result<()>>;
    fn poll_writable(&self, cx: &mut Context<'_>, socket: u64) -> Poll<io::Result<()>>;
    fn read(&self, socket: u64, buffer: &mut ReadBuf<'_>);
    fn write(&self, socket: u64, bytes: Vec<u8>);
    fn shutdown(&self, socket: u64);
    fn close(&self, socket: u64);
}

struct Installed {
    network: Arc<dyn Network>,
    /// Writes pass through a real pair of sockets, so that `sendfile` and `splice` stay in use.
    pair: (UnixStream, UnixStream),
}

thread_local! {
    static INSTALLED: RefCell<Option<Installed>> = const { RefCell::new(None) };
}

/// Has this thread's listeners and links use `network`.
pub fn install(network: Arc<dyn Network>) -> io::Result<()> {
    let pair = UnixStream::pair()?;
    pair.0.set_nonblocking(true)?;
    INSTALLED.set(Some(Installed { network, pair }));
    Ok(())
}

fn with_installed<T>(using: impl FnOnce(&Installed) -> io::Result<T>) -> io::Result<T> {
    INSTALLED.with_borrow(|installed| using(installed.as_ref().ok_or(ErrorKind::NetworkDown)?))
}

fn network() -> io::Result<Arc<dyn Network>> {
    with_installed(|installed| Ok(installed.network.clone()))
}

/// A host and a port. A simulated network has no names.
pub trait Destination {
    /// Fails for anything but an IP address.
    fn address(&self) -> io::Result<SocketAddr>;
}

impl<H: AsRef<str>> Destination for (H, u16) {
    fn address(&self) -> io::Result<SocketAddr> {
        let host = self.0.as_ref().parse().map_err(io::Error::other)?;
        Ok(SocketAddr::new(host, self.1))
    }
}

/// A port that is bound.
pub struct Listener {
    network: Arc<dyn Network>,
    address: SocketAddr,
}

pub(crate) type Incoming = Listener;

impl Listener {
    /// Starts to listen.
    pub fn bind(address: SocketAddr) -> io::Result<Self> {
        let network = network()?;
        network.listen(address);
        Ok(Self { network, address })
    }

    /// Where it listens.
    pub fn local_addr(&self) -> io::Result<SocketAddr> {
        Ok(self.address)
    }

    pub(crate) async fn accept(&self) -> io::Result<(Socket, SocketAddr)> {
        let (number, peer) = poll_fn(|cx| self.network.poll_accept(cx, self.address)).await;
        let network = self.network.clone();
        Ok((Socket { network, number }, peer))
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        self.network.stop_listening(self.address);
    }
}

pub(crate) struct Socket {
    network: Arc<dyn Network>,
    number: u64,
}

pub(crate) type Detached = Socket;

impl Socket {
    pub(crate) fn poll_read_ready(&self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.network.poll_readable(cx, self.number)
    }

    pub(crate) fn poll_write_ready(&self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.network.poll_writable(cx, self.number)
    }
}

impl AsyncRead for Socket {
    fn poll_read(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        ready!(self.poll_read_ready(cx))?;
        self.network.read(self.number, buffer);
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Socket {
    fn poll_write(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        ready!(self.poll_write_ready(cx))?;
        self.network.write(self.number, bytes.to_vec());
        Poll::Ready(Ok(bytes.len()))
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.network.shutdown(self.number);
        Poll::Ready(Ok(()))
    }
}

impl Drop for Socket {
    fn drop(&mut self) {
        self.network.close(self.number);
    }
}

pub(crate) async fn connect(to: impl Destination) -> io::Result<(Socket, SocketAddr)> {
    let (network, peer) = (network()?, to.address()?);
    let number = network.connect(peer);
    let socket = Socket { network, number };
    poll_fn(|cx| socket.poll_write_ready(cx)).await?;
    Ok((socket, peer))
}

pub(crate) fn write(
    socket: &Socket,
    send: impl FnOnce(BorrowedFd<'_>) -> io::Result<usize>,
) -> io::Result<usize> {
    with_installed(|Installed { pair, .. }| {
        let count = send(pair.0.as_fd())?;
        let mut bytes = vec![0; count];
        (&pair.1).read_exact(&mut bytes)?;
        socket.network.write(socket.number, bytes);
        Ok(count)
    })
}

pub(crate) fn detach(socket: Socket) -> io::Result<Detached> {
    Ok(socket)
}

pub(crate) fn attach(socket: Detached) -> io::Result<Socket> {
    Ok(socket)
}

pub(crate) fn export(_: &Socket) -> io::Result<OwnedFd> {
    Err(ErrorKind::Unsupported.into())
}

pub(crate) fn import(_: OwnedFd) -> io::Result<Detached> {
    Err(ErrorKind::Unsupported.into())
}

pub(crate) struct NetworkThread {
    pub(crate) handle: Handle,
}

impl NetworkThread {
    pub(crate) fn start() -> io::Result<Self> {
        let handle = Handle::try_current().map_err(io::Error::other)?;
        Ok(Self { handle })
    }
}

pub(crate) struct AcceptThread;

impl AcceptThread {
    pub(crate) fn start<F: Future<Output = ()> + Send + 'static>(
        listener: Listener,
        _: &Options,
        accept: impl FnOnce(Incoming) -> F,
    ) -> io::Result<Self> {
        tokio::spawn(accept(listener));
        Ok(Self)
    }

    /// Waiting would block the only thread. The task ends by itself.
    pub(crate) fn join(self) {}
}
