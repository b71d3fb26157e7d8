//! What one submission asks of a queue, in a form that any queue can take later.

use kfd_sys::aql::{RawPacket, Scope, hsa_kernel_dispatch_packet_t};
use kfd_sys::sdma::{MAX_FILL_BYTES, Rows};
use kfd_sys::tool::{Argument, Notice, Port};

use super::in_order;
use crate::hsa::builtin::Builtin;
use crate::hsa::queue::{HardwareQueue, HostcallBuffer};
use crate::hsa::signal::SignalPool;

/// The most steps of a submission. It is half an AQL ring, so that the GPU can work on one half while the other is
/// written.
pub(crate) const MAX_STEPS: u64 = 2048;
/// Kernargs start on a cache line, which also gives the 16 bytes of alignment that all need.
pub(crate) const KERNARG_ALIGNMENT: usize = 64;
/// The largest kernarg segment, and the most kernargs of a submission. The ring always has room for that.
pub(crate) const MAX_KERNARGS: usize = 256 << 10;

#[derive(Clone, Copy)]
pub(crate) enum Command {
    /// A whole packet, whose kernargs lie in the sender's own memory.
    Dispatch(RawPacket),
    /// A packet whose kernargs lie at `offset` of the work's.
    Launch {
        packet: RawPacket,
        offset: usize,
        queue_fields: QueueFields,
    },
    Copy(Rows),
    /// The bytes are whole aligned words.
    Fill {
        address: u64,
        word: u32,
        bytes: u64,
    },
    /// Makes the GPU's caches forget what others may have changed.
    Acquire,
    /// Makes the GPU forget the code that it has cached.
    InvalidateCode,
    /// Holds later commands back until a caller's signal, whose value may be any, is 0.
    Await(u64),
    /// Writes the time as the start of a caller's signal.
    Start(u64),
    /// Makes what was written visible to all, and takes 1 from a caller's signal, which holds `value`. It ends the work.
    Complete {
        signal: u64,
        value: i64,
        is_timed: bool,
    },
}

impl Command {
    /// The most packets that it takes on any engine. None moves fewer bytes with one than a fill may.
    pub fn steps(&self) -> u64 {
        match *self {
            Self::Copy(Rows { bytes, count, .. }) => bytes.div_ceil(MAX_FILL_BYTES) * count,
            Self::Fill { bytes, .. } => bytes.div_ceil(MAX_FILL_BYTES),
            Self::Dispatch(_) | Self::Launch { .. } | Self::Start(_) | Self::Acquire => 1,
            Self::InvalidateCode | Self::Await(_) | Self::Complete { .. } => 2,
        }
    }
}

/// The parts of its buffers that a launch may use.
pub(crate) struct Bounds {
    pub kernel_object: u64,
    pub arguments: Vec<Argument>,
}

impl Bounds {
    /// Tells a tool of them, before the GPU can see the packet that has these kernargs.
    #[cold]
    pub fn publish(&self, port: &Port, kernargs: u64, repeats: bool) {
        let (kernel_object, arguments) = (self.kernel_object, self.arguments.as_slice().into());
        port.tell(Notice::Launch { kernargs, kernel_object, arguments, repeats });
    }
}

/// The offsets in a launch's kernargs at which it wants the address of its queue's `amd_queue_t` and hostcall buffer.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct QueueFields {
    pub descriptor: Option<u32>,
    pub hostcall_buffer: Option<u32>,
}

impl QueueFields {
    pub const NONE: Self = Self { descriptor: None, hostcall_buffer: None };

    #[inline(always)]
    pub fn fill(self, segment: &mut [u8], queue: &HardwareQueue) {
        let mut put =
            |field: u32, address: u64| segment[field as usize..][..8].copy_from_slice(&address.to_le_bytes());
        if let Some(field) = self.descriptor {
            put(field, queue.descriptor());
        }
        if let Some(field) = self.hostcall_buffer {
            put(field, queue.hostcall_buffer().map_or(0, HostcallBuffer::address));
        }
    }
}

/// A launch, but for the bytes of its kernargs.
pub(crate) struct LaunchForm {
    /// It has its header, and lacks the address of its kernargs.
    pub packet: RawPacket,
    pub size: usize,
    pub alignment: usize,
    pub queue_fields: QueueFields,
    pub bounds: Option<Box<Bounds>>,
}

pub(crate) struct Work {
    pub(super) commands: Vec<Command>,
    pub kernargs: Vec<u8>,
    /// For a tool, those of its launches, by the offsets of their kernargs.
    pub bounds: Vec<(usize, Bounds)>,
    pub(super) kernarg_alignment: usize,
    steps: u64,
    /// The fence before each copy or fill that a kernel does. Dispatch packets bring their own.
    pub acquire: Scope,
    /// The fence at the end.
    pub release: Scope,
    /// The position of the first launch in its batch or graph.
    pub first_launch: Option<u32>,
}

impl Work {
    pub fn new(acquire: Scope, release: Scope) -> Self {
        let (commands, kernargs, kernarg_alignment) = (Vec::new(), Vec::new(), KERNARG_ALIGNMENT);
        Self {
            commands,
            kernargs,
            bounds: Vec::new(),
            kernarg_alignment,
            steps: 0,
            acquire,
            release,
            first_launch: None,
        }
    }

    /// One command, between fences of this scope.
    pub fn of(command: Command, scope: Scope) -> Self {
        let mut work = Self::new(scope, scope);
        work.push(command);
        work
    }

    pub fn push(&mut self, command: Command) {
        self.steps += command.steps();
        self.commands.push(command);
    }

    /// Adds a launch, and returns the offset of its kernargs.
    pub fn push_launch(&mut self, form: LaunchForm, write_kernargs: impl FnOnce(&mut [u8])) -> usize {
        let LaunchForm { packet, size, alignment, queue_fields, bounds } = form;
        let offset = self.add_kernargs(size, alignment);
        write_kernargs(&mut self.kernargs[offset..]);
        // Most work has one command, and a vector would start with room for four.
        self.commands.reserve_exact(usize::from(self.commands.capacity() == 0));
        self.push(Command::Launch { packet, offset, queue_fields });
        self.bounds.extend(bounds.map(|bounds| (offset, *bounds)));
        offset
    }

    /// Makes it see what was written outside its GPU's caches.
    pub fn acquire_from_system(&mut self) {
        self.acquire = Scope::System;
        if let Some(Command::Dispatch(packet) | Command::Launch { packet, .. }) = self.commands.first_mut() {
            *packet = super::aql::acquiring(*packet, Scope::System);
        }
    }

    /// Waits on the host in place of the GPU: drops each wait whose signal of `pool` is 0, and says whether any is left.
    pub fn still_awaits(&mut self, pool: &SignalPool) -> bool {
        #[allow(unsafe_code)]
        // SAFETY: a wait names a user's signal, and all of those come from this pool.
        let is_zero = |signal| unsafe { pool.is_zero(signal) };
        self.commands.retain(|command| !matches!(*command, Command::Await(signal) if is_zero(signal)));
        self.commands.iter().any(|command| matches!(command, Command::Await(_)))
    }

    /// Adds a kernarg segment, and returns its offset.
    fn add_kernargs(&mut self, size: usize, alignment: usize) -> usize {
        self.kernarg_alignment = self.kernarg_alignment.max(alignment);
        let offset = self.kernargs.len().next_multiple_of(alignment.max(KERNARG_ALIGNMENT));
        self.kernargs.resize(offset + size, 0);
        offset
    }

    pub fn steps(&self) -> u64 {
        self.steps
    }

    /// The most kernargs that it takes of a ring. Each step may be a copy by a kernel, with arguments of its own.
    pub(super) fn kernarg_room(&self) -> usize {
        self.kernargs.len() + (self.steps as usize + 1) * KERNARG_ALIGNMENT
    }

    /// Whether it runs none of the user's code and waits for none of the user's signals, and so is sure to end.
    pub fn is_brief(&self) -> bool {
        !self
            .commands
            .iter()
            .any(|each| matches!(each, Command::Dispatch(_) | Command::Launch { .. } | Command::Await(_)))
    }

    pub fn has_room_for(&self, later: &Self) -> bool {
        self.steps + later.steps <= MAX_STEPS
            && self.kernargs.len() + later.kernarg_alignment + later.kernargs.len() <= MAX_KERNARGS
    }

    pub fn append(&mut self, later: Self) {
        let start = self.add_kernargs(later.kernargs.len(), later.kernarg_alignment);
        self.kernargs[start..].copy_from_slice(&later.kernargs);
        self.release = self.release.max(later.release);
        self.bounds.extend(later.bounds.into_iter().map(|(offset, bounds)| (start + offset, bounds)));
        for mut command in later.commands {
            if let Command::Launch { offset, .. } = &mut command {
                *offset += start;
            }
            self.push(command);
        }
    }
}

impl Work {
    /// Puts a launch ahead of its commands that readies the global barrier for so many workgroups.
    pub fn open_barrier_first(&mut self, builtin: &Builtin, groups: u32) {
        let offset = self.add_kernargs(size_of_val(&groups), 16);
        self.kernargs[offset..][..size_of_val(&groups)].copy_from_slice(&(groups - 1).to_le_bytes());
        let packet = bytemuck::must_cast(hsa_kernel_dispatch_packet_t {
            setup: 1,
            workgroup_size_x: 64,
            workgroup_size_y: 1,
            workgroup_size_z: 1,
            grid_size_x: 64,
            grid_size_y: 1,
            grid_size_z: 1,
            kernel_object: builtin.open_barrier.expect("it is built for every GPU that has that barrier"),
            ..Default::default()
        });
        self.push(Command::Launch {
            packet: in_order(packet, Scope::Agent),
            offset,
            queue_fields: QueueFields::NONE,
        });
        self.commands.rotate_right(1);
    }
}
