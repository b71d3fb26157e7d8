//! What the monitor thread does when a queue or a GPU stops.

use std::sync::Arc;

use kfd_sys::PAGE_SIZE;
use kfd_sys::ioctl::{
    KFD_HW_EXCEPTION_ECC, kfd_event_data, kfd_hsa_hw_exception_data, kfd_hsa_memory_exception_data,
};

use super::Monitor;
use crate::driver::{Tripwire, Vm};
use crate::queue::DriverQueue;
use crate::sync::lock;
use crate::{Error, Fault, FaultKind};

const KERNELS_TO_NAME: usize = 4;

impl Monitor {
    /// Gives scratch to the queues that ask, and stops those that failed or wait for one that did.
    pub(super) fn serve_queues(&self) {
        let queues = lock(&self.queues);
        for queue in queues.iter().filter(|queue| queue.is_running()) {
            if let Err(kind) = queue.serve() {
                if kind == FaultKind::BadAddress && self.page_fault_follows() {
                    return;
                }
                let error = self.describe(&queue.vm, kind, None, std::slice::from_ref(queue), false);
                self.stop(&queues, queue, error);
            }
        }
        let doomed = || {
            let mut running = queues.iter().filter(|queue| queue.is_running());
            running.find_map(|queue| Some((queue, queue.client.failed_dependency()?)))
        };
        while let Some((queue, error)) = doomed() {
            self.stop(&queues, queue, error);
        }
    }

    /// A wave that faults on a page may also trap, and its report can overtake the driver's, which has the address.
    fn page_fault_follows(&self) -> bool {
        const PATIENCE_MS: u32 = 200;
        let event = kfd_event_data { event_id: self.events.page_fault.id(), ..Default::default() };
        self.driver.kfd.wait_any(&mut [event], PATIENCE_MS).unwrap_or(false)
    }

    /// Waiters learn of the failure only once the queue runs nothing, since they then free its memory.
    fn stop(&self, queues: &[Arc<DriverQueue>], queue: &DriverQueue, error: Error) {
        match queue.suspend() {
            Ok(()) => queue.client.fail(error),
            Err(refusal) => self.lose(queues, &queue.vm, FaultKind::Driver(refusal), None),
        }
    }

    pub(super) fn on_page_fault(&self, fault: &kfd_hsa_memory_exception_data) {
        let page = fault.va - fault.va % PAGE_SIZE;
        let page_fault = FaultKind::PageFault { page, read_only: fault.failure.ReadOnly != 0 };
        let registry = lock(&self.driver.registry);
        let (kind, location) = match registry.tripped(page) {
            Some(Tripwire::Trap) => (FaultKind::Trap, None),
            Some(Tripwire::Service(name)) => {
                (page_fault, Some(format!("in a use of {name}, which aqlrt lacks")))
            }
            None => (page_fault, Some(registry.locate(page))),
        };
        drop(registry);
        self.lose_by_id(fault.gpu_id, kind, location);
    }

    pub(super) fn on_reset(&self, exception: &kfd_hsa_hw_exception_data) {
        let kind = FaultKind::Reset { memory_error: exception.reset_cause == KFD_HW_EXCEPTION_ECC };
        self.lose_by_id(exception.gpu_id, kind, None);
    }

    pub(super) fn lose_all(&self, kind: &FaultKind) {
        for vm in lock(&self.gpus).iter() {
            self.lose(&lock(&self.queues), vm, kind.clone(), None);
        }
    }

    fn lose_by_id(&self, gpu_id: u32, kind: FaultKind, location: Option<String>) {
        if let Some(vm) = lock(&self.gpus).iter().find(|vm| vm.gpu_id == gpu_id) {
            self.lose(&lock(&self.queues), vm, kind, location);
        }
    }

    fn lose(&self, queues: &[Arc<DriverQueue>], vm: &Arc<Vm>, kind: FaultKind, location: Option<String>) {
        let own: Vec<_> = queues.iter().filter(|queue| Arc::ptr_eq(&queue.vm, vm)).cloned().collect();
        let error = vm.lost.get_or_init(|| self.describe(vm, kind, location, &own, true));
        own.iter().for_each(|queue| queue.client.fail(error.clone()));
        vm.on_loss.report(error);
    }

    fn describe(
        &self,
        vm: &Vm,
        kind: FaultKind,
        location: Option<String>,
        queues: &[Arc<DriverQueue>],
        device_lost: bool,
    ) -> Error {
        let mut objects = Vec::new();
        for object in queues.iter().flat_map(|queue| queue.kernels_in_flight()) {
            if !objects.contains(&object) {
                objects.push(object);
            }
        }
        let registry = lock(&self.driver.registry);
        let kernels = objects.iter().filter_map(|&object| registry.kernel_name(object)).take(KERNELS_TO_NAME);
        let fault = Fault { kind, gpu: vm.index, device_lost, kernels: kernels.collect(), location };
        drop(registry);
        tracing::error!(%fault);
        Error::Fault(Arc::new(fault))
    }
}
