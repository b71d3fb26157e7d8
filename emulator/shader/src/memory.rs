//! GPU memory, reached only through atomic operations on the bus's 64-bit words.

use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering, fence};

use crate::passed::PassedLines;
use crate::{Access, Backing, Bus, Coherence, Effect, LINE_BYTES, Span, Veto, WaveEvent};

/// Why an instruction could not complete.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Exception {
    PageFault {
        address: u64,
        access: Access,
        mapped: bool,
    },
    /// An address that no page table covers, or a misaligned atomic: the wave traps.
    MemoryViolation,
    /// A store outside the wave's scratch slot.
    ScratchOverflow,
    Unsupported,
    /// A descriptor asks for something that a card has and this core lacks.
    NotEmulated(&'static str),
    /// A descriptor with which a card gives nonsense.
    BadDescriptor(&'static str),
    Vetoed,
}

const NO_SPAN: Span = Span { address: 0, words: &[], writable: false, executable: false };
/// No word has this address.
const NO_WORD: u64 = 1;

/// Addresses have 48 bits and are sign-extended.
pub(crate) fn is_canonical(address: u64) -> bool {
    matches!(address as i64 >> 47, 0 | -1)
}

/// One thread's access to GPU memory.
///
/// Consecutive accesses to one word within an instruction become one, which keeps aligned 64-bit accesses
/// atomic and lets neighbouring lanes share a plain store.
pub(crate) struct Memory<'a> {
    pub bus: &'a dyn Bus,
    pub is_observed: bool,
    /// The span that a lane last used.
    current: Span<'a>,
    spans: [Span<'a>; 8],
    /// How many have been put there. A new one replaces the oldest.
    translations: usize,
    /// The address and value of the word that this instruction last read.
    read: (u64, u64),
    pub passed: PassedLines<'a>,
    pending: Option<Store<'a>>,
    /// What the bus last said of the memory that zeroes were stored to.
    untouched: Range<u64>,
    present: Range<u64>,
    /// Whether this instruction has left out its store of zeroes.
    has_skipped: bool,
}

struct Store<'a> {
    address: u64,
    word: &'a AtomicU64,
    value: u64,
    mask: u64,
}

impl<'a> Memory<'a> {
    pub fn new(bus: &'a dyn Bus) -> Self {
        Self {
            bus,
            is_observed: bus.is_observed(),
            current: NO_SPAN,
            spans: [NO_SPAN; 8],
            translations: 0,
            read: (NO_WORD, 0),
            passed: PassedLines::new(),
            pending: None,
            untouched: 0..0,
            present: 0..0,
            has_skipped: false,
        }
    }

    pub fn announce(&self, event: WaveEvent<'_>) -> Result<(), Exception> {
        self.passed.forget();
        if self.is_observed { self.bus.observe(event).map_err(|Veto| Exception::Vetoed) } else { Ok(()) }
    }

    /// A plain load of some dwords, if they lie in one line and the observer passes that.
    #[inline(always)]
    pub fn pass_line<const DWORDS: usize>(&mut self, address: u64) -> Option<[u32; DWORDS]> {
        let line = Some(address & !(LINE_BYTES - 1))
            .filter(|line| address - line + 4 * DWORDS as u64 <= LINE_BYTES)?;
        let words = self.words(line, 8, Access::Read)?.first_chunk()?;
        self.passed.offer(line, words, || !self.is_observed || self.bus.pass_load(line, 1));
        self.passed.repeat(address)
    }

    /// Announces a read that the hardware makes for a wave, and not an instruction.
    pub fn announce_read(&self, effect: Effect, address: u64, bytes: u64) -> Result<(), Exception> {
        let range = address..address.saturating_add(bytes);
        let ranges = std::slice::from_ref(&range);
        self.announce(WaveEvent::Access { effect, coherence: Coherence::Workgroup, ranges })
    }

    #[inline(always)]
    fn within(span: &Span<'a>, address: u64, access: Access) -> Option<&'a AtomicU64> {
        let allowed = match access {
            Access::Read => true,
            Access::Write => span.writable,
            Access::Execute => span.executable,
        };
        span.words.get((address.wrapping_sub(span.address) / 8) as usize).filter(|_| allowed)
    }

    #[inline(always)]
    fn word(&mut self, address: u64, access: Access) -> Result<&'a AtomicU64, Exception> {
        match Self::within(&self.current, address, access) {
            Some(word) => Ok(word),
            None => self.translate(address, access),
        }
    }

    #[inline(never)]
    fn translate(&mut self, address: u64, access: Access) -> Result<&'a AtomicU64, Exception> {
        if !is_canonical(address) {
            return Err(Exception::MemoryViolation);
        }
        self.current = *self.span(address).ok_or(Exception::PageFault { address, access, mapped: false })?;
        Self::within(&self.current, address, access).ok_or(Exception::PageFault {
            address,
            access,
            mapped: true,
        })
    }

    #[inline(always)]
    fn span(&mut self, address: u64) -> Option<&Span<'a>> {
        let known = self.spans.iter().position(|span| Self::within(span, address, Access::Read).is_some());
        let index = if let Some(index) = known { index } else { self.add_span(address)? };
        Some(&self.spans[index])
    }

    #[cold]
    #[inline(never)]
    fn add_span(&mut self, address: u64) -> Option<usize> {
        let index = self.translations % self.spans.len();
        self.spans[index] = is_canonical(address).then(|| self.bus.translate(address))??;
        self.translations += 1;
        Some(index)
    }

    /// The `count` words from `address`, if they are aligned, in one mapping and open to `access`.
    #[inline(always)]
    pub fn words(&mut self, address: u64, count: usize, access: Access) -> Option<&'a [AtomicU64]> {
        let span = self.span(address)?;
        Self::within(span, address, access).filter(|_| address.is_multiple_of(8))?;
        span.words[(address.wrapping_sub(span.address) / 8) as usize..].get(..count)
    }

    /// Says whether a store of zeroes to `bytes` is left out, because nothing has touched them yet.
    ///
    /// The store counts as made at the moment when the bus said so. That answer is kept only while this thread does
    /// nothing else with memory and meets no global barrier: until then it cannot have learnt of a later store by another, nor made one itself.
    pub fn skips_zeroes(&mut self, bytes: Range<u64>) -> bool {
        if !self.untouched.contains(&bytes.start) && !self.present.contains(&bytes.start) {
            (self.untouched, self.present) = match self.bus.backing(bytes.start) {
                Backing::Untouched(known) => (known, 0..0),
                Backing::Present(known) => (0..0, known),
            };
        }
        self.has_skipped = bytes.end <= self.untouched.end;
        self.has_skipped
    }

    /// Ends an instruction that did not go through [`load`](Self::load) or [`store`](Self::store).
    #[inline(always)]
    pub fn forget_untouched(&mut self) {
        self.untouched.end = 0;
    }

    /// The instruction word at `address`.
    pub fn fetch(&mut self, address: u64) -> Result<u32, Exception> {
        Ok((self.word(address, Access::Execute)?.load(Ordering::Acquire) >> (address % 8 * 8)) as u32)
    }

    /// The bytes from `address` to the end of its dword, and perhaps more above them.
    #[inline(always)]
    pub fn load(&mut self, address: u64) -> Result<u32, Exception> {
        if self.read.0 != address & !7 {
            self.read = (address & !7, self.word(address, Access::Read)?.load(Ordering::Acquire));
        }
        Ok((self.read.1 >> (address % 8 * 8)) as u32)
    }

    /// Stores the bits of `value` that are in `mask`, which do not cross a dword boundary.
    #[inline(always)]
    pub fn store(&mut self, address: u64, value: u32, mask: u32) -> Result<(), Exception> {
        let shift = address % 8 * 8;
        let (value, mask) = (u64::from(value & mask) << shift, u64::from(mask) << shift);
        match &mut self.pending {
            Some(store) if store.address == address & !7 => {
                store.value = store.value & !mask | value;
                store.mask |= mask;
            }
            _ => {
                self.commit();
                let word = self.word(address, Access::Write)?;
                self.pending = Some(Store { address: address & !7, word, value, mask });
            }
        }
        Ok(())
    }

    #[inline(always)]
    fn commit(&mut self) {
        match self.pending.take() {
            Some(Store { word, value, mask: u64::MAX, .. }) => word.store(value, Ordering::Release),
            Some(Store { word, value, mask, .. }) => {
                word.update(Ordering::Release, Ordering::Relaxed, |old| old & !mask | value);
            }
            None => {}
        }
    }

    /// Atomically replaces the 32 or 64 bits at `address`, and returns what they were.
    pub fn update(
        &mut self,
        address: u64,
        wide: bool,
        change: impl Fn(u64) -> u64,
    ) -> Result<u64, Exception> {
        let (size, mask) = if wide { (8, u64::MAX) } else { (4, u32::MAX.into()) };
        if !address.is_multiple_of(size) {
            return Err(Exception::MemoryViolation);
        }
        let shift = address % 8 * 8;
        let old = self.word(address, Access::Write)?.update(Ordering::SeqCst, Ordering::SeqCst, |word| {
            word & !(mask << shift) | (change(word >> shift & mask) & mask) << shift
        });
        Ok(old >> shift & mask)
    }

    /// Ends an instruction. If it `publishes`, its stores become visible before any later load, as they would
    /// after the wait that a program puts between the two.
    #[inline(always)]
    pub fn finish(&mut self, publishes: bool) {
        self.read.0 = NO_WORD;
        self.commit();
        if std::mem::take(&mut self.has_skipped) {
            return;
        }
        self.forget_untouched();
        if publishes {
            fence(Ordering::SeqCst);
        }
    }
}
