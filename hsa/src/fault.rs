//! What happens when a queue or a GPU stops: the program's handlers run, or it is aborted with the diagnosis.
//!
//! Waits for the lost work end only once a handler has returned, so that no thread runs on ahead of an abort.

use std::sync::Weak;
use std::time::Duration;

use aqlrt::kfd_sys::ioctl::*;
use aqlrt::{Fault, FaultKind};

use crate::ffi::{Address, Handle, given};
use crate::queue::AnyQueue;
use crate::runtime::Runtime;
use crate::status::{Result, Status, complain};

const HSA_AMD_GPU_MEMORY_FAULT_EVENT: u32 = 0;
const HSA_AMD_GPU_HW_EXCEPTION_EVENT: u32 = 1;
const HSA_AMD_MEMORY_FAULT_PAGE_NOT_PRESENT: u32 = 1;
const HSA_AMD_MEMORY_FAULT_READ_ONLY: u32 = 2;
const HSA_AMD_HW_EXCEPTION_RESET_TYPE_OTHER: u32 = 1;
const HSA_AMD_HW_EXCEPTION_CAUSE_GPU_HANG: u32 = 1;
const HSA_AMD_HW_EXCEPTION_CAUSE_ECC: u32 = 2;

c_struct! {
    hsa_amd_gpu_memory_fault_info_t: 24 {
        0 agent: u64,
        8 virtual_address: u64,
        16 fault_reason_mask: u32,
    }

    hsa_amd_event_t: 32 {
        0 event_type: u32,
        8 memory_fault: hsa_amd_gpu_memory_fault_info_t,
    }
}

type EventCallback = extern "C" fn(&hsa_amd_event_t, Address) -> Status;
pub type EventHandler = (EventCallback, Address);
pub type QueueCallback = Option<extern "C" fn(Status, Address, Address)>;

fn abort(fault: &Fault) -> ! {
    complain(fault);
    std::process::abort()
}

/// Whether ROCr tells the system's handlers of it, and not the queue's. On old drivers even a trap costs the GPU.
fn is_system_event(fault: &Fault) -> bool {
    fault.device_lost && fault.kind != FaultKind::Trap
}

fn event(agent: Handle, kind: &FaultKind) -> hsa_amd_event_t {
    let (event_type, virtual_address, fault_reason_mask) = match *kind {
        FaultKind::PageFault { page, is_write } => {
            // The driver calls every store that faults read-only, and ROCr passes that on.
            let reason = HSA_AMD_MEMORY_FAULT_PAGE_NOT_PRESENT
                | if is_write { HSA_AMD_MEMORY_FAULT_READ_ONLY } else { 0 };
            (HSA_AMD_GPU_MEMORY_FAULT_EVENT, page, reason)
        }
        // In the union, the reset's type and cause lie where the address does.
        _ => {
            let is_ecc = *kind == FaultKind::Reset { memory_error: true };
            let cause =
                if is_ecc { HSA_AMD_HW_EXCEPTION_CAUSE_ECC } else { HSA_AMD_HW_EXCEPTION_CAUSE_GPU_HANG };
            (
                HSA_AMD_GPU_HW_EXCEPTION_EVENT,
                u64::from(cause) << 32 | u64::from(HSA_AMD_HW_EXCEPTION_RESET_TYPE_OTHER),
                0,
            )
        }
    };
    hsa_amd_event_t {
        event_type,
        memory_fault: hsa_amd_gpu_memory_fault_info_t { agent, virtual_address, fault_reason_mask },
    }
}

pub fn on_loss(agent: Handle, fault: &Fault) {
    if is_system_event(fault) {
        let Some(handlers) = Runtime::pinned(|runtime| runtime.event_handlers.lock().clone()) else { return };
        let event = event(agent, &fault.kind);
        if handlers.iter().filter(|(handler, data)| handler(&event, *data) == Status::SUCCESS).count() == 0 {
            abort(fault);
        }
        abandon_packets(agent);
        abandon_copies();
    }
}

fn abandon_packets(agent: Handle) {
    for (_, entry) in Runtime::pinned(|runtime| runtime.queues.all()).unwrap_or_default() {
        entry.hardware().iter().filter(|own| own.agent == agent).for_each(|own| _ = own.queue.abandon_lost());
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
    callback(queue_status(&fault.kind).because(fault), own.queue.descriptor(), data);
    _ = own.queue.abandon_lost();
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

api!(
    fn hsa_amd_register_system_event_handler(
        runtime: &Runtime,
        handler: Option<EventCallback>,
        data: Address,
    ) -> Result {
        given(handler).map(|handler| runtime.event_handlers.lock().push((handler, data)))
    }
);
