//! The version of a GPU's graphics and compute block.

use std::fmt;

/// A GPU generation and model, such as 10.3.2 for gfx1032.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct GfxVersion {
    /// The generation.
    pub major: u32,
    /// The revision of the generation.
    pub minor: u32,
    /// The model.
    pub stepping: u32,
}

impl GfxVersion {
    /// Decodes the topology's `gfx_target_version`.
    ///
    /// ```
    /// assert_eq!(kfd_sys::GfxVersion::from_packed(90010).to_string(), "gfx90a");
    /// ```
    pub const fn from_packed(packed: u32) -> Self {
        Self { major: packed / 10000, minor: packed / 100 % 100, stepping: packed % 100 }
    }

    /// The topology's `gfx_target_version`.
    pub const fn packed(self) -> u32 {
        self.major * 10000 + self.minor * 100 + self.stepping
    }

    /// Whether the MES firmware schedules queues. It needs a queue's write pointer in GTT memory.
    pub const fn has_mes(self) -> bool {
        self.major >= 11
    }

    /// Whether the device library's grid-wide barrier uses the global wave sync rather than a counter in memory.
    pub const fn uses_gws_barrier(self) -> bool {
        self.major < 11 && !self.is_multi_die_family()
    }

    /// Whether its AQL queues need an end-of-pipe buffer, as they do on every GPU except gfx94x.
    pub const fn has_end_of_pipe_buffer(self) -> bool {
        !(self.major == 9 && self.minor == 4)
    }

    /// Whether its waves are privileged, which makes `s_trap` do nothing (`kfd_dbg_has_cwsr_workaround`).
    pub const fn ignores_traps(self) -> bool {
        self.major == 11 && self.minor == 0
    }

    /// Whether this is gfx94x or gfx950, which can be built from several XCCs.
    pub const fn is_multi_die_family(self) -> bool {
        self.major == 9 && self.minor >= 4
    }
}

impl fmt::Display for GfxVersion {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "gfx{}{:x}{:x}", self.major, self.minor, self.stepping)
    }
}
