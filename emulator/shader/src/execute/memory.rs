//! Loads, stores and atomics on global memory, scratch and LDS.

use std::sync::atomic::Ordering;

use super::Machine;
use super::buffer::Buffer;
use crate::Access;
use crate::alu::Function;
use crate::lanes::{Register, bits, join, lanes_in, signed_bits};
use crate::memory::Exception;
use crate::operation::{Action, Address, Field, MemoryOp, ScalarMemoryOp};
use crate::wave::{Wave, scalar};

/// Where a byte is.
#[derive(Clone, Copy)]
pub(crate) enum Location {
    Global(u64),
    /// Global memory that ought to lie in the wave's scratch slot.
    Scratch(u64),
    Lds(u32),
    /// Out of a buffer's range: it reads as 0 and ignores writes.
    Nowhere,
}

impl Location {
    /// Whether `size` bytes from here stay within one dword.
    #[inline(always)]
    pub fn holds(self, size: u32) -> bool {
        let low_bits = match self {
            Self::Global(address) | Self::Scratch(address) => address as u32,
            Self::Lds(address) => address,
            Self::Nowhere => 0,
        };
        low_bits % 4 + size <= 4
    }
}

/// Gives the location of the `size` bytes at `offset` from a lane's address.
pub(super) trait Locate: Fn(usize, i32, u32) -> Location {}
impl<F: Fn(usize, i32, u32) -> Location> Locate for F {}

#[inline(always)]
fn extend(value: u32, bytes: u32, signed: bool) -> u32 {
    if signed { signed_bits(value, 0, 8 * bytes) as u32 } else { bits(value, 0, 8 * bytes) }
}

/// What a register that held `old` holds after a load of `size` bytes, which are the low ones of `value`.
#[inline(always)]
pub(crate) fn loaded(old: u32, value: u32, (size, signed, field): (u32, bool, Field), sram_ecc: bool) -> u32 {
    // ECC covers whole registers, so a load cannot keep half of one (LLVM's `d16PreservesUnusedBits`).
    let kept = if sram_ecc { 0 } else { old };
    if size == 4 { value } else { field.insert(kept, extend(value, size, signed)) }
}

impl Machine<'_> {
    #[inline(never)]
    pub(super) fn vector_memory(&mut self, wave: &mut Wave, op: &MemoryOp) -> Result<(), Exception> {
        self.with_addresses::<false>(wave, op)?;
        let stores = matches!(op.action, Action::Store { .. });
        self.memory.finish(stores && !matches!(op.address, Address::Scratch { .. } | Address::Lds { .. }));
        if let Some(size) = op.transposed {
            super::cross_lane::transpose(wave, op.destination, size as usize);
        }
        Ok(())
    }

    /// Works out how the lanes find their addresses. Then it makes the access, or only `LISTS` its pieces.
    #[inline(always)]
    pub(super) fn with_addresses<const LISTS: bool>(
        &mut self,
        wave: &mut Wave,
        op: &MemoryOp,
    ) -> Result<(), Exception> {
        // Addresses are copied because a load may overwrite their registers.
        let copy =
            |register: Option<u16>| register.map_or(Register::ZERO, |register| wave.vector(register).clone());
        let (scratch, lanes) = (wave.pair(scalar::FLAT_SCRATCH), wave.width.lanes() as u64);
        // Scratch interleaves the lanes' dwords.
        let private = move |lane: usize, offset: u32| {
            let offset = u64::from(offset);
            Location::Scratch(scratch.wrapping_add((offset & !3) * lanes + 4 * lane as u64 + offset % 4))
        };

        match op.address {
            Address::Global { vector, base } => {
                let (low, high) = (copy(Some(vector)), copy(base.is_none().then_some(vector + 1)));
                let base = base.map_or(0, |base| wave.pair(base));
                self.access::<LISTS>(wave, op, |lane: usize, offset: i32, _| {
                    Location::Global(
                        base.wrapping_add(join(low.0[lane], high.0[lane])).wrapping_add_signed(offset.into()),
                    )
                })
            }
            Address::Flat(vector) => {
                let (low, high) = (copy(Some(vector)), copy(Some(vector + 1)));
                let dispatch = &self.launch.dispatch;
                let [lds, scratch] =
                    [dispatch.lds_aperture, dispatch.scratch_aperture].map(|base| Some((base? >> 32) as u32));
                let ignored = if self.launch.isa.ignores_flat_offset { op.offset } else { 0 };
                self.access::<LISTS>(wave, op, |lane: usize, offset: i32, _| {
                    match (low.0[lane], high.0[lane]) {
                        (low, high) if Some(high) == lds => Location::Lds(low.wrapping_add_signed(offset)),
                        (low, high) if Some(high) == scratch => {
                            private(lane, low.wrapping_add_signed(offset))
                        }
                        (low, high) => {
                            Location::Global(join(low, high).wrapping_add_signed((offset - ignored).into()))
                        }
                    }
                })
            }
            Address::Scratch { vector, scalar } => {
                let (offsets, base) = (copy(vector), wave.word(scalar));

                self.access::<LISTS>(wave, op, |lane: usize, offset, _| {
                    private(lane, base.wrapping_add(offsets.0[lane]).wrapping_add_signed(offset))
                })
            }
            Address::Lds { vector, scalar } => {
                let (offsets, base) = (copy(Some(vector)), wave.word(scalar) & 0xffff);
                self.access::<LISTS>(wave, op, |lane: usize, offset, _| {
                    Location::Lds(base.wrapping_add(offsets.0[lane]).wrapping_add_signed(offset))
                })
            }
            Address::Buffer { resource, index, offset, scalar } => {
                let buffer =
                    Buffer::new(wave, resource, self.launch.isa.family, index.is_some(), wave.word(scalar));
                let (indices, offsets) = (copy(index), copy(offset));
                self.access::<LISTS>(wave, op, |lane: usize, offset: i32, size| {
                    // The register and the constant wrap at 32 bits, so a negative register can be valid. The
                    // later bytes of an access do not wrap, so all of one at -1 is out of range.
                    let start = offsets.0[lane].wrapping_add_signed(op.offset);
                    let offset = u64::from(start) + u64::from(offset.abs_diff(op.offset));
                    buffer.locate(lane, indices.0[lane], offset, size)
                })
            }
        }
    }

    #[inline(never)]
    fn access<const LISTS: bool>(
        &mut self,
        wave: &mut Wave,
        op: &MemoryOp,
        locate: impl Locate,
    ) -> Result<(), Exception> {
        if LISTS {
            self.list_lanes(wave, op, locate);
            return Ok(());
        }
        if let Some(outcome) = self.transfer_in_bulk(wave, op, &locate) {
            return outcome;
        }
        self.announce_lanes(wave, op, &locate)?;
        for (part, offset) in [Some(op.offset), op.second_offset].into_iter().flatten().enumerate() {
            match op.action {
                Action::Load { bytes, signed, field } => {
                    let (size, dwords) = (bytes.min(4), bytes.div_ceil(4) as usize);
                    let (exec, sram_ecc) = (wave.exec(), self.launch.dispatch.sram_ecc);
                    let registers =
                        &mut wave.vectors[usize::from(op.destination) + part * dwords..][..dwords];
                    for lane in lanes_in(exec) {
                        for (register, offset) in registers.iter_mut().zip((offset..).step_by(4)) {
                            let value = self.load(&locate, lane, offset, size)?;
                            let word = &mut register.0[lane];
                            *word = loaded(*word, value, (size, signed, field), sram_ecc);
                        }
                    }
                }
                Action::Store { bytes, high_half } => {
                    let (size, shift) = (bytes.min(4), Field::half(high_half).first);
                    let registers = &wave.vectors[op.data[part].into()..][..bytes.div_ceil(4) as usize];
                    for lane in lanes_in(wave.exec()) {
                        for (register, offset) in registers.iter().zip((offset..).step_by(4)) {
                            let (location, value) = (locate(lane, offset, size), register.0[lane] >> shift);
                            if location.holds(size) {
                                self.write(wave, location, value, size)?;
                            } else {
                                self.store_bytes(
                                    wave,
                                    &locate,
                                    lane,
                                    offset,
                                    &value.to_le_bytes()[..size as usize],
                                )?;
                            }
                        }
                    }
                }
                Action::LoadToLds { bytes, signed } => {
                    self.load_to_lds(wave, &locate, offset, bytes, signed)?
                }
                Action::LoadTiles { .. } if wave.exec() == 0 => {}
                Action::LoadTiles { element } => self.load_tiles(wave, &locate, op, element)?,
                Action::Atomic { ref update, returns, .. } => {
                    let wide = update.result.is_wide();
                    let destination =
                        returns.then_some(op.destination + (part as u16) * (1 + u16::from(wide)));
                    self.atomics(wave, &locate, offset, update, [op.data[part], op.data[1]], destination)?;
                }
            }
        }
        Ok(())
    }

    /// The commonest case, done a word at a time: all lanes load or store whole dwords, side by side.
    #[inline(always)]
    fn transfer_in_bulk(
        &mut self,
        wave: &mut Wave,
        op: &MemoryOp,
        locate: &impl Locate,
    ) -> Option<Result<(), Exception>> {
        const STAGED: usize = 4 * 64;
        let (bytes, first, access) = match op.action {
            Action::Load { bytes: bytes @ 4.., .. } => (bytes, op.destination, Access::Read),
            Action::Store { bytes: bytes @ 4.., .. } => (bytes, op.data[0], Access::Write),
            _ => return None,
        };
        let address = |lane, byte: u32| match locate(lane, op.offset + byte as i32, bytes - byte) {
            Location::Global(address) => Some(address),
            Location::Scratch(address) => wave.scratch.contains(&address).then_some(address),
            Location::Lds(_) | Location::Nowhere => None,
        };
        let (start, lanes) = (address(0, 0)?, wave.width.lanes());
        let follows = |lane: usize, byte| {
            address(lane, byte) == Some(start.wrapping_add((lane as u32 * bytes + byte).into()))
        };
        if wave.exec() != wave.width.mask()
            || !follows(0, bytes - 4)
            || !(1..lanes).all(|lane| follows(lane, 0))
        {
            return None;
        }
        let (dwords, mut staged) = (bytes as usize / 4, [0; STAGED]);
        let words = self.memory.words(start, lanes * dwords / 2, access)?;
        let whole = [locate(0, op.offset, bytes)];
        if let Err(veto) = self.announce_pieces((&op.action, op.coherence), whole, lanes as u32 * bytes) {
            return Some(Err(veto));
        }
        let registers = wave.vectors[first.into()..][..dwords].iter_mut().enumerate();
        if access == Access::Read {
            for (pair, word) in staged.as_chunks_mut().0.iter_mut().zip(words) {
                let value = word.load(Ordering::Acquire);
                *pair = [value as u32, (value >> 32) as u32];
            }
            for (dword, register) in registers {
                register.update(wave.width, |lane, _| staged[(lane * dwords + dword) % STAGED]);
            }
        } else {
            for (dword, register) in registers {
                (0..lanes).for_each(|lane| staged[(lane * dwords + dword) % STAGED] = register.0[lane]);
            }
            let is_zero = staged[..lanes * dwords].iter().fold(0, |bits, dword| bits | dword) == 0;
            if !(is_zero && self.memory.skips_zeroes(start..start + size_of_val(words) as u64)) {
                for (&[low, high], word) in staged.as_chunks().0.iter().zip(words) {
                    word.store(join(low, high), Ordering::Release);
                }
            }
        }
        Some(Ok(()))
    }

    /// At least `size` bytes, with anything above them.
    #[inline(always)]
    fn load(&mut self, locate: &impl Locate, lane: usize, offset: i32, size: u32) -> Result<u32, Exception> {
        let location = locate(lane, offset, size);
        if location.holds(size) { self.read(location) } else { self.load_bytes(locate, lane, offset, size) }
    }

    #[inline(never)]
    fn load_bytes(
        &mut self,
        locate: &dyn Locate,
        lane: usize,
        offset: i32,
        size: u32,
    ) -> Result<u32, Exception> {
        (0..size as i32).try_fold(0, |value, byte| {
            Ok(value | (self.read(locate(lane, offset + byte, 1))? & 0xff) << (8 * byte))
        })
    }

    #[inline(never)]
    fn store_bytes(
        &mut self,
        wave: &Wave,
        locate: &dyn Locate,
        lane: usize,
        offset: i32,
        bytes: &[u8],
    ) -> Result<(), Exception> {
        (offset..)
            .zip(bytes)
            .try_for_each(|(offset, &byte)| self.write(wave, locate(lane, offset, 1), byte.into(), 1))
    }

    /// LDS beyond the workgroup's allocation behaves like [`Location::Nowhere`].
    #[inline(always)]
    fn read(&mut self, location: Location) -> Result<u32, Exception> {
        match location {
            Location::Global(address) | Location::Scratch(address) => self.memory.load(address),
            Location::Lds(address) => {
                Ok(self.lds.get(address as usize / 4).map_or(0, |word| word >> (address % 4 * 8)))
            }
            Location::Nowhere => Ok(0),
        }
    }

    #[inline(always)]
    fn write(&mut self, wave: &Wave, location: Location, value: u32, size: u32) -> Result<(), Exception> {
        match location {
            Location::Scratch(address) if !wave.scratch.contains(&address) => {
                return Err(Exception::ScratchOverflow);
            }
            Location::Global(address) | Location::Scratch(address) => {
                self.memory.store(address, value, Field { first: 0, count: 8 * size }.mask())?;
            }
            Location::Lds(address) => {
                if let Some(word) = self.lds.get_mut(address as usize / 4) {
                    *word = Field { first: address % 4 * 8, count: 8 * size }.insert(*word, value);
                }
            }
            Location::Nowhere => {}
        }
        Ok(())
    }

    #[inline(never)]
    fn load_to_lds(
        &mut self,
        wave: &Wave,
        locate: &dyn Locate,
        offset: i32,
        bytes: u32,
        signed: bool,
    ) -> Result<(), Exception> {
        let (size, base) =
            (bytes.min(4), bits(wave.scalar(scalar::M0), 0, 18).wrapping_add_signed(offset) & !3);
        for lane in lanes_in(wave.exec()) {
            let slot = base.wrapping_add(lane as u32 * bytes.next_power_of_two().max(4));
            for byte in (0..bytes).step_by(4) {
                let value = extend(self.load(&locate, lane, offset + byte as i32, size)?, size, signed);
                self.write(wave, Location::Lds(slot.wrapping_add(byte)), value, 4)?;
            }
        }
        Ok(())
    }

    /// Eight lanes address the rows of each tile, and each lane gets a column. The lanes of two tiles of bytes
    /// take turns in fours, as hipBLASLt's kernels lay out their addresses.
    #[inline(never)]
    fn load_tiles(
        &mut self,
        wave: &mut Wave,
        locate: &dyn Locate,
        op: &MemoryOp,
        element: u32,
    ) -> Result<(), Exception> {
        let bytes = element / 8;
        for lane in 0..32 {
            let (tile, column) = (lane / 8, lane as u32 % 8);
            for (row, first) in (0..8).zip((0..).step_by(element as usize)) {
                let source = match bytes {
                    1 => tile / 2 * 16 + row / 4 * 8 + tile % 2 * 4 + row % 4,
                    _ => tile * 8 + row,
                };
                let value = self.load(&locate, source, op.offset + (column * bytes) as i32, bytes)?;
                let word = &mut wave.vector_mut(op.destination + first as u16 / 32).0[lane];
                *word = Field { first: first % 32, count: element }.insert(*word, value);
            }
        }
        Ok(())
    }

    #[inline(never)]
    fn atomics(
        &mut self,
        wave: &mut Wave,
        locate: &dyn Locate,
        offset: i32,
        update: &Function,
        data: [u16; 2],
        destination: Option<u16>,
    ) -> Result<(), Exception> {
        let wide = update.result.is_wide();
        let dwords = 1 + usize::from(wide);
        for lane in lanes_in(wave.exec()) {
            let [a, b] = data.map(|register| wave.vectors.lane(register, lane, wide));
            let change = |old| update.call([old, a, b], false).0;
            let old = match locate(lane, offset, 4 * dwords as u32) {
                Location::Global(address) | Location::Scratch(address) => {
                    self.memory.update(address, wide, change)?
                }
                Location::Lds(address) if !(address as usize).is_multiple_of(4 * dwords) => {
                    return Err(Exception::MemoryViolation);
                }
                Location::Lds(address) => {
                    self.lds.get_mut(address as usize / 4..address as usize / 4 + dwords).map_or(0, |words| {
                        let old = join(words[0], words.get(1).copied().unwrap_or(0));
                        let new = change(old);
                        words.copy_from_slice(&[new as u32, (new >> 32) as u32][..dwords]);
                        old
                    })
                }
                Location::Nowhere => 0,
            };
            if let Some(destination) = destination {
                wave.vectors.set_lane(destination, lane, old, wide);
            }
        }
        Ok(())
    }

    #[inline(never)]
    pub(super) fn count(&mut self, wave: &mut Wave, destination: u16, offset: u32, step: i32) {
        let (exec, width, address) = (wave.exec(), wave.width, bits(wave.scalar(scalar::M0), 0, 16) + offset);
        let old = self.lds.get_mut(address as usize / 4).map_or(0, |word| {
            std::mem::replace(word, word.wrapping_add_signed(step * exec.count_ones() as i32))
        });
        wave.vector_mut(destination).merge(width, &Register([old; 64]), exec, u32::MAX);
    }

    /// Gives the location of some bytes of a scalar access, from their offset into it and their number.
    #[inline(always)]
    pub(super) fn scalar_addresses(
        &self,
        wave: &Wave,
        op: &ScalarMemoryOp,
    ) -> impl Fn(u32, u32) -> Location + use<> {
        let offset = u64::from(wave.word(op.scalar_offset)).wrapping_add_signed(op.offset.into());
        let buffer = op.is_buffer.then(|| Buffer::new(wave, op.base, self.launch.isa.family, false, 0));
        let base = buffer.as_ref().map_or(wave.pair(op.base), |buffer| buffer.base);
        // The address's low bits are ignored.
        move |byte: u32, size: u32| match (offset.wrapping_add(byte.into()), &buffer) {
            (offset, Some(buffer)) if offset >= buffer.bytes() => Location::Nowhere,
            (offset, _) => Location::Global(base.wrapping_add(offset) & !u64::from(size - 1)),
        }
    }

    #[inline(never)]
    pub(super) fn scalar_memory(&mut self, wave: &mut Wave, op: &ScalarMemoryOp) -> Result<(), Exception> {
        let locate = self.scalar_addresses(wave, op);
        let register = |byte: u32| op.data.wrapping_add(byte as u8 / 4);
        let (bytes, size) = (op.action.bytes(), op.action.bytes().min(4));
        let pieces = (0..bytes).step_by(4).map(|byte| locate(byte, size));
        self.announce_pieces((&op.action, op.coherence), pieces, size)?;
        match op.action {
            Action::Load { bytes, signed, .. } => {
                for byte in (0..bytes).step_by(4) {
                    let value = extend(self.read(locate(byte, bytes.min(4)))?, bytes.min(4), signed);
                    wave.set(register(byte), value.into(), false);
                }
            }
            Action::Store { bytes, .. } => {
                for byte in (0..bytes).step_by(4) {
                    self.write(wave, locate(byte, 4), wave.scalar(register(byte)), 4)?;
                }
            }
            Action::Atomic { ref update, returns, .. } => {
                let wide = update.result.is_wide();
                let operand = |byte| {
                    if wide { wave.pair(register(2 * byte)) } else { wave.scalar(register(byte)).into() }
                };
                let old = match locate(0, 4) {
                    Location::Global(address) => self
                        .memory
                        .update(address, wide, |old| update.call([old, operand(0), operand(4)], false).0)?,
                    _ => 0,
                };
                if returns {
                    wave.set(op.data, old, wide);
                }
            }
            Action::LoadToLds { .. } | Action::LoadTiles { .. } => return Err(Exception::Unsupported),
        }
        self.memory.finish(matches!(op.action, Action::Store { .. }));
        Ok(())
    }
}
