//! Stands in for the one route of Kubernetes' API that a worker's hook asks.

use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex, PoisonError};
use std::{fs, thread};

use anyhow::Result;
use rustls::crypto::aws_lc_rs;
use rustls::pki_types::PrivateKeyDer;
use rustls::{ServerConfig, ServerConnection, StreamOwned};
use serde_json::json;
use xtask::network::BRIDGE;

use super::pod::{self, ACCOUNT};
use crate::interop::case::Context;

const NAME: &str = "kubernetes.default.svc";
const TOKEN: &str = "the-token";
const REQUEST: &str = "GET /apis/apps/v1/namespaces/spark/statefulsets/shuffle-worker/scale ";

#[derive(Clone, Copy)]
pub enum Answer {
    Replicas(u32),
    /// An HTTP status.
    Failure(u16),
}

/// Serves until xtask ends.
pub struct ApiServer(Arc<Mutex<Answer>>);

impl ApiServer {
    pub fn start(context: &Context, first: Answer) -> Result<Self> {
        let identity = rcgen::generate_simple_self_signed([NAME.to_owned()])?;
        let account = context.sandbox.directory(ACCOUNT)?;
        fs::write(account.join("ca.crt"), identity.cert.pem())?;
        fs::write(account.join("token"), TOKEN)?;
        pod::publish(context, NAME, BRIDGE)?;

        let key = PrivateKeyDer::Pkcs8(identity.signing_key.serialize_der().into());
        let tls = ServerConfig::builder_with_provider(aws_lc_rs::default_provider().into())
            .with_safe_default_protocol_versions()?
            .with_no_client_auth();
        let tls = Arc::new(tls.with_single_cert(vec![identity.cert.der().clone()], key)?);
        let listener = TcpListener::bind((BRIDGE, 443))?;
        let answer = Arc::new(Mutex::new(first));
        let server = Self(answer.clone());
        thread::spawn(move || {
            for socket in listener.incoming().flatten() {
                let answer = *answer.lock().unwrap_or_else(PoisonError::into_inner);
                // The hook reports its own side of a failure.
                let _ = reply(socket, tls.clone(), answer);
            }
        });
        Ok(server)
    }

    pub fn answer(&self, answer: Answer) {
        *self.0.lock().unwrap_or_else(PoisonError::into_inner) = answer;
    }
}

fn reply(socket: TcpStream, tls: Arc<ServerConfig>, answer: Answer) -> Result<()> {
    let mut stream = StreamOwned::new(ServerConnection::new(tls)?, socket);
    let lines = BufReader::new(&mut stream).lines().map_while(Result::ok);
    let head = Vec::from_iter(lines.take_while(|line| !line.is_empty()));
    let failure = |code: u16| (code, json!({"kind": "Status", "code": code}));
    let (code, body) = match answer {
        _ if !head.contains(&format!("Authorization: Bearer {TOKEN}")) => failure(401),
        _ if !head[0].starts_with(REQUEST) => failure(403),
        Answer::Failure(code) => failure(code),
        // Kubernetes leaves a zero out.
        Answer::Replicas(0) => (200, json!({"kind": "Scale", "spec": {}})),
        Answer::Replicas(count) => (200, json!({"kind": "Scale", "spec": {"replicas": count}})),
    };
    let (body, status) = (body.to_string(), format!("HTTP/1.1 {code} -"));
    write!(
        stream,
        "{status}\r\nContent-Length: {}\r\n\r\n{body}",
        body.len()
    )?;
    Ok(stream.flush()?)
}
