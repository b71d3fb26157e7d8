//! `libhsa-runtime64.so.1`: HSA's C API and AMD's extensions, translated onto [`aqlrt::hsa`].
//!
//! The functions are documented in `hsa.h` and `hsa_ext_amd.h`. Where those and ROCr differ, this follows ROCr.
//! Constants and structs keep their C names, by which `scripts/interop` checks them against the headers.
#![allow(unsafe_code, reason = "every module exports symbols")]

#[macro_use]
mod macros;

mod absent;
mod agent;
mod code;
mod environment;
mod event;
mod exports;
mod fault;
mod ffi;
mod image;
mod memory;
mod profiling;
mod queue;
mod runtime;
mod signal;
mod status;
mod sync;
mod system;
mod table;
mod tools;
