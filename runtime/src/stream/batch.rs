//! Several launches behind one doorbell.
#![allow(unsafe_code)]

use super::launch::{Args, Arguments, Grid, Payload, Typed, TypedKernel};
use super::module::Kernel;
use super::{Fence, Grouping, Stream};
use crate::base::Result;

/// Launches that reach the GPU together, with one doorbell and one completion signal. They run in order.
///
/// Dropping a batch submits it. Until then, another stream or the host that needs what it writes gets
/// [`Error::Unsubmitted`](crate::Error::Unsubmitted). A batch of over 2,048 launches goes in parts.
#[derive(Debug)]
pub struct Batch<'a> {
    stream: &'a mut Stream,
    launches: usize,
}

impl<'a> Batch<'a> {
    pub(super) fn new(stream: &'a mut Stream) -> Self {
        Self { stream, launches: 0 }
    }

    #[inline(always)]
    fn add(&mut self, kernel: &Kernel, grid: &Grid, arguments: &impl Payload) -> Result<()> {
        let grouping = Grouping::at(self.launches, false);
        self.stream.order.get_mut()?.launch(kernel, grid, arguments, grouping)?;
        self.launches += 1;
        Ok(())
    }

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
        self.add(kernel, &grid, &Typed::new(&arguments))
    }

    /// As [`Stream::launch_dyn`].
    ///
    /// # Safety
    /// As for [`Stream::launch_dyn`].
    #[inline]
    pub unsafe fn launch_dyn(&mut self, kernel: &Kernel, grid: Grid, args: &Args) -> Result<()> {
        self.add(kernel, &grid, args)
    }

    /// Rings the doorbell.
    pub fn submit(self) -> Result<Fence> {
        self.stream.fence()
    }
}

impl Drop for Batch<'_> {
    fn drop(&mut self) {
        if let Ok(order) = self.stream.order.get_mut() {
            order.finish();
        }
    }
}
