//! Finds the memory errors and races of kernels that run on the software GPU.
//!
//! The emulator tells a [`Checker`] of queues, packets and signals, and passes on what the runtime publishes of its
//! blocks. Each workgroup then runs under a [`GroupChecker`].
//!
//! | Module | Knows |
//! |---|---|
//! | `blocks` | Which bytes of global memory may be used |
//! | `order`, `work` | What happens before what: among queues and the host, and among waves |
//! | `global`, `local` | Who last used each word of global memory, LDS and scratch, and which bits are set |
//! | `group`, `access`, `copy`, `race` | How an instruction or a copy is judged by all that |
//! | `stall` | When a barrier will never be reached |
//! | `finding`, `report` | How a mistake is described, and how repeats are folded |

mod access;
mod blocks;
mod copy;
mod finding;
mod global;
mod group;
mod local;
mod order;
mod race;
mod report;
mod stall;
mod work;

use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, RwLock};

use aqlrt_loader::Position;
use aqlrt_shader::{Launch, Site};
use foldhash::HashMap;
use kfd_sys::tool::Argument;

use self::blocks::Blocks;
pub use self::finding::{Allocation, Finding, FindingKind, Frame, MemoryKind, Place};
use self::global::GlobalShadow;
pub use self::group::{GroupChecker, GroupState};
use self::order::Order;
pub use self::order::QueueId;
use self::report::Report;
use self::work::Kernel;
pub use self::work::Work;

/// How much of a new block is tracked as uninitialised. The emulator has to write that much.
pub const MOST_UNINITIALISED_BYTES: u64 = 16 << 20;

/// AMD's own kernels with a known mistake that users can do nothing about. HIP's `initHeap` clears the device heap with
/// all its waves, and has no barrier before the first of them fills in the heap's header.
const KNOWN_KERNELS: [&str; 1] = ["__amd_rocclr_initHeap"];

/// How much is checked.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Level {
    /// Nothing, but that faults are located.
    Nothing,
    /// That no store lands outside the blocks of a heap.
    Stores,
    /// Everything.
    Full,
}

/// What a checker needs to know of the process.
pub trait Process: Send + Sync {
    /// Where an instruction is in the source.
    fn locate(&self, pc: u64) -> Option<Position>;

    /// A number that changes whenever an address may have come to hold other code.
    fn code_version(&self) -> u64;

    /// The word that a queue's write pointer is, if it is still there.
    fn read_pointer(&self, address: u64) -> Option<u64>;

    /// Hears of a finding when it is new, and again when its count has risen. Its number stays the same.
    fn found(&self, number: usize, finding: &Finding);
}

/// One GPU's view of global memory.
pub trait Memory {
    /// The addresses of the mapping that holds one, and whether that is of the host's memory.
    fn mapping(&self, address: u64) -> Option<(Range<u64>, bool)>;

    /// The bytes from an address to the end of its aligned word, or 0 if it is not mapped.
    fn word(&self, address: u64) -> u32;
}

/// A dispatch that is about to start.
#[derive(Debug)]
pub struct Dispatched<'a> {
    /// The shader core's description of it.
    pub launch: &'a Launch,
    /// The packet's `kernel_object`.
    pub kernel_object: u64,
    /// Whether it is on the queue for cooperative launches.
    pub is_cooperative: bool,
}

/// The checker of one process.
pub struct Checker {
    level: Level,
    exempt: Vec<String>,
    process: Box<dyn Process>,
    blocks: RwLock<Blocks>,
    /// Rises whenever `blocks` changes.
    blocks_version: AtomicU64,
    /// Rises whenever anything is done that could end some wave's wait.
    progress: AtomicU64,
    /// What launches were given, by the address of their kernargs.
    arguments: Mutex<HashMap<u64, Given>>,
    /// It is held for the whole of each access to global memory, and taken before `order` and `report`.
    global: Mutex<GlobalShadow>,
    order: Mutex<Order>,
    report: Mutex<Report>,
}

struct Given {
    kernel_object: u64,
    arguments: Vec<Argument>,
    repeats: bool,
}

/// No lock here guards state that a panic can leave half changed in a way that matters.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Checker {
    /// Nothing is reported of the kernels that `exempt` names. A name may end in `*`.
    pub fn new(level: Level, mut exempt: Vec<String>, process: Box<dyn Process>) -> Self {
        exempt.extend(KNOWN_KERNELS.map(String::from));
        let (blocks, blocks_version, progress, arguments, global, order, report) = Default::default();
        Self { level, exempt, process, blocks, blocks_version, progress, arguments, global, order, report }
    }

    /// How much it checks.
    pub fn level(&self) -> Level {
        self.level
    }

    /// All findings so far, oldest first.
    pub fn findings(&self) -> Vec<Finding> {
        lock(&self.report).findings()
    }

    fn change_blocks<T>(&self, change: impl FnOnce(&mut Blocks) -> T) -> T {
        let changed = change(&mut self.blocks.write().unwrap_or_else(PoisonError::into_inner));
        self.blocks_version.fetch_add(1, Ordering::Release);
        changed
    }

    /// A heap has given a block out. Its first `unset_bytes` hold the shader core's poison, and count as uninitialised.
    pub fn allocated(&self, block: Range<u64>, has_whole_pages: bool, unset_bytes: u64) {
        let is_new = self.change_blocks(|blocks| blocks.add(block.clone(), has_whole_pages));
        if is_new && self.level == Level::Full {
            lock(&self.global).renew(block.clone(), block.start + unset_bytes);
        }
    }

    /// No work may use a block any more.
    pub fn freed(&self, address: u64) {
        let block = self.change_blocks(|blocks| blocks.free(address));
        if let Some(block) = block.filter(|_| self.level == Level::Full) {
            lock(&self.arguments).retain(|kernargs, _| !block.contains(kernargs));
        }
    }

    /// The driver has taken some memory back, so that its addresses can come to hold anything.
    pub fn released(&self, addresses: Range<u64>) {
        self.change_blocks(|blocks| blocks.release(addresses.clone()));
        if self.level == Level::Full {
            lock(&self.global).forget(addresses);
        }
    }

    /// The process is giving up some addresses. Reserved ones belong to no buffer of the driver's, so this is the only
    /// news that the freed blocks in them have gone.
    pub fn unmapping(&self, addresses: Range<u64>) {
        if self.blocks.read().unwrap_or_else(PoisonError::into_inner).has_freed_within(addresses.clone()) {
            self.released(addresses);
        }
    }

    /// These are the driver's event mailboxes, which any wave may store to before it interrupts.
    pub fn mailboxes(&self, addresses: Range<u64>) {
        lock(&self.global).mailboxes = addresses;
    }

    /// A launch may use only these parts of the blocks that they lie in.
    pub fn given(&self, kernargs: u64, kernel_object: u64, arguments: &[Argument], repeats: bool) {
        lock(&self.arguments)
            .insert(kernargs, Given { kernel_object, arguments: arguments.to_vec(), repeats });
    }

    /// From now on the runtime says what the host sees. Otherwise the host is taken to see each signal at once.
    pub fn follow_host(&self) {
        lock(&self.order).host_is_followed = true;
    }

    /// The host has read a signal.
    pub fn seen(&self, signal: u64) {
        lock(&self.order).seen(signal, &*self.process);
    }

    /// The host is about to change a signal.
    pub fn set(&self, signal: u64) {
        self.progress.fetch_add(1, Ordering::Relaxed);
        lock(&self.order).set(signal);
    }

    /// There is a new queue.
    pub fn queue_made(&self, queue: QueueId, write_pointer: u64) {
        lock(&self.order).add_queue(queue, write_pointer);
    }

    /// A queue is gone, and its unfinished work with it.
    pub fn queue_ended(&self, queue: QueueId) {
        lock(&self.order).end_queue(queue, &*self.process);
    }

    /// A queue's wait for a signal is over.
    pub fn awaited(&self, queue: QueueId, signal: u64) {
        lock(&self.order).awaited(queue, signal);
    }

    /// A queue starts the packet or command at a position. It `follows` all the queue's earlier ones, or may overlap them.
    pub fn begin(
        &self,
        queue: QueueId,
        position: u64,
        follows: bool,
        dispatch: Option<Dispatched<'_>>,
    ) -> Arc<Work> {
        self.progress.fetch_add(1, Ordering::Relaxed);
        let kernel = dispatch.map(|dispatch| self.describe_kernel(dispatch));
        let (work, floor) = lock(&self.order).begin(queue, position, follows, kernel);
        lock(&self.global).raise_floor(floor);
        work
    }

    fn describe_kernel(
        &self,
        Dispatched { launch, kernel_object, is_cooperative }: Dispatched<'_>,
    ) -> Kernel {
        let (kernargs, mut given) = (launch.dispatch().kernarg_address, lock(&self.arguments));
        let arguments = match given.get(&kernargs).filter(|given| given.kernel_object == kernel_object) {
            Some(Given { arguments, repeats: true, .. }) => arguments.clone(),
            Some(_) => given.remove(&kernargs).map(|given| given.arguments).unwrap_or_default(),
            None => Vec::new(),
        };
        drop(given);
        Kernel {
            launch: launch.clone(),
            arguments,
            is_cooperative,
            code_version: self.process.code_version(),
        }
    }

    /// Work has ended, and is about to change its signal.
    pub fn end(&self, work: &Work, signal: Option<u64>) {
        lock(&self.order).end(work, signal, &*self.process);
    }

    /// The findings in some work, with their counts up to date.
    pub fn conclude(&self, work: &Work) -> Vec<Finding> {
        lock(&self.report).conclude(&std::mem::take(&mut *lock(&work.findings)), &*self.process)
    }

    /// Where a wave is, in words that fit after a description of what happened.
    pub fn position(&self, launch: &Launch, site: Site) -> String {
        report::place(&*self.process, launch, site, "").position()
    }
}

impl std::fmt::Debug for Checker {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.debug_tuple("Checker").field(&self.level).finish()
    }
}
