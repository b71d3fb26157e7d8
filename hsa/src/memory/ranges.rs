//! Finds the range that holds an address, in a time that does not grow with the number of ranges.

use foldhash::HashMap;

/// Ranges that do not overlap, and of which no two start in one page.
///
/// A range of 2^n bytes or more, but less than twice that, belongs to tier n. So at most one range of a tier starts
/// in each aligned granule of 2^n bytes, and the one that holds an address starts in its granule or the two before.
pub struct Ranges<T> {
    by_granule: HashMap<u64, Range<T>>,
    /// How many ranges each tier has, and a bit for each that has any.
    counts: [usize; 64],
    tiers: u64,
}

struct Range<T> {
    start: u64,
    size: u64,
    value: T,
}

const PAGE_TIER: u32 = 12;

fn key(tier: u32, granule: u64) -> u64 {
    granule << 6 | u64::from(tier)
}

/// The positions of the bits that are set.
fn each(mut tiers: u64) -> impl Iterator<Item = u32> {
    std::iter::from_fn(move || {
        let tier = (tiers != 0).then(|| tiers.trailing_zeros());
        tiers &= tiers.wrapping_sub(1);
        tier
    })
}

impl<T> Default for Ranges<T> {
    fn default() -> Self {
        Self { by_granule: HashMap::default(), counts: [0; 64], tiers: 0 }
    }
}

impl<T> Ranges<T> {
    #[inline]
    pub fn insert(&mut self, start: u64, size: u64, value: T) {
        let tier = size.max(1 << PAGE_TIER).ilog2();
        self.by_granule.insert(key(tier, start >> tier), Range { start, size, value });
        self.counts[tier as usize] += 1;
        self.tiers |= 1 << tier;
    }

    #[inline]
    fn key_of(&self, address: u64) -> Option<u64> {
        let holds = |key: &u64| {
            self.by_granule.get(key).is_some_and(|range| address.wrapping_sub(range.start) < range.size)
        };
        (0..3).find_map(|back| {
            each(self.tiers).map(|tier| key(tier, (address >> tier).wrapping_sub(back))).find(holds)
        })
    }

    pub fn contains(&self, address: u64) -> bool {
        self.key_of(address).is_some()
    }

    #[inline]
    pub fn get_mut(&mut self, address: u64) -> Option<&mut T> {
        self.by_granule.get_mut(&self.key_of(address)?).map(|range| &mut range.value)
    }

    /// Removes the range that begins at `start`, if `is_wanted` agrees.
    #[inline]
    pub fn remove_if(&mut self, start: u64, is_wanted: impl Fn(&T) -> bool) -> Option<T> {
        let is_it = |key: &u64| {
            self.by_granule.get(key).is_some_and(|range| range.start == start && is_wanted(&range.value))
        };
        let key = each(self.tiers).map(|tier| key(tier, start >> tier)).find(is_it)?;
        let tier = key as usize % 64;
        self.counts[tier] -= 1;
        self.tiers &= !(u64::from(self.counts[tier] == 0) << tier);
        self.by_granule.remove(&key).map(|range| range.value)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn it_agrees_with_a_search_of_every_range(
            shapes in prop::collection::vec((0..5000u64, 0..34u32, any::<u64>(), any::<bool>()), 1..30)
        ) {
            let (mut ranges, mut all, mut end) = (Ranges::default(), Vec::new(), 1u64 << 20);
            for &(gap, bits, random, stays) in &shapes {
                let (start, size) = (end.next_multiple_of(4096) + gap, 1 + random % (1 << bits));
                ranges.insert(start, size, start);
                all.push((start, size, stays));
                end = start + size;
            }
            for &(start, size, stays) in &all {
                prop_assert_eq!(ranges.remove_if(start + size, |&found| found == start), None);
                prop_assert_eq!(ranges.remove_if(start, |_| !stays), (!stays).then_some(start));
            }
            let edges = all.iter().flat_map(|&(start, size, _)| [start - 1, start, start + size / 2, start + size - 1, start + size]);
            for address in edges.chain([0, u64::MAX]) {
                let holder = all.iter().find(|&&(start, size, stays)| stays && (start..start + size).contains(&address));
                prop_assert_eq!(ranges.get_mut(address).copied(), holder.map(|found| found.0));
            }
        }
    }
}
