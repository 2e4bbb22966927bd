//! Holds another library's client to the handshake that ours would accept.

use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;

use prost::Message;
use tokio::io::{AsyncWriteExt, copy};
use tokio::net::tcp::{ReadHalf, WriteHalf};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;

use super::handshake::{check_fall_back, read_sasl, refused};
use super::{Error, connect_tcp};
use crate::connections::{Connections, Standing};
use crate::credentials::{KerberosProof, Proof};
use crate::kerberos::principal;
use crate::protocol::messages::{RpcSaslProto, SaslState};
use crate::protocol::{Inbound, put_frame, sasl_header};
use crate::{Credentials, ErrorCode, RemoteException};

/// A client needs one. Other users of the host can connect too, and gain no rights by it.
const CONNECTIONS: usize = 64;

/// A port on loopback that leads to one server, for a client that would take any offer of
/// authentication. Dropping it stops it.
///
/// The client logs in by itself. It is shown only an offer of KERBEROS by the expected principal,
/// or one of SIMPLE where the credentials may fall back. Otherwise it gets a `SaslException`.
#[derive(Debug)]
#[must_use = "the relay stops when it is dropped"]
pub struct Relay {
    address: SocketAddr,
    _task: JoinSet<()>,
}

struct Upstream {
    address: String,
    proof: KerberosProof,
}

impl Relay {
    /// Relays to `server`, which is `HOST:PORT`. The `credentials` must be for Kerberos.
    ///
    /// # Panics
    ///
    /// Outside a Tokio runtime.
    pub fn start(server: &str, credentials: &Credentials) -> io::Result<Self> {
        let Proof::Kerberos(proof) = &credentials.proof else {
            let problem = "a relay needs credentials for Kerberos";
            return Err(io::Error::new(io::ErrorKind::InvalidInput, problem));
        };
        let upstream = Arc::new(Upstream {
            address: server.to_owned(),
            proof: proof.clone(),
        });
        let listener = std::net::TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
        listener.set_nonblocking(true)?;
        let (address, mut task) = (listener.local_addr()?, JoinSet::new());
        task.spawn(serve(TcpListener::from_std(listener)?, upstream));
        Ok(Self {
            address,
            _task: task,
        })
    }

    /// Where the client must connect.
    pub fn local_addr(&self) -> SocketAddr {
        self.address
    }
}

async fn serve(listener: TcpListener, upstream: Arc<Upstream>) {
    let mut connections = Connections::new(CONNECTIONS);
    loop {
        let ((client, _), upstream) = (connections.accept(&listener).await, upstream.clone());
        connections.spawn(|standing| async move {
            if let Err(error) = upstream.relay(client, standing).await {
                let (server, reason) = (&upstream.address, error.to_string());
                tracing::debug!(server, ?reason, "closed a relayed RPC connection");
            }
        });
    }
}

impl Upstream {
    async fn relay(&self, mut client: TcpStream, standing: Standing) -> io::Result<()> {
        let mut server = connect_tcp(self.address.clone()).await?;
        socket2::SockRef::from(&server).set_keepalive(true)?;
        client.set_nodelay(true)?;
        let (mut from_client, mut to_client) = client.split();
        let (mut from_server, mut to_server) = server.split();
        let replies = async {
            if let Err(error) = self.vet(&mut from_server, &mut to_client).await {
                return refuse(&mut to_client, error).await;
            }
            standing.secure();
            copy(&mut from_server, &mut to_client).await.map(drop)
        };
        tokio::select! {
            ended = replies => ended,
            ended = copy(&mut from_client, &mut to_server) => ended.map(drop),
        }
    }

    /// Passes on the server's half of the handshake.
    async fn vet(
        &self,
        server: &mut ReadHalf<'_>,
        client: &mut WriteHalf<'_>,
    ) -> Result<(), Error> {
        let mut inbound = Inbound::default();
        let answer = read_sasl(server, &mut inbound).await?;
        let Some(offer) = answer.auths.iter().find(|offer| offer.is_kerberos()) else {
            check_fall_back(&self.proof, &answer)?;
            return pass_on(client, &answer).await;
        };
        let (expected, address) = (self.proof.server.clone(), self.address.clone());
        let claim = offer.clone();
        let check = move |_: &_| {
            principal::of_server(&expected, &address, claim.protocol(), claim.server_id())
        };
        self.proof.login.run(check).await?;
        let only = RpcSaslProto::new(SaslState::Negotiate, None, vec![offer.clone()]);
        pass_on(client, &only).await?;
        loop {
            let message = read_sasl(server, &mut inbound).await?;
            if message.is(SaslState::Success) {
                return pass_on(client, &message).await;
            } else if !message.is(SaslState::Challenge) {
                // A second list of offers would let the client choose again.
                return Err(refused("the server leaves SASL GSSAPI"));
            }
            pass_on(client, &message).await?;
        }
    }
}

/// Encodes it anew, so that the client cannot read it differently.
async fn pass_on(client: &mut WriteHalf<'_>, message: &RpcSaslProto) -> Result<(), Error> {
    let (body, mut frame) = (message.encode_length_delimited_to_vec(), Vec::new());
    put_frame(&sasl_header().success(), &body, &mut frame);
    client.write_all(&frame).await.map_err(Error::disconnected)
}

async fn refuse(client: &mut WriteHalf<'_>, error: Error) -> io::Result<()> {
    let exception = match &error {
        // The client should take it for what it is, and fail over.
        Error::Disconnected(_) => return Err(io::Error::other(error)),
        Error::Remote(exception) => exception.clone(),
        other => ErrorCode::FatalUnauthorized.raise(RemoteException::SASL, other),
    };
    let mut frame = Vec::new();
    put_frame(&sasl_header().failure(exception), &[], &mut frame);
    client.write_all(&frame).await?;
    Err(io::Error::other(error))
}
