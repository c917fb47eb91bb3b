//! The demo's program: a training loop that uses CUDA as any program would, and knows nothing of the tracer.
//!
//! It has the commonest fault of all. The host prepares each batch while the GPU has nothing to do.

#![allow(unsafe_code)]

use std::time::Duration;

use cudarc::driver::{CudaContext, DriverError, LaunchConfig, PushKernelArg};
use cudarc::nvrtc::Ptx;

use crate::cli::Result;

const STEPS: usize = 8;
const LAYERS: usize = 6;
/// The simulator really copies and fills, on the host's time, so only the large buffers that it never touches are large.
const BATCH_FLOATS: usize = 1 << 16;
const WEIGHT_FLOATS: usize = 24 << 20;
const LOADING: Duration = Duration::from_millis(3);

/// Each kernel's symbol, how long it takes on the simulator in microseconds, and how often a step launches it.
const KERNELS: [(&str, u64, usize); 6] = [
    ("ampere_sgemm_128x64_nn", 410, LAYERS),
    ("_ZN2nn10layer_normILi256EEEvPfPKfi", 38, LAYERS),
    ("_ZN2nn11elementwiseILi4ENS_4GeluEEEvPfPKfi", 21, LAYERS),
    ("_ZN2nn21softmax_cross_entropyEPfPKfi", 95, 1),
    ("ampere_sgemm_128x128_nt", 560, LAYERS),
    ("_ZN5optim9adam_stepIfEEvPT_PKS1_i", 240, 1),
];

/// The kernels' durations, as the simulator's setting.
pub fn durations() -> String {
    KERNELS.map(|(symbol, micros, _)| format!("{symbol}={}", micros * 1000)).join(",")
}

pub fn main() -> Result {
    train().map_err(|error| format!("a CUDA call failed with {:?}", error.0))
}

fn train() -> std::result::Result<(), DriverError> {
    let context = CudaContext::new(0)?;
    let entry =
        |(symbol, _, _)| format!(".visible .entry {symbol}(.param .u64 y, .param .u64 x, .param .u32 n) {{ ret; }}\n");
    let ptx = format!(".version 7.0\n.target sm_52\n.address_size 64\n{}", KERNELS.map(entry).concat());
    let module = context.load_module(Ptx::from_src(ptx))?;
    let mut kernels = Vec::new();
    for (symbol, _, launches) in KERNELS {
        kernels.push((module.load_function(symbol)?, launches));
    }
    let (compute, upload) = (context.new_stream()?, context.new_stream()?);

    // SAFETY: nothing reads the weights, since the kernels do nothing.
    let mut weights = unsafe { compute.alloc::<f32>(WEIGHT_FLOATS) }?;
    let mut batch = upload.alloc_zeros::<f32>(BATCH_FLOATS)?;
    // SAFETY: each step fills the memory before anything reads it.
    let mut staging = unsafe { context.alloc_pinned::<f32>(BATCH_FLOATS) }?;
    for _ in 0..STEPS {
        // SAFETY: the pointer is to this many floats, and the copy that last read them has finished.
        unsafe { staging.as_mut_ptr()?.write_bytes(0, BATCH_FLOATS) };
        std::thread::sleep(LOADING);
        upload.memcpy_htod(&staging, &mut batch)?;

        let loss = compute.alloc_zeros::<f32>(1)?;
        let length = BATCH_FLOATS as u32;
        for (kernel, launches) in &kernels {
            for _ in 0..*launches {
                let mut launch = compute.launch_builder(kernel);
                launch.arg(&mut weights).arg(&batch).arg(&length);
                // SAFETY: the arguments are those that the PTX declares, and the kernels do nothing.
                unsafe { launch.launch(LaunchConfig::for_num_elems(length)) }?;
            }
        }
        compute.synchronize()?;
        compute.clone_dtoh(&loss)?;
    }
    Ok(())
}
