//! Initialization, and the two devices: their properties and their clocks.

use std::ffi::CString;
use std::os::unix::ffi::OsStringExt;
use std::sync::atomic::Ordering;

use crate::observer::{Change, Notice};
use crate::os;
use crate::prelude::*;
use crate::state::{self, State};

pub const COUNT: usize = 2;
pub const CAPABILITY: (i32, i32) = (8, 6);
pub const MULTIPROCESSORS: u32 = 32;
pub const THREADS_PER_MULTIPROCESSOR: u32 = 1536;
pub const MAX_BLOCK: [u32; 3] = [1024, 1024, 64];
pub const MAX_GRID: [u32; 3] = [i32::MAX as u32, 65535, 65535];
pub const MAX_THREADS: u32 = 1024;
pub const DEFAULT_SHARED: u32 = 48 << 10;
pub const MAX_SHARED: u32 = 99 << 10;

#[derive(Default)]
pub struct Device {
    /// Zero until the primary context is first retained.
    pub primary: Handle,
    pub primary_users: u32,
    pub primary_flags: u32,
    pub default_pool: Handle,
    pub pool: Handle,
    /// When its clock was last right.
    epoch: u64,
}

pub fn ordinal(device: i32) -> Result<usize> {
    usize::try_from(device).ok().filter(|device| *device < COUNT).ok_or(INVALID_DEVICE)
}

impl State {
    /// Device 0 gains on the host, and device 1 loses as much.
    pub fn device_clock(&self, device: usize, time: u64) -> u64 {
        let rate = self.settings.drift_ppm * if device == 0 { 1e-6 } else { -1e-6 };
        time.saturating_add_signed((time.saturating_sub(self.devices[device].epoch) as f64 * rate) as i64)
    }
}

/// By `CUdevice_attribute`. What is not listed is absent from the device.
fn attribute(attribute: usize, device: usize) -> Result<u32> {
    Ok(match attribute {
        1 => MAX_THREADS,
        2..=4 => MAX_BLOCK[attribute - 2],
        5..=7 => MAX_GRID[attribute - 5],
        8 => DEFAULT_SHARED,
        9 | 12 | 82 => 64 << 10, // constant memory, registers
        10 | 51 => 32,           // warp size, texture pitch alignment
        11 => i32::MAX as u32,   // pitch
        13 => 1_500_000,         // clock, kHz
        14 | 30 => 512,          // texture and surface alignment
        16 => MULTIPROCESSORS,
        21..=29 | 42 | 43 | 45..=49 | 52..=74 | 77 => 16384, // texture and surface sizes
        33 => device as u32 + 1,                             // PCI bus
        36 => 8_000_000,                                     // memory clock, kHz
        37 => 256,                                           // memory bus width
        38 => 4 << 20,                                       // L2 cache
        39 => THREADS_PER_MULTIPROCESSOR,
        40 => 2, // copy engines
        75 => CAPABILITY.0 as u32,
        76 => CAPABILITY.1 as u32,
        81 => MAX_SHARED + 1024,
        87 => 64, // single to double precision speed
        97 => MAX_SHARED,
        106 => 16,   // blocks per multiprocessor
        111 => 1024, // reserved shared memory
        // Overlap, mapped memory, concurrent kernels, unified addresses, priorities, caches, managed memory,
        // preemption, cooperative launches, host registration, virtual memory and pools.
        15 | 19 | 31 | 41 | 78..=80 | 83 | 89..=91 | 95 | 99 | 102 | 115 | 141 | 142 | 144 | 145 => 1,
        _ => return valid((1..=148).contains(&attribute)).map(|()| 0),
    })
}

/// Loads the tool named by `CUDA_INJECTION64_PATH`. A real driver ignores one that it cannot load.
fn inject() -> Option<()> {
    let path = std::env::var_os("CUDA_INJECTION64_PATH").filter(|path| !path.is_empty())?;
    let entry = os::symbol(&CString::new(path.into_vec()).ok()?, c"InitializeInjection")?;
    // SAFETY: this is the documented signature of the entry point.
    let entry: extern "C" fn() -> i32 = unsafe { std::mem::transmute(entry) };
    entry();
    Some(())
}

api! { c;
    2000 fn cuInit(flags: u32) {
        valid(flags == 0)?;
        if c.initialized {
            return Ok(());
        }
        require(!state::EVER_INITIALIZED.swap(true, Ordering::Relaxed), NOT_INITIALIZED)?;
        c.initialized = true;
        c.devices.iter_mut().for_each(|device| device.epoch = state::now());
        c.unlocked(inject);
        c.notify(Notice { change: Change::Initialized, ..Notice::default() });
        Ok(())
    }
    2000 fn cuDeviceGetCount(out: Out<i32>) {
        out.set(COUNT as i32)
    }
    2000 fn cuDeviceGet(out: Out<i32>, device: i32) {
        out.set(ordinal(device)? as i32)
    }
    2000 fn cuDeviceGetName(out: Out<u8>, room: i32, device: i32) {
        out.set_text(room, &format!("gputap simulated GPU {}", ordinal(device)?))
    }
    9020 fn cuDeviceGetUuid(out: Out<[u8; 16]>, device: i32) {
        let mut uuid = *b"gputap-sim-gpu-0";
        uuid[15] += ordinal(device)? as u8;
        out.set(uuid)
    }
    11040 fn cuDeviceGetUuid_v2(out: Out<[u8; 16]>, device: i32) {
        Call::cuDeviceGetUuid(c, out, device)
    }
    4010 fn cuDeviceGetPCIBusId(out: Out<u8>, room: i32, device: i32) {
        out.set_text(room, &format!("0000:{:02}:00.0", ordinal(device)? + 1))
    }
    3020 fn cuDeviceTotalMem_v2(out: Out<u64>, device: i32) {
        ordinal(device).and_then(|_| out.set(c.settings.memory))
    }
    2000 fn cuDeviceGetAttribute(out: Out<u32>, which: u32, device: i32) {
        out.set(attribute(which as usize, ordinal(device)?)?)
    }
    2000 fn cuDeviceComputeCapability(major: Out<i32>, minor: Out<i32>, device: i32) {
        ordinal(device)?;
        major.set(CAPABILITY.0).and(minor.set(CAPABILITY.1))
    }
    4000 fn cuDeviceCanAccessPeer(out: Out<i32>, device: i32, peer: i32) {
        out.set((ordinal(device)? != ordinal(peer)?).into())
    }
    4000 fn cuProfilerStart() {
        c.context().map(drop)
    }
    4000 fn cuProfilerStop() {
        c.context().map(drop)
    }
}
