//! The runtime's own GPU code: its copy and fill kernels and its trap handler.

use std::sync::Arc;

use aqlrt_loader::{CodeObject, Target};
use kfd_sys::PAGE_SIZE;

use super::signal::SignalPool;
use crate::base::Result;
use crate::driver::{Allocation, Kind, Tripwire, Vm};

const BLIT: &[u8] = include_bytes!("../../kernels/blit.bundle");
const TRAP_HANDLER: &[u8] = include_bytes!("../../kernels/trap_handler.bundle");
/// The first signals share the code's allocation, which saves most programs one of their own.
const FIRST_SIGNAL_BYTES: u64 = 4 * PAGE_SIZE;

/// The kernel objects of `kernels/blit.c`.
#[derive(Clone, Copy)]
pub(crate) struct Builtin {
    pub copy: u64,
    pub fill: u64,
}

impl Builtin {
    /// The code lives in host memory, so that nothing is needed to get it there. It stays for as long
    /// as the driver may enter the trap handler. Nothing has run yet, so no cache holds older code.
    pub fn load(vm: &Arc<Vm>, target: Target, queue_exceptions: bool, signals: &SignalPool) -> Result<Self> {
        let blit = CodeObject::select(BLIT, target, None)?;
        let handler = CodeObject::select(TRAP_HANDLER, target, None)?;
        let handler_start = blit.image_size().next_multiple_of(PAGE_SIZE as usize);
        let signals_start = (handler_start + handler.image_size()).next_multiple_of(PAGE_SIZE as usize);
        let size = signals_start as u64 + FIRST_SIGNAL_BYTES;
        let mut memory =
            Allocation::internal(vm, Kind::SharedHost, size, "the runtime's kernels and signals")?;
        let (base, handler_base) = (memory.address(), memory.address() + handler_start as u64);
        blit.write_image(memory.bytes_mut(), base, |_| None)?;
        handler.write_image(&mut memory.bytes_mut()[handler_start..], handler_base, |_| None)?;

        let entry = handler_base + handler.exports().variable("trap_handler")?.offset();
        let tripwire =
            if queue_exceptions { 0 } else { vm.driver.table.tripwire(&vm.driver.kfd, Tripwire::Trap)? };
        #[allow(unsafe_code)]
        // SAFETY: the code is the handler, and is given to the driver for good.
        unsafe { vm.driver.kfd.set_trap_handler(vm.gpu_id, entry, tripwire) }?;
        #[allow(unsafe_code)]
        // SAFETY: the pages lie past the code, and are given to the driver next.
        unsafe {
            signals.adopt(&mut memory.bytes_mut()[signals_start..])
        };
        memory.give_to_driver();

        let object = |name| blit.exports().kernel(name).map(|kernel| base + kernel.descriptor_offset());
        let builtin = Self { copy: object("copy")?, fill: object("fill")? };
        vm.driver.table.add_code(base, handler_start as u64, Arc::new(blit.into_exports()));
        Ok(builtin)
    }
}
