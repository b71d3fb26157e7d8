//! Doorbells, packets and signals.

use aqlrt_emulator::Rule;
use kfd_sys::aql::*;
use kfd_sys::firmware::*;
use kfd_sys::ioctl::*;
use kfd_sys::pm4;

use crate::client::*;
use crate::queue::*;

#[test]
fn nothing_runs_without_a_doorbell() {
    let client = Client::impatient("gfx1100");
    let (queue, done) = (Queue::new(&client), client.signal(1));
    queue.publish(marker(done.address));
    client.await_violation(Rule::MissingDoorbell);
    assert_eq!(done.value(), 1);
}

#[test]
fn a_doorbell_takes_the_last_index_in_64_bits() {
    let mistakes: [fn(&Queue); 2] = [|queue| queue.ring(1), |queue| queue.doorbell.write(0, 0u32)];
    for mistake in mistakes {
        let client = Client::new("gfx1100");
        let queue = Queue::new(&client);
        queue.publish(marker(0));
        mistake(&queue);
        client.await_violation(Rule::BadDoorbell);
    }
}

#[test]
fn a_doorbell_is_not_found_by_queue_id() {
    let client = Client::new("gfx1100");
    let args = Queue::new(&client).plan.args;
    map_doorbell(&client, args.doorbell_offset & !0x1FFF | u64::from(args.queue_id * 8)).write(0, 0u64);
    client.await_violation(Rule::StrayDoorbell);
}

#[test]
fn ringing_a_batchs_first_index_strands_the_rest_unless_producers_may_race() {
    let ring_first_of_two = |client: &Client, queue_type| {
        let plan = Plan::new(client).describe(|queue| queue.hsa_queue.r#type = queue_type);
        let (queue, done) = (plan.create(client).unwrap(), client.signal(2));
        queue.ring([queue.publish(marker(done.address)), queue.publish(marker(done.address))][0]);
        done
    };
    let client = Client::impatient("gfx1100");
    let done = ring_first_of_two(&client, 1);
    client.await_violation(Rule::MissingDoorbell);
    assert!(done.value() >= 1);

    let client = Client::new("gfx1100");
    client.await_value(ring_first_of_two(&client, HSA_QUEUE_TYPE_MULTI), 0);
    assert_eq!(client.machine.counters().unannounced_packets, 1);
}

#[test]
fn an_invalid_header_below_the_write_index_is_a_wait() {
    let client = Client::new("gfx1100");
    let (queue, done) = (Queue::new(&client), client.signal(2));
    queue.publish(barrier(HSA_PACKET_TYPE_INVALID, &[], done.address));
    queue.submit(marker(done.address));
    pause();
    assert_eq!(done.value(), 2);
    queue.plan.ring.write(0, marker(0).header);
    client.await_value(done, 0);
    assert_eq!((queue.read_index(), queue.plan.ring.read::<u8>(64)), (2, HSA_PACKET_TYPE_INVALID));
}

#[test]
fn a_packet_written_after_its_header_is_caught() {
    let client = Client::new("gfx1100");
    let (queue, gate) = (Queue::new(&client), client.signal(1));
    queue.submit(barrier(HSA_PACKET_TYPE_BARRIER_AND, &[gate], 0));
    wait_until(|| client.machine.counters().packets == 1);
    pause();
    queue.plan.ring.write(56, gate.address);
    gate.write(8, 0i64);
    client.await_violation(Rule::PacketChanged);
}

#[test]
fn a_queue_with_percentage_0_waits_for_an_update() {
    let suspended = |client: &Client| {
        let mut plan = Plan::new(client);
        plan.args.queue_percentage = 0;
        let (queue, done) = (plan.create(client).unwrap(), client.signal(1));
        queue.submit(marker(done.address));
        (queue, done)
    };
    let client = Client::new("gfx1100");
    let (queue, done) = suspended(&client);
    pause();
    assert_eq!(done.value(), 1);
    queue.set_percentage(&client, 100);
    client.await_value(done, 0);

    let client = Client::impatient("gfx1100");
    suspended(&client);
    client.await_violation(Rule::SilentHang);
}

#[test]
fn barriers_wait_for_all_or_any_across_queues() {
    let client = Client::new("gfx942");
    let [all, any, opener] = [(); 3].map(|()| Queue::new(&client));
    let [first, second, after_all, after_any] = [1; 4].map(|value| client.signal(value));
    all.submit(barrier(HSA_PACKET_TYPE_BARRIER_AND, &[first, second], after_all.address));
    any.submit(barrier(HSA_PACKET_TYPE_BARRIER_OR, &[first, second], after_any.address));
    opener.submit(marker(second.address));
    client.await_value(after_any, 0);
    assert_eq!(after_all.value(), 1);
    opener.submit(marker(first.address));
    client.await_value(after_all, 0);
}

#[test]
fn a_barrier_value_packet_compares_masked_bits() {
    const AT_LEAST: u64 = 3;
    let client = Client::new("gfx942");
    let (queue, watched, done) = (Queue::new(&client), client.signal(0x104), client.signal(1));
    queue.submit([2 << 16, watched.address, 5, 0xFF, AT_LEAST, 0, 0, done.address]);
    pause();
    assert_eq!(done.value(), 1);
    watched.write(8, 5i64);
    client.await_value(done, 0);
}

#[test]
fn bad_signals_are_caught() {
    type Spoil = fn(&Client, Buffer) -> u64;
    fn changed(signal: Buffer, change: fn(&mut amd_signal_t)) -> u64 {
        signal.change(change);
        signal.address
    }
    let cases: [(Spoil, Rule); 4] = [
        (|_, signal| signal.address + 8, Rule::BadSignal),
        (|_, signal| changed(signal, |signal| signal.kind = 0), Rule::BadSignal),
        (|_, signal| changed(signal, |signal| signal.event_mailbox_ptr += 8), Rule::BadSignal),
        (
            |client, _| client.buffer(4096, without(SHARED, AllocFlags::UNCACHED)).address,
            Rule::CachedSharedMemory,
        ),
    ];
    for (spoil, rule) in cases {
        let client = Client::new("gfx1201");
        Queue::new(&client).submit(marker(spoil(&client, client.signal(1))));
        client.await_violation(rule);
    }
}

#[test]
fn time_stamps_need_the_profiling_bit() {
    let client = Client::new("gfx1100");
    let (queue, done) = (Queue::new(&client), client.signal(2));
    let now = || {
        client.call(kfd_ioctl_get_clock_counters_args { gpu_id: client.id, ..Default::default() }).unwrap()
    };
    queue.submit(marker(done.address));
    client.await_value(done, 1);
    assert_eq!(done.read::<[u64; 2]>(32), [0, 0]);
    queue.plan.descriptor.write(180, AMD_QUEUE_PROPERTIES_IS_PTR64 | AMD_QUEUE_PROPERTIES_ENABLE_PROFILING);
    let before = now().gpu_clock_counter;
    queue.submit(marker(done.address));
    client.await_value(done, 0);
    assert!([before, done.read(32), done.read(40), now().gpu_clock_counter].is_sorted());
}

#[test]
fn malformed_pm4_is_caught() {
    let gfx9_command = [0xC005_5800, 0x2884_0000, u32::MAX, 0xFF, 0, 0, 0];
    let cases: [(&[u32], u32, u64, Rule); 5] = [
        (&gfx9_command, SHARED, 0, Rule::BadPacket),
        (&gfx9_command[..3], SHARED, 0, Rule::BadPacket),
        (&[0xC000_1000, 0], SHARED, 1 << 32, Rule::BadPacket),
        (&[0xC000_1000, 0], without(SHARED, AllocFlags::EXECUTABLE), 0, Rule::NotExecutable),
        (&[0xC000_3700, 0], SHARED, 0, Rule::NotEmulated),
    ];
    for (words, flags, flipped, rule) in cases {
        let client = Client::new("gfx1100");
        let commands = client.buffer(4096, flags);
        (0..).zip(words).for_each(|(position, &word)| commands.write(position * 4, word));
        let mut packet = pm4::indirect_buffer_packet(commands.address, words.len() as u32, 0);
        packet[2] ^= flipped;
        Queue::new(&client).submit(packet);
        client.await_violation(rule);
    }
}
