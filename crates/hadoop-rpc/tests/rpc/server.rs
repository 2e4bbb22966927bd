//! The three stages: nobody waits for a slow call, a greedy user or a client that does not read.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::{Duration, SystemTime};

use hadoop_rpc::bytes::Bytes;
use hadoop_rpc::info::{GetProtocolVersionsRequestProto, ProtocolInfoProxy};
use hadoop_rpc::{Call, Client, Context, Error, ErrorCode, RemoteException, Router, Server};
use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;

use crate::fixture::*;
use crate::raw::{self, Request, Response, read_frame};

#[tokio::test]
async fn a_quick_call_overtakes_a_slow_one_on_the_same_connection() {
    let (server, mut calls) = holding(Server::builder()).await;
    let mut socket = raw::connect(&server, "ann").await;
    let both = [raw::request(1, b"slow"), raw::request(2, b"quick")].concat();
    socket.write_all(&both).await.unwrap();
    let slow = calls.recv().await.unwrap();
    calls.recv().await.unwrap().echo();
    let (header, body) = read_frame::<Response>(&mut socket).await;
    assert_eq!((header.call_id, body), (2, "quick".into()));
    slow.echo();
    assert_eq!(read_frame::<Response>(&mut socket).await.0.call_id, 1);
}

#[tokio::test]
async fn a_handler_learns_the_user_the_protocol_and_the_time() {
    let (server, mut calls) = holding(Server::builder()).await;
    let before = SystemTime::now();
    let reply = spawn_call(&Client::new(), &as_user(&server, "ann"), "hi");
    let held = calls.recv().await.unwrap();
    let context = &held.call.context;
    assert_eq!((&*context.caller.user, &*context.protocol), ("ann", "raw"));
    assert!((before..=SystemTime::now()).contains(&context.received));
    held.echo();
    assert_eq!(reply.await.unwrap().unwrap(), "hi");
}

#[tokio::test]
async fn a_full_queue_refuses_the_greediest_user_and_serves_the_rest_in_turn() {
    let (server, mut calls) = holding(Server::builder().handlers(1).queue_capacity(4)).await;
    let mut greedy = raw::connect(&server, "greedy").await;
    greedy.write_all(&raw::request(0, b"first")).await.unwrap();
    let running = calls.recv().await.unwrap();

    let flood: Vec<_> = (1..=5).flat_map(|id| raw::request(id, b"greedy")).collect();
    greedy.write_all(&flood).await.unwrap();
    let (refusal, _) = read_frame::<Response>(&mut greedy).await;
    assert_eq!((refusal.call_id, refusal.status), (5, 1));
    assert_eq!(refusal.class(), RemoteException::RETRIABLE);

    let modest = spawn_call(&impatient(), &as_user(&server, "modest"), "modest");
    assert_eq!(read_frame::<Response>(&mut greedy).await.0.call_id, 4);
    assert!(calls.is_empty(), "only one handler may run");

    running.echo();
    for expected in ["greedy", "modest", "greedy", "greedy"] {
        let held = calls.recv().await.unwrap();
        assert_eq!(held.call.body, expected);
        held.echo();
    }
    assert_eq!(modest.await.unwrap().unwrap(), "modest");
}

#[tokio::test]
async fn a_client_that_does_not_read_holds_up_only_itself_and_loses_nothing() {
    const CALLS: usize = 100;
    let (large, answered) = (Bytes::from(vec![7; 1 << 20]), Arc::new(AtomicUsize::new(0)));
    let count = answered.clone();
    let handler = move |call: Call| {
        count.fetch_add(usize::from(call.body.is_empty()), SeqCst);
        let reply = if call.body.is_empty() {
            large.clone()
        } else {
            call.body
        };
        async move { Ok(reply) }
    };
    let server = start(Server::builder().handlers(1), handler).await;
    let mut deaf = raw::connect(&server, "deaf").await;
    let flood: Vec<_> = (0..CALLS)
        .flat_map(|id| raw::request(id as i32, b""))
        .collect();
    deaf.write_all(&flood).await.unwrap();
    deaf.readable().await.unwrap();

    // Users take turns, so each of these gives the deaf client one.
    let (client, target) = (Client::new(), as_user(&server, "ann"));
    for _ in 0..CALLS {
        assert_eq!(
            spawn_call(&client, &target, "hi").await.unwrap().unwrap(),
            "hi"
        );
    }
    assert!(answered.load(SeqCst) < CALLS / 2, "unsent replies pile up");

    let mut ids = Vec::new();
    for _ in 0..CALLS {
        let (header, body) = read_frame::<Response>(&mut deaf).await;
        assert_eq!(body.len(), 1 << 20);
        ids.push(header.call_id as usize);
    }
    ids.sort_unstable();
    assert_eq!(ids, Vec::from_iter(0..CALLS));
}

#[tokio::test]
async fn a_panic_fails_only_its_own_call() {
    let server = start(Server::builder().handlers(1), router()).await;
    let echo: EchoProxy = Client::new().proxy(as_user(&server, "ann"));
    assert_eq!(
        remote(echo.fail("panic".into()).await).class,
        "java.lang.RuntimeException"
    );
    assert_eq!(echo.add(1, 2).await.unwrap(), 3);
}

#[tokio::test]
async fn a_frame_over_the_limit_is_refused_by_its_length_alone() {
    let patient = Server::builder()
        .handshake_timeout(Duration::MAX)
        .idle_timeout(Duration::MAX);
    let server = start(patient.max_request_bytes(100_000), router()).await;
    let mut established = raw::connect(&server, "ann").await;
    established.write_u32(100_001).await.unwrap();
    assert_eq!(raw::rest(&mut established).await, b"");

    let mut unknown = TcpStream::connect(server.local_addr()).await.unwrap();
    unknown
        .write_all(b"hrpc\x09\0\0\0\x01\0\x01")
        .await
        .unwrap();
    assert_eq!(raw::rest(&mut unknown).await, b"");

    let mut padded = raw::connect(&server, "ann").await;
    let header = Request {
        client_id: vec![0; 70_000],
        ..Default::default()
    };
    padded.write_all(&raw::frame(&header, b"")).await.unwrap();
    let (refusal, _) = read_frame::<Response>(&mut padded).await;
    assert_eq!(refusal.message(), "The request header is over 64 KiB");
}

#[tokio::test]
async fn silent_connections_are_closed() {
    let server = start(Server::builder().handshake_timeout(MOMENT), router()).await;
    let mut mute = TcpStream::connect(server.local_addr()).await.unwrap();
    assert_eq!(raw::rest(&mut mute).await, b"");

    let server = start(Server::builder().idle_timeout(MOMENT), router()).await;
    let mut idle = raw::connect(&server, "ann").await;
    assert_eq!(raw::rest(&mut idle).await, b"");
}

#[tokio::test]
async fn a_connection_that_waits_for_a_handler_is_not_idle() {
    let (server, mut calls) = holding(Server::builder().idle_timeout(MOMENT)).await;
    let mut waiting = raw::connect(&server, "ann").await;
    waiting.write_all(&raw::request(1, b"hi")).await.unwrap();
    let held = calls.recv().await.unwrap();
    for _ in 0..3 {
        raw::rest(&mut raw::connect(&server, "idle").await).await;
    }
    held.echo();
    assert_eq!(read_frame::<Response>(&mut waiting).await.1, "hi");
}

#[tokio::test]
async fn a_connection_over_the_limit_is_closed() {
    let server = start(Server::builder().max_connections(1), router()).await;
    let first: EchoProxy = Client::builder()
        .idle_timeout(PATIENCE)
        .build()
        .proxy(as_user(&server, "ann"));
    first.ping().await.unwrap();
    let second: EchoProxy = impatient().proxy(as_user(&server, "bob"));
    assert!(matches!(second.ping().await, Err(Error::Disconnected(_))));
    first.ping().await.unwrap();
}

hadoop_rpc::protocol! {
    name: "example.Sizes", version: 1, engine: Writable, proxy: OldSizesProxy,
    trait OldSizes {
        fn of_text as "size"(text: String) -> i32;
    }
}

hadoop_rpc::protocol! {
    name: "example.Sizes", version: 2, engine: Writable, proxy: SizesProxy,
    trait Sizes {
        fn of_text as "size"(text: String) -> i32;
        fn of_list as "size"(list: Vec<i64>) -> i32;
        fn text_of as "text"(size: i32) -> String;
    }
}

impl OldSizes for Fixture {
    async fn of_text(&self, _: &Context, text: String) -> Outcome<i32> {
        Ok(text.len() as i32)
    }
}

impl Sizes for Fixture {
    async fn of_text(&self, _: &Context, text: String) -> Outcome<i32> {
        Ok(text.chars().count() as i32)
    }

    async fn of_list(&self, _: &Context, list: Vec<i64>) -> Outcome<i32> {
        Ok(list.len() as i32)
    }

    async fn text_of(&self, _: &Context, size: i32) -> Outcome<String> {
        Ok("x".repeat(size as usize))
    }
}

#[tokio::test]
async fn versions_and_overloads_are_served_side_by_side() {
    let router = Router::new()
        .with(OldSizes::into_service(Fixture))
        .with(Sizes::into_service(Fixture));
    let server = start(Server::builder(), router).await;
    let (client, target) = (Client::new(), as_user(&server, "ann"));
    let old: OldSizesProxy = client.proxy(target.clone());
    let new: SizesProxy = client.proxy(target.clone());
    assert_eq!(old.of_text("é".into()).await.unwrap(), 2);
    assert_eq!(new.of_text("é".into()).await.unwrap(), 1);
    assert_eq!(new.of_list(vec![1, 2, 3]).await.unwrap(), 3);
    assert_eq!(
        remote(new.text_of(70_000).await).code,
        Some(ErrorCode::SerializingResponse)
    );

    let info: ProtocolInfoProxy = client.proxy(target);
    let request = GetProtocolVersionsRequestProto {
        protocol: "example.Sizes".into(),
    };
    let served = info
        .get_protocol_versions(request)
        .await
        .unwrap()
        .protocol_versions;
    assert_eq!(served.len(), 1);
    assert_eq!(
        (&*served[0].rpc_kind, &*served[0].versions),
        ("RPC_WRITABLE", &[1, 2][..])
    );
}

#[tokio::test(flavor = "multi_thread", worker_threads = 4)]
async fn no_more_calls_run_at_once_than_there_are_handlers_wherever_they_start() {
    use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

    let running = std::sync::Arc::new(AtomicUsize::new(0));
    let handler = move |call: hadoop_rpc::Call| {
        let running = running.clone();
        async move {
            let others = running.fetch_add(1, SeqCst);
            match call.body[0] % 3 {
                0 => tokio::task::yield_now().await,
                1 => std::thread::yield_now(),
                _ => {}
            }
            running.fetch_sub(1, SeqCst);
            Ok(vec![others as u8].into())
        }
    };
    let server = start(Server::builder().handlers(2), handler).await;
    let mut callers = tokio::task::JoinSet::new();
    for _ in 0..6 {
        let (client, target) = (impatient(), as_user(&server, "ann"));
        callers.spawn(async move {
            for number in 0..=u8::MAX {
                let others = spawn_call(&client, &target, vec![number]).await;
                assert!(others.unwrap().unwrap()[0] < 2);
            }
        });
    }
    callers.join_all().await;
}
