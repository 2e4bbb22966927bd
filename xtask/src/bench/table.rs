//! Figures beside their goals, as Markdown.

use std::time::Duration;

/// One measured number.
#[derive(Clone)]
pub struct Figure {
    name: String,
    value: f64,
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
            goal,
        }
    }

    /// The goal and whether it is met, as two cells. They are empty if that takes a missing peer.
    fn verdict(&self, peer: Option<f64>) -> String {
        let ours = self.value;
        let (goal, is_met) = match (self.goal, peer) {
            (Goal::Under(limit), _) => (format!("under {limit}"), ours < limit),
            (Goal::AtMost(limit), _) => (format!("at most {limit}"), ours <= limit),
            (Goal::AtLeast(limit), _) => (format!("at least {limit}"), ours >= limit),
            (Goal::None, _) | (_, None) => return " |".to_owned(),
            (Goal::TimesLower(1.0), Some(peer)) => ("lower".to_owned(), ours < peer),
            (Goal::TimesLower(times), Some(peer)) => {
                (format!("{times}x lower"), peer >= ours * times)
            }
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

    fn among(&self, figures: &[Self]) -> Option<f64> {
        let same = figures.iter().find(|figure| figure.name == self.name);
        same.map(|figure| figure.value)
    }

    fn row(&self, peer: Side, reference: Side) -> String {
        let ours = self.value;
        let [theirs, other] = [peer, reference].map(|(_, figures)| self.among(figures));
        let mut cells = vec![self.name.clone(), number(ours)];
        if !peer.1.is_empty() {
            cells.insert(1, theirs.map(number).unwrap_or_default());
            cells.push(ratio(ours, theirs));
        }
        cells.push(self.verdict(theirs));
        if !reference.1.is_empty() {
            cells.extend([other.map(number).unwrap_or_default(), ratio(ours, other)]);
        }
        format!("| {} |", cells.join(" | "))
    }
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
            let plain = |figure: &Figure| Figure::new(&figure.name, figure.value, Goal::None);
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
