//! The part of the HSA level that tracks nothing: heaps, raw signals, copy queues and loaded code.

use std::sync::atomic::Ordering;
use std::sync::mpsc;
use std::time::Duration;

use aqlrt::hsa::{Condition, CopyEngine, Grain, MemoryKind, Packet, RawMemory, Rows, Wake};
use aqlrt::*;

use crate::rig::*;

const ZERO: Condition = Condition::Equal(0);
const VRAM: MemoryKind = MemoryKind::Device(Grain::Coarse);

fn read(gpu: &Device, memory: &RawMemory) -> Vec<u8> {
    let mut bytes = vec![0; memory.size() as usize];
    unsafe { gpu.read_raw(&mut bytes, memory.address()) }.unwrap();
    bytes
}

#[test]
fn a_warm_heap_makes_no_system_call_and_zeroes_host_memory() {
    on_gpu("gfx1100", |gpu, machine| {
        let heap = gpu.heap(MemoryKind::Shared(Grain::Fine)).unwrap();
        heap.allocate(5000).unwrap().bytes_mut().unwrap().fill(0xff);
        assert_eq!(heap.kept_bytes(), 8192);
        let calls = machine.counters().system_calls();
        assert_eq!(heap.allocate(8000).unwrap().bytes_mut().unwrap(), [0; 8192]);
        assert_eq!(machine.counters().system_calls(), calls);
        assert_eq!((heap.trim(), heap.trim(), heap.kept_bytes()), (true, false, 0));
    });
}

#[test]
fn access_is_granted_for_one_block_and_ends_with_it() {
    on_machine("gfx942,gfx942", |system, _| {
        let [owner, peer] = [0, 1].map(|index| system.device(index).unwrap());
        for kind in [VRAM, MemoryKind::Host(Grain::Coarse)] {
            let heap = owner.heap(kind).unwrap();
            let [mut granted, neighbour] = [16; 2].map(|bytes| heap.allocate(bytes).unwrap());
            granted.allow(&[&peer]).unwrap();
            assert!(granted.is_mapped_on(&peer).unwrap() && !neighbour.is_mapped_on(&peer).unwrap());
            let address = granted.address();
            drop(granted);
            let reused = heap.allocate(16).unwrap();
            assert_eq!((reused.address(), reused.is_mapped_on(&peer).unwrap()), (address, false));
        }
    });
}

#[test]
fn access_is_added_for_one_gpu_after_another() {
    on_machine("gfx942,gfx942,gfx942", |system, _| {
        let gpus = [0, 1, 2].map(|index| system.device(index).unwrap());
        let reach = |memory: &RawMemory| gpus.each_ref().map(|gpu| memory.is_mapped_on(gpu).unwrap());
        let heap = gpus[0].heap(VRAM).unwrap();
        let mut memory = heap.allocate(16).unwrap();
        gpus.iter().for_each(|gpu| memory.allow_too(&[gpu]).unwrap());
        assert_eq!(reach(&memory), [true; 3]);
        drop(memory);
        assert_eq!(reach(&heap.allocate(16).unwrap()), [true, false, false]);
    });
}

#[test]
fn an_export_gives_the_block_without_what_an_earlier_owner_left() {
    on_each_gpu(|gpu| {
        let heap = gpu.heap(VRAM).unwrap();
        let earlier = heap.allocate(4096).unwrap();
        unsafe { gpu.fill_raw(earlier.address(), u32::MAX, 1024) }.unwrap();
        drop(earlier);

        let mut offered = heap.allocate(100).unwrap();
        unsafe { gpu.write_raw(offered.address(), &pattern(100, 1)) }.unwrap();
        let imported = gpu.import_memory(offered.export().unwrap()).unwrap();
        assert_eq!(read(gpu, &imported), [pattern(100, 1), vec![0; 3996]].concat());
        drop(offered);
        assert_eq!(heap.kept_bytes(), 0);
        assert_says(gpu.host_memory(1).unwrap().export(), "allocate VRAM");
    });
}

#[test]
fn locked_memory_is_seen_at_the_same_offset_in_its_page() {
    on_each_gpu(|gpu| {
        let mut words = vec![0u32; 3000];
        let start = words.as_mut_ptr().cast::<u8>();
        let locked = unsafe { gpu.lock_memory(start, 12_000, MemoryKind::Shared(Grain::Extended)) }.unwrap();
        unsafe { gpu.fill_raw(locked.address() + start as u64 % 4096, 7, 2999) }.unwrap();
        drop(locked);
        assert_eq!(words, [vec![7; 2999], vec![0]].concat());
        assert_says(unsafe { gpu.lock_memory(start, 4, VRAM) }, "cannot be locked as VRAM");
    });
}

#[test]
fn whole_pages_are_locked_at_their_own_address_and_only_svm_lets_them_overlap() {
    #[derive(Clone)]
    #[repr(align(4096))]
    struct Page([u32; 1024]);

    let check = |gpu: &Device| {
        let can_overlap =
            gpu.properties().capability & aqlrt::kfd_sys::topology::HSA_CAP_SVMAPI_SUPPORTED != 0;
        let mut pages = vec![Page([0; 1024]); 3];
        let start = pages.as_mut_ptr().cast::<u8>();
        let lock = |offset, bytes| unsafe {
            gpu.lock_in_place(start.add(offset), bytes, MemoryKind::Shared(Grain::Fine))
        };
        let locked = lock(0, 8192).unwrap().unwrap();
        assert_eq!(locked.address(), start as u64);
        assert_eq!(lock(4096, 8192).unwrap().is_some(), can_overlap);
        unsafe { gpu.fill_raw(start as u64, 7, 2048) }.unwrap();
        drop(locked);
        assert!(lock(4096, 8192).unwrap().is_some());
        assert_says(lock(4, 4096), "not whole pages");
        assert_eq!([pages[1].0[1023], pages[2].0[0]], [7, 0]);
    };
    on_each_gpu(check);
    on_gpu("gfx1100,no-svm", |gpu, _| check(gpu));
}

#[test]
fn a_copy_of_rows_waits_for_its_signal_and_is_timed() {
    on_each_gpu(|gpu| {
        let (signals, clock, mut source) =
            (gpu.signals().unwrap(), gpu.clock().unwrap(), gpu.host_memory(64).unwrap());
        source.bytes_mut().unwrap()[..64].copy_from_slice(&pattern(64, 2));
        for engine in [CopyEngine::Dma, CopyEngine::Kernels] {
            let (queue, target) = (gpu.copy_queue(engine).unwrap(), gpu.device_memory(24).unwrap());
            let [go, done] = [1, 2].map(|value| signals.create(value, Wake::Announced).unwrap());
            let (destination, source) = (target.address(), source.address());
            let rows =
                Rows { destination, source, bytes: 8, count: 3, destination_pitch: 8, source_pitch: 20 };
            unsafe { queue.copy([rows], &[go], done, true) }.unwrap();
            let wait =
                |time| signals.wait_any(&[(done, Condition::Equal(1))], Some(time), Wake::Announced).unwrap();
            assert_eq!((wait(MOMENT), queue.abandon_lost().unwrap()), (None, false));
            go.store(0);
            assert_eq!(wait(PATIENCE), Some((0, 1)));
            let expected: Vec<u8> = pattern(60, 2).chunks(20).flat_map(|row| row[..8].to_vec()).collect();
            assert_eq!(read(gpu, &target)[..24], expected);
            let (start, end) = clock.span(done.time_stamps()).unwrap();
            assert!(0 < start && start <= end);
        }
    });
}

#[test]
fn a_sleeper_wakes_for_an_update_a_plain_store_or_an_abandoned_signal() {
    on_each_gpu(|gpu| {
        let signals = gpu.signals().unwrap();
        for (case, expected) in [Some((1, 0)), Some((1, 0)), None].into_iter().enumerate() {
            let wake = if case == 1 { Wake::Polled } else { Wake::Announced };
            let [idle, busy] = [1; 2].map(|value| signals.create(value, wake).unwrap());
            std::thread::scope(|scope| {
                let waiter =
                    scope.spawn(|| signals.wait_any(&[(idle, ZERO), (busy, ZERO)], None, Wake::Announced));
                std::thread::sleep(MOMENT);
                match case {
                    0 => _ = busy.update(|value| value.fetch_sub(1, Ordering::Release)),
                    1 => busy.atomic().unwrap().store(0, Ordering::Release),
                    _ => busy.abandon(),
                }
                assert_eq!(waiter.join().unwrap().unwrap(), expected);
            });
            assert!(unsafe { signals.destroy(busy.handle()) && !signals.destroy(busy.handle()) });
            assert!(signals.get(busy.handle()).is_none() && signals.get(idle.handle()).is_some());
        }
    });
}

#[test]
fn a_handler_runs_for_as_long_as_it_returns_true() {
    on_each_gpu(|gpu| {
        let (signals, (sender, seen)) = (gpu.signals().unwrap(), mpsc::channel());
        let (handlers, signal) = (signals.handlers().unwrap(), signals.create(0, Wake::Announced).unwrap());
        let mut calls = 0;
        let handler = move |value| {
            calls += 1;
            sender.send(value).is_ok() && calls < 3
        };
        handlers.when(signal, Condition::Equal(5), handler).unwrap();
        assert!(seen.recv_timeout(MOMENT).is_err());
        signal.store(5);
        assert_eq!(seen.iter().collect::<Vec<_>>(), [5; 3]);
    });
}

#[test]
fn no_handler_is_missed_whether_their_thread_is_asleep_polling_or_busy() {
    const ROUNDS: u64 = 400;
    on_any_gpu("gfx1100", |gpu, _| {
        let signals = gpu.signals().unwrap();
        let handlers = signals.handlers().unwrap();
        let work = |thread: u64| {
            let (queue, (sender, seen)) = (gpu.queue(64).unwrap(), mpsc::channel());
            for round in 0..ROUNDS {
                let (signal, sender) = (signals.create(1, Wake::Announced).unwrap(), sender.clone());
                let mut packet = Packet::barrier_and(&[]).unwrap().into_raw();
                packet[7] = signal.handle();
                let complete = || match round % 2 {
                    0 => signal.store(0),
                    _ => _ = unsafe { queue.submit(Packet::from_raw(packet), None) }.unwrap(),
                };
                let is_early = round % 3 == 0;
                is_early.then(complete);
                handlers.when(signal, Condition::Equal(0), move |_| sender.send(round).is_err()).unwrap();
                // The pauses lie on both sides of the time for which the thread polls.
                std::thread::sleep(Duration::from_micros((round * 7 + thread * 50) % 300 / 100 * 100));
                (!is_early).then(complete);
                assert_eq!(seen.recv_timeout(PATIENCE), Ok(round));
            }
        };
        work(0);
        std::thread::scope(|scope| (1..4).for_each(|thread| _ = scope.spawn(move || work(thread))));
    });
}

#[test]
fn code_is_linked_and_installed_and_runs_no_constructor() {
    on_each_gpu(|gpu| {
        let file = include_bytes!("../kernels/linked.bundle");
        assert_says(gpu.link(file, |_| None), "journal");
        let journal = gpu.host_memory(16).unwrap();
        let code = gpu.link(file, |_| Some(journal.address())).unwrap();
        unsafe { code.install() }.unwrap();
        let mut installed = vec![0; code.bytes().len()];
        unsafe { gpu.read_raw(&mut installed, code.base()) }.unwrap();
        assert!(installed == code.bytes());
        assert_eq!(journal.atomics().unwrap()[0].load(Ordering::Acquire), 0);
    });
}

#[test]
fn a_live_queue_is_changed_and_its_fault_reaches_its_handler() {
    on_expendable_gpu("gfx1100", |gpu, _| {
        let (queue, (sender, faults)) = (gpu.queue(64).unwrap(), mpsc::channel());
        queue.on_fault(move |fault| sender.send(fault).unwrap()).unwrap();
        queue.set_priority(Priority::High).unwrap();
        queue.set_compute_units(0..4).unwrap();
        assert_says(queue.set_compute_units([]), "a launch would never finish");
        unsafe { queue.submit(Packet::barrier_and(&[]).unwrap(), None) }.unwrap();
        queue.synchronize().unwrap();

        let (kernel, mut memory) =
            (gpu.load(TESTS).unwrap().kernel("trap").unwrap(), gpu.host_memory(4096).unwrap());
        let mut args = kernel.args();
        args.address(0, memory.address()).unwrap();
        unsafe { queue.submit(queue.prepare(&kernel, one(), &args, &mut memory, 1024).unwrap(), None) }
            .unwrap();
        assert!(faults.recv_timeout(PATIENCE).unwrap().to_string().contains("trap"));
    });
}
