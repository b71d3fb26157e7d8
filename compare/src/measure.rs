//! Timing, and the lines of output that `programs/measure.h` describes.

use std::fs;
use std::time::{Duration, Instant};

use nix::time::{ClockId, clock_gettime};

pub type Outcome<T = ()> = Result<T, Box<dyn std::error::Error + Send + Sync>>;

pub const BURST: usize = 1000;
const WARM_UP_BURSTS: usize = 5;
const BURSTS: usize = 41;

fn print_counters() {
    // SAFETY: the shim's function of this name has no parameters and no result.
    let print = unsafe {
        let address = libc::dlsym(libc::RTLD_DEFAULT, c"aqlrt_preload_print_counters".as_ptr());
        std::mem::transmute::<*mut libc::c_void, Option<extern "C" fn()>>(address)
    };
    print.expect("this program runs under `aqlrt exec --emulate`")();
}

/// Prints the result and ends the program, since shutting down is not part of any row.
pub fn finish(nanoseconds: f64, operations: usize) -> Outcome {
    let status = fs::read_to_string("/proc/self/status")?;
    let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).ok_or("no peak memory")?;
    let peak_kib: u64 = peak.trim_end_matches("kB").trim().parse()?;
    print_counters();
    println!(r#"{{"value": {nanoseconds}, "operations": {operations}, "peak_kib": {peak_kib}}}"#);
    std::process::exit(0)
}

/// Finishes with the median time of one operation. `burst` does `operations` of them and gives the time they took.
pub fn measure(operations: usize, mut burst: impl FnMut() -> Outcome<Duration>) -> Outcome {
    (0..WARM_UP_BURSTS).try_for_each(|_| burst().map(drop))?;
    print_counters();
    let mut times = (0..BURSTS).map(|_| burst()).collect::<Outcome<Vec<_>>>()?;
    times.sort();
    finish(times[BURSTS / 2].as_nanos() as f64 / operations as f64, BURSTS * operations)
}

pub fn timed(work: impl FnOnce() -> Outcome) -> Outcome<Duration> {
    let start = Instant::now();
    work().map(|()| start.elapsed())
}

/// Waits until the emulator has stopped polling, which takes the ring's cache lines away as no card does. It spins,
/// because a core that has been idle starts the next burst with cold caches and at an uncertain speed.
pub fn let_the_emulator_sleep() {
    let start = Instant::now();
    while start.elapsed() < Duration::from_millis(25) {}
}

/// The CPU time that some work takes on all threads but the emulator's, which stand for a card.
pub fn cpu_time_of(work: impl FnOnce() -> Outcome) -> Outcome<Duration> {
    let mut clocks = Vec::new();
    for thread in fs::read_dir("/proc/self/task")? {
        let thread = thread?;
        if fs::read_to_string(thread.path().join("comm"))?.trim() != "aqlrt-gpu" {
            let id: i32 = thread.file_name().to_string_lossy().parse()?;
            // This is how Linux numbers a thread's CPU clock; see `make_thread_cpuclock`.
            clocks.push(ClockId::from_raw(!id << 3 | 6));
        }
    }
    let total = || clocks.iter().map(|&clock| Ok(Duration::from(clock_gettime(clock)?))).sum();
    let before: Outcome<Duration> = total();
    work()?;
    Ok(total()? - before?)
}
