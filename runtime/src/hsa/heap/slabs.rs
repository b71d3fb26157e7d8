//! Cuts small blocks from slabs, and joins the gaps that they leave.

use std::collections::{BTreeMap, BTreeSet};

use kfd_sys::PAGE_SIZE;

pub(super) const SLAB_SIZE: u64 = 2 << 20;
pub(super) const LARGEST_PART: u64 = SLAB_SIZE / 4;

/// Blocks of very different sizes lie in different slabs, so that a few small ones cannot pin the room of many large.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Tier {
    /// Under a page. All others are whole pages, and so start on one.
    Tiny,
    /// A heap's first small blocks of host memory. Many programs need no more, and pinning takes time for each byte.
    FirstSmall,
    Small,
    Medium,
    Large,
    /// For blocks that were to lie apart. Their slabs may be opened to other GPUs.
    Apart,
}

impl Tier {
    pub fn of_packed(size: u64) -> Self {
        match size {
            ..PAGE_SIZE => Self::Tiny,
            PAGE_SIZE..=0x8000 => Self::Small,
            0x8001..=0x2_0000 => Self::Medium,
            _ => Self::Large,
        }
    }

    pub fn slab_size(self) -> u64 {
        if self <= Self::FirstSmall { SLAB_SIZE / 8 } else { SLAB_SIZE }
    }
}

/// A free part of a slab, whose memory is `M`.
#[derive(Clone)]
pub(super) struct Gap<M> {
    pub memory: M,
    pub tier: Tier,
    pub slab_address: u64,
    pub address: u64,
    pub size: u64,
    /// Whether a GPU's cache may hold writes to some of it.
    pub is_cached: bool,
}

pub(super) struct Slabs<M> {
    by_address: BTreeMap<u64, Gap<M>>,
    by_size: BTreeSet<(Tier, u64, u64)>,
}

impl<M> Default for Slabs<M> {
    fn default() -> Self {
        Self { by_address: BTreeMap::new(), by_size: BTreeSet::new() }
    }
}

impl<M: Clone> Slabs<M> {
    /// The start of the smallest gap that is large enough.
    pub fn cut(&mut self, tier: Tier, size: u64) -> Option<Gap<M>> {
        let &(_, _, address) = self.by_size.range((tier, size, 0)..=(tier, u64::MAX, 0)).next()?;
        let gap = self.remove(address)?;
        if gap.size > size {
            self.insert(Gap { address: address + size, size: gap.size - size, ..gap.clone() });
        }
        Some(Gap { size, ..gap })
    }

    /// Adds a gap, or a new slab. If that leaves two slabs of the tier empty, it gives one up.
    pub fn add(&mut self, mut gap: Gap<M>) -> Option<Gap<M>> {
        let before =
            self.by_address.range(gap.slab_address..gap.address).next_back().map(|(_, before)| before);
        let before =
            before.filter(|before| before.address + before.size == gap.address).map(|before| before.address);
        let after = Some(gap.address + gap.size).filter(|&end| end < gap.slab_address + gap.tier.slab_size());
        for address in before.into_iter().chain(after) {
            if let Some(neighbour) = self.remove(address) {
                gap.address = gap.address.min(address);
                gap.size += neighbour.size;
                gap.is_cached |= neighbour.is_cached;
            }
        }
        if gap.size == gap.tier.slab_size() && self.empty_slab(gap.tier).is_some() {
            return Some(gap);
        }
        self.insert(gap);
        None
    }

    /// Drops the gaps of one slab.
    pub fn forget(&mut self, slab_address: u64, size: u64) {
        while let Some((&address, _)) = self.by_address.range(slab_address..slab_address + size).next() {
            self.remove(address);
        }
    }

    /// Gives up every empty slab.
    pub fn take_empty(&mut self) -> Vec<Gap<M>> {
        let tiers = [Tier::Tiny, Tier::FirstSmall, Tier::Small, Tier::Medium, Tier::Large, Tier::Apart];
        tiers.into_iter().filter_map(|tier| self.remove(self.empty_slab(tier)?)).collect()
    }

    fn empty_slab(&self, tier: Tier) -> Option<u64> {
        let size = tier.slab_size();
        self.by_size.range((tier, size, 0)..(tier, size + 1, 0)).next().map(|&(_, _, address)| address)
    }

    fn insert(&mut self, gap: Gap<M>) {
        self.by_size.insert((gap.tier, gap.size, gap.address));
        self.by_address.insert(gap.address, gap);
    }

    fn remove(&mut self, address: u64) -> Option<Gap<M>> {
        self.by_address
            .remove(&address)
            .inspect(|gap| _ = self.by_size.remove(&(gap.tier, gap.size, address)))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        /// The slabs lie end to end, so a gap that ran from one into the next would be noticed.
        #[test]
        fn blocks_never_overlap_and_every_slab_comes_back(steps in prop::collection::vec((1..128u64, any::<Option<u8>>()), 1..200)) {
            let (mut slabs, mut live, mut made, mut given_up) = (Slabs::default(), Vec::<Gap<()>>::new(), 0, 0);
            for (pages, dropped) in steps {
                if let Some(choice) = dropped.filter(|_| !live.is_empty()) {
                    given_up += slabs.add(live.swap_remove(usize::from(choice) % live.len())).into_iter().count();
                }
                let block = slabs.cut(Tier::Large, pages * PAGE_SIZE).unwrap_or_else(|| {
                    let address = made as u64 * SLAB_SIZE;
                    made += 1;
                    slabs.add(Gap { memory: (), tier: Tier::Large, slab_address: address, address, size: SLAB_SIZE, is_cached: false });
                    slabs.cut(Tier::Large, pages * PAGE_SIZE).unwrap()
                });
                prop_assert!(block.address + block.size <= block.slab_address + SLAB_SIZE);
                prop_assert!(live.iter().all(|other| other.address + other.size <= block.address || block.address + block.size <= other.address));
                live.push(block);
            }
            given_up += live.into_iter().filter_map(|block| slabs.add(block)).count();
            prop_assert_eq!(given_up + slabs.take_empty().len(), made);
        }
    }
}
