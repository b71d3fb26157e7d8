//! Signals that the host and GPUs change and wait on.

mod handlers;
mod owned;
mod pool;
mod raw;
mod shared;

pub use self::handlers::Handlers;
pub use self::owned::Signal;
pub(crate) use self::pool::{SignalPool, SignalSlot};
pub(crate) use self::raw::Incarnation;
pub use self::raw::{Condition, RawSignal, Signals, Wake};
