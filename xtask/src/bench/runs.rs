//! Measurements that alternate between the contenders, so that all meet the same machine.

use anyhow::{Context, Result, ensure};

use super::table::{self, Figure};
use super::{Bench, Contender};

/// Whatever each contender keeps from one run to the next.
pub struct Sides<T>(Vec<(Contender, T)>);

/// Each contender's medians.
#[derive(Default)]
pub struct Comparison(Vec<(Contender, Figure)>);

impl Bench {
    /// Starts those of `contenders` that are to be measured.
    pub fn start_sides<T>(
        &self,
        contenders: &[Contender],
        mut start: impl FnMut(Contender) -> Result<T>,
    ) -> Result<Sides<T>> {
        let included = contenders.iter().filter(|&&side| self.includes(side));
        let sides = included.map(|&side| Ok((side, start(side).context(side.name())?)));
        Ok(Sides(sides.collect::<Result<_>>()?))
    }

    /// Measures every side once in each run, whose number `measure` is given.
    pub fn alternate<T>(
        &self,
        sides: &mut Sides<T>,
        measure: impl FnMut(&mut T, u32) -> Result<Vec<Figure>>,
    ) -> Result<Comparison> {
        sides.in_turn(self.runs, measure)
    }

    /// The loads that `--load` names, or else all.
    pub fn chosen<T>(&self, loads: impl IntoIterator<Item = (&'static str, T)>) -> Result<Vec<T>> {
        let (keys, loads): (Vec<_>, Vec<_>) = loads.into_iter().unzip();
        let is_named = |key: &&str| self.loads.iter().any(|name| name == key);
        let takes_all = self.loads.is_empty();
        ensure!(
            takes_all || keys.iter().any(is_named),
            "--load names none of {}",
            keys.join(", ")
        );
        let chosen = (keys.iter().zip(loads)).filter(|(key, _)| takes_all || is_named(key));
        Ok(chosen.map(|(_, load)| load).collect())
    }
}

impl<T> Sides<T> {
    pub fn iter_mut(&mut self) -> impl Iterator<Item = &mut T> {
        self.0.iter_mut().map(|(_, state)| state)
    }

    /// For a figure that covers all the runs, such as a peak.
    pub fn once(&mut self, measure: impl Fn(&mut T) -> Result<Vec<Figure>>) -> Result<Comparison> {
        self.in_turn(1, |state, _| measure(state))
    }

    fn in_turn(
        &mut self,
        runs: u32,
        mut measure: impl FnMut(&mut T, u32) -> Result<Vec<Figure>>,
    ) -> Result<Comparison> {
        let mut figures = vec![Vec::new(); self.0.len()];
        for run in 0..runs {
            for ((side, state), figures) in self.0.iter_mut().zip(&mut figures) {
                figures.push(measure(state, run).context(side.name())?);
            }
        }
        let medians = self.0.iter().zip(figures).flat_map(|((side, _), runs)| {
            let medians = table::medians(&runs).into_iter();
            medians.map(|figure| (*side, figure))
        });
        Ok(Comparison(medians.collect()))
    }
}

impl Comparison {
    pub fn extend(&mut self, other: Self) {
        self.0.extend(other.0);
    }

    fn of(&self, contender: Contender) -> Vec<Figure> {
        let own = self.0.iter().filter(|(side, _)| *side == contender);
        own.map(|(_, figure)| figure.clone()).collect()
    }

    pub fn print(&self, peer_name: &str) {
        let (peer, floor) = (self.of(Contender::Peer), self.of(Contender::Floor));
        let print = |ours: &[Figure]| {
            table::print_sides((peer_name, &peer), ("Croupier", ours), ("Floor", &floor));
        };
        print(&self.of(Contender::Croupier));
        let unprivileged = self.of(Contender::Unprivileged);
        if !unprivileged.is_empty() {
            println!("With Croupier as an unprivileged user who does not own the files:\n");
            print(&unprivileged);
        }
    }
}
