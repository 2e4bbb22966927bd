//! A proxy for HTTP/1.1 that makes a server on loopback as far away as S3, and counts requests.
//! Bodies stay in the kernel, so that it takes little CPU from those who are measured.

use std::io::{self, ErrorKind, Read, Write};
use std::net::{Ipv4Addr, Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, PoisonError};
use std::thread;
use std::time::{Duration, Instant};

use rustix::pipe::{SpliceFlags, fcntl_setpipe_size, splice};

const DELAY: Duration = Duration::from_millis(30);
const PIPE_BYTES: usize = 256 << 10;
const LONGEST_HEAD: usize = 16 << 10;

/// Takes no more connections once it is dropped.
pub struct Proxy {
    pub address: SocketAddr,
    shared: Arc<Shared>,
}

#[derive(Default)]
struct Shared {
    reads: AtomicU64,
    writes: AtomicU64,
    link: Mutex<Option<Link>>,
    is_closed: AtomicBool,
}

/// What all responses share.
struct Link {
    bytes_per_second: f64,
    busy_until: Instant,
}

impl Proxy {
    pub fn start(server: SocketAddr) -> io::Result<Self> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
        let (address, shared) = (listener.local_addr()?, Arc::<Shared>::default());
        let own = shared.clone();
        thread::spawn(move || {
            let clients = listener.incoming().flatten();
            for client in clients.take_while(|_| !own.is_closed.load(Relaxed)) {
                let own = own.clone();
                thread::spawn(move || own.serve(&client, server));
            }
        });
        Ok(Self { address, shared })
    }

    /// The GET and HEAD requests so far. Listings are among them.
    pub fn reads(&self) -> u64 {
        self.shared.reads.load(Relaxed)
    }

    /// All other requests so far.
    pub fn writes(&self) -> u64 {
        self.shared.writes.load(Relaxed)
    }

    /// Holds all responses together to this rate, or to none.
    pub fn limit_responses(&self, bytes_per_second: Option<f64>) {
        let mut link = (self.shared.link.lock()).unwrap_or_else(PoisonError::into_inner);
        *link = bytes_per_second.map(|bytes_per_second| Link {
            bytes_per_second,
            busy_until: Instant::now(),
        });
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        self.shared.is_closed.store(true, Relaxed);
        // Wakes the thread that accepts.
        let _ = TcpStream::connect(self.address);
    }
}

impl Shared {
    fn serve(&self, client: &TcpStream, server: SocketAddr) -> io::Result<()> {
        let server = &TcpStream::connect(server)?;
        client.set_nodelay(true)?;
        server.set_nodelay(true)?;
        thread::scope(|scope| {
            scope.spawn(|| {
                let _ = relay(server, client, u64::MAX, |bytes| self.cross_link(bytes));
                client.shutdown(Shutdown::Both)
            });
            while self.pass_request(client, server).is_ok() {}
            server.shutdown(Shutdown::Both)
        })
    }

    fn pass_request(&self, client: &TcpStream, mut server: &TcpStream) -> io::Result<()> {
        let head = read_head(client)?;
        let is_read = head.starts_with("GET ") || head.starts_with("HEAD ");
        let count = if is_read { &self.reads } else { &self.writes };
        count.fetch_add(1, Relaxed);
        let length = body_length(&head).ok_or(ErrorKind::Unsupported)?;
        thread::sleep(DELAY);
        server.write_all(head.as_bytes())?;
        relay(client, server, length, drop)
    }

    fn cross_link(&self, bytes: usize) {
        let mut link = self.link.lock().unwrap_or_else(PoisonError::into_inner);
        let wait = link.as_mut().map(|link| {
            let now = Instant::now();
            let time = Duration::from_secs_f64(bytes as f64 / link.bytes_per_second);
            link.busy_until = link.busy_until.max(now) + time;
            link.busy_until - now
        });
        drop(link);
        thread::sleep(wait.unwrap_or_default());
    }
}

/// Up to the empty line, and not a byte of the body.
fn read_head(mut client: &TcpStream) -> io::Result<String> {
    const END: &[u8] = b"\r\n\r\n";
    let (mut head, mut filled) = (vec![0; LONGEST_HEAD], 0);
    while !head[..filled].ends_with(END) {
        let seen = filled + client.peek(&mut head[filled..])?;
        if seen == filled {
            return Err(ErrorKind::UnexpectedEof.into());
        }
        let found = head[..seen].windows(END.len()).position(|it| it == END);
        let end = found.map_or(seen, |start| start + END.len());
        client.read_exact(&mut head[filled..end])?;
        filled = end;
    }
    head.truncate(filled);
    String::from_utf8(head).map_err(io::Error::other)
}

/// `None` if the head does not tell.
fn body_length(head: &str) -> Option<u64> {
    let mut length = 0;
    for (name, value) in head.lines().filter_map(|line| line.split_once(':')) {
        match &*name.to_ascii_lowercase() {
            "content-length" => length = value.trim().parse().ok()?,
            "transfer-encoding" => return None,
            _ => {}
        }
    }
    Some(length)
}

/// Passes on `left` bytes, and tells `before` the size of each piece first.
fn relay(
    from: &TcpStream,
    to: &TcpStream,
    mut left: u64,
    before: impl Fn(usize),
) -> io::Result<()> {
    let (output, input) = io::pipe()?;
    // A user who has had the system's allowance goes on with a smaller pipe.
    let _ = fcntl_setpipe_size(&input, PIPE_BYTES);
    while left > 0 {
        let most = left.min(PIPE_BYTES as u64) as usize;
        let mut piece = splice(from, None, &input, None, most, SpliceFlags::empty())?;
        if piece == 0 {
            return Err(ErrorKind::UnexpectedEof.into());
        }
        left -= piece as u64;
        before(piece);
        while piece > 0 {
            piece -= splice(&output, None, to, None, piece, SpliceFlags::empty())?;
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_request_on_a_connection_is_counted_delayed_and_passed_on_whole() {
        let body = "GET / HTTP/1.1\r\n\r\n".repeat(50_000);
        let put = format!("PUT /a HTTP/1.1\r\nContent-Length: {}\r\n\r\n", body.len());
        let sent = format!("{put}{body}GET /a HTTP/1.1\r\n\r\nHEAD /a HTTP/1.1\r\n\r\n");
        let server = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
        let proxy = Proxy::start(server.local_addr().unwrap()).unwrap();
        let (start, client) = (Instant::now(), TcpStream::connect(proxy.address).unwrap());
        let mut echoed = vec![0; sent.len()];
        thread::scope(|scope| {
            scope.spawn(|| {
                let (socket, _) = server.accept().unwrap();
                io::copy(&mut (&socket).take(sent.len() as u64), &mut &socket).unwrap();
            });
            scope.spawn(|| (&client).write_all(sent.as_bytes()).unwrap());
            (&client).read_exact(&mut echoed).unwrap();
        });
        assert!(echoed == sent.as_bytes());
        assert_eq!((proxy.writes(), proxy.reads()), (1, 2));
        assert!(start.elapsed() >= 3 * DELAY);
    }
}
