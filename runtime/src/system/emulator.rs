//! Opens software GPUs. Nothing else in the runtime knows that they exist.

use std::sync::Arc;

pub use aqlrt_emulator as software;
use kfd_sys::Os;

use super::settings::variable;
use super::{Settings, System};
use crate::base::{Error, Result};
use crate::device::Device;

const VARIABLE: &str = "AQLRT_EMULATE";

pub(super) fn from_environment() -> Result<Option<Arc<dyn Os>>> {
    let Some(list) = variable(VARIABLE).filter(|list| !list.is_empty()) else { return Ok(None) };
    let machine = software::Machine::new(&list)
        .map_err(|error| Error::Environment { variable: VARIABLE, problem: error.to_string() })?;
    Ok(Some(Arc::new(machine)))
}

impl System {
    /// A fresh machine of software GPUs, listed as `AQLRT_EMULATE` takes them: `gfx1100,gfx942`. It is
    /// torn down when its last handle is dropped. For more options, give [`System::new`] a
    /// [`software::Machine`].
    ///
    /// The variables that choose among real GPUs do not apply to it.
    pub fn emulated(list: &str) -> Result<Self> {
        let machine =
            software::Machine::new(list).map_err(|error| Error::InvalidArgument(error.to_string()))?;
        Self::new(Arc::new(machine), Settings::for_debugging())
    }
}

impl Device {
    /// A software GPU on a fresh machine of its own, so that tests can run in parallel.
    pub fn emulated(target: &str) -> Result<Self> {
        System::emulated(target)?.device(0)
    }
}
