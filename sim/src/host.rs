//! The machines' names and addresses.

use std::fmt;
use std::net::{IpAddr, SocketAddr};

/// A machine, numbered from 1 within its role.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Host {
    Master(u8),
    Worker(u8),
    /// Runs one application after the other, each with its driver and its executors.
    Client(u8),
}

impl Host {
    pub fn ip(self) -> IpAddr {
        IpAddr::from(match self {
            Self::Master(number) => [10, 0, 1, number],
            Self::Worker(number) => [10, 0, 2, number],
            Self::Client(number) => [10, 0, 3, number],
        })
    }

    pub fn port(self, port: u16) -> SocketAddr {
        SocketAddr::new(self.ip(), port)
    }

    /// Every address that a simulated process can learn is one of a machine.
    pub fn at(ip: IpAddr) -> Self {
        match ip {
            IpAddr::V4(ip) if let [10, 0, role @ 1..=3, number] = ip.octets() => {
                [Self::Master, Self::Worker, Self::Client][usize::from(role) - 1](number)
            }
            _ => panic!("no machine has the address {ip}"),
        }
    }

    pub fn named(host: &str) -> Self {
        Self::at(host.parse().expect("simulated hosts are IP addresses"))
    }

    pub fn is_master(self) -> bool {
        matches!(self, Self::Master(_))
    }

    pub fn is_worker(self) -> bool {
        matches!(self, Self::Worker(_))
    }
}

impl fmt::Display for Host {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Master(number) => write!(f, "master{number}"),
            Self::Worker(number) => write!(f, "worker{number}"),
            Self::Client(number) => write!(f, "client{number}"),
        }
    }
}
