//! Copies and fills of bare addresses: blocking, or ordered by signals.
#![allow(unsafe_code)]

use std::collections::VecDeque;
use std::fmt;

use kfd_sys::sdma::Rows;

use super::RawSignal;
use crate::buffer::Lease;
use crate::context::Context;
use crate::error::invalid;
use crate::fork::LeakInChild;
use crate::stream::{Compute, Copying, Lane};
use crate::sync::{Mutex, lock};
use crate::{Device, Fence, QueueOptions, Result};

/// Ordinary memory is staged in pieces of this size.
const STAGE_BYTES: usize = 2 << 20;

/// What runs a [`CopyQueue`]'s copies.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CopyEngine {
    /// A copy engine if the GPU has a queue to spare there, and else kernels. It suits copies over a link.
    Dma,
    /// Kernels, which are faster within one GPU's memory.
    Kernels,
}

/// Runs copies in order, each once its signals say so. Threads share it by reference.
///
/// Dropping it ends its copies, finished or not.
pub struct CopyQueue(LeakInChild<Mutex<State>>);

struct State {
    lane: Lane<Copying>,
    /// The completion signal of each copy that may not have finished.
    unfinished: VecDeque<(Fence, u64)>,
}

impl Device {
    /// A queue for copies that signals order.
    pub fn copy_queue(&self, engine: CopyEngine) -> Result<CopyQueue> {
        let make = if engine == CopyEngine::Dma { Copying::untracked } else { Copying::kernels };
        let lane = Lane::new(self.context()?, &QueueOptions::default().profiling(), make)?;
        Ok(CopyQueue(LeakInChild::new(Mutex::new(State { lane, unfinished: VecDeque::new() }))))
    }

    /// Copies between addresses that this GPU maps, and blocks until that is done. It waits for no other work.
    ///
    /// # Safety
    /// The ranges do not overlap, and nothing else uses the destination or writes the source meanwhile.
    pub unsafe fn copy_raw(&self, destination: u64, source: u64, bytes: u64) -> Result<()> {
        self.run(|lane| lane.push_bytes(destination, source, bytes))
    }

    /// Sets `count` words at an address that this GPU maps, and blocks until that is done.
    ///
    /// # Safety
    /// Nothing else uses them meanwhile.
    pub unsafe fn fill_raw(&self, destination: u64, word: u32, count: u64) -> Result<()> {
        match count.checked_mul(4).filter(|_| destination.is_multiple_of(4)) {
            Some(bytes) => self.run(|lane| lane.push_words(destination, word, bytes)),
            None => Err(invalid!("{count} words cannot start at {destination:#x}; align it to 4 bytes")),
        }
    }

    /// Copies from ordinary memory to an address that this GPU maps, and blocks until that is done.
    ///
    /// # Safety
    /// Nothing else uses the destination meanwhile.
    pub unsafe fn write_raw(&self, destination: u64, source: &[u8]) -> Result<()> {
        self.helpers()?
            .prompt(|lane| upload(self.context()?, lane, destination, source, |lane| Ok(lane.publish())))
    }

    /// Copies from an address that this GPU maps into ordinary memory.
    ///
    /// # Safety
    /// Nothing writes the source meanwhile.
    pub unsafe fn read_raw(&self, destination: &mut [u8], source: u64) -> Result<()> {
        let stage = Lease::on_host(self.context()?, destination.len().min(STAGE_BYTES) as u64, 16)?;
        let staged = stage.block().address;
        for (chunk, from) in destination.chunks_mut(STAGE_BYTES).zip((source..).step_by(STAGE_BYTES)) {
            self.run(|lane| lane.push_bytes(staged, from, chunk.len() as u64))?;
            // SAFETY: the stage is host memory of at least this length, which the GPU has finished writing.
            chunk.copy_from_slice(unsafe { std::slice::from_raw_parts(staged as *const u8, chunk.len()) });
        }
        Ok(())
    }

    fn run(&self, push: impl FnOnce(&mut Lane<Compute>) -> Result<()>) -> Result<()> {
        self.helpers()?.prompt(|lane| push(lane).map(|()| lane.publish()))?.wait()
    }
}

/// Copies through pinned memory, and waits. `finish` sends the last piece, with whatever is to follow it.
pub(super) fn upload(
    context: &std::sync::Arc<Context>,
    lane: &mut Lane<Compute>,
    destination: u64,
    source: &[u8],
    finish: impl FnOnce(&mut Lane<Compute>) -> Result<Fence>,
) -> Result<()> {
    let stage = Lease::on_host(context, source.len().min(STAGE_BYTES) as u64, 16)?;
    let staged = stage.block().address;
    for (chunk, to) in source.chunks(STAGE_BYTES).zip((destination..).step_by(STAGE_BYTES)) {
        if to != destination {
            lane.publish().wait()?;
        }
        // SAFETY: the stage is host memory of at least this length, which the GPU has finished reading.
        unsafe { std::slice::from_raw_parts_mut(staged as *mut u8, chunk.len()) }.copy_from_slice(chunk);
        lane.push_bytes(to, staged, chunk.len() as u64)?;
    }
    finish(lane)?.wait()
}

impl CopyQueue {
    /// Copies once every signal of `after` is 0, and then takes 1 from `done`, which gets time stamps if the copy
    /// `is_timed`. It returns at once, unless 1,024 copies are unfinished.
    ///
    /// Where a PCIe slot carries no atomics, nothing else may change `done` until then.
    ///
    /// # Safety
    /// The queue's GPU maps every row. Until the copy has finished, the memory and the signals stay alive, and
    /// from its start nothing else uses the destination or writes the source.
    pub unsafe fn copy(
        &self,
        copies: impl IntoIterator<Item = Rows>,
        after: &[RawSignal<'_>],
        done: RawSignal<'_>,
        is_timed: bool,
    ) -> Result<()> {
        let State { lane, unfinished } = &mut *lock(self.0.get()?);
        let after = after.iter().map(|signal| signal.handle());
        lane.copy_between_signals(after, copies.into_iter(), (done.handle(), done.load()), is_timed)?;
        while unfinished.pop_front_if(|(fence, _)| matches!(fence.is_done(), Ok(true))).is_some() {}
        unfinished.push_back((lane.finish(), done.handle()));
        Ok(())
    }

    /// The completion signals of the copies that may not have finished.
    pub fn completion_signals(&self) -> Result<Vec<u64>> {
        Ok(lock(self.0.get()?).unfinished.iter().map(|&(_, signal)| signal).collect())
    }
}

impl fmt::Debug for CopyQueue {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("CopyQueue")
    }
}
