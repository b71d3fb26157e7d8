//! What a heap gives out.

use std::sync::Arc;

use kfd_sys::PAGE_SIZE;
use kfd_sys::tool::Notice;

use super::slabs::{SLAB_SIZE, Tier};
use crate::driver::{Allocation, KernelNames, Kind, Reach};
use crate::hsa::schedule::Point;

const SMALLEST_BLOCK: u64 = 256;

/// How a block is to lie among others.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Placement {
    /// Small ones share slabs. It starts at a multiple of 256 bytes, and of a page if it is as large. With guard
    /// pages it starts at a multiple of `alignment` only.
    Packed { alignment: u64 },
    /// Whole pages that are an allocation of their own while mappings are plenty, since the driver grants access
    /// and exports only whole allocations. Host memory is zeroed.
    Apart,
    /// The same whatever the cost.
    Alone,
}

impl Placement {
    #[inline]
    pub(super) fn is_packed(self) -> bool {
        matches!(self, Self::Packed { .. })
    }

    /// Packed blocks have four sizes to each doubling, so that they are often reused and waste at most a fifth.
    #[inline]
    pub(super) fn size_for(self, bytes: u64) -> u64 {
        let finest = if self.is_packed() && bytes <= PAGE_SIZE { SMALLEST_BLOCK } else { PAGE_SIZE };
        let eighth =
            bytes.checked_next_power_of_two().filter(|_| self.is_packed()).map_or(0, |power| power / 8);
        bytes.max(1).checked_next_multiple_of(eighth.clamp(finest, SLAB_SIZE)).unwrap_or(bytes)
    }
}

// An `Option` or `Result` of a block keeps its tag in this one's spare values. In a byte, that would split each move of
// the block into unaligned pieces, on which the processor stalls.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(u64)]
pub(super) enum Origin {
    Slab(Tier),
    /// An allocation that a heap may keep. Those of packed blocks serve no others, since peers may map them and a
    /// GPU's cache may hold their contents.
    Whole {
        is_packed: bool,
    },
    /// An allocation that goes back to the driver.
    Foreign,
}

/// An allocation, or part of one. Its holder gives it back to its heap.
pub(crate) struct Block {
    pub allocation: Arc<Allocation>,
    pub address: u64,
    pub size: u64,
    pub(super) origin: Origin,
    /// The size that messages give for it.
    pub(super) described_bytes: u64,
    /// Whether what was last written there may be only in its GPU's cache, from which it would later be written back.
    pub is_cached: bool,
    /// Whether other GPUs map it than did at first.
    pub(super) is_regranted: bool,
    pub(super) is_exported: bool,
    /// Whether a tool has been told of it, and so must hear of its end.
    pub(super) is_published: bool,
    /// Whether holding it back would show a tool nothing that is worth its memory.
    pub skips_quarantine: bool,
    /// The names of the code in it, which faults need for as long as that may run.
    pub names: Option<Box<KernelNames>>,
}

impl Block {
    pub(super) fn new(allocation: Arc<Allocation>, address: u64, size: u64, origin: Origin) -> Self {
        let (described_bytes, is_cached, is_regranted, is_exported, names) = Default::default();
        Self {
            allocation,
            address,
            size,
            origin,
            described_bytes,
            is_cached,
            is_regranted,
            is_exported,
            is_published: false,
            skips_quarantine: false,
            names,
        }
    }

    pub fn foreign(allocation: Allocation) -> Self {
        let (address, size) = (allocation.address(), allocation.size());
        Self::new(Arc::new(allocation), address, size, Origin::Foreign)
    }

    /// Part of it, for a block that goes back to the driver.
    #[must_use]
    pub fn narrowed(self, offset: u64, size: u64) -> Self {
        Self { address: self.address + offset, size, origin: Origin::Foreign, ..self }
    }

    #[inline]
    pub(super) fn is_in_slab(&self) -> bool {
        matches!(self.origin, Origin::Slab(_))
    }

    /// Tells the tool, if there is one, that GPUs may use its first `bytes` bytes.
    #[inline]
    pub fn publish(&mut self, bytes: u64, has_whole_pages: bool, is_initialised: bool) {
        let (port, address) = (self.allocation.vm.driver.port(), self.address);
        if port.tool().is_some() {
            self.is_published = true;
            let bytes = bytes.max(has_whole_pages.into());
            port.tell(Notice::Allocated { address, bytes, has_whole_pages, is_initialised });
        }
    }

    /// Tells the tool another length for a packed block that it knows.
    pub fn publish_length(&self, bytes: u64) {
        let notice =
            Notice::Allocated { address: self.address, bytes, has_whole_pages: false, is_initialised: true };
        self.allocation.vm.driver.port().tell(notice);
    }

    /// Whether a use of it is over. One that was lost never reached its fence.
    pub(super) fn is_rid_of(&mut self, point: &Point) -> bool {
        let is_settled = point.is_settled();
        self.is_cached |= point.is_lost() && self.allocation.kind.is_vram();
        is_settled
    }

    /// Zeroes host memory, which nobody is using.
    #[inline]
    pub(super) fn wipe(&mut self) {
        if self.allocation.is_host_mapped() && !self.allocation.kind.is_vram() {
            #[allow(unsafe_code)]
            // SAFETY: the CPU maps the block, which is this value's alone.
            unsafe {
                std::ptr::write_bytes(self.address as *mut u8, 0, self.size as usize);
            }
        }
    }

    /// Takes back what its holder granted, and says whether it can now serve another.
    #[inline]
    pub(super) fn revoke_access(&mut self) -> bool {
        if !std::mem::take(&mut self.is_regranted) || self.is_exported {
            return !self.is_exported;
        }
        let Allocation { vm, kind, .. } = &*self.allocation;
        match kind {
            Kind::User(_, Reach::Nobody) => {
                vm.driver.gpu_count() == 1 || self.allocation.map_only_on(&[]).is_ok()
            }
            Kind::User(_, Reach::Owner) => self.allocation.map_only_on(&[vm.gpu_id]).is_ok(),
            _ => false,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_waste_little_and_never_overflow() {
        let packed = |bytes| Placement::Packed { alignment: 1 }.size_for(bytes);
        assert_eq!(
            [0, 1, 256, 257, 4096, 4097, 70_000].map(packed),
            [256, 256, 256, 512, 4096, 8192, 81_920]
        );
        assert_eq!([(10 << 30) + 1, u64::MAX].map(packed), [(10 << 30) + (2 << 20), u64::MAX]);
        assert_eq!([0, 70_000].map(|bytes| Placement::Apart.size_for(bytes)), [4096, 73_728]);
    }
}
