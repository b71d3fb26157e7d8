//! The blocks that the runtime's heaps have given out, and so which bytes of global memory may be used.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;
use std::sync::PoisonError;
use std::sync::atomic::Ordering;

use aqlrt_shader::{Launch, Piece, Site};
use kfd_sys::PAGE_SIZE;
use kfd_sys::tool::Argument;

use crate::finding::bytes;
use crate::group::whole_of;
use crate::report::{Mistake, Party};
use crate::work::{Kernel, Work};
use crate::{Allocation, Checker, Finding, FindingKind, Level, Memory, MemoryKind};

/// How many blocks are remembered after their memory has gone back to the driver.
const MOST_RELEASED: usize = 4096;
/// An address that is farther than this from every block is not blamed on one.
const NEARBY: u64 = 1 << 30;

#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    Live,
    Freed,
    /// Its addresses may have been mapped again for something else.
    Released,
}

#[derive(Clone, Copy)]
struct Block {
    end: u64,
    has_whole_pages: bool,
    state: State,
}

/// By their first byte. They do not overlap.
#[derive(Default)]
pub(crate) struct Blocks {
    by_start: BTreeMap<u64, Block>,
    released: VecDeque<u64>,
}

/// Addresses that may be used alike.
#[derive(Clone, Default)]
pub(crate) struct Open {
    pub addresses: Range<u64>,
    pub is_writable: bool,
    pub is_host: bool,
}

/// Why some bytes may not be used.
pub(crate) struct Refusal {
    pub kind: FindingKind,
    pub allocation: Option<Allocation>,
    is_view: bool,
}

impl Open {
    #[inline(always)]
    pub fn admits(&self, address: u64, count: u64, writes: bool) -> bool {
        self.addresses.start <= address
            && address.saturating_add(count) <= self.addresses.end
            && (self.is_writable || !writes)
    }
}

impl Blocks {
    /// Says whether the block is new. One that is given out again while in use keeps the larger of its sizes.
    pub fn add(&mut self, Range { start, mut end }: Range<u64>, has_whole_pages: bool) -> bool {
        let earlier = self.by_start.get(&start).filter(|block| block.state == State::Live).copied();
        end = end.max(earlier.map_or(0, |block| block.end));
        let below = self.by_start.range(..start).next_back().filter(|(_, block)| block.end > start);
        let first = below.map_or(start, |(&first, _)| first);
        self.by_start.extract_if(first..end.max(start + 1), |_, _| true).count();
        self.by_start.insert(start, Block { end, has_whole_pages, state: State::Live });
        earlier.is_none()
    }

    pub fn free(&mut self, start: u64) -> Option<Range<u64>> {
        let block = self.by_start.get_mut(&start).filter(|block| block.state == State::Live)?;
        block.state = State::Freed;
        Some(start..block.end)
    }

    pub fn has_freed_within(&self, addresses: Range<u64>) -> bool {
        self.by_start.range(addresses).any(|(_, block)| block.state == State::Freed)
    }

    pub fn release(&mut self, addresses: Range<u64>) {
        for (&start, block) in
            self.by_start.range_mut(addresses).filter(|(_, block)| block.state != State::Released)
        {
            block.state = State::Released;
            self.released.push_back(start);
        }
        while let Some(start) =
            (self.released.len() > MOST_RELEASED).then(|| self.released.pop_front()).flatten()
        {
            self.by_start.extract_if(start..=start, |_, block| block.state == State::Released).count();
        }
    }

    /// The live block that holds all of some bytes, or that stands for their mapping if no heap is cutting that up.
    /// It is `lenient` if programs may use the rest of a last page.
    fn holder(&self, address: u64, count: u64, mapping: &Range<u64>, lenient: bool) -> Option<Range<u64>> {
        let below =
            self.by_start.range(..=address).next_back().filter(|(_, block)| block.state != State::Released);
        let below = below.filter(|(start, block)| **start >= mapping.start || block.end > mapping.start);
        let Some((&start, block)) = below else {
            let is_cut_up =
                self.by_start.range(mapping.clone()).any(|(_, block)| block.state != State::Released);
            return (!is_cut_up).then(|| mapping.clone());
        };
        let end =
            if lenient && block.has_whole_pages { block.end.next_multiple_of(PAGE_SIZE) } else { block.end };
        (block.state == State::Live && address.saturating_add(count) <= end).then_some(start..end)
    }

    /// The block that an access to some bytes was most likely meant for.
    pub fn nearest(&self, address: u64, count: u64) -> Option<Allocation> {
        let (below, above) =
            (self.by_start.range(..=address).next_back(), self.by_start.range(address..).next());
        let seen = |(&start, block): (&u64, &Block)| Allocation {
            freed: block.state != State::Live,
            ..Allocation::seen_from(start..block.end, address, count)
        };
        // Beside a live block and a freed one, an overrun is the likelier.
        let candidates =
            below.into_iter().chain(above).map(seen).filter(|each| each.distance.unsigned_abs() <= NEARBY);
        candidates.min_by_key(|each| (each.distance != 0, each.freed, each.distance.unsigned_abs()))
    }
}

/// Narrows a block to the part of it that a launch was given, if it was given any.
fn narrow(
    block: Range<u64>,
    arguments: &[Argument],
    address: u64,
    count: u64,
    writes: bool,
) -> Result<(Range<u64>, bool), Refusal> {
    let range = |view: &Argument| view.address..view.address + view.bytes;
    let views =
        || arguments.iter().filter(|view| block.start <= view.address && range(view).end <= block.end);
    let seen = |view: &Argument| Allocation::seen_from(range(view), address, count);
    let Some(best) = views().min_by_key(|view| (seen(view).distance.unsigned_abs(), !view.is_writable))
    else {
        return Ok((block, true));
    };
    match seen(best) {
        Allocation { distance: 0, .. } if best.is_writable || !writes => Ok((range(best), best.is_writable)),
        allocation => {
            let kind =
                if allocation.distance == 0 { FindingKind::ReadOnly } else { FindingKind::OutOfBounds };
            Err(Refusal { kind, allocation: Some(allocation), is_view: true })
        }
    }
}

impl Checker {
    /// Whether some bytes may be used, and if so how far around them that holds.
    pub(crate) fn admit(
        &self,
        memory: &dyn Memory,
        arguments: &[Argument],
        address: u64,
        count: u64,
        writes: bool,
    ) -> Result<Open, Refusal> {
        let (blocks, mapping) =
            (self.blocks.read().unwrap_or_else(PoisonError::into_inner), memory.mapping(address));
        let held = mapping.and_then(|(mapping, is_host)| {
            Some((blocks.holder(address, count, &mapping, self.level < Level::Full)?, is_host))
        });
        let Some((block, is_host)) = held else {
            let allocation = blocks.nearest(address, count);
            let is_freed = allocation.is_some_and(|allocation| allocation.freed && allocation.distance == 0);
            let kind = if is_freed { FindingKind::UseAfterFree } else { FindingKind::OutOfBounds };
            return Err(Refusal { kind, allocation, is_view: false });
        };
        let (addresses, is_writable) = narrow(block, arguments, address, count, writes)?;
        Ok(Open { addresses, is_writable, is_host })
    }

    pub(crate) fn nearest_block(&self, address: u64, count: u64) -> Option<Allocation> {
        self.blocks.read().unwrap_or_else(PoisonError::into_inner).nearest(address, count)
    }

    /// Says whether that is reported.
    #[cold]
    pub(crate) fn refuse(&self, culprit: Party<'_>, address: u64, count: u64, refusal: &Refusal) -> bool {
        let Refusal { kind, allocation, is_view } = *refusal;
        self.note(Mistake { kind, memory: Some(MemoryKind::Global), culprit, other: None }, || {
            let place = allocation.map_or("is far from any allocation".into(), |allocation| {
                let what = match kind {
                    FindingKind::ReadOnly => "an argument, which the kernel was given only to read,",
                    _ if is_view => "the view that the kernel was given,",
                    _ if allocation.freed => "a freed allocation",
                    _ => "an allocation",
                };
                format!("{} {what} of {}", allocation.relation(), bytes(allocation.bytes))
            });
            (format!("the {} of {} at {address:#x} {place}", culprit.action, bytes(count)), allocation)
        })
    }

    /// The check of [`Level::Stores`]: the addresses around some bytes that a kernel may store to as well, or else the
    /// first of those bytes that it may not. What is not mapped is left to fault.
    pub fn admit_store(&self, memory: &dyn Memory, bytes: Range<u64>) -> Result<Range<u64>, u64> {
        let mut next = bytes.start;
        loop {
            match self.admit(memory, &[], next, 1, true) {
                Ok(open) if open.addresses.end >= bytes.end => return Ok(open.addresses),
                Ok(open) => next = open.addresses.end,
                Err(_) if memory.mapping(next).is_none() => return Ok(0..0),
                Err(_) => return Err(next),
            }
        }
    }

    /// A number that changes whenever an answer of [`admit_store`](Self::admit_store) may have.
    pub fn blocks_version(&self) -> u64 {
        self.blocks_version.load(Ordering::Acquire)
    }

    /// Reports a store that was not admitted, unless its kernel is exempt. `pieces` are all that its instruction
    /// touches, and `address` is the first byte that it may not.
    pub fn refuse_store(
        &self,
        memory: &dyn Memory,
        launch: &Launch,
        (site, pieces): (Site, &[Piece]),
        address: u64,
    ) -> Vec<Finding> {
        let kernel = Kernel {
            is_cooperative: false,
            launch: launch.clone(),
            arguments: Vec::new(),
            code_version: self.process.code_version(),
        };
        let work = Work::new(0, 0, Default::default(), Some(kernel));
        let stray = pieces.iter().find(|piece| piece.holds_global(address));
        let (address, count) = stray.map_or((address, 1), |piece| whole_of(pieces, piece));
        if let Err(refusal) = self.admit(memory, &[], address, count, true) {
            self.refuse(Party { work: &work, site: Some(site), action: "store" }, address, count, &refusal);
        }
        self.conclude(&work)
    }
}
