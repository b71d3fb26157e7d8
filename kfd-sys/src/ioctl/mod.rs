//! The driver's ioctls, as `linux/kfd_ioctl.h` of ABI 1.17 has them.

mod args;
mod constants;
mod numbers;

pub use args::*;
pub use constants::*;
pub use numbers::*;
