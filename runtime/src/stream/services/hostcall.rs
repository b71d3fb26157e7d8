//! HIP's hostcall, over which running kernels print and ask for memory. The layouts are those of ROCclr's `HostcallBuffer` and
//! `MessageHandler`, which the device library shares.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, Ordering};
use std::time::{Duration, Instant};

use super::Console;
use super::assertions::Assertions;
use super::format::{Source, Words, format, until_nul};
use super::heap::Grants;
use crate::base::Result;
use crate::driver::{Allocation, Effort, Kind};
use crate::hsa::signal::SignalSlot;
use crate::stream::DeviceContext;
use crate::wait::{Monitor, spawn};

// The buffer starts with six words: the headers' and payloads' addresses, the doorbell signal, the stacks of
// free and ready packets, and the mask that takes a packet's index from a tagged pointer.
const READY_STACK: u64 = 32;
const HEADERS: u64 = 64;
/// The next packet, the lanes that call, then the service and the ready flag with 32 bits each.
const HEADER_SIZE: u64 = 24;
/// Eight words for each of 64 lanes.
const PAYLOAD_SIZE: u64 = 4096;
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
    memory: Allocation,
    packets: u64,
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
        Ok(hostcall.buffer.memory.address())
    }

    fn start(context: &DeviceContext) -> Result<Self> {
        // A wave takes a packet without checking that there is one, so each that the GPU can hold needs its own.
        let gpu = &context.vm.gpu;
        let packets = u64::from(gpu.compute_units * gpu.simds_per_cu * gpu.waves_per_simd);
        let payloads = HEADERS + packets * HEADER_SIZE;
        let size = payloads + packets * PAYLOAD_SIZE;
        let memory = Allocation::internal(&context.vm, Kind::Host, size, "the hostcall buffer")?;
        let doorbell = context.core.signals.take(&context.vm, 1, Effort::Queues)?;

        // 0 ends a stack, so the pointer to packet 0 carries a tag.
        let (base, tag) = (memory.address(), packets.next_power_of_two());
        for index in 1..packets {
            let next = if index == 1 { tag } else { index - 1 };
            memory.atomic::<AtomicU64>(HEADERS + index * HEADER_SIZE).store(next, Ordering::Relaxed);
        }
        let words = [base + HEADERS, base + payloads, doorbell.address(), packets - 1, 0, tag - 1];
        memory
            .atomics::<AtomicU64>(0, 6)
            .iter()
            .zip(words)
            .for_each(|(to, word)| to.store(word, Ordering::Relaxed));

        let buffer = Arc::new(Exchange { memory, packets, _doorbell: doorbell, stop: false.into() });
        let (served, monitor, console) =
            (Arc::clone(&buffer), Arc::clone(&context.core.monitor), Arc::clone(&context.services.console));
        let grants = Grants::new(context);
        spawn("aqlrt-hostcall", move || served.serve(&monitor, &console, grants))?;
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
    fn ready_stack(&self) -> &AtomicU64 {
        self.memory.atomic(READY_STACK)
    }

    fn serve(self: &Arc<Self>, monitor: &Monitor, console: &Console, mut grants: Grants) {
        let (mut messages, mut held, mut held_since) = (Messages::default(), Vec::new(), None);
        loop {
            let is_stopping = self.stop.load(Ordering::Acquire);
            let mut pointer = if is_stopping { 0 } else { self.ready_stack().swap(0, Ordering::AcqRel) };
            if pointer == 0 || held_since.is_some_and(|since: Instant| since.elapsed() > LONGEST_HOLD) {
                messages.assertions.flush(console);
                held.drain(..).for_each(|index| self.resume(index));
                held_since = None;
            }
            if is_stopping {
                return;
            }
            // A kernel can write anything here, so the walk is bounded.
            for _ in 0..self.packets {
                let index = pointer % self.packets.next_power_of_two();
                if pointer == 0 || index >= self.packets {
                    break;
                }
                pointer = self.answer(index, &mut messages, &mut grants, console);
                if std::mem::take(&mut messages.has_held) {
                    held.push(index);
                    held_since.get_or_insert_with(Instant::now);
                } else {
                    self.resume(index);
                }
            }
            let this = Arc::clone(self);
            let has_news =
                move || this.stop.load(Ordering::Acquire) || this.ready_stack().load(Ordering::Acquire) != 0;
            match held.is_empty() {
                true => monitor.block(has_news),
                false => monitor.park(Instant::now(), Some(QUIET), Duration::MAX, has_news),
            }
        }
    }

    /// Answers each lane of a packet, and returns the next packet's pointer.
    fn answer(&self, index: u64, messages: &mut Messages, grants: &mut Grants, console: &Console) -> u64 {
        let header = HEADERS + index * HEADER_SIZE;
        let [next, lanes] =
            [0, 8].map(|offset| self.memory.atomic::<AtomicU64>(header + offset).load(Ordering::Relaxed));
        let service = self.memory.atomic::<AtomicU32>(header + 16).load(Ordering::Relaxed);
        let payload = HEADERS + self.packets * HEADER_SIZE + index * PAYLOAD_SIZE;
        for lane in (0..64).filter(|lane| lanes >> lane & 1 != 0) {
            let slot = self.memory.atomics::<AtomicU64>(payload + 64 * lane, 8);
            let complain = |problem: String| {
                console.print(true, format!("aqlrt: a kernel {problem}\n").as_bytes());
                0
            };
            let words: [u64; 8] = std::array::from_fn(|word| slot[word].load(Ordering::Relaxed));
            let reply = match (service, words) {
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
            slot[0].store(reply, Ordering::Relaxed);
        }
        next
    }

    /// Lets the wave of a packet that has been answered go on.
    fn resume(&self, index: u64) {
        self.memory.atomic::<AtomicU32>(HEADERS + index * HEADER_SIZE + 20).store(0, Ordering::Release);
    }
}

/// The printf calls that have begun and not ended. Each arrives seven words at a time.
#[derive(Default)]
struct Messages {
    open: HashMap<u64, Vec<u64>>,
    last_id: u64,
    assertions: Assertions,
    /// Whether one of those came in the packet that was last answered.
    has_held: bool,
}

impl Messages {
    /// Returns the descriptor for the next part or, at the end, printf's result.
    fn append(&mut self, [mut descriptor, words @ ..]: [u64; 8], console: &Console) -> u64 {
        const BEGIN: u64 = 1;
        const END: u64 = 2;
        if descriptor & BEGIN != 0 {
            self.last_id += 1;
            descriptor = self.last_id << 8 | descriptor & 0xFF & !BEGIN;
        }
        let (id, length) = (descriptor >> 8, descriptor as usize >> 5 & 7);
        self.open.entry(id).or_default().extend(&words[..length]);
        if descriptor & END == 0 {
            return descriptor;
        }
        let message = self.open.remove(&id).unwrap_or_default();
        let Some((control, rest)) = message.split_first() else { return u64::MAX };
        let mut arguments = Words(bytemuck::cast_slice(rest));
        let text = format(until_nul(arguments.next(true).unwrap_or_default()), &mut arguments);
        self.has_held |= self.assertions.print_or_hold(console, control & 1 != 0, &text);
        text.len() as u64
    }
}
