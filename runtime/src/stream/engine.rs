//! What a stream needs of the hardware under it.

use kfd_sys::sdma::Rows;

use super::order::Order;
use crate::Result;

/// What runs a [`Stream`](crate::Stream)'s work: [`Compute`](crate::Compute) or
/// [`Copying`](crate::Copying).
pub trait Engine: Commands {}

/// Each `push` needs the room that one `make_room` gives.
pub trait Commands: Send + 'static {
    /// Whether there is room for one command and the end of a submission. It reads the GPU's read
    /// pointer if it must.
    fn has_room(&mut self, order: &Order) -> bool;

    /// Whether the open submission has any commands.
    fn is_open(&self, order: &Order) -> bool;

    fn bypasses_cache(&self) -> bool;

    /// Holds later commands back until a signal is 0.
    fn push_wait(&mut self, signal: u64);

    /// Copies some of the bytes, and says how many.
    fn push_copy(&mut self, order: &mut Order, destination: u64, source: u64, bytes: u64) -> u64;

    /// Fills some of the bytes, which are whole aligned words, and says how many.
    fn push_fill(&mut self, order: &mut Order, destination: u64, word: u32, bytes: u64) -> u64;

    /// As [`push_wait`](Self::push_wait), for a caller's signal, whose value may be any.
    fn push_wide_wait(&mut self, signal: u64) {
        self.push_wait(signal);
    }

    /// Copies some whole rows with one command, if the engine has one for them, and says how many.
    fn push_rows(&mut self, _: &mut Order, _: Rows) -> Option<u64> {
        None
    }

    /// Writes the time as the start of a caller's signal, unless [`push_completion`](Self::push_completion) does.
    fn push_start(&mut self, _signal: u64) {}

    /// Makes what was written visible to all, writes the time as the end of a caller's signal, and takes 1 from
    /// its `value`. Only [`submit`](Self::submit) may follow.
    fn push_completion(&mut self, order: &Order, signal: u64, value: i64);

    /// Ends the open submission, which may be empty, and rings the doorbell.
    fn submit(&mut self, order: &mut Order);

    #[inline]
    fn make_room(&mut self, order: &mut Order) -> Result<()> {
        self.make_room_with(order, |engine, order| engine.has_room(order))
    }

    /// Blocks until `fits` holds. The open submission is sent first, since it may be what fills the ring.
    #[inline]
    fn make_room_with(&mut self, order: &mut Order, fits: impl Fn(&mut Self, &Order) -> bool) -> Result<()> {
        while !(order.has_signal() && fits(self, order)) {
            self.await_room(order)?;
        }
        Ok(())
    }

    #[cold]
    fn await_room(&mut self, order: &mut Order) -> Result<()> {
        if order.retire()? {
            Ok(())
        } else if self.is_open(order) {
            self.submit(order);
            Ok(())
        } else {
            order.wait_for_progress()
        }
    }
}
