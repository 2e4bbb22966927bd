//! Figures beside their goals, as Markdown.

use std::time::Duration;

/// One measured number, or the median of several.
#[derive(Clone)]
pub struct Figure {
    name: String,
    value: f64,
    /// The lowest and the highest, if there were several runs.
    spread: Option<(f64, f64)>,
    goal: Goal,
}

/// What Croupier's figure should be.
#[derive(Clone, Copy)]
pub enum Goal {
    /// The figure is only reported.
    None,
    /// The peer's, divided by at least this.
    TimesLower(f64),
    /// The peer's, multiplied by at most this.
    AtMostTimes(f64),
    /// Above the peer's.
    Higher,
    /// The peer's, multiplied by at least this.
    TimesHigher(f64),
    /// The floor's, multiplied by at most this.
    NearFloor(f64),
    /// Either [`Self::TimesLower`] or [`Self::NearFloor`].
    LowerOrNearFloor(f64, f64),
    Under(f64),
    AtMost(f64),
    AtLeast(f64),
}

impl Figure {
    /// `name` includes the unit.
    pub fn new(name: impl Into<String>, value: f64, goal: Goal) -> Self {
        Self {
            name: name.into(),
            value,
            spread: None,
            goal,
        }
    }

    /// The goal and whether it is met, as two cells. They are empty if that takes a missing peer.
    fn verdict(&self, peer: Option<f64>, floor: Option<f64>) -> String {
        let ours = self.value;
        let is_near = |times| floor.is_some_and(|floor| ours <= floor * times);
        let (goal, is_met) = match (self.goal, peer) {
            (Goal::Under(limit), _) => (format!("under {limit}"), ours < limit),
            (Goal::AtMost(limit), _) => (format!("at most {limit}"), ours <= limit),
            (Goal::AtLeast(limit), _) => (format!("at least {limit}"), ours >= limit),
            (Goal::NearFloor(times), _) => {
                (format!("within {times}x of the floor"), is_near(times))
            }
            (Goal::None, _) | (_, None) => return " |".to_owned(),
            (Goal::TimesLower(1.0), Some(peer)) => ("lower".to_owned(), ours < peer),
            (Goal::TimesLower(times), Some(peer)) => {
                (format!("{times}x lower"), peer >= ours * times)
            }
            (Goal::LowerOrNearFloor(lower, near), Some(peer)) => (
                format!("{lower}x lower, or within {near}x of the floor"),
                peer >= ours * lower || is_near(near),
            ),
            (Goal::AtMostTimes(1.0), Some(peer)) => ("no higher".to_owned(), ours <= peer),
            (Goal::TimesHigher(1.0), Some(peer)) => ("no lower".to_owned(), ours >= peer),
            (Goal::AtMostTimes(times), Some(peer)) => {
                (format!("at most {times}x"), ours <= peer * times)
            }
            (Goal::Higher, Some(peer)) => ("higher".to_owned(), ours > peer),
            (Goal::TimesHigher(times), Some(peer)) => {
                (format!("{times}x higher"), ours >= peer * times)
            }
        };
        format!("{goal} | {}", if is_met { "met" } else { "**missed**" })
    }

    fn among<'a>(&self, figures: &'a [Self]) -> Option<&'a Self> {
        figures.iter().find(|figure| figure.name == self.name)
    }

    fn cell(&self) -> String {
        let value = number(self.value);
        match self.spread {
            Some((low, high)) => format!("{value} ({}–{})", number(low), number(high)),
            None => value,
        }
    }

    fn row(&self, peer: Side, reference: Side) -> String {
        let ours = self.value;
        let others = [peer, reference].map(|(_, figures)| self.among(figures));
        let [theirs, other] = others.map(|figure| figure.map(|figure| figure.value));
        let [their_cell, other_cell] =
            others.map(|figure| figure.map(Self::cell).unwrap_or_default());
        let mut cells = vec![self.name.clone(), self.cell()];
        if !peer.1.is_empty() {
            cells.insert(1, their_cell);
            cells.push(ratio(ours, theirs));
        }
        cells.push(self.verdict(theirs, other));
        if !reference.1.is_empty() {
            cells.extend([other_cell, ratio(ours, other)]);
        }
        format!("| {} |", cells.join(" | "))
    }
}

/// The median and the spread of each figure of the first run, over all `runs`.
pub fn medians(runs: &[Vec<Figure>]) -> Vec<Figure> {
    let median = |first: &Figure| {
        let same = runs.iter().filter_map(|run| first.among(run));
        let mut values = Vec::from_iter(same.map(|figure| figure.value));
        values.sort_by(f64::total_cmp);
        let last = values.len() - 1;
        Figure {
            value: f64::midpoint(values[last / 2], values[last.div_ceil(2)]),
            spread: (last > 0).then_some((values[0], values[last])),
            ..first.clone()
        }
    };
    runs.first().into_iter().flatten().map(median).collect()
}

/// A column's name and its figures, of which a side that was not run has none.
pub type Side<'a> = (&'a str, &'a [Figure]);

pub const NO_SIDE: Side = ("", &[]);

pub fn print(peer_name: &str, peer: &[Figure], croupier: &[Figure]) {
    print_sides((peer_name, peer), ("Croupier", croupier), NO_SIDE);
}

/// The ratios are those of `ours`, and its goals are judged against `peer`.
pub fn print_sides(peer: Side, ours: Side, reference: Side) {
    if ours.1.is_empty() {
        if !peer.1.is_empty() {
            let plain = |figure: &Figure| Figure {
                goal: Goal::None,
                ..figure.clone()
            };
            let figures: Vec<_> = peer.1.iter().map(plain).collect();
            print_sides(NO_SIDE, (peer.0, &figures), reference);
        }
        return;
    }
    let (mut names, mut rules) = match peer.1 {
        [] => (format!("{} | Goal | |", ours.0), "--:|---|---|".to_owned()),
        _ => (
            format!("{} | {} | Ratio | Goal | |", peer.0, ours.0),
            "--:|--:|--:|---|---|".to_owned(),
        ),
    };
    if !reference.1.is_empty() {
        names += &format!(" {} | {} against it |", reference.0, ours.0);
        rules += "--:|--:|";
    }
    println!("| Measure | {names}\n|---|{rules}");
    for figure in ours.1 {
        println!("{}", figure.row(peer, reference));
    }
    println!();
}

fn ratio(ours: f64, theirs: Option<f64>) -> String {
    match theirs.filter(|theirs| ours.min(*theirs) > 0.0) {
        None => String::new(),
        Some(theirs) if theirs >= ours => format!("{}x lower", number(theirs / ours)),
        Some(theirs) => format!("{}x higher", number(ours / theirs)),
    }
}

/// A percentile of at least one time.
pub fn millis_at(times: &mut [Duration], percent: usize) -> f64 {
    times.sort_unstable();
    times[(times.len() * percent).div_ceil(100) - 1].as_secs_f64() * 1e3
}

fn number(value: f64) -> String {
    let decimals = match value {
        ..10.0 => 2,
        10.0..1000.0 => 1,
        _ => 0,
    };
    format!("{value:.decimals$}")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_row_judges_its_goal() {
        let row = |goal, peer| {
            let peer = [Figure::new("CPU", peer, Goal::None)];
            Figure::new("CPU", 4.0, goal).row(("Peer", &peer), NO_SIDE)
        };
        assert_eq!(
            row(Goal::TimesLower(2.5), 10.0),
            "| CPU | 10.0 | 4.00 | 2.50x lower | 2.5x lower | met |"
        );
        for goal in [
            Goal::TimesLower(2.5),
            Goal::AtMostTimes(0.4),
            Goal::Higher,
            Goal::TimesHigher(0.5),
            Goal::Under(4.0),
            Goal::AtMost(3.9),
            Goal::AtLeast(4.1),
        ] {
            assert!(row(goal, 9.9).ends_with("| **missed** |"));
        }
    }

    #[test]
    fn the_floor_can_meet_a_goal_that_the_peer_does_not() {
        let is_met = |goal, peer, floor| {
            let verdict = Figure::new("CPU", 4.0, goal).verdict(Some(peer), Some(floor));
            verdict.ends_with("| met")
        };
        assert!(is_met(Goal::NearFloor(1.15), 1.0, 3.5));
        assert!(!is_met(Goal::NearFloor(1.15), 99.0, 3.4));
        let either = Goal::LowerOrNearFloor(2.0, 1.15);
        assert!(is_met(either, 8.0, 1.0) && is_met(either, 1.0, 3.5));
        assert!(!is_met(either, 7.9, 3.4));
    }

    #[test]
    fn several_runs_give_their_median_and_spread() {
        let cell = |values: &[f64]| {
            let run = |&value| vec![Figure::new("CPU", value, Goal::None)];
            medians(&Vec::from_iter(values.iter().map(run)))[0].cell()
        };
        assert_eq!(cell(&[3.0]), "3.00");
        assert_eq!(cell(&[9.0, 1.0, 2.0]), "2.00 (1.00–9.00)");
        assert_eq!(cell(&[9.0, 1.0, 2.0, 3.0]), "2.50 (1.00–9.00)");
    }

    #[test]
    fn without_a_peer_only_absolute_goals_are_judged() {
        let floor = [Figure::new("CPU", 2.0, Goal::None)];
        let row = |goal| Figure::new("CPU", 4.0, goal).row(NO_SIDE, ("Floor", &floor));
        assert_eq!(
            row(Goal::AtMost(5.0)),
            "| CPU | 4.00 | at most 5 | met | 2.00 | 2.00x higher |"
        );
        assert_eq!(
            row(Goal::TimesLower(2.0)),
            "| CPU | 4.00 |  | | 2.00 | 2.00x higher |"
        );
    }
}
