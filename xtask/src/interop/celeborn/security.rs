//! The settings of a cluster with authentication, for its servers and for Spark.

use std::fs;

use anyhow::Result;
use xtask::sandbox::Sandbox;
use xtask::settings::Settings;

use crate::interop::spark::modes::{KeyStore, STORE_PASSWORD};

/// By default nothing is checked or encrypted.
#[derive(Default)]
pub struct Security {
    pub servers: Settings,
    pub spark: Settings,
}

impl Security {
    pub fn authenticated(sandbox: &Sandbox) -> Result<Self> {
        let secret = sandbox.path().join("cluster-secret");
        fs::write(&secret, "known to the servers")?;
        Ok(Self {
            servers: Settings::new()
                .with("celeborn.auth.enabled", true)
                .with("croupier.cluster.secretFile", secret.display())
                .with("celeborn.internal.port.enabled", true),
            spark: Settings::new().with("spark.celeborn.auth.enabled", true),
        })
    }

    /// With authentication, and TLS on every port.
    pub fn encrypted(sandbox: &Sandbox) -> Result<Self> {
        let Self { servers, mut spark } = Self::authenticated(sandbox)?;
        let store = KeyStore::pkcs12(sandbox, "identity")?.path;
        let servers = servers
            .with("celeborn.ssl.enabled", true)
            .with("celeborn.ssl.keyStore", store.display())
            .with("celeborn.ssl.keyStorePassword", STORE_PASSWORD)
            .with("celeborn.ssl.trustStore", store.display())
            .with("celeborn.ssl.trustStorePassword", STORE_PASSWORD);
        for module in ["rpc_service", "data"] {
            let key = |name| format!("spark.celeborn.ssl.{module}.{name}");
            spark = spark
                .with(&key("enabled"), true)
                .with(&key("trustStore"), store.display())
                .with(&key("trustStorePassword"), STORE_PASSWORD);
        }
        Ok(Self { servers, spark })
    }
}
