//! The four driver events that a process needs.

use std::sync::Arc;

use kfd_sys::firmware::{AMD_SIGNAL_KIND_USER, amd_signal_t};
use kfd_sys::ioctl::*;
use kfd_sys::{CallError, Errno, Kfd};

use super::{Allocation, Kind, Purpose, Vm, insist, other_runtime_if};
use crate::base::Result;
use crate::base::sync::{AtomicU32, Ordering};

/// What a signal needs in order to interrupt the host.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Event {
    pub id: u32,
    pub mailbox: u64,
}

impl Event {
    /// A signal whose changes by a GPU fire this event.
    pub fn signal(self) -> amd_signal_t {
        let (kind, event_mailbox_ptr, event_id) = (AMD_SIGNAL_KIND_USER, self.mailbox, self.id);
        amd_signal_t { kind, event_mailbox_ptr, event_id, ..Default::default() }
    }
}

pub(crate) struct Events {
    /// Fired by the signals that users and kernels change.
    pub signal: Event,
    /// Fired when a queue stalls, fails or reaches a point that a timeline waits for, and to alert the monitor.
    pub service: Event,
    pub page_fault: LastingEvent,
    pub reset: LastingEvent,
}

/// An event that stays set once it has fired. One that reset itself would be lost if it fired while the monitor
/// was returning from a wait that another had ended.
pub(crate) struct LastingEvent {
    event_type: u32,
    id: AtomicU32,
}

impl LastingEvent {
    pub fn id(&self) -> u32 {
        self.id.load(Ordering::Relaxed)
    }

    /// Puts a new event in its place, since `kfd_reset_event` takes only signal events.
    pub fn rearm(&self, kfd: &Kfd) -> Result<(), CallError> {
        let fired = self.id();
        insist(|| {
            kfd.create_event(self.event_type, 0).map(|event| self.id.store(event.event_id, Ordering::Relaxed))
        })?;
        insist(|| kfd.destroy_event(fired))
    }
}

impl Events {
    pub fn create(vm: &Arc<Vm>) -> Result<Self> {
        let kfd = &vm.driver.kfd;
        // The driver takes one event page from a process, so a second attempt must find the first's.
        let kept = *vm.driver.event_page.lock();
        let (page, page_fault) = match kept {
            Some(kept) => kept,
            None => {
                let size = u64::from(KFD_SIGNAL_EVENT_LIMIT) * 8;
                let page = Allocation::new(vm, Kind::EventPage, size, Purpose::Internal("the event page"))?;
                let event = kfd.create_event(KFD_IOC_EVENT_MEMORY, page.handle());
                let event = event.map_err(other_runtime_if(&[Errno::EINVAL]))?;
                let made = (page.give_to_driver(), event.event_id);
                *vm.driver.event_page.lock().insert(made)
            }
        };
        let signal_event = || {
            let event = kfd.create_event(KFD_IOC_EVENT_SIGNAL, 0);
            event.map(|event| Event {
                id: event.event_id,
                mailbox: page + 8 * u64::from(event.event_slot_index),
            })
        };
        Ok(Self {
            signal: signal_event()?,
            service: signal_event()?,
            page_fault: LastingEvent { event_type: KFD_IOC_EVENT_MEMORY, id: page_fault.into() },
            reset: LastingEvent {
                event_type: KFD_IOC_EVENT_HW_EXCEPTION,
                id: kfd.create_event(KFD_IOC_EVENT_HW_EXCEPTION, 0)?.event_id.into(),
            },
        })
    }
}
