//! The `GPUTAP_SIM_*` variables.

use crate::image::Kernel;
use crate::os;
use crate::status::Error;

/// The duration of a kernel that never ends, and the time at which it does.
pub const NEVER: u64 = u64::MAX;

pub const NEWEST_VERSION: u32 = 13020;

pub struct Settings {
    /// As `cuDriverGetVersion` gives it.
    pub version: u32,
    /// Bytes on each device.
    pub memory: u64,
    pub drift_ppm: f64,
    kernel_ns: u64,
    /// Durations of the kernels whose names contain a string.
    named_kernel_ns: Vec<(String, u64)>,
    faults: Vec<Fault>,
}

struct Fault {
    function: String,
    /// Which call fails, counted from 1. All of them, if none.
    nth: Option<u64>,
    calls: u64,
    error: Error,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            version: NEWEST_VERSION,
            memory: 16 << 30,
            drift_ppm: 20.0,
            kernel_ns: 5000,
            named_kernel_ns: Vec::new(),
            faults: Vec::new(),
        }
    }
}

const VARIABLES: [(&str, &str); 5] = [
    ("GPUTAP_SIM_VERSION", "a version from 11.8 to 13.2"),
    ("GPUTAP_SIM_MEMORY", "bytes, such as 4096, 64M or 2G"),
    ("GPUTAP_SIM_DRIFT_PPM", "a number from -100000 to 100000"),
    ("GPUTAP_SIM_KERNEL_NS", "a list such as 5000,gemm=200000,stuck=forever"),
    ("GPUTAP_SIM_FAULT", "a list such as cuMemAlloc:3=2,cuGraphLaunch=719"),
];

impl Settings {
    pub fn from_environment() -> Self {
        let mut settings = Self::default();
        for (name, expected) in VARIABLES {
            let Ok(value) = std::env::var(name) else { continue };
            if !value.is_empty() && settings.set(name, &value).is_none() {
                os::complain(&format!("ignoring {name}={value}: expected {expected}"));
            }
        }
        settings
    }

    /// Changes nothing if the name or the value is bad.
    pub fn set(&mut self, name: &str, value: &str) -> Option<()> {
        let items = value.split(',').filter(|item| !item.is_empty());
        match name.strip_prefix("GPUTAP_SIM_")? {
            "VERSION" => self.version = version(value)?,
            "MEMORY" => self.memory = bytes(value)?,
            "DRIFT_PPM" => self.drift_ppm = value.parse().ok().filter(|ppm: &f64| ppm.abs() <= 1e5)?,
            "FAULT" => self.faults = items.map(fault).collect::<Option<_>>()?,
            "KERNEL_NS" => {
                let mut named: Vec<_> = items.map(duration).collect::<Option<_>>()?;
                let plain = named.extract_if(.., |(name, _)| name.is_empty()).last();
                self.kernel_ns = plain.map_or(self.kernel_ns, |(_, ns)| ns);
                self.named_kernel_ns = named;
            }
            _ => return None,
        }
        Some(())
    }

    pub fn kernel_ns(&self, kernel: &Kernel) -> u64 {
        self.named_kernel_ns.iter().find(|(part, _)| kernel.text().contains(part)).map_or(self.kernel_ns, |(_, ns)| *ns)
    }

    /// Counts a call of an export, and gives the error that it is to fail with.
    pub fn fault(&mut self, export: &str) -> Option<Error> {
        let mut error = None;
        for fault in &mut self.faults {
            if fault.function == export || fault.function == crate::lookup::base_name(export) {
                fault.calls += 1;
                error = error.or(fault.nth.is_none_or(|nth| nth == fault.calls).then_some(fault.error));
            }
        }
        error
    }
}

fn version(text: &str) -> Option<u32> {
    let (major, minor) = text.split_once('.')?;
    let (major, minor) = (major.parse::<u8>().ok()?, minor.parse::<u8>().ok().filter(|minor| *minor < 10)?);
    Some(u32::from(major) * 1000 + u32::from(minor) * 10).filter(|version| (11080..=NEWEST_VERSION).contains(version))
}

fn bytes(text: &str) -> Option<u64> {
    let units = [("K", 10), ("M", 20), ("G", 30), ("", 0)];
    let (number, shift) = units.iter().find_map(|(unit, shift)| Some((text.strip_suffix(unit)?, shift)))?;
    number.parse::<u64>().ok()?.checked_mul(1 << shift).filter(|bytes| *bytes <= 1 << 40)
}

fn duration(item: &str) -> Option<(String, u64)> {
    let (name, ns) = item.rsplit_once('=').unwrap_or(("", item));
    Some((name.to_owned(), if ns == "forever" { NEVER } else { ns.parse().ok()? }))
}

fn fault(item: &str) -> Option<Fault> {
    let (target, code) = item.split_once('=')?;
    let (function, nth) = match target.split_once(':') {
        Some((function, nth)) => (function, Some(nth.parse().ok()?)),
        None => (target, None),
    };
    let error = Error(code.parse().ok().filter(|code| *code != 0)?);
    Some(Fault { function: function.to_owned(), nth, calls: 0, error })
}
