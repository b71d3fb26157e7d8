//! Traps, page faults and resets come back as errors. None of these runs on a real card.

use aqlrt::hsa::{Condition, Packet};
use aqlrt::software::Machine;
use aqlrt::*;

use crate::recorder::on_recorded;
use crate::rig::*;

type Set = TypedKernel<(Out<u32>, u64, u32)>;

#[test]
fn after_a_trap_or_an_illegal_instruction_other_streams_go_on() {
    let cases = TARGETS.into_iter().chain(["gfx906"]).map(|target| (target, "trap", FaultKind::Trap));
    let illegal =
        ["gfx1032", "gfx1100", "gfx1201"].map(|target| (target, "illegal", FaultKind::IllegalInstruction));
    for (target, name, kind) in cases.chain(illegal) {
        on_expendable_gpu(target, |gpu, _| {
            let (bad, set): (TypedKernel<(Out<u32>,)>, Set) = (kernel(gpu, name), kernel(gpu, "set"));
            let (gate, mut stream, mut other) =
                (Gate::new(gpu), gpu.stream().unwrap(), gpu.stream().unwrap());
            let (mut spoilt, mut sound) = (stream.zeros(1).unwrap(), stream.upload(&[3]).unwrap());
            let before = gate.stall(&mut stream, &mut sound);
            let failed = unsafe { stream.launch(&bad, one(), (&mut spoilt,)) }.unwrap().clone();
            let after = unsafe { stream.launch(&set, one(), (&mut spoilt, 0, 9)) }.unwrap().clone();
            gate.open();

            let cause = fault(failed.wait_timeout(PATIENCE));
            assert_eq!((&cause.kind, cause.device_lost), (&kind, false));
            assert_eq!(cause.kernels, [name, "set"]);
            before.wait().unwrap();
            for later in
                [after.wait(), stream.synchronize(), other.download(&spoilt).map(drop), stream.close()]
            {
                assert_eq!(fault(later), cause);
            }
            assert_eq!(other.download(&sound).unwrap(), [4]);
            drop(spoilt);
            let fresh = other.zeros::<u32>(1).unwrap();
            assert_eq!(other.download(&fresh).unwrap(), [0]);
        });
    }
}

#[test]
fn with_no_tool_a_trap_gives_its_line_from_what_the_handler_saved() {
    let others = ["gfx906", "gfx1010", "gfx1150", "gfx90a,no-cwsr", "gfx1201,no-cwsr"];
    for target in TARGETS.into_iter().chain(others) {
        on_recorded(target, Settings::default(), None, |gpu, _| {
            let module = gpu.load(include_bytes!("../kernels/lines.bundle")).unwrap();
            let in_callee = module.kernel("in_callee").unwrap().typed::<(i32,)>().unwrap();
            let after_a_store = module.kernel("after_a_store").unwrap().typed::<(Out<i32>,)>().unwrap();
            let (mut first, mut second) = (gpu.stream().unwrap(), gpu.stream().unwrap());
            let (mut out, grid) = (second.zeros(256).unwrap(), Grid::items(256, 256).unwrap());
            let fences = [
                unsafe { first.launch(&in_callee, grid, (70,)) }.unwrap().clone(),
                unsafe { second.launch(&after_a_store, grid, (&mut out,)) }.unwrap().clone(),
            ];
            for (fence, line) in fences.into_iter().zip([8, 15]) {
                // On gfx11.0 a trap does not enter the handler.
                let expected =
                    (target != "gfx1100").then(|| format!("at runtime/tests/kernels/lines.c:{line}"));
                let fault = fault(fence.wait());
                assert_eq!((&fault.kind, &fault.position), (&FaultKind::Trap, &expected), "on {target}");
            }
            let (bare, mut third) = (kernel::<(Out<u32>,)>(gpu, "trap"), gpu.stream().unwrap());
            let mut out = third.zeros(1).unwrap();
            let trapped = unsafe { third.launch(&bare, one(), (&mut out,)) }.unwrap().wait();
            assert_says(
                trapped,
                if target == "gfx1100" { "panic); in flight" } else { "panic), at trap+0x" },
            );
        });
    }
}

#[test]
fn streams_that_wait_for_a_failed_one_fail_with_its_cause() {
    on_expendable_gpu("gfx1100", |gpu, _| {
        let (gate, trap) = (Gate::new(gpu), kernel::<(Out<u32>,)>(gpu, "trap"));
        let (mut first, mut second, mut third) =
            (gpu.stream().unwrap(), gpu.stream().unwrap(), gpu.copy_stream().unwrap());
        let (mut a, mut b, mut c) =
            (first.zeros(1).unwrap(), second.zeros(1).unwrap(), gpu.pinned(1).unwrap());
        gate.stall(&mut first, &mut a);
        unsafe { first.launch(&trap, one(), (&mut a,)) }.unwrap();
        second.copy(&a, &mut b).unwrap();
        let copied = third.copy(&b, &mut c).unwrap();
        gate.open();
        assert_eq!(fault(futures_lite::future::block_on(copied.into_future())).kernels, ["trap"]);
        assert_eq!(fault(c.read()).kind, FaultKind::Trap);
        gpu.status().unwrap();
    });
}

#[test]
fn without_queue_exceptions_a_trap_still_ends_the_wait() {
    for target in TARGETS.into_iter().chain(["gfx1103", "gfx1151"]) {
        on_gpu(&format!("{target},driver=1.11"), |gpu, _| {
            let mut stream = gpu.stream().unwrap();
            let mut out = stream.zeros(1).unwrap();
            let launched =
                unsafe { stream.launch(&kernel::<(Out<u32>,)>(gpu, "trap"), one(), (&mut out,)) }.unwrap();
            let cause = fault(launched.wait_timeout(PATIENCE));
            assert_eq!((&cause.kind, cause.device_lost), (&FaultKind::Trap, true));
        });
    }
}

#[test]
fn a_page_fault_loses_that_gpu_alone_and_wakes_every_waiter() {
    for target in TARGETS {
        let mut settings = Settings::default();
        settings.guard_pages = true;
        on_built(Machine::new(&format!("{target},gfx1100")).unwrap(), settings, |system, _| {
            let (gpu, spared) = (system.device(0).unwrap(), system.device(1).unwrap());
            let (set, gate): (Set, _) = (kernel(&gpu, "set"), Gate::new(&gpu));
            let (mut stream, mut bystander) = (gpu.stream().unwrap(), gpu.stream().unwrap());
            let (mut buffer, mut pinned) = (stream.zeros::<u32>(1024).unwrap(), gpu.pinned(1).unwrap());
            let (stalled, signal) = (gate.stall(&mut bystander, &mut pinned), gpu.signal(1).unwrap());
            let good = unsafe { stream.launch(&set, one(), (&mut buffer, 1023, 1)) }.unwrap().clone();
            good.wait().unwrap();

            let cause = std::thread::scope(|scope| {
                let waiters = [
                    scope.spawn(|| stalled.wait_timeout(PATIENCE)),
                    scope.spawn(|| signal.wait(Condition::Equal(0), Some(PATIENCE)).map(drop)),
                ];
                unsafe { stream.launch(&set, one(), (&mut buffer, 1024, 1)) }.unwrap();
                let cause = fault(stream.download(&buffer));
                waiters.into_iter().for_each(|waiter| assert_eq!(fault(waiter.join().unwrap()), cause));
                cause
            });
            assert_eq!(cause.kind, FaultKind::PageFault { page: buffer.address() + 4096, is_write: true });
            assert_eq!(cause.location.as_deref(), Some("in the page after a 4096-byte buffer"));
            assert!(
                cause.device_lost
                    && ["set", "await_flag"].iter().all(|name| cause.to_string().contains(name))
            );
            for later in
                [good.wait(), pinned.read().map(drop), gpu.stream().map(drop), system.device(0).map(drop)]
            {
                assert_eq!(fault(later), cause);
            }
            let mut stream = spared.stream().unwrap();
            let fine = stream.upload(&[1u8, 2, 3]).unwrap();
            assert_eq!(stream.download(&fine).unwrap(), [1, 2, 3]);
        });
    }
}

#[test]
fn each_of_several_gpus_reports_its_own_fault_and_the_monitor_sleeps_again() {
    on_machine("gfx1100,gfx942,gfx1032", |system, machine| {
        for index in 0..3 {
            let gpu = system.device(index).unwrap();
            let (count, page) = (kernel::<(Address,)>(&gpu, "count"), 4096 * index as u64);
            let mut stream = gpu.stream().unwrap();
            let cause = fault(unsafe { stream.launch(&count, one(), (Address(page),)) }.unwrap().wait());
            assert_eq!((cause.gpu, &cause.kind), (index, &FaultKind::PageFault { page, is_write: true }));
        }
        // The lost queues are freed first.
        eventually("the driver is left alone", || {
            let before = machine.counters().ioctls();
            std::thread::sleep(5 * MOMENT);
            machine.counters().ioctls() == before
        });
    });
}

#[test]
fn guard_pages_catch_the_first_element_past_a_small_buffer() {
    let mut settings = Settings::default();
    settings.guard_pages = true;
    on_built(Machine::new("gfx1032").unwrap(), settings, |system, _| {
        let gpu = system.device(0).unwrap();
        let (set, mut stream): (Set, _) = (kernel(&gpu, "set"), gpu.stream().unwrap());
        let (odd, mut buffer) = (stream.zeros::<u8>(7).unwrap(), stream.zeros(3).unwrap());
        assert_eq!(stream.download(&odd).unwrap(), [0; 7]);
        let overrun = unsafe { stream.launch(&set, one(), (&mut buffer, 3, 1)) }.unwrap();
        assert_says(overrun.wait(), "in the page after a 12-byte buffer, at set+0x");
        assert_says(overrun.wait(), "; in flight: set");
        assert!(!overrun.wait().unwrap_err().to_string().contains("AQLRT_GUARD_PAGES"));
    });
}

#[test]
fn null_and_wild_pointers_are_told_apart() {
    for (address, expected) in [(0, "through a null pointer"), (0xDEAD << 48, "an invalid address")] {
        on_gpu("gfx1100", |gpu, _| {
            let (count, mut stream) = (kernel::<(Address,)>(gpu, "count"), gpu.stream().unwrap());
            assert_says(
                unsafe { stream.launch(&count, one(), (Address(address),)) }.unwrap().wait(),
                expected,
            );
        });
    }
}

#[test]
fn a_bad_packet_fails_its_queue_with_the_reason() {
    for list in ["gfx1100", "gfx1032,driver=1.11"] {
        on_expendable_gpu(list, |gpu, _| {
            let (nothing, queue, done) =
                (kernel::<()>(gpu, "nothing"), gpu.queue(64).unwrap(), gpu.signal(1).unwrap());
            let mut kernargs = gpu.host_memory(4096).unwrap();
            let mut words =
                queue.prepare(&nothing, one(), &nothing.args(), &mut kernargs, 0).unwrap().into_raw();
            words[3] = 1 << 52;
            unsafe { queue.submit(Packet::from_raw(words), Some(&done)) }.unwrap();
            assert_says(
                done.wait(Condition::Equal(0), Some(PATIENCE)),
                "refused because it asks for too much LDS",
            );
            assert_says(unsafe { queue.submit(Packet::from_raw(words), None) }, "too much LDS");
        });
    }
}

#[test]
fn a_reset_loses_the_gpu_and_keeps_its_first_cause() {
    on_gpu("gfx90a", |gpu, machine| {
        let (gate, mut stream) = (Gate::new(gpu), gpu.stream().unwrap());
        let mut out = stream.zeros(1).unwrap();
        stream.synchronize().unwrap();
        let stalled = gate.stall(&mut stream, &mut out);
        machine.reset_gpu(0);
        let cause = fault(stalled.wait_timeout(PATIENCE));
        assert_eq!(
            (&cause.kind, &cause.kernels[..]),
            (&FaultKind::Reset { memory_error: false }, &["await_flag".into()][..])
        );
        machine.reset_gpu(0);
        assert_eq!([fault(gpu.status()), fault(stream.close())], [cause.clone(), cause]);
    });
}

/// Open, load, both engines, scratch and a wait.
fn whole_job(system: &System) -> Result<Vec<u32>> {
    let gpu = system.device(0)?;
    let module = gpu.load(include_bytes!("../kernels/tests-v5.bundle"))?;
    let kernel = module.kernel("negative_index")?.typed::<(Out<u32>, i32)>()?;
    let (mut stream, mut dma) = (gpu.stream()?, gpu.copy_stream()?);
    let mut out = dma.upload(&[0, 0])?;
    unsafe { stream.launch(&kernel, Grid::items(2, 2)?, (&mut out, -1)) }?;
    dma.download(&out)
}

#[test]
fn any_one_failing_driver_call_gives_a_clean_error_or_success_and_no_leak() {
    use kfd_sys::Errno::{EAGAIN, EINTR, ENOMEM};
    for errnos in [&[ENOMEM][..], &[EINTR, EAGAIN]] {
        let (mut failures, mut is_past_the_end) = (0, false);
        for call in 0.. {
            on_built(Machine::new("gfx1100").unwrap(), Settings::default(), |system, machine| {
                machine.fail_call(call, errnos[call as usize % errnos.len()]);
                let first = whole_job(system);
                is_past_the_end = machine.cancel_failure();
                failures += u32::from(first.is_err());
                // Whatever failed, trying again works.
                assert_eq!(first.or_else(|_| whole_job(system)).unwrap(), [39, 139], "failing call {call}");
            });
            if is_past_the_end {
                assert!(call > 100 && failures > 10, "{failures} of {call} calls mattered");
                break;
            }
        }
    }
}
