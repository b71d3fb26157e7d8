//! An AQL packet, from its fetch to its completion.

use aqlrt_check::Checker;
use aqlrt_loader::KernelDescriptor;
use aqlrt_shader::{CacheControl, Effect};
use kfd_sys::aql::*;
use kfd_sys::firmware::Stall;
use kfd_sys::ioctl::{EC_QUEUE_PACKET_UNSUPPORTED, EC_QUEUE_PACKET_VENDOR_UNSUPPORTED};
use kfd_sys::pm4::VENDOR_FORMAT_INDIRECT_BUFFER;
use serde_json::json;

use super::Context;
use super::announce::coherence;
use super::signal::Signal;
use crate::hardware::{Stop, require};
use crate::observer::Activity;

/// `hsa_amd_barrier_value_packet_t`.
const VENDOR_FORMAT_BARRIER_VALUE: u16 = 2;
const TYPE_AND_BARRIER_BITS: u16 = 0x01FF;
const RESERVED_BITS: u16 = 0xE000;
/// Only so many bytes of kernel arguments are watched for changes.
const WATCHED_KERNARG_BYTES: u32 = 4096;

/// An error that the firmware reports, with its exception code and its value for the inactive signal.
#[derive(Clone, Copy, Debug)]
pub(super) struct Exception(pub u32, pub Stall);

pub(super) enum Kind {
    Dispatch,
    Barrier(Condition),
    Pm4,
    Unsupported(Exception),
}

/// What a barrier packet waits for.
pub(super) enum Condition {
    All(Vec<Signal>),
    Any(Vec<Signal>),
    Value { signal: Option<Signal>, value: i64, mask: u64, comparison: u32 },
}

pub(super) struct Packet {
    pub index: u64,
    pub words: RawPacket,
    pub kind: Kind,
    pub header: Header,
    pub completion: Option<Signal>,
    /// The kernel arguments as they were at the fetch.
    kernargs: Vec<u8>,
}

pub(super) fn slot_address(context: Context<'_>, index: u64) -> u64 {
    context.queue.ring.address + index.wrapping_mul(PACKET_SIZE) % context.queue.ring.bytes
}

/// Whether the slot of packet `index` holds a packet.
pub(super) fn is_published(context: Context<'_>, index: u64) -> Result<bool, Stop> {
    Ok(context.pages.load(slot_address(context, index))? as u8 != HSA_PACKET_TYPE_INVALID)
}

impl Packet {
    pub fn fetch(context: Context<'_>, index: u64) -> Result<Self, Stop> {
        let words: RawPacket = context.pages.read(slot_address(context, index))?;
        context.hardware.report.record("packet", || {
            json!({"queue": context.queue.id, "index": index, "words": bytemuck::cast::<_, [u32; 16]>(words)})
        });
        let dependency = |&handle: &u64| Signal::new(context, "dependency signal", handle);
        let dependencies = || {
            words[1..6].iter().filter_map(|handle| dependency(handle).transpose()).collect::<Result<_, _>>()
        };
        let kind = match (words[0] as u8, (words[0] >> 16) as u16) {
            (HSA_PACKET_TYPE_KERNEL_DISPATCH, _) => Kind::Dispatch,
            (HSA_PACKET_TYPE_BARRIER_AND, _) => Kind::Barrier(Condition::All(dependencies()?)),
            (HSA_PACKET_TYPE_BARRIER_OR, _) => Kind::Barrier(Condition::Any(dependencies()?)),
            (HSA_PACKET_TYPE_VENDOR_SPECIFIC, VENDOR_FORMAT_INDIRECT_BUFFER) => Kind::Pm4,
            (HSA_PACKET_TYPE_VENDOR_SPECIFIC, VENDOR_FORMAT_BARRIER_VALUE) => {
                let (value, mask, comparison) = (words[2] as i64, words[3], words[4] as u32);
                Kind::Barrier(Condition::Value { signal: dependency(&words[1])?, value, mask, comparison })
            }
            (HSA_PACKET_TYPE_VENDOR_SPECIFIC, _) => {
                Kind::Unsupported(Exception(EC_QUEUE_PACKET_VENDOR_UNSUPPORTED, Stall::VENDOR_PACKET))
            }
            _ => Kind::Unsupported(Exception(EC_QUEUE_PACKET_UNSUPPORTED, Stall::FORMAT)),
        };
        // The firmware reports an unknown type whatever the rest of the packet holds. ROCr's test
        // `QueueValidationForInvalidPacket` expects that of a header of all ones.
        let (bits, completion) = match kind {
            Kind::Unsupported(_) => (words[0] as u16 & TYPE_AND_BARRIER_BITS, 0),
            _ => (words[0] as u16, words[7]),
        };
        let Some(header) = Header::from_bits(bits).filter(|_| bits & RESERVED_BITS == 0) else {
            let detail = format!("the header {bits:#06x} of packet {index} uses reserved bits");
            return Err(Stop::Violation(crate::Rule::BadPacket, detail));
        };
        context.hardware.report.count(|counters| {
            counters.packets += 1;
            counters.acquire_fences[header.acquire as usize] += 1;
            counters.release_fences[header.release as usize] += 1;
        });
        let completion = Signal::new(context, "completion signal", completion)?;
        let mut packet = Self { index, words, kind, header, completion, kernargs: Vec::new() };
        if matches!(packet.kind, Kind::Dispatch) && !context.hardware.skips_kernels {
            // Whatever is wrong with the addresses comes out at the launch.
            let descriptor = packet.read_descriptor(context);
            let bytes = descriptor.map_or(0, |descriptor| descriptor.kernarg_size.min(WATCHED_KERNARG_BYTES));
            packet.kernargs = packet.read_kernargs(context, bytes as usize).unwrap_or_default();
        }
        Ok(packet)
    }

    pub fn as_dispatch(&self) -> hsa_kernel_dispatch_packet_t {
        bytemuck::cast(self.words)
    }

    fn read_kernargs(&self, context: Context<'_>, bytes: usize) -> Result<Vec<u8>, Stop> {
        let mut kernargs = vec![0; bytes];
        context.announce_bytes(Some(self.index), Effect::Fetch, self.as_dispatch().kernarg_address, bytes)?;
        context.pages.read_into(self.as_dispatch().kernarg_address, &mut kernargs)?;
        Ok(kernargs)
    }

    pub fn acquire(&self, context: Context<'_>) -> Result<(), Stop> {
        let invalidate = coherence(self.header.acquire);
        context.announce(&Activity::Fence(CacheControl { write_back: None, invalidate }))
    }

    /// Does the release fence, once the packet's work has ended.
    pub fn release(&self, context: Context<'_>) -> Result<(), Stop> {
        context.announce(&Activity::Completion {
            actor: context.actor(Some(self.index)),
            release: coherence(self.header.release),
            signals: self.completion.is_some(),
        })
    }

    /// The descriptor of a dispatch's kernel.
    pub fn read_descriptor(&self, context: Context<'_>) -> Result<KernelDescriptor, Stop> {
        let address = self.as_dispatch().kernel_object;
        context.announce_bytes(Some(self.index), Effect::Fetch, address, size_of::<KernelDescriptor>())?;
        Ok(context.pages.read(address)?)
    }

    pub fn check_kernargs_unchanged(&self, context: Context<'_>) -> Result<(), Stop> {
        // Comparing two empty vectors is slow: glibc's `memcmp` makes a masked load from their dangling pointers.
        require!(
            self.kernargs.is_empty() || self.read_kernargs(context, self.kernargs.len())? == self.kernargs,
            KernargsChanged,
            "the kernel arguments at {:#x} changed before packet {} of queue {} had completed",
            self.as_dispatch().kernarg_address,
            self.index,
            context.queue.id
        );
        Ok(())
    }

    pub fn check_unchanged(&self, context: Context<'_>) -> Result<(), Stop> {
        require!(
            context.pages.read::<RawPacket>(slot_address(context, self.index))? == self.words,
            PacketChanged,
            "packet {} of queue {} changed after its header was stored and before the read index passed it",
            self.index,
            context.queue.id
        );
        Ok(())
    }

    /// Marks the packet's slot invalid. The read index follows.
    pub fn free_slot(&self, context: Context<'_>) -> Result<(), Stop> {
        self.check_unchanged(context)?;
        Ok(context.pages.write(slot_address(context, self.index), &[HSA_PACKET_TYPE_INVALID])?)
    }
}

impl Condition {
    /// Tells the checker which signals have ended the wait.
    pub fn note_end(&self, context: Context<'_>, checker: &Checker) {
        let note = |signal: &Signal| checker.awaited(context.queue.key(), signal.handle());
        match self {
            Self::All(signals) => signals.iter().for_each(note),
            Self::Any(signals) => {
                signals.iter().filter(|signal| matches!(signal.value(context), Ok(0))).for_each(note)
            }
            Self::Value { signal, .. } => signal.iter().for_each(note),
        }
    }

    pub fn is_met(&self, context: Context<'_>) -> Result<bool, Stop> {
        let at_zero = |signals: &[Signal]| {
            signals
                .iter()
                .try_fold(0, |count, signal| Ok::<_, Stop>(count + usize::from(signal.value(context)? == 0)))
        };
        Ok(match *self {
            Self::All(ref signals) => at_zero(signals)? == signals.len(),
            Self::Any(ref signals) => at_zero(signals)? > 0 || signals.is_empty(),
            Self::Value { signal: None, .. } => true,
            Self::Value { signal: Some(signal), value, mask, comparison } => {
                let found = (signal.value(context)? & mask) as i64;
                require!(comparison < 4, BadPacket, "a barrier-value packet has the condition {comparison}");
                [found == value, found != value, found < value, found >= value][comparison as usize]
            }
        })
    }
}
