//! Hardware queues.

mod aql;
mod doorbell;
mod hardware;
mod hostcall;
mod options;
mod packet;
mod ring;
mod scratch;
mod shared;

pub(crate) use self::aql::AqlQueue;
pub(crate) use self::doorbell::Doorbell;
pub(crate) use self::hardware::{FaultHandler, HardwareQueue, Health, OwnedQueue, QueueList};
pub(crate) use self::hostcall::{HostcallBuffer, Request};
pub(crate) use self::options::QueueSetup;
pub use self::options::{Priority, QueueOptions};
pub use self::packet::Packet;
pub(crate) use self::ring::ring_doorbell;
pub(crate) use self::scratch::check_wave_scratch;
pub use self::shared::Queue;
