//! TOKEN at each protection, with no downgrade.

use std::sync::Arc;

use hadoop_rpc::Protection::{self, Authentication, Integrity, Privacy};
use hadoop_rpc::{
    Client, Credentials, Error, RemoteException, Router, Server, ServerBuilder, Target, Token,
    TokenOwner,
};
use parking_lot::Mutex;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use crate::fixture::*;
use crate::raw;

const ALL: [Protection; 3] = [Authentication, Integrity, Privacy];
const SECRET: &str = "the-payload";

fn with_tokens(protections: &[Protection]) -> ServerBuilder {
    let owner_of = |id: &[u8]| (id == b"known").then(|| TokenOwner::new("ann", b"right"));
    Server::builder().tokens(protections, owner_of)
}

fn holder(server: &Server, (id, password): (&str, &str), protections: &[Protection]) -> Target {
    let token = Token::new(id.as_bytes(), password.as_bytes());
    Target::new(server.local_addr(), Credentials::token(token, protections))
}

fn ann(server: &Server, protections: &[Protection]) -> Target {
    holder(server, ("known", "right"), protections)
}

/// A client whose every write passes through `tap`.
fn tapped(tap: impl Fn(&mut [u8]) + Clone + Send + Sync + 'static) -> Client {
    let connect = move |address: String| {
        let tap = tap.clone();
        async move {
            let (from_server, mut to_server) = TcpStream::connect(address).await?.into_split();
            let (near, mut far) = tokio::io::duplex(1 << 16);
            tokio::spawn(async move {
                let mut written = Vec::with_capacity(1 << 16);
                while far.read_buf(&mut written).await.unwrap() > 0 {
                    tap(&mut written);
                    to_server.write_all(&written).await.unwrap();
                    written.clear();
                }
            });
            Ok(tokio::io::join(from_server, near))
        }
    };
    Client::builder().connector(connect).build()
}

fn find_secret(bytes: &[u8]) -> Option<usize> {
    bytes
        .windows(SECRET.len())
        .position(|window| window == SECRET.as_bytes())
}

#[tokio::test]
async fn each_protection_names_the_caller_and_carries_large_calls() {
    let server = start(with_tokens(&ALL), router()).await;
    let client = Client::new();
    for protection in ALL {
        let shim: ShimProxy = client.proxy(ann(&server, &[protection]));
        assert_eq!(
            shim.whoami(()).await.unwrap().text,
            format!("ann {protection:?}")
        );
        let note = Note {
            text: String::new(),
            data: (0..200_000).map(|n| n as u8).collect(),
        };
        assert!(shim.echo(note.clone()).await.unwrap() == note);
    }
}

#[tokio::test]
async fn only_privacy_hides_a_call() {
    let server = start(with_tokens(&ALL), router()).await;
    for protection in ALL {
        let wire = Arc::new(Mutex::new(Vec::new()));
        let seen = wire.clone();
        let client = tapped(move |written| seen.lock().extend_from_slice(written));
        let echo: EchoProxy = client.proxy(ann(&server, &[protection]));
        echo.echo(Some(SECRET.into())).await.unwrap();
        assert_eq!(find_secret(&wire.lock()).is_none(), protection == Privacy);
    }
}

#[tokio::test]
async fn an_altered_call_ends_a_connection_with_integrity() {
    let server = start(with_tokens(&ALL), router()).await;
    let client = tapped(|written| {
        if let Some(position) = find_secret(written) {
            written[position] = b'T';
        }
    });
    let unsigned: EchoProxy = client.proxy(ann(&server, &[Authentication]));
    assert_eq!(
        unsigned.echo(Some(SECRET.into())).await.unwrap().unwrap(),
        "The-payload"
    );
    let signed: EchoProxy = client.proxy(ann(&server, &[Integrity]));
    assert!(matches!(
        signed.echo(Some(SECRET.into())).await,
        Err(Error::Disconnected(_))
    ));
}

#[tokio::test]
async fn a_client_does_not_settle_for_less_protection() {
    let server = start(
        with_tokens(&[Authentication, Integrity]).allow_simple(),
        router(),
    )
    .await;
    let strict: ShimProxy = Client::new().proxy(ann(&server, &[Privacy]));
    assert!(matches!(
        strict.whoami(()).await,
        Err(Error::Authentication(_))
    ));
    let flexible: ShimProxy =
        Client::new().proxy(ann(&server, &[Privacy, Integrity, Authentication]));
    assert_eq!(flexible.whoami(()).await.unwrap().text, "ann Integrity");
}

#[tokio::test]
async fn a_bad_token_is_refused_even_beside_a_good_connection() {
    let server = start(with_tokens(&ALL).allow_simple(), router()).await;
    let client = Client::new();
    let good: ShimProxy = client.proxy(ann(&server, &ALL));
    good.whoami(()).await.unwrap();
    for (token, class) in [
        (("known", "wrong"), "javax.security.sasl.SaslException"),
        (
            ("other", "right"),
            "org.apache.hadoop.security.token.SecretManager$InvalidToken",
        ),
    ] {
        let waited = client.wait_for_proxy::<ShimProxy>(holder(&server, token, &ALL), PATIENCE);
        assert_eq!(remote(waited.await).class, class);
    }
}

#[tokio::test]
async fn simple_callers_are_kept_from_a_server_or_from_one_protocol() {
    let strict = start(with_tokens(&ALL), router()).await;
    let refused: EchoProxy = Client::new().proxy(as_user(&strict, "ann"));
    assert_eq!(
        remote(refused.ping().await).class,
        RemoteException::ACCESS_CONTROL
    );

    let router = Router::new()
        .with(Echo::into_service(Fixture))
        .with(Shim::into_service(Fixture).require_token());
    let mixed = start(with_tokens(&ALL).allow_simple(), router).await;
    let open: EchoProxy = Client::new().proxy(as_user(&mixed, "ann"));
    open.ping().await.unwrap();
    let closed: ShimProxy = Client::new().proxy(as_user(&mixed, "ann"));
    assert_eq!(
        remote(closed.whoami(()).await).class,
        RemoteException::ACCESS_CONTROL
    );
    let admitted: ShimProxy = Client::new().proxy(ann(&mixed, &ALL));
    admitted.whoami(()).await.unwrap();
}

#[tokio::test]
async fn unproven_connections_give_way_and_proven_ones_do_not() {
    let builder = with_tokens(&ALL).allow_simple().max_connections(3);
    let builder = builder.handshake_timeout(PATIENCE).idle_timeout(PATIENCE);
    let (server, mut calls) = holding(builder).await;
    let target = ann(&server, &ALL);
    let first = spawn_call(&impatient(), &target, "first");
    let held = calls.recv().await.unwrap();
    let mut silent = TcpStream::connect(server.local_addr()).await.unwrap();
    let mut simple = raw::connect(&server, "eve").await;

    let mut later = Vec::new();
    for crowder in [&mut silent, &mut simple] {
        let call = spawn_call(&impatient(), &target, "later");
        later.push((call, calls.recv().await.unwrap()));
        assert_eq!(raw::rest(crowder).await, b"");
    }
    for (call, held) in later.into_iter().chain([(first, held)]) {
        held.echo();
        call.await.unwrap().unwrap();
    }
}

#[tokio::test]
async fn made_up_names_do_not_fill_the_queue_against_a_proven_caller() {
    let builder = with_tokens(&ALL).allow_simple();
    let (server, mut calls) = holding(builder.handlers(1).queue_capacity(2)).await;
    let mut strangers = tokio::task::JoinSet::new();
    let mut call_as = |user| strangers.spawn(spawn_call(&impatient(), &as_user(&server, user), ""));
    call_as("running");
    let running = calls.recv().await.unwrap();
    for user in ["a", "b", "c"] {
        call_as(user);
    }
    let mut refusal = async || remote(strangers.join_next().await.unwrap().unwrap().unwrap()).class;
    assert_eq!(refusal().await, RemoteException::RETRIABLE);

    let proven = spawn_call(&impatient(), &ann(&server, &ALL), "proven");
    assert_eq!(refusal().await, RemoteException::RETRIABLE);
    running.echo();
    for _ in 0..2 {
        calls.recv().await.unwrap().echo();
    }
    assert_eq!(proven.await.unwrap().unwrap(), "proven");
}
