//! Arguments that are put together at run time, as a language binding must.

use std::fmt;

use aqlrt_loader::ParameterKind;
use bytemuck::Pod;

use super::{Payload, Shape, Value};
use crate::base::{LaunchError, Result};
use crate::stream::buffer::{Access, Memory, OwnedRegion};
use crate::stream::module::Kernel;

/// The arguments of one kernel, from [`Kernel::args`]. Each setter checks its argument as [`Kernel::typed`] does.
/// The list can be launched many times and changed in between, and it keeps its buffers alive.
#[derive(Clone)]
pub struct Args {
    kernel: Kernel,
    slots: Vec<Slot>,
    /// The values, each at its offset in the segment.
    bytes: Vec<u8>,
    indirect: Vec<OwnedRegion>,
}

#[derive(Clone)]
enum Slot {
    Unset,
    Bytes,
    /// From a packed block, so it may hold any pointer.
    Packed,
    /// The rest of a buffer or view, and how many of its bytes come before that.
    Memory(OwnedRegion, u64),
    Address(u64),
    Local(u32),
}

impl Kernel {
    /// A list of this kernel's arguments, with none set.
    pub fn args(&self) -> Args {
        let end = self.params().iter().map(|parameter| parameter.offset() + parameter.size()).max();
        let (slots, bytes) = (vec![Slot::Unset; self.params().len()], vec![0; end.unwrap_or(0)]);
        Args { kernel: self.clone(), slots, bytes, indirect: Vec::new() }
    }
}

impl Args {
    /// Sets a scalar, vector or struct from its bytes, which are copied.
    pub fn bytes(&mut self, index: usize, bytes: &[u8]) -> Result<()> {
        self.set(index, Shape::untyped(ParameterKind::Value, bytes.len()), Value::Bytes(bytes))
    }

    /// Sets a scalar, vector or struct.
    pub fn value<T: Pod>(&mut self, index: usize, value: T) -> Result<()> {
        self.set(index, Shape::value::<T>(), Value::Bytes(bytemuck::bytes_of(&value)))
    }

    /// Sets a pointer to `offset` bytes into a buffer or view. The buffer is kept alive, and launches are
    /// ordered with its other uses.
    pub fn buffer<M: Memory>(
        &mut self,
        index: usize,
        memory: &M,
        offset: usize,
        access: Access,
    ) -> Result<()> {
        let (region, offset) = (memory.region().with(access), offset as u64);
        if offset > region.bytes {
            return Err(self.kernel.refuse(LaunchError::ArgumentOffset {
                index,
                offset,
                size: region.bytes,
            }));
        }
        self.set(
            index,
            Shape::pointer::<M::Element>(access),
            Value::Memory(region.part(offset, region.bytes - offset)),
        )?;
        if let Slot::Memory(_, before) = &mut self.slots[index] {
            *before = offset;
        }
        Ok(())
    }

    /// Sets a pointer that is not tracked, such as null. The caller must keep the memory there valid.
    pub fn address(&mut self, index: usize, address: u64) -> Result<()> {
        self.set(index, Shape::ADDRESS, Value::Address(address))
    }

    /// Sets OpenCL's `local` pointer to this many bytes of LDS.
    pub fn local(&mut self, index: usize, bytes: u32) -> Result<()> {
        self.set(index, Shape::LOCAL, Value::Local(bytes))
    }

    /// Sets every argument from one block in which each lies at its offset. It may have padding up to the
    /// segment's size. List the buffers that it points to with [`uses`](Self::uses).
    pub fn packed(&mut self, block: &[u8]) -> Result<()> {
        let (expected, given) = (self.bytes.len(), block.len());
        if given < expected || given > self.kernel.info().kernarg().size().next_multiple_of(16) {
            return Err(self.kernel.refuse(LaunchError::PackedSize { expected, given }));
        }
        self.bytes.copy_from_slice(&block[..expected]);
        self.slots.fill(Slot::Packed);
        Ok(())
    }

    /// Keeps and orders a buffer that the kernel reaches through a pointer inside a value or another buffer.
    pub fn uses(&mut self, memory: &impl Memory, access: Access) {
        self.indirect.push(memory.region().with(access).to_owned());
    }

    /// Unsets every argument and lets go of every buffer.
    pub fn clear(&mut self) {
        self.slots.fill(Slot::Unset);
        self.indirect.clear();
    }

    fn set(&mut self, index: usize, shape: Shape, value: Value<'_>) -> Result<()> {
        let count =
            || LaunchError::ArgumentCount { expected: self.slots.len(), given: index.saturating_add(1) };
        let checked =
            self.kernel.params().get(index).ok_or_else(count).and_then(|_| shape.check(&self.kernel, index));
        checked.map_err(|problem| self.kernel.refuse(problem))?;
        self.store(index, value);
        Ok(())
    }

    /// Sets an argument that is known to fit.
    pub(super) fn store(&mut self, index: usize, value: Value<'_>) {
        self.slots[index] = match value {
            Value::Bytes(bytes) => {
                self.bytes[self.kernel.params()[index].offset()..][..bytes.len()].copy_from_slice(bytes);
                Slot::Bytes
            }
            Value::Memory(region) => Slot::Memory(region.to_owned(), 0),
            Value::Address(address) => Slot::Address(address),
            Value::Local(bytes) => Slot::Local(bytes),
        };
    }
}

impl Payload for Args {
    #[inline]
    fn each(&self, mut visit: impl FnMut(usize, Value<'_>)) {
        for (index, (slot, parameter)) in self.slots.iter().zip(self.kernel.params()).enumerate() {
            let value = match slot {
                Slot::Unset | Slot::Bytes | Slot::Packed => {
                    Value::Bytes(&self.bytes[parameter.offset()..][..parameter.size()])
                }
                Slot::Memory(region, _) => Value::Memory(region.borrow()),
                Slot::Address(address) => Value::Address(*address),
                Slot::Local(bytes) => Value::Local(*bytes),
            };
            visit(index, value);
        }
    }

    #[inline]
    fn check(&self, kernel: &Kernel) -> Result<(), LaunchError> {
        if !std::ptr::eq(self.kernel.params(), kernel.params()) && self.kernel.params() != kernel.params() {
            return Err(LaunchError::ForeignArguments { other: self.kernel.display_name() });
        }
        match self.slots.iter().position(|slot| matches!(slot, Slot::Unset)) {
            Some(index) => Err(LaunchError::ArgumentUnset { index }),
            None => Ok(()),
        }
    }

    #[inline]
    fn indirect(&self) -> &[OwnedRegion] {
        &self.indirect
    }

    fn to_args(&self, _: &Kernel) -> Args {
        self.clone()
    }

    fn bytes_before(&self, index: usize) -> u64 {
        if let Slot::Memory(_, before) = self.slots[index] { before } else { 0 }
    }

    #[inline]
    fn is_untracked(&self) -> bool {
        self.slots.iter().any(|slot| matches!(slot, Slot::Packed | Slot::Address(1..)))
    }
}

impl fmt::Debug for Args {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let set = self.slots.iter().filter(|slot| !matches!(slot, Slot::Unset)).count();
        write!(formatter, "Args({set} of {} for {})", self.slots.len(), self.kernel.name())
    }
}
