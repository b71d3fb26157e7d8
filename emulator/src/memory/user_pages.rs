//! Finds the user-pointer buffers that a change to the CPU's mappings affects.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::HostMemory;

/// Buffers by size class, CPU address and handle. Within a class, no buffer that starts further below an
/// address than the class's size can reach it, which keeps a search short.
#[derive(Default)]
pub(crate) struct UserPages(BTreeMap<u32, BTreeMap<(u64, u64), Arc<HostMemory>>>);

fn size_class(memory: &HostMemory) -> u32 {
    memory.bytes().ilog2() + 1
}

impl UserPages {
    pub fn insert(&mut self, handle: u64, memory: &Arc<HostMemory>) {
        self.0.entry(size_class(memory)).or_default().insert((memory.address(), handle), Arc::clone(memory));
    }

    pub fn remove(&mut self, handle: u64, memory: &HostMemory) {
        self.0.entry(size_class(memory)).or_default().remove(&(memory.address(), handle));
    }

    pub fn overlapping(&self, address: u64, length: u64) -> Vec<Arc<HostMemory>> {
        let end = address.saturating_add(length);
        self.0
            .iter()
            .flat_map(|(class, buffers)| buffers.range((address.saturating_sub(1 << class), 0)..(end, 0)))
            .filter(|(_, memory)| memory.address() + memory.bytes() > address)
            .map(|(_, memory)| Arc::clone(memory))
            .collect()
    }
}
