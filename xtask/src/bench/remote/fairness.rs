//! A user with 2 connections beside one with 200, on a worker that is short of one thing.

use std::path::Path;
use std::process::Command;
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use croupier_bench::remote::{Batches, Executors, Traffic};
use croupier_celeborn::client::Shuffle;
use croupier_celeborn::protocol::{ShuffleKey, pb};
use xtask::process::run_tool;
use xtask::settings::Settings;

use super::cluster::Cluster;
use crate::bench::slow_fs::{IMAGE, LoopMount, SlowMount};
use crate::bench::table::{Figure, Goal};
use crate::bench::{Bench, Contender};

const CROWD: usize = 200;
const PAIR: usize = 2;
/// Between two pushes of the slow user.
const SLOW_PAUSE: Duration = Duration::from_millis(100);
const DISK_BYTES_A_SECOND: u32 = 100_000_000;
const LINK_RATE: &str = "1gbit";
/// Room for all that is pushed, beside a worker's reserve. The image is sparse.
const IMAGE_BYTES: u64 = 64 << 30;

#[derive(Clone)]
struct Case {
    name: &'static str,
    batches: Batches,
    push_bytes: usize,
    copies: usize,
    settings: Settings,
}

impl Case {
    /// With pushes of the size that Celeborn's client makes.
    fn new(name: &'static str) -> Self {
        Self {
            name,
            batches: Batches::new(1, 200, 1, 64 << 10),
            push_bytes: 64 << 10,
            copies: 1,
            settings: Settings::new(),
        }
    }
}

/// Tiny batches cost a worker far more than they cost the load, which shares its cores.
pub fn cpu(bench: &Bench) -> Result<()> {
    let one = Case {
        batches: Batches::new(1, 2048, 1, 128),
        push_bytes: 16 << 10,
        ..Case::new("CPU")
    };
    let two = Case {
        name: "CPU, two copies",
        copies: 2,
        ..one.clone()
    };
    compare(bench, &[one, two], |contender, case| {
        measure(bench, contender, case, None)
    })
}

pub fn disk(bench: &Bench) -> Result<()> {
    let small = Case {
        settings: Settings::new().with("croupier.memory.limit", "256m"),
        ..Case::new("Disk, 256 MiB of memory")
    };
    compare(bench, &[Case::new("Disk"), small], |contender, case| {
        let dir = |name| bench.sandbox.directory(name);
        let (source, fuse, slow) = (dir("fuse-source")?, dir("fuse")?, dir("slow")?);
        LoopMount::make_image(&dir("empty")?, &source.join(IMAGE), IMAGE_BYTES)?;
        let disk = SlowMount::new(&source, &fuse)?;
        // Writes wait for the device, as they do on any disk once the page cache is full of them.
        let _ext4 = LoopMount::new(&fuse.join(IMAGE), &slow, "sync,noinit_itable")?;
        disk.slow_down_writes(DISK_BYTES_A_SECOND);
        let figures = measure(bench, contender, case, Some(&slow))?;
        ensure!(disk.slowly_written() > 0, "the slow disk was not used");
        Ok(figures)
    })
}

pub fn network(bench: &Bench) -> Result<()> {
    let _link = SlowLoopback::new(bench)?;
    compare(bench, &[Case::new("Network")], |contender, case| {
        measure(bench, contender, case, None)
    })
}

/// A stock worker gets only the first case.
fn compare(
    bench: &Bench,
    cases: &[Case],
    measure: impl Fn(Contender, &Case) -> Result<Vec<Figure>>,
) -> Result<()> {
    let stock = bench.of_stock(|contender| measure(contender, &cases[0]))?;
    bench.beside(&stock, |contender| {
        let figures = cases.iter().map(|case| measure(contender, case));
        Ok(figures.collect::<Result<Vec<_>>>()?.concat())
    })
}

fn measure(
    bench: &Bench,
    contender: Contender,
    case: &Case,
    storage: Option<&Path>,
) -> Result<Vec<Figure>> {
    let cluster = Cluster::start_in(bench, contender, case.copies, &case.settings, storage)?;
    let place = |user: &str| {
        bench.runtime.block_on(async {
            let (key, partitions) = (ShuffleKey::new(user, 0)?, case.batches.partitions);
            anyhow::Ok(Shuffle::place(&cluster.driver, key, partitions, case.copies > 1).await?)
        })
    };
    // All push to the same worker.
    let locations = place("crowd")?.locations;
    let start = |user: &str, connections, pause| {
        let shuffle = Shuffle {
            locations: locations.clone(),
            ..place(user)?
        };
        let user = pb::UserIdentifier {
            tenant_id: "bench".to_owned(),
            name: user.to_owned(),
        };
        bench.runtime.block_on(shuffle.reserve_as(&user))?;
        let traffic = Traffic {
            connections,
            merged_bytes: Some(case.push_bytes),
            ..Traffic::PIPELINED
        };
        anyhow::Ok(Executors::start(&shuffle, &case.batches, traffic, pause)?)
    };

    // While the crowd's queue turns into held replies, fewer bytes are acknowledged than stored.
    let settle = || sleep(2 * bench.length);

    let crowd = start("crowd", CROWD, Duration::ZERO)?;
    sleep(bench.warm_up_of(contender).max(bench.length / 2));
    let [alone] = speeds(bench.length, [&crowd]);

    let slow = start("slow", 1, SLOW_PAUSE)?;
    settle();
    let beside_slow: f64 = speeds(bench.length, [&crowd, &slow]).iter().sum();
    slow.finish()?;

    let pair = start("pair", PAIR, Duration::ZERO)?;
    settle();
    let [of_crowd, of_pair] = speeds(bench.length, [&crowd, &pair]);
    pair.finish()?;
    crowd.finish()?;

    let total = of_crowd + of_pair;
    let figure = |name, value, goal| Figure::new(format!("{}: {name}", case.name), value, goal);
    let percent = |name, part: f64, least| figure(name, 100.0 * part, Goal::AtLeast(least));
    Ok(vec![
        figure("200 connections alone, MB/s", alone, Goal::None),
        percent(
            "total beside a slow user, % of alone",
            beside_slow / alone,
            90.0,
        ),
        percent(
            "total beside 2 connections, % of alone",
            total / alone,
            90.0,
        ),
        percent("share of the 2 connections, %", of_pair / total, 40.0),
    ])
}

/// In MB/s.
fn speeds<const N: usize>(length: Duration, users: [&Executors; N]) -> [f64; N] {
    let (began, before) = (Instant::now(), users.map(Executors::bytes));
    sleep(length);
    let (seconds, after) = (began.elapsed().as_secs_f64(), users.map(Executors::bytes));
    std::array::from_fn(|user| (after[user] - before[user]) as f64 / 1e6 / seconds)
}

/// The namespace's loopback, made like a link of Ethernet until this is dropped.
struct SlowLoopback;

impl SlowLoopback {
    fn new(bench: &Bench) -> Result<Self> {
        ensure!(
            bench.is_isolated,
            "the machine's own loopback must not be slowed"
        );
        let link = Self;
        run("ip link set lo mtu 1500")?;
        run(&format!(
            "tc qdisc add dev lo root tbf rate {LINK_RATE} burst 256k latency 20ms"
        ))?;
        Ok(link)
    }
}

impl Drop for SlowLoopback {
    fn drop(&mut self) {
        if let Err(error) = run("ip link set lo mtu 65536 && tc qdisc del dev lo root") {
            eprintln!("warning: {error}");
        }
    }
}

fn run(script: &str) -> Result<()> {
    let script = format!("PATH=$PATH:/usr/sbin:/sbin; {script}");
    run_tool(Command::new("sh").args(["-c", &script])).map(drop)
}
