//! Memory whose use by the GPU nobody tracks.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::AtomicU32;

use crate::context::Context;
use crate::driver::{Allocation, Purpose};
use crate::error::invalid;
use crate::fork::LeakInChild;
use crate::{Device, Result};

/// Whole pages that a GPU can reach. Dropping it unmaps them at once, so a kernel that still uses them faults.
pub struct RawMemory(LeakInChild<(Allocation, Arc<Context>)>);

impl Device {
    /// Zeroed host memory that the CPU and every open GPU can use at the same time. It can hold kernargs.
    pub fn host_memory(&self, bytes: u64) -> Result<RawMemory> {
        let context = self.context()?;
        Ok(RawMemory::new(context.host_memory.allocate(bytes, Purpose::Buffer(bytes))?, context))
    }

    /// VRAM with unspecified contents, which only this GPU can use.
    pub fn device_memory(&self, bytes: u64) -> Result<RawMemory> {
        let context = self.context()?;
        Ok(RawMemory::new(context.device_memory.allocate(bytes, Purpose::Buffer(bytes))?, context))
    }
}

impl RawMemory {
    fn new(allocation: Allocation, context: &Arc<Context>) -> Self {
        Self(LeakInChild::new((allocation, Arc::clone(context))))
    }

    /// The address at which kernels see it.
    pub fn address(&self) -> u64 {
        self.0.peek().0.address()
    }

    /// Its size in bytes.
    pub fn size(&self) -> u64 {
        self.0.peek().0.size()
    }

    /// Host memory as bytes. It does not wait for the GPU.
    pub fn bytes_mut(&mut self) -> Result<&mut [u8]> {
        self.check_host()?;
        Ok(self.0.get_mut()?.0.bytes_mut())
    }

    /// Host memory as words that a running kernel may use too.
    pub fn atomics(&self) -> Result<&[AtomicU32]> {
        self.check_host()?;
        Ok(self.0.get()?.0.atomics(0, self.size() as usize / 4))
    }

    fn check_host(&self) -> Result<()> {
        match self.0.peek().0.is_host_mapped() {
            true => Ok(()),
            false => Err(invalid!("the CPU cannot reach this VRAM; use `Device::host_memory`")),
        }
    }
}

impl fmt::Debug for RawMemory {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "RawMemory({} bytes at {:#x})", self.size(), self.address())
    }
}
