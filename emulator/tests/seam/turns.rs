//! More compute queues than the hardware has slots for.

use aqlrt_emulator::Rule;
use kfd_sys::aql::{HSA_PACKET_TYPE_BARRIER_AND, hsa_kernel_dispatch_packet_t as Packet};
use kfd_sys::ioctl::EC_QUEUE_WAVE_ABORT;

use crate::client::*;
use crate::queue::*;
use crate::scratch;
use crate::sdma::Sdma;

fn queues(client: &Client, count: u32) -> Vec<Queue> {
    (0..count).map(|_| Queue::new(client)).collect()
}

/// Fills every slot with a kernel that runs until the first word of the returned page is set.
fn occupy_every_slot(bench: &Bench) -> (Vec<Queue>, Buffer) {
    let (client, flags) = (&bench.client, bench.client.page());
    let others = queues(client, client.gpu().hardware_queues);
    for queue in &others {
        queue.submit(bench.kernels.packet("spin", 1, client.page(), [flags.address, 0]));
    }
    wait_until(|| client.machine.counters().dispatches == others.len() as u64);
    (others, flags)
}

#[test]
fn turns_begin_with_the_first_queue_past_the_published_number() {
    for target in TARGETS {
        let client = Client::new(target);
        let slots = client.gpu().hardware_queues;
        let (fitting, _copies) = (queues(&client, slots), Sdma::new(&client));
        fitting.iter().chain(&fitting).for_each(|queue| queue.run(&client, marker(0)));
        assert_eq!(client.machine.counters().queue_turns, 0, "{target}");
        Queue::new(&client).run(&client, marker(0));
        let counters = client.machine.counters();
        assert_eq!(
            (counters.queue_turns, counters.peak_compute_queues),
            (1, u64::from(slots) + 1),
            "{target}"
        );
    }
}

#[test]
fn a_destroyed_or_suspended_queue_frees_its_slot_and_the_peak_stays() {
    let client = Client::new("gfx1201");
    let first = queues(&client, 4);
    first.iter().for_each(|queue| queue.run(&client, marker(0)));
    first[..3]
        .iter()
        .for_each(|queue| unsafe { client.kfd.destroy_queue(queue.plan.args.queue_id) }.unwrap());
    Queue::new(&client).run(&client, marker(0));
    assert_eq!(client.machine.counters().peak_compute_queues, 4);
    first[3].set_percentage(&client, 0);
    queues(&client, 3).iter().for_each(|queue| queue.run(&client, marker(0)));
    let counters = client.machine.counters();
    assert_eq!((counters.queue_turns, counters.peak_compute_queues), (0, 5));
}

#[test]
fn kernels_on_127_queues_that_wait_for_each_other_all_end() {
    for list in ["gfx1201,threads=1", "gfx1201,threads=4", "gfx1100"] {
        let bench = Bench::new(list);
        let done = bench.client.signal(127);
        let packet = Packet { completion_signal: done.address, ..bench.packet("meet", 127) };
        queues(&bench.client, 126).iter().chain([&bench.queue]).for_each(|queue| queue.submit(packet));
        bench.client.await_value(done, 0);
        let counters = bench.client.machine.counters();
        assert_eq!((bench.out.read::<u32>(0), counters.peak_compute_queues), (127, 127));
        assert!(counters.queue_turns >= u64::from(127 - bench.client.gpu().hardware_queues), "{list}");
    }
}

#[test]
fn a_chain_of_barriers_runs_against_the_order_of_its_queues() {
    let bench = Bench::new("gfx1201");
    let client = &bench.client;
    let links: Vec<_> = (0..=100).map(|_| (client.signal(1), client.page())).collect();
    for (queue, pair) in queues(client, 100).iter().zip(links.windows(2)) {
        let [(done, to), (awaited, from)] = [pair[0], pair[1]];
        queue.publish(barrier(HSA_PACKET_TYPE_BARRIER_AND, &[awaited], 0));
        let copy = bench.kernels.packet("copy", 1, client.page(), [to.address, from.address]);
        queue.submit(Packet { completion_signal: done.address, ..copy });
    }
    wait_until(|| client.machine.counters().packets == 200);
    assert_eq!(client.machine.counters().dispatches, 0);
    links[100].1.write(0, 42u32);
    links[100].0.write(8, 0i64);
    client.await_value(links[0].0, 0);
    assert_eq!(links[0].1.read::<u32>(0), 42);
}

#[test]
fn endless_kernels_in_every_slot_hold_up_no_request_for_scratch() {
    let bench = Bench::new("gfx1201");
    let (others, flags) = occupy_every_slot(&bench);
    let done = bench.client.signal(1);
    bench.queue.submit(scratch::packet(&bench, done));
    scratch::await_request(&bench);
    // The stalled queue loses its slot, and must get one again.
    wait_until(|| bench.client.machine.counters().queue_turns >= 2);
    scratch::provide(&bench, |_| {});
    bench.queue.plan.inactive.write(8, 0i64);
    bench.client.await_value(done, 0);
    assert!(scratch::has_result(&bench));
    flags.write(0, 1u32);
    wait_until(|| others.iter().all(|queue| queue.read_index() == 1));
}

#[test]
fn halted_waves_keep_no_slot() {
    let bench = Bench::new("gfx1100");
    for queue in queues(&bench.client, bench.client.gpu().hardware_queues) {
        queue.submit(bench.packet("trap", 0));
        bench.client.await_value(queue.plan.errors, 1 << (EC_QUEUE_WAVE_ABORT - 1));
    }
    bench.run(bench.packet("store", 5));
    assert_eq!(bench.out.read::<u32>(0), 5);
}

#[test]
fn a_queue_that_gets_its_turn_reads_past_the_doorbell() {
    // With a single producer, only a doorbell announces the second packet.
    let client = Client::new("gfx1201,evict-every=0");
    let bench = Bench::on(client, |plan| plan.describe(|queue| queue.hsa_queue.r#type = 1));
    occupy_every_slot(&bench);
    let first = bench.queue.publish(marker(0));
    // This is the second packet's header with no body yet.
    let second = bench.queue.publish(marker(0));
    bench.queue.ring(first);
    wait_until(|| bench.queue.read_index() > first);
    bench.queue.plan.ring.write(64 + 56, bench.client.signal(1).address);
    bench.queue.ring(second);
    bench.client.await_violation(Rule::PacketChanged);
}
