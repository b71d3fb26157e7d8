//! What happens when a queue or a GPU stops: the program's handlers run, or it is aborted with the diagnosis.
//!
//! Waits for the lost work end only once a handler has returned, so that no thread runs on ahead of an abort.

use std::sync::Weak;
use std::time::Duration;

use aqlrt::kfd_sys::ioctl::*;
use aqlrt::{Fault, FaultKind};

use crate::event::Event;
use crate::ffi::{Address, Handle};
use crate::queue::AnyQueue;
use crate::runtime::Runtime;
use crate::status::{Status, complain, log};

pub type QueueCallback = Option<extern "C" fn(Status, Address, Address)>;

fn abort(diagnosis: &impl std::fmt::Display) -> ! {
    complain(diagnosis);
    std::process::abort()
}

/// A handler gets only a status. So a finding or a position, which it could not report, is always printed.
fn show(fault: &Fault) {
    if fault.position.is_some() || matches!(fault.kind, FaultKind::Finding(_)) {
        complain(fault)
    } else {
        log(fault)
    }
}

/// Whether ROCr tells the system's handlers of it, and not the queue's. On old drivers even a trap costs the GPU.
fn is_system_event(fault: &Fault) -> bool {
    fault.device_lost && fault.kind != FaultKind::Trap
}

pub fn on_loss(agent: Handle, fault: &Fault) {
    if is_system_event(fault) {
        let Some(handlers) = Runtime::pinned(Runtime::current_event_handlers) else { return };
        if !handlers.is_empty() {
            show(fault);
        }
        if !Event::loss(agent, &fault.kind).announce(&handlers) {
            abort(fault);
        }
        abandon_packets(agent);
        abandon_copies();
    }
}

fn abandon_packets(agent: Handle) {
    for (_, entry) in Runtime::pinned(|runtime| runtime.queues.all()).unwrap_or_default() {
        entry.hardware().iter().filter(|own| own.agent == agent).for_each(|own| own.abandon_lost());
    }
}

/// Ends the waits for the copies that wait for lost work, however indirectly. It returns once the copies before
/// those have finished.
pub fn abandon_copies() {
    let finds_any = |runtime: &Runtime| {
        let queues = runtime.gpus().flat_map(|gpu| &gpu.copy_queues).filter_map(|queue| queue.peek());
        queues.filter(|queue| matches!(queue.abandon_lost(), Ok(true))).count() > 0
    };
    while Runtime::pinned(finds_any) == Some(true) {
        std::thread::sleep(Duration::from_millis(1));
    }
}

pub fn on_queue_fault(queue: &Weak<AnyQueue>, fault: &Fault, callback: QueueCallback, data: Address) {
    let Some(entry) = queue.upgrade().filter(|_| !is_system_event(fault)) else { return };
    let (Ok(own), Some(callback)) = (entry.hardware(), callback) else { abort(fault) };
    show(fault);
    callback(queue_status(&fault.kind), own.handle(), data);
    own.abandon_lost();
    if fault.device_lost {
        abandon_packets(own.agent);
    }
    drop(entry);
    abandon_copies();
}

/// The statuses of ROCr's `AqlQueue::ExceptionHandler`.
fn queue_status(kind: &FaultKind) -> Status {
    match kind.exception_code() {
        Some(EC_QUEUE_WAVE_ILLEGAL_INSTRUCTION) => Status::ILLEGAL_INSTRUCTION,
        Some(EC_QUEUE_WAVE_APERTURE_VIOLATION) => Status::APERTURE_VIOLATION,
        Some(EC_QUEUE_PACKET_DISPATCH_DIM_INVALID) => Status::INCOMPATIBLE_ARGUMENTS,
        Some(EC_QUEUE_PACKET_DISPATCH_GROUP_SEGMENT_SIZE_INVALID) => Status::INVALID_ALLOCATION,
        Some(EC_QUEUE_PACKET_DISPATCH_CODE_INVALID) => Status::INVALID_CODE_OBJECT,
        Some(EC_QUEUE_PACKET_UNSUPPORTED | EC_QUEUE_PACKET_VENDOR_UNSUPPORTED) => {
            Status::INVALID_PACKET_FORMAT
        }
        Some(EC_QUEUE_PACKET_DISPATCH_WORK_GROUP_SIZE_INVALID) => Status::INVALID_ARGUMENT,
        Some(EC_QUEUE_PACKET_DISPATCH_REGISTER_INVALID) => Status::INVALID_ISA,
        Some(_) => Status::EXCEPTION,
        None if matches!(kind, FaultKind::NoScratch(_)) => Status::OUT_OF_RESOURCES,
        None => Status::ERROR,
    }
}

/// For a call that ran into a fault. If nobody handles that, the call does not return.
pub fn status_of_call(fault: &Fault) -> Status {
    if is_system_event(fault)
        && Runtime::current().is_ok_and(|runtime| runtime.event_handlers.lock().is_empty())
    {
        abort(fault);
    }
    if fault.device_lost { Status::FATAL } else { Status::INVALID_QUEUE }
}

/// For a program that frees what a queue is using. It goes on only if a handler deals with that.
pub fn on_freeing_queue_memory(runtime: &Runtime, address: Address) -> Status {
    let message =
        format!("the memory at {address:#x} cannot be freed, since a queue is using it; destroy the queue");
    // Queues are in the host's memory.
    if !Event::memory_in_use(runtime.agents[0].handle, address).announce(&runtime.current_event_handlers()) {
        abort(&message);
    }
    Status::ERROR.because(message)
}
