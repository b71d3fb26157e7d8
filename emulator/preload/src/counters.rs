//! Lets a benchmark under the shim see what it has asked of the machine.
#![allow(unsafe_code)]

use std::io::{self, Write};

use kfd_sys::aql::Scope;
use kfd_sys::ioctl::kfd_ioctl_map_memory_to_gpu_args;
use serde_json::json;

use crate::routes;

/// Prints the machine's counters on standard output, as one JSON object. It is empty before the first use.
#[unsafe(no_mangle)]
extern "C" fn aqlrt_preload_print_counters() {
    let machine = routes::existing_machine().filter(|machine| !machine.is_inherited());
    let line = machine.map(|machine| machine.counters()).map_or(json!({}), |counters| {
        let fences =
            |scope| counters.acquire_fences[scope as usize] + counters.release_fences[scope as usize];
        json!({
            "ioctls": counters.ioctls(),
            "mappings": counters.ioctls_of::<kfd_ioctl_map_memory_to_gpu_args>(),
            "packets": counters.packets,
            "doorbells": counters.doorbells,
            "interrupts": counters.interrupts,
            "queues": counters.live_queues,
            "agent_fences": fences(Scope::Agent),
            "system_fences": fences(Scope::System),
            "vram_bytes": counters.vram_bytes,
            "host_bytes": counters.host_bytes + counters.shared_bytes,
        })
    });
    // The reader notices a missing line.
    let _ = writeln!(io::stdout(), "{line}");
}
