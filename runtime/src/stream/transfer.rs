//! Copies and fills, on either engine.

use std::collections::VecDeque;

use kfd_sys::aql::Scope;

use super::{Compute, Engine, Fence, Lane};
use crate::buffer::sealed::Located;
use crate::buffer::{Lease, Region};
use crate::{Access, Pinned, Result};

/// Pageable memory is staged in pieces of this size, and this many are under way at once.
const CHUNK_BYTES: usize = 2 << 20;
const CHUNKS_IN_FLIGHT: usize = 3;
/// How much of a repeating pattern the host writes before the GPU takes over.
const TILE_BYTES: usize = 16 << 10;

impl<E: Engine> Lane<E> {
    /// Has `push` write commands until they cover the destination. It is given how many bytes are done.
    fn transfer(
        &mut self,
        what: &str,
        source: Option<Region<'_>>,
        destination: Region<'_>,
        mut push: impl FnMut(&mut Self, u64) -> u64,
    ) -> Result<Fence> {
        let regions = || source.into_iter().chain([destination.with(Access::ReadWrite)]);
        self.begin()?;
        regions().try_for_each(|region| self.order.prepare(region))?;
        self.push_waits()?;
        let mut done = 0;
        while done < destination.bytes {
            self.engine.make_room(&mut self.order)?;
            // Whatever is copied is likely to leave the GPU next.
            self.order.release = Scope::System;
            regions().for_each(|region| self.order.record(region));
            done += push(self, done);
        }
        if done > 0 {
            self.stamp(|| format!("{what} {done} bytes"));
        }
        Ok(self.finish())
    }

    /// Copies between two regions of one size that do not overlap, wherever they are.
    pub fn copy(&mut self, source: Region<'_>, destination: Region<'_>) -> Result<Fence> {
        let (to, from, bytes) = (destination.address, source.address, source.bytes);
        if !self.order.reaches(source)? || !self.order.reaches(destination)? {
            return self.copy_through_host(source, destination);
        }
        self.transfer("copy", Some(source.with(Access::Read)), destination, |lane, done| {
            lane.engine.push_copy(&mut lane.order, to + done, from + done, bytes - done)
        })
    }

    /// With no peer link, each GPU copies between its own memory and the host's.
    fn copy_through_host(&mut self, source: Region<'_>, destination: Region<'_>) -> Result<Fence> {
        const STAGE_BYTES: u64 = 64 << 20;
        let stage = Lease::on_host(&self.context, source.bytes.min(STAGE_BYTES), 16)?;
        for offset in (0..source.bytes).step_by(STAGE_BYTES as usize) {
            let bytes = STAGE_BYTES.min(source.bytes - offset);
            let (from, to) = (source.part(offset, bytes), destination.part(offset, bytes));
            let stage = stage.region(bytes, Access::Read);
            self.copy_beside(from, from, stage)?;
            self.copy_beside(to, stage, to)?;
        }
        Ok(self.finish())
    }

    /// Copies on this stream if it reaches `remote`, and else on that region's own GPU, in step with it.
    fn copy_beside(&mut self, remote: Region<'_>, source: Region<'_>, destination: Region<'_>) -> Result<()> {
        if self.order.reaches(remote)? {
            return self.copy(source, destination).map(drop);
        }
        let earlier = self.finish();
        let copied = remote.lease.context()?.helpers().relay(|relay| {
            relay.wait_for(&earlier)?;
            relay.copy(source, destination)
        })?;
        self.wait_for(&copied)
    }

    /// Repeats `element`, whose size divides the region's unless it is one byte repeated.
    pub fn fill(&mut self, destination: Region<'_>, element: &[u8]) -> Result<Fence> {
        let (to, bytes) = (destination.address, destination.bytes);
        let word: [u8; 4] = std::array::from_fn(|index| element[index % element.len()]);
        let is_words = (0..element.len() * 4).all(|index| element[index % element.len()] == word[index % 4]);
        if is_words && (to | bytes).is_multiple_of(4) && self.order.reaches(destination)? {
            return self.transfer("fill", None, destination, |lane, done| {
                lane.engine.push_fill(&mut lane.order, to + done, u32::from_ne_bytes(word), bytes - done)
            });
        }

        // The host writes the start, and each copy then doubles what is filled.
        let tile = element.repeat(TILE_BYTES.div_ceil(element.len()).min(bytes as usize / element.len()));
        let mut done = tile.len() as u64;
        let mut fence = self.write(&tile, destination.part(0, done))?;
        while done < bytes {
            let more = done.min(bytes - done);
            fence = self.copy(destination.part(0, more), destination.part(done, more))?;
            done += more;
        }
        Ok(fence)
    }

    /// Copies from pageable memory, which is free again on return.
    pub fn write(&mut self, source: &[u8], destination: Region<'_>) -> Result<Fence> {
        self.check()?;
        let mut under_way: VecDeque<Fence> = VecDeque::new();
        for (index, chunk) in source.chunks(CHUNK_BYTES).enumerate() {
            if under_way.len() == CHUNKS_IN_FLIGHT {
                under_way.pop_front().as_ref().map(Fence::wait).transpose()?;
            }
            let mut stage = Pinned::<u8>::stale(&self.context, chunk.len())?;
            stage.write()?.copy_from_slice(chunk);
            let part = destination.part((index * CHUNK_BYTES) as u64, chunk.len() as u64);
            under_way.push_back(self.copy(stage.region(), part)?);
        }
        Ok(self.finish())
    }

    /// Copies into pageable memory. It waits for the work that may write the source, and for no other.
    pub fn read(&mut self, source: Region<'_>, destination: &mut [u8]) -> Result<()> {
        self.check()?;
        let (timeline, last) = (&self.order.timeline, self.order.open - 1);
        let mut writers = source.lease.block().usage.entries();
        let is_last_writer =
            writers.any(|entry| std::ptr::eq(&**entry.timeline, &**timeline) && entry.last_write() >= last);
        if is_last_writer || timeline.is_done(last) || !timeline.is_done(self.order.last_untracked) {
            return self.read_in_order(source, destination);
        }
        source.lease.wait(Access::Read)?;
        source.lease.context()?.helpers().prompt(|lane| lane.read_in_order(source, destination))
    }

    /// Copies into pageable memory after this stream's earlier work.
    pub fn read_in_order(&mut self, source: Region<'_>, destination: &mut [u8]) -> Result<()> {
        if destination.is_empty() {
            return source.lease.wait(Access::Read);
        }
        let mut under_way: VecDeque<(Pinned<u8>, &mut [u8])> = VecDeque::new();
        let land =
            |(stage, chunk): (Pinned<u8>, &mut [u8])| stage.read().map(|bytes| chunk.copy_from_slice(bytes));
        for (index, chunk) in destination.chunks_mut(CHUNK_BYTES).enumerate() {
            if under_way.len() == CHUNKS_IN_FLIGHT {
                under_way.pop_front().map(land).transpose()?;
            }
            let stage = Pinned::<u8>::stale(&self.context, chunk.len())?;
            self.copy(source.part((index * CHUNK_BYTES) as u64, chunk.len() as u64), stage.region())?;
            under_way.push_back((stage, chunk));
        }
        under_way.into_iter().try_for_each(land)?;
        // The source's writers may have been on other streams, with output of their own to deliver.
        source.lease.wait(Access::Read)
    }
}

impl Lane<Compute> {
    /// Writes the GPU's cache back once a region's writers have finished, and counts as its last writer.
    pub(super) fn write_back(&mut self, region: Region<'_>) -> Result<()> {
        use super::engine::Commands;
        self.begin()?;
        self.order.prepare(region.with(Access::Read))?;
        self.push_waits()?;
        self.engine.make_room(&mut self.order)?;
        self.order.release = Scope::System;
        self.order.record(region.with(Access::ReadWrite));
        self.engine.submit(&mut self.order);
        Ok(())
    }

    /// Makes the GPU forget the code that it has cached, once this stream's earlier work has finished.
    pub fn invalidate_code(&mut self) -> Result<Fence> {
        use super::engine::Commands;
        // The vendor packet has no barrier bit, so a barrier packet goes first.
        for is_barrier in [true, false] {
            self.engine.make_room(&mut self.order)?;
            match is_barrier {
                true => self.engine.push_wait(0),
                false => self.engine.push(&self.engine.queue.invalidate_code_packet()),
            }
        }
        Ok(self.finish())
    }
}
