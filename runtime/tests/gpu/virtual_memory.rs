//! Buffers that grow in place, and the reservations and physical memory beneath them.

use aqlrt::hsa::{Grain, MemoryKind, Permission};
use aqlrt::kfd_sys::Errno;
use aqlrt::*;

use crate::rig::*;

const MIB: usize = 1 << 20;
const PAGE: u64 = 4096;
const VRAM: MemoryKind = MemoryKind::Device(Grain::Coarse);

#[test]
fn a_buffer_grows_in_place_while_a_kernel_uses_it() {
    on_each_gpu(|gpu| {
        let (gate, mut stream, mut dma) = (Gate::new(gpu), gpu.stream().unwrap(), gpu.copy_stream().unwrap());
        let (set, mut words) =
            (kernel::<(Out<u32>, u64, u32)>(gpu, "set"), gpu.growable::<u32>(1 << 38).unwrap());
        let address = words.address();
        assert_eq!((words.len(), words.capacity(), words.max_len()), (0, 0, 1 << 38));
        stream.extend(&mut words, &[4, 5]).unwrap();
        let stalled = gate.stall(&mut stream, &mut words);
        dma.resize(&mut words, MIB).unwrap();
        unsafe { stream.launch(&set, one(), (&mut words, MIB as u64 - 1, 9)) }.unwrap();
        assert!(!stalled.is_done().unwrap());
        gate.open();

        let mut expected = vec![0; MIB];
        (expected[0], expected[1], expected[MIB - 1]) = (5, 5, 9);
        assert!(dma.download(&words).unwrap() == expected);
        assert_eq!(words.address(), address);
    });
}

#[test]
fn elements_of_any_size_are_added_and_cut_off_as_in_a_vector() {
    on_any_gpu("gfx1100,driver=1.18", |gpu, _| {
        let (mut stream, mut buffer, mut expected) =
            (gpu.stream().unwrap(), gpu.growable::<[u8; 3]>(MIB).unwrap(), vec![]);
        for (seed, (added, len)) in (0..).zip([(1, 1), (0, 6), (700_001, 5), (3, 800_000), (9, 0), (2, MIB)])
        {
            let bytes = pattern(3 * added, seed);
            stream.extend(&mut buffer, bytemuck::cast_slice(&bytes)).unwrap();
            stream.resize(&mut buffer, len).unwrap();
            expected.extend_from_slice(bytemuck::cast_slice(&bytes));
            expected.resize(len, [0; 3]);
            assert!(stream.download(&buffer).unwrap() == expected, "at {len} elements");
        }
        assert_says(stream.extend(&mut buffer, &[[1; 3]]), "a longer limit than 1048576");
        assert_says(stream.resize(&mut buffer, usize::MAX), "a longer limit");
        assert_eq!((buffer.len(), buffer.capacity()), (MIB, MIB));
        assert_says(gpu.growable::<u64>(usize::MAX), "reserve fewer");
        assert_eq!(gpu.growable::<u8>(0).unwrap().max_len(), 0);
    });
}

#[test]
fn growth_takes_few_pieces_and_the_last_page_and_shrinking_gives_them_back() {
    on_gpu("gfx1100:vram=512M", |gpu, machine| {
        let (mut stream, mut bytes) = (gpu.copy_stream().unwrap(), gpu.growable::<u8>(1 << 40).unwrap());
        let (count, mut words) = (kernel::<(Out<u32>,)>(gpu, "count"), gpu.growable::<u32>(9).unwrap());
        stream.resize(&mut words, 1).unwrap().wait().unwrap();
        let arguments = count.bind((&mut words,));
        assert_says(words.shrink_to_fit(), "drop it first");
        drop(arguments);

        let before = machine.counters();
        let error = loop {
            let len = bytes.len() + MIB;
            if let Err(error) = stream.resize(&mut bytes, len) {
                break error;
            }
        };
        assert!(
            matches!(error, Error::OutOfMemory { .. }) && bytes.len() > 490 * MIB,
            "{error} at {bytes:?}"
        );
        assert!(machine.counters().render_handles - before.render_handles < 70);
        bytes.truncate(MIB);
        bytes.shrink_to_fit().unwrap();
        assert!(
            bytes.capacity() == 2 * MIB
                && machine.counters().vram_bytes <= before.vram_bytes + 2 * MIB as u64
        );
        stream.extend(&mut bytes, &pattern(2 * MIB, 1)).unwrap();
        assert!(stream.download(&bytes.slice(MIB..).unwrap()).unwrap() == pattern(2 * MIB, 1));
    });
}

#[test]
fn a_dropped_buffer_keeps_its_memory_until_its_kernel_ends() {
    on_gpu("gfx90a", |gpu, machine| {
        let (gate, mut stream, mut words) =
            (Gate::new(gpu), gpu.stream().unwrap(), gpu.growable::<u32>(MIB).unwrap());
        stream.resize(&mut words, 1).unwrap();
        let fence = gate.stall(&mut stream, &mut words);
        drop(words);
        assert_eq!(machine.counters().render_handles, 1);
        gate.open();
        fence.wait().unwrap();
        eventually("its memory is freed", || machine.counters().render_handles == 0);
    });
}

#[test]
fn a_peer_reaches_what_a_buffer_grows_by() {
    for list in ["gfx90a,gfx90a", "gfx1100:peer=none,gfx1032"] {
        on_any(list, false, |gpus, _| {
            let [mut owner, mut peer] = [0, 1].map(|index| gpus[index].stream().unwrap());
            let (mut bytes, data) = (gpus[0].growable::<u8>(8 * MIB).unwrap(), pattern(5 * MIB, 2));
            for (piece, stream) in data.chunks(MIB).zip([0, 1, 0, 1, 1]) {
                [&mut owner, &mut peer][stream].extend(&mut bytes, piece).unwrap();
            }
            let mut copy = peer.zeros(data.len()).unwrap();
            peer.copy(&bytes, &mut copy).unwrap();
            assert!(peer.download(&copy).unwrap() == data && owner.download(&bytes).unwrap() == data);
        });
    }
}

#[test]
fn threads_grow_buffers_side_by_side() {
    on_any_gpu("gfx1201,driver=1.18", |gpu, _| {
        std::thread::scope(|scope| {
            for seed in 0..6 {
                scope.spawn(move || {
                    let (mut stream, data) = (gpu.copy_stream().unwrap(), pattern(5 * MIB, seed));
                    let mut bytes = gpu.growable(data.len()).unwrap();
                    data.chunks(MIB).for_each(|piece| _ = stream.extend(&mut bytes, piece).unwrap());
                    assert!(stream.download(&bytes).unwrap() == data);
                });
            }
        });
    });
}

#[test]
fn growth_that_fails_at_any_call_changes_nothing() {
    on_gpu("gfx1100,driver=1.18", |gpu, machine| {
        let (mut stream, mut failures) = (gpu.copy_stream().unwrap(), 0);
        for call in 0.. {
            let mut bytes = gpu.growable::<u8>(4 * MIB).unwrap();
            stream.extend(&mut bytes, &[7]).unwrap().wait().unwrap();
            machine.fail_own_call(call, [Errno::ENOMEM, Errno::EMFILE][call as usize % 2]);
            let result = stream.resize(&mut bytes, 2 * MIB + 4).map(drop);
            let is_past_the_end = machine.cancel_failure();
            assert_eq!(bytes.len(), if result.is_ok() { 2 * MIB + 4 } else { 1 });
            failures += u32::from(result.is_err());
            stream.resize(&mut bytes, 2 * MIB + 4).unwrap();
            stream.extend(&mut bytes, &[8]).unwrap();
            let found = stream.download(&bytes).unwrap();
            assert_eq!([found[0], found[2 * MIB], found[2 * MIB + 4]], [7, 0, 8]);
            if is_past_the_end {
                break;
            }
        }
        assert!(failures >= 8, "{failures}");
    });
}

#[test]
fn an_old_driver_is_named() {
    on_gpu("gfx1100,driver=1.14", |gpu, _| {
        assert_says(gpu.growable::<u8>(1), "KFD 1.15");
        assert_says(gpu.physical_memory(PAGE, VRAM), "KFD 1.15");
    });
}

#[test]
fn memory_lasts_while_any_mapping_or_import_holds_it() {
    on_each_gpu(|gpu| {
        for kind in [VRAM, MemoryKind::Host(Grain::Fine)] {
            let (memory, mut addresses) =
                (gpu.physical_memory(2 * PAGE, kind).unwrap(), gpu.reserve(4 * PAGE, 1 << 24, None).unwrap());
            let (start, imported) =
                (addresses.address(), gpu.import_physical_memory(memory.export().unwrap()).unwrap());
            assert_eq!(
                (start % (1 << 24), imported.size(), imported.is_on_device()),
                (0, 2 * PAGE, kind == VRAM)
            );
            addresses.map(start, PAGE, &memory).unwrap();
            addresses.map(start + PAGE, 2 * PAGE, &imported).unwrap();
            drop((memory, imported));
            addresses.permit(start, 3 * PAGE, Some(gpu), Permission::ReadWrite).unwrap();
            unsafe { gpu.write_raw(start, b"kept") }.unwrap();

            // The driver has one handle for both mappings.
            addresses.unmap(start, PAGE).unwrap();
            let mut seen = [0; 4];
            unsafe { gpu.read_raw(&mut seen, start + PAGE) }.unwrap();
            assert_eq!(&seen, b"kept");
            if kind != VRAM {
                addresses.permit(start + PAGE, 2 * PAGE, None, Permission::Read).unwrap();
                assert_eq!(&unsafe { ((start + PAGE) as *const [u8; 4]).read() }, b"kept");
            }
            drop(addresses);
        }
    });
}

#[test]
fn bad_ranges_are_refused() {
    on_gpu("gfx1032:small-bar", |gpu, _| {
        let (memory, mut addresses) =
            (gpu.physical_memory(2 * PAGE, VRAM).unwrap(), gpu.reserve(4 * PAGE, 1, None).unwrap());
        let start = addresses.address();
        addresses.map(start + PAGE, 2 * PAGE, &memory).unwrap();
        assert_says(addresses.map(start, 2 * PAGE, &memory), "unmap it first");
        assert_says(addresses.map(start + 3 * PAGE, 2 * PAGE, &memory), "not all reserved");
        assert_says(addresses.map(start, 3 * PAGE, &memory), "up to 8192 bytes");
        assert_says(addresses.map(start + 1, PAGE, &memory), "whole pages");
        for (address, bytes) in [
            (start, 3 * PAGE),
            (start + PAGE, PAGE),
            (start + PAGE, 3 * PAGE),
            (u64::MAX, 1),
            (start + PAGE, 0),
        ] {
            assert_says(addresses.unmap(address, bytes), "do not cover whole mappings");
            assert_says(
                addresses.permit(address, bytes, Some(gpu), Permission::Read),
                "do not cover whole mappings",
            );
        }
        assert_says(addresses.permit(start + PAGE, 2 * PAGE, None, Permission::Read), "Resizable BAR");
        assert_says(gpu.reserve(PAGE, 3, None), "power of two");
        assert_says(gpu.physical_memory(1, VRAM), "multiple of 4096");
        assert_says(gpu.physical_memory(1 << 46, VRAM), "out of");
        assert_says(gpu.import_physical_memory(std::io::stdin()), "not a dma-buf");
        assert_ne!(gpu.reserve(PAGE, 1, Some(start)).unwrap().address(), start);
        let far = 0x1234_5600_0000;
        assert_eq!(gpu.reserve(PAGE, 1, Some(far)).unwrap().address(), far);
        assert_says(
            Device::emulated("gfx1032").unwrap().reserve(PAGE, 1, Some(far)).unwrap().map(far, PAGE, &memory),
            "different `System`",
        );
    });
}

#[test]
fn a_kernel_that_exceeds_its_permission_faults() {
    for permission in [Permission::None, Permission::Read] {
        on_gpu("gfx1100", |gpu, _| {
            let (count, mut stream) = (kernel::<(Address,)>(gpu, "count"), gpu.stream().unwrap());
            let mut addresses = gpu.reserve(PAGE, 1, None).unwrap();
            let start = addresses.address();
            addresses.map(start, PAGE, &gpu.physical_memory(PAGE, VRAM).unwrap()).unwrap();
            let mut launch = || unsafe { stream.launch(&count, one(), (Address(start),)) }?.wait();
            addresses.permit(start, PAGE, Some(gpu), Permission::ReadWrite).unwrap();
            launch().unwrap();
            addresses.permit(start, PAGE, Some(gpu), permission).unwrap();
            assert_eq!(addresses.mappings_from(start).next().unwrap().permission(Some(gpu)), permission);
            assert_says(launch(), "in reserved addresses");
        });
    }
}
