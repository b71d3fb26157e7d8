//! A module's global variables.

use bytemuck::Pod;

use super::Module;
use crate::base::{Result, invalid, zeroed_vec};
use crate::stream::Order;
use crate::stream::buffer::{Access, Region, byte_size};

/// A `__device__` or `__constant__` variable. It keeps its module loaded.
///
/// Reading and writing block, and first wait for every submitted launch of the module.
#[derive(Clone, Debug)]
pub struct Variable {
    module: Module,
    info: aqlrt_loader::Variable,
}

impl Variable {
    pub(super) fn new(module: &Module, info: &aqlrt_loader::Variable) -> Self {
        Self { module: module.clone(), info: info.clone() }
    }

    /// The address at which kernels see it.
    pub fn address(&self) -> u64 {
        self.module.0.peek().base + self.info.offset()
    }

    /// Its size in bytes.
    pub fn size(&self) -> u64 {
        self.info.size()
    }

    /// Its contents, as elements whose size divides its own.
    pub fn read<T: Pod>(&self) -> Result<Vec<T>> {
        let (name, size, element) = (self.info.name(), self.size(), byte_size::<T>(1));
        if !size.is_multiple_of(element) {
            return Err(invalid!(
                "{name} has {size} bytes, which are not a whole number of {element}-byte elements"
            ));
        }
        let mut elements = zeroed_vec((size / element) as usize)?;
        self.access(|order, region| order.read_in_order(region, bytemuck::cast_slice_mut(&mut elements)))?;
        Ok(elements)
    }

    /// Replaces its contents.
    pub fn write<T: Pod>(&self, elements: &[T]) -> Result<()> {
        let (name, size, given) = (self.info.name(), self.size(), size_of_val(elements));
        if size != given as u64 {
            return Err(invalid!("{name} has {size} bytes, got {given}"));
        }
        self.access(|order, region| order.write(bytemuck::cast_slice(elements), region))
    }

    fn access(&self, work: impl FnOnce(&mut Order, Region<'_>) -> Result<()>) -> Result<()> {
        let code = &self.module.0.get()?.code;
        // Launches count as reading the code, though they may write its variables.
        code.peek().wait(Access::ReadWrite)?;
        let mut order = Order::urgent(&code.peek().context)?;
        work(&mut order, Region { address: self.address(), ..code.region(self.size(), Access::Read) })?;
        order.finish().wait()
    }
}
