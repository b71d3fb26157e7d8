//! The steps and what each needs, from the least risky up. Every expected value is computed on the host.

#![allow(unsafe_code)]

mod bench;
mod caches;
mod copies;
mod driver;
mod faults;
mod hand_over;
mod images;
mod kernels;
mod printing;
mod queues;
mod rings;
mod stamps;
mod together;
mod values;

pub use self::bench::{Bench, Limits};
pub use self::stamps::MAX_ROUNDS;

pub struct Step {
    pub name: &'static str,
    /// The earlier steps whose failure would make this one fail too.
    pub needs: &'static [&'static str],
    pub copy_engine: EngineUse,
    /// Whether it makes the GPU fault on purpose.
    pub faults: bool,
    pub run: fn(&Bench) -> Checked,
}

/// What a step has to do with the copy engines.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum EngineUse {
    None,
    /// It has copy streams, but is still worth running if kernels do their work.
    Incidental,
    Subject,
}

pub enum Verdict {
    Passed,
    PassedWith(String),
    NotApplicable(&'static str),
}

pub type Checked = anyhow::Result<Verdict>;

const fn step(name: &'static str, needs: &'static [&'static str], run: fn(&Bench) -> Checked) -> Step {
    Step { name, needs, copy_engine: EngineUse::None, faults: false, run }
}

impl Step {
    const fn checking_engine(self) -> Self {
        Self { copy_engine: EngineUse::Subject, ..self }
    }

    const fn using_engine(self) -> Self {
        Self { copy_engine: EngineUse::Incidental, ..self }
    }

    const fn faulting(self) -> Self {
        Self { faults: true, ..self }
    }

    pub fn named(name: &str) -> &'static Self {
        STEPS.iter().find(|step| step.name == name).expect("only the names in the table are used")
    }
}

pub static STEPS: [Step; 39] = [
    step("open", &[], driver::open),
    step("memory", &["open"], driver::memory),
    step("registered-memory", &["open"], driver::registered_memory),
    step("signals", &["open"], driver::signals),
    step("queue", &["open"], queues::queue),
    step("launch", &["queue"], kernels::launch),
    step("hidden-arguments", &["launch"], kernels::hidden_arguments),
    step("partial-groups", &["launch"], kernels::partial_groups),
    step("lds", &["launch"], kernels::lds),
    step("atomics", &["launch"], kernels::atomics),
    step("scratch", &["launch"], kernels::scratch),
    step("copies", &["queue"], copies::by_kernels),
    step("copy-engine", &["open"], copies::by_engine).checking_engine(),
    step("growth", &["copies"], copies::growth),
    step("barriers", &["queue"], queues::barriers),
    step("printf", &["launch"], printing::printf),
    step("hostcall", &["launch"], printing::hostcall),
    step("time-stamps", &["launch"], kernels::time_stamps),
    step("images", &["launch"], images::layouts),
    step("managed", &["launch"], together::managed),
    step("small-ring", &["queue"], rings::small_ring),
    step("aql-ring", &["launch", "small-ring"], rings::aql_ring),
    step("kernarg-ring", &["launch"], rings::kernarg_ring),
    step("signal-table", &["launch"], rings::signal_table),
    step("sdma-ring", &["copy-engine"], rings::sdma_ring).checking_engine(),
    step("caches-kernels", &["launch"], caches::kernels),
    step("caches-streams", &["launch", "barriers"], caches::streams),
    step("caches-copies", &["launch"], caches::copy_kernels),
    step("caches-engine", &["launch", "barriers", "copy-engine"], caches::copy_engine).checking_engine(),
    step("caches-host", &["launch"], caches::host),
    step("caches-registered", &["launch", "registered-memory"], caches::registered),
    step("caches-graphs", &["launch"], caches::graphs),
    step("caches-recycled", &["launch", "barriers"], caches::recycled).using_engine(),
    step("peers", &["launch", "barriers"], copies::peers).using_engine(),
    step("caches-peers", &["peers"], caches::peers).using_engine(),
    step("cooperative", &["launch"], together::cooperative),
    step("busy-queues", &["launch"], queues::busy_queues),
    step("trap", &["launch"], faults::trap).faulting(),
    step("page-fault", &["launch"], faults::page_fault).faulting(),
];

#[test]
fn a_step_needs_only_earlier_ones() {
    for (position, step) in STEPS.iter().enumerate() {
        let is_earlier = |name: &&str| STEPS[..position].iter().any(|earlier| earlier.name == *name);
        assert!(step.needs.iter().all(is_earlier) && !is_earlier(&step.name), "{}", step.name);
    }
}
