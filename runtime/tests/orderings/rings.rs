//! How packets are published.

use std::sync::Arc;

use loom::thread;

use self::ring::Ring;
use crate::base::sync::{AtomicU64, Ordering};

#[path = "../../src/hsa/queue/ring.rs"]
mod ring;

const INVALID: u64 = 1;
const NOT_RUNG: u64 = u64::MAX;

/// A ring's memory, with the command processor's side of it.
struct Memory {
    slots: Vec<[AtomicU64; 8]>,
    indices: [AtomicU64; 3],
}

impl Memory {
    fn new(slots: usize) -> Arc<Self> {
        let slots = (0..slots).map(|_| [INVALID; 8].map(AtomicU64::new)).collect();
        Arc::new(Self { slots, indices: [0, 0, NOT_RUNG].map(AtomicU64::new) })
    }

    fn ring(&self) -> Ring<'_> {
        let [write_index, read_index, doorbell] = &self.indices;
        Ring { slots: &self.slots, write_index, read_index, doorbell }
    }

    /// Takes a packet if its header is valid, and checks that its body is the one that came with it.
    fn consume(&self, index: u64) -> Option<u64> {
        let ring = self.ring();
        let slot = ring.slot(index);
        let header = slot[0].load(Ordering::Acquire);
        (header != INVALID).then(|| {
            assert_eq!([&slot[1], &slot[7]].map(|word| word.load(Ordering::Relaxed)), [header; 2]);
            slot[0].store(INVALID, Ordering::Relaxed);
            ring.read_index.store(index + 1, Ordering::Release);
            header
        })
    }
}

fn packet(mark: u64) -> kfd_sys::aql::RawPacket {
    [mark; 8]
}

#[test]
fn a_streams_packets_are_whole_before_the_write_index_or_the_doorbell_shows_them() {
    loom::model(|| {
        let memory = Memory::new(2);
        let producer = Arc::clone(&memory);
        let producer = thread::spawn(move || {
            (0..2).for_each(|index| producer.ring().write(index, &packet(10 + index)));
            producer.ring().publish(2);
        });
        let ring = memory.ring();
        let rung = ring.doorbell.load(Ordering::Acquire);
        let end = ring.write_index.load(Ordering::Acquire);
        assert!(rung == NOT_RUNG || (rung, end) == (1, 2));
        (0..end).for_each(|index| assert_eq!(memory.consume(index), Some(10 + index)));
        producer.join().unwrap();
    });
}

#[test]
fn two_producers_never_share_a_slot_or_overwrite_one_that_is_not_free() {
    let mut model = loom::model::Builder::new();
    model.preemption_bound = Some(3);
    model.check(|| {
        let memory = Memory::new(1);
        let producers = [10, 20].map(|mark| {
            let memory = Arc::clone(&memory);
            thread::spawn(move || memory.ring().try_submit(&packet(mark)).map(|index| (index, mark)))
        });
        let mut consumed = Vec::from_iter(memory.consume(0));
        let mut submitted: Vec<_> =
            producers.into_iter().filter_map(|producer| producer.join().unwrap()).collect();
        consumed.extend(memory.consume(consumed.len() as u64));
        submitted.sort_unstable();
        assert!(!submitted.is_empty() && submitted.into_iter().eq((0..).zip(consumed)));
    });
}
