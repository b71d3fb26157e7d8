//! Intercepting queues. The program writes to a stand-in, and ringing its doorbell takes each packet through the
//! tools' handlers to the hardware queue.

use std::cell::Cell;
use std::collections::VecDeque;
use std::rc::Rc;
use std::sync::Arc;

use aqlrt::hsa::{Condition, Grain, Packet, Queue, RawSignal, Scope};
use aqlrt::kfd_sys::aql::{HSA_PACKET_TYPE_VENDOR_SPECIFIC, PACKET_SIZE, RawPacket};
use aqlrt::kfd_sys::firmware::amd_queue_t;

use super::trace::Tracer;
use crate::agent::GpuAgent;
use crate::exports::CORE;
use crate::fault::QueueCallback;
use crate::ffi::{Address, Handle, In, Out, given, require};
use crate::queue::{AnyQueue, HardwareQueue, QueueRequest, SoftQueue};
use crate::runtime::Runtime;
use crate::signal::{OwnSignal, Trusted, checked, hsa_signal_store_screlease};
use crate::status::{Result, Status, complain_once};
use crate::sync::Mutex;

const AMD_AQL_FORMAT_INTERCEPT_MARKER: u8 = 0xFE;
/// The value of a doorbell that nobody has rung by a plain store, as a kernel does.
const SILENT: i64 = -1;

type Writer = extern "C" fn(In<RawPacket>, u64);
/// It gets packets, their count, the index of the program's packet, its own datum and where to pass packets on.
type Interceptor = extern "C" fn(In<RawPacket>, u64, u64, Address, Writer);
/// It gets the marker, the hardware queue and the index that the next packet will have there.
type MarkerHandler = extern "C" fn(&RawPacket, Address, u64);

pub struct StandIn {
    pub memory: SoftQueue,
    doorbell: OwnSignal,
    /// Completed by a barrier behind the packets that have filled the hardware queue.
    has_room: OwnSignal,
    /// The latest sees a packet first.
    interceptors: Mutex<Arc<[(Interceptor, Address)]>>,
    backlog: Mutex<Backlog>,
    tracer: Option<Arc<Tracer>>,
}

/// Packets that have been through the handlers, and are not in the hardware queue yet.
#[derive(Default)]
struct Backlog {
    packets: VecDeque<RawPacket>,
    awaits_room: bool,
}

/// A packet's way through the handlers. A writer has no parameter for it.
struct Passage {
    interceptors: Arc<[(Interceptor, Address)]>,
    remaining: Cell<usize>,
    index: u64,
    written: Cell<Vec<RawPacket>>,
}

thread_local! {
    static PASSAGE: Cell<Option<Rc<Passage>>> = const { Cell::new(None) };
    static IS_FORWARDING: Cell<bool> = const { Cell::new(false) };
}

extern "C" fn write(packets: In<RawPacket>, count: u64) {
    let Some(passage) = PASSAGE.take() else {
        return complain_once(
            "a tool has written packets after its handler returned, and they are lost".into(),
        );
    };
    PASSAGE.set(Some(passage.clone()));
    if let Some(next) = passage.remaining.get().checked_sub(1) {
        let (interceptor, data) = passage.interceptors[next];
        passage.remaining.set(next);
        interceptor(packets, count, passage.index, data, write);
        passage.remaining.set(next + 1);
    } else {
        let mut written = passage.written.take();
        written.extend(packets.array(count).unwrap_or_default());
        passage.written.set(written);
    }
}

impl StandIn {
    pub fn new(runtime: &Runtime, gpu: &GpuAgent, queue: &Queue) -> Result<Self> {
        let (doorbell, has_room) = (OwnSignal::new(runtime, SILENT)?, OwnSignal::new(runtime, 1)?);
        // SAFETY: the queue keeps the struct mapped, and has no packet yet for which it would change.
        let mut fields = unsafe { *(queue.descriptor() as *const amd_queue_t) };
        fields.hsa_queue.doorbell_signal = doorbell.0.handle();
        let heap = runtime.host_heap(&runtime.agents[0], Grain::Uncached, true)?;
        let memory = SoftQueue::new(runtime, fields, heap.allocate(u64::from(queue.size()) * PACKET_SIZE)?)?;
        let tracer = runtime
            .tools
            .tracing
            .as_ref()
            .map_or(Ok(None), |tracing| tracing.tracer(gpu, queue, fields.hsa_queue.id))?;
        Ok(Self {
            memory,
            doorbell,
            has_room,
            interceptors: Mutex::default(),
            backlog: Mutex::default(),
            tracer,
        })
    }

    pub(super) fn doorbell(&self) -> Handle {
        self.doorbell.0.handle()
    }

    /// Has the handlers' thread go on when a kernel rings, and when the hardware queue has room again.
    pub(super) fn listen(&self, runtime: &Runtime, entry: &Arc<AnyQueue>) -> Result {
        let on = |signal: RawSignal<'_>, condition, rearm: fn(&Self)| {
            let entry = Arc::downgrade(entry);
            let handler = move |_| {
                let Some(entry) = entry.upgrade() else { return false };
                let own = entry.hardware().ok();
                own.and_then(|own| own.stand_in.as_ref()).inspect(|stand_in| rearm(stand_in));
                own.inspect(|own| own.forward()).is_some()
            };
            runtime.with_handlers(|handlers| handlers.when(signal, condition, handler))
        };
        on(self.doorbell.0, Condition::NotEqual(SILENT), |stand_in| stand_in.doorbell.0.store(SILENT))?;
        on(self.has_room.0, Condition::Equal(0), |stand_in| {
            stand_in.has_room.0.store(1);
            stand_in.backlog.lock().awaits_room = false;
        })
    }

    /// What the handlers make of the program's next packet, if there is one.
    fn rewrite_next(&self) -> Option<Vec<RawPacket>> {
        let mut written = None;
        self.memory.take(|packet, index| {
            let interceptors = Arc::clone(&self.interceptors.lock());
            let (remaining, empty) = (Cell::new(interceptors.len()), Cell::default());
            PASSAGE.set(Some(Passage { interceptors, remaining, index, written: empty }.into()));
            // SAFETY: the slot holds a packet, which is the consumer's until it is freed.
            write(unsafe { In::from_address(packet as Address) }, 1);
            written = PASSAGE.take().map(|passage| passage.written.take());
        });
        written
    }

    /// Moves the backlog to the hardware queue, and says whether all of it fitted. One slot is kept for the
    /// barrier that tells of room.
    fn flush(&self, queue: &Queue, backlog: &mut Backlog) -> bool {
        while let Some(packet) = backlog.packets.front() {
            let (next, oldest) = (queue.write_index().unwrap_or(0), queue.read_index().unwrap_or(0));
            let [kind, _, format, ..] = packet[0].to_le_bytes();
            if (kind, format) == (HSA_PACKET_TYPE_VENDOR_SPECIFIC, AMD_AQL_FORMAT_INTERCEPT_MARKER) {
                // SAFETY: a marker has its function in this word.
                let handler: Option<MarkerHandler> = unsafe { std::mem::transmute(packet[1]) };
                handler.inspect(|handler| handler(packet, queue.descriptor(), next));
            } else if next - oldest + 1 < u64::from(queue.size()) || queue.status().is_err() {
                submit(queue, *packet);
            } else {
                if !std::mem::replace(&mut backlog.awaits_room, true) {
                    submit(queue, barrier(self.has_room.0.handle()));
                }
                return false;
            }
            backlog.packets.pop_front();
        }
        true
    }
}

/// Completes a signal once the packets before it have completed.
pub(super) fn barrier(completion: Handle) -> RawPacket {
    let barrier = Packet::barrier_and(&[]).expect("a barrier may name no signal");
    let mut words = barrier.fences(Scope::None, Scope::None).into_raw();
    words[7] = completion;
    words
}

fn submit(queue: &Queue, packet: RawPacket) {
    // SAFETY: the program or a tool wrote it for this queue, and HSA has them vouch for it.
    if unsafe { queue.submit(Packet::from_raw(packet), None) }.is_err() {
        _ = checked(packet[7]).map(RawSignal::abandon);
    }
}

impl HardwareQueue {
    /// Passes on what the program has written to the stand-in, as far as the hardware queue has room.
    pub fn forward(&self) {
        let Some(stand_in) = &self.stand_in else { return };
        if IS_FORWARDING.replace(true) {
            // A handler has rung a doorbell, and may hold its lock. The handlers' thread takes over.
            return stand_in.doorbell.0.store(0);
        }
        let mut backlog = stand_in.backlog.lock();
        while stand_in.flush(&self.queue, &mut backlog)
            && let Some(packets) = stand_in.rewrite_next()
        {
            match &stand_in.tracer {
                Some(tracer) => backlog
                    .packets
                    .extend(packets.into_iter().flat_map(|packet| tracer.rewrite(packet)).flatten()),
                None => backlog.packets.extend(packets),
            }
        }
        IS_FORWARDING.set(false);
    }
}

/// Makes stores look for the doorbells of stand-ins, which a program without tools need not pay for.
pub(super) fn watch_doorbells() {
    extern "C" fn store(signal: Trusted, value: i64) {
        match Runtime::current().and_then(|runtime| runtime.tools.intercepted.get(signal.handle())) {
            Ok(entry) => entry.hardware().iter().for_each(|own| own.forward()),
            Err(_) => hsa_signal_store_screlease(signal, value),
        }
    }
    for entry in [&CORE.hsa_signal_store_relaxed, &CORE.hsa_signal_store_screlease] {
        // SAFETY: it has the type of both.
        unsafe { entry.set(store as _) };
    }
}

api!(
    fn hsa_amd_queue_intercept_create(
        runtime: &Runtime,
        agent: Handle,
        size: u32,
        queue_type: u32,
        callback: QueueCallback,
        data: Address,
        private_size: u32,
        _group_size: u32,
        result: Out<Address>,
    ) -> Result {
        result.check()?;
        let request = QueueRequest { agent, size, queue_type, callback, data, private_size };
        result.set(request.create(runtime, true)?.hardware()?.handle())
    }

    fn hsa_amd_runtime_queue_create_register(_: &Runtime) -> Result {
        Err(Status::ERROR.because("the library's own queues have no handles"))
    }

    fn hsa_amd_queue_intercept_register(
        runtime: &Runtime,
        queue: Address,
        interceptor: Option<Interceptor>,
        data: Address,
    ) -> Result {
        let (interceptor, entry) = (given(interceptor)?, require(queue != 0).and(runtime.queues.get(queue))?);
        let stand_in = entry.hardware()?.stand_in.as_ref().ok_or(Status::INVALID_QUEUE)?;
        let mut interceptors = stand_in.interceptors.lock();
        *interceptors = interceptors.iter().copied().chain([(interceptor, data)]).collect();
        Ok(())
    }
);
