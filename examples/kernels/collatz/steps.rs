//! Compiled into both the kernel and the host program.

/// The number of work-items in a group.
pub const GROUP: u32 = 64;

/// How many steps of the Collatz map take `start` to 1.
pub fn steps(start: u32) -> u32 {
    let next = |&n: &u64| (n > 1).then(|| if n % 2 == 0 { n / 2 } else { 3 * n + 1 });
    core::iter::successors(Some(start.into()), next).skip(1).count() as u32
}
