//! The scenarios of remote shuffle.

pub mod beyond_cache;
mod cluster;
pub mod failover;
pub mod fairness;
pub mod flink;
mod floor;
mod group;
pub mod hard_disk;
pub mod masters;
pub mod push;
pub mod queries;
pub mod ranges;
mod rounds;
pub mod shapes;
pub mod slots;
pub mod slow_writes;
pub mod store;
pub mod wide;

use std::time::Duration;

use anyhow::{Context, Result};
use xtask::stock::Stock;

use super::table::{self, Figure, Side};
use super::{Bench, Contender};

impl Bench {
    fn require_stock(&self) -> Result<&Stock> {
        (self.stock.as_ref()).context("stock Celeborn is missing: give --celeborn-home, or --alone")
    }

    /// Stock Celeborn's figures, unless Croupier is measured alone.
    fn of_stock(
        &self,
        measure: impl FnOnce(Contender) -> Result<Vec<Figure>>,
    ) -> Result<Vec<Figure>> {
        if self.includes(Contender::Peer) {
            measure(Contender::Peer)
        } else {
            Ok(Vec::new())
        }
    }

    /// Measures Croupier, and prints its figures beside those of stock Celeborn.
    fn beside(
        &self,
        stock: &[Figure],
        measure: impl FnOnce(Contender) -> Result<Vec<Figure>>,
    ) -> Result<()> {
        self.beside_both(stock, table::NO_SIDE, measure)
    }

    /// Like [`Self::beside`], with a third column.
    fn beside_both(
        &self,
        stock: &[Figure],
        reference: Side,
        measure: impl FnOnce(Contender) -> Result<Vec<Figure>>,
    ) -> Result<()> {
        let is_included = self.includes(Contender::Croupier);
        let ours = is_included
            .then(|| measure(Contender::Croupier))
            .transpose();
        let figures = ours.as_ref().ok().and_then(Option::as_deref);
        let side = ("Croupier", figures.unwrap_or_default());
        table::print_sides(("Celeborn", stock), side, reference);
        ours.map(drop)
    }

    /// How long to load a new process before measuring it. Croupier gets a single round.
    fn warm_up_of(&self, contender: Contender) -> Duration {
        if contender == Contender::Peer {
            self.warm_up
        } else {
            Duration::ZERO
        }
    }
}
