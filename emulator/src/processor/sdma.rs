//! The copy engines. The encodings are those of ROCr's `sdma_registers.h`.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use aqlrt_check::Work;
use aqlrt_shader::Effect;
use kfd_sys::ioctl::AllocFlags;
use serde_json::json;

use super::{Context, Watch};
use crate::Rule;
use crate::config::{Generation, Model};
use crate::hardware::{Stop, require};
use crate::memory::{Fault, Mapping};

/// The bytes that one queue moves before the others have a turn.
const TURN_BYTES: u64 = 1 << 20;
const CHUNK_BYTES: usize = 32 << 10;
/// The words of a linear write that come before its data.
const WRITE_PREFIX: usize = 4;

const ATOMIC_ADD_64: u32 = 47;
const POLL_MEMORY: u32 = 1 << 31;
const FENCE_IN_HOST_MEMORY: u32 = 1 << 20;
const GCR_L2_INVALIDATE: u32 = 1 << 30;
const GCR_L2_WRITE_BACK: u32 = 1 << 31;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Operation {
    Nop,
    Copy,
    CopyRectangle,
    Write,
    Fence,
    Trap,
    Poll,
    Atomic,
    Fill,
    Timestamp,
    CacheControl,
}

/// A command's operation and its length in words, without the data of a write.
fn decode(header: u32, model: &Model) -> Option<(Operation, u64)> {
    Some(match (header as u8, (header >> 8) as u8) {
        (0, _) => (Operation::Nop, 1 + u64::from(header >> 16 & 0x3FFF)),
        (1, 0) => (Operation::Copy, 7),
        (1, 4) => (Operation::CopyRectangle, 13),
        (2, 0) => (Operation::Write, WRITE_PREFIX as u64),
        (5, 0) => (Operation::Fence, 4),
        (6, 0) => (Operation::Trap, 2),
        (8, 0) => (Operation::Poll, 6),
        (10, 0) => (Operation::Atomic, 8),
        (11, 0) => (Operation::Fill, 5),
        (13, 2) => (Operation::Timestamp, 3),
        (17, 1) if !model.is_gfx9() => (Operation::CacheControl, 5),
        _ => return None,
    })
}

fn address(words: &[u32]) -> u64 {
    u64::from(words[1]) << 32 | u64::from(words[0])
}

/// The handle of the signal whose value is at an address, if it is a signal's.
fn signal_around(address: u64) -> u64 {
    address & !63
}

/// The word at a position that counts bytes and never wraps.
fn ring_word(context: Context<'_>, position: u64) -> Result<u32, Stop> {
    Ok(context.pages.read(context.queue.ring.address + position % context.queue.ring.bytes)?)
}

#[derive(Default)]
pub(super) struct SdmaQueue {
    /// Both count bytes, and never wrap.
    read: u64,
    announced: u64,
    /// The words after `announced` as they were when a remap found them below the write pointer.
    found_early: Vec<u32>,
    /// The bytes or rows of the current command that earlier turns have moved.
    done: u64,
    turn_bytes: u64,
    /// From gfx10 on the engine sits behind L2, which holds stale lines until a command drops them.
    l2_is_fresh: bool,
    l2_is_dirty: bool,
    /// What the checker knows the current command as.
    work: Option<Arc<Work>>,
    watch: Watch,
}

impl SdmaQueue {
    pub fn start(&mut self, context: Context<'_>) -> Result<(), Stop> {
        context.check_executable("SDMA ring", context.queue.ring.address)
    }

    /// The queue comes onto the hardware, which reads the write pointer from memory (`kgd_hqd_sdma_load`).
    ///
    /// A card would run the commands below it. Here they wait for their doorbell, and must not change.
    pub fn load(&mut self, context: Context<'_>) -> Result<(), Stop> {
        let end = context.pages.load(context.queue.write_pointer)?.min(self.read + context.queue.ring.bytes);
        for position in (self.announced + self.found_early.len() as u64 * 4..end).step_by(4) {
            self.found_early.push(ring_word(context, position)?);
        }
        Ok(())
    }

    /// Checks what a remap found against what the ring holds, now that a doorbell announces it up to `end`.
    fn announce(&mut self, context: Context<'_>, end: u64) -> Result<(), Stop> {
        let count = self.found_early.len().min((end - self.announced) as usize / 4);
        for (position, found) in (self.announced..end).step_by(4).zip(self.found_early.drain(..count)) {
            require!(
                ring_word(context, position)? == found,
                PacketChanged,
                "byte {position} of SDMA queue {} changed after the write pointer had passed it",
                context.queue.id
            );
        }
        self.announced = end;
        Ok(())
    }

    /// Runs commands for a short while, and says whether anything happened.
    pub fn poll(&mut self, context: Context<'_>) -> Result<bool, Stop> {
        let before = (self.announced, self.read, self.done);
        if let Some(value) = context.take_doorbell() {
            let written = context.pages.load(context.queue.write_pointer)?;
            require!(
                value.is_multiple_of(4)
                    && (self.announced..=written).contains(&value)
                    && value - self.read < context.queue.ring.bytes,
                BadDoorbell,
                "SDMA queue {} was rung with {value}, with {written} bytes written and {} read; ring the total \
                 of bytes written, and never fill the whole ring",
                context.queue.id,
                self.read
            );
            self.announce(context, value)?;
        }
        self.turn_bytes = 0;
        while self.read < self.announced && self.turn_bytes < TURN_BYTES && self.step(context)? {}
        Ok(before != (self.announced, self.read, self.done))
    }

    pub fn audit(&mut self, context: Context<'_>) -> Result<(), Stop> {
        let unannounced =
            self.read == self.announced && context.pages.load(context.queue.write_pointer)? > self.read;
        require!(
            !self.watch.has_expired(context, unannounced, self.read),
            MissingDoorbell,
            "no doorbell has announced the commands after byte {} of SDMA queue {}",
            self.read,
            context.queue.id
        );
        Ok(())
    }

    /// Works on the next command, and says whether it has ended.
    fn step(&mut self, context: Context<'_>) -> Result<bool, Stop> {
        let ring = context.queue.ring;
        let offset = self.read % ring.bytes;
        let header = ring_word(context, self.read)?;
        let Some((operation, mut length)) = decode(header, context.device.model) else {
            let detail =
                format!("{header:#010x} is not a known SDMA command on {}", context.device.model.target);
            return Err(Stop::Violation(Rule::BadPacket, detail));
        };
        let room = (ring.bytes - offset).min(self.announced - self.read);
        if operation == Operation::Write && length * 4 <= room {
            // As in Linux's `sdma_v6_0_vm_write_pte`, the last word before the data is its length less one.
            let count = ring_word(context, self.read + (length - 1) * 4)?;
            length += u64::from(count & 0xF_FFFF) + 1;
        }
        require!(
            length * 4 <= room,
            BadPacket,
            "the SDMA command {operation:?} at byte {offset} runs past the ring's end or the write pointer"
        );
        if operation != Operation::Nop {
            let words = &mut vec![0; length as usize][..];
            context.pages.read_into(ring.address + offset, bytemuck::cast_slice_mut(words))?;
            if !self.run(context, operation, words)? {
                return Ok(false);
            }
            context.hardware.report.count(|counters| counters.sdma_commands += 1);
            context.hardware.report.record("sdma", || json!({"queue": context.queue.id, "words": words}));
        }
        self.work.take().inspect(|work| context.hardware.checks.checker.end(work, None));
        (self.read, self.done) = (self.read + length * 4, 0);
        context.pages.word(context.queue.read_pointer)?.store(self.read, Ordering::Release);
        Ok(true)
    }

    fn run(&mut self, context: Context<'_>, operation: Operation, words: &[u32]) -> Result<bool, Stop> {
        let (pages, model) = (context.pages, context.device.model);
        let holds_to_rocr_path = context.hardware.holds_to_rocr_path;
        let aligned = |to: u64| {
            let target = address(&words[1..]);
            require!(
                target.is_multiple_of(to),
                BadPacket,
                "an SDMA {operation:?} at {target:#x} is not aligned to {to}"
            );
            Ok(target)
        };
        match operation {
            Operation::Copy => return self.copy(context, words),
            Operation::CopyRectangle => return self.copy_rectangle(context, words),
            Operation::Fill => return self.fill(context, aligned(4)?, words),
            Operation::Write => self.write(context, aligned(4)?, &words[WRITE_PREFIX..])?,
            Operation::Nop => {}
            // A poll of a register flushes the host data path.
            Operation::Poll if words[0] & POLL_MEMORY == 0 => {}
            Operation::Poll => {
                self.l2_is_fresh = false;
                let (found, wanted) = (pages.read::<u32>(aligned(4)?)? & words[4], words[3]);
                let outcomes = [
                    true,
                    found < wanted,
                    found <= wanted,
                    found == wanted,
                    found != wanted,
                    found >= wanted,
                    found > wanted,
                ];
                let is_met = outcomes.get((words[0] >> 28 & 7) as usize) == Some(&true);
                let may_end_early = model.version < 90100 && model.version != 90010;
                require!(
                    is_met || !(may_end_early && holds_to_rocr_path),
                    LeftRocrPath,
                    "an SDMA poll has to wait, and on {} that sometimes ends early; wait on the host",
                    model.target
                );
                if let Some(checker) = context.hardware.checks.full().filter(|_| is_met) {
                    checker.awaited(context.queue.key(), signal_around(aligned(4)?));
                }
                return Ok(is_met);
            }
            Operation::Fence => {
                let needs_host_bit = holds_to_rocr_path && model.generation() == Generation::Gfx12;
                require!(
                    !needs_host_bit
                        || words[0] & FENCE_IN_HOST_MEMORY != 0
                        || !pages.find(aligned(4)?)?.is_host_memory(),
                    LeftRocrPath,
                    "an SDMA fence writes host memory without bit 20 of its header"
                );
                self.end_submission(context, aligned(4)?)?;
                pages.write(aligned(4)?, &words[3].to_le_bytes())?;
            }
            Operation::Atomic => {
                let target = aligned(8)?;
                self.end_submission(context, target)?;
                require!(
                    words[0] >> 25 == ATOMIC_ADD_64,
                    NotEmulated,
                    "the SDMA atomic operation {} is sent",
                    words[0] >> 25
                );
                let word = pages.word(target)?;
                let possible = context.device.config.pcie_atomics || !pages.find(target)?.is_host_memory();
                require!(
                    possible,
                    NoPcieAtomics,
                    "an SDMA atomic is sent to host memory at {target:#x}; use a fence"
                );
                word.fetch_add(address(&words[3..]), Ordering::AcqRel);
            }
            Operation::Trap => {
                context.hardware.report.count(|counters| counters.interrupts += 1);
                context.hardware.events.interrupt(words[1] & 0xFFF_FFFF);
            }
            Operation::Timestamp => {
                pages.word(aligned(8)?)?.store(context.hardware.clock(), Ordering::Release)
            }
            Operation::CacheControl => {
                self.l2_is_fresh |= words[2] & GCR_L2_INVALIDATE != 0;
                self.l2_is_dirty &= words[2] & GCR_L2_WRITE_BACK == 0;
                context.announce_cache_command(words[2] >> 16)?;
            }
        }
        Ok(true)
    }

    /// Somebody is about to be told that the work is done, by a change at `address`.
    fn end_submission(&mut self, context: Context<'_>, address: u64) -> Result<(), Stop> {
        require!(
            !self.l2_is_dirty,
            MissingCacheCommand,
            "an SDMA write to cached memory is signalled before L2 is written back"
        );
        self.l2_is_fresh = false;
        if let Some(checker) = context.hardware.checks.full() {
            checker.end(
                &checker.begin(context.queue.key(), self.read, true, None),
                Some(signal_around(address)),
            );
        }
        Ok(())
    }

    /// Shows the checker some bytes that are about to be written.
    fn check_transfer(
        &mut self,
        context: Context<'_>,
        source: Option<u64>,
        target: Range<u64>,
    ) -> Result<(), Stop> {
        let (checks, queue) = (&context.hardware.checks, context.queue.key());
        let Some(checker) = checks.full() else { return Ok(()) };
        let work = self.work.get_or_insert_with(|| checker.begin(queue, self.read, true, None));
        checker.copy(work, context.pages, source, target);
        let findings = checker.conclude(work);
        if findings.is_empty() || !checks.stops {
            return Ok(());
        }
        // A copy engine has no exceptions of its own.
        checks.note_findings(queue, &findings);
        Err(Stop::Finding)
    }

    /// Checks the two ends of a copy, fill or write.
    fn begin_transfer(&mut self, context: Context<'_>, source: Option<u64>, target: u64) -> Result<(), Stop> {
        let from = source.map(|source| context.pages.find(source)).transpose()?;
        let to = context.pages.find(target).map_err(|fault| Fault { is_store: true, ..fault })?;
        from.into_iter().chain([to]).for_each(|mapping| mapping.memory.notice_loss());
        if !context.device.model.is_gfx9() {
            let reads_cached = from.is_some_and(|from| from.memory_type.keeps_stores());
            require!(
                self.l2_is_fresh || !reads_cached,
                MissingCacheCommand,
                "SDMA reads cached memory before L2 is invalidated"
            );
            self.l2_is_dirty |= to.memory_type.keeps_stores();
        }
        Ok(())
    }

    fn move_bytes(&mut self, context: Context<'_>, source: u64, target: u64, bytes: u64) -> Result<(), Stop> {
        self.check_transfer(context, Some(source), target..target.saturating_add(bytes))?;
        let mut buffer = vec![0; CHUNK_BYTES.min(bytes as usize)];
        for offset in (0..bytes).step_by(CHUNK_BYTES) {
            let chunk = &mut buffer[..CHUNK_BYTES.min((bytes - offset) as usize)];
            context.announce_bytes(None, Effect::Load, source.wrapping_add(offset), chunk.len())?;
            context.announce_bytes(None, Effect::Store, target.wrapping_add(offset), chunk.len())?;
            context.pages.read_into(source.wrapping_add(offset), chunk)?;
            context.pages.write(target.wrapping_add(offset), chunk)?;
        }
        self.turn_bytes += bytes;
        Ok(())
    }

    fn copy(&mut self, context: Context<'_>, words: &[u32]) -> Result<bool, Stop> {
        let model = context.device.model;
        // The width of the count, as ROCr's `GpuAgent::CreateBlitSdma` has it.
        let limit: u64 = if model.version < 100300 && model.version != 90010 { 1 << 22 } else { 1 << 30 };
        let (bytes, source, target) = (u64::from(words[1]) + 1, address(&words[3..]), address(&words[5..]));
        require!(
            bytes <= limit,
            BadPacket,
            "an SDMA copy has {bytes} bytes; the most on {} is {limit}",
            model.target
        );
        self.begin_transfer(context, Some(source), target)?;
        let now = (bytes - self.done).min(TURN_BYTES);
        self.move_bytes(context, source + self.done, target + self.done, now)?;
        self.done += now;
        Ok(self.done == bytes)
    }

    fn copy_rectangle(&mut self, context: Context<'_>, words: &[u32]) -> Result<bool, Stop> {
        let (xy_bits, z_bits, pitch_shift) =
            if context.device.model.generation() == Generation::Gfx12 { (16, 14, 16) } else { (14, 11, 13) };
        let field = |word: u32, bits: u32| u64::from(word & ((1 << bits) - 1));
        let element = 1 << (words[0] >> 29);
        let row_address = |side: &[u32], y: u64, z: u64| {
            let (pitch, slice) = (u64::from(side[3] >> pitch_shift) + 1, u64::from(side[4]) + 1);
            let (y, z) = (y + field(side[2] >> 16, xy_bits), z + field(side[3], z_bits));
            address(side).wrapping_add((field(side[2], xy_bits) + y * pitch + z * slice) * element)
        };
        let (width, height) = (field(words[11], xy_bits) + 1, field(words[11] >> 16, xy_bits) + 1);
        let rows = height * (field(words[12], z_bits) + 1);
        while self.done < rows && self.turn_bytes < TURN_BYTES {
            let (y, z) = (self.done % height, self.done / height);
            let (source, target) = (row_address(&words[1..], y, z), row_address(&words[6..], y, z));
            self.begin_transfer(context, Some(source), target)?;
            self.move_bytes(context, source, target, width * element)?;
            self.done += 1;
        }
        Ok(self.done == rows)
    }

    fn fill(&mut self, context: Context<'_>, target: u64, words: &[u32]) -> Result<bool, Stop> {
        require!(words[0] >> 30 == 2, NotEmulated, "an SDMA fill uses an element size other than 4 bytes");
        require!(words[4] < 1 << 22, BadPacket, "an SDMA fill's count of {} does not fit 22 bits", words[4]);
        self.write(context, target, &vec![words[3]; words[4] as usize / 4 + 1]).map(|()| true)
    }

    fn write(&mut self, context: Context<'_>, target: u64, data: &[u32]) -> Result<(), Stop> {
        self.begin_transfer(context, None, target)?;
        self.check_transfer(context, None, target..target + size_of_val(data) as u64)?;
        context.announce_bytes(None, Effect::Store, target, size_of_val(data))?;
        // Pages that nothing has touched hold zeroes already, and take up no memory while they stay so.
        let is_untouched = |mapping: &Mapping| {
            mapping.flags.contains(AllocFlags::WRITABLE)
                && mapping.memory.untouched_bytes(target - mapping.address) >= size_of_val(data) as u64
        };
        if !(data.iter().all(|&word| word == 0) && context.pages.find(target).is_ok_and(is_untouched)) {
            context.pages.write(target, bytemuck::cast_slice(data))?;
        }
        self.turn_bytes += size_of_val(data) as u64;
        Ok(())
    }
}
