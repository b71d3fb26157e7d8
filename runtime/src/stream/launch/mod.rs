//! From a kernel, a grid and arguments to a kernarg segment and a packet.

mod dynamic;
mod grid;
mod prepare;
mod publish;
mod shape;
mod typed;

pub use self::dynamic::Args;
pub use self::grid::{Extent, Grid};
pub(crate) use self::prepare::Checked;
use self::shape::Shape;
pub use self::shape::stands_for;
pub(crate) use self::typed::Typed;
pub use self::typed::{Address, Argument, Arguments, In, Local, Null, Out, Param, Signature, TypedKernel};
use super::buffer::{OwnedRegion, Region};
use super::module::Kernel;
use crate::base::LaunchError;

/// One argument.
#[derive(Clone, Copy)]
pub enum Value<'a> {
    Bytes(&'a [u8]),
    Memory(Region<'a>),
    /// A pointer that is not tracked.
    Address(u64),
    /// This many bytes of LDS.
    Local(u32),
}

/// The arguments of a launch, typed or not. For a tuple every match on a [`Value`] folds away.
pub(crate) trait Payload {
    /// Visits the arguments in order, with their indices.
    fn each(&self, visit: impl FnMut(usize, Value<'_>));

    /// Whether they are complete and fit `kernel`, if that is not known from their type.
    fn check(&self, kernel: &Kernel) -> Result<(), LaunchError>;

    /// Buffers that the kernel reaches through pointers inside other arguments or buffers.
    fn indirect(&self) -> &[OwnedRegion];

    /// Whether the kernel may touch memory that is not listed.
    fn is_untracked(&self) -> bool;

    /// The same arguments in a list that keeps their buffers.
    fn to_args(&self, kernel: &Kernel) -> Args {
        let mut args = kernel.args();
        self.each(|index, value| args.store(index, value));
        args
    }

    /// How far into its buffer or view an argument points.
    fn bytes_before(&self, _index: usize) -> u64 {
        0
    }

    /// Visits the buffers that the arguments name, and the indirect ones.
    #[inline(always)]
    fn regions(&self, mut visit: impl FnMut(Region<'_>)) {
        self.each(
            #[inline(always)]
            |_, value| {
                if let Value::Memory(region) = value {
                    visit(region);
                }
            },
        );
        for region in self.indirect() {
            visit(region.borrow());
        }
    }
}
