//! Finds the atomics of kernels that PCIe cannot carry, by ROCm's "Hardware atomics operation support".

use aqlrt_shader::Coherence;

use super::MemoryAccess;
use crate::config::Generation;
use crate::hardware::{Device, Stop, require};
use crate::memory::MemoryType;

/// Whether an operation is an integer's add, swap or compare-and-swap.
fn pcie_has(operation: &str) -> bool {
    let (verb, kind) = operation.split_once('_').unwrap_or((operation, ""));
    matches!(verb, "add" | "swap" | "cmpswap") && !kind.starts_with('f')
}

pub(super) fn check_atomic(device: &Device, access: MemoryAccess<'_>, operation: &str) -> Result<(), Stop> {
    // These GPUs fall back on a load and a store, which is still atomic among their own waves.
    let falls_back = device.model.xccs > 1 || device.model.generation() == Generation::Gfx12;
    let (needs_the_bus, outcome) = if falls_back {
        (access.coherence == Coherence::System, "it is atomic only within the GPU")
    } else {
        (access.mapping.memory_type == MemoryType::Uncached, "it does nothing")
    };
    if !needs_the_bus || !access.mapping.is_over_pcie {
        return Ok(());
    }
    let (actor, address) = (access.actor, access.ranges[0].start);
    require!(
        device.config.pcie_atomics,
        NoPcieAtomics,
        "{actor} sends the atomic {operation} to {address:#x} from a slot that carries no atomics, so {outcome}; \
             keep the value in the GPU's own memory"
    );
    require!(
        pcie_has(operation),
        NoPcieAtomics,
        "{actor} sends the atomic {operation} to {address:#x} over PCIe, which lacks it, so {outcome}; \
             use an integer add, a swap or a compare-and-swap"
    );
    Ok(())
}
