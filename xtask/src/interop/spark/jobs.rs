//! Whole jobs whose executor is killed between map and reduce, and replaced on another host.

use anyhow::{Result, ensure};
use xtask::peer::Peer;
use xtask::process::Signal;
use xtask::settings::Settings;

use super::application::{Spark, count_files};
use super::modes::{self, CTR, GCM, KeyStore};
use super::wiretap::Wiretap;
use super::{BYTES_SERVED, await_no_executors};
use crate::interop::case::Context;

/// Rows per map.
const SMALL: u32 = 100;
const LARGE: u32 = 2000;

/// Chunks out of order, fetch to disk, batches, cached blocks and removal, in one application.
pub fn plain(context: &Context, peer: Peer) -> Result<()> {
    let sandbox = &context.sandbox;
    let spark = Spark::install(sandbox, peer)?;
    let settings = Settings::new()
        .with("croupier.disk.grouping", "directory")
        .with("croupier.cleanup.interval", "1s");
    let mut serve = context.serve()?.with_settings(&settings);
    serve.local_dirs.clone_from(&spark.local_dirs);
    let croupier = serve.start(sandbox)?;
    let wiretap = Wiretap::start(croupier.address())?;
    let settings = fetch_limit()
        .with("spark.shuffle.service.fetch.rdd.enabled", true)
        .with("spark.shuffle.service.removeShuffle", true);
    let mut application = spark.submit_locally(wiretap.port(), &settings)?;

    let small = application.shuffle("small", SMALL, Settings::new())?;
    let large = application.shuffle("large", LARGE, Settings::new())?;
    let sql = application.produce("sql", "sql", Settings::new())?;
    let cache = application.produce("cache", "cache", Settings::new())?;
    let mut worker = spark.move_executor(&mut application)?;

    // Two disks race for the chunks of each stream, and a run can end in order by chance.
    sandbox.wait_until("a chunk to overtake another", || {
        application.fetch(&small, &croupier, false)?;
        Ok(wiretap.overtaken() > 0)
    })?;
    application.fetch(&large, &croupier, true)?;

    application.fetch(&sql, &croupier, false)?;
    let blocks = croupier.metric("blockTransferRate")?;
    let messages = croupier.metric("blockTransferMessageRate")?;
    ensure!(
        blocks > messages,
        "no batch: {blocks} blocks in {messages} messages"
    );

    let before = croupier.metric(BYTES_SERVED)?;
    application.consume(&cache, &croupier, &[], "inputBytes")?;
    ensure!(
        croupier.metric(BYTES_SERVED)? > before,
        "no cached block was served"
    );

    let remaining = || [".data", ".index", "rdd_"].map(|part| count_files(sandbox, part));
    ensure!(remaining() == [18, 18, 6], "found {:?}", remaining());
    // The dead one is forgotten once its files are gone.
    ensure!(croupier.metric("registeredExecutorsSize")? == 2);
    for workload in [small, large, sql, cache] {
        application.discard(workload)?;
    }
    sandbox.wait_until("the files to be removed", || Ok(remaining() == [0; 3]))?;

    // The Workers delete the directories, which is all that tells Croupier of the end.
    application.driver.finish()?;
    worker.signal(Signal::TERM)?;
    await_no_executors(sandbox, &croupier)
}

pub fn old_protocol(context: &Context, peer: Peer) -> Result<()> {
    shuffles(
        context,
        peer,
        &Settings::new().with("spark.shuffle.useOldFetchProtocol", true),
    )
}

pub fn sasl(context: &Context, peer: Peer) -> Result<()> {
    shuffles(context, peer, &modes::encrypted_sasl())
}

/// Spark's defaults with the older release, and what it now recommends with the newer.
pub fn aes(context: &Context, peer: Peer) -> Result<()> {
    let (version, cipher) = if peer == Peer::SPARK_3_5 {
        (1, CTR)
    } else {
        (2, GCM)
    };
    shuffles(context, peer, &modes::aes(version, cipher))
}

pub fn tls(context: &Context, peer: Peer) -> Result<()> {
    let identity = KeyStore::pkcs12(&context.sandbox, "identity")?;
    shuffles(context, peer, &identity.tls().and(&modes::sasl()))
}

/// One shuffle into memory and one to disk, with `shared` given to both Spark and Croupier.
fn shuffles(context: &Context, peer: Peer, shared: &Settings) -> Result<()> {
    let spark = Spark::install(&context.sandbox, peer)?;
    let croupier = context
        .serve()?
        .with_settings(shared)
        .start(&context.sandbox)?;
    let port = croupier.address().port();
    let mut application = spark.submit_locally(port, &fetch_limit().and(shared))?;
    let small = application.shuffle("small", SMALL, Settings::new())?;
    let large = application.shuffle("large", LARGE, Settings::new())?;
    let _worker = spark.move_executor(&mut application)?;
    application.fetch(&small, &croupier, false)?;
    application.fetch(&large, &croupier, true)?;
    application.driver.finish()
}

/// A request in the small shuffle is under this limit, and a block of the large one over it.
fn fetch_limit() -> Settings {
    Settings::new().with("spark.network.maxRemoteBlockSizeFetchToMem", "400k")
}
