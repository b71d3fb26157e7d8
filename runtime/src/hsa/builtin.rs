//! The runtime's own GPU code: its copy and fill kernels and its trap handler.

use std::sync::Arc;

use aqlrt_loader::{CodeObject, Target, Variable};
use kfd_sys::{PAGE_SIZE, pm4};

use super::gpu::Core;
use crate::base::Result;
use crate::driver::{Allocation, Kind, Tripwire, Vm};

const BLIT: &[u8] = include_bytes!("../../kernels/blit.bundle");
const TRAP_HANDLER: &[u8] = include_bytes!("../../kernels/trap_handler.bundle");
/// The first signals share the code's allocation, which saves most programs one of their own. A page
/// for the signals of queues follows them.
const FIRST_SIGNAL_PAGES: u64 = 4;

/// The addresses of what the runtime has put on a GPU.
#[derive(Clone, Copy)]
pub(crate) struct Builtin {
    /// The kernel objects of `kernels/blit.c`.
    pub copy: u64,
    pub copy_rows: u64,
    pub fill: u64,
    /// Only GPUs whose grid-wide barrier is in the global wave sync have it.
    pub open_barrier: Option<u64>,
    /// The most workgroups that one of those gets.
    pub most_groups: u64,
    /// The PM4 commands that invalidate the instruction caches.
    pub invalidation: u64,
    /// Where a wave faults to report a trap, if the driver has no queue exceptions.
    pub trap_tripwire: Option<u64>,
}

impl Builtin {
    /// The code lives in host memory, so that nothing is needed to get it there. It stays for as long
    /// as the driver may enter the trap handler. Nothing has run yet, so no cache holds older code.
    pub fn load(vm: &Arc<Vm>, target: Target, core: &Core) -> Result<Self> {
        let blit = CodeObject::select(BLIT, target, None)?;
        let handler = CodeObject::select(TRAP_HANDLER, target, None)?;
        let handler_start = blit.image_size().next_multiple_of(PAGE_SIZE as usize);
        let invalidation_start = (handler_start + handler.image_size()).next_multiple_of(PAGE_SIZE as usize);
        let signals_start = invalidation_start + PAGE_SIZE as usize;
        let size = signals_start as u64 + (FIRST_SIGNAL_PAGES + 1) * PAGE_SIZE;
        let mut memory =
            Allocation::internal(vm, Kind::SharedHost, size, "the runtime's kernels and signals")?;
        let (base, handler_base) = (memory.address(), memory.address() + handler_start as u64);
        blit.write_image(memory.bytes_mut(), base, |_| None)?;
        handler.write_image(&mut memory.bytes_mut()[handler_start..], handler_base, |_| None)?;

        memory.store(invalidation_start as u64, pm4::invalidate_code_caches(vm.gpu.gfx));

        let (kfd, symbol) = (&vm.driver.kfd, |name| handler.exports().variable(name).map(Variable::offset));
        let trap_tripwire = (!core.queues.has_exceptions)
            .then(|| vm.driver.table.tripwire(kfd, Tripwire::Trap))
            .transpose()?;
        let data = trap_tripwire.unwrap_or(0);
        memory.store(handler_start as u64 + symbol("first_level_data")?, &[data as u32, (data >> 32) as u32]);
        let trap_table = handler_base + symbol("trap_table")?;
        let is_first_level = kfd.os().driver_parameter("cwsr_enable") == Some(0);
        let entry =
            handler_base + symbol(if is_first_level { "first_level_handler" } else { "trap_handler" })?;
        #[allow(unsafe_code)]
        // SAFETY: the code is the handler, and is given to the driver for good.
        unsafe { kfd.set_trap_handler(vm.gpu_id, entry, data) }?;
        let (for_users, for_queues) =
            memory.bytes_mut()[signals_start..].split_at_mut((FIRST_SIGNAL_PAGES * PAGE_SIZE) as usize);
        #[allow(unsafe_code)]
        // SAFETY: the pages lie past the code, and are given to the driver next.
        unsafe {
            core.signals.adopt(for_users);
            core.queues.signals.adopt(for_queues);
        }
        memory.give_to_driver();
        _ = vm.trap_table.set(trap_table);

        let object = |name| blit.exports().kernel(name).map(|kernel| base + kernel.descriptor_offset());
        let invalidation = base + invalidation_start as u64;
        let builtin = Self {
            copy: object("copy")?,
            copy_rows: object("copy_rows")?,
            fill: object("fill")?,
            open_barrier: object("open_barrier").ok(),
            most_groups: u64::from(vm.gpu.compute_units) * 16,
            invalidation,
            trap_tripwire,
        };
        vm.driver.table.add_code(base, handler_start as u64, Arc::new(blit.into_exports()));
        Ok(builtin)
    }
}
