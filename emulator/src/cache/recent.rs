//! Lines that a thread has just loaded, so that it can load them again without taking a lock.
//!
//! A plain load of a line that every cache holds changes nothing in the model, and it finds a mistake only if memory
//! differs from the line. So while the line's set has had nothing but loads, no cache has been invalidated and memory
//! is as it was, the load can be left out.

use std::cell::{Cell, OnceCell};

use super::bytes::{Backing, Contents, LINE_BYTES};

/// A prime, so that the rows of a matrix do not all fall in a few slots.
const SLOTS: usize = 509;
/// The slots are made only after so many repeated loads, which spares the smallest kernels their cost.
const REPEATS_BEFORE_SLOTS: u32 = 32;

/// A sum of counters that only grow, which is therefore the same only while all of them are.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Version(pub u64);

/// It serves one kernel, and lasts no longer than a lock on the page table, so an address always means the same line.
#[derive(Default)]
pub(crate) struct RecentLines {
    repeats: Cell<u32>,
    slots: OnceCell<Box<[Slot; SLOTS]>>,
}

#[derive(Clone, Default)]
struct Slot {
    key: Cell<Option<(u64, Version)>>,
    contents: Cell<Contents>,
}

fn slot_of(address: u64) -> usize {
    (address / LINE_BYTES) as u32 as usize % SLOTS
}

impl RecentLines {
    /// Whether the line at `address` was remembered in this version, with what memory has now.
    #[inline(always)]
    pub(super) fn holds(&self, address: u64, version: Version, memory: &Backing) -> bool {
        self.slots.get().map(|slots| &slots[slot_of(address)]).is_some_and(|slot| {
            slot.key.get() == Some((address, version)) && slot.contents.get().is_in(memory)
        })
    }

    #[inline(always)]
    pub(super) fn remember(&self, address: u64, version: Version, contents: &Contents) {
        if self.repeats.get() < REPEATS_BEFORE_SLOTS {
            return self.repeats.update(|repeats| repeats + 1);
        }
        let slot = &self.slots.get_or_init(empty_slots)[slot_of(address)];
        slot.key.set(Some((address, version)));
        slot.contents.set(*contents);
    }
}

#[cold]
fn empty_slots() -> Box<[Slot; SLOTS]> {
    Box::new(std::array::from_fn(|_| Slot::default()))
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;
    use std::sync::atomic::Ordering;

    use aqlrt_shader::{CacheControl, Coherence, Effect};
    use kfd_sys::PAGE_SIZE;
    use kfd_sys::ioctl::AllocFlags;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::super::line::Request;
    use super::super::page::Portion;
    use super::super::sets::GpuCache;
    use super::*;
    use crate::memory::{HostMemory, Mapping, MemoryType};
    use crate::observer::Actor;

    #[derive(Clone, Debug)]
    enum Step {
        /// One of two kernels loads or stores some words.
        Kernel(usize, Effect, Coherence, std::ops::Range<u64>),
        HostStore(u64),
        EngineStore(u64),
        Fence(Option<Coherence>, Option<Coherence>),
        End(usize),
        Unmap,
    }

    fn step() -> impl Strategy<Value = Step> {
        let scope = || prop::sample::select(&[Coherence::Workgroup, Coherence::Agent, Coherence::System]);
        let words = || (0..24u64, 1..12u64).prop_map(|(first, count)| first..first + count);
        let effect = prop::sample::select(vec![Effect::Load, Effect::Store]);
        prop_oneof![
            40 => (0..2usize, words()).prop_map(|(kernel, words)| Step::Kernel(kernel, Effect::Load, Coherence::Workgroup, words)),
            3 => (0..2usize, effect, scope(), words()).prop_map(|(kernel, effect, scope, words)| Step::Kernel(kernel, effect, scope, words)),
            1 => (0..32u64).prop_map(Step::HostStore),
            1 => (0..32u64).prop_map(Step::EngineStore),
            4 => (prop::option::of(scope()), prop::option::of(scope())).prop_map(|(back, drop)| Step::Fence(back, drop)),
            1 => (0..2usize).prop_map(Step::End),
            1 => Just(Step::Unmap),
        ]
    }

    /// What each step gives, and what memory holds after it.
    fn history(steps: &[Step], memory_type: MemoryType, remembers: bool) -> Vec<(String, Vec<u64>)> {
        let memory = Arc::new(HostMemory::allocate("lines", PAGE_SIZE).unwrap());
        let flags = AllocFlags::WRITABLE;
        let mapping = &Mapping { address: 0, handle: 0, flags, memory_type, is_over_pcie: false, memory };
        let (cache, words) = (GpuCache::new(), &mapping.memory.words()[..40]);
        let recent =
            [(); 2].map(|()| RecentLines { repeats: REPEATS_BEFORE_SLOTS.into(), ..Default::default() });
        let actor =
            |kernel: Option<usize>| Actor { gpu: 0, queue: 0, packet: kernel.map(|kernel| kernel as u64) };
        let change = |word: u64| _ = words[word as usize].fetch_add(1, Ordering::Relaxed);
        let take = |step: &Step| match *step {
            Step::Kernel(kernel, effect, coherence, ref words) => {
                let bytes = 8 * words.start..8 * words.end;
                let portion = Portion { mapping, address: 0, ranges: std::slice::from_ref(&bytes) };
                let request = Request { actor: actor(Some(kernel)), coherence, memory_type };
                cache.access(&portion, effect, &request, remembers.then_some(&recent[kernel]))?;
                words.clone().filter(|_| effect == Effect::Store).for_each(change);
                Ok(())
            }
            Step::HostStore(word) => {
                change(word);
                Ok(())
            }
            Step::EngineStore(word) => {
                let bytes = 8 * word..8 * word + 8;
                let portion = Portion { mapping, address: 0, ranges: std::slice::from_ref(&bytes) };
                cache.access_outside(&portion, Effect::Store, actor(None)).map(|()| change(word))
            }
            Step::Fence(write_back, invalidate) => cache.control(CacheControl { write_back, invalidate }),
            Step::End(kernel) => {
                cache.dismiss(|user| *user == actor(Some(kernel))).and_then(|()| cache.withhold())
            }
            Step::Unmap => cache.evict(&mapping.memory),
        };
        let contents = || words.iter().map(|word| word.load(Ordering::Relaxed)).collect();
        let mut history = Vec::new();
        for step in steps {
            let outcome = take(step);
            history.push((format!("{outcome:?}"), contents()));
            // A violation stops the GPU.
            if outcome.is_err() {
                break;
            }
        }
        history
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 2000, ..Default::default() })]
        #[test]
        fn remembering_lines_changes_no_verdict(
            steps in prop::collection::vec(step(), 80),
            memory_type in prop::sample::select(vec![MemoryType::NonCoherent, MemoryType::ReadWrite, MemoryType::Uncached]),
        ) {
            prop_assert_eq!(history(&steps, memory_type, true), history(&steps, memory_type, false));
        }
    }
}
