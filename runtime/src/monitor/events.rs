//! The four driver events that a process needs.

use std::sync::Arc;

use kfd_sys::Errno;
use kfd_sys::ioctl::*;

use crate::Result;
use crate::driver::{Allocation, Kind, Purpose, Vm, other_runtime_if};
use crate::sync::lock;

/// What a signal needs in order to interrupt the host.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Event {
    pub id: u32,
    pub mailbox: u64,
}

pub(crate) struct Events {
    /// Fired by every completion.
    pub signal: Event,
    /// Fired when a queue stalls or fails, and to alert the monitor.
    pub service: Event,
    /// These two stay set until they are reset, so that one cannot slip between two waits.
    pub page_fault: u32,
    pub reset: u32,
}

impl Events {
    pub(super) fn create(vm: &Arc<Vm>) -> Result<Self> {
        let kfd = &vm.driver.kfd;
        // The driver takes one event page from a process, so a second attempt must find the first's.
        let mut kept = lock(&vm.driver.event_page);
        let (page, page_fault) = match *kept {
            Some(kept) => kept,
            None => {
                let size = u64::from(KFD_SIGNAL_EVENT_LIMIT) * 8;
                let page = Allocation::new(vm, Kind::EventPage, size, Purpose::Internal("the event page"))?;
                let event = kfd.create_event(KFD_IOC_EVENT_MEMORY, page.handle);
                let event = event.map_err(other_runtime_if(&[Errno::EINVAL]))?;
                *kept.insert((page.give_to_driver(), event.event_id))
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
            page_fault,
            reset: kfd.create_event(KFD_IOC_EVENT_HW_EXCEPTION, 0)?.event_id,
        })
    }
}
