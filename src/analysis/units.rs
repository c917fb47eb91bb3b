//! Numbers as people read them: three significant digits and a unit.

/// What stands in a table for a figure that the trace does not give.
pub const UNKNOWN: &str = "-";

pub fn count(number: u64) -> String {
    let digits = number.to_string();
    let groups: Vec<_> = digits.as_bytes().rchunks(3).rev().map(String::from_utf8_lossy).collect();
    groups.join(",")
}

pub fn counted(number: u64, one: &str, many: &str) -> String {
    format!("{} {}", count(number), if number == 1 { one } else { many })
}

pub fn time(ns: u64) -> String {
    match ns / 1_000_000_000 {
        seconds @ 3600.. => format!("{} h {:02} min", seconds / 3600, seconds / 60 % 60),
        seconds @ 120.. => format!("{} min {:02} s", seconds / 60, seconds % 60),
        _ => scaled(ns as f64, 1000.0, &["ns", "µs", "ms", "s"]),
    }
}

pub fn time_if_known(ns: Option<u64>) -> String {
    ns.map_or(UNKNOWN.into(), time)
}

pub fn bytes(bytes: u64) -> String {
    scaled(bytes as f64, 1024.0, &["B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"])
}

/// In powers of ten, as links are rated.
pub fn rate(bytes: u64, ns: u64) -> String {
    scaled(bytes as f64 * 1e9 / ns.max(1) as f64, 1000.0, &["B/s", "kB/s", "MB/s", "GB/s", "TB/s"])
}

pub fn share(part: u64, whole: u64) -> String {
    if whole == 0 { UNKNOWN.into() } else { format!("{:.1}%", part as f64 * 100.0 / whole as f64) }
}

/// For a sentence.
pub fn percent(part: u64, whole: u64) -> String {
    format!("{:.0}%", part as f64 * 100.0 / whole.max(1) as f64)
}

/// A growth in percent, with its sign.
pub fn change(growth: f64) -> String {
    match growth {
        f64::INFINITY => "new".into(),
        900.0.. => format!("×{:.0}", growth / 100.0 + 1.0),
        _ => format!("{growth:+.1}%"),
    }
}

fn scaled(mut value: f64, step: f64, units: &[&str]) -> String {
    let mut unit = 0;
    while value >= step - 0.5 && unit + 1 < units.len() {
        (value, unit) = (value / step, unit + 1);
    }
    let decimals = if unit == 0 { 0 } else { usize::from(value < 99.95) + usize::from(value < 9.995) };
    format!("{value:.decimals$} {}", units[unit])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_round_into_the_next_unit_and_keep_three_digits() {
        let times = [0, 999, 1000, 9_996, 999_600, 12_340_000, 119_000_000_000, 7_500_000_000_000].map(time);
        assert_eq!(times, ["0 ns", "999 ns", "1.00 µs", "10.0 µs", "1.00 ms", "12.3 ms", "119 s", "2 h 05 min"]);
        assert_eq!([1023, 1536, 80 << 30, u64::MAX].map(bytes), ["1023 B", "1.50 KiB", "80.0 GiB", "16.0 EiB"]);
        assert_eq!([0, 999, 1000, 1_234_567].map(count), ["0", "999", "1,000", "1,234,567"]);
        assert_eq!([rate(25_000, 1000), share(1, 3), share(0, 0)], ["25.0 GB/s", "33.3%", "-"]);
    }
}
