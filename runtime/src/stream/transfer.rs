//! Copies and fills of buffers, on either engine.

use std::sync::Arc;

use kfd_sys::aql::Scope;
use kfd_sys::sdma::Rows;

use super::buffer::sealed::Located;
use super::buffer::{Access, Lease, Pinned, Region, byte_size};
use super::order::Order;
use crate::base::{Error, Result, invalid};
use crate::hsa::channel::{Command, Work};
use crate::hsa::copy::staged::{self, Leg, Piece};
use crate::hsa::copy::{copy_commands, fill_commands, row_commands};
use crate::hsa::heap::MemoryKind;
use crate::hsa::schedule::{Needs, Point};

/// How much of a repeating pattern the host writes before the GPU takes over.
const TILE_BYTES: usize = 16 << 10;
/// A move between overlapping ranges is cut into pieces that do not overlap, if it takes no more than this many.
const MOST_DIRECT_PIECES: u64 = 8;
/// Otherwise it goes through spare memory, this much at a time.
const SPARE_BYTES: u64 = 32 << 20;

/// The shape of a [pitched copy](crate::Stream::copy_pitched), in elements.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Rectangle {
    /// The length of a row.
    pub width: usize,
    /// The number of rows.
    pub height: usize,
    /// From the start of one row of the source to the start of the next.
    pub source_pitch: usize,
    /// The same in the destination.
    pub destination_pitch: usize,
}

impl Rectangle {
    /// Its bytes in two regions of `T`, unless it does not fit them.
    pub(super) fn rows<T>(self, source: Region<'_>, destination: Region<'_>) -> Result<Rows> {
        let Self { width, height, source_pitch, destination_pitch } = self;
        for (side, region, pitch) in
            [("source", source, source_pitch), ("destination", destination, destination_pitch)]
        {
            if pitch < width {
                return Err(invalid!(
                    "the {side}'s pitch is {pitch}; it must be at least the width, {width}"
                ));
            }
            let needed = if width == 0 || height == 0 {
                0
            } else {
                (height - 1).saturating_mul(pitch).saturating_add(width)
            };
            if byte_size::<T>(needed) > region.bytes {
                let len = region.bytes / byte_size::<T>(1);
                return Err(invalid!(
                    "{height} rows of {width} at a pitch of {pitch} take {needed} elements, and the {side} has {len}"
                ));
            }
        }
        // A single row's pitch may be any number.
        let pitch = |pitch| byte_size::<T>(if height > 1 { pitch } else { width });
        Ok(Rows {
            destination: destination.address,
            source: source.address,
            bytes: byte_size::<T>(width),
            count: height as u64,
            destination_pitch: pitch(destination_pitch),
            source_pitch: pitch(source_pitch),
        })
    }
}

impl Order {
    fn reaches(&self, region: Region<'_>) -> Result<bool> {
        region.lease.get()?.reach_from(&self.context.vm)
    }

    /// A stream on a region's own GPU, if this one cannot reach the region.
    fn helper_for(&self, region: Region<'_>) -> Result<Option<Self>> {
        if self.reaches(region)? {
            return Ok(None);
        }
        let context = &region.lease.get()?.context;
        if self.capture.is_some() {
            return Err(Error::NoPeerAccess { from: self.context.vm.index, to: context.vm.index });
        }
        Self::new(context, Needs::default()).map(Some)
    }

    /// Submits the commands of one copy or fill, and gives the point after them.
    pub(super) fn transfer(
        &mut self,
        commands: impl Iterator<Item = Command>,
        regions: &[Region<'_>],
        acquire: Scope,
        after: Option<Point>,
    ) -> Result<Point> {
        self.timeline().check()?;
        if let Some(graph) = &mut self.capture {
            commands.for_each(|command| graph.add_transfer(command, regions));
            return Ok(self.timeline().at(0));
        }
        let mut last = None;
        for command in commands {
            let name = || match command {
                Command::Fill { bytes, .. } => format!("fill {bytes} bytes"),
                Command::Copy(rows) => format!("copy {} bytes", rows.bytes * rows.count),
                _ => unreachable!("a transfer only copies and fills"),
            };
            // Whatever is copied is likely to leave the GPU next.
            let mut submission = self.timed(Work::new(acquire, Scope::System), name).after(after.clone());
            submission.work.push(command);
            last = Some(self.submit(submission, regions, None, true)?);
        }
        last.map_or_else(|| self.finish().point(), Ok)
    }

    /// Copies one piece between pinned memory and a region.
    fn transfer_piece(
        &mut self,
        leg: Leg,
        piece: Piece,
        region: Region<'_>,
        after: Option<Point>,
    ) -> Result<Point> {
        let access = if leg == Leg::Fetch { Access::Read } else { Access::ReadWrite };
        self.transfer(piece.commands(leg, region.address), &[region.with(access)], Scope::System, after)
    }

    /// Copies between two regions of one size that do not overlap, wherever they are.
    pub(super) fn copy(&mut self, source: Region<'_>, destination: Region<'_>) -> Result<()> {
        if !self.reaches(source)? || !self.reaches(destination)? {
            return self.copy_through_host(source, destination);
        }
        let regions = [source.with(Access::Read), destination.with(Access::ReadWrite)];
        self.transfer(
            copy_commands(destination.address, source.address, source.bytes),
            &regions,
            Scope::Agent,
            None,
        )
        .map(drop)
    }

    /// Copies rows that lie within two regions and do not overlap.
    pub(super) fn copy_rows(
        &mut self,
        source: Region<'_>,
        destination: Region<'_>,
        rows: Rows,
    ) -> Result<()> {
        let copy = |order: &mut Self, from: Region<'_>, to: Region<'_>, rows| {
            let regions = [from.with(Access::Read), to.with(Access::ReadWrite)];
            order.transfer(row_commands(rows), &regions, Scope::Agent, None).map(drop)
        };
        if self.reaches(source)? && self.reaches(destination)? {
            return copy(self, source, destination, rows);
        }
        // With no peer link, one GPU packs the rows into host memory and the other spreads them.
        let packed = Pinned::<u8>::stale(&self.context, (rows.bytes * rows.count) as usize)?;
        let (packed, pitch) = (packed.region(), rows.bytes);
        let inward = Rows { destination: packed.address, destination_pitch: pitch, ..rows };
        self.beside(source, |order| copy(order, source, packed, inward))?;
        let outward = Rows { source: packed.address, source_pitch: pitch, ..rows };
        self.beside(destination, |order| copy(order, packed, destination, outward))
    }

    /// Copies between two regions of one size and one resource, which may overlap.
    pub(super) fn copy_within(&mut self, source: Region<'_>, destination: Region<'_>) -> Result<()> {
        let (bytes, distance) = (source.bytes, source.address.abs_diff(destination.address));
        self.beside(destination, |order| {
            if bytes == 0 || distance == 0 {
                return Ok(());
            }
            let is_direct = bytes.div_ceil(distance) <= MOST_DIRECT_PIECES || distance >= SPARE_BYTES;
            let piece = bytes.min(if is_direct { distance } else { SPARE_BYTES });
            // A graph uses it later, and perhaps on another stream.
            let writer = Some(&**order.timeline()).filter(|_| order.capture.is_none());
            let allocate = || Lease::allocate::<u8>(&order.context, MemoryKind::VRAM, piece as usize, writer);
            let spare = (!is_direct).then(allocate).transpose()?;
            (0..bytes).step_by(piece as usize).try_for_each(|done| {
                // It starts at the end that the bytes move toward, so that none is overwritten before it is read.
                let length = piece.min(bytes - done);
                let offset = if destination.address < source.address { done } else { bytes - done - length };
                let (from, to) = (source.part(offset, length), destination.part(offset, length));
                let Some(spare) = &spare else { return order.copy(from, to) };
                order.copy(from, spare.region(length, Access::ReadWrite))?;
                order.copy(spare.region(length, Access::Read), to)
            })
        })
    }

    /// With no peer link, each GPU copies between its own memory and the host's, in step with this stream.
    fn copy_through_host(&mut self, source: Region<'_>, destination: Region<'_>) -> Result<()> {
        let (mut sender, mut receiver) = (self.helper_for(source)?, self.helper_for(destination)?);
        let (context, mut last) = (Arc::clone(&self.context), self.finish().point()?);
        staged::relay(&context, source.bytes, |leg, piece| {
            let (helper, region) =
                if leg == Leg::Fetch { (&mut sender, source) } else { (&mut receiver, destination) };
            last = helper.as_mut().unwrap_or(self).transfer_piece(leg, piece, region, Some(last.clone()))?;
            Ok(last.clone())
        })?;
        if receiver.is_some() { self.follow(Some(last), &[]).map(drop) } else { Ok(()) }
    }

    /// Repeats `element`, whose size divides the region's unless it is one byte repeated.
    pub(super) fn fill(&mut self, destination: Region<'_>, element: &[u8]) -> Result<()> {
        let (to, bytes) = (destination.address, destination.bytes);
        let word: [u8; 4] = std::array::from_fn(|index| element[index % element.len()]);
        let is_words = (0..element.len() * 4).all(|index| element[index % element.len()] == word[index % 4]);
        if is_words && to.is_multiple_of(4) && self.reaches(destination)? {
            let (words, tail) = (bytes - bytes % 4, bytes % 4);
            let commands = fill_commands(to, u32::from_ne_bytes(word), words);
            self.transfer(commands, &[destination.with(Access::ReadWrite)], Scope::Agent, None)?;
            return if tail == 0 {
                Ok(())
            } else {
                self.write(&word[..tail as usize], destination.part(words, tail))
            };
        }

        // The host writes the start, and each copy then doubles what is filled.
        let tile = element.repeat(TILE_BYTES.div_ceil(element.len()).min(bytes as usize / element.len()));
        let mut done = tile.len() as u64;
        self.write(&tile, destination.part(0, done))?;
        while done < bytes {
            let more = done.min(bytes - done);
            self.copy(destination.part(0, more), destination.part(done, more))?;
            done += more;
        }
        Ok(())
    }

    /// Has `transfer` done by a stream that reaches a region, in step with this one.
    fn beside(&mut self, region: Region<'_>, transfer: impl FnOnce(&mut Self) -> Result<()>) -> Result<()> {
        self.timeline().check()?;
        let Some(mut helper) = self.helper_for(region)? else { return transfer(self) };
        helper.wait_for(self.finish())?;
        transfer(&mut helper)?;
        self.wait_for(helper.finish())
    }

    /// Copies from ordinary memory, which the caller may reuse as soon as this returns.
    pub(super) fn write(&mut self, source: &[u8], destination: Region<'_>) -> Result<()> {
        if self.capture.is_some() {
            let mut kept = Pinned::stale(&self.context, source.len())?;
            kept.write()?.copy_from_slice(source);
            return self.copy(kept.region(), destination);
        }
        self.beside(destination, |order| {
            let context = Arc::clone(&order.context);
            staged::upload(&context, source, |piece| {
                order.transfer_piece(Leg::Send, piece, destination, None)
            })
        })
    }

    /// Copies into ordinary memory. It waits for the work that may write the source, and for no other.
    pub(super) fn read(&mut self, source: Region<'_>, destination: &mut [u8]) -> Result<()> {
        self.timeline().check()?;
        self.refuse_in_capture("copy to ordinary memory")?;
        let (resource, last) = (source.lease.get()?, self.finish().point()?);
        let is_last = |write: Point| (write.timeline.id, write.sequence) == (last.timeline.id, last.sequence);
        let is_last_writer = resource.usage.last_write().is_some_and(is_last);
        // Waiting on the host keeps another stream's failure from spreading to this one.
        if !is_last_writer || destination.is_empty() {
            resource.wait(Access::Read)?;
        }
        match is_last_writer || last.is_done() || !last.timeline.is_done(self.last_untracked) {
            true => self.read_in_order(source, destination),
            false => Self::urgent(&self.context)?.read_in_order(source, destination),
        }
    }

    /// Copies into ordinary memory after this stream's earlier work.
    pub(super) fn read_in_order(&mut self, source: Region<'_>, destination: &mut [u8]) -> Result<()> {
        self.beside(source, |order| {
            let context = Arc::clone(&order.context);
            staged::download(&context, destination, |piece| {
                order.transfer_piece(Leg::Fetch, piece, source, None)
            })
        })
    }
}
