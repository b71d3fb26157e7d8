//! What running kernels ask of the host.

mod console;
mod format;
mod hostcall;
mod printf;

use std::sync::Arc;

use aqlrt_loader::{HiddenArguments, Kernel, Services};
use kfd_sys::topology::HSA_IOLINK_FLAGS_NO_ATOMICS_64_BIT;

pub(crate) use self::console::Console;
pub(crate) use self::hostcall::Hostcall;
pub(crate) use self::printf::{PrintfBuffer, PrintfFormats};
use crate::context::Context;
use crate::driver::Tripwire;
use crate::module::display_name;
use crate::sync::lock;
use crate::{Error, LaunchError, Result};

/// The service pointers of a kernel, and its format strings if it prints through a buffer.
///
/// A compiler lists a pointer unless it can prove it unused. So a kernel that lists only some is refused if
/// one is missing. One that lists them wholesale, as unoptimised code does, gets addresses at which a use
/// faults by name.
pub(crate) fn provide(
    context: &Context,
    kernel: &Kernel,
    version: u32,
) -> Result<(HiddenArguments, Option<Arc<PrintfFormats>>)> {
    let (vm, listed) = (&context.vm, kernel.kernarg().services());
    let is_wholesale =
        version < 5 || listed.contains(Services::HOSTCALL | Services::MULTIGRID_SYNC | Services::HEAP);
    let tripwire = |name| Ok::<_, Error>(lock(&vm.driver.registry).tripwire(vm, Tripwire::Service(name))?);
    let missing = |service, name| match listed.contains(service) {
        false => Ok(0),
        true if is_wholesale => tripwire(name),
        true => {
            Err(Error::Launch { kernel: display_name(kernel), problem: LaunchError::MissingService(name) })
        }
    };
    let mut pointers = HiddenArguments {
        heap: missing(Services::HEAP, "the device heap (malloc or new)")?,
        multigrid_sync: missing(
            Services::MULTIGRID_SYNC,
            "grid-wide synchronisation (a cooperative launch)",
        )?,
        default_queue: missing(Services::DEFAULT_QUEUE, "device-side enqueue")?,
        completion_action: missing(Services::COMPLETION_ACTION, "device-side enqueue")?,
        ..Default::default()
    };
    if vm.host_link.is_some_and(|link| link.flags & HSA_IOLINK_FLAGS_NO_ATOMICS_64_BIT != 0) {
        pointers.hostcall_buffer =
            missing(Services::HOSTCALL, "hostcall (printf or assert) without PCIe atomics")?;
    } else if listed.contains(Services::HOSTCALL) {
        pointers.hostcall_buffer = Hostcall::address(context)?;
    }
    let mut formats = None;
    if listed.contains(Services::PRINTF_BUFFER) {
        formats = PrintfFormats::parse(kernel.printf_formats()).map(Arc::new);
        pointers.printf_buffer = tripwire("printf without format strings")?;
    }
    Ok((pointers, formats))
}
