//! Signals that processes share. Each has a page of its own, which travels as a dma-buf.
#![allow(unsafe_code)]

use std::os::fd::{AsFd, OwnedFd};
use std::sync::atomic::Ordering;

use kfd_sys::firmware::{AMD_SIGNAL_KIND_USER, amd_signal_t};

use super::raw::{NAMED, POLLED, SHARED};
use super::{RawSignal, Signals};
use crate::base::{Result, invalid};
use crate::driver::Allocation;

const STATE: u32 = NAMED | POLLED | SHARED;

impl Signals {
    /// A signal that can be [exported](Self::export). No interrupt crosses processes, so it is
    /// [polled](super::Wake::Polled). It takes a page and several system calls.
    pub fn create_shared(&self, value: i64) -> Result<RawSignal<'_>> {
        let context = self.context()?;
        let mut page = Allocation::shared_page(&context.vm, context.core.signals.take_vacant_page(), None)?;
        let blank = amd_signal_t { kind: AMD_SIGNAL_KIND_USER, value, ..Default::default() };
        page.part_mut(0, size_of_val(&blank)).copy_from_slice(bytemuck::bytes_of(&blank));
        // SAFETY: it is a signal, whose page the pool is about to keep.
        let signal = unsafe { self.get_unchecked(page.address()) };
        signal.fields.state.store(STATE, Ordering::Release);
        context.core.signals.note_set(signal.handle());
        context.core.signals.add_shared(page);
        Ok(signal)
    }

    /// A dma-buf from which another process can [import](Self::import) a shared signal.
    pub fn export(&self, handle: u64) -> Result<OwnedFd> {
        let exported = self.context()?.core.signals.export_shared(handle);
        exported.unwrap_or_else(|| {
            Err(invalid!("only a signal from `create_shared` or `import` can be exported"))
        })
    }

    /// The signal in a dma-buf, under a new handle. It lasts until every process has destroyed its own.
    ///
    /// # Safety
    /// Whoever else has the dma-buf uses it only as a signal.
    pub unsafe fn import(&self, dmabuf: impl AsFd) -> Result<RawSignal<'_>> {
        let (context, pool) = (self.context()?, &self.context()?.core.signals);
        let page = Allocation::shared_page(&context.vm, pool.take_vacant_page(), Some(dmabuf.as_fd()))?;
        // SAFETY: the page is mapped, and is kept by the pool if the result is given out.
        let signal = unsafe { self.get_unchecked(page.address()) };
        let state = signal.fields.state.load(Ordering::Acquire);
        if signal.fields.kind != AMD_SIGNAL_KIND_USER || state & STATE != STATE {
            return Err(invalid!("the dma-buf does not contain a shared signal"));
        }
        pool.add_shared(page);
        Ok(signal)
    }
}
