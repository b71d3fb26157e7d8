//! Machines to test on, and kernels that several tests use.

use std::fmt::Debug;
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, Mutex, mpsc};
use std::time::{Duration, Instant};

use aqlrt::software::Machine;
use aqlrt::*;

use crate::cards::Cards;
pub use crate::cards::stays_in_software;

pub const TESTS: &[u8] = include_bytes!("../kernels/tests.bundle");
pub const TARGETS: [&str; 5] = ["gfx90a", "gfx942", "gfx1032", "gfx1100", "gfx1201"];
/// Long enough for any loaded machine. Only a hang reaches it.
pub const PATIENCE: Duration = Duration::from_secs(60);
pub const MOMENT: Duration = Duration::from_millis(20);

/// Runs a test on each software target, or on a card.
pub fn on_each_gpu(test: impl Fn(&Device)) {
    match Cards::take(1, false) {
        Some(cards) => test(&cards.gpus[0]),
        None => TARGETS.into_iter().for_each(|target| on_gpu(target, |gpu, _| test(gpu))),
    }
}

/// Runs a test on one software GPU, whose machine it can look into, or on a card.
pub fn on_any_gpu(list: &str, test: impl FnOnce(&Device, Option<&Machine>)) {
    on_any(list, false, |gpus, machine| test(&gpus[0], machine));
}

/// The same for a test that makes waves trap or sends bad packets.
pub fn on_expendable_gpu(list: &str, test: impl FnOnce(&Device, Option<&Machine>)) {
    on_any(list, true, |gpus, machine| test(&gpus[0], machine));
}

/// Runs a test on the software GPUs of a list, or on as many cards. It says whether it `traps`.
pub fn on_any(list: &str, traps: bool, test: impl FnOnce(&[Device], Option<&Machine>)) {
    let count = list.matches("gfx").count();
    match Cards::take(count, traps) {
        Some(cards) => test(&cards.gpus, None),
        None => on_machine(list, |system, machine| {
            test(&(0..count).map(|index| system.device(index).unwrap()).collect::<Vec<_>>(), Some(machine));
        }),
    }
}

pub fn on_gpu(list: &str, test: impl FnOnce(&Device, &Machine)) {
    on_machine(list, |system, machine| test(&system.device(0).unwrap(), machine));
}

pub fn on_machine(list: &str, test: impl FnOnce(&System, &Machine)) {
    println!("on {list}");
    on_built(Machine::new(&format!("{list},rocr-path")).unwrap(), Settings::default(), test);
}

/// Afterwards the machine must have seen no contract violation, and hold nothing but what the driver keeps.
pub fn on_built(machine: Machine, settings: Settings, test: impl FnOnce(&System, &Machine)) {
    stays_in_software(&format!("it needs {machine:?} set up or looked into"));
    let machine = Arc::new(machine);
    let system = System::new(machine.clone(), settings).unwrap();
    let gpus = system.topology().gpus().count() as u64;
    test(&system, &machine);
    drop(system);
    eventually("the machine is let go of", || Arc::strong_count(&machine) == 1);
    assert_eq!(machine.violations(), []);
    let counters = machine.counters();
    assert_eq!((counters.live_queues, counters.render_handles), (0, 0));
    assert!(
        counters.live_buffers <= 1 + gpus,
        "only the event page and the trap handlers stay: {counters:?}"
    );
}

pub fn eventually(what: &str, holds: impl Fn() -> bool) {
    let start = Instant::now();
    while !holds() {
        assert!(start.elapsed() < PATIENCE, "never happened: {what}");
        std::thread::sleep(Duration::from_millis(1));
    }
}

pub fn kernel<S: Signature>(gpu: &Device, name: &str) -> TypedKernel<S> {
    gpu.load(TESTS).unwrap().kernel(name).unwrap().typed().unwrap()
}

pub fn one() -> Grid {
    Grid::items(1, 1).unwrap()
}

#[track_caller]
pub fn assert_says(result: Result<impl Debug>, expected: &str) {
    let message = result.unwrap_err().to_string();
    assert!(message.contains(expected), "{message:?} does not say {expected:?}");
}

#[track_caller]
pub fn fault(result: Result<impl Debug>) -> Arc<Fault> {
    match result {
        Err(Error::Fault(fault)) => fault,
        other => panic!("expected a fault, got {other:?}"),
    }
}

/// Holds kernels back until the host opens it.
pub struct Gate {
    flag: Pinned<u32>,
    kernel: TypedKernel<(In<u32>, Out<u32>)>,
}

impl Gate {
    pub fn new(gpu: &Device) -> Self {
        Self { flag: gpu.pinned(1).unwrap(), kernel: kernel(gpu, "await_flag") }
    }

    pub fn address(&self) -> u64 {
        self.flag.address()
    }

    /// Launches a kernel that adds 1 to the first element once the gate is open.
    pub fn stall(&self, stream: &mut Stream, out: &mut impl MemoryMut<Element = u32>) -> Fence {
        unsafe { stream.launch(&self.kernel, one(), (&self.flag, out)) }.unwrap().clone()
    }

    pub fn open(&self) {
        unsafe { AtomicU32::from_ptr(self.address() as *mut u32) }.store(1, Ordering::Release);
    }
}

/// A sink that a test can read.
#[derive(Clone, Default)]
pub struct Captured(Arc<Mutex<Vec<u8>>>);

impl Captured {
    pub fn from(gpu: &Device) -> Self {
        let captured = Self::default();
        gpu.set_output(captured.clone()).unwrap();
        captured
    }

    pub fn take(&self) -> String {
        String::from_utf8(std::mem::take(&mut self.0.lock().unwrap())).unwrap()
    }
}

impl std::io::Write for Captured {
    fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
        self.0.lock().unwrap().write(bytes)
    }

    fn flush(&mut self) -> std::io::Result<()> {
        Ok(())
    }
}

/// Bytes in which no shift or repeat goes unnoticed.
pub fn pattern(len: usize, seed: u32) -> Vec<u8> {
    let block: Vec<u8> =
        (0..len.min(65521) as u32).map(|i| ((i ^ seed).wrapping_mul(2_654_435_761) >> 24) as u8).collect();
    let mut bytes = block.repeat(len.div_ceil(block.len().max(1)));
    bytes.truncate(len);
    bytes
}

/// Says when it is first written to, and blocks from then on until its other channel is closed.
pub struct BlockingSink(pub mpsc::Sender<()>, pub mpsc::Receiver<()>);

impl std::io::Write for BlockingSink {
    fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
        _ = (self.0.send(()), self.1.recv());
        Ok(bytes.len())
    }

    fn flush(&mut self) -> std::io::Result<()> {
        Ok(())
    }
}
