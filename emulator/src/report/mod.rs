//! What a machine tells its owner: violations, counts and a recording.

mod counters;
mod violation;

use std::io::{self, Write};

pub use counters::Counters;
use serde_json::Value;
pub use violation::{Rule, Violation};

use crate::config::ViolationHook;
use crate::sync::Mutex;

pub(crate) struct Report {
    counters: Mutex<Counters>,
    violations: Mutex<Vec<Violation>>,
    on_violation: Option<ViolationHook>,
    recording: Option<Mutex<Box<dyn Write + Send>>>,
}

impl Report {
    pub fn new(recording: Option<Box<dyn Write + Send>>, on_violation: Option<ViolationHook>) -> Self {
        Self {
            counters: Mutex::new(Counters::ZERO),
            violations: Mutex::default(),
            on_violation,
            recording: recording.map(Mutex::new),
        }
    }

    pub fn count(&self, update: impl FnOnce(&mut Counters)) {
        update(&mut self.counters.lock());
    }

    pub fn counters(&self) -> Counters {
        *self.counters.lock()
    }

    pub fn violation(&self, violation: Violation) {
        // One write keeps the line whole, and a closed stderr must not end the thread.
        let _ = io::stderr().write_all(format!("aqlrt emulator: {violation}\n").as_bytes());
        if let Some(hook) = &self.on_violation {
            hook(&violation);
        }
        self.violations.lock().push(violation);
    }

    pub fn violations(&self) -> Vec<Violation> {
        self.violations.lock().clone()
    }

    /// Adds a line to the recording, if there is one: the object that `fields` makes, with its `kind`.
    pub fn record(&self, kind: &str, fields: impl FnOnce() -> Value) {
        if let Some(sink) = &self.recording {
            let mut line = fields();
            line["kind"] = kind.into();
            if let Err(error) = sink.lock().write_all(format!("{line}\n").as_bytes()) {
                let _ = writeln!(io::stderr(), "aqlrt emulator: cannot write the recording: {error}");
            }
        }
    }
}
