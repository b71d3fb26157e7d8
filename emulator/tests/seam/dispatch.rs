//! Running kernels: order, progress, and the checks of a dispatch packet.

use aqlrt_emulator::Rule;
use kfd_sys::aql::*;
use kfd_sys::firmware::Stall;
use kfd_sys::ioctl::*;
use kfd_sys::pm4;

use crate::client::*;
use crate::queue::*;

type Packet = hsa_kernel_dispatch_packet_t;
type Change = fn(&mut Packet);
const BARRIER_BIT: u16 = 1 << 8;

#[test]
fn every_workgroup_runs_on_every_family() {
    const GROUPS: u32 = 2000;
    for target in TARGETS {
        let bench = Bench::new(target);
        let out = bench.client.buffer(u64::from(GROUPS) * 256, PUBLIC_VRAM);
        bench.run(bench.kernels.packet("store", GROUPS, bench.client.page(), [out.address, 9]));
        assert!((0..GROUPS * 64).all(|item| out.read::<u32>(u64::from(item) * 4) == item + 9), "{target}");
    }
}

#[test]
fn workgroups_that_a_thread_claims_together_run_once_and_may_wait_for_others() {
    for (threads, distance) in
        [1, 2, 8].into_iter().flat_map(|threads| [1, 3, -1, -40i64].map(|distance| (threads, distance)))
    {
        let bench = Bench::new(&format!("gfx1100,threads={threads}"));
        let runs = bench.client.buffer(4096, PUBLIC_VRAM);
        bench.run(bench.kernels.packet("relay", 700, bench.client.page(), [runs.address, distance as u64]));
        assert!((0..700).all(|group| runs.read::<u32>(4 * group) == 1), "{threads} threads, {distance}");
    }
}

#[test]
fn launches_go_round_the_ring_many_times() {
    let bench = Bench::new("gfx1032");
    let done = bench.client.signal(5000);
    let packet = Packet { completion_signal: done.address, ..bench.packet("store", 0) };
    (0..5000).for_each(|_| bench.queue.submit(packet));
    bench.client.await_value(done, 0);
    let counters = bench.client.machine.counters();
    assert_eq!((counters.dispatches, bench.queue.read_index()), (5000, 5000));
}

#[test]
fn a_missing_barrier_bit_lets_the_reader_overtake_the_writer() {
    for (barrier, expected) in [(BARRIER_BIT, 7), (0, 0)] {
        let bench = Bench::new("gfx1100,threads=1");
        let (copied, done) = (bench.client.page(), bench.client.signal(2));
        let mut reader =
            bench.kernels.packet("copy", 1, bench.client.page(), [copied.address, bench.out.address]);
        reader.header = reader.header & !BARRIER_BIT | barrier;
        bench.queue.publish(Packet { completion_signal: done.address, ..bench.packet("store", 7) });
        bench.queue.submit(Packet { completion_signal: done.address, ..reader });
        bench.client.await_value(done, 0);
        assert_eq!(copied.read::<u32>(0), expected);
    }
}

#[test]
fn a_dispatch_keeps_its_slot_until_its_waves_have_ended() {
    let bench = Bench::new("gfx1100");
    let done = bench.start_spinning(bench.packet("spin_on_packet", 0));
    assert_eq!((bench.queue.read_index(), done.value()), (0, 1));
    bench.out.write(0, 1u32);
    bench.client.await_value(done, 0);
    assert_eq!((bench.queue.read_index(), bench.out.read::<u32>(8)), (1, 64));
}

#[test]
fn workgroups_that_wait_for_each_other_make_progress_on_one_thread() {
    let bench = Bench::new("gfx90a,threads=1");
    bench.run(bench.kernels.packet("meet", 40, bench.client.page(), [bench.out.address, 40]));
    assert_eq!(bench.out.read::<u32>(0), 40);
}

#[test]
fn an_endless_kernel_starves_nobody_and_ends_with_its_queue() {
    let bench = Bench::new("gfx1100,threads=1");
    let done = bench.start_spinning(Packet { grid_size_x: u32::MAX, ..bench.packet("spin", 0) });
    let result = bench.client.page();
    Queue::new(&bench.client)
        .run(&bench.client, bench.kernels.packet("store", 1, bench.client.page(), [result.address, 3]));
    assert_eq!(result.read::<u32>(0), 3);

    unsafe { bench.client.kfd.destroy_queue(bench.queue.plan.args.queue_id) }.unwrap();
    let instructions = bench.client.machine.counters().wave_instructions;
    bench.out.write(0, 1u32);
    pause();
    assert_eq!((bench.client.machine.counters().wave_instructions, done.value()), (instructions, 1));
}

#[test]
fn suspending_a_queue_holds_its_kernel() {
    let bench = Bench::new("gfx1100");
    let done = bench.start_spinning(bench.packet("spin", 0));
    bench.queue.set_percentage(&bench.client, 0);
    bench.out.write(0, 1u32);
    pause();
    assert_eq!(done.value(), 1);
    bench.queue.set_percentage(&bench.client, 100);
    bench.client.await_value(done, 0);
}

#[test]
fn the_firmware_reports_these_errors_by_exception_and_inactive_signal() {
    let cases: [(Change, u32, Stall); 8] = [
        (|packet| packet.setup = 0, EC_QUEUE_PACKET_DISPATCH_DIM_INVALID, Stall::DIMENSIONS),
        (
            |packet| packet.workgroup_size_x = 1025,
            EC_QUEUE_PACKET_DISPATCH_WORK_GROUP_SIZE_INVALID,
            Stall::WORKGROUP_SIZE,
        ),
        (
            |packet| packet.workgroup_size_y = 0,
            EC_QUEUE_PACKET_DISPATCH_WORK_GROUP_SIZE_INVALID,
            Stall::WORKGROUP_SIZE,
        ),
        (
            |packet| packet.group_segment_size = 65537,
            EC_QUEUE_PACKET_DISPATCH_GROUP_SEGMENT_SIZE_INVALID,
            Stall::LDS_SIZE,
        ),
        (|packet| packet.kernel_object = 0, EC_QUEUE_PACKET_DISPATCH_CODE_INVALID, Stall::CODE),
        (|packet| packet.header = 4, EC_QUEUE_PACKET_UNSUPPORTED, Stall::FORMAT),
        (|packet| packet.header = 0xFFFF, EC_QUEUE_PACKET_UNSUPPORTED, Stall::FORMAT),
        (
            |packet| (packet.header, packet.setup) = (0, 0),
            EC_QUEUE_PACKET_VENDOR_UNSUPPORTED,
            Stall::VENDOR_PACKET,
        ),
    ];
    for (change, code, stall) in cases {
        let bench = Bench::new("gfx1100");
        let mut packet = bench.packet("store", 1);
        change(&mut packet);
        bench.queue.submit(packet);
        bench.client.await_value(bench.queue.plan.errors, 1 << (code - 1));
        assert_eq!((bench.queue.plan.inactive.value(), bench.queue.read_index()), (stall.bits() as i64, 0));
    }
}

#[test]
fn a_workgroup_must_fit_the_register_file() {
    let bench = Bench::new("gfx90a");
    let packet = Packet { workgroup_size_x: 1024, ..bench.packet("store", 1) };
    let rsrc1 = packet.kernel_object - bench.kernels.image.address + 48;
    bench.kernels.image.write(rsrc1, bench.kernels.image.read::<u32>(rsrc1) | 0x3F);
    bench.queue.submit(packet);
    bench.client.await_value(bench.queue.plan.errors, 1 << (EC_QUEUE_PACKET_DISPATCH_REGISTER_INVALID - 1));
}

#[test]
fn an_error_that_nobody_can_hear_is_a_violation() {
    let client = Client::bound("gfx1100").with_events();
    let bench = Bench::on(client, |plan| plan.describe(|queue| queue.queue_inactive_signal = 0));
    bench.queue.submit(Packet { setup: 0, ..bench.packet("store", 1) });
    bench.client.await_violation(Rule::SilentHang);
}

#[test]
fn the_firmware_does_not_look_for_these_errors() {
    let cases: [(&str, Change, Rule); 7] = [
        ("store", |packet| packet.grid_size_x = 0, Rule::BadPacket),
        ("store", |packet| packet.grid_size_y = 2, Rule::BadPacket),
        ("store", |packet| packet.header |= 3 << 9, Rule::BadPacket),
        ("store", |packet| packet.kernel_object += 8, Rule::BadPacket),
        ("store", |packet| packet.kernarg_address += 8, Rule::BadPacket),
        ("through_lds", |packet| packet.group_segment_size = 0, Rule::SegmentTooSmall),
        ("through_scratch", |packet| packet.private_segment_size = 0, Rule::SegmentTooSmall),
    ];
    for (kernel, change, rule) in cases {
        let bench = Bench::new("gfx1100");
        let mut packet = bench.packet(kernel, 1);
        change(&mut packet);
        bench.queue.submit(packet);
        bench.client.await_violation(rule);
    }
}

#[test]
fn kernel_arguments_need_not_be_executable() {
    for target in TARGETS {
        let bench = Bench::new(target);
        let kernargs = bench.client.buffer(4096, without(SHARED, AllocFlags::EXECUTABLE));
        bench.run(bench.kernels.packet("store", 1, kernargs, [bench.out.address, 6]));
        assert_eq!(bench.out.read::<u32>(0), 6, "{target}");
    }
}

#[test]
fn kernel_arguments_must_last_until_completion() {
    // The workgroup is one wave here, so no wave can read its arguments after the change.
    let bench = Bench::new("gfx90a");
    let kernargs = bench.client.page();
    bench.start_spinning(bench.kernels.packet("spin", 1, kernargs, [bench.out.address, 0]));
    kernargs.write(0, 0u64);
    bench.out.write(0, 1u32);
    bench.client.await_violation(Rule::KernargsChanged);
}

#[test]
fn cached_kernel_arguments_need_a_system_acquire_before_reuse() {
    let bench = Bench::new("gfx1100");
    let kernargs = bench.client.buffer(4096, without(SHARED, AllocFlags::COHERENT | AllocFlags::UNCACHED));
    let store = |value| bench.kernels.packet("store", 1, kernargs, [bench.out.address, value]);
    bench.run(store(1));
    bench.run(store(2));
    bench.queue.submit(Packet { header: 0x1302, ..store(3) });
    bench.client.await_violation(Rule::StaleRead);
}

#[test]
fn new_code_at_an_old_address_needs_an_invalidation() {
    for target in ["gfx90a", "gfx1100"] {
        let bench = Bench::new(target);
        let (kernels, commands) = (&bench.kernels, bench.client.page());
        bench.run(bench.packet("store", 5));
        let (old, new) = (kernels.entry("store"), kernels.entry("through_lds"));
        kernels.image.write(old, kernels.image.read::<[u64; 32]>(new));
        // The descriptor of `through_lds` now leads to the address at which `store` ran.
        let packet = bench.packet("through_lds", 0);
        let descriptor = packet.kernel_object - kernels.image.address;
        kernels.image.write(descriptor + 16, old.wrapping_sub(descriptor));

        let words = pm4::invalidate_code_caches(bench.client.gpu().gfx);
        (0..).zip(words).for_each(|(position, &word)| commands.write(position * 4, word));
        bench.run(pm4::indirect_buffer_packet(commands.address, words.len() as u32, 0));
        bench.run(packet);
        assert_eq!((bench.out.read::<u32>(4), bench.client.machine.counters().code_invalidations), (1, 1));

        kernels.image.write(old, kernels.image.read::<[u64; 32]>(kernels.entry("copy")));
        bench.queue.submit(packet);
        bench.client.await_violation(Rule::StaleCode);
    }
}
