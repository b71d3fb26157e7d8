//! HIP's hostcall, over which running kernels print and ask for memory: the thread that answers them.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use super::Console;
use super::assertions::Assertions;
use super::heap::Grants;
use super::messages::{Appended, Messages};
use crate::base::Result;
use crate::hsa::queue::{HardwareQueue, HostcallBuffer, QueueList, Request};
use crate::stream::DeviceContext;
use crate::wait::spawn;

const SERVICE_PRINTF: u32 = 2;
const SERVICE_DEVMEM: u32 = 3;
/// A wave traps as soon as its failed assertion has been answered. So the answer is held back while other waves
/// report theirs: until none has called for a while, or for a longest time in all.
const QUIET: Duration = Duration::from_millis(20);
const LONGEST_HOLD: Duration = Duration::from_millis(500);

/// The thread for one GPU. It is not waited for in the end, since the user's sink may hold it up.
pub(crate) struct Hostcall(Arc<Callers>);

/// The queues that the thread answers.
struct Callers {
    queues: Arc<QueueList>,
    gpu_id: u32,
    is_stopping: AtomicBool,
}

/// The thread's state. It refers to queues only weakly, so that a sink that blocks keeps none of their memory.
struct Server {
    callers: Arc<Callers>,
    console: Arc<Console>,
    grants: Grants,
    messages: Vec<(Weak<HardwareQueue>, Messages)>,
    assertions: Assertions,
    /// The answers to those assertions, and the time of the first.
    held: Vec<(Weak<HardwareQueue>, Request)>,
    held_since: Option<Instant>,
}

impl Hostcall {
    /// Lets the kernels of the GPU's streams call the host.
    pub(super) fn offer(context: &DeviceContext) -> Result<()> {
        let mut hostcall = context.services.hostcall.lock();
        if hostcall.is_none() {
            let started = Self::start(context)?;
            context.station.materials.provide_hostcall_buffers()?;
            *hostcall = Some(started);
        }
        Ok(())
    }

    fn start(context: &DeviceContext) -> Result<Self> {
        let (queues, gpu_id) = (Arc::clone(&context.core.queues), context.vm.gpu_id);
        let callers = Arc::new(Callers { queues, gpu_id, is_stopping: false.into() });
        let server = Server {
            callers: Arc::clone(&callers),
            console: Arc::clone(&context.services.console),
            grants: Grants::new(context),
            messages: Vec::new(),
            assertions: Assertions::default(),
            held: Vec::new(),
            held_since: None,
        };
        spawn("aqlrt-hostcall", move || server.run())?;
        Ok(Self(callers))
    }
}

impl Drop for Hostcall {
    fn drop(&mut self) {
        self.0.is_stopping.store(true, Ordering::Release);
        self.0.queues.monitor.sleepers.sweep();
    }
}

impl Callers {
    /// The queues whose waves wait for an answer.
    fn waiting(&self) -> Vec<Weak<HardwareQueue>> {
        self.queues.watch(|queue| {
            queue.vm.gpu_id == self.gpu_id
                && queue.hostcall_buffer().is_some_and(HostcallBuffer::has_requests)
        })
    }

    fn is_stopping(&self) -> bool {
        self.is_stopping.load(Ordering::Acquire)
    }
}

/// Does nothing if the queue has gone, and its waves with it.
fn with_buffer<R>(queue: &Weak<HardwareQueue>, work: impl FnOnce(&HostcallBuffer) -> R) -> Option<R> {
    queue.upgrade()?.hostcall_buffer().map(work)
}

impl Server {
    fn run(mut self) {
        while !self.callers.is_stopping() {
            let waiting = self.callers.waiting();
            if waiting.is_empty() || self.held_since.is_some_and(|since| since.elapsed() > LONGEST_HOLD) {
                self.release_assertions();
            }
            self.messages.retain(|(queue, _)| queue.strong_count() > 0);
            waiting.iter().for_each(|queue| self.serve(queue));

            let (monitor, callers) = (&self.callers.queues.monitor, Arc::clone(&self.callers));
            let has_news = move || callers.is_stopping() || !callers.waiting().is_empty();
            match self.held.is_empty() {
                true => monitor.block(has_news),
                false => monitor.park(Instant::now(), Some(QUIET), Duration::MAX, has_news),
            }
        }
        self.release_assertions();
    }

    fn release_assertions(&mut self) {
        self.assertions.flush(&self.console);
        for (queue, request) in self.held.drain(..) {
            with_buffer(&queue, |buffer| buffer.reply(&request));
        }
        self.held_since = None;
    }

    fn serve(&mut self, queue: &Weak<HardwareQueue>) {
        for mut request in with_buffer(queue, HostcallBuffer::take_requests).unwrap_or_default() {
            let mut is_held = false;
            for (_, words) in &mut request.lanes {
                words[0] = match request.service {
                    SERVICE_PRINTF => self.print(queue, *words, &mut is_held),
                    SERVICE_DEVMEM => self.allocate_or_free(*words),
                    other => self.complain(format!("asked for hostcall service {other}, which aqlrt lacks")),
                };
            }
            if is_held {
                self.held.push((queue.clone(), request));
                self.held_since.get_or_insert_with(Instant::now);
            } else {
                with_buffer(queue, |buffer| buffer.reply(&request));
            }
        }
    }

    /// Gives the descriptor for the message's next part or, at its end, printf's result.
    fn print(&mut self, queue: &Weak<HardwareQueue>, words: [u64; 8], is_held: &mut bool) -> u64 {
        let position = self.messages.iter().position(|(known, _)| known.ptr_eq(queue)).unwrap_or_else(|| {
            self.messages.push((queue.clone(), Messages::default()));
            self.messages.len() - 1
        });
        match self.messages[position].1.append(words) {
            Appended::Unfinished(descriptor) => descriptor,
            Appended::Empty => u64::MAX,
            Appended::Finished { text, is_error } => {
                *is_held |= self.assertions.print_or_hold(&self.console, is_error, &text);
                text.len() as u64
            }
        }
    }

    fn allocate_or_free(&mut self, words: [u64; 8]) -> u64 {
        match words {
            [0, bytes, ..] => self.grants.allocate(bytes),
            [address, ..] if self.grants.free(address) => 0,
            [address, ..] => {
                self.complain(format!("freed {address:#x}, which is not from malloc or was freed before"))
            }
        }
    }

    /// Gives the answer to a call that makes no sense.
    fn complain(&self, problem: String) -> u64 {
        self.console.print(true, format!("aqlrt: a kernel {problem}\n").as_bytes());
        0
    }
}
