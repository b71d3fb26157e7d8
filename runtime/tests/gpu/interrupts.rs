//! Every call that waits for a kernel can be ended by the program.

use std::cell::Cell;
use std::fmt::Debug;

use aqlrt::*;

use crate::rig::*;

#[track_caller]
fn assert_interrupted<T: Debug>(call: impl FnOnce() -> Result<T>) {
    thread_local!(static ASKED: Cell<u32> = const { Cell::new(0) });
    ASKED.set(0);
    let outcome = interruptible(|| ASKED.replace(ASKED.get() + 1) >= 3, call);
    assert!(matches!(outcome, Err(Error::Interrupted)), "{outcome:?}");
}

#[test]
fn waits_end_and_the_work_goes_on() {
    on_any_gpu("gfx1100", |gpu, _| {
        let (gate, mut stream, nothing) =
            (Gate::new(gpu), gpu.stream().unwrap(), kernel::<()>(gpu, "nothing"));
        let (mut out, mut host) = (stream.zeros::<u32>(1).unwrap(), gpu.pinned::<u32>(1).unwrap());
        let mut large = stream.empty::<u8>(8 << 20).unwrap();
        let held = gate.stall(&mut stream, &mut out);
        stream.copy(&out, &mut host).unwrap();
        assert_interrupted(|| held.wait());
        assert_interrupted(|| stream.synchronize());
        assert_interrupted(|| stream.download(&out));
        assert_interrupted(|| host.read());
        assert_interrupted(|| out.lend());
        assert_interrupted(|| stream.timed_fence()?.time());
        assert_interrupted(|| stream.write(&vec![0; 8 << 20], &mut large));
        assert_interrupted(|| {
            (0..10_000).try_for_each(|_| unsafe { stream.launch(&nothing, one(), ()) }.map(drop))
        });
        gate.open();
        stream.synchronize().unwrap();
        assert_eq!((stream.download(&out).unwrap(), host.into_vec().unwrap()), (vec![1], vec![1]));
    });
}

#[test]
fn an_allocation_that_waits_for_dropped_memory_ends() {
    on_gpu("gfx1100:vram=256M", |gpu, _| {
        let (gate, mut stream, mut other) = (Gate::new(gpu), gpu.stream().unwrap(), gpu.stream().unwrap());
        let mut most = stream.empty::<u32>(40 << 20).unwrap();
        gate.stall(&mut stream, &mut most);
        drop(most);
        assert_interrupted(|| other.empty::<u32>(40 << 20));
        gate.open();
        other.empty::<u32>(40 << 20).unwrap();
    });
}
