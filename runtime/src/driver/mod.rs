//! The open driver: each GPU's address space, the memory in them, and events.

mod address_map;
mod allocation;
mod doorbells;
mod events;
mod memory;
mod range;
mod supply;
mod table;
mod vm;

use kfd_sys::ioctl::kfd_process_device_apertures;
use kfd_sys::{CallError, Errno, Kfd};

pub use self::address_map::{AddressMap, Addressed};
pub(crate) use self::allocation::{Allocation, Kind, Reach};
pub(crate) use self::events::{Event, Events};
use self::memory::Everywhere;
pub(crate) use self::range::AddressRange;
pub(crate) use self::supply::{Cache, Effort, IdleQueues, Supply};
pub(crate) use self::table::{AddressTable, KernelNames, Purpose, Tripwire, display_name};
pub(crate) use self::vm::Vm;
use crate::base::sync::Lock;
use crate::base::{Error, Result};

pub(crate) struct Driver {
    pub kfd: Kfd,
    pub minor_version: u32,
    apertures: Vec<kfd_process_device_apertures>,
    pub table: AddressTable,
    pub supply: Supply,
    everywhere: Everywhere,
    /// The event page's address and the event that was made with it.
    event_page: Lock<Option<(u64, u32)>>,
}

impl Driver {
    pub fn gpu_count(&self) -> usize {
        self.apertures.len()
    }

    pub fn new(kfd: Kfd, minor_version: u32, gpu_count: u32) -> Result<Self> {
        Ok(Self {
            apertures: kfd.apertures(gpu_count)?,
            kfd,
            minor_version,
            table: AddressTable::default(),
            supply: Supply::new(),
            everywhere: Everywhere::new(),
            event_page: Lock::default(),
        })
    }
}

/// Reads some errnos of a set-up call as the sign that the process has made it before.
pub(crate) fn other_runtime_if(errnos: &[Errno]) -> impl Fn(CallError) -> Error + '_ {
    |error| if errnos.contains(&error.errno) { Error::OtherRuntime(error) } else { error.into() }
}

/// Makes a call whose failure nobody could be told of, repeating it while the kernel is short of memory.
pub(crate) fn insist(call: impl Fn() -> Result<(), CallError>) -> Result<(), CallError> {
    let mut result = call();
    for _ in 0..3 {
        if result.is_err_and(|error| error.errno == Errno::ENOMEM) {
            std::thread::yield_now();
            result = call();
        }
    }
    result.inspect_err(|error| tracing::warn!(%error, "a driver call failed"))
}
