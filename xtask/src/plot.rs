//! `cargo xtask plot`: draws docs/cpu.svg from the tables in docs/performance.md.

use std::fmt::Write;
use std::fs;

use anyhow::{Context, Result};
use xtask::repository;

/// Each bar's label, and the first row of the page with this cell.
#[rustfmt::skip]
const BARS: &[(&str, &str)] = &[
    ("Hard disk, 4 KiB: time", "4 KiB: stage, s"),
    ("Hard disk, 16 KiB: time", "16 KiB: stage, s"),
    ("Hard disk, 64 KiB: time", "64 KiB: stage, s"),
    ("Hard disk, real Spark: time", "Real Spark, 16 KiB: stage, s"),
    ("Hard disk, 5% of reducers: time", "5% of reducers: stage, s"),
    ("Hard disk, small page cache: time", "Small page cache: stage, s"),
    ("Fetch 1 KiB: CPU", "1 KiB, veth: CPU per block, µs"),
    ("Fetch 32 KiB: CPU", "32 KiB, veth: CPU per block, µs"),
    ("Fetch 1 MiB: CPU", "1 MiB, veth: CPU per block, µs"),
    ("Fetch 1 MiB: blocks/s", "1 MiB, veth: blocks/s"),
    ("Fetch 1 MiB, loopback: blocks/s", "1 MiB, loopback: blocks/s"),
    ("Fetch from 50,000 files: CPU", "50,000 files, veth: CPU per block, µs"),
    ("Fetch 1 MiB, AES-GCM: CPU", "AES-GCM, 1 MiB, veth: CPU per block, µs"),
    ("Fetch 1 MiB, TLS: CPU", "TLS, 1 MiB, veth: CPU per block, µs"),
    ("Merge 4 KiB pushes: CPU", "Pushes of 4 KiB, veth: CPU per block, µs"),
    ("Merge 64 KiB pushes: CPU", "Pushes of 64 KiB, veth: CPU per block, µs"),
    ("Remote, hard disk: time", "Worker, 192 x 16 KiB: stage, s"),
    ("Remote, 20,000 x 1 KiB: CPU", "20000 x 1 KiB, 200 connections"),
    ("Remote, 200 x 64 KiB: CPU", "200 x 64 KiB, 200 connections"),
];

const TITLE: &str = "Croupier beside Spark 4.3, or Celeborn 0.7 for remote shuffle";
const WIDTH: f64 = 720.0;
const LABEL_WIDTH: f64 = 260.0;
/// What the bars share, leaving room for the text after the longest.
const BARS_WIDTH: f64 = 280.0;
const TOP: usize = 40;
const ROW_HEIGHT: usize = 24;

#[derive(Debug, PartialEq)]
struct Outcome {
    /// How many times better Croupier is. Under 1 is a loss.
    gain: f64,
    misses_goal: bool,
}

pub fn run() -> Result<()> {
    let docs = repository().join("docs");
    let page = fs::read_to_string(docs.join("performance.md"))?;
    let bars = BARS.iter().map(|&(label, row)| {
        let outcome = outcome(&page, row).with_context(|| format!("no ratio for `{row}`"))?;
        Ok((label, outcome))
    });
    let chart = draw(&bars.collect::<Result<Vec<_>>>()?)?;
    Ok(fs::write(docs.join("cpu.svg"), chart)?)
}

fn outcome(page: &str, row: &str) -> Option<Outcome> {
    fn cells(line: &str) -> impl Iterator<Item = &str> {
        line.split('|').map(str::trim)
    }
    let line = (page.lines()).find(|line| cells(line).any(|cell| cell == row))?;
    let (times, direction) = cells(line).find_map(|cell| {
        let (times, direction) = cell.split_once("x ")?;
        let times: f64 = times.parse().ok()?;
        matches!(direction, "lower" | "higher").then_some((times, direction))
    })?;
    let is_better = (direction == "higher") == row.ends_with("/s");
    Some(Outcome {
        gain: if is_better { times } else { 1.0 / times },
        misses_goal: line.contains("**missed**"),
    })
}

/// The scale is logarithmic, so a loss goes as far to the left as an equal gain goes to the right.
fn draw(bars: &[(&str, Outcome)]) -> Result<String> {
    let logarithms = || bars.iter().map(|(_, outcome)| outcome.gain.log2());
    let (least, most) = (
        logarithms().fold(-0.5, f64::min),
        logarithms().fold(0.5, f64::max),
    );
    let x_of = |logarithm: f64| LABEL_WIDTH + (logarithm - least) / (most - least) * BARS_WIDTH;
    let (axis, bottom) = (x_of(0.0), TOP + bars.len() * ROW_HEIGHT);
    let height = bottom + 28;
    let mut svg = format!(
        r##"<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{height}" font-family="sans-serif" font-size="13" fill="#1f2328">
<title>{TITLE}</title>
<rect width="{WIDTH}" height="{height}" fill="#fff"/>
<text x="10" y="22" font-weight="bold">{TITLE}</text>
"##
    );
    for (index, (label, Outcome { gain, misses_goal })) in bars.iter().enumerate() {
        let (times, verdict, colour) = match (*gain < 1.0, misses_goal) {
            (true, _) => (1.0 / gain, "worse", "#cf222e"),
            (false, true) => (*gain, "better", "#bf8700"),
            (false, false) => (*gain, "better", "#1f6feb"),
        };
        let goal = if *misses_goal { ", goal missed" } else { "" };
        let (end, y) = (x_of(gain.log2()), TOP + index * ROW_HEIGHT);
        let (left, right, baseline) = (end.min(axis), end.max(axis), y + 14);
        writeln!(
            svg,
            r#"<text x="{}" y="{baseline}" text-anchor="end">{label}</text>
<rect x="{left:.0}" y="{y}" width="{:.0}" height="18" fill="{colour}"/>
<text x="{:.0}" y="{baseline}">{times:.2}x {verdict}{goal}</text>"#,
            LABEL_WIDTH - 8.0,
            right - left,
            right + 6.0,
        )?;
    }
    writeln!(
        svg,
        r##"<path d="M{axis:.0} {}V{bottom}" stroke="#1f2328"/>
<text x="10" y="{}" fill="#59636e">The line is the peer: losses lie to its left, and gains to its right. The scale is logarithmic.</text>
</svg>"##,
        TOP - 4,
        bottom + 18,
    )?;
    Ok(svg)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_loss_is_drawn_to_the_left_and_as_long_as_an_equal_gain() {
        let page = "| CPU, µs | 8.00 (7.00–9.00) | 4.00 | 2.00x lower | 3x lower | **missed** |
                    | blocks/s | 8.00 | 4.00 | 2.00x lower | | | 1.00 | 4.00x higher |";
        let bars = ["CPU, µs", "blocks/s"].map(|row| (row, outcome(page, row).unwrap()));
        let svg = draw(&bars).unwrap();
        for part in [
            r#"<rect x="400" y="40" width="140""#,
            ">2.00x better, goal missed<",
            r#"<rect x="260" y="64" width="140""#,
            ">2.00x worse<",
        ] {
            assert!(svg.contains(part), "no {part} in {svg}");
        }
        assert_eq!(outcome(page, "CPU"), None);
    }
}
