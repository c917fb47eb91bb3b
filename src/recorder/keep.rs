//! How much of a recording is kept, as `--keep` and `GPUTAP_KEEP` write it.

use std::str::FromStr;
use std::time::Duration;

const MIN_TIME: Duration = Duration::from_secs(1);
const MIN_BYTES: u64 = 4_000_000;

const SECONDS: [(&str, f64); 6] = [("ms", 1e-3), ("s", 1.), ("m", 60.), ("min", 60.), ("h", 3600.), ("d", 86400.)];
const BYTES: [(&str, u64); 9] = [
    ("b", 1),
    ("kb", 1_000),
    ("mb", 1_000_000),
    ("gb", 1_000_000_000),
    ("tb", 1_000_000_000_000),
    ("kib", 1 << 10),
    ("mib", 1 << 20),
    ("gib", 1 << 30),
    ("tib", 1 << 40),
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Keep {
    /// At least this much of the latest activity.
    Time(Duration),
    /// At most this much disk for each process.
    Bytes(u64),
}

impl FromStr for Keep {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (number, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
        let (number, unit) = (number.trim().parse::<f64>().ok().filter(|number| *number >= 0.), unit.trim());
        // A time's unit keeps its case, so that 200M is not taken for minutes.
        let seconds = SECONDS.iter().find(|known| known.0 == unit).map(|known| known.1);
        let bytes = BYTES.iter().find(|known| known.0.eq_ignore_ascii_case(unit)).map(|known| known.1);
        let keep = match (number, seconds, bytes) {
            (Some(number), Some(each), _) => Self::Time(Duration::from_nanos((number * each * 1e9) as u64)),
            (Some(number), _, Some(each)) => Self::Bytes((number * each as f64) as u64),
            _ => return Err("write a time, such as 60s, 10m or 2h, or a size, such as 200MB or 1GiB".into()),
        };
        match keep {
            Self::Time(time) if time < MIN_TIME => Err("the shortest time that can be kept is 1s".into()),
            Self::Bytes(..MIN_BYTES) => Err("the smallest size that can be kept is 4MB".into()),
            _ => Ok(keep),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn times_and_sizes_are_read_and_anything_doubtful_is_refused() {
        let seconds = |seconds| Keep::Time(Duration::from_secs(seconds));
        for (text, keep) in [
            ("60s", seconds(60)),
            ("1.5m", seconds(90)),
            (" 2 h ", seconds(7200)),
            ("200MB", Keep::Bytes(200_000_000)),
            ("4mb", Keep::Bytes(4_000_000)),
            ("0.5GiB", Keep::Bytes(1 << 29)),
        ] {
            assert_eq!(text.parse(), Ok(keep), "{text}");
        }
        for text in ["", "60", "200M", "s", "-5s", "1e9s", "nans", "infs", "5 parsecs", "999ms", "0s", "3.9MB", "5é"] {
            assert!(text.parse::<Keep>().is_err(), "{text}");
        }
    }
}
