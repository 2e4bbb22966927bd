//! What other threads ask of a running server, when its connections move between processes.

use std::net::SocketAddr;
use std::os::fd::OwnedFd;
use std::sync::mpsc as blocking;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};

use crate::system::{self, Detached};
use crate::{Closed, Link};

pub(crate) type Serve = Box<dyn FnOnce(Link) -> BoxFuture<'static, Result<(), Closed>> + Send>;

pub(crate) enum Order {
    Adopt(Detached, SocketAddr, Serve),
    StopAccepting,
    WakeAll,
}

/// Each order comes with a sender to drop when it is done.
pub(crate) type Orders = UnboundedReceiver<(Order, blocking::Sender<()>)>;

/// Each call blocks until the server has obeyed or stopped, which bounds the queue.
#[derive(Clone)]
pub struct ServerControl(UnboundedSender<(Order, blocking::Sender<()>)>);

impl ServerControl {
    pub(crate) fn new() -> (Self, Orders) {
        let (sender, orders) = unbounded_channel();
        (Self(sender), orders)
    }

    /// Runs `serve` on a stream socket of any family that was accepted elsewhere. It gets a place
    /// even beyond the limit, since it cannot wait in the listener's queue.
    pub fn adopt<F>(
        &self,
        socket: OwnedFd,
        peer: SocketAddr,
        serve: impl FnOnce(Link) -> F + Send + 'static,
    ) where
        F: Future<Output = Result<(), Closed>> + Send + 'static,
    {
        if let Ok(socket) = system::import(socket) {
            let serve = Box::new(move |link| serve(link).boxed());
            self.order(Order::Adopt(socket, peer, serve));
        }
    }

    /// Closes the server's descriptor of the listener. Its connections go on.
    pub fn stop_accepting(&self) {
        self.order(Order::StopAccepting);
    }

    /// Has each connection that asks [`Link::is_stopping`] polled again.
    pub fn wake_all(&self) {
        self.order(Order::WakeAll);
    }

    fn order(&self, order: Order) {
        let (done, obeyed) = blocking::channel();
        if self.0.send((order, done)).is_ok() {
            let _ = obeyed.recv();
        }
    }
}
