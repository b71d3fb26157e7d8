//! Why the GPU stopped.

use std::fmt;

use kfd_sys::CallError;
use kfd_sys::firmware::Stall;
use kfd_sys::ioctl::*;

/// What stopped a queue or a whole GPU.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Fault {
    /// What happened.
    pub kind: FaultKind,
    /// The index of the GPU.
    pub gpu: usize,
    /// Whether the GPU is lost to this process. If not, only one queue is.
    pub device_lost: bool,
    /// The first few kernels that were submitted and not finished, oldest first.
    pub kernels: Vec<String>,
    /// If the first of those is in a batch or a graph, its position there, from 0.
    pub launch: Option<usize>,
    /// For a page fault, where the page lies, such as "in the page after a 4096-byte buffer".
    pub location: Option<String>,
    /// Where a wave stopped, such as "at k.hip:12, in work-item (3, 0, 0) of workgroup (1, 0, 0)", if that is known.
    pub position: Option<String>,
    pub(crate) has_guard_pages: bool,
}

/// The kinds of [`Fault`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum FaultKind {
    /// A kernel touched memory that the GPU does not map.
    PageFault {
        /// The address of the page.
        page: u64,
        /// Whether the access was a store or an atomic operation.
        is_write: bool,
    },
    /// A kernel trapped, as a failed `assert`, `abort` or `__builtin_trap` does.
    Trap,
    /// A kernel ran something that is no instruction of this GPU.
    IllegalInstruction,
    /// A kernel used an address that no memory can have.
    BadAddress,
    /// A kernel raised an arithmetic exception that it had enabled.
    Arithmetic,
    /// The command processor refused a packet, for the given reason.
    BadPacket(&'static str),
    /// A packet that had none set aside needed scratch memory that could not be had.
    NoScratch(String),
    /// The driver reset the GPU.
    Reset {
        /// Whether an uncorrectable memory error caused it, and not a hang.
        memory_error: bool,
    },
    /// The driver stopped answering.
    Driver(CallError),
    /// A checker stopped the work, for what its text says.
    Finding(String),
}

impl FaultKind {
    /// Each cause with its exception code and, where firmware has one, its stall bit.
    const CAUSES: [(u32, Stall, Self); 13] = [
        (EC_QUEUE_WAVE_ILLEGAL_INSTRUCTION, Stall::ILLEGAL_INSTRUCTION, Self::IllegalInstruction),
        (EC_QUEUE_WAVE_APERTURE_VIOLATION, Stall::APERTURE_VIOLATION, Self::BadAddress),
        (EC_QUEUE_WAVE_MEMORY_VIOLATION, Stall::empty(), Self::BadAddress),
        (EC_QUEUE_WAVE_MATH_ERROR, Stall::empty(), Self::Arithmetic),
        (EC_QUEUE_WAVE_ABORT, Stall::empty(), Self::Trap),
        (EC_QUEUE_WAVE_TRAP, Stall::TRAP, Self::Trap),
        (
            EC_QUEUE_PACKET_DISPATCH_DIM_INVALID,
            Stall::DIMENSIONS,
            Self::BadPacket("its dimensions are invalid"),
        ),
        (
            EC_QUEUE_PACKET_DISPATCH_GROUP_SEGMENT_SIZE_INVALID,
            Stall::LDS_SIZE,
            Self::BadPacket("it asks for too much LDS"),
        ),
        (EC_QUEUE_PACKET_DISPATCH_CODE_INVALID, Stall::CODE, Self::BadPacket("its kernel object is invalid")),
        (EC_QUEUE_PACKET_UNSUPPORTED, Stall::FORMAT, Self::BadPacket("its type is unknown")),
        (
            EC_QUEUE_PACKET_DISPATCH_WORK_GROUP_SIZE_INVALID,
            Stall::WORKGROUP_SIZE,
            Self::BadPacket("its workgroup is too large"),
        ),
        (
            EC_QUEUE_PACKET_DISPATCH_REGISTER_INVALID,
            Stall::REGISTERS,
            Self::BadPacket("its workgroup needs too many registers"),
        ),
        (
            EC_QUEUE_PACKET_VENDOR_UNSUPPORTED,
            Stall::VENDOR_PACKET,
            Self::BadPacket("its vendor format is unknown"),
        ),
    ];

    /// The driver's `EC_QUEUE_*` code for it, if it is an exception of one queue.
    pub fn exception_code(&self) -> Option<u32> {
        let wanted = if matches!(self, Self::Finding(_)) { &Self::Trap } else { self };
        Self::CAUSES.into_iter().find(|(.., kind)| kind == wanted).map(|(code, ..)| code)
    }

    /// The cause that a queue's error word or its inactive signal reports.
    pub(crate) fn of_queue(error_word: u64, stall: Stall) -> Self {
        Self::CAUSES
            .into_iter()
            .find(|(code, bit, _)| error_word >> (code - 1) & 1 != 0 || stall.intersects(*bit))
            .map_or(Self::BadPacket("the firmware gave an unknown reason"), |(_, _, kind)| kind)
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if !matches!(self.kind, FaultKind::Finding(_)) {
            write!(f, "GPU {}: ", self.gpu)?;
        }
        match &self.kind {
            FaultKind::Finding(text) => return f.write_str(text),
            FaultKind::PageFault { page, .. } => write!(f, "page fault at {page:#x}"),
            FaultKind::Trap => write!(f, "a kernel trapped (a failed assert, an abort or a panic)"),
            FaultKind::IllegalInstruction => write!(f, "a kernel ran an illegal instruction"),
            FaultKind::BadAddress => write!(f, "a kernel used an invalid address"),
            FaultKind::Arithmetic => write!(f, "a kernel raised an arithmetic exception"),
            FaultKind::BadPacket(reason) => write!(f, "a packet was refused because {reason}"),
            FaultKind::NoScratch(reason) => write!(f, "a packet {reason}"),
            FaultKind::Reset { memory_error: true } => write!(f, "reset after an uncorrectable memory error"),
            FaultKind::Reset { .. } => write!(f, "reset by the driver after a hang"),
            FaultKind::Driver(error) => write!(f, "{error}"),
        }?;
        for place in self.location.iter().chain(&self.position) {
            write!(f, ", {place}")?;
        }
        if let Some(launch) = self.launch {
            write!(f, ", in launch {launch} of a batch or graph")?;
        }
        if !self.kernels.is_empty() {
            write!(f, "; in flight: {}", self.kernels.join(", "))?;
        }
        if self.device_lost {
            write!(f, "; this process can no longer use the GPU, so restart the process")?;
        } else {
            write!(f, "; its queue has stopped, so continue on a new stream")?;
        }
        if matches!(self.kind, FaultKind::PageFault { .. }) && !self.has_guard_pages {
            write!(f, " (AQLRT_GUARD_PAGES=1 catches the first access past a buffer)")?;
        }
        Ok(())
    }
}

impl std::error::Error for Fault {}
