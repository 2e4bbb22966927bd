//! Stand-ins for the processes of a standalone cluster.

use std::io::{BufRead, BufReader, Read};
use std::net::{SocketAddr, TcpStream};
use std::os::unix::fs::symlink;
use std::process::{Child, ChildStdin, Command, Stdio};

use socket2::{Domain, Socket, Type};

use super::{Executor, Node, Service};

pub const SETTINGS: &[&str] = &["croupier.cleanup.interval=20ms", "croupier.log.level=debug"];
pub const STANDALONE: &[&str] = &["--worker-url", "spark://Worker@host:1"];

/// Other tests' processes are on the same machine.
pub fn unique_id() -> String {
    format!("app-{}", fastrand::u64(..))
}

/// What the service logs when it has reached the executor's driver.
pub fn driver_reached(executor: &Executor) -> String {
    let (app_id, exec_id) = (&executor.app_id, &executor.exec_id);
    format!("{exec_id:?} of {app_id:?} has its driver at")
}

fn java(node: &Node) -> Command {
    let java = node.path("java");
    if !java.exists() {
        symlink("/bin/sh", &java).unwrap();
    }
    node.isolated(java.to_str().unwrap())
}

/// It ends with its input.
fn executor_command(node: &Node, executor: &Executor, driver: &str, options: &[&str]) -> Command {
    let mut command = java(node);
    command.args(["-c", "echo; read -r line", "CoarseGrainedExecutorBackend"]);
    command.args(["--driver-url", driver, "--executor-id", &executor.exec_id]);
    command.args(["--app-id", &executor.app_id]).args(options);
    command
}

/// A process with the name and the arguments of one of Spark's JVMs. It is killed on drop.
pub struct Jvm(Child);

impl Jvm {
    pub fn start(node: &Node, executor: &Executor, driver: &str, options: &[&str]) -> Self {
        Self::spawn(&mut executor_command(node, executor, driver, options))
    }

    /// A Worker whose child is the executor, and the input on whose drop that child ends.
    pub fn worker(node: &Node, executor: &Executor, driver: &Driver) -> (Self, ChildStdin) {
        let child = executor_command(node, executor, &driver.url(), STANDALONE);
        let words = [child.get_program()].into_iter().chain(child.get_args());
        let words = Vec::from_iter(words.map(|word| word.to_str().unwrap()));
        // As one argument, or the Worker would claim to be the executor too.
        let script = format!("{}; kill -STOP $$", shlex::try_join(words).unwrap());
        let mut worker = Self::spawn(java(node).args(["-c", &script]));
        let input = worker.0.stdin.take().unwrap();
        (worker, input)
    }

    fn spawn(command: &mut Command) -> Self {
        let child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn();
        let mut jvm = Self(child.unwrap());
        let mut output = BufReader::new(jvm.0.stdout.take().unwrap());
        assert_eq!(output.read_line(&mut String::new()).unwrap(), 1);
        jvm
    }

    pub fn registered(self, service: &mut Service, executor: &Executor) -> Self {
        service.connect().register(executor);
        service
            .process
            .wait_for(&format!("is process {}", self.0.id()));
        self
    }

    /// Registers the executor, and waits until the service has reached its driver.
    pub fn with_driver(self, service: &mut Service, executor: &Executor) -> Self {
        service.connect().register(executor);
        service.process.wait_for(&driver_reached(executor));
        self
    }
}

impl Drop for Jvm {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

/// A driver's port, which stays this test's own when nothing listens on it.
pub struct Driver {
    address: SocketAddr,
    _reservation: Socket,
    listener: Option<Socket>,
    queued: Vec<TcpStream>,
}

impl Driver {
    pub fn new() -> Self {
        let reservation = bound(([127, 0, 0, 1], 0).into());
        let mut driver = Self {
            address: reservation.local_addr().unwrap().as_socket().unwrap(),
            _reservation: reservation,
            listener: None,
            queued: Vec::new(),
        };
        driver.listen();
        driver
    }

    pub fn url(&self) -> String {
        format!("spark://CoarseGrainedScheduler@{}", self.address)
    }

    pub fn listen(&mut self) {
        let listener = self.listener.insert(bound(self.address));
        listener.listen(4096).unwrap();
    }

    /// Refuses connections from now on.
    pub fn end(&mut self) {
        // A child that another test is starting may have a copy of the descriptor.
        let listener = self.listener.take().unwrap();
        listener.shutdown(std::net::Shutdown::Both).unwrap();
    }

    /// Neither accepts nor refuses from now on, as its queue is full.
    pub fn fall_silent(&mut self) {
        self.queued.push(TcpStream::connect(self.address).unwrap());
        self.listener.as_ref().unwrap().listen(0).unwrap();
    }

    /// What was sent on the oldest connection.
    pub fn received(&self) -> Vec<u8> {
        let (mut connection, _) = self.listener.as_ref().unwrap().accept().unwrap();
        let mut bytes = Vec::new();
        connection.read_to_end(&mut bytes).unwrap();
        bytes
    }
}

fn bound(address: SocketAddr) -> Socket {
    let socket = Socket::new(Domain::IPV4, Type::STREAM, None).unwrap();
    rustix::net::sockopt::set_socket_reuseport(&socket, true).unwrap();
    socket.bind(&address.into()).unwrap();
    socket
}
