//! A machine's GPUs, and the process's one connection to their driver.

mod connection;
#[cfg(feature = "emulator")]
mod emulator;
mod listing;
mod settings;
mod visible;

use std::sync::{Arc, OnceLock};

use kfd_sys::topology::{Topology, TopologyFiles};
use kfd_sys::{Linux, Os};

use self::connection::Connection;
#[cfg(feature = "emulator")]
pub use self::emulator::software;
use self::listing::{Candidate, Listing};
pub use self::listing::{GpuStatus, check_supported};
pub use self::settings::Settings;
use crate::base::sync::{Lock, Rank};
use crate::base::{Epoch, Error, LeakInChild, Result};
use crate::device::Device;
use crate::driver::VramRange;

/// A machine: this one, or one of software GPUs. Most programs need only [`Device::open`].
///
/// Making one reads the driver's topology and makes no ioctl.
#[derive(Clone)]
pub struct System(Arc<LeakInChild<Host>>);

struct Host {
    listing: Listing,
    connection: Lock<Option<Arc<Connection>>>,
}

impl System {
    /// The process's system: this machine or, with the `emulator` feature, the one that `AQLRT_EMULATE`
    /// lists. It is made on first use and lasts, because the driver's state for a process does.
    pub fn current() -> Result<Self> {
        /// One link for each generation of forked children, so that none meets a lock of its parent.
        struct Generation {
            system: Lock<Option<System>>,
            child: OnceLock<Box<Generation>>,
        }
        const fn empty() -> Generation {
            Generation { system: Lock::new(Rank::System, None), child: OnceLock::new() }
        }
        static FIRST: Generation = empty();

        let generation =
            (0..Epoch::current().0).fold(&FIRST, |parent, _| parent.child.get_or_init(|| Box::new(empty())));
        let mut current = generation.system.lock();
        if let Some(system) = &*current {
            return Ok(system.clone());
        }
        let system = Self::new(Self::kernel_from_environment()?, Settings::from_environment()?)?;
        Ok(current.insert(system).clone())
    }

    fn kernel_from_environment() -> Result<Arc<dyn Os>> {
        #[cfg(feature = "emulator")]
        if let Some(machine) = emulator::from_environment()? {
            return Ok(machine);
        }
        Ok(Arc::new(Linux))
    }

    /// A system on any implementation of the driver, such as a software machine. Each can back only one system; for
    /// Linux itself use [`current`](Self::current).
    pub fn new(os: Arc<dyn Os>, settings: Settings) -> Result<Self> {
        let inner = Host { listing: Listing::read(os, settings)?, connection: Lock::new(Rank::System, None) };
        Ok(Self(Arc::new(LeakInChild::new(inner))))
    }

    /// The driver's nodes.
    pub fn topology(&self) -> &Topology {
        &self.0.peek().listing.topology
    }

    /// The files behind [`topology`](Self::topology), for a node's banks and links.
    pub fn topology_files(&self) -> &dyn TopologyFiles {
        &*self.0.peek().listing.os
    }

    /// Every GPU, with its index or the reason why it cannot be used. It opens each GPU's device
    /// files, and makes no ioctl.
    pub fn gpus(&self) -> Result<Vec<GpuStatus>> {
        Ok(self.0.get()?.listing.survey())
    }

    /// How many indices [`device`](Self::device) knows.
    pub fn device_count(&self) -> Result<usize> {
        Ok(self.0.get()?.listing.usable().count())
    }

    /// Opens a GPU by its index among the usable ones. GPUs with higher indices are left asleep, except those from
    /// gfx11 on, whose firmware the driver calls when a process starts.
    pub fn device(&self, index: usize) -> Result<Device> {
        self.open(&index.to_string(), |position, _| position == index)
    }

    /// Opens a GPU by UUID (`GPU-` and 16 hex digits) or PCI address (`0000:03:00.0` or `03:00.0`).
    pub fn find_device(&self, name: &str) -> Result<Device> {
        self.open(&format!("{name:?}"), |_, candidate| candidate.is_called(name))
    }

    /// The allocation that an address lies in, if that is in the memory of one of its GPUs.
    pub fn vram_at(&self, address: u64) -> Result<Option<VramRange>> {
        Ok(self.0.get()?.connection.lock().as_ref().and_then(|open| open.driver.table.vram_at(address)))
    }

    fn open(&self, wanted: &str, matches: impl Fn(usize, &Candidate) -> bool) -> Result<Device> {
        let Host { listing, connection } = self.0.get()?;
        let found = listing.usable().enumerate().find(|(index, candidate)| matches(*index, candidate));
        let (index, candidate) = found.ok_or_else(|| listing.explain_absence(wanted))?;
        let connection = match &mut *connection.lock() {
            Some(connection) => Arc::clone(connection),
            unopened => Arc::clone(unopened.insert(Arc::new(Connection::open(listing)?))),
        };
        let context = connection.context(listing, index, candidate)?;
        Ok(Device::new(context, listing.settings.stand_in))
    }
}

impl Device {
    /// Opens a GPU of the process's [`System`] by index. It never falls back to a software GPU.
    pub fn open(index: usize) -> Result<Self> {
        System::current()?.device(index)
    }

    /// How many indices [`open`](Self::open) knows: 0 on a machine with no driver. A GPU that this user may not open is
    /// counted too, so that opening it gives an error that says how to get access.
    pub fn count() -> Result<usize> {
        match System::current() {
            Err(Error::NoDriver) => Ok(0),
            system => system?.device_count(),
        }
    }

    /// Opens a GPU by UUID (`GPU-` and 16 hex digits) or PCI address (`0000:03:00.0`).
    pub fn find(name: &str) -> Result<Self> {
        System::current()?.find_device(name)
    }
}

impl std::fmt::Debug for System {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.debug_struct("System").field("gpus", &self.topology().gpus().count()).finish()
    }
}
