//! The two kinds of stream.

/// What runs a [`Stream`](super::Stream)'s work: [`Compute`] or [`Copying`].
pub trait Engine: sealed::Engine {}

/// The engine of a stream that launches kernels. Its copies and fills are kernels too.
#[derive(Debug)]
pub enum Compute {}

/// The engine of a [`CopyStream`](super::CopyStream).
#[derive(Debug)]
pub enum Copying {}

impl Engine for Compute {}
impl Engine for Copying {}

mod sealed {
    pub trait Engine: Send + 'static {
        const ONLY_COPIES: bool;
    }

    impl Engine for super::Compute {
        const ONLY_COPIES: bool = false;
    }

    impl Engine for super::Copying {
        const ONLY_COPIES: bool = true;
    }
}
