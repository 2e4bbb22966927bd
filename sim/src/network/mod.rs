//! The TCP stacks of all machines. A stack works on while its process is paused or dead.

mod wires;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::io::{self, ErrorKind, Read};
use std::mem::discriminant;
use std::net::SocketAddr;
use std::task::{Context, Poll, Waker};

use parking_lot::{MappedMutexGuard, Mutex, MutexGuard};
use tokio::io::ReadBuf;

use self::wires::{Packet, Segment, Wires};
use crate::history::{self, Millis};
use crate::host::Host;

/// One write in so many arrives in two pieces.
const SPLIT_ONE_IN: u32 = 8;

pub struct Network(Mutex<Stacks>);

#[derive(Default)]
struct Stacks {
    wires: Wires,
    /// The two ends of a connection differ in their lowest bit.
    sockets: BTreeMap<u64, Socket>,
    connections: u64,
    listeners: BTreeMap<SocketAddr, Listener>,
    /// Those whose process was killed amid a step, and must not be heard during the rest of it.
    dead: BTreeSet<Host>,
    /// The process that runs has been displaced, and only shares its successor's stack.
    runs_stray: bool,
    /// While such a process ends: the sockets that it has dropped.
    dropped: Option<BTreeSet<u64>>,
    /// A socket is full once its peer has this much to read.
    window: usize,
}

#[derive(Default)]
struct Listener {
    backlog: VecDeque<(u64, SocketAddr)>,
    waker: Option<Waker>,
}

struct Socket {
    host: Host,
    peer: Host,
    is_stray: bool,
    is_connected: bool,
    has_peer_finished: bool,
    error: Option<ErrorKind>,
    input: VecDeque<u8>,
    /// Of what it has sent.
    unread: usize,
    last_arrival: Millis,
    reader: Option<Waker>,
    writer: Option<Waker>,
}

impl Socket {
    fn new(host: Host, peer: Host) -> Self {
        Self {
            host,
            peer,
            is_stray: false,
            is_connected: false,
            has_peer_finished: false,
            error: None,
            input: VecDeque::new(),
            unread: 0,
            last_arrival: 0,
            reader: None,
            writer: None,
        }
    }

    fn receive(&mut self, segment: Segment) {
        match segment {
            Segment::Connect(_) | Segment::Accept => self.is_connected = true,
            Segment::Data(bytes) => self.input.extend(bytes),
            Segment::Finish => self.has_peer_finished = true,
            Segment::Reset if self.is_connected => self.error = Some(ErrorKind::ConnectionReset),
            Segment::Reset => self.error = Some(ErrorKind::ConnectionRefused),
        }
        let wakers = [self.reader.take(), self.writer.take()];
        wakers.into_iter().flatten().for_each(Waker::wake);
    }
}

impl Network {
    pub fn new(window: usize) -> Self {
        let stacks = Stacks {
            window,
            ..Stacks::default()
        };
        Self(stacks.into())
    }

    pub fn wires(&self) -> MappedMutexGuard<'_, Wires> {
        MutexGuard::map(self.0.lock(), |stacks| &mut stacks.wires)
    }

    /// Takes in the packets that have reached a machine.
    pub fn deliver(&self, host: Host) {
        let mut stacks = self.0.lock();
        while let Some(packet) = stacks.wires.receive(host) {
            stacks.receive(packet);
        }
    }

    /// Closes a process's sockets. Without power, its peers learn that only when they next send.
    pub fn end_process(&self, host: Host, has_power: bool) {
        let mut stacks = self.0.lock();
        stacks.dead.insert(host);
        (stacks.listeners).retain(|address, _| address.ip() != host.ip());
        let own = (stacks.sockets.iter()).filter(|(_, it)| it.host == host && !it.is_stray);
        for number in Vec::from_iter(own.map(|(&number, _)| number)) {
            if has_power {
                stacks.send(number, Segment::Finish);
            }
            stacks.sockets.remove(&number);
        }
    }

    /// Frees a process's address for its successor, and leaves it its connections.
    pub fn displace(&self, host: Host) {
        let mut stacks = self.0.lock();
        let addresses = stacks.listeners.keys().filter(|it| it.ip() == host.ip());
        for address in Vec::from_iter(addresses.copied()) {
            stacks.stop_listening(address);
        }
        let own = stacks.sockets.values_mut().filter(|it| it.host == host);
        own.for_each(|socket| socket.is_stray = true);
    }

    /// Runs a process that has been displaced.
    pub fn as_stray(&self, work: impl FnOnce()) {
        self.0.lock().runs_stray = true;
        work();
        self.0.lock().runs_stray = false;
    }

    /// Ends one. A runtime drops its tasks in an order that depends on all others in this program,
    /// so its sockets are closed afterwards.
    pub fn end_stray(&self, end: impl FnOnce()) {
        self.0.lock().dropped = Some(BTreeSet::new());
        self.as_stray(end);
        let mut stacks = self.0.lock();
        for number in stacks.dropped.take().unwrap_or_default() {
            stacks.close(number);
        }
    }

    pub fn begin_process(&self, host: Host) {
        self.0.lock().dead.remove(&host);
    }
}

impl Stacks {
    fn send(&mut self, number: u64, segment: Segment) {
        if let Some(socket) = self.sockets.get_mut(&number) {
            let packet = Packet {
                from: socket.host,
                to: socket.peer,
                socket: number ^ 1,
                segment,
            };
            socket.last_arrival = self.wires.send(packet, socket.last_arrival);
        }
    }

    fn receive(&mut self, packet: Packet) {
        let (number, segment) = (packet.socket, packet.segment);
        let len = match &segment {
            Segment::Data(bytes) => bytes.len(),
            _ => 0,
        };
        history::record((number, discriminant(&segment), len));
        if let Segment::Connect(address) = &segment
            && let Some(listener) = self.listeners.get_mut(address)
        {
            let peer = packet.from.port((number / 2) as u16);
            listener.backlog.push_back((number, peer));
            listener.waker.take().into_iter().for_each(Waker::wake);
            (self.sockets).insert(number, Socket::new(packet.to, packet.from));
            self.send(number, Segment::Accept);
        }
        match (self.sockets.get_mut(&number), segment) {
            (Some(socket), segment) => socket.receive(segment),
            (None, Segment::Finish | Segment::Reset) => {}
            (None, _) => {
                let reset = Packet {
                    from: packet.to,
                    to: packet.from,
                    socket: number ^ 1,
                    segment: Segment::Reset,
                };
                self.wires.send(reset, 0);
            }
        }
    }

    fn stop_listening(&mut self, address: SocketAddr) {
        let listener = self.listeners.remove(&address).unwrap_or_default();
        (listener.backlog.into_iter()).for_each(|(number, _)| self.close(number));
    }

    fn close(&mut self, number: u64) {
        self.send(number, Segment::Finish);
        self.sockets.remove(&number);
    }
}

impl croupier_net::Network for Network {
    fn listen(&self, address: SocketAddr) {
        self.0.lock().listeners.insert(address, Listener::default());
    }

    fn stop_listening(&self, address: SocketAddr) {
        let mut stacks = self.0.lock();
        if !stacks.runs_stray {
            stacks.stop_listening(address);
        }
    }

    fn poll_accept(&self, cx: &mut Context<'_>, address: SocketAddr) -> Poll<(u64, SocketAddr)> {
        let stacks = &mut *self.0.lock();
        if let Some(listener) = stacks.listeners.get_mut(&address)
            && !stacks.runs_stray
        {
            match listener.backlog.pop_front() {
                Some(accepted) => return Poll::Ready(accepted),
                None => listener.waker = Some(cx.waker().clone()),
            }
        }
        Poll::Pending
    }

    fn connect(&self, address: SocketAddr) -> u64 {
        let host = history::running().expect("only a process connects");
        let mut stacks = self.0.lock();
        stacks.connections += 1;
        let number = 2 * stacks.connections;
        if stacks.runs_stray || !stacks.dead.contains(&host) {
            let socket = Socket {
                is_stray: stacks.runs_stray,
                ..Socket::new(host, Host::at(address.ip()))
            };
            stacks.sockets.insert(number, socket);
            stacks.send(number, Segment::Connect(address));
        }
        number
    }

    fn poll_readable(&self, cx: &mut Context<'_>, number: u64) -> Poll<io::Result<()>> {
        if let Some(socket) = self.0.lock().sockets.get_mut(&number) {
            match socket.error {
                _ if !socket.input.is_empty() => return Poll::Ready(Ok(())),
                Some(error) => return Poll::Ready(Err(error.into())),
                None if socket.has_peer_finished => return Poll::Ready(Ok(())),
                None => socket.reader = Some(cx.waker().clone()),
            }
        }
        Poll::Pending
    }

    fn poll_writable(&self, cx: &mut Context<'_>, number: u64) -> Poll<io::Result<()>> {
        let stacks = &mut *self.0.lock();
        let has_peer = stacks.sockets.contains_key(&(number ^ 1));
        if let Some(socket) = stacks.sockets.get_mut(&number) {
            // A peer that has gone is probed, as a full window would be, and answers with a reset.
            let has_room = socket.unread < stacks.window || !has_peer;
            match socket.error {
                Some(error) => return Poll::Ready(Err(error.into())),
                None if socket.is_connected && has_room => return Poll::Ready(Ok(())),
                None => socket.writer = Some(cx.waker().clone()),
            }
        }
        Poll::Pending
    }

    fn read(&self, number: u64, buffer: &mut ReadBuf<'_>) {
        let sockets = &mut self.0.lock().sockets;
        let count = sockets.get_mut(&number).map_or(0, |Socket { input, .. }| {
            let room = buffer.initialize_unfilled_to(input.len().min(buffer.remaining()));
            input.read(room).unwrap_or(0)
        });
        buffer.advance(count);
        if let Some(peer) = sockets.get_mut(&(number ^ 1)) {
            peer.unread -= count;
            peer.writer.take().into_iter().for_each(Waker::wake);
        }
    }

    fn write(&self, number: u64, mut bytes: Vec<u8>) {
        let mut stacks = self.0.lock();
        if let Some(socket) = stacks.sockets.get_mut(&number) {
            socket.unread += bytes.len();
        }
        if bytes.len() > 1 && fastrand::u32(..SPLIT_ONE_IN) == 0 {
            let first = bytes.drain(..fastrand::usize(1..bytes.len())).collect();
            stacks.send(number, Segment::Data(first));
        }
        stacks.send(number, Segment::Data(bytes));
    }

    fn shutdown(&self, number: u64) {
        self.0.lock().send(number, Segment::Finish);
    }

    fn close(&self, number: u64) {
        let mut stacks = self.0.lock();
        match &mut stacks.dropped {
            Some(dropped) => dropped.extend([number]),
            None => stacks.close(number),
        }
    }
}
