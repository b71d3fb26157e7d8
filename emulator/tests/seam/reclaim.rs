//! Asynchronous scratch reclaim. The offsets are those of `amd_queue_v2_t` in ROCr 7.2's `amd_hsa_queue.h`.

use aqlrt_emulator::Rule;
use kfd_sys::firmware::amd_queue_t;

use crate::client::*;
use crate::queue::*;
use crate::scratch::{await_request, has_result, packet, provide};

const CAPS: u64 = 40;
const MAX_USE_INDEX: u64 = 184;
const LAST_USED_INDICES: u64 = 256;

fn accept_reclaim(queue: &mut amd_queue_t) {
    (queue.caps, queue.scratch_last_used_index) = (2, u64::MAX);
}

/// A queue with scratch whose runtime asks for the protocol. It leaves the hardware only when the test says so.
fn reclaiming(target: &str) -> Bench {
    let bench = Bench::new(&format!("{target},evict-every=0"));
    provide(&bench, accept_reclaim);
    bench
}

/// The last use of the main scratch by each of eight XCCs.
fn last_uses(bench: &Bench) -> [u64; 8] {
    bench.queue.plan.descriptor.read::<[[u64; 2]; 8]>(LAST_USED_INDICES).map(|[main, _]| main)
}

fn use_scratch(bench: &Bench) {
    bench.run(packet(bench, bench.out));
}

fn set_limit(bench: &Bench, index: u64) {
    bench.queue.set_percentage(&bench.client, 0);
    bench.queue.plan.descriptor.write(MAX_USE_INDEX, index);
    bench.queue.set_percentage(&bench.client, 100);
}

#[test]
fn only_firmware_that_offers_reclaim_tells_of_the_last_use() {
    for (target, caps, last_use) in [("gfx942", 3, 1), ("gfx90a", 2, 0), ("gfx1100", 2, 0)] {
        let bench = reclaiming(target);
        bench.run(marker(0));
        use_scratch(&bench);
        bench.run(bench.packet("store", 0));
        assert_eq!((bench.queue.plan.descriptor.read::<u32>(CAPS), last_uses(&bench)), (caps, [0; 8]));
        bench.queue.set_percentage(&bench.client, 0);
        assert_eq!(last_uses(&bench), [last_use; 8], "{target}");
    }
}

#[test]
fn a_short_descriptor_is_neither_overrun_nor_limited() {
    let bench = Bench::new("gfx942");
    provide(&bench, |_| {});
    bench.run(marker(0));
    use_scratch(&bench);
    bench.queue.set_percentage(&bench.client, 0);
    assert_eq!(last_uses(&bench), [0; 8]);
}

#[test]
fn a_dispatch_past_the_limit_asks_for_scratch_again() {
    let bench = reclaiming("gfx942");
    let done = bench.client.signal(2);
    set_limit(&bench, 0);
    bench.queue.publish(packet(&bench, done));
    bench.queue.submit(packet(&bench, done));
    await_request(&bench);
    assert_eq!((bench.queue.read_index(), done.value()), (1, 1));

    bench.out.write(0, [0u32; 1024]);
    provide(&bench, accept_reclaim);
    bench.queue.plan.inactive.write(8, 0i64);
    bench.client.await_value(done, 0);
    assert!(has_result(&bench));
}

#[test]
fn a_live_queue_may_lose_its_scratch_only_once_it_is_past_the_limit() {
    let clear_scratch_at_read_index_2 = |limit| {
        let bench = reclaiming("gfx942");
        use_scratch(&bench);
        set_limit(&bench, limit);
        bench.run(marker(0));
        bench.queue.plan.descriptor.change(|queue: &mut amd_queue_t| queue.compute_tmpring_size = 0);
        bench
    };
    let bench = clear_scratch_at_read_index_2(1);
    bench.run(bench.packet("store", 0));
    // The next copy of the descriptor finds the scratch fields half cleared.
    bench.queue.set_percentage(&bench.client, 100);
    bench.run(bench.packet("store", 8));
    assert_eq!(bench.out.read::<u32>(0), 8);

    let bench = clear_scratch_at_read_index_2(2);
    bench.queue.submit(bench.packet("store", 0));
    bench.client.await_violation(Rule::DescriptorChanged);
}

#[test]
fn the_longer_descriptor_must_be_mapped() {
    let client = Client::new("gfx942");
    let mut plan = Plan::new(&client).describe(accept_reclaim);
    // No other buffer can lie next to this one.
    let page = client.allocate_at(client.id, 0x1000_0000, 4096, GTT).unwrap();
    client.kfd.map(page.handle, client.id).unwrap();
    let view = client.mmap(0, 4096, libc::PROT_WRITE, client.renders[0].fd(), page.offset).unwrap();
    let at_the_end = Buffer { address: view + 3840, size: 256, ..page };
    at_the_end.write(0, plan.descriptor.read::<amd_queue_t>(0));
    plan.descriptor = at_the_end;
    plan.args.read_pointer_address = page.address + 3840 + READ_INDEX;
    plan.args.write_pointer_address = page.address + 3840 + WRITE_INDEX;
    plan.create(&client).unwrap().submit(marker(0));
    assert!(client.await_violation(Rule::BadDescriptor).contains("2304 bytes"));
}

#[test]
fn alternate_scratch_is_not_emulated() {
    let bench = reclaiming("gfx942");
    bench.queue.plan.descriptor.write(244, 16u32);
    bench.queue.submit(marker(0));
    bench.client.await_violation(Rule::NotEmulated);
}
