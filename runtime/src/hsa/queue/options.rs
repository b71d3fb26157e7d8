//! How a stream or queue shares the GPU.

use kfd_sys::topology::Gpu;

use crate::base::{Error, Result, invalid};

/// How the GPU's scheduler ranks a queue.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Priority {
    /// Runs when others leave room.
    Low,
    /// The usual.
    #[default]
    Normal,
    /// Goes before others.
    High,
}

impl Priority {
    /// The levels that ROCr gives the driver.
    pub(crate) fn level(self) -> u32 {
        match self {
            Self::Low => 0,
            Self::Normal => 7,
            Self::High => 11,
        }
    }
}

/// The options of a [`Stream`](crate::Stream) or a [`Queue`](crate::hsa::Queue).
#[derive(Clone, Debug, Default)]
pub struct QueueOptions {
    priority: Priority,
    profiling: bool,
    compute_units: Option<Vec<u32>>,
}

/// Options that have been checked against a GPU.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct QueueSetup {
    pub priority: Priority,
    pub profiling: bool,
    /// One bit for each compute unit, if the queue is limited to some.
    pub mask: Option<Vec<u32>>,
    /// Whether it has the GPU's global wave sync, and scratch for every wave. A process has one such queue on a GPU.
    pub is_cooperative: bool,
    /// Whether timelines borrow it. Otherwise a user owns it.
    pub is_pooled: bool,
}

impl QueueSetup {
    pub fn cooperative(gpu: &Gpu) -> Result<Self> {
        if !gpu.has_gws {
            return Err(Error::Unsupported(
                "this GPU has no cooperative launches, because it is a gfx10.1 or its firmware is old; split the kernel in two at each grid-wide barrier",
            ));
        }
        Ok(Self { is_cooperative: true, ..Self::default() })
    }
}

impl QueueOptions {
    /// Sets the priority.
    #[must_use]
    pub fn priority(self, priority: Priority) -> Self {
        Self { priority, ..self }
    }

    /// Has the GPU stamp the start and end of each launch and copy.
    #[must_use]
    pub fn profiling(self) -> Self {
        Self { profiling: true, ..self }
    }

    /// Runs kernels on these compute units only. From gfx10 on they come in pairs: 0 and 1, 2 and 3.
    #[must_use]
    pub fn compute_units(self, indices: impl IntoIterator<Item = u32>) -> Self {
        // No GPU has this many, so a longer list is refused whatever its rest holds.
        Self { compute_units: Some(indices.into_iter().take(1 << 16).collect()), ..self }
    }

    pub(crate) fn check(&self, gpu: &Gpu) -> Result<QueueSetup> {
        Ok(QueueSetup {
            priority: self.priority,
            profiling: self.profiling,
            mask: self.mask(gpu)?,
            is_cooperative: false,
            is_pooled: false,
        })
    }

    fn mask(&self, gpu: &Gpu) -> Result<Option<Vec<u32>>> {
        let Some(units) = &self.compute_units else { return Ok(None) };
        let count = gpu.compute_units;
        let mut mask = vec![0u32; count.div_ceil(32) as usize];
        for &unit in units {
            if unit >= count {
                return Err(invalid!("there is no compute unit {unit}; this GPU has 0 to {}", count - 1));
            }
            mask[unit as usize / 32] |= 1 << (unit % 32);
        }
        let lacks_partner =
            |&&unit: &&u32| gpu.gfx.major >= 10 && mask[unit as usize / 32] >> ((unit ^ 1) % 32) & 1 == 0;
        if let Some(unit) = units.iter().find(lacks_partner) {
            return Err(invalid!("compute unit {unit} works only together with {}; add that one", unit ^ 1));
        }
        // The driver deals the bits out to the XCCs in turn, and each XCC gets its share of every launch.
        if let Some(xcc) =
            (0..gpu.xcc_count).find(|&xcc| !units.iter().any(|unit| unit % gpu.xcc_count == xcc))
        {
            return Err(invalid!(
                "XCC {xcc} would have no compute unit, so a launch would never finish; add unit {xcc}"
            ));
        }
        Ok(Some(mask))
    }
}
