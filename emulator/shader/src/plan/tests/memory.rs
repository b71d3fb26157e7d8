//! Loads and stores, which are also compared with a computation on bytes.

use std::array::from_fn;
use std::cell::RefCell;
use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering};

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;
use crate::lanes::lanes_in;
use crate::operation::{Action, Control, Field, MemoryOp, Operand, ScalarMemoryOp};
use crate::wave::{POISON, scalar};
use crate::{Backing, CacheControl, Coherence, GridStep, LINE_BYTES, Span, Veto, WaveEvent};

/// Two mappings of three pages each follow one another from here. The first spans a multiple of 4 GiB.
const START: u64 = (5 << 32) - 0x2000;
const MAPPING_BYTES: u64 = 0x3000;
const LDS_BYTES: u32 = 2048;
const ADDRESS: u16 = 2;
const DATA: [u16; 2] = [20, 24];

fn global_byte(address: u64) -> Option<u8> {
    (START..START + 2 * MAPPING_BYTES).contains(&address).then(|| noise(address) as u8)
}

#[derive(Default)]
struct TwoMappings {
    words: Vec<AtomicU64>,
    announced: RefCell<Vec<Range<u64>>>,
    /// The addresses of the lines that were offered, if it passes loads.
    passed: Option<RefCell<Vec<u64>>>,
}

impl TwoMappings {
    fn new() -> Self {
        let word =
            |address| u64::from_le_bytes(from_fn(|byte| global_byte(address + byte as u64).unwrap())).into();
        Self { words: (START..START + 2 * MAPPING_BYTES).step_by(8).map(word).collect(), ..Self::default() }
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

    /// Past it, another workgroup has stored to the first word.
    fn global_barrier(&self, _: u32, _: GridStep) -> Result<u64, Veto> {
        self.words[0].store(7, Ordering::Relaxed);
        Ok(0)
    }

    fn pass_load(&self, first_line: u64, lines: u32) -> bool {
        let lines = lanes_in(lines.into()).map(|line| first_line + line as u64 * LINE_BYTES);
        self.passed.as_ref().map(|passed| passed.borrow_mut().extend(lines)).is_some()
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
}

fn before(addresses: &[u64; 64]) -> Outcome {
    let mut registers: Vec<[u32; 64]> =
        (0..32).map(|index| from_fn(|lane| noise(64 * index + lane as u64))).collect();
    registers[usize::from(ADDRESS)] = addresses.map(|address| address as u32);
    registers[usize::from(ADDRESS) + 1] = addresses.map(|address| (address >> 32) as u32);
    let lds = (0..LDS_BYTES / 4).map(|index| noise(index.into()) ^ POISON).collect();
    Outcome { exception: None, registers, lds }
}

fn lines_of(ranges: &[Range<u64>]) -> BTreeSet<u64> {
    ranges
        .iter()
        .flat_map(|range| (range.start & !(LINE_BYTES - 1)..range.end).step_by(LINE_BYTES as usize))
        .collect()
}

fn bytes_of(ranges: &[Range<u64>]) -> BTreeSet<u64> {
    ranges.iter().cloned().flatten().collect()
}

/// Runs an instruction on every path, and they must agree. `scalars` are the first registers.
fn run(op: MemoryOp, lanes: &Lanes, addresses: &[u64; 64], scalars: &[u32]) -> Outcome {
    let (mut bus, mut wave, operation) = (TwoMappings::new(), Wave::new(), Operation::Memory(Box::new(op)));
    let launch = launch(&bus, 110000, lanes.width);
    let mut run = |bus: &TwoMappings, simd| {
        let Outcome { registers, mut lds, .. } = before(addresses);
        wave.width = lanes.width;
        wave.set(scalar::EXEC, lanes.exec, true);
        wave.scalars[..scalars.len()].copy_from_slice(scalars);
        wave.vectors.iter_mut().zip(registers).for_each(|(register, words)| register.0 = words);
        let outcome = with_machine((&launch, bus, &mut lds), simd, |machine| {
            run_planned(machine, &mut wave, &operation)
        });
        let registers = wave.vectors[..32].iter().map(|register| register.0).collect();
        let exception = outcome.err().map(|exception| format!("{exception:?}"));
        (Outcome { exception, registers, lds }, bus.announced.take())
    };
    let (general, expected) = run(&bus, None);
    for simd in Simd::all() {
        bus.passed = None;
        let (planned, announced) = run(&bus, Some(simd));
        assert_eq!((&planned, bytes_of(&announced)), (&general, bytes_of(&expected)));
        assert_eq!(announced.first().map(|range| range.start), expected.first().map(|range| range.start));

        bus.passed = Some(RefCell::default());
        let (planned, announced) = run(&bus, Some(simd));
        let heard = lines_of(&announced).into_iter().chain(bus.passed.take().unwrap().take()).collect();
        assert_eq!((&planned, lines_of(&expected)), (&general, heard));
    }
    general
}

fn pair(value: u64) -> [u32; 2] {
    [value as u32, (value >> 32) as u32]
}

fn store_at_start(wave: &mut Wave, (first, lanes): (usize, usize), value: u32) -> Operation {
    wave.set(0, START, true);
    wave.set(scalar::EXEC, u64::MAX >> (64 - lanes), true);
    wave.vector_mut(ADDRESS).0 = from_fn(|lane| 4 * (first + lane) as u32);
    wave.vector_mut(DATA[0]).0 = [value; 64];
    let address = Address::Global { vector: ADDRESS, base: Some(0) };
    Operation::Memory(Box::new(operation(Action::Store { bytes: 4, high_half: false }, address, 0, 0)))
}

fn untouched_memory() -> TwoMappings {
    TwoMappings { words: (0..128).map(|_| 0.into()).collect(), ..TwoMappings::default() }
}

fn scalar_load(bytes: u32) -> Operation {
    let (action, coherence) =
        (Action::Load { bytes, signed: false, field: Field::WORD }, Coherence::Workgroup);
    let op = ScalarMemoryOp {
        action,
        coherence,
        base: 0,
        is_buffer: false,
        offset: 8,
        scalar_offset: Operand::ZERO,
        data: 4,
    };
    Operation::ScalarMemory(Box::new(op))
}

#[test]
fn zeroes_are_stored_after_a_global_barrier_where_another_workgroup_has_stored() {
    let (bus, mut wave) = (untouched_memory(), Wave::new());
    let store = store_at_start(&mut wave, (0, 64), 0);
    let barrier = Operation::Control(Control::GlobalBarrier { resource: 0, count: DATA[0], waits: false });
    with_machine((&launch(&bus, 110000, Width::Wave64), &bus, &mut []), Simd::detect(), |machine| {
        for operation in [&store, &barrier, &store] {
            run_planned(machine, &mut wave, operation).unwrap();
        }
    });
    assert_eq!(bus.words[0].load(Ordering::Relaxed), 0);
}

#[test]
fn a_repeated_scalar_load_is_heard_of_again_once_memory_or_the_caches_may_have_changed() {
    let (bus, mut wave) =
        (TwoMappings { passed: Some(RefCell::default()), ..TwoMappings::new() }, Wave::new());
    let invalidation =
        Operation::CacheControl(CacheControl { write_back: None, invalidate: Some(Coherence::Workgroup) });
    wave.set(0, START, true);
    with_machine((&launch(&bus, 110000, Width::Wave64), &bus, &mut []), Simd::detect(), |machine| {
        let mut times_heard = |operation: &Operation| {
            run_planned(machine, &mut wave, operation).unwrap();
            (bus.passed.as_ref().unwrap().take().len(), wave.pair(4))
        };
        let (load, old) = (scalar_load(8), bus.words[1].load(Ordering::Relaxed));
        assert_eq!([times_heard(&load), times_heard(&load)], [(1, old), (0, old)]);
        times_heard(&invalidation);
        assert_eq!(times_heard(&load), (1, old));
        bus.words[1].store(5, Ordering::Relaxed);
        assert_eq!(times_heard(&load), (1, 5));
    });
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
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 3000, ..Default::default() })]

    #[test]
    fn global_loads_give_the_bytes_in_memory_or_fault(
        lanes in lanes(),
        (place, misalignment) in (-64..MAPPING_BYTES as i64 / 2, prop_oneof![3 => Just(0), 1 => 0..4i64]),
        (bytes, signed) in (prop::sample::select(&[1, 2, 4, 4, 4, 8, 12, 16]), any::<bool>()),
        field in prop::sample::select(vec![Field::WORD, Field::half(false), Field::half(true)]),
        (form, offset, destination) in (0..4, prop::sample::select(&[0, 2, 8, -2048]), 1..6u16),
    ) {
        let targets = lanes.distances.map(|distance| START.wrapping_add_signed(4 * place + misalignment + distance));
        let (address, base) = match form {
            0 => (Address::Flat(ADDRESS), 0),
            1 => (Address::Global { vector: ADDRESS, base: None }, 0),
            2 => (Address::Global { vector: ADDRESS, base: Some(0) }, START - 0x1_0000),
            _ => {
                let scalar = Operand::Constant(0x100);
                (Address::Buffer { resource: 4, index: None, offset: Some(ADDRESS), scalar }, START - 0x1_0000)
            }
        };
        let addresses = targets.map(|target| (target - base).wrapping_add_signed(-i64::from(offset)));
        prop_assume!(base == 0 || addresses.iter().all(|address| address >> 32 == 0));
        let op = operation(Action::Load { bytes, signed, field }, address, offset, destination);
        // A raw buffer whose range ends among the lanes, or well after them.
        let records = if signed { u32::MAX } else { 0x1_0100 + (4 * place + 120) as u32 };
        let resource = [pair(base.wrapping_sub(0x100)), [records, 3 << 28]];
        let found = run(op, &lanes, &addresses, [[pair(base); 2], resource].as_flattened().as_flattened());
        if form == 3 && (records != u32::MAX || offset < 0) {
            return Ok(());
        }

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
        let (bus, mut wave, mut expected) = (untouched_memory(), Wave::new(), [0; 256]);
        with_machine((&launch(&bus, 110000, Width::Wave64), &bus, &mut []), Simd::detect(), |machine| {
            for (place, value, is_whole) in stores {
                let lanes = if is_whole { 64 } else { 5 };
                let store = store_at_start(&mut wave, (4 * place, lanes), value);
                run_planned(machine, &mut wave, &store).unwrap();
                expected[4 * place..][..lanes].fill(value);
            }
        });
        let found: [u64; 128] = from_fn(|index| bus.words[index].load(Ordering::Relaxed));
        prop_assert_eq!(bytemuck::cast::<_, [u32; 256]>(found), expected);
    }

    #[test]
    fn scalar_loads_give_the_bytes_in_memory_or_fault(
        end in prop::sample::select(&[START, START + MAPPING_BYTES, START + 2 * MAPPING_BYTES]),
        (distance, bytes) in (0..128u64, prop::sample::select(&[4, 8, 12, 16, 32, 64])),
        (passes, is_planned) in (any::<bool>(), any::<bool>()),
    ) {
        let (bus, mut wave) = (TwoMappings { passed: passes.then(RefCell::default), ..TwoMappings::new() }, Wave::new());
        wave.set(0, end - distance - 8, true);
        let simd = Simd::detect().filter(|_| is_planned);
        let outcome = with_machine((&launch(&bus, 110000, Width::Wave64), &bus, &mut []), simd, |machine| {
            run_planned(machine, &mut wave, &scalar_load(bytes))
        });

        let first = (end - distance) & !3;
        let read = first..first + u64::from(bytes);
        let found = outcome.ok().map(|_| bytemuck::cast_slice(&wave.scalars[4..])[..bytes as usize].to_vec());
        prop_assert_eq!(found, read.clone().map(global_byte).collect::<Option<Vec<u8>>>());
        match bus.passed.map(RefCell::into_inner).filter(|lines| !lines.is_empty()) {
            Some(lines) => prop_assert_eq!(BTreeSet::from_iter(lines), lines_of(&[read])),
            None => prop_assert_eq!(bus.announced.take(), [read]),
        }
    }

    #[test]
    fn lds_accesses_move_the_bytes_that_are_in_range(
        lanes in lanes(),
        (place, misalignment) in (-32..LDS_BYTES as i64 / 4, prop_oneof![7 => Just(0), 1 => 0..4i64]),
        (bytes, stores, destination) in (prop::sample::select(&[1, 2, 4, 4, 8, 12, 16]), any::<bool>(), 1..6u16),
        (base, offset) in (prop::sample::select(&[0, 0, 0, 16]), prop::sample::select(&[0, 0, 4, 6, 256])),
        second_offset in prop::option::of(prop::sample::select(&[0, 4, 64, 1024])),
    ) {
        let addresses = lanes.distances.map(|distance| u64::from((4 * place + misalignment + distance) as u32));
        let action = match stores {
            true => Action::Store { bytes, high_half: false },
            false => Action::Load { bytes, signed: false, field: Field::WORD },
        };
        let address = Address::Lds { vector: ADDRESS, scalar: Operand::Constant(base) };
        let second_offset = second_offset.filter(|_| matches!(bytes, 4 | 8));
        let op = MemoryOp { second_offset, ..operation(action, address, offset, destination) };

        let mut expected = before(&addresses);
        let lds: &mut [u8] = bytemuck::cast_slice_mut(&mut expected.lds);
        for (part, offset) in [Some(offset), second_offset].into_iter().flatten().enumerate() {
            let first = if stores { DATA[part].into() } else { usize::from(destination) + part * bytes as usize / 4 };
            for (lane, byte) in lanes.active().flat_map(|lane| (0..bytes as usize).map(move |byte| (lane, byte))) {
                let in_lds = lds.get_mut((addresses[lane] + base + offset as u64 + byte as u64) as u32 as usize);
                if bytes < 4 && byte == 0 && !stores {
                    expected.registers[first][lane] = 0;
                }
                let in_register = &mut bytemuck::bytes_of_mut(&mut expected.registers[first + byte / 4][lane])[byte % 4];
                match in_lds {
                    Some(in_lds) if stores => *in_lds = *in_register,
                    None if stores => {}
                    _ => *in_register = in_lds.map_or(0, |byte| *byte),
                }
            }
        }
        prop_assert_eq!(run(op, &lanes, &addresses, &[]), expected);
    }
}
