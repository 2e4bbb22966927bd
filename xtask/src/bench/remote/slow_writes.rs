//! A pusher to a healthy disk while a crowd pushes to a slow one.

use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use croupier_bench::remote::{Batches, Stage, Traffic};
use croupier_celeborn::client::{Connection, Shuffle};
use croupier_celeborn::protocol::ShuffleKey;
use xtask::remote::Launch;

use crate::bench::Bench;
use crate::bench::slow_fs::{IMAGE, LoopMount, SlowMount};
use crate::bench::table::{self, Figure, Goal};

const PARTITIONS: u32 = 200;
const CROWD: Traffic = Traffic {
    connections: 50,
    ..Traffic::PIPELINED
};
/// Long enough for the crowd to use up the slow disk's memory.
const HEAD_START: Duration = Duration::from_secs(3);
/// Well above a worker's default reserve. The image is sparse.
const IMAGE_BYTES: u64 = 16 << 30;

/// Croupier is held against itself, so there is no peer.
pub fn run(bench: &Bench) -> Result<()> {
    let dir = |name| bench.sandbox.directory(name);
    let (source, fuse) = (dir("fuse-source")?, dir("fuse")?);
    let (slow, healthy) = (dir("slow")?, dir("healthy")?);
    LoopMount::make_image(&dir("empty")?, &source.join(IMAGE), IMAGE_BYTES)?;
    let disk = SlowMount::new(&source, &fuse)?;
    // Writes wait for the device, as they do on any disk once the page cache is full of them.
    let _ext4 = LoopMount::new(&fuse.join(IMAGE), &slow, "sync,noinit_itable")?;
    let worker = Launch::worker(&bench.binary, &bench.sandbox, "worker", &[])?
        .with_directories(&[&healthy, &slow])
        .with_settings(&bench.croupier_settings)
        .start(&bench.sandbox)?;

    let figures = bench.runtime.block_on(async {
        let master = Connection::open("127.0.0.1", worker.address("master")?.port()).await?;
        let batches = Batches::new(256, PARTITIONS, 1, 8 << 10);
        let rate = async |application| {
            let stage = reserve_in(&master, application, &batches, &healthy).await?;
            let start = Instant::now();
            stage.push(Traffic::TRICKLE).await?;
            let rate = megabytes_a_second(batches.bytes(), start);
            stage.commit().await?;
            stage.read_all(stage.primaries(), Traffic::TRICKLE).await?;
            anyhow::Ok(rate)
        };
        rate("warm-up").await?;
        let alone = rate("alone").await?;

        let endless = Batches::new(1000, PARTITIONS, 1, 64 << 10);
        let crowd = reserve_in(&master, "crowd", &endless, &slow).await?;
        disk.slow_down();
        let start = Instant::now();
        let beside = async {
            tokio::time::sleep(HEAD_START).await;
            ensure!(
                worker.metric("PausedConnectionCount")? > 0,
                "nobody waits for the slow disk"
            );
            rate("beside").await
        };
        let beside = tokio::select! {
            rate = beside => rate?,
            ended = crowd.push(CROWD) => bail!("the crowd ended first: {:?}", ended.err()),
        };
        let slow_rate = megabytes_a_second(disk.slowly_written(), start);
        Ok([
            Figure::new("The slow disk, MB/s", slow_rate, Goal::None),
            Figure::new("The pusher alone, MB/s", alone, Goal::None),
            Figure::new("Beside the crowd, MB/s", beside, Goal::None),
            Figure::new("It keeps, %", beside * 100.0 / alone, Goal::AtLeast(90.0)),
        ])
    });
    disk.speed_up();
    table::print_sides(table::NO_SIDE, ("Croupier", &figures?), table::NO_SIDE);
    Ok(())
}

/// A shuffle whose files all lie in `directory`, whatever the master chose.
async fn reserve_in(
    master: &Connection,
    application: &str,
    batches: &Batches,
    directory: &Path,
) -> Result<Stage> {
    let key = ShuffleKey::new(application, 0)?;
    let mut shuffle = Shuffle::place(master, key, PARTITIONS, false).await?;
    for location in &mut shuffle.locations {
        location.place.mount_point = directory.to_string_lossy().into();
    }
    Ok(Stage::reserve_placed(shuffle, batches).await?)
}

fn megabytes_a_second(bytes: u64, since: Instant) -> f64 {
    bytes as f64 / 1e6 / since.elapsed().as_secs_f64()
}
