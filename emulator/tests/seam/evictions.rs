//! Queues that leave the hardware and come back, without the process being told.

use aqlrt_emulator::Rule;
use kfd_sys::aql::hsa_kernel_dispatch_packet_t as Packet;
use kfd_sys::firmware::amd_queue_t;

use crate::client::*;
use crate::queue::*;
use crate::scratch;
use crate::sdma::{Sdma, command, complete};

/// A queue that is on the hardware, and is evicted only when the test says so.
fn undisturbed() -> Bench {
    let bench = Bench::new("gfx1100,evict-every=0");
    bench.run(marker(0));
    bench
}

/// What the kernel `compute` gives an item.
fn computed(item: u32, rounds: u32) -> u32 {
    (0..rounds).fold(item, |state, round| (state ^ state >> 7).wrapping_mul(0x9E37_79B1).wrapping_add(round))
}

#[test]
fn an_eviction_at_every_step_loses_no_work() {
    const ROUNDS: u32 = 3000;
    for target in TARGETS {
        let bench = Bench::new(&format!("{target},evict-every=1"));
        let (client, done) = (&bench.client, bench.client.signal(2 * 150 + 1));
        let (copies, written) = (Sdma::new(client), client.page());
        let long = bench.kernels.packet("compute", 16, client.page(), [bench.out.address, ROUNDS.into()]);
        bench.queue.submit(Packet { completion_signal: done.address, ..long });
        for number in 0..150 {
            bench.queue.submit(marker(done.address));
            // The padding makes 128 bytes, so that no command crosses the ring's end.
            let write = command(2, written.address + u64::from(number) * 4, &[0, number + 1]);
            copies.submit(&[&write, &complete(done), &[0; 13]]);
            copies.drain();
        }
        client.await_value(done, 0);
        assert!((0..1024).all(|item| bench.out.read::<u32>(u64::from(item) * 4) == computed(item, ROUNDS)));
        assert!((0..150).all(|number| written.read::<u32>(u64::from(number) * 4) == number + 1));
        let counters = client.machine.counters();
        assert_eq!((counters.packets, counters.dispatches, counters.sdma_commands), (151, 1, 4 * 150));
        assert!(counters.evictions >= 150, "{target}");
    }
}

#[test]
fn an_endless_kernel_that_is_evicted_at_every_step_starves_nobody() {
    let bench = Bench::new("gfx1100,threads=1,evict-every=1");
    bench.start_spinning(bench.packet("spin", 0));
    let (client, result) = (&bench.client, bench.client.page());
    Queue::new(client).run(client, bench.kernels.packet("store", 1, client.page(), [result.address, 3]));
    assert_eq!(result.read::<u32>(0), 3);
}

#[test]
fn the_seed_and_the_work_decide_the_evictions() {
    // One thread and one dispatch take the same steps each time. The last step may come after the signal.
    let evictions = |options: &str| {
        let bench = Bench::new(&format!("gfx1100,threads=1,{options}"));
        bench.run(bench.kernels.packet("compute", 16, bench.client.page(), [bench.out.address, 10_000]));
        unsafe { bench.client.kfd.destroy_queue(bench.queue.plan.args.queue_id) }.unwrap();
        bench.client.machine.counters().evictions
    };
    let by_seed = || [1, 2, 3, 4, 5, 6].map(|seed| evictions(&format!("evict-every=3,seed={seed}")));
    let counts = by_seed();
    assert_eq!(counts, by_seed());
    assert!(counts.iter().any(|&count| count != counts[0]) && !counts.contains(&0), "{counts:?}");
    assert_eq!(evictions("evict-every=0"), 0);
}

#[test]
fn a_header_stored_before_its_body_or_arguments_is_caught() {
    type Finish = fn(&Bench, Buffer);
    let cases: [(Finish, Rule); 2] = [
        (|bench, _| bench.queue.plan.ring.write(64 + 12, 128u32), Rule::PacketChanged),
        (|_, kernargs| kernargs.write(8, 9u64), Rule::KernargsChanged),
    ];
    for (finish, rule) in cases {
        for evicts in [false, true] {
            let bench = undisturbed();
            let (kernargs, done) = (bench.client.page(), bench.client.signal(1));
            let packet = bench.kernels.packet("store", 1, kernargs, [bench.out.address, 0]);
            let index = bench.queue.publish(Packet { completion_signal: done.address, ..packet });
            if evicts {
                bench.client.machine.evict_queues(0);
            }
            finish(&bench, kernargs);
            bench.queue.ring(index);
            if evicts {
                bench.client.await_violation(rule);
                assert_eq!(bench.client.machine.counters().dispatches, 0);
            } else {
                bench.client.await_value(done, 0);
            }
        }
    }
}

#[test]
fn a_write_index_ahead_of_an_invalid_header_is_no_mistake() {
    let bench = undisturbed();
    bench.queue.plan.descriptor.write(WRITE_INDEX, 2u64);
    bench.client.machine.evict_queues(0);
    bench.run(bench.packet("store", 3));
    assert_eq!(bench.out.read::<u32>(0), 3);
}

#[test]
fn an_sdma_write_pointer_ahead_of_its_commands_is_caught() {
    let client = Client::new("gfx90a,evict-every=0");
    let (queue, out) = (Sdma::new(&client), client.page());
    queue.submit(&[&[0]]);
    queue.drain();
    queue.publish(&[&command(5, out.address, &[1])]);
    client.machine.evict_queues(0);
    queue.ring.write(16, 2u32);
    queue.submit(&[]);
    client.await_violation(Rule::PacketChanged);
}

#[test]
fn an_eviction_hides_no_missing_doorbell() {
    let client = Client::impatient("gfx1100");
    let (queue, done) = (Queue::new(&client), client.signal(2));
    // The doorbell comes first, so that the impatient machine cannot find it missing.
    queue.plan.descriptor.write(WRITE_INDEX, 1u64);
    queue.ring(0);
    queue.publish(marker(done.address));
    client.await_value(done, 1);
    queue.publish(marker(done.address));
    client.machine.evict_queues(0);
    client.await_violation(Rule::MissingDoorbell);
    assert_eq!(done.value(), 1);
}

#[test]
fn a_descriptor_that_changes_under_a_running_kernel_is_caught_unasked() {
    type Change = fn(&Bench);
    let cases: [(Change, Rule); 2] = [
        (|bench| scratch::provide(bench, |_| {}), Rule::DescriptorChanged),
        (
            |bench| bench.queue.plan.descriptor.change(|queue: &mut amd_queue_t| queue.hsa_queue.size *= 2),
            Rule::BadDescriptor,
        ),
    ];
    for (change, rule) in cases {
        let bench = Bench::new("gfx1100");
        bench.start_spinning(bench.packet("spin", 0));
        change(&bench);
        bench.client.await_violation(rule);
    }
}

#[test]
fn a_stalled_queues_descriptor_may_be_half_written_at_an_eviction() {
    let bench = undisturbed();
    let done = bench.client.signal(1);
    bench.queue.submit(scratch::packet(&bench, done));
    scratch::await_request(&bench);
    scratch::provide(&bench, |queue| queue.compute_tmpring_size = 0);
    bench.client.machine.evict_queues(0);
    scratch::provide(&bench, |_| {});
    bench.queue.plan.inactive.write(8, 0i64);
    bench.client.await_value(done, 0);
    assert!(scratch::has_result(&bench));
}

#[test]
fn evicted_waves_need_their_save_area() {
    let bench = undisturbed();
    let area = bench.queue.plan.save_area.address;
    bench.start_spinning(bench.packet("spin", 0));
    bench.client.munmap(area);
    bench.client.machine.evict_queues(0);
    assert_eq!(bench.client.await_fault(), (area, UNMAPPED_STORE));
}
