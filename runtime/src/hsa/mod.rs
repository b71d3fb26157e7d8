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

mod memory;
mod packet;
mod queue;
mod signal;

pub use kfd_sys::aql::Scope;

pub use self::memory::RawMemory;
pub use self::packet::Packet;
pub use self::queue::Queue;
pub use self::signal::{Condition, Signal};
