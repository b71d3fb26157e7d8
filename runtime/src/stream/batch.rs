//! Several launches behind one doorbell.
#![allow(unsafe_code)]

use super::{Fence, Stream};
use crate::launch::Typed;
use crate::{Args, Arguments, Grid, Kernel, Result, TypedKernel};

/// Launches that reach the GPU together, with one doorbell and one completion signal. They run in order.
///
/// Dropping a batch submits it. Until then, another stream or the host that needs what it writes gets
/// [`Error::Unsubmitted`](crate::Error::Unsubmitted). A batch of over 2,048 launches goes in parts.
#[derive(Debug)]
pub struct Batch<'a>(pub(super) &'a mut Stream);

impl Batch<'_> {
    /// As [`Stream::launch`].
    ///
    /// # Safety
    /// As for [`Stream::launch`].
    #[inline]
    pub unsafe fn launch<S>(
        &mut self,
        kernel: &TypedKernel<S>,
        grid: Grid,
        arguments: impl Arguments<S>,
    ) -> Result<()> {
        self.0.lane.get_mut()?.enqueue(kernel, &grid, &Typed::new(&arguments))
    }

    /// As [`Stream::launch_dyn`].
    ///
    /// # Safety
    /// As for [`Stream::launch_dyn`].
    #[inline]
    pub unsafe fn launch_dyn(&mut self, kernel: &Kernel, grid: Grid, args: &Args) -> Result<()> {
        self.0.lane.get_mut()?.enqueue(kernel, &grid, args)
    }

    /// Rings the doorbell.
    pub fn submit(self) -> Result<Fence> {
        self.0.fence()
    }
}

impl Drop for Batch<'_> {
    fn drop(&mut self) {
        if let Ok(lane) = self.0.lane.get_mut() {
            lane.flush();
        }
    }
}
