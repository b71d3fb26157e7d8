//! The host's cost of one launch, beside the floor: a hand-written copy of the same kernarg bytes and packet
//! into rings of the same size, and the doorbell. The software GPU retires packets without running kernels.
#![allow(unsafe_code, missing_docs, clippy::undocumented_unsafe_blocks)]

use std::hint::black_box;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use aqlrt::software::{Gpu, Machine};
use aqlrt::*;
use criterion::{Criterion, Throughput, criterion_group, criterion_main};
use kfd_sys::firmware::{amd_queue_t, amd_signal_t};

/// Launches between two waits, so that the rings always have room.
const BURST: u64 = 1000;
const RING_PACKETS: u64 = 4096;
const KERNARG_RING: usize = 1 << 20;
/// Four arguments and the block of hidden ones.
const SEGMENT: usize = 32 + 256;

type Vadd = TypedKernel<(In<f32>, In<f32>, Out<f32>, u32)>;

/// Times `burst` alone, and lets the GPU catch up after each.
fn bursts<S>(
    criterion: &mut Criterion,
    name: &str,
    state: &mut S,
    burst: impl Fn(&mut S),
    drain: impl Fn(&mut S),
) {
    let mut group = criterion.benchmark_group("1000 launches");
    group.throughput(Throughput::Elements(BURST)).measurement_time(Duration::from_secs(3));
    group.bench_function(name, |bencher| {
        bencher.iter_custom(|rounds| {
            let round = |_| {
                let start = Instant::now();
                burst(state);
                let elapsed = start.elapsed();
                drain(state);
                elapsed
            };
            (0..rounds).map(round).sum()
        });
    });
}

fn floor(criterion: &mut Criterion, gpu: &Device, vadd: &Vadd, grid: Grid, args: &Args) {
    let (queue, mut kernargs) =
        (gpu.queue(RING_PACKETS as u32).unwrap(), gpu.host_memory(KERNARG_RING as u64).unwrap());
    let mut packet = queue.prepare(vadd, grid, args, &mut kernargs, 0).unwrap().into_raw();
    let (base, ring) = (kernargs.address(), kernargs.bytes_mut().unwrap());
    assert_eq!(vadd.info().kernarg().size(), SEGMENT);
    let segment: [u8; SEGMENT] = ring[..SEGMENT].try_into().unwrap();
    let (descriptor, ring) = (queue.descriptor() as *mut amd_queue_t, ring.as_mut_ptr());
    let (slots, write_index, doorbell) = unsafe {
        let register = (*((*descriptor).hsa_queue.doorbell_signal as *const amd_signal_t)).value;
        let write_index = AtomicU64::from_ptr(&raw mut (*descriptor).write_dispatch_id);
        (
            (*descriptor).hsa_queue.base_address as *mut [u64; 8],
            write_index,
            AtomicU64::from_ptr(register as *mut u64),
        )
    };
    let burst = |(packet, offset): &mut (&mut [u64; 8], usize)| unsafe {
        let first = write_index.load(Ordering::Relaxed);
        // As a stream does after a wait, it starts at the beginning of the kernargs.
        *offset = 0;
        for index in first..first + BURST {
            *offset += SEGMENT.next_multiple_of(64);
            ring.add(*offset).cast::<[u8; SEGMENT]>().write(*black_box(&segment));
            packet[5] = base + *offset as u64;
            let slot = slots.add((index % RING_PACKETS) as usize).cast::<u64>();
            slot.add(1).copy_from_nonoverlapping(packet[1..].as_ptr(), 7);
            AtomicU64::from_ptr(slot).store(packet[0], Ordering::Release);
            write_index.store(index + 1, Ordering::Release);
            std::arch::x86_64::_mm_sfence();
            doorbell.store(index, Ordering::Release);
        }
    };
    bursts(criterion, "floor", &mut (&mut packet, 0), burst, |_| queue.synchronize().unwrap());
}

fn launches(criterion: &mut Criterion) {
    let machine = Machine::builder().gpu(Gpu::new("gfx1100").unwrap()).skip_kernels().build().unwrap();
    let gpu = System::new(Arc::new(machine), Settings::default()).unwrap().device(0).unwrap();
    let module = gpu.load(include_bytes!("../tests/kernels/tests.bundle")).unwrap();
    let vadd: Vadd = module.kernel("vadd_with_hidden").unwrap().typed().unwrap();
    let mut stream = gpu.stream().unwrap();
    let [a, b, mut c] = [0; 3].map(|_| stream.zeros::<f32>(256).unwrap());
    let (grid, args, mut graph) =
        (Grid::covering(256, 256).unwrap(), vadd.bind((&a, &b, &mut c, 256)), Graph::new());
    (0..BURST).for_each(|_| _ = graph.push(&vadd, grid, args.clone()).unwrap());
    floor(criterion, &gpu, &vadd, grid, &args);

    type State = (Stream, Buffer<f32>, Graph);
    let state = &mut (stream, c, graph);
    let drain = |(stream, ..): &mut State| stream.synchronize().unwrap();
    let typed = |(stream, c, _): &mut State| {
        (0..BURST).for_each(|_| {
            _ = unsafe { stream.launch(&vadd, black_box(grid), (&a, &b, &mut *c, 256)) }.unwrap()
        });
    };
    let untyped = |(stream, ..): &mut State| {
        (0..BURST).for_each(|_| _ = unsafe { stream.launch_dyn(&vadd, black_box(grid), &args) }.unwrap());
    };
    let batched = |(stream, c, _): &mut State| {
        let mut batch = stream.batch();
        (0..BURST)
            .for_each(|_| unsafe { batch.launch(&vadd, black_box(grid), (&a, &b, &mut *c, 256)) }.unwrap());
    };
    bursts(criterion, "launch", state, typed, drain);
    bursts(criterion, "launch_dyn", state, untyped, drain);
    bursts(criterion, "batch", state, batched, drain);
    bursts(
        criterion,
        "graph",
        state,
        |(stream, _, graph)| _ = unsafe { stream.replay(graph) }.unwrap(),
        drain,
    );
}

criterion_group!(benches, launches);
criterion_main!(benches);
