//! The calls that work before `cuInit`: entry points, versions and error names.

use std::ffi::c_char;
use std::sync::Once;

use crate::call::Export;
use crate::prelude::*;
use crate::*;

static FILES: [&[&Export]; 21] = [
    alloc::EXPORTS,
    array::EXPORTS,
    capture::EXPORTS,
    context::EXPORTS,
    copy::EXPORTS,
    copy_strided::EXPORTS,
    device::EXPORTS,
    event::EXPORTS,
    fill::EXPORTS,
    graph::EXPORTS,
    graph_exec::EXPORTS,
    graph_nodes::EXPORTS,
    host_jobs::EXPORTS,
    launch::EXPORTS,
    memory_query::EXPORTS,
    module::EXPORTS,
    pool::EXPORTS,
    refused::EXPORTS,
    stream::EXPORTS,
    vmm::EXPORTS,
    EXPORTS,
];

/// Per-thread default streams came with CUDA 7.
const PER_THREAD_SINCE: u32 = 7000;

/// NVRTC asks for this private table, and does without it.
const COMPILER_TABLE: u128 = 0xda91_51d3_3ae6_cc41_a5c0_4f26_d533_e328;
const NEEDS_RUNTIME: &str = "this program needs NVIDIA's runtime library (as PyTorch does), which cannot run on the \
    simulator; run it on a GPU, without --simulate";

const FOUND: u32 = 0;
const NO_SUCH_SYMBOL: u32 = 1;
const VERSION_TOO_OLD: u32 = 2;

/// An export's name without `_v2`, `_ptsz` and the like.
pub fn base_name(export: &str) -> &str {
    export.split_once('_').map_or(export, |(base, _)| base)
}

/// The newest form of a function that `wanted` knows, or why there is none.
fn find(base: &[u8], wanted: u32, per_thread: bool, driver: u32) -> std::result::Result<&'static Export, u32> {
    let all = FILES.iter().copied().flatten().copied();
    let forms: Vec<_> = all.filter(|form| base_name(form.name()).as_bytes() == base && form.since <= driver).collect();
    if forms.is_empty() {
        return Err(NO_SUCH_SYMBOL);
    }
    let per_thread = per_thread && forms.iter().any(|form| form.per_thread);
    let known = |form: &&Export| form.since <= wanted && (!per_thread || wanted >= PER_THREAD_SINCE);
    let forms = forms.into_iter().filter(|form| form.per_thread == per_thread).filter(known);
    forms.max_by_key(|form| form.since).ok_or(VERSION_TOO_OLD)
}

api! { c;
    12000 fn cuGetProcAddress_v2(symbol: Text, out: Out<usize>, version: i32, flags: u64, outcome: Out<u32>) {
        let version = version.max(0) as u32;
        valid(version <= c.settings.version && flags <= 3)?;
        let symbol = symbol.text()?;
        c.note(|line| line.text("symbol", &symbol.to_string_lossy()));
        let found = find(symbol.to_bytes(), version, flags & 2 != 0, c.settings.version);
        out.set(found.map_or(0, |export| (export.address)()))?;
        outcome.offer(found.err().unwrap_or(FOUND));
        Ok(())
    }
    11030 fn cuGetProcAddress(symbol: Text, out: Out<usize>, version: i32, flags: u64) {
        let version = version.max(0) as u32;
        valid(version <= c.settings.version && flags <= 3 && !out.is_null())?;
        let symbol = symbol.text()?;
        c.note(|line| line.text("symbol", &symbol.to_string_lossy()));
        let found = find(symbol.to_bytes(), version, flags & 2 != 0, c.settings.version);
        out.set((found.map_err(|_| NOT_FOUND)?.address)())
    }
    3000 fn cuGetExportTable(out: Out<usize>, id: In<[u8; 16]>) {
        static TOLD: Once = Once::new();
        let id = u128::from_be_bytes(id.get()?);
        c.note(|line| line.text("table", &format!("{id:032x}")));
        if id != COMPILER_TABLE {
            TOLD.call_once(|| os::complain(NEEDS_RUNTIME));
        }
        out.set(0).and(Err(NOT_SUPPORTED))
    }
    2020 fn cuDriverGetVersion(out: Out<u32>) {
        out.set(c.settings.version)
    }
    6000 fn cuGetErrorName(code: u32, out: Out<*const c_char>) {
        out.set(describe(code).map_or(std::ptr::null(), |(name, _)| name.as_ptr()))?;
        valid(describe(code).is_some())
    }
    6000 fn cuGetErrorString(code: u32, out: Out<*const c_char>) {
        out.set(describe(code).map_or(std::ptr::null(), |(_, text)| text.as_ptr()))?;
        valid(describe(code).is_some())
    }
}
