//! The scratch fields of the queue descriptor, and the protocol that grows scratch.

use aqlrt_emulator::Rule;
use kfd_sys::aql::hsa_kernel_dispatch_packet_t as Packet;
use kfd_sys::firmware::*;
use kfd_sys::scratch::Scratch;

use crate::client::*;
use crate::queue::*;

const GROUPS: u32 = 16;

pub fn packet(bench: &Bench, done: Buffer) -> Packet {
    Packet {
        grid_size_x: GROUPS * 64,
        completion_signal: done.address,
        ..bench.packet("through_scratch", 31)
    }
}

pub fn has_result(bench: &Bench) -> bool {
    (0..GROUPS * 64).all(|item| bench.out.read::<u32>(u64::from(item) * 4) == item)
}

/// Gives the queue scratch for a few waves of each engine.
pub fn provide(bench: &Bench, spoil: fn(&mut amd_queue_t)) {
    let (gpu, scratch) = (bench.client.gpu(), Scratch { wave_bytes: 16384, waves_per_engine: 2 });
    let memory = bench.client.buffer(scratch.size(gpu), VRAM);
    bench.queue.plan.descriptor.change(|queue| {
        scratch.describe(gpu, memory.address, queue);
        spoil(queue);
    });
}

pub fn await_request(bench: &Bench) {
    let request =
        if bench.client.gpu().wave_size == 32 { Stall::SCRATCH_WAVE32 } else { Stall::SCRATCH_WAVE64 };
    bench.client.await_value(bench.queue.plan.inactive, request.bits() as i64);
}

#[test]
fn a_dispatch_stalls_until_scratch_is_provided() {
    for target in TARGETS {
        let bench = Bench::new(target);
        let done = bench.client.signal(1);
        bench.queue.publish(bench.packet("store", 0));
        bench.queue.submit(packet(&bench, done));
        await_request(&bench);
        assert_eq!((bench.queue.read_index(), done.value()), (1, 1));
        provide(&bench, |_| {});
        bench.queue.plan.inactive.write(8, 0i64);
        bench.client.await_value(done, 0);
        assert!(has_result(&bench), "{target}");
    }
}

#[test]
fn scratch_lent_once_is_returned_before_the_next_packet() {
    let bench = Bench::new("gfx1100");
    let done = bench.client.signal(2);
    provide(&bench, |queue| queue.queue_properties |= AMD_QUEUE_PROPERTIES_USE_SCRATCH_ONCE);
    bench.queue.publish(packet(&bench, done));
    bench.queue.submit(marker(done.address));
    bench.client.await_value(bench.queue.plan.inactive, Stall::SCRATCH_RETURNED.bits() as i64);
    bench.queue.plan.inactive.write(8, 0i64);
    pause();
    assert!(done.value() == 1 && has_result(&bench));
    bench.queue.plan.descriptor.write(180, AMD_QUEUE_PROPERTIES_IS_PTR64);
    bench.client.await_value(done, 0);
}

#[test]
fn somebody_must_answer_the_inactive_signal() {
    let changes: [fn(&mut amd_queue_t); 2] = [|_| {}, |queue| queue.queue_inactive_signal = 0];
    for change in changes {
        let bench = Bench::on(Client::impatient("gfx1100"), |plan| plan.describe(change));
        // The doorbell comes first, so that the impatient machine cannot find it missing.
        bench.queue.plan.descriptor.write(WRITE_INDEX, 1u64);
        bench.queue.ring(0);
        bench.queue.publish(packet(&bench, bench.client.signal(1)));
        bench.client.await_violation(Rule::ScratchUnserved);
    }
}

#[test]
fn scratch_changes_only_while_the_queue_is_off_the_hardware() {
    let bench = Bench::new("gfx1032");
    let done = bench.client.signal(1);
    bench.run(marker(0));
    bench.queue.set_percentage(&bench.client, 0);
    provide(&bench, |_| {});
    bench.queue.set_percentage(&bench.client, 100);
    bench.queue.submit(packet(&bench, done));
    bench.client.await_value(done, 0);

    provide(&bench, |_| {});
    bench.queue.submit(packet(&bench, done));
    bench.client.await_violation(Rule::DescriptorChanged);
}

#[test]
fn another_generations_formulas_are_caught() {
    type Spoil = fn(&mut amd_queue_t);
    let cases: [(&str, Spoil); 7] = [
        ("gfx1100", |queue| queue.compute_tmpring_size = 2 | 16 << 12),
        ("gfx1100", |queue| queue.compute_tmpring_size += 10),
        ("gfx1100", |queue| queue.compute_tmpring_size -= 1),
        ("gfx1100", |queue| queue.scratch_resource_descriptor[1] ^= 3 << 30),
        ("gfx1032", |queue| queue.scratch_resource_descriptor[3] = 0x00EA_4FAC),
        ("gfx942", |queue| queue.scratch_resource_descriptor[2] /= 8),
        ("gfx90a", |queue| queue.compute_tmpring_size -= 1),
    ];
    for (target, spoil) in cases {
        let bench = Bench::new(target);
        provide(&bench, spoil);
        bench.queue.submit(packet(&bench, bench.client.signal(1)));
        bench.client.await_violation(Rule::BadScratch);
    }
}

#[test]
fn a_kernel_that_overruns_its_scratch_is_caught() {
    for target in TARGETS {
        let bench = Bench::new(target);
        provide(&bench, |_| {});
        // A lane has at most 512 bytes of the wave's 16,384, so word 256 is another wave's.
        bench.queue.submit(bench.packet("through_scratch", 256));
        bench.client.await_violation(Rule::BadKernel);
    }
}
