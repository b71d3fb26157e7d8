//! Whatever a process puts in a call or a ring, the emulator neither panics nor crashes.

use aqlrt_emulator::Violation;
use kfd_sys::aql::RawPacket;
use kfd_sys::ioctl::*;
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use crate::client::*;
use crate::queue::*;
use crate::sdma::Sdma;

/// A position in some words, and a new value that is often at an edge.
fn changes(words: usize) -> impl Strategy<Value = Vec<(usize, u32)>> {
    let value = prop_oneof![any::<u32>(), 0..20u32, Just(u32::MAX), Just(0xFFFF_F000), Just(1 << 31)];
    vec((0..words, value), 1..4)
}

fn changed<T: bytemuck::Pod>(mut value: T, changes: &[(usize, u32)]) -> T {
    let words: &mut [u32] = bytemuck::cast_slice_mut(bytemuck::bytes_of_mut(&mut value));
    changes.iter().for_each(|&(position, word)| words[position % words.len()] = word);
    value
}

/// Gives the GPU a moment, and checks that none of its threads panicked.
fn survives(client: &Client) -> bool {
    client.poll(client.reset_event, 2);
    !client.machine.violations().iter().any(|violation: &Violation| violation.detail.contains("panicked"))
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 100,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn in_a_dispatch_packet(target in 0..5usize, changes in changes(16)) {
        let bench = Bench::new(TARGETS[target]);
        let packet: RawPacket = bytemuck::cast(bench.packet("store", 1));
        bench.queue.submit(changed(packet, &changes));
        prop_assert!(survives(&bench.client));
    }

    #[test]
    fn in_a_kernel_descriptor(target in 0..5usize, changes in changes(16)) {
        let bench = Bench::new(TARGETS[target]);
        let (packet, image) = (bench.packet("store", 1), bench.kernels.image);
        let offset = packet.kernel_object - image.address;
        image.write(offset, changed(image.read::<[u32; 16]>(offset), &changes));
        bench.queue.submit(packet);
        prop_assert!(survives(&bench.client));
    }

    #[test]
    fn in_the_scratch_fields(target in 0..5usize, changes in changes(16)) {
        let bench = Bench::new(TARGETS[target]);
        let descriptor = bench.queue.plan.descriptor;
        descriptor.write(136, changed(descriptor.read::<[u32; 16]>(136), &changes));
        bench.queue.submit(bench.packet("through_scratch", 1));
        prop_assert!(survives(&bench.client));
    }

    #[test]
    fn in_an_sdma_command(
        header in prop::sample::select(vec![1, 0x401, 5, 6, 0xB000_0008, 0x5E00_000A, 0x8000_000B, 0x20D]),
        changes in changes(16),
    ) {
        let client = Client::new("gfx90a");
        let [low, high]: [u32; 2] = bytemuck::cast(client.page().address);
        let words = match header {
            1 => [header, 3, 0, low, high, low, high, 0, 0, 0, 0, 0, 0, 0, 0, 0],
            _ => [header, low, high, 0, 0, 0, low, high, 0, 0, 0, 0, 0, 0, 0, 0],
        };
        Sdma::new(&client).submit(&[&changed(words, &changes)]);
        prop_assert!(survives(&client));
    }

    #[test]
    fn in_a_call(minor in prop::sample::select(vec![14, 17]), changes in changes(24)) {
        let client = Client::new(&format!("gfx1100,driver=1.{minor}"));
        let args = Plan::new(&client).args;
        // The CPU follows the save area's address, which is therefore left valid.
        let queue = kfd_ioctl_create_queue_args {
            ctx_save_restore_address: args.ctx_save_restore_address,
            ..changed(args, &changes)
        };
        let _ = client.call(queue);
        let _ = client.call(changed(kfd_ioctl_update_queue_args::default(), &changes));
        let buffer = kfd_ioctl_alloc_memory_of_gpu_args { va_addr: 1 << 30, size: 1, gpu_id: client.id, ..Default::default() };
        if let Ok(buffer) = client.call(kfd_ioctl_alloc_memory_of_gpu_args { flags: VRAM, ..changed(buffer, &changes) }) {
            let _ = client.kfd.map(buffer.handle, client.id);
        }
        prop_assert!(survives(&client));
    }
}
