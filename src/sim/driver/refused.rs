//! Features that the simulator lacks, but whose entry points cuda.core insists on finding before it will start.

use crate::prelude::*;

api! { c;
    12040 fn cuCtxFromGreenCtx(_first: usize, _second: u64) {
        Err(NOT_SUPPORTED)
    }
    12040 fn cuDevResourceGenerateDesc(_first: usize, _second: usize, _third: u32) {
        Err(NOT_SUPPORTED)
    }
    11030 fn cuGraphReleaseUserObject(_first: u64, _second: u64, _third: u32) {
        Err(NOT_SUPPORTED)
    }
    11030 fn cuGraphRetainUserObject(_first: u64, _second: u64, _third: u32, _fourth: u32) {
        Err(NOT_SUPPORTED)
    }
    3000 fn cuGraphicsUnmapResources | cuGraphicsUnmapResources_ptsz (_first: u32, _second: usize, _third: u64) {
        Err(NOT_SUPPORTED)
    }
    3000 fn cuGraphicsUnregisterResource(_first: u64) {
        Err(NOT_SUPPORTED)
    }
    12040 fn cuGreenCtxCreate(_first: usize, _second: u64, _third: u32, _fourth: u32) {
        Err(NOT_SUPPORTED)
    }
    12040 fn cuGreenCtxDestroy(_first: u64) {
        Err(NOT_SUPPORTED)
    }
    12050 fn cuGreenCtxStreamCreate(_first: usize, _second: u64, _third: u32, _fourth: u32) {
        Err(NOT_SUPPORTED)
    }
    4010 fn cuIpcOpenEventHandle(_first: usize, _second: u64) {
        Err(NOT_SUPPORTED)
    }
    5050 fn cuLinkDestroy(_first: u64) {
        Err(NOT_SUPPORTED)
    }
    10020 fn cuMemImportFromShareableHandle(_first: usize, _second: usize, _third: u32) {
        Err(NOT_SUPPORTED)
    }
    11020 fn cuMemPoolImportFromShareableHandle(_first: usize, _second: usize, _third: u32, _fourth: u64) {
        Err(NOT_SUPPORTED)
    }
    11020 fn cuMemPoolImportPointer(_first: usize, _second: u64, _third: usize) {
        Err(NOT_SUPPORTED)
    }
    5000 fn cuSurfObjectCreate(_first: usize, _second: usize) {
        Err(NOT_SUPPORTED)
    }
    5000 fn cuSurfObjectDestroy(_first: u64) {
        Err(NOT_SUPPORTED)
    }
    5000 fn cuTexObjectCreate(_first: usize, _second: usize, _third: usize, _fourth: usize) {
        Err(NOT_SUPPORTED)
    }
    5000 fn cuTexObjectDestroy(_first: u64) {
        Err(NOT_SUPPORTED)
    }
    11030 fn cuUserObjectCreate(_first: usize, _second: usize, _third: u64, _fourth: u32, _fifth: u32) {
        Err(NOT_SUPPORTED)
    }
    11030 fn cuUserObjectRelease(_first: u64, _second: u32) {
        Err(NOT_SUPPORTED)
    }
}
