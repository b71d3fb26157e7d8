//! One heap: it cuts slabs, keeps dropped allocations, and holds blocks back until GPUs are done with them.

use std::collections::BTreeMap;
use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use kfd_sys::PAGE_SIZE;
use kfd_sys::tool::Notice;

use super::MemoryKind;
use super::block::{Block, Origin, Placement};
use super::quarantine::Quarantine;
use super::slabs::{Gap, LARGEST_PART, Slabs, Tier};
use crate::base::sync::{Lock, Rank};
use crate::base::{Error, Result};
use crate::driver::{AddressRange, Allocation, Cache, Effort, Kind, Purpose, Vm};
use crate::hsa::schedule::{Point, Scheduler, Timeline};

/// An allocation takes two of the 65,530 mappings that Linux allows a process by default. So while a heap has
/// this many blocks apart, it cuts further small ones from slabs.
const MOST_BLOCKS_APART: usize = 8192;

pub(crate) struct Store {
    vm: Arc<Vm>,
    scheduler: Arc<Scheduler>,
    kind: Kind,
    /// The unused bytes that a tool wants after each block of a slab.
    gap_bytes: u64,
    inventory: Lock<Inventory>,
}

#[derive(Default)]
struct Inventory {
    /// Whole allocations by size, and by whether they are for packed blocks.
    kept: HashMap<(u64, bool), Vec<Block>>,
    kept_bytes: u64,
    slabs: Slabs<Arc<Allocation>>,
    /// Whether the next slab for small blocks is to be a [`Tier::FirstSmall`].
    starts_small: bool,
    blocks_apart: usize,
    /// The gap, in whole pages, after a block that was to lie apart and is cut from a slab.
    gap_apart: u64,
    quarantine: Quarantine,
    /// Dropped blocks that GPUs still use, by [`RetiringKey`].
    retiring: BTreeMap<RetiringKey, (Block, Vec<Point>)>,
    tickets: u64,
    /// What is about to go back to the driver.
    leaving: Vec<Block>,
}

/// The id of the one timeline that may have a block again at once, or 0; the block's size; and a number of its own.
type RetiringKey = (u64, u64, u64);

/// A block that goes back to its heap on drop, once its uses are over.
pub(crate) struct Loaned {
    store: Arc<Store>,
    block: Option<Block>,
    pub uses: Vec<Point>,
}

impl Store {
    pub fn new(vm: &Arc<Vm>, scheduler: &Arc<Scheduler>, kind: MemoryKind) -> Arc<Self> {
        let (gap_bytes, quarantine_bytes) = vm
            .driver
            .port()
            .tool()
            .map_or((0, 0), |tool| (tool.gap_bytes.min(LARGEST_PART), tool.quarantine_bytes));
        let kind = kind.for_driver(vm.large_bar);
        let inventory = Inventory {
            starts_small: !kind.is_vram(),
            gap_apart: gap_bytes.next_multiple_of(PAGE_SIZE),
            quarantine: Quarantine::new(quarantine_bytes),
            ..Inventory::default()
        };
        let inventory = Lock::new(Rank::Heap, inventory);
        let store = Arc::new(Self {
            vm: Arc::clone(vm),
            scheduler: Arc::clone(scheduler),
            kind,
            gap_bytes,
            inventory,
        });
        vm.driver.supply.register(&store);
        store
    }

    /// A whole allocation gets no gap, since an unmapped page follows it.
    #[inline]
    fn size_for(&self, bytes: u64, placement: Placement) -> u64 {
        let size = placement.size_for(bytes);
        if self.gap_bytes == 0 || !placement.is_packed() || size > LARGEST_PART {
            return size;
        }
        // The next size up would waste a quarter of a power of two, so a block grows by no more pages than it must.
        let spaced = bytes + self.gap_bytes;
        size.max(placement.size_for(spaced).min(spaced.next_multiple_of(PAGE_SIZE)))
    }

    /// A block that no work uses. Its contents are stale, unless its placement says otherwise.
    #[inline(always)]
    pub fn take(&self, bytes: u64, placement: Placement, effort: Effort) -> Result<Block> {
        let mut block = self.take_undescribed(bytes, placement, effort)?;
        // The runtime writes every other block before a user gets it.
        self.describe(&mut block, bytes, placement, placement != Placement::Apart || !self.kind.is_vram());
        Ok(block)
    }

    #[inline(always)]
    fn take_undescribed(&self, bytes: u64, placement: Placement, effort: Effort) -> Result<Block> {
        self.vm.check()?;
        let size = self.size_for(bytes, placement);
        let found = self.inventory.lock().find(size, placement);
        let (mut block, is_new) = match found {
            Some(block) => (block, false),
            None => self.make(bytes, placement, effort)?,
        };
        if !placement.is_packed() && !is_new {
            block.wipe();
        }
        Ok(block)
    }

    /// A packed block that no work uses, except perhaps earlier work of a timeline. The runtime writes all of it.
    pub fn lend(
        self: &Arc<Self>,
        bytes: u64,
        alignment: u64,
        to: Option<&Timeline>,
        effort: Effort,
    ) -> Result<Loaned> {
        self.lend_as(bytes, Placement::Packed { alignment }, to, effort, true)
    }

    /// As [`lend`](Self::lend), for a block that a user gets unwritten. A tool reports reads of what is never set.
    pub fn lend_blank(
        self: &Arc<Self>,
        bytes: u64,
        alignment: u64,
        to: Option<&Timeline>,
        effort: Effort,
    ) -> Result<Loaned> {
        self.lend_as(bytes, Placement::Packed { alignment }, to, effort, false)
    }

    fn lend_as(
        self: &Arc<Self>,
        bytes: u64,
        placement: Placement,
        to: Option<&Timeline>,
        effort: Effort,
        is_initialised: bool,
    ) -> Result<Loaned> {
        let reused = to.and_then(|timeline| {
            let (id, size, retiring) =
                (timeline.id, self.size_for(bytes, placement), &mut self.inventory.lock().retiring);
            let (&key, _) = retiring.range((id, size, 0)..=(id, size, u64::MAX)).next_back()?;
            retiring.remove(&key)
        });
        let (mut block, uses) = match reused {
            Some(reused) => reused,
            None => (self.take_undescribed(bytes, placement, effort)?, Vec::new()),
        };
        self.describe(&mut block, bytes, placement, is_initialised);
        Ok(Loaned { store: Arc::clone(self), block: Some(block), uses })
    }

    /// Makes any block go back by way of this heap.
    pub fn adopt(self: &Arc<Self>, block: Block) -> Loaned {
        Loaned { store: Arc::clone(self), block: Some(block), uses: Vec::new() }
    }

    #[inline(always)]
    fn describe(&self, block: &mut Block, bytes: u64, placement: Placement, is_initialised: bool) {
        block.publish(bytes, !placement.is_packed(), is_initialised);
        if matches!(block.origin, Origin::Whole { .. })
            && std::mem::replace(&mut block.described_bytes, bytes) != bytes
        {
            self.vm.driver.table.set_purpose(block.address, Purpose::Buffer(bytes));
        }
    }

    /// Also says whether the memory comes straight from the driver.
    #[cold]
    fn make(&self, bytes: u64, placement: Placement, effort: Effort) -> Result<(Block, bool)> {
        if effort > Effort::Heaps && !self.inventory.lock().retiring.is_empty() {
            self.scheduler.collect();
        }
        let made = self.vm.obtain(self.kind, effort, || self.attempt(bytes, placement));
        made.map_err(|error| match error {
            Error::OutOfMemory { place, available, .. } => {
                Error::OutOfMemory { place, requested: bytes, available }
            }
            other => other,
        })
    }

    fn attempt(&self, bytes: u64, placement: Placement) -> Result<(Block, bool)> {
        let allocate = |size, purpose| Allocation::new(&self.vm, self.kind, size, purpose);
        if self.vm.driver.has_guard_pages {
            let block = Block::foreign(allocate(bytes, Purpose::Buffer(bytes))?);
            let Placement::Packed { alignment } = placement else { return Ok((block, true)) };
            let offset = (block.size - bytes) / alignment * alignment;
            return Ok((block.narrowed(offset, bytes), true));
        }
        let (size, mut inventory) = (self.size_for(bytes, placement), self.inventory.lock());
        if let Some(block) = inventory.find(size, placement) {
            return Ok((block, false));
        }
        let tier = match inventory.tier_for(size, placement) {
            Some(Tier::Small) if std::mem::take(&mut inventory.starts_small) => Some(Tier::FirstSmall),
            tier => tier,
        };
        drop(inventory);
        if let Some(tier) = tier {
            let kept = self.inventory.lock().take_kept(tier.slab_size(), placement.is_packed());
            let slab = kept.map_or_else(|| allocate(tier.slab_size(), Purpose::Pool).map(Block::foreign), Ok);
            let mut inventory = self.inventory.lock();
            let cut = match slab {
                Ok(slab) => {
                    self.vm.driver.table.set_purpose(slab.address, Purpose::Pool);
                    self.restock(&mut inventory, Block { origin: Origin::Slab(tier), ..slab });
                    inventory.cut(tier, size)
                }
                // There may be room among blocks of other sizes, or for the block alone.
                Err(error) if error.is_shortage() => [Tier::Small, Tier::Medium, Tier::Large]
                    .into_iter()
                    .filter(|_| placement.is_packed())
                    .find_map(|tier| inventory.slabs.cut(tier, size.next_multiple_of(PAGE_SIZE))),
                Err(error) => return Err(error),
            };
            if let Some(gap) = cut {
                return Ok((Block::from(gap), false));
            }
        }
        // The rounding is only for the sake of reuse.
        let allocation = allocate(size, Purpose::Buffer(bytes)).or_else(|error| {
            match error.is_shortage() && size - bytes >= PAGE_SIZE {
                true => allocate(bytes, Purpose::Buffer(bytes)),
                false => Err(error),
            }
        })?;
        let origin = if placement == Placement::Alone {
            Origin::Foreign
        } else {
            Origin::Whole { is_packed: placement.is_packed() }
        };
        self.inventory.lock().blocks_apart += usize::from(placement == Placement::Apart);
        Ok((Block { origin, described_bytes: bytes, ..Block::foreign(allocation) }, true))
    }

    /// Takes back a block that no GPU uses.
    #[inline(always)]
    pub fn release(&self, block: Block) {
        self.change(|inventory| {
            inventory.blocks_apart -= usize::from(block.origin == Origin::Whole { is_packed: false });
            self.take_back(inventory, block);
        });
    }

    /// Ends the life of a block that was given out.
    #[inline(always)]
    fn take_back(&self, inventory: &mut Inventory, mut block: Block) {
        if !std::mem::take(&mut block.is_published) {
            return self.restock(inventory, block);
        }
        self.vm.driver.port().tell(Notice::Freed { address: block.address });
        if !inventory.quarantine.wants(&block) || !self.vm.is_open() {
            return self.restock(inventory, block);
        }
        block.names = None;
        inventory.quarantine.push(block);
        while let Some(oldest) = inventory.quarantine.pop_excess() {
            self.restock(inventory, oldest);
        }
    }

    /// Changes the inventory, and then frees what that has left over.
    #[inline(always)]
    fn change<R>(&self, change: impl FnOnce(&mut Inventory) -> R) -> R {
        let mut inventory = self.inventory.lock();
        let (result, has_leftovers) = (change(&mut inventory), !inventory.leaving.is_empty());
        drop(inventory);
        if has_leftovers {
            self.vm.driver.supply.give_back(|| {
                let leaving = std::mem::take(&mut self.inventory.lock().leaving);
                drop(leaving);
            });
        }
        result
    }

    #[inline(always)]
    fn restock(&self, inventory: &mut Inventory, mut block: Block) {
        (block.names, block.skips_quarantine) = (None, false);
        match block.origin {
            Origin::Whole { is_packed } => self.keep(inventory, block, is_packed),
            Origin::Foreign => inventory.leaving.push(block),
            // Another process may go on using the block, so the slab serves no more, and goes with its last block.
            Origin::Slab(_) if block.allocation.was_exported() => {
                inventory.slabs.forget(block.allocation.address(), block.allocation.size());
                inventory.leaving.push(block);
            }
            Origin::Slab(tier) => {
                let Block { allocation: memory, address, size, is_cached, .. } = block;
                let gap = Gap { slab_address: memory.address(), memory, tier, address, size, is_cached };
                if let Some(empty) = inventory.slabs.add(gap) {
                    let is_packed = tier != Tier::Apart;
                    let slab = Block {
                        origin: Origin::Whole { is_packed },
                        is_regranted: !is_packed,
                        ..Block::from(empty)
                    };
                    self.keep(inventory, slab, is_packed);
                }
                if !self.vm.is_open() {
                    inventory.leaving.extend(inventory.slabs.take_empty().into_iter().map(Block::from));
                }
            }
        }
    }

    #[inline(always)]
    fn keep(&self, inventory: &mut Inventory, mut block: Block, is_packed: bool) {
        // HSA programs often share a GPU with other processes, so less is kept for them.
        let (limit, largest) = match (is_packed, self.kind.is_vram()) {
            (true, _) => [(self.vm.vram_size / 4).min(1 << 30); 2].into(),
            (false, true) => [1, 4].map(|part| (self.vm.vram_size / 16).min(256 << 20) / part).into(),
            (false, false) => (64 << 20, 16 << 20),
        };
        if block.size > largest || !self.vm.is_open() || !block.revoke_access() {
            return inventory.leaving.push(block);
        }
        // Starting afresh also rids it of sizes that are no longer asked for.
        if inventory.kept_bytes + block.size > limit {
            inventory.give_up_kept();
        }
        inventory.kept_bytes += block.size;
        inventory.kept.entry((block.size, is_packed)).or_default().push(block);
    }

    /// Hangs a retiring block on the next of its uses, or restocks it if they are all over.
    fn retire(self: Arc<Self>, key: RetiringKey) {
        let next_use = self.change(|inventory| {
            let (block, uses) = inventory.retiring.get_mut(&key)?;
            while uses.pop_if(|last| block.is_rid_of(last)).is_some() {}
            let next_use = uses.last().cloned();
            if next_use.is_none() {
                let (block, _) = inventory.retiring.remove(&key)?;
                self.take_back(inventory, block);
            }
            next_use
        });
        if let Some(point) = next_use {
            point.timeline.station.scheduler.lock().after(&point, Box::new(move || self.retire(key)));
        }
    }

    pub fn kept_bytes(&self) -> u64 {
        self.inventory.lock().kept_bytes
    }

    /// Frees all that nothing uses, and says whether there was anything.
    pub fn trim(&self) -> bool {
        self.change(|inventory| {
            self.give_up_unused(inventory);
            !inventory.leaving.is_empty()
        })
    }

    fn give_up_unused(&self, inventory: &mut Inventory) {
        let settled: Vec<_> = inventory
            .retiring
            .extract_if(.., |_, (block, uses)| uses.iter().all(|each| block.is_rid_of(each)))
            .collect();
        settled.into_iter().for_each(|(_, (block, _))| self.take_back(inventory, block));
        while let Some(block) = inventory.quarantine.pop() {
            self.restock(inventory, block);
        }
        inventory.give_up_kept();
        inventory.leaving.extend(inventory.slabs.take_empty().into_iter().map(Block::from));
    }

    fn count_retiring(&self, inventory: &Inventory, vram_of: Option<&Vm>) -> u64 {
        if self.kind.is_vram().then_some(self.vm.gpu_id) != vram_of.map(|vm| vm.gpu_id) {
            return 0;
        }
        let coming = inventory.retiring.values().filter(|(_, uses)| uses.iter().all(Point::will_settle));
        let mut slabs = HashSet::default();
        let bytes = |(block, uses): &(Block, Vec<Point>)| {
            let is_first_of_slab = block.is_in_slab() && slabs.insert(block.allocation.address());
            // The count changes when a block settles, although a chore may not have restocked it yet.
            u64::from(!uses.iter().all(Point::is_settled))
                + block.size
                + u64::from(is_first_of_slab) * block.allocation.size()
        };
        coming.map(bytes).sum()
    }
}

impl Inventory {
    #[inline]
    fn tier_for(&self, size: u64, placement: Placement) -> Option<Tier> {
        match placement {
            _ if size > LARGEST_PART => None,
            Placement::Packed { .. } => Some(Tier::of_packed(size)),
            Placement::Apart
                if self.blocks_apart >= MOST_BLOCKS_APART || AddressRange::have_used_quarters(3) =>
            {
                Some(Tier::Apart)
            }
            Placement::Apart | Placement::Alone => None,
        }
    }

    #[inline(always)]
    fn find(&mut self, size: u64, placement: Placement) -> Option<Block> {
        match self.tier_for(size, placement) {
            Some(tier) => self.cut(tier, size).map(Block::from),
            None if placement == Placement::Alone => None,
            None => self
                .take_kept(size, placement.is_packed())
                .inspect(|_| self.blocks_apart += usize::from(!placement.is_packed())),
        }
    }

    #[inline]
    fn cut(&mut self, tier: Tier, size: u64) -> Option<Gap<Arc<Allocation>>> {
        match tier {
            Tier::Apart => self.slabs.cut(tier, size + self.gap_apart),
            Tier::Small => self.slabs.cut(tier, size).or_else(|| self.slabs.cut(Tier::FirstSmall, size)),
            _ => self.slabs.cut(tier, size),
        }
    }

    #[inline(always)]
    fn take_kept(&mut self, size: u64, is_packed: bool) -> Option<Block> {
        self.kept.get_mut(&(size, is_packed))?.pop().inspect(|_| self.kept_bytes -= size)
    }

    fn give_up_kept(&mut self) {
        self.kept_bytes = 0;
        self.leaving.extend(self.kept.drain().flat_map(|(_, blocks)| blocks));
    }
}

impl From<Gap<Arc<Allocation>>> for Block {
    fn from(Gap { memory, tier, address, size, is_cached, .. }: Gap<Arc<Allocation>>) -> Self {
        Self { is_cached, ..Self::new(memory, address, size, Origin::Slab(tier)) }
    }
}

impl Cache for Store {
    fn empty(&self, vram_of: Option<&Vm>) -> u64 {
        let mut inventory = self.inventory.lock();
        self.give_up_unused(&mut inventory);
        let (retiring, leaving) =
            (self.count_retiring(&inventory, vram_of), std::mem::take(&mut inventory.leaving));
        drop(inventory);
        drop(leaving);
        retiring
    }

    fn retiring(&self, vram_of: Option<&Vm>) -> u64 {
        self.count_retiring(&self.inventory.lock(), vram_of)
    }
}

impl Loaned {
    #[inline]
    pub fn block(&self) -> &Block {
        self.block.as_ref().expect("it is there until the drop")
    }

    pub fn block_mut(&mut self) -> &mut Block {
        self.block.as_mut().expect("it is there until the drop")
    }

    /// Moves the block and its uses into the result. This one may then only be dropped.
    pub fn take(&mut self) -> Self {
        Self {
            store: Arc::clone(&self.store),
            block: self.block.take(),
            uses: std::mem::take(&mut self.uses),
        }
    }

    /// The block, which then does not go back.
    pub fn into_block(mut self) -> Block {
        self.block.take().expect("it is there until the drop")
    }

    /// The first bytes of host memory.
    ///
    /// # Safety
    /// No GPU is using them.
    #[allow(unsafe_code)]
    pub unsafe fn bytes_mut(&mut self, length: usize) -> &mut [u8] {
        let Block { allocation, address, size, .. } = self.block();
        assert!(allocation.is_host_mapped() && length as u64 <= *size);
        // SAFETY: the CPU maps the bytes, and the block is this value's alone.
        unsafe { std::slice::from_raw_parts_mut(*address as *mut u8, length) }
    }
}

impl Drop for Loaned {
    fn drop(&mut self) {
        let (Some(mut block), mut uses) = (self.block.take(), std::mem::take(&mut self.uses)) else { return };
        uses.retain(|point| !block.is_rid_of(point));
        let Some(last) = uses.iter().max_by_key(|point| point.sequence).cloned() else {
            return self.store.release(block);
        };
        let is_one_timeline = uses.iter().all(|point| point.timeline.id == last.timeline.id);
        let mut inventory = self.store.inventory.lock();
        let is_reusable =
            block.origin != Origin::Foreign && block.names.is_none() && !inventory.quarantine.wants(&block);
        let borrower = if is_reusable && is_one_timeline { last.timeline.id } else { 0 };
        inventory.tickets += 1;
        let key = (borrower, block.size, inventory.tickets);
        inventory.retiring.insert(key, (block, if is_one_timeline { vec![last] } else { uses }));
        drop(inventory);
        Arc::clone(&self.store).retire(key);
    }
}
