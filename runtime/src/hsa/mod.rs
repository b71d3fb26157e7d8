//! HSA's own level: queues, packets, signals and raw memory, with nothing tracked.
//!
//! ```
//! use aqlrt::hsa::{Condition, Packet};
//! use aqlrt::{Device, Grid};
//!
//! # let code = include_bytes!("../../tests/kernels/tests.bundle");
//! let gpu = Device::emulated("gfx1100")?;
//! let kernel = gpu.load(code)?.kernel("count")?;
//! let (queue, done) = (gpu.queue(64)?, gpu.signal(1)?);
//! let (mut kernargs, mut counter) = (gpu.host_memory(4096)?, gpu.host_memory(4)?);
//!
//! let mut args = kernel.args();
//! args.address(0, counter.address())?;
//! let packet: Packet = queue.prepare(&kernel, Grid::items(100, 50)?, &args, &mut kernargs, 0)?;
//! // SAFETY: `count` adds to one word. It, the kernargs and the signal outlive the wait.
//! unsafe { queue.submit(packet, Some(&done)) }?;
//! done.wait(Condition::Equal(0), None)?;
//! assert_eq!(counter.bytes_mut()?[..4], 100u32.to_le_bytes());
//! # Ok::<(), aqlrt::Error>(())
//! ```
//!
//! What a C ABI needs is here too: [`Heap`]s of each kind of memory, [`Reservation`]s of addresses, [`RawSignal`]s
//! that are named by number, [`Handlers`] on them, [`CopyQueue`]s that they order, and code that is loaded in stages
//! as [`LoadedCode`].

mod builtin;
pub(crate) mod channel;
mod clock;
mod code;
pub(crate) mod copy;
mod faults;
pub(crate) mod gpu;
pub(crate) mod heap;
pub(crate) mod queue;
mod reservation;
pub(crate) mod schedule;
pub(crate) mod signal;
mod trap;

pub use kfd_sys::aql::Scope;
pub use kfd_sys::sdma::Rows;

pub use self::clock::Clock;
pub(crate) use self::code::Linked;
pub use self::code::LoadedCode;
pub use self::copy::{CopyEngine, CopyQueue};
pub use self::heap::{Grain, Heap, MemoryKind, RawMemory};
pub use self::queue::{Packet, Queue};
pub use self::reservation::{Mapping, PhysicalMemory, Reservation};
pub use self::signal::{Condition, Handlers, RawSignal, Signal, Signals, Wake};
/// The table in which the C library finds the memory behind a pointer. It is no part of the API.
#[doc(hidden)]
pub use crate::driver::{AddressMap, Addressed};
pub use crate::driver::{Permission, VramRange};
