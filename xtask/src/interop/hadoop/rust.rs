//! Our client and server, in this process.

use std::time::Duration;

use anyhow::Result;
use hadoop_rpc::info::{GetProtocolSignatureRequestProto, ProtocolInfoProxy};
use hadoop_rpc::writable::Text;
use hadoop_rpc::{Client, Credentials, Engine, Error, Proxy, Server, Target, Token, TokenOwner};
use tokio::runtime::Runtime;

use super::probe::{Identity, Probe, Setup, Side, Variant};
use crate::echo::{self, PROTOBUF, Point, ProtobufProxy, VERSION, WRITABLE, WritableProxy};

const PATIENCE: Duration = Duration::from_secs(60);
const ABSENT: &str = "croupier.interop.Absent";

pub struct Rust {
    runtime: Runtime,
    servers: Vec<Server>,
}

impl Rust {
    pub fn new() -> Result<Self> {
        Ok(Self {
            runtime: Runtime::new()?,
            servers: Vec::new(),
        })
    }
}

/// As `Tokens.Identifier` writes it.
fn identifier(user: &str) -> Vec<u8> {
    [&[user.len() as u8], user.as_bytes()].concat()
}

impl Side for Rust {
    fn serve(&mut self, setup: Setup) -> Result<String> {
        let owner_of =
            |id: &[u8]| (id == identifier("ann")).then(|| TokenOwner::new("ann", b"right"));
        let builder = match setup {
            Setup::Simple => Server::builder(),
            Setup::Cramped => Server::builder().handlers(1).queue_capacity(1),
            Setup::Tokens(protection) => Server::builder().tokens(&[protection], owner_of),
        };
        let server = self
            .runtime
            .block_on(builder.bind("127.0.0.1:0", echo::router()))?;
        let address = server.local_addr().to_string();
        self.servers.push(server);
        Ok(address)
    }

    fn probe(&mut self, address: &str, probe: Probe) -> Result<String> {
        let credentials = match probe.identity {
            Identity::Bob => Credentials::user("bob"),
            Identity::BobAsAnn => Credentials::user("bob").on_behalf_of("ann"),
            Identity::Token(user, password, protection) => Credentials::token(
                Token::new(&identifier(user), password.as_bytes()),
                &[protection],
            ),
        };
        let client = Client::builder().retries(0, Duration::ZERO);
        let caller = Caller {
            client: client.ping_interval(Duration::from_millis(50)).build(),
            target: Target::new(address, credentials),
            probe,
        };
        Ok(match self.runtime.block_on(caller.step()) {
            Ok(result) => result,
            Err(Error::Remote(remote)) => {
                let code = remote.code.map_or(0, i32::from);
                format!("{} ({code}): {}", remote.class, remote.message)
            }
            Err(Error::Authentication(cause)) => format!("refused to authenticate: {cause}"),
            Err(other) => other.to_string(),
        })
    }
}

struct Caller {
    client: Client,
    target: Target,
    probe: Probe,
}

impl Caller {
    async fn proxy<P: Proxy>(&self) -> Result<P, Error> {
        self.client
            .wait_for_proxy(self.target.clone(), PATIENCE)
            .await
    }

    async fn step(&self) -> Result<String, Error> {
        let compared = |is_same| if is_same { "same" } else { "different" }.to_owned();
        match self.probe.step {
            "large" => {
                let text = "é€😀".repeat(25_000);
                Ok(compared(self.echo(text.clone()).await? == text))
            }
            "shift" => self.shift().await,
            "signature" => {
                let ours = Server::builder().bind("127.0.0.1:0", echo::router()).await;
                let ours = ours.expect("loopback has a free port");
                let own_target = Target::new(ours.local_addr(), Credentials::user("bob"));
                let expected = self.signature(own_target).await?;
                Ok(compared(
                    self.signature(self.target.clone()).await? == expected,
                ))
            }
            "flood" => self.flood().await,
            "missing" => self.missing().await,
            action if self.probe.engine == Engine::Protobuf => {
                self.proxy::<ProtobufProxy>()
                    .await?
                    .act(action.into())
                    .await
            }
            action => Ok(self
                .proxy::<WritableProxy>()
                .await?
                .act(Text(action.into()))
                .await?
                .0),
        }
    }

    async fn echo(&self, text: String) -> Result<String, Error> {
        if self.probe.engine == Engine::Protobuf {
            return self.proxy::<ProtobufProxy>().await?.echo(text).await;
        }
        Ok(self
            .proxy::<WritableProxy>()
            .await?
            .echo(Text(text))
            .await?
            .0)
    }

    async fn shift(&self) -> Result<String, Error> {
        let point = |label: &str, position| {
            Some(Point {
                label: Text(label.into()),
                position,
            })
        };
        let points = vec![point("a", 1), None, point("b", -300)];
        let proxy: WritableProxy = self.proxy().await?;
        let shifted = proxy.shift(points, vec![10, 0, -70_000]).await?;
        let texts = shifted.into_iter().map(|point| match point {
            Some(point) => format!("{}@{}", point.label.0, point.position),
            None => "null".to_owned(),
        });
        Ok(format!("[{}]", Vec::from_iter(texts).join(", ")))
    }

    /// The version, then the methods' fingerprints.
    async fn signature(&self, target: Target) -> Result<Vec<i64>, Error> {
        let (version, mut methods): (i64, Vec<i64>);
        if self.probe.engine == Engine::Protobuf {
            let request = GetProtocolSignatureRequestProto {
                protocol: echo::PROTOBUF_INTERFACE.into(),
                rpc_kind: "RPC_PROTOCOL_BUFFER".into(),
            };
            let proxy: ProtocolInfoProxy = self.client.proxy(target);
            let found = proxy
                .get_protocol_signature(request)
                .await?
                .protocol_signature
                .remove(0);
            version = found.version.cast_signed();
            methods = found.methods.into_iter().map(i64::from).collect();
        } else {
            let proxy: WritableProxy = self.client.proxy(target);
            version = proxy.get_protocol_version(WRITABLE.into(), 0).await?;
            let found = proxy
                .get_protocol_signature(WRITABLE.into(), version, 0)
                .await?;
            methods = found.methods.into_iter().flatten().map(i64::from).collect();
        }
        methods.sort_unstable();
        Ok([vec![version], methods].concat())
    }

    async fn flood(&self) -> Result<String, Error> {
        // Waiting for a proxy would wait for the server to stop being busy.
        let protobuf: ProtobufProxy = self.client.proxy(self.target.clone());
        let writable: WritableProxy = self.client.proxy(self.target.clone());
        let hang = async || match self.probe.engine {
            Engine::Protobuf => protobuf.act("hang".into()).await,
            _ => Ok(writable.act(Text("hang".into())).await?.0),
        };
        tokio::select! {
            outcome = hang() => outcome,
            outcome = hang() => outcome,
            outcome = hang() => outcome,
            outcome = hang() => outcome,
        }
    }

    async fn missing(&self) -> Result<String, Error> {
        macro_rules! call {
            ($engine:ident, $value:ty, $name:expr, $version:expr) => {{
                hadoop_rpc::protocol! {
                    name: $name, version: $version, engine: $engine, proxy: OtherProxy,
                    trait Other {
                        fn missing as "missing"(value: $value) -> $value;
                    }
                }
                self.proxy::<OtherProxy>()
                    .await?
                    .missing(Default::default())
                    .await?;
            }};
        }
        match (self.probe.engine, self.probe.variant) {
            (Engine::Protobuf, Variant::Newer) => call!(Protobuf, String, PROTOBUF, VERSION + 1),
            (Engine::Protobuf, Variant::Absent) => call!(Protobuf, String, ABSENT, VERSION),
            (Engine::Protobuf, _) => call!(Protobuf, String, PROTOBUF, VERSION),
            (_, Variant::Newer) => call!(Writable, Text, WRITABLE, VERSION + 1),
            (_, Variant::Absent) => call!(Writable, Text, ABSENT, VERSION),
            _ => call!(Writable, Text, WRITABLE, VERSION),
        }
        Ok("served".to_owned())
    }
}
