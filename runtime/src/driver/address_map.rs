//! Finds the range that holds an address, in a time that does not grow with the number of ranges.

use std::hash::BuildHasher;

use foldhash::fast::FixedState;
use hashbrown::HashTable;

/// Something that covers addresses.
pub trait Addressed {
    /// The first of them.
    fn start(&self) -> u64;

    /// How many there are.
    fn span(&self) -> u64;
}

/// Ranges that do not overlap.
///
/// A range of 2^n bytes or more, but less than twice that, belongs to tier n, and is hashed by the aligned granule
/// of 2^n bytes in which it starts. The one that holds an address starts in its granule or the two before.
pub struct AddressMap<T> {
    table: HashTable<T>,
    /// How many ranges each tier has, and a bit for each that has any.
    counts: [usize; 64],
    tiers: u64,
}

const PAGE_TIER: u32 = 12;

fn tier_of(range: &impl Addressed) -> u32 {
    range.span().max(1 << PAGE_TIER).ilog2()
}

#[inline]
fn hash(tier: u32, granule: u64) -> u64 {
    FixedState::default().hash_one(granule << 6 | u64::from(tier))
}

/// The positions of the bits that are set.
fn each(mut tiers: u64) -> impl Iterator<Item = u32> {
    std::iter::from_fn(move || {
        let tier = (tiers != 0).then(|| tiers.trailing_zeros());
        tiers &= tiers.wrapping_sub(1);
        tier
    })
}

impl<T> Default for AddressMap<T> {
    fn default() -> Self {
        Self { table: HashTable::new(), counts: [0; 64], tiers: 0 }
    }
}

impl<T: Addressed> AddressMap<T> {
    /// Adds a range that overlaps no other.
    #[inline]
    pub fn insert(&mut self, range: T) {
        let (tier, hash_of) =
            (tier_of(&range), |range: &T| hash(tier_of(range), range.start() >> tier_of(range)));
        self.table.insert_unique(hash_of(&range), range, hash_of);
        self.counts[tier as usize] += 1;
        self.tiers |= 1 << tier;
    }

    #[inline]
    fn bucket_of(&self, address: u64) -> Option<usize> {
        let holds = |range: &T| address.wrapping_sub(range.start()) < range.span();
        let look = |tier, back| {
            self.table.find_bucket_index(hash(tier, (address >> tier).wrapping_sub(back)), holds)
        };
        (0..3).find_map(|back| each(self.tiers).find_map(|tier| look(tier, back)))
    }

    /// Whether any range holds an address.
    pub fn contains(&self, address: u64) -> bool {
        self.bucket_of(address).is_some()
    }

    /// Whether any range has some of these addresses. It takes a step for each page or each range, whichever are fewer.
    pub(super) fn overlaps(&self, start: u64, size: u64) -> bool {
        let overlaps = |range: &T| range.start() < start + size && start < range.start() + range.span();
        if size >> PAGE_TIER >= self.table.len() as u64 {
            return self.iter().any(overlaps);
        }
        each(self.tiers).any(|tier| {
            let mut granules = (start >> tier).saturating_sub(2)..=(start + size) >> tier;
            granules.any(|granule| self.table.find(hash(tier, granule), overlaps).is_some())
        })
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = &T> {
        self.table.iter()
    }

    /// The range that holds an address.
    #[inline]
    pub fn get_mut(&mut self, address: u64) -> Option<&mut T> {
        self.table.get_bucket_mut(self.bucket_of(address)?)
    }

    /// Removes the range that begins at `start`, if `is_wanted` agrees.
    #[inline]
    pub fn remove_if(&mut self, start: u64, is_wanted: impl Fn(&T) -> bool) -> Option<T> {
        let found = self.table.get_bucket_entry(self.bucket_of(start)?).ok()?;
        let (range, _) = (found.get().start() == start && is_wanted(found.get())).then(|| found.remove())?;
        let tier = tier_of(&range) as usize;
        self.counts[tier] -= 1;
        self.tiers &= !(u64::from(self.counts[tier] == 0) << tier);
        Some(range)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    impl Addressed for (u64, u64) {
        fn start(&self) -> u64 {
            self.0
        }

        fn span(&self) -> u64 {
            self.1
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn it_agrees_with_a_search_of_every_range(
            shapes in prop::collection::vec((0..5000u64, 0..34u32, any::<u64>(), any::<bool>()), 1..30)
        ) {
            let (mut ranges, mut all, mut end) = (AddressMap::default(), Vec::new(), 1u64 << 20);
            for &(gap, bits, random, stays) in &shapes {
                let (start, size) = (end.next_multiple_of(4096) + gap, 1 + random % (1 << bits));
                ranges.insert((start, size));
                all.push((start, size, stays));
                end = start + size;
            }
            for &(start, size, stays) in &all {
                prop_assert_eq!(ranges.remove_if(start + size, |found| found.0 == start), None);
                prop_assert_eq!(ranges.remove_if(start, |_| !stays), (!stays).then_some((start, size)));
            }
            let edges = all.iter().flat_map(|&(start, size, _)| [start - 1, start, start + size / 2, start + size - 1, start + size]);
            for address in edges.chain([0, u64::MAX]) {
                let holder = all.iter().find(|&&(start, size, stays)| stays && (start..start + size).contains(&address));
                prop_assert_eq!(ranges.get_mut(address).copied(), holder.map(|found| (found.0, found.1)));
                for length in [1, 9000, 1 << 30] {
                    let first = address.min(1 << 60);
                    let expected = all.iter().any(|&(start, size, stays)| stays && start < first + length && first < start + size);
                    prop_assert_eq!(ranges.overlaps(first, length), expected);
                }
            }
        }
    }
}
