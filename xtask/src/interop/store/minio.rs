//! MinIO, as a real S3 server on loopback.

use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::process::Command;
use std::{env, fs};

use anyhow::{Context, Result};
use futures_util::TryStreamExt;
use object_store::aws::{AmazonS3, AmazonS3Builder};
use object_store::{ObjectMeta, ObjectStore};
use tempfile::TempDir;
use xtask::process::Process;
use xtask::sandbox::Sandbox;
use xtask::settings::Settings;

use super::server::{Access, Entry, Server};

const BUCKET: &str = "shuffle";
const ACCESS_KEY: &str = "croupier";
const SECRET_KEY: &str = "protects-nothing";
const HOW_TO_INSTALL: &str = "this needs `minio` on the PATH: run \
    `micromamba create -p DIR -c conda-forge minio-server`, and add DIR/bin";

/// Killed, and its objects deleted, when dropped.
pub struct Minio {
    _process: Process,
    _directory: TempDir,
    pub address: SocketAddr,
}

impl Minio {
    /// With one empty bucket.
    pub fn start(sandbox: &Sandbox) -> Result<Self> {
        let directory = TempDir::with_prefix_in("minio-", sandbox.path())?;
        let data = directory.path().join("data");
        fs::create_dir_all(data.join(BUCKET))?;
        let address = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?.local_addr()?;
        let mut command = Command::new("minio");
        command
            .env_clear()
            .envs(env::var_os("PATH").map(|path| ("PATH", path)))
            .env("HOME", directory.path())
            // Or it would ask its makers for news, and open a second port.
            .envs([("MINIO_UPDATE", "off"), ("MINIO_BROWSER", "off")])
            .env("MINIO_ROOT_USER", ACCESS_KEY)
            .env("MINIO_ROOT_PASSWORD", SECRET_KEY)
            .args(["server", "--address", &address.to_string()])
            .arg(data);
        let mut process = (sandbox.spawn("minio", &mut command)).context(HOW_TO_INSTALL)?;
        process.wait_for_line("API: http")?;
        Ok(Self {
            _process: process,
            _directory: directory,
            address,
        })
    }

    /// Like [`Server::access`], at its own address or at a proxy's.
    pub fn access_at(address: SocketAddr) -> Access {
        Access {
            settings: Settings::new().with("croupier.store.url", format!("s3://{BUCKET}/spark")),
            environment: Settings::new()
                .with("AWS_ENDPOINT_URL", format!("http://{address}"))
                .with("AWS_ACCESS_KEY_ID", ACCESS_KEY)
                .with("AWS_SECRET_ACCESS_KEY", SECRET_KEY)
                .with("NO_PROXY", address.ip()),
        }
    }

    /// A client that has no code of Croupier's in it.
    pub fn client_at(address: SocketAddr) -> Result<AmazonS3> {
        let builder = AmazonS3Builder::new()
            .with_endpoint(format!("http://{address}"))
            .with_allow_http(true)
            .with_bucket_name(BUCKET)
            .with_access_key_id(ACCESS_KEY)
            .with_secret_access_key(SECRET_KEY)
            .with_unsigned_payload(true);
        Ok(builder.build()?)
    }
}

impl Server for Minio {
    fn access(&self) -> Access {
        Self::access_at(self.address)
    }

    fn list(&mut self) -> Result<Vec<Entry>> {
        let entry = |object: ObjectMeta| Entry {
            path: object.location.into(),
            bytes: object.size,
        };
        let entries = Self::client_at(self.address)?.list(None).map_ok(entry);
        Ok(croupier_bench::runtime()?.block_on(entries.try_collect())?)
    }
}
