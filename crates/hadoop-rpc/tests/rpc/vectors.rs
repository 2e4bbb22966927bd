//! Conversations between Hadoop's own client and server, with this crate taking either part.

use hadoop_rpc::refresh::{
    GenericRefresh, GenericRefreshProxy, GenericRefreshRequestProto,
    GenericRefreshResponseCollectionProto,
};
use hadoop_rpc::writable::{BytesWritable, LongWritable, Text};
use hadoop_rpc::{
    Client, Context, Credentials, Error, ErrorCode, Protection, Proxy, Server, ServerBuilder,
    Target, Token,
};
use serde_json::Value;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinHandle;

use crate::fixture::*;
use crate::raw::{self, Request, Response, read_frame};

const VERSIONS: [&str; 2] = ["3.3.4", "3.5.0"];

enum Frame {
    ToServer(Vec<u8>),
    ToClient(Vec<u8>),
}

fn conversation(name: &str, version: &str) -> Vec<Frame> {
    let all: Vec<Value> = serde_json::from_str(include_str!("vectors.json")).unwrap();
    let is_it = |vector: &&Value| vector["name"] == name && vector["hadoop_version"] == version;
    let frames = all.iter().find(is_it).unwrap()["frames"]
        .as_array()
        .unwrap();
    let parse = |frame: &Value| {
        let bytes = hex::decode(frame["hex"].as_str().unwrap()).unwrap();
        match frame["dir"].as_str().unwrap() {
            "c2s" => Frame::ToServer(bytes),
            _ => Frame::ToClient(bytes),
        }
    };
    frames.iter().map(parse).collect()
}

struct NothingToRefresh;

impl GenericRefresh for NothingToRefresh {
    async fn refresh(
        &self,
        _: &Context,
        _: GenericRefreshRequestProto,
    ) -> Outcome<GenericRefreshResponseCollectionProto> {
        Ok(Default::default())
    }
}

async fn fixture(builder: ServerBuilder) -> Server {
    start(builder, router().with(NothingToRefresh.into_service())).await
}

/// Plays the client, and requires Hadoop's replies apart from stack traces.
async fn expect_hadoops_replies(server: &Server, name: &str, frames: &[Frame]) -> TcpStream {
    let mut socket = TcpStream::connect(server.local_addr()).await.unwrap();
    for frame in frames {
        match frame {
            Frame::ToServer(bytes) => socket.write_all(bytes).await.unwrap(),
            Frame::ToClient(bytes) => {
                let (mut expected, expected_body) = read_frame::<Response>(&bytes[..]).await;
                let (mut found, body) = read_frame::<Response>(&mut socket).await;
                let first_line = |text: String| text.lines().next().unwrap().to_owned();
                expected.message = expected.message.map(first_line);
                // These quote the protobuf library.
                if name.starts_with("raw_bad_") {
                    (expected.message, found.message) = (None, None);
                }
                assert_eq!((found, body), (expected, expected_body), "{name}");
            }
        }
    }
    socket
}

#[tokio::test]
async fn the_server_answers_calls_as_hadoop_does() {
    let server = fixture(Server::builder()).await;
    let names = [
        "writable_types",
        "writable_method_check",
        "writable_version_argument",
        "writable_exceptions",
        "writable_version_mismatch",
        "writable_unknown_method",
        "writable_unknown_protocol",
        "ping",
        "protobuf_echo",
        "protobuf_version_mismatch",
        "protobuf_unknown_protocol",
        "token_client_simple_server",
        "raw_bad_body",
        "raw_empty_client_id",
    ];
    for version in VERSIONS {
        for name in names {
            expect_hadoops_replies(&server, name, &conversation(name, version)).await;
        }
        // The last call is `getProtocolVersions`, which Hadoop's own server cannot answer.
        let info = conversation("protocol_info", version);
        expect_hadoops_replies(&server, "protocol_info", &info[..info.len() - 2]).await;
    }
}

#[tokio::test]
async fn the_server_ends_bad_connections_as_hadoop_does() {
    let simple = fixture(Server::builder()).await;
    let tokens = fixture(Server::builder().tokens(&[Protection::Privacy], |_| None)).await;
    let names = [
        "proxy_user_refused",
        "raw_http_post",
        "raw_ipc_version_10",
        "raw_unknown_auth",
        "raw_oversize",
        "raw_legacy_ping",
        "raw_no_context",
        "raw_second_context",
        "raw_unknown_out_of_band",
        "raw_bad_header",
        "raw_builtin_kind",
    ];
    let cases = names.map(|name| (name, &simple));
    for (name, server) in cases.into_iter().chain([("simple_refused", &tokens)]) {
        for version in VERSIONS {
            let frames = conversation(name, version);
            let mut socket = expect_hadoops_replies(server, name, &frames).await;
            assert_eq!(raw::rest(&mut socket).await, b"", "{name}");
        }
    }
}

#[tokio::test]
async fn http_and_old_clients_get_hadoops_unframed_replies() {
    let server = fixture(Server::builder()).await;
    for name in [
        "http_get",
        "ipc_version_1",
        "ipc_version_2",
        "ipc_version_3",
        "ipc_version_8",
    ] {
        for version in VERSIONS {
            let mut socket = TcpStream::connect(server.local_addr()).await.unwrap();
            let mut expected = Vec::new();
            for frame in conversation(&format!("raw_{name}"), version) {
                match frame {
                    Frame::ToServer(bytes) => socket.write_all(&bytes).await.unwrap(),
                    Frame::ToClient(bytes) => expected.extend(bytes),
                }
            }
            assert_eq!(raw::rest(&mut socket).await, expected, "{name}");
        }
    }
}

#[tokio::test]
async fn a_client_may_pick_simple_from_the_offers() {
    let builder = Server::builder().tokens(&[Protection::Authentication], |_| None);
    let server = fixture(builder.allow_simple()).await;
    let mut socket = TcpStream::connect(server.local_addr()).await.unwrap();
    let mut last_reply = Default::default();
    for frame in conversation("sasl_picks_simple", "3.5.0") {
        match frame {
            Frame::ToServer(bytes) => socket.write_all(&bytes).await.unwrap(),
            Frame::ToClient(_) => last_reply = read_frame::<Response>(&mut socket).await.1,
        }
    }
    assert!(last_reply.ends_with(b"alice SIMPLE"));
}

#[tokio::test]
async fn the_server_tells_a_kerberos_client_that_it_has_no_kerberos() {
    let server = fixture(Server::builder().tokens(&[Protection::Privacy], |_| None)).await;
    let mut socket = TcpStream::connect(server.local_addr()).await.unwrap();
    let mut last_reply = Response::default();
    for frame in &conversation("kerberos_authentication", "3.5.0")[..5] {
        match frame {
            Frame::ToServer(bytes) => socket.write_all(bytes).await.unwrap(),
            Frame::ToClient(_) => last_reply = read_frame(&mut socket).await.0,
        }
    }
    assert_eq!(
        last_reply.message(),
        "The chosen authentication was not offered"
    );
}

/// Plays the server for the first `count` frames, and requires Hadoop's requests apart from ids.
/// The task gives what the client sent after them.
async fn hadoop_server<P: Proxy>(
    (name, version, count): (&str, &str, usize),
    credentials: Credentials,
) -> (P, JoinHandle<Vec<u8>>) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let target = Target::new(listener.local_addr().unwrap(), credentials);
    let frames = conversation(name, version);
    let task = tokio::spawn(async move {
        let (mut socket, _) = listener.accept().await.unwrap();
        let mut call_id = 0;
        for frame in &frames[..count] {
            match frame {
                Frame::ToServer(bytes) if bytes.starts_with(b"hrpc") => {
                    let mut header = [0; 7];
                    socket.read_exact(&mut header).await.unwrap();
                    assert_eq!(header, bytes[..]);
                }
                Frame::ToServer(bytes) => {
                    let (expected, expected_body) = read_frame::<Request>(&bytes[..]).await;
                    let (found, body) = read_frame::<Request>(&mut socket).await;
                    assert_eq!(body, expected_body);
                    assert_eq!(found.kind, expected.kind);
                    assert_eq!(found.retry_count, expected.retry_count);
                    assert_eq!(found.client_id.len(), expected.client_id.len());
                    assert_eq!(found.call_id.min(0), expected.call_id.min(0));
                    call_id = found.call_id.cast_unsigned();
                }
                Frame::ToClient(bytes) => {
                    let (header, body) = read_frame(&bytes[..]).await;
                    let reply = raw::frame(&Response { call_id, ..header }, &body);
                    socket.write_all(&reply).await.unwrap();
                }
            }
        }
        raw::rest(&mut socket).await
    });
    let client: Client = impatient();
    (client.proxy(target), task)
}

#[tokio::test]
async fn the_client_sends_and_reads_each_writable_shape_as_hadoop_does() {
    for version in VERSIONS {
        let part = ("writable_types", version, 36);
        let (echo, _task) = hadoop_server::<EchoProxy>(part, Credentials::user("alice")).await;
        macro_rules! mirrored {
            ($($method:ident($value:expr);)*) => {
                $(assert_eq!(echo.$method($value).await.unwrap(), $value);)*
            };
        }
        echo.ping().await.unwrap();
        mirrored! {
            echo(Some("hello".to_owned()));
            echo(Some(String::new()));
            echo(None);
            echo(Some("é€😀\0".to_owned()));
        }
        assert_eq!(echo.add(2, -5).await.unwrap(), -3);
        let long = echo.primitives(true, -2, 90, -3, 4, -5, 1.5, -2.25).await;
        assert_eq!(long.unwrap(), -5);
        mirrored! {
            bytes(Some(vec![1, 2, 255]));
            bytes(None);
            ints(vec![1, -2]);
            strings(vec![Some("a".to_owned()), None, Some("bc".to_owned())]);
            strings(Vec::new());
            grid(vec![vec![1], vec![2, 3]]);
            colour(Colour::Green);
            text(Text("hi".into()));
            any(Any::Long(LongWritable(9)));
            any(Any::Bytes(BytesWritable(vec![7, 8].into())));
        }
    }
}

#[tokio::test]
async fn the_client_refreshes_as_dfsadmin_does_and_reads_hadoops_exception() {
    for version in VERSIONS {
        let (part, alice) = (("generic_refresh", version, 8), Credentials::user("alice"));
        let (proxy, _task) = hadoop_server::<GenericRefreshProxy>(part, alice).await;
        let refresh = |identifier: &str, args: &[&str]| {
            proxy.refresh(GenericRefreshRequestProto {
                identifier: Some(identifier.into()),
                args: args.iter().map(ToString::to_string).collect(),
            })
        };
        let done = refresh("shuffle", &["a", "b"]).await.unwrap().responses;
        assert_eq!(
            (done[0].exit_status(), done[0].user_message()),
            (0, "got [a, b]")
        );
        let failed = refresh("shuffle", &["bad"]).await.unwrap().responses;
        assert_eq!(failed[0].exit_status(), -1);
        let unknown = remote(refresh("nope", &[]).await);
        assert_eq!(unknown.code, Some(ErrorCode::Application));
        assert_eq!(
            unknown.to_string(),
            "java.lang.IllegalArgumentException: Identifier 'nope' does not exist in \
             RefreshRegistry. Valid options are: shuffle"
        );
    }
}

#[tokio::test]
async fn a_client_with_a_token_sends_nothing_to_a_server_that_offers_less() {
    for (name, reason) in [
        ("token_client_simple_server", "does not offer TOKEN"),
        ("kerberos_authentication", "no SASL quality of protection"),
    ] {
        let credentials = Credentials::token(Token::new(b"id", b"pw"), &[Protection::Privacy]);
        let (shim, task) = hadoop_server::<ShimProxy>((name, "3.5.0", 3), credentials).await;
        let error = shim.whoami(()).await.unwrap_err();
        assert!(matches!(error, Error::Authentication(_)), "{error}");
        assert!(error.to_string().contains(reason), "{error}");
        assert_eq!(task.await.unwrap(), b"");
    }
}
