//! Hands values from one thread to another, while a third reads the same lines and passes barriers of its own.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::sync::mpsc::channel;

use aqlrt_shader::{CacheControl, Effect};
use kfd_sys::ioctl::AllocFlags;
use proptest::prelude::Rng;
use proptest::test_runner::{RngAlgorithm, TestRng};

use super::*;
use crate::hardware::Stop;
use crate::memory::{HostMemory, MemoryType};

/// These lines lie on both sides of the end of a page. Their even words are handed over, and the odd ones never change.
const LINES: u64 = 4;
const FIRST_LINE: u64 = PAGE_SIZE / LINE_BYTES - LINES / 2;
const ROUNDS: u64 = 5000;

/// Each half tells the round, so a torn word is none of these.
fn value(word: u64, round: u64) -> u64 {
    (round << 16 | word) * (1 << 32 | 1)
}

fn handed_words() -> impl Iterator<Item = u64> {
    (8 * FIRST_LINE..8 * (FIRST_LINE + LINES)).step_by(2)
}

struct Gpu {
    caches: Caches,
    mapping: Mapping,
}

impl Gpu {
    fn new(memory_type: MemoryType) -> Self {
        let memory = Arc::new(HostMemory::allocate("lines", 2 * PAGE_SIZE).unwrap());
        (0..).zip(memory.words()).for_each(|(index, word)| word.store(value(index, 0), Ordering::Relaxed));
        // The host can see it, so dirty bytes are taken out of memory whenever no kernel uses their page.
        let flags = AllocFlags::WRITABLE | AllocFlags::PUBLIC;
        let mapping = Mapping { address: 0, handle: 0, flags, memory_type, is_over_pcie: false, memory };
        Self { caches: Caches::new(1), mapping }
    }

    fn start(&self, queue: u32) -> Kernel<'_> {
        Kernel { gpu: self, reader: Reader::new(&self.caches, Actor { gpu: 0, queue, packet: Some(0) }) }
    }

    fn write(&self, word: u64, round: u64) {
        self.mapping.memory.words()[word as usize].store(value(word, round), Ordering::Release);
    }
}

/// One thread of a kernel, which goes about it as the bus does.
struct Kernel<'a> {
    gpu: &'a Gpu,
    reader: Reader<'a>,
}

impl Kernel<'_> {
    fn announce(&self, effect: Effect, coherence: Coherence, word: u64) -> Result<(), Stop> {
        self.reader.publish();
        let (mapping, bytes) = (&self.gpu.mapping, 8 * word..8 * word + 8);
        let portion = Portion {
            mapping,
            address: bytes.start & !(PAGE_SIZE - 1),
            ranges: std::slice::from_ref(&bytes),
        };
        let request = Request { actor: self.reader.actor, coherence, memory_type: mapping.memory_type };
        self.reader.cache.access(&portion, effect, &request)
    }

    fn load(&self, coherence: Coherence, word: u64) -> Result<u64, Stop> {
        let (mapping, line) = (&self.gpu.mapping, word / 8 * LINE_BYTES);
        if !(coherence == Coherence::Workgroup && self.reader.pass_load(line, 1, |_| Some(mapping))) {
            self.announce(Effect::Load, coherence, word)?;
        }
        Ok(mapping.memory.words()[word as usize].load(Ordering::Acquire))
    }

    fn fence(&self, write_back: Option<Coherence>, invalidate: Option<Coherence>) {
        self.reader.publish();
        self.reader.cache.control(CacheControl { write_back, invalidate }).unwrap();
    }

    fn end(&self) {
        self.fence(Some(Coherence::Agent), None);
        self.reader.cache.dismiss(|user| *user == self.reader.actor).unwrap();
        self.reader.cache.withhold().unwrap();
    }
}

fn dice(seed: u8) -> impl FnMut(u64) -> u64 {
    let mut generator = TestRng::from_seed(RngAlgorithm::XorShift, &[seed; 16]);
    move |sides| generator.next_u64() % sides
}

/// `produce` writes and releases a round's values. The channels stand for flags, and end a wait if a thread fails.
fn hand_over(memory_type: MemoryType, produce: fn(&Gpu, u64), acquire: fn(&Kernel<'_>)) {
    let gpu = &Gpu::new(memory_type);
    let ((release, released), (acknowledge, acknowledged)) = (channel(), channel());
    std::thread::scope(|scope| {
        scope.spawn(move || {
            (1..=ROUNDS).try_for_each(|round| {
                produce(gpu, round);
                release.send(round).ok()?;
                acknowledged.recv().ok()
            })
        });
        let consumer = scope.spawn(move || {
            let (mut kernel, mut roll) = (gpu.start(1), dice(1));
            for round in released {
                acquire(&kernel);
                (0..roll(64)).for_each(|_| std::hint::spin_loop());
                for word in handed_words() {
                    assert_eq!(kernel.load(Coherence::Workgroup, word).unwrap(), value(word, round));
                }
                kernel.reader.publish();
                if roll(4) == 0 {
                    kernel.end();
                    kernel = gpu.start(1);
                }
                acknowledge.send(()).unwrap();
            }
        });
        let (mut roll, mut latest) = (dice(2), [0; 8 * LINES as usize]);
        while !consumer.is_finished() {
            let kernel = gpu.start(2);
            for _ in 0..roll(200) {
                let place = 2 * roll(4 * LINES);
                let word = 8 * FIRST_LINE + place;
                match roll(16) {
                    0 => kernel.reader.invalidate_nearest(),
                    1 => {
                        let found = kernel.load(Coherence::System, word).unwrap();
                        let before = std::mem::replace(&mut latest[place as usize], found >> 48);
                        assert_eq!(found, value(word, found >> 48));
                        assert!((before..=ROUNDS).contains(&(found >> 48)));
                    }
                    _ => assert_eq!(kernel.load(Coherence::Workgroup, word + 1).unwrap(), value(word + 1, 0)),
                }
            }
            kernel.end();
            std::thread::yield_now();
        }
    });
}

fn from_host(gpu: &Gpu, round: u64) {
    handed_words().for_each(|word| gpu.write(word, round));
}

fn from_kernel(gpu: &Gpu, round: u64) {
    let kernel = gpu.start(0);
    for word in handed_words() {
        kernel.announce(Effect::Store, Coherence::Agent, word).unwrap();
        gpu.write(word, round);
    }
    kernel.end();
}

fn barrier(kernel: &Kernel<'_>) {
    kernel.reader.invalidate_nearest();
}

#[test]
fn what_a_kernel_has_released_is_seen_after_a_postponed_invalidation() {
    hand_over(MemoryType::NonCoherent, from_kernel, barrier);
    hand_over(MemoryType::ReadWrite, from_kernel, barrier);
}

#[test]
fn what_the_host_has_written_to_coherent_memory_is_seen_after_a_postponed_invalidation() {
    hand_over(MemoryType::ReadWrite, from_host, barrier);
    hand_over(MemoryType::Uncached, from_host, barrier);
}

#[test]
fn what_the_host_has_written_to_other_memory_is_seen_after_an_invalidation_of_l2() {
    hand_over(MemoryType::NonCoherent, from_host, |kernel| kernel.fence(None, Some(Coherence::System)));
}

#[test]
fn an_invalidation_undoes_an_earlier_load_that_is_published_after_it() {
    for (acquires, publishes_first) in [(true, false), (true, true), (false, false)] {
        let (gpu, word) = (Gpu::new(MemoryType::ReadWrite), 8 * FIRST_LINE);
        let [early, late] = [1, 2].map(|queue| gpu.start(queue));
        barrier(&early);
        early.load(Coherence::Workgroup, word + 1).unwrap();
        gpu.write(word, 1);
        acquires.then(|| barrier(&late));
        publishes_first.then(|| late.reader.publish());
        early.reader.publish();
        assert_eq!(late.load(Coherence::Workgroup, word).ok(), acquires.then_some(value(word, 1)));
    }
}
