//! Packets on their way between machines. None is lost: TCP would send it again, so a partition
//! holds it until it heals.

use std::collections::BTreeMap;
use std::net::SocketAddr;

use crate::history::{self, Millis};
use crate::host::Host;

pub struct Packet {
    pub from: Host,
    pub to: Host,
    /// The receiver's socket.
    pub socket: u64,
    pub segment: Segment,
}

pub enum Segment {
    Connect(SocketAddr),
    Accept,
    Data(Vec<u8>),
    Finish,
    Reset,
}

#[derive(Default)]
pub struct Wires {
    /// For each receiver, by the time of arrival and then in the order of sending.
    under_way: BTreeMap<Host, BTreeMap<(Millis, u64), Packet>>,
    sent: u64,
    /// By sender and receiver.
    cut_until: BTreeMap<(Host, Host), Millis>,
    off_until: BTreeMap<Host, Millis>,
    /// The most that a machine's packets are delayed, and until when.
    delays: BTreeMap<Host, (Millis, Millis)>,
}

impl Wires {
    /// Returns the time of arrival, which is no sooner than that of the connection's last packet.
    pub fn send(&mut self, packet: Packet, after: Millis) -> Millis {
        let now = history::now();
        let delay = |host| match self.delays.get(&host) {
            Some(&(most, until)) if now < until => fastrand::u64(..=most),
            _ => 0,
        };
        let due = now + fastrand::u64(1..=3) + delay(packet.from).max(delay(packet.to));
        let (due, queue) = (due.max(after), self.under_way.entry(packet.to).or_default());
        self.sent += 1;
        queue.insert((due, self.sent), packet);
        due
    }

    pub fn next_arrival(&self, at: Host) -> Option<Millis> {
        Some(self.under_way.get(&at)?.first_key_value()?.0.0)
    }

    pub fn receive(&mut self, at: Host) -> Option<Packet> {
        let (now, queue) = (history::now(), self.under_way.get_mut(&at)?);
        loop {
            let first = queue.first_entry().filter(|first| first.key().0 <= now)?;
            let ((_, number), packet) = first.remove_entry();
            let cut_until = self.cut_until.get(&(packet.from, at));
            match cut_until.max(self.off_until.get(&at)) {
                Some(&until) if now < until => queue.insert((until, number), packet),
                _ => return Some(packet),
            };
        }
    }

    pub fn cut(&mut self, from: Host, to: Host, until: Millis) {
        let cut_until = self.cut_until.entry((from, to)).or_default();
        *cut_until = until.max(*cut_until);
    }

    pub fn switch_off(&mut self, host: Host, until: Millis) {
        self.off_until.insert(host, until);
    }

    pub fn delay(&mut self, host: Host, most: Millis, until: Millis) {
        self.delays.insert(host, (most, until));
    }
}
