//! What the hot calls cost, in counts that carry over to a card.
#![allow(unsafe_code, clippy::undocumented_unsafe_blocks)]

use std::alloc::{GlobalAlloc, Layout};
use std::cell::Cell;
use std::ffi::{c_int, c_void};
use std::os::fd::RawFd;
use std::sync::Arc;

use kfd_sys::topology::TopologyFiles;
use kfd_sys::{DeviceFile, Errno, Mmap, Os};

use crate::base::sync::LOCKS_TAKEN;
use crate::software::Machine;
use crate::*;

/// One thread's counts, which the GPU's and the monitor's threads cannot disturb.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
struct Cost {
    system_calls: u32,
    allocations: u32,
    allocated_bytes: usize,
    locks: u32,
}

thread_local!(static COST: Cell<Cost> = const { Cell::new(Cost { system_calls: 0, allocations: 0, allocated_bytes: 0, locks: 0 }) });

fn count(add: impl FnOnce(&mut Cost)) {
    let mut cost = COST.get();
    add(&mut cost);
    COST.set(cost);
}

fn cost_of(work: impl FnOnce()) -> Cost {
    _ = (COST.take(), LOCKS_TAKEN.take());
    work();
    Cost { locks: LOCKS_TAKEN.get(), ..COST.take() }
}

struct Counted<T>(T);

#[global_allocator]
static ALLOCATOR: Counted<std::alloc::System> = Counted(std::alloc::System);

unsafe impl GlobalAlloc for Counted<std::alloc::System> {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        count(|cost| {
            (cost.allocations, cost.allocated_bytes) =
                (cost.allocations + 1, cost.allocated_bytes + layout.size())
        });
        unsafe { self.0.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        unsafe { self.0.dealloc(pointer, layout) }
    }
}

macro_rules! counted {
    ($([$($qualifier:tt)*] $name:ident($($argument:ident: $type:ty),*) -> $result:ty;)*) => {$(
        #[allow(unused_unsafe)]
        $($qualifier)* fn $name(&self, $($argument: $type),*) -> $result {
            count(|cost| cost.system_calls += 1);
            unsafe { self.0.$name($($argument),*) }
        }
    )*};
}

impl TopologyFiles for Counted<Machine> {
    counted! {
        [] read(path: &str) -> std::io::Result<String>;
        [] list(path: &str) -> std::io::Result<Vec<u32>>;
    }
}

unsafe impl Os for Counted<Machine> {
    counted! {
        [] open(file: DeviceFile) -> Result<RawFd, Errno>;
        [unsafe] close(fd: RawFd) -> ();
        [unsafe] ioctl(fd: RawFd, request: u32, argument: *mut c_void) -> Result<(), Errno>;
        [unsafe] mmap(request: Mmap) -> Result<u64, Errno>;
        [unsafe] munmap(address: u64, length: u64) -> Result<(), Errno>;
        [unsafe] madvise(address: u64, length: u64, advice: c_int) -> Result<(), Errno>;
    }
}

#[test]
fn a_launch_makes_no_system_call_allocates_nothing_and_takes_no_lock() {
    for target in ["gfx1032", "gfx1100"] {
        let machine = Arc::new(Counted(Machine::new(target).unwrap()));
        let gpu = System::new(machine, Settings::default()).unwrap().device(0).unwrap();
        let module = gpu.load(include_bytes!("../tests/kernels/tests.bundle")).unwrap();
        let vadd = module.kernel("vadd").unwrap().typed::<(In<f32>, In<f32>, Out<f32>, u32)>().unwrap();
        let (mut stream, mut other) = (gpu.stream().unwrap(), gpu.stream().unwrap());
        let (ones, mut sum, grid) =
            (other.upload(&[1.0]).unwrap(), stream.zeros(1).unwrap(), Grid::items(1, 1).unwrap());
        other.close().unwrap();
        let Cost { system_calls, allocations, locks, .. } = cost_of(|| drop(gpu.queue(64)));
        assert!(system_calls > 0 && allocations > 0 && locks > 0, "the counters count");
        assert_eq!(cost_of(|| drop(gpu.stream())).system_calls, 0);

        let (args, mut graph) = (vadd.bind((&ones, &ones, &mut sum, 1)), Graph::new());
        (0..100).for_each(|_| _ = graph.push(&vadd, grid, args.clone()).unwrap());
        unsafe { stream.replay(&mut graph) }.unwrap().wait().unwrap();
        // Enough rounds to reuse every signal, packet slot and kernarg.
        for _ in 0..14 {
            let cost = cost_of(|| unsafe {
                for _ in 0..100 {
                    stream.launch(&vadd, grid, (&ones, &ones, &mut sum, 1)).unwrap();
                    stream.launch_dyn(&vadd, grid, &args).unwrap();
                }
                let mut batch = stream.batch();
                (0..100).for_each(|_| batch.launch(&vadd, grid, (&ones, &ones, &mut sum, 1)).unwrap());
                batch.submit().unwrap();
                stream.replay(&mut graph).unwrap().is_done().unwrap();
            });
            assert_eq!(cost, Cost::default());
            stream.synchronize().unwrap();
        }
        assert_eq!(stream.download(&sum).unwrap(), [2.0]);

        for len in [1000, 1 << 20] {
            let mut allocate = || drop((stream.zeros::<u8>(len).unwrap(), gpu.pinned::<u8>(len).unwrap()));
            allocate();
            assert_eq!(cost_of(allocate).system_calls, 0);
        }
    }
}

fn empty_launch(gpu: &Device) -> (TypedKernel<()>, Grid) {
    let module = gpu.load(include_bytes!("../tests/kernels/tests.bundle")).unwrap();
    (module.kernel("nothing").unwrap().typed().unwrap(), Grid::items(1, 1).unwrap())
}

#[test]
fn a_stream_that_has_worked_takes_under_16_kib() {
    let gpu = Device::emulated("gfx1100").unwrap();
    let (nothing, grid) = empty_launch(&gpu);
    let work = || {
        let mut stream = gpu.stream().unwrap();
        unsafe { stream.launch(&nothing, grid, ()) }.unwrap().wait().unwrap();
        stream
    };
    // What was freed again counts too.
    let cost = cost_of(|| drop(std::iter::repeat_with(work).take(200).collect::<Vec<_>>()));
    assert!(cost.allocated_bytes < 200 * (16 << 10), "{cost:?}");
}

#[test]
fn streams_that_take_turns_come_to_keep_their_queues() {
    let gpu = Device::emulated("gfx1201").unwrap();
    let (nothing, grid) = empty_launch(&gpu);
    let mut streams = [(); 4].map(|()| gpu.stream().unwrap());
    let mut round = || {
        streams.each_mut().map(|stream| {
            let cost = cost_of(|| _ = unsafe { stream.launch(&nothing, grid, ()) }.unwrap());
            stream.synchronize().map(|()| cost).unwrap()
        })
    };
    assert_eq!([(); 3].map(|()| round())[2], [Cost::default(); 4]);
}

#[test]
fn a_launch_that_must_wait_for_a_queue_takes_one_lock_and_soon_allocates_nothing() {
    let gpu = Device::emulated("gfx1152").unwrap();
    let module = gpu.load(include_bytes!("../tests/kernels/tests.bundle")).unwrap();
    let stall = module.kernel("await_flag").unwrap().typed::<(Address, Address)>().unwrap();
    let (flag, grid) = (gpu.pinned::<u32>(2).unwrap(), Grid::items(1, 1).unwrap());
    let launch = |stream: &mut Stream| {
        _ = unsafe { stream.launch(&stall, grid, (Address(flag.address()), Address(flag.address() + 4))) }
            .unwrap()
    };
    // They are more than the driver has queues for, so the last never gets one.
    let mut streams: Vec<_> = (0..140).map(|_| gpu.stream().unwrap()).collect();
    streams.iter_mut().for_each(launch);
    let costs: Vec<_> = (0..1000).map(|_| cost_of(|| launch(&mut streams[139]))).collect();
    assert!(costs.iter().all(|cost| cost.locks == 1), "{costs:?}");
    assert!(costs.iter().filter(|cost| cost.allocations > 0).count() < 50, "{costs:?}");
    streams.iter().rev().for_each(|stream| stream.cancel().unwrap());
}
