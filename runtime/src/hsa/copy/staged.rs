//! Copies by way of pinned memory, in pieces. The caller submits each piece, and gives the point after it.
#![allow(unsafe_code)]

use std::collections::VecDeque;

use super::{copy_commands, pieces};
use crate::base::Result;
use crate::driver::Effort;
use crate::hsa::channel::Command;
use crate::hsa::gpu::OpenGpu;
use crate::hsa::heap::{Loaned, MemoryKind};
use crate::hsa::schedule::Point;

/// Ordinary memory is staged in pieces of this size, and this many are under way at once.
const PIECE_BYTES: usize = 2 << 20;
const PIECES_IN_FLIGHT: usize = 3;
/// Between two GPUs the host does not wait for the pieces, so they are fewer and larger.
const RELAY_BYTES: u64 = 64 << 20;

/// Some bytes at an offset of the whole, and the pinned memory that they pass through.
#[derive(Clone, Copy)]
pub(crate) struct Piece {
    pub stage: u64,
    pub offset: u64,
    pub bytes: u64,
}

/// The way that a piece goes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Leg {
    /// Into the pinned memory.
    Fetch,
    /// Out of it.
    Send,
}

impl Piece {
    /// The commands that copy it from or to the whole at an address.
    pub fn commands(self, leg: Leg, whole: u64) -> impl Iterator<Item = Command> {
        match leg {
            Leg::Fetch => copy_commands(self.stage, whole + self.offset, self.bytes),
            Leg::Send => copy_commands(whole + self.offset, self.stage, self.bytes),
        }
    }
}

fn stage(gpu: &OpenGpu, offset: u64, bytes: u64) -> Result<(Loaned, Piece)> {
    let mut memory = gpu.heap(MemoryKind::PINNED).lend(bytes, 16, None, Effort::Waiting)?;
    memory.block_mut().skips_quarantine = true;
    let stage = memory.block().address;
    Ok((memory, Piece { stage, offset, bytes }))
}

/// The source is free again on return. Beyond the pieces that can be in flight, that means waiting for the GPU.
pub(crate) fn upload(
    gpu: &OpenGpu,
    source: &[u8],
    mut send: impl FnMut(Piece) -> Result<Point>,
) -> Result<()> {
    let mut under_way = VecDeque::<Loaned>::new();
    for (index, chunk) in source.chunks(PIECE_BYTES).enumerate() {
        if under_way.len() == PIECES_IN_FLIGHT {
            for point in under_way.pop_front().iter().flat_map(|memory| &memory.uses) {
                point.timeline.block_or_stop(point.sequence, None).and_then(|()| point.check())?;
            }
        }
        let (mut memory, piece) = stage(gpu, (index * PIECE_BYTES) as u64, chunk.len() as u64)?;
        // SAFETY: it has just been lent, with no uses.
        unsafe { memory.bytes_mut(chunk.len()) }.copy_from_slice(chunk);
        memory.uses.push(send(piece)?);
        under_way.push_back(memory);
    }
    Ok(())
}

pub(crate) fn download(
    gpu: &OpenGpu,
    destination: &mut [u8],
    mut fetch: impl FnMut(Piece) -> Result<Point>,
) -> Result<()> {
    let land = |(mut memory, chunk): (Loaned, &mut [u8])| {
        memory.uses.iter().try_for_each(|point| point.timeline.wait(point.sequence, None))?;
        // SAFETY: its only use has completed.
        chunk.copy_from_slice(unsafe { memory.bytes_mut(chunk.len()) });
        Ok(())
    };
    let mut under_way = VecDeque::new();
    for (index, chunk) in destination.chunks_mut(PIECE_BYTES).enumerate() {
        if under_way.len() == PIECES_IN_FLIGHT {
            under_way.pop_front().into_iter().try_for_each(land)?;
        }
        let (mut memory, piece) = stage(gpu, (index * PIECE_BYTES) as u64, chunk.len() as u64)?;
        memory.uses.push(fetch(piece)?);
        under_way.push_back((memory, chunk));
    }
    under_way.into_iter().try_for_each(land)
}

/// One GPU fetches each piece and another sends it on. `copy` puts each leg after the one before. It does not wait.
pub(crate) fn relay(
    gpu: &OpenGpu,
    bytes: u64,
    mut copy: impl FnMut(Leg, Piece) -> Result<Point>,
) -> Result<()> {
    let (mut memory, whole) = stage(gpu, 0, bytes.min(RELAY_BYTES))?;
    for (offset, bytes) in pieces(bytes, RELAY_BYTES) {
        for leg in [Leg::Fetch, Leg::Send] {
            memory.uses.push(copy(leg, Piece { offset, bytes, ..whole })?);
        }
    }
    Ok(())
}
