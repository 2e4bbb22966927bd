//! Sharing, time-outs, reconnection, failover and waiting.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::{Duration, Instant};

use hadoop_rpc::{
    BlockingClient, Call, Client, ClientBuilder, Credentials, Error, ErrorCode, Protection,
    RemoteException, Router, Server, Target, Token, WireError,
};
use tokio::io::{AsyncReadExt, AsyncWriteExt, DuplexStream};
use tokio::net::TcpStream;
use tokio::sync::mpsc;

use crate::fixture::*;
use crate::raw::{self, Request, Response, read_frame};

/// A client that counts its attempts to connect, and is refused while `refuses` says so.
fn counting(
    refuses: impl Fn(&str, usize) -> bool + Send + Sync + 'static,
) -> (Client, Arc<AtomicUsize>) {
    let attempts = Arc::new(AtomicUsize::new(0));
    let count = attempts.clone();
    let connect = move |address: String| {
        let is_refused = refuses(&address, count.fetch_add(1, SeqCst));
        async move {
            if is_refused {
                return Err(io::ErrorKind::ConnectionRefused.into());
            }
            TcpStream::connect(address).await
        }
    };
    let builder = Client::builder()
        .idle_timeout(PATIENCE)
        .retries(2, Duration::ZERO);
    (builder.connector(connect).build(), attempts)
}

/// A client whose connections end in the test's hands.
struct Piped {
    client: Client,
    target: Target,
    ends: mpsc::UnboundedReceiver<DuplexStream>,
}

impl Piped {
    fn new(builder: ClientBuilder) -> Self {
        let (sender, ends) = mpsc::unbounded_channel();
        let connect = move |_| {
            let (near, far) = tokio::io::duplex(1 << 16);
            sender.send(far).unwrap();
            async { Ok(near) }
        };
        let target = Target::new("pipe", Credentials::user("ann"));
        Self {
            client: builder.connector(connect).build(),
            target,
            ends,
        }
    }

    /// The next connection, and its first call.
    async fn accept(&mut self) -> (DuplexStream, Request) {
        let mut socket = self.ends.recv().await.unwrap();
        socket.read_exact(&mut [0; 7]).await.unwrap();
        assert_eq!(read_frame::<Request>(&mut socket).await.0.call_id, -3);
        let (call, _) = read_frame(&mut socket).await;
        (socket, call)
    }
}

async fn answer(socket: &mut DuplexStream, call: &Request, body: &[u8]) {
    let header = Response {
        call_id: call.call_id.cast_unsigned(),
        ..Default::default()
    };
    socket.write_all(&raw::frame(&header, body)).await.unwrap();
}

#[tokio::test]
async fn concurrent_calls_share_a_connection_and_are_matched_by_id() {
    let (server, mut calls) = holding(Server::builder().handlers(64)).await;
    let (client, attempts) = counting(|_, _| false);
    let target = as_user(&server, "ann");
    let replies = Vec::from_iter((0..64).map(|n| spawn_call(&client, &target, vec![n])));
    let mut held = Vec::new();
    while held.len() < replies.len() {
        held.push(calls.recv().await.unwrap());
    }
    held.into_iter().rev().for_each(Held::echo);
    for (n, reply) in (0..).zip(replies) {
        assert_eq!(reply.await.unwrap().unwrap(), vec![n]);
    }
    assert_eq!(attempts.load(SeqCst), 1);
}

#[tokio::test]
async fn users_and_protocols_do_not_share_connections() {
    let server = start(Server::builder(), router()).await;
    let (client, attempts) = counting(|_, _| false);
    for user in ["ann", "bob", "ann", "bob"] {
        let shim: ShimProxy = client.proxy(as_user(&server, user));
        assert_eq!(
            shim.whoami(()).await.unwrap().text,
            format!("{user} SIMPLE")
        );
    }
    assert_eq!(attempts.load(SeqCst), 2);
    let echo: EchoProxy = client.proxy(as_user(&server, "ann"));
    echo.ping().await.unwrap();
    assert_eq!(attempts.load(SeqCst), 3);
}

#[tokio::test]
async fn a_waiting_client_pings_and_an_idle_one_hangs_up_and_reconnects() {
    let mut pipe = Piped::new(Client::builder().ping_interval(MOMENT).idle_timeout(MOMENT));
    for _ in 0..2 {
        let reply = spawn_call(&pipe.client, &pipe.target, "");
        let (mut socket, call) = pipe.accept().await;
        assert_eq!(read_frame::<Request>(&mut socket).await.0.call_id, -4);
        answer(&mut socket, &call, b"late").await;
        assert_eq!(reply.await.unwrap().unwrap(), "late");
        socket.read_to_end(&mut Vec::new()).await.unwrap();
    }
}

#[tokio::test]
async fn a_call_times_out_and_the_next_tries_a_new_connection() {
    let mut pipe = Piped::new(Client::builder().call_timeout(MOMENT));
    let mut silent = Vec::new();
    for _ in 0..2 {
        let outcome = spawn_call(&pipe.client, &pipe.target, "").await.unwrap();
        assert!(matches!(outcome, Err(Error::Timeout(MOMENT))));
        silent.push(pipe.ends.try_recv().unwrap());
    }
}

#[tokio::test]
async fn only_an_idempotent_call_is_repeated_after_a_lost_connection() {
    let mut pipe = Piped::new(Client::builder());
    let once = spawn_call(&pipe.client, &pipe.target, "");
    pipe.accept().await;
    assert!(matches!(once.await.unwrap(), Err(Error::Disconnected(_))));

    let repeated = spawn_call(&pipe.client, &pipe.target.clone().idempotent(), "");
    let (_, first) = pipe.accept().await;
    let (mut socket, second) = pipe.accept().await;
    assert_eq!(
        (second.call_id, second.retry_count),
        (first.call_id, Some(1))
    );
    answer(&mut socket, &second, b"done").await;
    assert_eq!(repeated.await.unwrap().unwrap(), "done");
}

#[tokio::test]
async fn a_reply_over_the_limit_fails_by_its_length_alone() {
    let mut pipe = Piped::new(Client::builder().max_reply_bytes(1000));
    let reply = spawn_call(&pipe.client, &pipe.target, "");
    let (mut socket, _) = pipe.accept().await;
    socket.write_u32(1001).await.unwrap();
    assert!(matches!(
        reply.await.unwrap(),
        Err(Error::Wire(WireError::Length { .. }))
    ));
}

#[tokio::test]
async fn a_server_that_demands_kerberos_is_named_as_the_cause() {
    let mut pipe = Piped::new(Client::builder());
    let simple = spawn_call(&pipe.client, &pipe.target, "");
    let (mut socket, _) = pipe.accept().await;
    let refusal = Response {
        status: 2,
        code: Some(15),
        message: Some("SIMPLE authentication is not enabled.  Available:[TOKEN, KERBEROS]".into()),
        ..Default::default()
    };
    socket.write_all(&raw::frame(&refusal, b"")).await.unwrap();

    let token = Credentials::token(Token::new(b"id", b"pw"), &[Protection::Privacy]);
    let with_token = spawn_call(&pipe.client, &Target::new("pipe", token), "");
    let mut socket = pipe.ends.recv().await.unwrap();
    let offer = b"\x16\x10\x01\x22\x12\x0a\x08KERBEROS\x12\x06GSSAPI";
    answer(&mut socket, &Request::default(), offer).await;

    for call in [simple, with_token] {
        let error = call.await.unwrap().unwrap_err().to_string();
        assert!(
            error.ends_with("(the server takes Kerberos, and this client has no login)"),
            "{error}"
        );
    }
}

#[tokio::test]
async fn calls_fail_over_past_dead_and_standby_servers_and_stay_there() {
    let (standby, mut calls) = holding(Server::builder()).await;
    let active = start(Server::builder(), |_: Call| async { Ok("active".into()) }).await;
    let (client, attempts) = counting(|address, _| address == "dead");
    let target = Target::new("dead", Credentials::user("ann"));
    let target = target.or(standby.local_addr()).or(active.local_addr());

    let reply = spawn_call(&client, &target, "");
    let not_active = RemoteException::new(RemoteException::STANDBY, "");
    calls.recv().await.unwrap().answer(Err(not_active));
    assert_eq!(reply.await.unwrap().unwrap(), "active");
    assert_eq!(
        spawn_call(&client, &target, "").await.unwrap().unwrap(),
        "active"
    );
    assert_eq!(attempts.load(SeqCst), 3);
}

#[tokio::test]
async fn a_busy_server_is_asked_again_within_the_retries() {
    let (server, mut calls) = holding(Server::builder()).await;
    let (client, _) = counting(|_, _| false);
    let reply = spawn_call(&client, &as_user(&server, "ann").or("unused"), "");
    let busy = RemoteException::new(RemoteException::RETRIABLE, "busy");
    for _ in 0..3 {
        calls.recv().await.unwrap().answer(Err(busy.clone()));
    }
    assert_eq!(remote(reply.await.unwrap()), busy);
}

#[tokio::test]
async fn wait_for_proxy_waits_until_the_server_is_there() {
    let server = start(Server::builder(), router()).await;
    let (client, attempts) = counting(|_, attempt| attempt < 5);
    let echo: EchoProxy = client
        .wait_for_proxy(as_user(&server, "ann"), PATIENCE)
        .await
        .unwrap();
    assert_eq!(attempts.load(SeqCst), 6);
    assert_eq!(echo.add(1, 2).await.unwrap(), 3);
}

#[tokio::test]
async fn wait_for_proxy_gives_up_at_its_deadline_and_names_the_address() {
    let (client, _) = counting(|_, _| true);
    let (target, began) = (
        Target::new("nowhere:1", Credentials::user("ann")),
        Instant::now(),
    );
    let error = client
        .wait_for_proxy::<ShimProxy>(target, 10 * MOMENT)
        .await
        .err()
        .unwrap();
    assert!(began.elapsed() >= 10 * MOMENT);
    assert_eq!(
        error.to_string(),
        "cannot connect to nowhere:1: connection refused"
    );
}

hadoop_rpc::protocol! {
    name: "example.rpc.Shim", version: 2, engine: Protobuf, proxy: NewerShimProxy,
    trait NewerShim {
        fn echo as "echo"(note: Note) -> Note;
    }
}

hadoop_rpc::protocol! {
    name: "example.rpc.Fixture$Echo", version: 8, engine: Writable, proxy: NewerEchoProxy,
    trait NewerEcho {
        fn ping as "ping"() -> ();
    }
}

#[tokio::test]
async fn wait_for_proxy_checks_protocol_and_version() {
    let server = start(Server::builder(), router()).await;
    let (client, target) = (Client::new(), as_user(&server, "ann"));
    let shim = client
        .wait_for_proxy::<NewerShimProxy>(target.clone(), PATIENCE)
        .await;
    assert_eq!(remote(shim).code, Some(ErrorCode::VersionMismatch));
    let echo = client
        .wait_for_proxy::<NewerEchoProxy>(target, PATIENCE)
        .await;
    assert_eq!(remote(echo).code, Some(ErrorCode::VersionMismatch));

    let empty = start(Server::builder(), Router::new()).await;
    let shim = client
        .wait_for_proxy::<ShimProxy>(as_user(&empty, "ann"), PATIENCE)
        .await;
    assert_eq!(remote(shim).code, Some(ErrorCode::NoSuchProtocol));
    let echo = client
        .wait_for_proxy::<EchoProxy>(as_user(&empty, "ann"), PATIENCE)
        .await;
    assert_eq!(remote(echo).code, Some(ErrorCode::RpcServer));
}

#[test]
fn threads_share_a_blocking_proxy() {
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let server = runtime.block_on(start(Server::builder(), router()));
    let client = BlockingClient::new(Client::new()).unwrap();
    let echo: &EchoProxy<_> = &client
        .wait_for_proxy(as_user(&server, "ann"), PATIENCE)
        .unwrap();
    std::thread::scope(|scope| {
        for thread in 0..8 {
            let add = move |n| assert_eq!(echo.add(thread, n).unwrap(), thread + n);
            scope.spawn(move || (0..50).for_each(add));
        }
    });
}
