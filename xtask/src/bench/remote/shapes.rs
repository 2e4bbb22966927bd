//! Shuffles as jobs make them: merged pushes of small batches to thousands of partitions.

use anyhow::Result;
use croupier_bench::remote::{Batches, Traffic};

use super::push;
use super::rounds::Load;
use crate::bench::Bench;
use crate::bench::table::Goal;

pub const ROUND_BYTES: u64 = 512 << 20;

/// The number of partitions, and the size of a batch.
#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Shape {
    #[value(name = "200x64k")]
    Narrow,
    #[value(name = "2000x64k")]
    LargeBatches,
    #[value(name = "2000x4k")]
    SmallBatches,
    #[value(name = "20000x1k")]
    Wide,
}

impl Shape {
    /// As near to `bytes` as whole maps come.
    pub fn load(self, bytes: u64, connections: u16) -> Load {
        let (partitions, kib, times_cheaper) = match self {
            Self::Narrow => (200, 64, 3.0),
            Self::LargeBatches => (2000, 64, 5.0),
            Self::SmallBatches => (2000, 4, 5.0),
            Self::Wide => (20_000, 1, 8.0),
        };
        let maps = (bytes as f64 / f64::from(partitions * (kib << 10))).round();
        let plural = if connections == 1 { "" } else { "s" };
        Load::new(
            format!("{partitions} x {kib} KiB, {connections} connection{plural}"),
            Batches::new(maps as u32, partitions, 1, (kib << 10) as usize),
            Traffic::merged(connections.into()),
            Goal::TimesLower(times_cheaper),
        )
    }
}

#[derive(Clone, clap::Args)]
pub struct Choice {
    /// The partitions and batch sizes of the scenario `shapes`
    #[arg(
        long,
        value_delimiter = ',',
        default_value = "200x64k,2000x64k,2000x4k,20000x1k"
    )]
    shape: Vec<Shape>,
    /// Its numbers of connections
    #[arg(long, value_name = "N", value_delimiter = ',', default_value = "1,200", value_parser = clap::value_parser!(u16).range(1..))]
    connections: Vec<u16>,
}

pub fn run(bench: &Bench) -> Result<()> {
    let Choice { shape, connections } = &bench.shapes;
    let loads = |shape: &Shape| {
        let shape = *shape;
        (connections.iter()).map(move |&count| shape.load(ROUND_BYTES, count))
    };
    push::compare(bench, &Vec::from_iter(shape.iter().flat_map(loads)))
}
