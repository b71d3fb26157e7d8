//! Buffers that grow where they are.

use std::sync::Arc;

use bytemuck::Pod;

use super::sealed::Located;
use super::{Access, Buffer, Lease, byte_size};
use crate::base::{Result, invalid};
use crate::driver::{Allocation, Growth};
use crate::hsa::heap::{Block, MemoryKind};
use crate::stream::{DeviceContext, Order};

/// Marks a [`Buffer`] in the GPU's memory that can change its length. It reserves addresses for its maximum length.
#[derive(Debug)]
pub enum InPlace {}

/// A buffer that grows without moving, from [`Device::growable`](crate::Device::growable). Work that is under way,
/// argument lists, graphs and pointers into it all stay valid, and nothing is copied.
///
/// ```
/// let gpu = aqlrt::Device::emulated("gfx1100")?;
/// let (mut stream, mut tokens) = (gpu.stream()?, gpu.growable::<u32>(1 << 30)?);
/// let address = tokens.address();
/// stream.extend(&mut tokens, &[7, 8])?;
/// stream.resize(&mut tokens, 1 << 20)?;
/// assert_eq!(stream.download(&tokens.slice(..3)?)?, [7, 8, 0]);
/// assert_eq!(tokens.address(), address);
/// # Ok::<(), aqlrt::Error>(())
/// ```
pub type Growable<T> = Buffer<T, InPlace>;

impl<T: Pod> Growable<T> {
    pub(crate) fn reserve(context: &Arc<DeviceContext>, max_len: usize) -> Result<Self> {
        let (kind, bytes) = (MemoryKind::VRAM.for_driver(context.vm.large_bar), byte_size::<T>(max_len));
        let mut block = Block::foreign(Allocation::growing(&context.vm, kind, bytes)?).narrowed(0, bytes);
        block.skips_quarantine = true;
        block.publish(0, false, true);
        Ok(Self::new(Lease::new(context, context.heap(MemoryKind::VRAM).adopt(block)), 0))
    }

    fn growth(&self) -> Result<&Growth> {
        Ok(self.lease.get()?.allocation().growth.as_ref().expect("it was made with one"))
    }

    /// The most elements that it can have.
    pub fn max_len(&self) -> usize {
        (self.lease.peek().block().size / byte_size::<T>(1)) as usize
    }

    /// The most elements that it can have without taking more memory.
    pub fn capacity(&self) -> usize {
        self.growth().map_or(0, |growth| (growth.backed() / byte_size::<T>(1)) as usize).min(self.max_len())
    }

    /// Makes it no longer than `len` elements. It keeps its memory.
    pub fn truncate(&mut self, len: usize) {
        self.len = self.len.min(len);
    }

    /// Gives back the pieces of memory that lie wholly past its elements. It waits for the work that uses the buffer.
    pub fn shrink_to_fit(&mut self) -> Result<()> {
        if !self.lease.is_unique() {
            return Err(invalid!(
                "an argument list or a graph still refers to the buffer's memory; drop it first"
            ));
        }
        self.lease.get()?.await_idle()?;
        self.lease.peek().block().publish_length(byte_size::<T>(self.len));
        self.growth()?.shrink(byte_size::<T>(self.len))
    }

    /// Adds `count` elements, which `write` sets. After an error the length is as it was.
    pub(crate) fn append(
        &mut self,
        order: &mut Order,
        count: usize,
        write: impl FnOnce(&mut Order, super::Region<'_>) -> Result<()>,
    ) -> Result<()> {
        let (len, max_len) = (self.len.saturating_add(count), self.max_len());
        if len > max_len {
            return Err(invalid!(
                "the buffer cannot have {len} elements; make it with a longer limit than {max_len}"
            ));
        }
        let Allocation { vm, kind, .. } = self.lease.get()?.allocation();
        self.growth()?.grow(vm, *kind, byte_size::<T>(len))?;
        // Earlier work and argument lists may still use what was truncated, so a tool is told only of growth.
        if vm.driver.port().tool().is_some() && self.growth()?.lengthen(byte_size::<T>(len)) {
            self.lease.peek().block().publish_length(byte_size::<T>(len));
        }
        write(
            order,
            self.region().part(byte_size::<T>(self.len), byte_size::<T>(count)).with(Access::ReadWrite),
        )?;
        self.len = len;
        Ok(())
    }
}
