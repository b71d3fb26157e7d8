//! What running kernels ask of the host.

mod assertions;
mod console;
mod format;
mod heap;
mod hostcall;
mod messages;
mod printf;

use std::sync::{Arc, OnceLock};

use aqlrt_loader::{HiddenArguments, Kernel, Services as Listed};
use kfd_sys::topology::HSA_IOLINK_FLAGS_NO_ATOMICS_64_BIT;

use self::console::Console;
use self::hostcall::Hostcall;
pub(super) use self::printf::Printer;
use super::{DeviceContext, Trace};
use crate::base::sync::{Lock, Rank};
use crate::base::{Error, LaunchError, Result};
use crate::driver::{Tripwire, Vm, display_name};
use crate::hsa::Clock;
use crate::hsa::channel::QueueFields;
use crate::hsa::heap::Loaned;

/// One GPU's. They last as long as the connection, since kernels may run until that ends.
pub(crate) struct Services {
    pub console: Arc<Console>,
    pub trace: Option<Arc<Trace>>,
    pub(super) clock: OnceLock<Arc<Clock>>,
    hostcall: Lock<Option<Hostcall>>,
    /// The records of the heap that `malloc` uses in all its kernels.
    heap: Lock<Option<Loaned>>,
}

impl Services {
    pub fn new(trace: Option<Arc<Trace>>) -> Arc<Self> {
        let (hostcall, heap) = (Lock::new(Rank::Hostcall, None), Lock::new(Rank::Hostcall, None));
        Arc::new(Self { console: Console::new(), trace, clock: OnceLock::new(), hostcall, heap })
    }
}

/// The address of the GPU's heap, which is made on first use.
fn heap_address(context: &DeviceContext) -> Result<u64> {
    match &mut *context.services.heap.lock() {
        Some(records) => Ok(records.block().address),
        none => Ok(none.insert(heap::make_records(context)?).block().address),
    }
}

/// Where a kernel has room for the hidden pointer of this name, if it does.
pub(super) fn hidden_offset(kernel: &Kernel, name: &str) -> Option<usize> {
    kernel
        .kernarg()
        .hidden_parameters()
        .iter()
        .find(|each| each.kind().name() == name && each.size() >= size_of::<u64>())
        .map(|each| each.offset())
}

pub(super) fn queue_fields(vm: &Vm, kernel: &Kernel) -> QueueFields {
    let field = |name| hidden_offset(kernel, name).map(|offset| offset as u32);
    QueueFields {
        descriptor: field("hidden_queue_ptr"),
        hostcall_buffer: field("hidden_hostcall_buffer").filter(|_| can_call_host(vm)),
    }
}

fn can_call_host(vm: &Vm) -> bool {
    vm.host_link.is_none_or(|link| link.flags & HSA_IOLINK_FLAGS_NO_ATOMICS_64_BIT == 0)
}

fn is_wholesale(listed: Listed, version: u32) -> bool {
    version < 5 || listed.contains(Listed::HOSTCALL | Listed::MULTIGRID_SYNC | Listed::HEAP)
}

pub(super) fn waits_for_grid(kernel: &Kernel, version: u32) -> bool {
    let listed = kernel.kernarg().services();
    listed.contains(Listed::MULTIGRID_SYNC) && !is_wholesale(listed, version)
}

/// The service pointers of a kernel, and its printer if it prints through a buffer.
///
/// A compiler lists a pointer unless it can prove it unused. So a kernel that lists only some is refused if
/// one is missing. One that lists them wholesale, as unoptimised code does, gets addresses at which a use
/// faults by name.
pub(super) fn provide(
    context: &DeviceContext,
    kernel: &Kernel,
    version: u32,
) -> Result<(HiddenArguments, Option<Arc<Printer>>)> {
    let (vm, listed) = (&context.vm, kernel.kernarg().services());
    let is_wholesale = is_wholesale(listed, version);
    let tripwire = |name| vm.driver.table.tripwire(&vm.driver.kfd, Tripwire::Service(name));
    let missing = |service, name| match listed.contains(service) {
        false => Ok(0),
        true if is_wholesale => tripwire(name),
        true => {
            Err(Error::Launch { kernel: display_name(kernel), problem: LaunchError::MissingService(name) })
        }
    };
    let mut pointers = HiddenArguments {
        // A cooperative launch puts its record in place of this.
        multigrid_sync: match listed.contains(Listed::MULTIGRID_SYNC) {
            true => tripwire("grid-wide synchronisation (a cooperative launch)")?,
            false => 0,
        },
        default_queue: missing(Listed::DEFAULT_QUEUE, "device-side enqueue")?,
        completion_action: missing(Listed::COMPLETION_ACTION, "device-side enqueue")?,
        ..Default::default()
    };
    if !can_call_host(vm) {
        pointers.hostcall_buffer =
            missing(Listed::HOSTCALL, "hostcall (printf, assert or malloc) without PCIe atomics")?;
    } else if listed.contains(Listed::HOSTCALL) {
        Hostcall::offer(context)?;
    }
    if listed.contains(Listed::HEAP) {
        pointers.heap = heap_address(context)?;
    }
    let mut printer = None;
    if listed.contains(Listed::PRINTF_BUFFER) {
        printer = Printer::new(context, kernel);
        pointers.printf_buffer = tripwire("printf without format strings")?;
    }
    Ok((pointers, printer))
}
