//! What the monitor thread does when a queue stalls, or a queue or a GPU stops.

use std::sync::Arc;

use kfd_sys::PAGE_SIZE;
use kfd_sys::ioctl::{KFD_HW_EXCEPTION_ECC, kfd_hsa_memory_exception_data};

use super::gpu::Core;
use super::queue::HardwareQueue;
use crate::base::{Error, Fault, FaultKind};
use crate::driver::{Purpose, Tripwire, Vm};
use crate::wait::{Listener, Loss};

const KERNELS_TO_NAME: usize = 4;
/// A wave that faults on a page may also trap, and its report can overtake the driver's, which has the address.
const PAGE_FAULT_PATIENCE_MS: u32 = 200;

impl Listener for Core {
    /// Gives scratch to the queues that ask, and stops those that failed.
    fn attend(&self) -> bool {
        for queue in self.queues.running(HardwareQueue::needs_service) {
            let Err(kind) = queue.serve() else { continue };
            if kind == FaultKind::BadAddress && self.monitor.page_fault_follows(PAGE_FAULT_PATIENCE_MS) {
                return false;
            }
            let suspended =
                queue.suspend(self.describe(&queue.vm, kind, None, std::slice::from_ref(&queue), false));
            // More waves may have trapped meanwhile, and a later queue gets the same doorbell.
            queue.take_trap_address();
            match suspended {
                Ok(()) => queue.on_fault.report(queue.health.check(), &self.monitor.worker),
                Err(refusal) => self.lose_gpus(Some(queue.vm.gpu_id), &FaultKind::Driver(refusal), None),
            }
        }
        self.scheduler.attend()
    }

    fn lose(&self, loss: Loss) {
        match loss {
            Loss::PageFault(fault) => {
                let (kind, location) = self.interpret(&fault);
                self.lose_gpus(Some(fault.gpu_id), &kind, location);
            }
            Loss::Reset(exception) => {
                let kind = FaultKind::Reset { memory_error: exception.reset_cause == KFD_HW_EXCEPTION_ECC };
                self.lose_gpus(Some(exception.gpu_id), &kind, None);
            }
            Loss::Driver(error) => self.lose_gpus(None, &FaultKind::Driver(error), None),
        }
    }
}

impl Core {
    fn interpret(&self, fault: &kfd_hsa_memory_exception_data) -> (FaultKind, Option<String>) {
        let page = fault.va - fault.va % PAGE_SIZE;
        // The driver names the permission that was lacking. Every page that the runtime maps can be written.
        let page_fault = FaultKind::PageFault { page, is_write: fault.failure.ReadOnly != 0 };
        match self.driver.table.purpose_at(page) {
            Some(Purpose::Tripwire(Tripwire::Trap)) => (FaultKind::Trap, None),
            Some(Purpose::Tripwire(Tripwire::Service(name))) => {
                (page_fault, Some(format!("in a use of {name}, which aqlrt lacks")))
            }
            _ => (page_fault, Some(self.driver.table.locate(page))),
        }
    }

    /// Ends the use of one GPU, or of all.
    fn lose_gpus(&self, gpu_id: Option<u32>, kind: &FaultKind, location: Option<String>) {
        let gpus = self.gpus.lock().clone();
        for (vm, on_loss) in gpus.iter().filter(|(vm, _)| gpu_id.is_none_or(|id| id == vm.gpu_id)) {
            let own_queues = || self.queues.running(|queue| Arc::ptr_eq(&queue.vm, vm));
            let error = vm
                .lost
                .get_or_init(|| self.describe(vm, kind.clone(), location.clone(), &own_queues(), true));
            for queue in own_queues() {
                queue.fail(error.clone());
                queue.on_fault.report(queue.health.check(), &self.monitor.worker);
            }
            on_loss.report(vm.check(), &self.monitor.worker);
        }
        self.scheduler.fail_lost_gpus();
    }

    fn describe(
        &self,
        vm: &Vm,
        kind: FaultKind,
        location: Option<String>,
        queues: &[Arc<HardwareQueue>],
        device_lost: bool,
    ) -> Error {
        // A tool can tell where waves are only until their queue is suspended.
        let queue_id = queues.first().filter(|_| !device_lost).map(|queue| queue.id());
        let (kind, position) = match self.driver.port().describe(vm.gpu_id, queue_id) {
            Some(answer) if answer.is_finding => (FaultKind::Finding(answer.text().into()), None),
            answer => (kind, answer.map(|answer| answer.text().into())),
        };
        let (mut objects, mut launches) = (Vec::new(), Vec::new());
        for queue in queues {
            let (first, launch) =
                self.scheduler.lock().position_of(queue).unwrap_or((queue.read_pointer(), None));
            launches.extend(queue.packets_from(first).next().map(|_| launch));
            for object in queue.packets_from(first).map(|packet| packet.kernel_object) {
                if !objects.contains(&object) {
                    objects.push(object);
                }
            }
        }
        let position = position.or_else(|| {
            let low_half =
                queues.first().filter(|_| kind == FaultKind::Trap && !device_lost)?.take_trap_address()?;
            objects
                .iter()
                .find_map(|&object| self.driver.code_list.locate(object, low_half))
                .map(|found| format!("at {found}"))
        });
        let kernels = objects.iter().filter_map(|&object| self.driver.table.kernel_name(object));
        // With several queues at work, nothing tells which of them caused the loss of their GPU.
        let launch = if let [only] = launches[..] { only } else { None };
        let kernels = kernels.take(KERNELS_TO_NAME).collect();
        let (gpu, has_guard_pages) = (vm.index, self.driver.has_guard_pages);
        let fault = Fault { kind, gpu, device_lost, kernels, launch, location, position, has_guard_pages };
        tracing::error!(%fault);
        Error::Fault(Arc::new(fault))
    }
}
