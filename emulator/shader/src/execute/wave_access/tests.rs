//! Compares the whole-wave accesses with a computation on bytes, and with the path that goes lane by lane.

use std::cell::RefCell;
use std::ops::Range;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;
use crate::memory::Memory;
use crate::operation::{Field, Operand};
use crate::wave::{POISON, scalar};
use crate::{Backing, Bus, Coherence, Dispatch, Launch, Span, Veto, WaveEvent};

/// Two mappings of three pages each follow one another from here. The first spans a multiple of 4 GiB.
const START: u64 = (5 << 32) - 0x2000;
const MAPPING_BYTES: u64 = 0x3000;
const LDS_BYTES: u32 = 2048;
const ADDRESS: u16 = 2;
const DATA: [u16; 2] = [20, 24];

fn noise(seed: u64) -> u32 {
    (seed
        .wrapping_add(1)
        .wrapping_mul(0x9e37_79b9_7f4a_7c15)
        .rotate_left(29)
        .wrapping_mul(0xbf58_476d_1ce4_e5b9)
        >> 32) as u32
}

fn global_byte(address: u64) -> Option<u8> {
    (START..START + 2 * MAPPING_BYTES).contains(&address).then(|| noise(address) as u8)
}

struct TwoMappings {
    words: Vec<AtomicU64>,
    announced: RefCell<Vec<Range<u64>>>,
}

impl TwoMappings {
    fn new() -> Self {
        let word =
            |address| u64::from_le_bytes(from_fn(|byte| global_byte(address + byte as u64).unwrap())).into();
        Self {
            words: (START..START + 2 * MAPPING_BYTES).step_by(8).map(word).collect(),
            announced: RefCell::default(),
        }
    }
}

impl Bus for TwoMappings {
    fn translate(&self, address: u64) -> Option<Span<'_>> {
        let index = address.checked_sub(START)? / MAPPING_BYTES;
        let words = self.words.chunks(MAPPING_BYTES as usize / 8).nth(index as usize)?;
        Some(Span { address: START + index * MAPPING_BYTES, words, writable: true, executable: false })
    }

    /// Zeroes count as untouched, which is the most that a bus could say.
    fn backing(&self, address: u64) -> Backing {
        let later = self.words[(address - START) as usize / 8..].iter();
        match later.take_while(|word| word.load(Ordering::Relaxed) == 0).count() as u64 {
            0 => Backing::Present(address..address + 8),
            words => Backing::Untouched(address..address + 8 * words),
        }
    }

    fn interrupt(&self, _: u32) {}

    fn doorbell_id(&self) -> u32 {
        0
    }

    fn clock(&self) -> u64 {
        0
    }

    fn is_observed(&self) -> bool {
        true
    }

    fn observe(&self, event: WaveEvent<'_>) -> Result<(), Veto> {
        if let WaveEvent::Access { ranges, .. } = event {
            self.announced.borrow_mut().extend_from_slice(ranges);
        }
        Ok(())
    }
}

#[derive(Clone, Debug)]
struct Lanes {
    width: Width,
    exec: u64,
    /// Each lane's distance from some address.
    distances: [i64; 64],
}

impl Lanes {
    fn active(&self) -> impl Iterator<Item = usize> {
        lanes_in(self.exec & self.width.mask())
    }
}

/// Uniform, contiguous, strided and reversed rows of some length, with none, one or all of the lanes scattered.
fn lanes() -> impl Strategy<Value = Lanes> {
    let width = prop::sample::select(&[Width::Wave32, Width::Wave64]);
    let exec = prop_oneof![3 => Just(u64::MAX), 1 => any::<u64>(), 1 => (0..64u32).prop_map(|lanes| !(u64::MAX << lanes))];
    let stride = prop::sample::select(&[0, 0, 1, 2, 4, 4, 4, 8, 12, 16, 34, 68, -4]);
    let rows = (prop::sample::select(&[1, 4, 16, 64]), prop::sample::select(&[0, 4, 64, 260, -128]));
    let scattered =
        prop_oneof![4 => Just(0), 1 => (0..64u32).prop_map(|lane| 1u64 << lane), 1 => Just(u64::MAX)];
    let jumps = (any::<u64>(), prop::sample::select(&[0x1c, 0x3fc, 0x3ff, u32::MAX]));
    (width, exec, stride, rows, scattered, jumps).prop_map(
        |(width, exec, stride, (row, pitch), scattered, (seed, reach))| {
            let jump = |lane: i64| (noise(seed ^ lane as u64) & reach) * (scattered >> lane & 1) as u32;
            let distance = |lane: i64| lane % row * stride + lane / row * pitch + i64::from(jump(lane));
            Lanes { width, exec, distances: from_fn(|lane| distance(lane as i64)) }
        },
    )
}

#[derive(Debug, PartialEq)]
struct Outcome {
    exception: Option<String>,
    registers: Vec<[u32; 64]>,
    lds: Vec<u32>,
    announced: Vec<Range<u64>>,
}

fn before(addresses: &[u64; 64]) -> Outcome {
    let mut registers: Vec<[u32; 64]> =
        (0..32).map(|index| from_fn(|lane| noise(64 * index + lane as u64))).collect();
    registers[usize::from(ADDRESS)] = addresses.map(|address| address as u32);
    registers[usize::from(ADDRESS) + 1] = addresses.map(|address| (address >> 32) as u32);
    let lds = (0..LDS_BYTES / 4).map(|index| noise(index.into()) ^ POISON).collect();
    Outcome { exception: None, registers, lds, announced: Vec::new() }
}

fn launch(bus: &TwoMappings) -> Launch {
    Launch::new(Dispatch { gfx_target_version: 110000, group_size: [1; 3], ..Dispatch::default() }, bus)
        .unwrap()
}

/// Runs an instruction on both paths, which must agree.
fn run(op: &MemoryOp, lanes: &Lanes, addresses: &[u64; 64], base: u64) -> Outcome {
    let bus = TwoMappings::new();
    let launch = launch(&bus);
    let [general, whole] = [None, Avx2::detect()].map(|simd| {
        let (mut wave, Outcome { registers, mut lds, .. }) = (Wave::new(), before(addresses));
        wave.width = lanes.width;
        wave.set(scalar::EXEC, lanes.exec, true);
        wave.set(0, base, true);
        wave.vectors.iter_mut().zip(registers).for_each(|(register, words)| register.0 = words);
        let (memory, ranges, pieces) = (Memory::new(&bus), &mut Vec::new(), &mut Vec::new());
        let mut machine = Machine {
            launch: &launch,
            memory,
            lds: &mut lds,
            ranges,
            pieces,
            culprit: None,
            simd,
            executed: 0,
        };
        let exception = machine.vector_memory(&mut wave, op).err().map(|exception| format!("{exception:?}"));
        let registers = wave.vectors[..32].iter().map(|register| register.0).collect();
        Outcome { exception, registers, lds, announced: bus.announced.take() }
    });
    assert_eq!(general, whole);
    whole
}

fn operation(action: Action, address: Address, offset: i32, destination: u16) -> MemoryOp {
    let coherence = Coherence::Workgroup;
    MemoryOp {
        action,
        coherence,
        address,
        offset,
        second_offset: None,
        data: DATA,
        transposed: None,
        destination,
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 6000, ..Default::default() })]

    #[test]
    fn global_loads_give_the_bytes_in_memory_or_fault(
        lanes in lanes(),
        (place, misalignment) in (-64..MAPPING_BYTES as i64 / 2, prop_oneof![3 => Just(0), 1 => 0..4i64]),
        (bytes, signed) in (prop::sample::select(&[1, 2, 4, 4, 4, 8, 12, 16]), any::<bool>()),
        field in prop::sample::select(vec![Field::WORD, Field::half(false), Field::half(true)]),
        (form, offset, destination) in (0..3, prop::sample::select(&[0, 2, 8, -2048]), 1..6u16),
    ) {
        let targets = lanes.distances.map(|distance| START.wrapping_add_signed(4 * place + misalignment + distance));
        let (address, base) = match form {
            0 => (Address::Flat(ADDRESS), 0),
            1 => (Address::Global { vector: ADDRESS, base: None }, 0),
            _ => (Address::Global { vector: ADDRESS, base: Some(0) }, START - 0x1_0000),
        };
        let addresses = targets.map(|target| (target - base).wrapping_add_signed(-i64::from(offset)));
        prop_assume!(base == 0 || addresses.iter().all(|address| address >> 32 == 0));
        let op = operation(Action::Load { bytes, signed, field }, address, offset, destination);
        let found = run(&op, &lanes, &addresses, base);

        let mut expected = before(&addresses).registers;
        for lane in lanes.active() {
            let read: Option<Vec<u8>> = (0..bytes.into()).map(|byte| global_byte(targets[lane] + byte)).collect();
            let Some(read) = read else {
                prop_assert!(found.exception.is_some_and(|exception| exception.starts_with("PageFault")));
                return Ok(());
            };
            for (register, part) in expected[destination.into()..].iter_mut().zip(read.chunks(4)) {
                let extension = if signed && part[part.len() - 1] > 127 { 255 } else { 0 };
                let value = u32::from_le_bytes(from_fn(|byte| part.get(byte).copied().unwrap_or(extension)));
                register[lane] = if bytes < 4 { field.insert(register[lane], value) } else { value };
            }
        }
        prop_assert_eq!((found.exception, found.registers), (None, expected));
    }

    #[test]
    fn leaving_out_stores_of_zeroes_changes_no_result(
        stores in prop::collection::vec((0..48usize, prop::sample::select(&[0, 0, 0, 7]), any::<bool>()), 12),
    ) {
        let bus = TwoMappings { words: (0..128).map(|_| 0.into()).collect(), announced: RefCell::default() };
        let (launch, mut wave, mut expected) = (launch(&bus), Wave::new(), [0; 256]);
        let (memory, ranges, pieces) = (Memory::new(&bus), &mut Vec::new(), &mut Vec::new());
        let mut machine =
            Machine { launch: &launch, memory, lds: &mut [], ranges, pieces, culprit: None, simd: Avx2::detect(), executed: 0 };
        let address = Address::Global { vector: ADDRESS, base: Some(0) };
        let op = operation(Action::Store { bytes: 4, high_half: false }, address, 0, 0);
        wave.set(0, START, true);
        for (place, value, is_whole) in stores {
            let lanes = if is_whole { 64 } else { 5 };
            wave.set(scalar::EXEC, u64::MAX >> (64 - lanes), true);
            wave.vector_mut(ADDRESS).0 = from_fn(|lane| 4 * (4 * place + lane) as u32);
            wave.vector_mut(DATA[0]).0 = [value; 64];
            machine.vector_memory(&mut wave, &op).unwrap();
            expected[4 * place..][..lanes].fill(value);
        }
        let found: [u64; 128] = from_fn(|index| bus.words[index].load(Ordering::Relaxed));
        prop_assert_eq!(bytemuck::cast::<_, [u32; 256]>(found), expected);
    }

    #[test]
    fn scalar_loads_give_the_bytes_in_memory_or_fault(
        end in prop::sample::select(&[START, START + MAPPING_BYTES, START + 2 * MAPPING_BYTES]),
        (distance, bytes) in (0..128u64, prop::sample::select(&[4, 8, 12, 16, 32, 64])),
    ) {
        let (bus, mut wave) = (TwoMappings::new(), Wave::new());
        let (launch, memory, ranges, pieces) = (launch(&bus), Memory::new(&bus), &mut Vec::new(), &mut Vec::new());
        let mut machine =
            Machine { launch: &launch, memory, lds: &mut [], ranges, pieces, culprit: None, simd: None, executed: 0 };
        let (action, coherence) = (Action::Load { bytes, signed: false, field: Field::WORD }, Coherence::Workgroup);
        let op = ScalarMemoryOp { action, coherence, base: 0, is_buffer: false, offset: 8, scalar_offset: Operand::ZERO, data: 0 };
        wave.set(0, end - distance - 8, true);
        let outcome = machine.scalar_memory(&mut wave, &op);

        let first = (end - distance) & !3;
        let read = first..first + u64::from(bytes);
        let found = outcome.ok().map(|()| bytemuck::cast_slice(&wave.scalars)[..bytes as usize].to_vec());
        prop_assert_eq!(found, read.clone().map(global_byte).collect::<Option<Vec<u8>>>());
        prop_assert_eq!(bus.announced.take(), [read]);
    }

    #[test]
    fn lds_accesses_move_the_bytes_that_are_in_range(
        lanes in lanes(),
        (place, misalignment) in (-32..LDS_BYTES as i64 / 4, prop_oneof![7 => Just(0), 1 => 0..4i64]),
        (bytes, stores, destination) in (prop::sample::select(&[4, 8, 12, 16]), any::<bool>(), 1..6u16),
        (base, offset) in (prop::sample::select(&[0, 0, 16]), prop::sample::select(&[0, 0, 4, 6, 256])),
        second_offset in prop::option::of(prop::sample::select(&[0, 4, 64, 1024])),
    ) {
        let addresses = lanes.distances.map(|distance| u64::from((4 * place + misalignment + distance) as u32));
        let action = match stores {
            true => Action::Store { bytes, high_half: false },
            false => Action::Load { bytes, signed: false, field: Field::WORD },
        };
        let address = Address::Lds { vector: ADDRESS, scalar: Operand::Scalar(0) };
        let op = MemoryOp { second_offset, ..operation(action, address, offset, destination) };

        let mut expected = before(&addresses);
        let lds: &mut [u8] = bytemuck::cast_slice_mut(&mut expected.lds);
        for (part, offset) in [Some(offset), second_offset].into_iter().flatten().enumerate() {
            let first = if stores { DATA[part].into() } else { usize::from(destination) + part * bytes as usize / 4 };
            for (lane, byte) in lanes.active().flat_map(|lane| (0..bytes as usize).map(move |byte| (lane, byte))) {
                let in_lds = lds.get_mut((addresses[lane] + base + offset as u64 + byte as u64) as u32 as usize);
                let in_register = &mut bytemuck::bytes_of_mut(&mut expected.registers[first + byte / 4][lane])[byte % 4];
                match in_lds {
                    Some(in_lds) if stores => *in_lds = *in_register,
                    None if stores => {}
                    _ => *in_register = in_lds.map_or(0, |byte| *byte),
                }
            }
        }
        prop_assert_eq!(run(&op, &lanes, &addresses, base), expected);
    }
}
