//! What a card would hang on or corrupt silently.

use std::fmt;

macro_rules! rules {
    ($($(#[$doc:meta])* $rule:ident = $name:literal,)*) => {
        /// A rule of the contract with the firmware and hardware, which the driver does not check.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        #[non_exhaustive]
        pub enum Rule {
            $($(#[$doc])* $rule,)*
        }

        impl Rule {
            /// The name that a violation is printed with, such as `missing-doorbell`.
            pub fn name(self) -> &'static str {
                match self {
                    $(Self::$rule => $name,)*
                }
            }
        }
    };
}

rules! {
    /// On gfx10, a compute queue was made before `SET_MEMORY_POLICY`.
    MemoryPolicyUnset = "memory-policy-unset",
    /// `RUNTIME_ENABLE` called on the firmware of a GPU that the process has not woken.
    SleepingGpu = "sleeping-gpu",
    /// The CPU mapped VRAM that a small BAR hides.
    HiddenVramMapped = "hidden-vram-mapped",
    /// A ring or a buffer of commands is in memory that is not executable.
    NotExecutable = "not-executable",
    /// The GPU caches memory that it shares with the CPU while it runs.
    CachedSharedMemory = "cached-shared-memory",
    /// A queue's buffer is missing, misaligned or too small, and the driver did not refuse it.
    BadQueueBuffer = "bad-queue-buffer",
    /// A wave save area's header is wrong.
    BadSaveAreaHeader = "bad-save-area-header",
    /// A new ring has a slot that is not marked invalid.
    RingNotInitialised = "ring-not-initialised",
    /// A field of `amd_queue_t` is wrong.
    BadDescriptor = "bad-descriptor",
    /// The scratch fields of `amd_queue_t` changed while the firmware held its copy.
    DescriptorChanged = "descriptor-changed",
    /// A doorbell's value does not fit the queue's write index.
    BadDoorbell = "bad-doorbell",
    /// A doorbell that belongs to no queue was rung.
    StrayDoorbell = "stray-doorbell",
    /// Work was published, and no doorbell announced it.
    MissingDoorbell = "missing-doorbell",
    /// A packet or command is malformed in a way that the firmware does not report.
    BadPacket = "bad-packet",
    /// A packet changed between its header's store and its slot's release, or an SDMA command after the write
    /// pointer had passed it.
    PacketChanged = "packet-changed",
    /// Kernel arguments changed between their packet's submission and its completion.
    KernargsChanged = "kernargs-changed",
    /// A signal is misaligned or of the wrong kind, or its mailbox is not its event's slot.
    BadSignal = "bad-signal",
    /// A packet gives a kernel less LDS or scratch than its descriptor needs.
    SegmentTooSmall = "segment-too-small",
    /// The scratch fields of `amd_queue_t` disagree with each other or with the memory mapped.
    BadScratch = "bad-scratch",
    /// The workgroups of a cooperative launch wait for others that have no room to start.
    GridNotResident = "grid-not-resident",
    /// A wave uses a global barrier that its queue lacks, or that nothing has initialised.
    BadGridBarrier = "bad-grid-barrier",
    /// Nobody answered a queue's request for scratch.
    ScratchUnserved = "scratch-unserved",
    /// A queue stopped on an error that was not reported to the process.
    SilentHang = "silent-hang",
    /// An SDMA copy or fill of cached memory is not enclosed in cache commands.
    MissingCacheCommand = "missing-cache-command",
    /// A kernel read bytes that had changed since its GPU cached them, with no acquire of enough scope.
    StaleRead = "stale-read",
    /// Bytes were read that a kernel had written, with no release of enough scope.
    DirtyRead = "dirty-read",
    /// Bytes were written that a GPU's cache was yet to write back.
    DirtyOverwrite = "dirty-overwrite",
    /// An atomic operation was sent over a link that does not carry it.
    NoPcieAtomics = "no-pcie-atomics",
    /// A kernel's code changed after it had run, and the instruction cache was not invalidated.
    StaleCode = "stale-code",
    /// A kernel did something that corrupts state on a card, such as overrunning its scratch.
    BadKernel = "bad-kernel",
    /// An instruction is illegal, or one that the emulator lacks.
    UnknownInstruction = "unknown-instruction",
    /// With [`Builder::rocr_path`](crate::Builder::rocr_path), a use of the driver or firmware that today's ROCr
    /// avoids, and on which debuggers, AMD's own emulator or some cards go wrong.
    LeftRocrPath = "left-rocr-path",
    /// A card would do this, and the emulator cannot.
    NotEmulated = "not-emulated",
}

/// A broken [`Rule`]. It stops the GPU and raises the GPU-reset event, so that nothing waits forever.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Violation {
    /// The rule.
    pub rule: Rule,
    /// The GPU's position in the machine, from 0.
    pub gpu: usize,
    /// What happened, with the numbers.
    pub detail: String,
}

impl fmt::Display for Violation {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "contract violation on GPU {}: {}: {}", self.gpu, self.rule.name(), self.detail)
    }
}
