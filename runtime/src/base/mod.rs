//! What every layer uses: errors, faults, forks and locks.

mod error;
mod fault;
mod fork;
pub(crate) mod interrupt;
mod launch_error;
pub(crate) mod limits;
pub(crate) mod sync;

pub use self::error::{Error, Result, Unfinished};
pub(crate) use self::error::{invalid, zeroed_vec};
pub use self::fault::{Fault, FaultKind};
pub(crate) use self::fork::{Epoch, LeakInChild};
pub use self::interrupt::interruptible;
pub use self::launch_error::LaunchError;
