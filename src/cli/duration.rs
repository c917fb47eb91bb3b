//! The lengths of time that flags take, such as `1.5s` or `5m`.

use std::ops::RangeInclusive;
use std::time::Duration;

use humantime::{format_duration, parse_duration};

use super::Result;

const EXAMPLES: &str = "write it as 500ms, 30s or 5m";

pub fn within(text: &str, limits: RangeInclusive<Duration>) -> Result<Duration> {
    match parse_duration(text).map_err(|error| format!("{error}; {EXAMPLES}"))? {
        time if time < *limits.start() => Err(format!("the least is {}; {EXAMPLES}", format_duration(*limits.start()))),
        time if time > *limits.end() => Err(format!("the most is {}", format_duration(*limits.end()))),
        time => Ok(time),
    }
}

pub fn any(text: &str) -> Result<Duration> {
    within(text, Duration::ZERO..=Duration::MAX)
}

pub fn positive(text: &str) -> Result<Duration> {
    within(text, Duration::from_millis(1)..=Duration::MAX)
}

pub fn nanoseconds(time: Duration) -> u64 {
    time.as_nanos().try_into().unwrap_or(u64::MAX)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_time_outside_its_limits_is_told_the_limit() {
        let parse = |text| within(text, Duration::from_millis(100)..=Duration::from_secs(600));
        assert_eq!(parse("1.5s"), Ok(Duration::from_millis(1500)));
        assert_eq!(parse("11m"), Err("the most is 10m".into()));
        assert!(parse("0s").unwrap_err().starts_with("the least is 100ms"));
        assert_eq!(any("1000years").map(nanoseconds), Ok(u64::MAX));
    }
}
