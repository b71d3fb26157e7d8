//! One GPU's address space.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use aqlrt_shader::{Backing, Span};
use bytemuck::Pod;
use kfd_sys::PAGE_SIZE;
use kfd_sys::ioctl::AllocFlags;

use super::{HostMemory, MemoryType};

/// An access that the page table does not allow.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Fault {
    pub address: u64,
    pub not_present: bool,
    pub is_store: bool,
}

impl Fault {
    fn not_present(address: u64) -> Self {
        Self { address, not_present: true, is_store: false }
    }
}

/// A buffer as one GPU sees it.
#[derive(Debug)]
pub(crate) struct Mapping {
    pub address: u64,
    /// The buffer, or 0 for shared virtual memory.
    pub handle: u64,
    pub flags: AllocFlags,
    pub memory_type: MemoryType,
    /// Whether this GPU reaches the memory through PCIe.
    pub is_over_pcie: bool,
    pub memory: Arc<HostMemory>,
}

impl Mapping {
    pub fn end(&self) -> u64 {
        self.address + self.memory.bytes()
    }

    /// The whole mapping, for an access at `address`.
    pub fn span(&self, address: u64) -> Result<Span<'_>, Fault> {
        let words = self.memory.words();
        if words.is_empty() {
            return Err(Fault::not_present(address));
        }
        Ok(Span {
            address: self.address,
            words,
            writable: self.flags.contains(AllocFlags::WRITABLE),
            executable: self.flags.contains(AllocFlags::EXECUTABLE),
        })
    }

    /// How the memory from `address` on is backed at this moment.
    pub fn backing(&self, address: u64) -> Backing {
        match self.memory.untouched_bytes(address - self.address) {
            0 if self.memory.file().is_none() => Backing::Present(self.address..self.end()),
            0 => Backing::Present(address..(address + 1).next_multiple_of(PAGE_SIZE)),
            bytes => Backing::Untouched(address..address + bytes),
        }
    }

    /// Whether it is of the GPU's registers, which are not memory.
    pub fn is_registers(&self) -> bool {
        self.flags.intersects(AllocFlags::DOORBELL | AllocFlags::MMIO_REMAP)
    }

    pub fn is_host_memory(&self) -> bool {
        !self.flags.contains(AllocFlags::VRAM)
    }

    pub fn is_cached_host_memory(&self) -> bool {
        self.memory_type.keeps_stores() && self.is_host_memory()
    }
}

/// Mappings by address. Whoever holds its read lock may use the memory.
#[derive(Debug, Default)]
pub(crate) struct PageTable(BTreeMap<u64, Mapping>);

impl PageTable {
    /// Adds a mapping unless it overlaps another, and says whether it did.
    pub fn insert(&mut self, mapping: Mapping) -> bool {
        let last_below_end = self.0.range(..mapping.end()).next_back();
        let free = last_below_end.is_none_or(|(_, other)| other.end() <= mapping.address);
        if free {
            self.0.insert(mapping.address, mapping);
        }
        free
    }

    pub fn remove(&mut self, address: u64) {
        self.0.remove(&address);
    }

    pub fn find(&self, address: u64) -> Result<&Mapping, Fault> {
        let below = self.0.range(..=address).next_back().map(|(_, mapping)| mapping);
        below.filter(|mapping| address < mapping.end()).ok_or(Fault::not_present(address))
    }

    /// The mappings that have some of these addresses, from the highest down.
    pub fn within(&self, addresses: std::ops::Range<u64>) -> impl Iterator<Item = &Mapping> {
        self.0
            .range(..addresses.end)
            .rev()
            .map(|(_, mapping)| mapping)
            .take_while(move |each| each.end() > addresses.start)
    }

    /// Whether every byte of a range is mapped.
    pub fn covers(&self, mut address: u64, bytes: u64) -> bool {
        let end = address.saturating_add(bytes);
        while address < end {
            let Ok(mapping) = self.find(address) else { return false };
            address = mapping.end();
        }
        true
    }

    pub fn span(&self, address: u64) -> Result<Span<'_>, Fault> {
        self.find(address)?.span(address)
    }

    /// The words from the one that holds `address` to the end of its mapping.
    fn words_from(&self, address: u64, write: bool) -> Result<&[AtomicU64], Fault> {
        let span = self.span(address).map_err(|fault| Fault { is_store: write, ..fault })?;
        if write && !span.writable {
            return Err(Fault { address, not_present: false, is_store: true });
        }
        Ok(&span.words[((address - span.address) / 8) as usize..])
    }

    /// Loads the aligned word that holds `address`.
    pub fn load(&self, address: u64) -> Result<u64, Fault> {
        Ok(self.words_from(address, false)?[0].load(Ordering::Acquire))
    }

    /// The aligned word that holds `address`, for changing it.
    pub fn word(&self, address: u64) -> Result<&AtomicU64, Fault> {
        Ok(&self.words_from(address, true)?[0])
    }

    /// Reads in rising order of address, so a packet's header is read before its body.
    pub fn read<T: Pod>(&self, address: u64) -> Result<T, Fault> {
        let mut value = T::zeroed();
        self.read_into(address, bytemuck::bytes_of_mut(&mut value))?;
        Ok(value)
    }

    pub fn read_into(&self, mut address: u64, mut bytes: &mut [u8]) -> Result<(), Fault> {
        while !bytes.is_empty() {
            let words = self.words_from(address, false)?;
            let length = piece(address, bytes.len(), words);
            let (now, later) = bytes.split_at_mut(length);
            if length < 8 {
                let word = words[0].load(Ordering::Acquire).to_le_bytes();
                now.copy_from_slice(&word[address as usize % 8..][..length]);
            }
            for (chunk, word) in now.as_chunks_mut().0.iter_mut().zip(words) {
                *chunk = word.load(Ordering::Acquire).to_le_bytes();
            }
            (address, bytes) = (address + length as u64, later);
        }
        Ok(())
    }

    pub fn write(&self, mut address: u64, mut bytes: &[u8]) -> Result<(), Fault> {
        while !bytes.is_empty() {
            let words = self.words_from(address, true)?;
            let (now, later) = bytes.split_at(piece(address, bytes.len(), words));
            if now.len() < 8 {
                words[0].update(Ordering::Release, Ordering::Relaxed, |word| {
                    let mut word = word.to_le_bytes();
                    word[address as usize % 8..][..now.len()].copy_from_slice(now);
                    u64::from_le_bytes(word)
                });
            }
            for (chunk, word) in now.as_chunks().0.iter().zip(words) {
                word.store(u64::from_le_bytes(*chunk), Ordering::Release);
            }
            (address, bytes) = (address + now.len() as u64, later);
        }
        Ok(())
    }
}

/// How many of `wanted` bytes to move next: part of one word, or whole words of one mapping.
fn piece(address: u64, wanted: usize, words: &[AtomicU64]) -> usize {
    match address as usize % 8 {
        0 if wanted >= 8 => (wanted / 8).min(words.len()) * 8,
        skipped => wanted.min(8 - skipped),
    }
}
