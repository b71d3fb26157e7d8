//! Bad kernels.

use aqlrt_emulator::Rule;
use kfd_sys::aql::hsa_kernel_dispatch_packet_t as Packet;
use kfd_sys::ioctl::*;

use crate::client::*;
use crate::queue::*;

fn store_to(bench: &Bench, address: u64) {
    bench.queue.submit(bench.kernels.packet("store", 1, bench.client.page(), [address, 1]));
}

#[test]
fn memory_that_only_the_cpu_or_another_gpu_sees_faults() {
    let bench = Bench::new("gfx1100,gfx942");
    let elsewhere = bench.client.allocate(4096, SHARED).unwrap();
    bench.client.kfd.map(elsewhere.handle, bench.client.gpus[1].0).unwrap();
    store_to(&bench, elsewhere.address + 512);
    assert_eq!(bench.client.await_fault(), (elsewhere.address, UNMAPPED_STORE));
    assert_eq!(elsewhere.read::<u32>(512), 0);
}

#[test]
fn a_fault_stops_every_queue_and_moves_no_signal() {
    let bench = Bench::new("gfx1032");
    let (other, done) = (Queue::new(&bench.client), bench.client.signal(1));
    store_to(&bench, 0);
    bench.queue.submit(marker(done.address));
    assert_eq!(bench.client.await_fault(), (0, UNMAPPED_STORE));
    other.submit(marker(done.address));
    pause();
    assert_eq!(done.value(), 1);
}

#[test]
fn a_store_to_an_unmapped_page_is_also_called_read_only() {
    const NOWHERE: u64 = 0x1000_0000;
    for target in ["gfx1032", "gfx1100", "gfx1201"] {
        let bench = Bench::new(target);
        store_to(&bench, NOWHERE);
        assert_eq!(bench.client.await_fault(), (NOWHERE, UNMAPPED_STORE), "{target}");
        let bench = Bench::new(target);
        bench.queue.submit(bench.packet("copy", NOWHERE));
        assert_eq!(bench.client.await_fault(), (NOWHERE, UNMAPPED_LOAD), "{target}");
    }
}

#[test]
fn permissions_hold() {
    let bench = Bench::new("gfx1032");
    let constant = bench.client.buffer(4096, without(SHARED, AllocFlags::WRITABLE));
    store_to(&bench, constant.address);
    assert_eq!(bench.client.await_fault(), (constant.address, [0, 1, 0]));

    let mut bench = Bench::new("gfx1032");
    bench.kernels = Kernels::load_with(&bench.client, without(SHARED, AllocFlags::EXECUTABLE));
    store_to(&bench, bench.out.address);
    assert_eq!(
        bench.client.await_fault(),
        ((bench.kernels.image.address + bench.kernels.entry("store")) & !0xFFF, [0, 0, 0])
    );
}

#[test]
fn a_signal_that_the_gpu_cannot_reach_faults() {
    let bench = Bench::new("gfx1100");
    let signal = bench.client.signal(1);
    unsafe { bench.client.kfd.unmap(signal.handle, bench.client.id) }.unwrap();
    bench.queue.submit(marker(signal.address));
    assert_eq!(bench.client.await_fault(), (signal.address, UNMAPPED_LOAD));
}

#[test]
fn memory_taken_from_under_a_running_kernel_faults() {
    let ways: [fn(&Client, Buffer); 3] = [
        |client, buffer| {
            unsafe { client.kfd.unmap(buffer.handle, client.id) }.unwrap();
            unsafe { client.kfd.free(buffer.handle) }.unwrap();
            client.munmap(buffer.address);
        },
        |client, buffer| client.munmap(buffer.address),
        |client, buffer| assert!(client.mmap(buffer.address, 4096, libc::PROT_NONE, -1, 0).is_ok()),
    ];
    for take_away in ways {
        let bench = Bench::new("gfx1100");
        bench.start_spinning(Packet { grid_size_x: 640, ..bench.packet("spin", 0) });
        take_away(&bench.client, bench.out);
        // Some workgroups are loading from the page, and others have yet to store to it.
        let (page, flags) = bench.client.await_fault();
        assert!(page == bench.out.address && [UNMAPPED_LOAD, UNMAPPED_STORE].contains(&flags));
    }
}

#[test]
fn user_pages_that_are_replaced_are_followed() {
    let bench = Bench::new("gfx1100");
    bench.client.mmap(bench.out.address, 4096, libc::PROT_READ | libc::PROT_WRITE, -1, 0).unwrap();
    bench.run(bench.packet("store", 4));
    assert_eq!(bench.out.read::<u32>(0), 4);
}

#[test]
fn an_unknown_instruction_is_reported_with_its_address_and_bytes() {
    let bench = Bench::new("gfx1100");
    let entry = bench.kernels.entry("store");
    bench.kernels.image.write(entry, 0xBFFE_1234u32);
    store_to(&bench, bench.out.address);
    let detail = bench.client.await_violation(Rule::UnknownInstruction);
    assert!(detail.contains(&format!("{:#x}", bench.kernels.image.address + entry)), "{detail}");
    assert!(detail.contains("34, 12, fe, bf"), "{detail}");
}

/// For gfx1100, LLVM's trap sends the abort interrupt itself and then halts.
#[test]
fn a_waves_exception_reaches_the_error_word_only_after_runtime_enable() {
    let bench = Bench::new("gfx1100");
    bench.queue.submit(bench.packet("trap", 0));
    bench.client.await_value(bench.queue.plan.errors, 1 << (EC_QUEUE_WAVE_ABORT - 1));
    Queue::new(&bench.client).run(&bench.client, bench.packet("store", 1));

    let bench = Bench::on(Client::bound("gfx1100").with_events(), |plan| plan);
    bench.queue.submit(bench.packet("trap", 0));
    bench.client.await_violation(Rule::SilentHang);
    assert_eq!(bench.queue.plan.errors.value(), 0);
}

#[test]
fn a_trap_handler_must_stay_mapped() {
    let bench = Bench::new("gfx942");
    let handler = kfd_ioctl_set_trap_handler_args {
        tba_addr: 0x7000_0000,
        gpu_id: bench.client.id,
        ..Default::default()
    };
    bench.client.call(handler).unwrap();
    bench.queue.submit(bench.packet("trap", 0));
    assert_eq!(bench.client.await_fault(), (0x7000_0000, UNMAPPED_LOAD));
}

#[test]
fn user_pages_that_were_unmapped_past_the_seam_fault() {
    // The kernel hands out addresses from the top, so no other test's memory will fill this hole.
    const ADDRESS: u64 = 0x2000_0000_0000;
    let bench = Bench::new("gfx1100");
    let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_FIXED_NOREPLACE;
    // SAFETY: the mapping replaces nothing.
    let mapped = unsafe { libc::mmap(ADDRESS as _, 4096, libc::PROT_READ | libc::PROT_WRITE, flags, -1, 0) };
    let buffer = bench.client.allocate_at(bench.client.id, mapped as u64, 4096, SHARED).unwrap();
    bench.client.kfd.map(buffer.handle, bench.client.id).unwrap();
    // SAFETY: the page is this test's own.
    unsafe { libc::munmap(mapped, 4096) };
    store_to(&bench, ADDRESS);
    assert_eq!(bench.client.await_fault(), (ADDRESS, UNMAPPED_STORE));
}
