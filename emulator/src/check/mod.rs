//! Joins the checker to the machine, and keeps what a runtime may ask about stopped or running work.

mod port;
mod process;

use std::collections::HashMap;
use std::ops::Range;
use std::sync::{Arc, OnceLock};

use aqlrt_check::{Checker, Finding, Level, Memory, QueueId};
use aqlrt_shader::{Launch, Site};
use kfd_sys::PAGE_SIZE;
use kfd_sys::tool::Tool;

use self::process::{Process, Published};
use crate::config::CheckOptions;
use crate::hardware::Hardware;
use crate::memory::{Caller, PageTable};
use crate::sync::Mutex;

pub(crate) struct Checks {
    pub checker: Checker,
    /// Whether a launch with findings ends in an error.
    pub stops: bool,
    pub published: Arc<Published>,
    notes: Mutex<HashMap<QueueId, Note>>,
    tool: OnceLock<Tool>,
}

enum Note {
    Running(Box<Launch>, Site),
    Stopped(Box<Launch>, Site),
    Found(String),
}

impl Note {
    fn weight(&self) -> u8 {
        match self {
            Self::Running(..) => 0,
            Self::Stopped(..) => 1,
            Self::Found(_) => 2,
        }
    }
}

impl Checks {
    pub fn new(CheckOptions { level, stops, exempt, on_finding }: CheckOptions) -> Self {
        let (published, exempt) =
            (Arc::<Published>::default(), if level == Level::Full { exempt } else { Vec::new() });
        let checker = Checker::new(level, exempt, Box::new(Process::new(Arc::clone(&published), on_finding)));
        Self { checker, stops, published, notes: Mutex::default(), tool: OnceLock::new() }
    }

    /// The checker, if it follows every instruction and packet.
    #[inline]
    pub fn full(&self) -> Option<&Checker> {
        Some(&self.checker).filter(|checker| checker.level() == Level::Full)
    }

    pub fn queue_made(&self, queue: QueueId, write_pointer: u64, caller: Caller) {
        *self.published.caller.lock() = Some(caller);
        self.notes.lock().remove(&queue);
        self.full().inspect(|checker| checker.queue_made(queue, write_pointer));
    }

    /// Why the queue stopped stays known until its id is used again.
    pub fn queue_ended(&self, queue: QueueId) {
        self.forget_running(queue);
        self.full().inspect(|checker| checker.queue_ended(queue));
    }

    /// A queue keeps one note: a finding replaces a stop, and a stop replaces a running position.
    fn note(&self, queue: QueueId, note: Note) {
        let mut notes = self.notes.lock();
        if notes.get(&queue).is_none_or(|earlier| earlier.weight() < note.weight().max(1)) {
            notes.insert(queue, note);
        }
    }

    pub fn note_running(&self, queue: QueueId, launch: &Launch, site: Site) {
        self.note(queue, Note::Running(Box::new(launch.clone()), site));
    }

    pub fn note_stop(&self, queue: QueueId, launch: &Launch, site: Site) {
        self.note(queue, Note::Stopped(Box::new(launch.clone()), site));
    }

    pub fn note_findings(&self, queue: QueueId, findings: &[Finding]) {
        self.note(queue, Note::Found(findings.iter().map(Finding::to_string).collect::<Vec<_>>().join("\n")));
    }

    /// Forgets where a queue's waves were, when its dispatch has ended or the queue has.
    pub fn forget_running(&self, queue: QueueId) {
        let mut notes = self.notes.lock();
        if notes.get(&queue).is_some_and(|note| note.weight() == 0) {
            notes.remove(&queue);
        }
    }

    /// What is known of one queue of a GPU or of any, and whether that is a finding.
    fn describe(&self, gpu: usize, queue: Option<u32>) -> Option<(String, bool)> {
        let notes = self.notes.lock();
        let own = notes
            .iter()
            .filter(|((its_gpu, id), _)| *its_gpu == gpu && queue.is_none_or(|queue| queue == *id));
        match own.map(|(_, note)| note).max_by_key(|note| note.weight())? {
            Note::Found(text) => Some((text.clone(), true)),
            // A kernel that was only running when a GPU was lost need not be the cause.
            Note::Running(..) if queue.is_none() => None,
            Note::Running(launch, site) | Note::Stopped(launch, site) => {
                Some((self.checker.position(launch, *site), false))
            }
        }
    }
}

impl Memory for PageTable {
    fn mapping(&self, address: u64) -> Option<(Range<u64>, bool)> {
        self.find(address).ok().map(|mapping| (mapping.address..mapping.end(), mapping.is_host_memory()))
    }

    fn word(&self, address: u64) -> u32 {
        self.load(address).map_or(0, |word| (word >> (address % 8 * 8)) as u32)
    }
}

/// What a kernel may use: a page table, and with XNACK the pages that a fault would add to it.
pub(crate) struct Reachable<'a>(pub &'a PageTable, pub &'a Hardware);

impl Memory for Reachable<'_> {
    fn mapping(&self, address: u64) -> Option<(Range<u64>, bool)> {
        let page = address - address % PAGE_SIZE;
        self.0
            .mapping(address)
            .or_else(|| self.1.pages_on_demand(address).map(|_| (page..page + PAGE_SIZE, true)))
    }

    fn word(&self, address: u64) -> u32 {
        Memory::word(self.0, address)
    }
}
