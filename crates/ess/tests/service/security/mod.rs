//! Authentication, encryption, and what keeps applications apart.

mod applications;
mod certificates;
mod confinement;
mod crowds;
mod handshake_queue;
mod modes;
mod refusals;
mod secrets;

use std::fs;
use std::path::Path;

use croupier_auth::Secret;
use croupier_auth::spark::{
    AesCipher, AesSuite, ClientHandshake, ClientStep, EngineVersion, Options,
};
use croupier_auth::tls::{Connector, Policy};
use croupier_ess::protocol::Frame;

use crate::support::*;

/// Over 57 bytes, where Java's Base64 starts a second line.
const SECRET: &str = "a-shared-secret-that-is-long-enough-to-need-two-lines-of-base-64";

#[derive(Clone, Copy, Debug, PartialEq)]
enum Handshake {
    None,
    Sasl,
    SaslEncrypted,
    Aes(EngineVersion, AesCipher),
}

#[derive(Clone, Copy, Debug)]
struct Mode {
    handshake: Handshake,
    tls: bool,
}

const SASL: Mode = Mode::plain(Handshake::Sasl);
const SASL_ENCRYPTED: Mode = Mode::plain(Handshake::SaslEncrypted);
const CTR_1: Mode = Mode::plain(Handshake::Aes(EngineVersion::V1, AesCipher::Ctr));
const CTR_2: Mode = Mode::plain(Handshake::Aes(EngineVersion::V2, AesCipher::Ctr));
const GCM_1: Mode = Mode::plain(Handshake::Aes(EngineVersion::V1, AesCipher::Gcm));
const GCM_2: Mode = Mode::plain(Handshake::Aes(EngineVersion::V2, AesCipher::Gcm));
const OPEN: Mode = Mode::plain(Handshake::None);
const TLS: Mode = OPEN.inside_tls();
const AUTHENTICATED: [Mode; 8] = [
    SASL,
    SASL_ENCRYPTED,
    CTR_1,
    CTR_2,
    GCM_1,
    GCM_2,
    SASL.inside_tls(),
    GCM_2.inside_tls(),
];

impl Mode {
    const fn plain(handshake: Handshake) -> Self {
        Self {
            handshake,
            tls: false,
        }
    }

    const fn inside_tls(self) -> Self {
        Self { tls: true, ..self }
    }

    /// A host whose settings serve for the service and for its clients.
    fn host(self, pairs: Pairs) -> Host {
        // A loaded machine must not run into the deadline.
        let mut host = Host::new(&[("croupier.auth.timeout", "1h")]);
        let settings = &mut host.settings;
        if self.handshake != Handshake::None {
            settings.set("spark.authenticate", "true");
            settings.set("spark.authenticate.secret", SECRET);
        }
        if self.handshake == Handshake::SaslEncrypted {
            settings.set("spark.authenticate.enableSaslEncryption", "true");
        }
        if let Handshake::Aes(version, cipher) = self.handshake {
            settings.set("spark.network.crypto.enabled", "true");
            settings.set("spark.network.crypto.authEngineVersion", version.name());
            settings.set("spark.network.crypto.cipher", cipher.name());
        }
        if self.tls {
            Keys::new().install(&host.path);
            settings.set("spark.ssl.rpc.enabled", "true");
            settings.set(
                "spark.ssl.rpc.privateKey",
                host.path.join("key.pem").to_str().unwrap(),
            );
            settings.set(
                "spark.ssl.rpc.certChain",
                host.path.join("chain.pem").to_str().unwrap(),
            );
        }
        pairs
            .iter()
            .for_each(|(key, value)| settings.set(key, value));
        host
    }

    fn start(self, pairs: Pairs) -> Node {
        self.host(pairs).start()
    }

    /// A connection that is still to authenticate.
    fn dial(self, node: &Node) -> Peer {
        let mut peer = node.connect();
        if self.tls {
            let connector = Connector::new(None, &Policy::new("TLSv1.3", &[]).unwrap());
            peer.push_layer(connector.unwrap().connect().unwrap());
        }
        peer
    }

    fn first_step(self, app_id: &str, secret: &str) -> ClientHandshake {
        let options = Options {
            aes: match self.handshake {
                Handshake::Aes(version, cipher) => Some(AesSuite { version, cipher }),
                _ => None,
            },
            sasl_client_encrypts: self.handshake == Handshake::SaslEncrypted,
            ..Options::default()
        };
        ClientHandshake::new(options, app_id, &Secret::from(secret)).unwrap()
    }

    fn log_in(self, node: &Node, app_id: &str, secret: &str) -> Result<Peer, String> {
        let mut peer = self.dial(node);
        if self.handshake != Handshake::None {
            shake_hands(&mut peer, self.first_step(app_id, secret))?;
        }
        Ok(peer)
    }
}

/// Returns the frames that were sent.
fn shake_hands(peer: &mut Peer, mut step: ClientHandshake) -> Result<Vec<Vec<u8>>, String> {
    let mut sent = Vec::new();
    loop {
        let request = framed(Frame::RpcRequest {
            request_id: 1,
            body: step.request(),
        });
        peer.write(&request);
        sent.push(request);
        match step
            .on_reply(&peer.receive_rpc()?)
            .map_err(|error| error.to_string())?
        {
            ClientStep::Continue(next) => step = *next,
            ClientStep::Done(layer) => {
                layer.into_iter().for_each(|layer| peer.push_layer(layer));
                return Ok(sent);
            }
        }
    }
}

/// Waits until refusals of this cause have reached `count`, and checks that they are the only ones.
#[track_caller]
fn assert_refused(node: &Node, cause: &str, count: usize) {
    until(|| node.metric("securityRefusals") >= count);
    let of_cause = node.metric(&format!("securityRefusals/{cause}"));
    assert_eq!((of_cause, node.metric("securityRefusals")), (count, count));
}

struct Keys(rcgen::CertifiedKey<rcgen::KeyPair>);

impl Keys {
    fn new() -> Self {
        Self(rcgen::generate_simple_self_signed(["node".to_owned()]).unwrap())
    }

    fn install(&self, dir: &Path) {
        fs::write(dir.join("key.pem"), self.0.signing_key.serialize_pem()).unwrap();
        fs::write(dir.join("chain.pem"), self.0.cert.pem()).unwrap();
    }
}
