//! Compares the reader with the records of lines alone.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use aqlrt_shader::{CacheControl, Effect};
use kfd_sys::ioctl::AllocFlags;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;
use crate::memory::{HostMemory, MemoryType};

/// The words that are used lie on both sides of the end of a page.
const FIRST_WORD: u64 = PAGE_SIZE / 8 - 16;
const WORDS: u64 = 40;

#[derive(Clone, Debug)]
enum Step {
    /// One of two kernels loads or stores some words.
    Kernel(usize, Effect, Coherence, Range<u64>),
    /// A workgroup of one of them passes a barrier.
    Barrier(usize),
    HostStore(u64),
    Engine(Effect, u64),
    Fence(Option<Coherence>, Option<Coherence>),
    End(usize),
    Unmap,
}

fn step() -> impl Strategy<Value = Step> {
    let scope = || prop::sample::select(&[Coherence::Workgroup, Coherence::Agent, Coherence::System]);
    let word = || FIRST_WORD..FIRST_WORD + WORDS - 8;
    let words = || (word(), 1..=8u64).prop_map(|(first, count)| first..first + count);
    let effect = || prop::sample::select(vec![Effect::Load, Effect::Store]);
    let kernel = || prop::sample::select(&[0, 0, 0, 0, 0, 1]);
    prop_oneof![
        30 => (kernel(), words()).prop_map(|(kernel, words)| Step::Kernel(kernel, Effect::Load, Coherence::Workgroup, words)),
        4 => (kernel(), effect(), scope(), words()).prop_map(|(kernel, effect, scope, words)| Step::Kernel(kernel, effect, scope, words)),
        6 => kernel().prop_map(Step::Barrier),
        1 => word().prop_map(Step::HostStore),
        1 => (effect(), word()).prop_map(|(effect, word)| Step::Engine(effect, word)),
        5 => (prop::option::of(scope()), prop::option::of(scope())).prop_map(|(back, drop)| Step::Fence(back, drop)),
        3 => (0..2usize).prop_map(Step::End),
        1 => Just(Step::Unmap),
    ]
}

/// What each step gives, and what memory holds after it. As in the emulator, a thread publishes before it does anything
/// that others could learn of; here all that the other kernel and the queues do counts as having learnt.
fn history(steps: &[Step], memory_type: MemoryType, uses_readers: bool) -> Vec<(String, Vec<u64>)> {
    let (memory, flags) =
        (Arc::new(HostMemory::allocate("lines", 2 * PAGE_SIZE).unwrap()), AllocFlags::WRITABLE);
    let mapping = &Mapping { address: 0, handle: 0, flags, memory_type, is_over_pcie: false, memory };
    let (caches, words) = (Caches::new(1), mapping.memory.words());
    let actor =
        |kernel: Option<usize>| Actor { gpu: 0, queue: 0, packet: kernel.map(|kernel| kernel as u64) };
    let (cache, readers) = (caches.of(0), [0, 1].map(|kernel| Reader::new(&caches, actor(Some(kernel)))));
    let change = |word: u64| _ = words[word as usize].fetch_add(1, Ordering::Relaxed);
    let each_page = |words: &Range<u64>, access: &dyn Fn(&Portion<'_>) -> Result<(), _>| {
        let bytes = 8 * words.start..8 * words.end;
        let ranges = std::slice::from_ref(&bytes);
        let pages = (bytes.start & !(PAGE_SIZE - 1)..bytes.end).step_by(PAGE_SIZE as usize);
        pages.map(|address| Portion { mapping, address, ranges }).try_for_each(|portion| access(&portion))
    };
    let take = |step: &Step| {
        match *step {
            Step::Kernel(kernel, Effect::Load, Coherence::Workgroup, ref words) if uses_readers => {
                readers[1 - kernel].publish();
                let (first, last) = (words.start / 8, (words.end - 1) / 8);
                if readers[kernel].pass_load(first * LINE_BYTES, (2 << (last - first)) - 1, |_| Some(mapping))
                {
                    return Ok(());
                }
            }
            Step::Barrier(kernel) if uses_readers => {
                readers[1 - kernel].publish();
                readers[kernel].invalidate_nearest();
                return Ok(());
            }
            // The model never hears of it.
            Step::HostStore(word) => {
                change(word);
                return Ok(());
            }
            _ => {}
        }
        readers.iter().for_each(Reader::publish);
        match *step {
            Step::Kernel(kernel, effect, coherence, ref words) => {
                let request = Request { actor: actor(Some(kernel)), coherence, memory_type };
                each_page(words, &|portion| cache.access(portion, effect, &request))?;
                words.clone().filter(|_| effect == Effect::Store).for_each(change);
                Ok(())
            }
            Step::Barrier(_) => {
                cache.control(CacheControl { write_back: None, invalidate: Some(Coherence::Workgroup) })
            }
            Step::HostStore(_) => Ok(()),
            Step::Engine(effect, word) => {
                each_page(&(word..word + 1), &|portion| cache.access_outside(portion, effect, actor(None)))?;
                (effect == Effect::Store).then(|| change(word));
                Ok(())
            }
            Step::Fence(write_back, invalidate) => cache.control(CacheControl { write_back, invalidate }),
            Step::End(kernel) => {
                cache.dismiss(|user| *user == actor(Some(kernel))).and_then(|()| cache.withhold())
            }
            Step::Unmap => cache.evict(&mapping.memory),
        }
    };
    let contents = || {
        words[FIRST_WORD as usize..][..WORDS as usize]
            .iter()
            .map(|word| word.load(Ordering::Relaxed))
            .collect()
    };
    let mut history = Vec::new();
    for step in steps {
        let outcome = take(step);
        // A violation stops the GPU.
        if let Err(stop) = outcome {
            history.push((format!("{stop:?}"), Vec::new()));
            break;
        }
        history.push((String::new(), contents()));
    }
    history
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 2000, ..Default::default() })]
    #[test]
    fn readers_change_no_verdict(
        steps in prop::collection::vec(step(), 80),
        memory_type in prop::sample::select(vec![MemoryType::NonCoherent, MemoryType::ReadWrite, MemoryType::Uncached]),
    ) {
        prop_assert_eq!(history(&steps, memory_type, true), history(&steps, memory_type, false));
    }
}
