//! Takes one GPU through its steps, and goes on with whatever a failure leaves usable.

use std::fmt;
use std::time::{Duration, Instant};

use super::outcome::Outcome;
use super::steps::{EngineUse, Step};

const PAUSE_BETWEEN_PROBES: Duration = Duration::from_millis(500);

/// What does the work of a step's copy streams.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Copies {
    AsUsual,
    ByKernels,
}

pub struct Course<Attempt> {
    /// Runs a step.
    pub attempt: Attempt,
    /// Whether a step runs even though one that it needs has failed.
    pub ignores_needs: bool,
    /// How long a GPU may take to work again after a failure, since the driver may be resetting it.
    pub recovery: Duration,
    pub show_progress: fn(fmt::Arguments<'_>),
}

type Outcomes = [(&'static Step, Outcome)];

impl<Attempt: FnMut(&Step, Copies) -> anyhow::Result<Outcome>> Course<Attempt> {
    pub fn run(mut self, steps: &[&'static Step]) -> anyhow::Result<Vec<(&'static Step, Outcome)>> {
        let (mut outcomes, mut loss) = (Vec::new(), None::<String>);
        for (position, &step) in steps.iter().enumerate() {
            (self.show_progress)(format_args!("  {:<19}", step.name));
            let lack = failed_need(step, &outcomes).filter(|_| !self.ignores_needs);
            let outcome = match loss.clone().or(lack.map(|name| format!("{name} failed"))) {
                Some(reason) => Outcome::NotRun { reason },
                None => self.attempt_with_what_works(step, &outcomes)?,
            };
            (self.show_progress)(format_args!("{outcome}\n"));
            let needs_probe = outcome.has_failed() && position + 1 < steps.len();
            outcomes.push((step, outcome));
            if needs_probe {
                let symptom = self.symptom_of_loss(&outcomes)?;
                loss =
                    symptom.map(|symptom| format!("the GPU stopped working after {} ({symptom})", step.name));
            }
        }
        Ok(outcomes)
    }

    fn attempt_with_what_works(&mut self, step: &Step, outcomes: &Outcomes) -> anyhow::Result<Outcome> {
        let engine_failure = outcomes
            .iter()
            .find(|(step, outcome)| step.copy_engine == EngineUse::Subject && outcome.has_failed());
        match engine_failure {
            Some((failed, _)) if step.copy_engine == EngineUse::Incidental => {
                let mut outcome = (self.attempt)(step, Copies::ByKernels)?;
                outcome.remark(&format!("copies by kernels, since {} failed", failed.name));
                Ok(outcome)
            }
            _ => (self.attempt)(step, Copies::AsUsual),
        }
    }

    /// Why the GPU is taken to be gone after the last step, if it is. Each further step would only wait for its timeout.
    fn symptom_of_loss(&mut self, outcomes: &Outcomes) -> anyhow::Result<Option<String>> {
        const STUCK: &str = "a process cannot be killed";
        if let Some((_, Outcome::Failed { is_stuck: true, .. })) = outcomes.last() {
            return Ok(Some(STUCK.into()));
        }
        let probe = match (outcome_of("open", outcomes), outcome_of("queue", outcomes)) {
            (_, Some(Outcome::Passed { .. })) => Step::named("queue"),
            (Some(Outcome::Failed { .. }), _) => return Ok(None),
            _ => Step::named("open"),
        };
        let start = Instant::now();
        loop {
            match (self.attempt)(probe, Copies::AsUsual)? {
                Outcome::Failed { is_stuck: true, .. } => return Ok(Some(STUCK.into())),
                Outcome::Failed { reason, .. } if start.elapsed() >= self.recovery => {
                    return Ok(Some(format!("{} now fails: {reason}", probe.name)));
                }
                Outcome::Failed { .. } => std::thread::sleep(PAUSE_BETWEEN_PROBES),
                _ => return Ok(None),
            }
        }
    }
}

fn outcome_of<'a>(name: &str, outcomes: &'a Outcomes) -> Option<&'a Outcome> {
    outcomes.iter().find(|(step, _)| step.name == name).map(|(_, outcome)| outcome)
}

/// A failed step that this one needs, directly or through others. One that was not chosen is taken to work.
fn failed_need(step: &Step, outcomes: &Outcomes) -> Option<&'static str> {
    step.needs.iter().find_map(|&name| match outcome_of(name, outcomes) {
        Some(Outcome::Failed { .. }) => Some(name),
        _ => failed_need(Step::named(name), outcomes),
    })
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use aqlrt::Settings;
    use aqlrt_emulator::Machine;

    use super::*;
    use crate::selftest::call_log::CallLog;
    use crate::selftest::steps::{Bench, Limits};

    /// What a driver does to an attempt at a step.
    #[derive(Clone, Copy, PartialEq)]
    enum Driver {
        Works,
        Refuses,
        HoldsProcess,
    }

    /// Runs steps on software GPUs. It gives each one's outcome, and the names of those that used a copy engine.
    fn run(
        names: &[&str],
        recovery: Duration,
        mut driver: impl FnMut() -> Driver,
    ) -> (Vec<String>, Vec<&'static str>) {
        let mut engine_users = Vec::new();
        let attempt = |step: &Step, copies| {
            let driver = driver();
            let list = if driver == Driver::Works { "gfx1100" } else { "gfx1100:no-access" };
            let machine = Arc::new(Machine::new(list)?);
            let mut settings = Settings::default();
            settings.avoid_copy_engines = copies == Copies::ByKernels;
            let limits = Limits { rounds: 2, timeout: Duration::from_secs(60) };
            let bench = Bench::open(CallLog::new(machine.clone(), |_| {}), settings, 0, limits);
            let verdict = bench.map_err(Into::into).and_then(|bench| (step.run)(&bench));
            engine_users.extend((machine.counters().sdma_commands > 0).then_some(step.name));
            let is_stuck = driver == Driver::HoldsProcess;
            Ok(match verdict {
                Ok(_) => Outcome::Passed { detail: String::new(), time: Duration::ZERO },
                Err(_) => Outcome::Failed { reason: "refused".into(), log: String::new(), is_stuck },
            })
        };
        let steps: Vec<_> = names.iter().map(|name| Step::named(name)).collect();
        let outcomes =
            Course { attempt, ignores_needs: false, recovery, show_progress: |_| {} }.run(&steps).unwrap();
        (outcomes.iter().map(|(_, outcome)| outcome.to_string()).collect(), engine_users)
    }

    /// A driver that does this to each of its attempts in turn, and works after that.
    fn in_turn(script: &[Driver]) -> impl FnMut() -> Driver {
        let mut script = script.iter().copied();
        move || script.next().unwrap_or(Driver::Works)
    }

    const OK: &str = "ok, 0 ms";
    const FAILED: &str = "FAILED: refused";

    #[test]
    fn kernels_copy_once_the_copy_engine_has_failed() {
        let names = ["copy-engine", "sdma-ring", "caches-recycled"];
        let (outcomes, engine_users) = run(&names, Duration::ZERO, in_turn(&[Driver::Refuses]));
        let by_kernels = "ok, 0 ms: copies by kernels, since copy-engine failed";
        assert_eq!(outcomes, [FAILED, "not run: copy-engine failed", by_kernels]);
        assert!(engine_users.is_empty(), "{engine_users:?}");

        let (outcomes, engine_users) = run(&names[2..], Duration::ZERO, in_turn(&[]));
        assert_eq!((outcomes, engine_users), (vec![OK.to_owned()], vec!["caches-recycled"]));
    }

    #[test]
    fn a_need_counts_through_steps_that_were_not_chosen() {
        let names = ["queue", "lds", "signals"];
        let (outcomes, _) = run(&names, Duration::ZERO, in_turn(&[Driver::Refuses]));
        assert_eq!(outcomes, [FAILED, "not run: queue failed", OK]);
    }

    #[test]
    fn a_gpu_that_no_longer_does_what_it_did_is_gone() {
        let script = [Driver::Works, Driver::Refuses, Driver::Refuses];
        for first in ["open", "queue"] {
            let (outcomes, _) = run(&[first, "lds", "barriers"], Duration::ZERO, in_turn(&script));
            let gone = format!("not run: the GPU stopped working after lds ({first} now fails: refused)");
            assert_eq!(outcomes, [OK, FAILED, &gone]);
        }
    }

    #[test]
    fn a_gpu_is_given_time_to_come_back() {
        let script = [Driver::Refuses; 2];
        let (outcomes, _) = run(&["lds", "barriers"], Duration::MAX, in_turn(&script));
        assert_eq!(outcomes, [FAILED, OK]);
    }

    #[test]
    fn a_process_that_cannot_be_killed_ends_the_course() {
        let (outcomes, _) = run(&["lds", "barriers"], Duration::MAX, in_turn(&[Driver::HoldsProcess]));
        assert_eq!(
            outcomes,
            [FAILED, "not run: the GPU stopped working after lds (a process cannot be killed)"]
        );
    }
}
