//! Sizes, times and lists, written as Celeborn writes them.

use std::fmt::Display;

use time::OffsetDateTime;

/// A message names this many things, and counts the rest.
const MAX_LISTED: usize = 100;

/// In the largest unit of which there are at least two.
pub fn bytes(count: i64) -> String {
    let power = (count / 2).checked_ilog(1024).unwrap_or(0);
    let unit = ["B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"][power as usize];
    format!("{:.1} {unit}", count as f64 / 1024_f64.powi(power as i32))
}

pub fn nanos(count: i64) -> String {
    match count {
        ..1_000_000 => format!("{count} ns"),
        1_000_000..1_000_000_000 => format!("{:.1} ms", count as f64 / 1e6),
        _ => format!("{:.1} s", count as f64 / 1e9),
    }
}

/// Of milliseconds since 1970, in UTC.
pub fn date(millis: i64) -> String {
    let at = OffsetDateTime::from_unix_timestamp_nanos(i128::from(millis) * 1_000_000);
    let at = at.unwrap_or(OffsetDateTime::UNIX_EPOCH);
    let (hour, minute, second, milli) = at.to_hms_milli();
    format!(
        "{}T{hour:02}:{minute:02}:{second:02}.{milli:03}+0000",
        at.date()
    )
}

pub fn list(items: impl IntoIterator<Item = impl Display>) -> String {
    let mut items = items.into_iter();
    let named = Vec::from_iter(items.by_ref().take(MAX_LISTED).map(|item| item.to_string()));
    match items.count() {
        0 => named.join(", "),
        more => format!("{} and {more} more", named.join(", ")),
    }
}

/// A sentence that begins with `words` and names the items, or nothing if there are none.
pub fn remark(words: &str, items: &[impl Display]) -> String {
    match items {
        [] => String::new(),
        _ => format!(" {words} {}.", list(items)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn figures_read_as_celeborn_s_do() {
        let sizes = [0, 2047, 2048, 3 << 29, i64::MAX, -1].map(bytes);
        assert_eq!(
            sizes,
            [
                "0.0 B",
                "2047.0 B",
                "2.0 KiB",
                "1536.0 MiB",
                "8.0 EiB",
                "-1.0 B"
            ]
        );
        assert_eq!(
            [5, 1_500_000, 2_000_000_000].map(nanos),
            ["5 ns", "1.5 ms", "2.0 s"]
        );
        assert_eq!(date(1_709_251_205_007), "2024-03-01T00:00:05.007+0000");
    }
}
