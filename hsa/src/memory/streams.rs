//! The buffers of a program that serves HSA from its own runtime. HSA did not allocate them, but its users may copy them.

use aqlrt::System;
use aqlrt::hsa::{Grain, VramRange};

use super::pool::global_flags;
use super::{HSA_EXT_POINTER_TYPE_HSA, Pointee, hsa_amd_pointer_info_t};
use crate::agent::GpuAgent;
use crate::ffi::Address;
use crate::runtime::Runtime;

/// The GPU that has the memory at an address, and the bytes from there to the end of its allocation.
pub(super) fn find(runtime: &Runtime, address: Address) -> Option<(&GpuAgent, u64)> {
    if !crate::serve::is_shared() {
        return None;
    }
    let VramRange { gpu, address: start, size, .. } = System::current().ok()?.vram_at(address).ok()??;
    Some((runtime.gpus().find(|agent| agent.index == gpu)?, start + size - address))
}

/// Small buffers share an allocation, and HIP's `IsValidAllocation` refuses a pointer that lies further into its own than
/// the length of the call. So each address is said to start one.
pub(super) fn describe(runtime: &Runtime, address: Address) -> Option<Pointee> {
    let (gpu, size) = find(runtime, address)?;
    let info = hsa_amd_pointer_info_t {
        r#type: HSA_EXT_POINTER_TYPE_HSA,
        agentBaseAddress: address,
        hostBaseAddress: address,
        sizeInBytes: size,
        agentOwner: gpu.handle,
        global_flags: global_flags(Grain::Coarse),
        registered: true,
        ..Default::default()
    };
    Some(Pointee { info, users: vec![gpu.handle] })
}
