//! The time of real Spark's queries: on Croupier, on stock Celeborn and on Spark's own shuffle.

use std::time::Instant;

use anyhow::{Result, ensure};
use xtask::peer::Peer;
use xtask::settings::Settings;
use xtask::tpch::Tpch;

use super::cluster::Cluster;
use crate::bench::table::{Figure, Goal};
use crate::bench::{Bench, Contender};
use crate::interop::celeborn::job::{CHECK_INTEGRITY, Client};
use crate::interop::operations::queries::{PARTITIONS, Queries, spark_settings};
use crate::interop::spark::application::{Spark, count_files};

pub const PEERS: &[Peer] = &[Peer::SPARK_3_5, Peer::DUCKDB];

/// Each shuffles the largest table whole, or nearly so.
const QUERIES: [u32; 4] = [5, 9, 18, 21];
const WARM_UP_SCALE: f64 = 0.1;

pub fn run(bench: &Bench) -> Result<()> {
    let client = match &bench.stock {
        Some(stock) => Client::V0_7(stock.client_jar.clone()),
        None => Client::V0_5,
    };
    let remote = |contender: Contender| {
        let cluster = Cluster::start(bench, contender, 1, &Settings::new())?;
        // That check is off by default.
        let settings =
            (client.documented_settings(&[cluster.address])?).with(CHECK_INTEGRITY, false);
        measure(bench, &settings, Some(&cluster))
    };
    let stock = bench.of_stock(remote)?;
    let own = match bench.alone {
        None => measure(bench, &Settings::new(), None)?,
        Some(_) => Vec::new(),
    };
    bench.beside_both(&stock, ("Spark's own", &own), remote)
}

fn measure(bench: &Bench, settings: &Settings, cluster: Option<&Cluster>) -> Result<Vec<Figure>> {
    let sandbox = &bench.sandbox;
    let data = Tpch::at_scale(bench.tpch_scale)?;
    let warm_up_data = Tpch::at_scale(bench.tpch_scale.min(WARM_UP_SCALE))?;
    let mut spark = Spark::install(sandbox, Peer::SPARK_3_5)?;
    spark.jvm_flags.clear();
    let settings = spark_settings()
        .with("spark.driver.memory", "4g")
        .and(settings);
    let mut queries = Queries::new(sandbox, spark.launch("local[*]", &settings)?, warm_up_data)?;
    for query in QUERIES {
        queries.run(query, PARTITIONS)?;
    }
    queries.open(data)?;

    let figure = |name: &str, value| Figure::new(name, value, Goal::None);
    let (mut figures, mut bytes) = (Vec::new(), 0);
    let (began, cpu_before) = (Instant::now(), cluster.map(Cluster::cpu).transpose()?);
    for query in QUERIES {
        let start = Instant::now();
        bytes += queries.run(query, PARTITIONS)?.number("bytesWritten")?;
        figures.push(figure(
            &format!("Query {query}, s"),
            start.elapsed().as_secs_f64(),
        ));
    }
    figures.push(figure("All queries, s", began.elapsed().as_secs_f64()));
    figures.push(figure("Shuffled, MiB", (bytes >> 20) as f64));
    if let Some((cluster, before)) = cluster.zip(cpu_before) {
        figures.push(figure(
            "Worker's CPU, s",
            (cluster.cpu()? - before).as_secs_f64(),
        ));
        let own = count_files(sandbox, "shuffle_");
        ensure!(own == 0, "Spark wrote {own} shuffle files of its own");
    }
    queries.application.driver.finish()?;
    Ok(figures)
}
