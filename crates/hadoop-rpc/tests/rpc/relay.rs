//! What a relay lets its client see of a server's handshake.

use hadoop_rpc::kerberos::Login;
use hadoop_rpc::{Configuration, Credentials, Relay};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};

use crate::raw::{self, Response};

const SUCCESS: &[u8] = b"\x10\x00";
const NEGOTIATE: &[u8] = b"\x10\x01";
const CHALLENGE: &[u8] = b"\x10\x03\x1a\x01c";
const SIMPLE: &[u8] = b"\x22\x0a\x0a\x06SIMPLE\x12\x00";
const KERBEROS: &[u8] = b"\x22\x1b\x0a\x08KERBEROS\x12\x06GSSAPI\x1a\x02nn\x22\x03one";

struct Relayed {
    client: TcpStream,
    server: TcpStream,
    _relay: Relay,
}

fn delimited(fields: &[&[u8]]) -> Vec<u8> {
    let message = fields.concat();
    [&[message.len() as u8][..], &message].concat()
}

impl Relayed {
    async fn open(principal: &str, may_fall_back: &str) -> Self {
        let mut cluster = Configuration::default();
        cluster.set("principal", principal);
        cluster.set("ipc.client.fallback-to-simple-auth-allowed", may_fall_back);
        let own = Credentials::from_configuration(&cluster, Login::ticket_cache(), "principal");
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap().to_string();
        let relay = Relay::start(&address, &own.unwrap()).unwrap();
        Self {
            client: TcpStream::connect(relay.local_addr()).await.unwrap(),
            server: listener.accept().await.unwrap().0,
            _relay: relay,
        }
    }

    /// What the client gets when the server sends a SASL message.
    async fn says(&mut self, fields: &[&[u8]]) -> Result<Vec<u8>, String> {
        let frame = raw::frame(&Response::default(), &delimited(fields));
        self.server.write_all(&frame).await.unwrap();
        let (header, body) = raw::read_frame::<Response>(&mut self.client).await;
        let Some(class) = header.class else {
            return Ok(body.into());
        };
        assert_eq!(class, "javax.security.sasl.SaslException");
        assert_eq!(raw::rest(&mut self.client).await, b"");
        Err(header.message.unwrap())
    }

    async fn carries_bytes_both_ways(mut self) {
        self.client.write_u32(1).await.unwrap();
        assert_eq!(self.server.read_u32().await.unwrap(), 1);
        self.server.write_u32(2).await.unwrap();
        assert_eq!(self.client.read_u32().await.unwrap(), 2);
        drop(self.client);
        assert_eq!(raw::rest(&mut self.server).await, b"");
    }
}

#[tokio::test]
async fn the_client_sees_only_the_offer_of_kerberos() {
    let mut relayed = Relayed::open("nn/one@R", "false").await;
    let offers = relayed.says(&[NEGOTIATE, SIMPLE, KERBEROS]).await;
    assert_eq!(offers, Ok(delimited(&[NEGOTIATE, KERBEROS])));
    for message in [CHALLENGE, CHALLENGE, SUCCESS] {
        assert_eq!(relayed.says(&[message]).await, Ok(delimited(&[message])));
    }
    relayed.carries_bytes_both_ways().await;
}

#[tokio::test]
async fn simple_passes_only_where_the_cluster_allows_it() {
    for answer in [&[SUCCESS][..], &[NEGOTIATE, SIMPLE]] {
        let mut strict = Relayed::open("nn/one@R", "false").await;
        let refusal = strict.says(answer).await.unwrap_err();
        assert!(refusal.contains("allowed is off"), "{refusal}");

        let mut lenient = Relayed::open("nn/one@R", "true").await;
        assert_eq!(lenient.says(answer).await, Ok(delimited(answer)));
        lenient.carries_bytes_both_ways().await;
    }
}

#[tokio::test]
async fn another_principal_is_refused() {
    let mut relayed = Relayed::open("nn/two@R", "true").await;
    let refusal = relayed.says(&[NEGOTIATE, KERBEROS]).await.unwrap_err();
    assert!(refusal.contains("nn/two@R was expected"), "{refusal}");
}

#[tokio::test]
async fn a_server_cannot_offer_simple_once_kerberos_has_begun() {
    let mut relayed = Relayed::open("nn/one@R", "true").await;
    relayed.says(&[NEGOTIATE, KERBEROS]).await.unwrap();
    let refusal = relayed.says(&[NEGOTIATE, SIMPLE]).await.unwrap_err();
    assert!(refusal.contains("leaves SASL GSSAPI"), "{refusal}");
}
