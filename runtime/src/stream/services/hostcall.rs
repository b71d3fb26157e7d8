//! HIP's hostcall, over which running kernels print and ask for memory: the thread that answers them.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use super::Console;
use super::heap::Grants;
use super::messages::Messages;
use super::packets::{Packets, Request};
use crate::base::Result;
use crate::driver::Effort;
use crate::hsa::signal::SignalSlot;
use crate::stream::DeviceContext;
use crate::wait::{Monitor, spawn};

const SERVICE_PRINTF: u32 = 2;
const SERVICE_DEVMEM: u32 = 3;
/// A wave traps as soon as its failed assertion has been answered. So the answer is held back while other waves
/// report theirs: until none has called for a while, or for a longest time in all.
const QUIET: Duration = Duration::from_millis(20);
const LONGEST_HOLD: Duration = Duration::from_millis(500);

/// One GPU's buffer. The thread that serves it is not waited for in the end, since the user's sink may hold it up.
pub(crate) struct Hostcall {
    buffer: Arc<Exchange>,
    monitor: Arc<Monitor>,
}

struct Exchange {
    packets: Packets,
    _doorbell: SignalSlot,
    stop: AtomicBool,
}

impl Hostcall {
    /// The address of the GPU's buffer, which is made on first use.
    pub(super) fn address(context: &DeviceContext) -> Result<u64> {
        let mut hostcall = context.services.hostcall.lock();
        let hostcall = match &mut *hostcall {
            Some(hostcall) => hostcall,
            none => none.insert(Self::start(context)?),
        };
        Ok(hostcall.buffer.packets.address())
    }

    fn start(context: &DeviceContext) -> Result<Self> {
        let doorbell = context.core.signals.take(&context.vm, 1, Effort::Queues)?;
        let packets = Packets::new(&context.vm, doorbell.address())?;
        let buffer = Arc::new(Exchange { packets, _doorbell: doorbell, stop: false.into() });
        let (served, monitor, console) =
            (Arc::clone(&buffer), Arc::clone(&context.core.monitor), Arc::clone(&context.services.console));
        let grants = Grants::new(context);
        spawn("aqlrt-hostcall", move || served.serve(&monitor, &console, grants))?;
        let exchange = Arc::downgrade(&buffer);
        context
            .station
            .recover_with(move || exchange.upgrade().iter().for_each(|each| each.packets.free_all()));
        Ok(Self { buffer, monitor: Arc::clone(&context.core.monitor) })
    }
}

impl Drop for Hostcall {
    fn drop(&mut self) {
        self.buffer.stop.store(true, Ordering::Release);
        self.monitor.sleepers.sweep();
    }
}

impl Exchange {
    fn serve(self: &Arc<Self>, monitor: &Monitor, console: &Console, mut grants: Grants) {
        let (mut messages, mut held, mut held_since) = (Messages::default(), Vec::new(), None);
        loop {
            let is_stopping = self.stop.load(Ordering::Acquire);
            let is_quiet = is_stopping || !self.packets.has_requests();
            if is_quiet || held_since.is_some_and(|since: Instant| since.elapsed() > LONGEST_HOLD) {
                messages.assertions.flush(console);
                held.drain(..).for_each(|request| self.packets.reply(&request));
                held_since = None;
            }
            if is_stopping {
                return;
            }
            for mut request in self.packets.take_requests() {
                messages.enter_round(request.round);
                answer(&mut request, &mut messages, &mut grants, console);
                if std::mem::take(&mut messages.has_held) {
                    held.push(request);
                    held_since.get_or_insert_with(Instant::now);
                } else {
                    self.packets.reply(&request);
                }
            }
            let this = Arc::clone(self);
            let has_news = move || this.stop.load(Ordering::Acquire) || this.packets.has_requests();
            match held.is_empty() {
                true => monitor.block(has_news),
                false => monitor.park(Instant::now(), Some(QUIET), Duration::MAX, has_news),
            }
        }
    }
}

/// Puts each lane's answer in place of its first word.
fn answer(
    Request { service, lanes, .. }: &mut Request,
    messages: &mut Messages,
    grants: &mut Grants,
    console: &Console,
) {
    let complain = |problem: String| {
        console.print(true, format!("aqlrt: a kernel {problem}\n").as_bytes());
        0
    };
    for (_, words) in lanes {
        words[0] = match (*service, *words) {
            (SERVICE_PRINTF, words) => messages.append(words, console),
            (SERVICE_DEVMEM, [0, bytes, ..]) => grants.allocate(bytes),
            (SERVICE_DEVMEM, [address, ..]) => match grants.free(address) {
                true => 0,
                false => {
                    complain(format!("freed {address:#x}, which is not from malloc or was freed before"))
                }
            },
            _ => complain(format!("asked for hostcall service {service}, which aqlrt lacks")),
        };
    }
}
