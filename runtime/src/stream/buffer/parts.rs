//! Buffers that are made of other buffers: parts that are ordered each on its own, and casts.

use std::fmt;
use std::marker::PhantomData;

use bytemuck::Pod;

use super::view::resolve;
use super::{Buffer, Migrating, OnDevice, OnHost, byte_size};
use crate::base::{Error, Result};

/// Marks the buffers that do not grow, and so can be split or cast.
pub trait FixedPlace: sealed::Place {}

impl<Place: sealed::Place> FixedPlace for Place {}

pub(super) mod sealed {
    pub trait Place {}
}

impl sealed::Place for OnDevice {}
impl sealed::Place for OnHost {}
impl sealed::Place for Migrating {}

/// Why [`Buffer::into_cast`] failed, with the buffer. It converts into an [`Error`].
#[derive(thiserror::Error)]
#[error("{error}")]
pub struct CastError<B> {
    /// What is wrong.
    pub error: Error,
    /// The buffer, as it was.
    pub buffer: B,
}

impl<B> From<CastError<B>> for Error {
    fn from(refusal: CastError<B>) -> Self {
        refusal.error
    }
}

impl<B> fmt::Debug for CastError<B> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.error.fmt(formatter)
    }
}

impl<T: Pod, Place: FixedPlace> Buffer<T, Place> {
    /// Keeps the elements before `index`, and gives the rest as a buffer of its own. Nothing is copied or waited for.
    ///
    /// From here on the two parts are tracked separately, so streams that work on different parts do not wait for each
    /// other. The memory is reused once every part has been dropped. A buffer that an argument list, a graph or a
    /// module holds cannot be split.
    ///
    /// ```
    /// let gpu = aqlrt::Device::emulated("gfx1100")?;
    /// let mut stream = gpu.stream()?;
    /// let mut arena = stream.zeros::<u8>(1 << 20)?;
    /// let mut weights = arena.split_to(4096)?.into_cast::<f32>()?;
    /// let tokens = arena.split_to(512)?.into_cast::<u32>()?;
    /// stream.fill(&mut weights, 0.5)?;
    /// assert_eq!(stream.download(&tokens)?, [0; 128]);
    /// # Ok::<(), aqlrt::Error>(())
    /// ```
    pub fn split_off(&mut self, index: usize) -> Result<Self> {
        let (len, offset) = (resolve(index.., self.len)?.len(), byte_size::<T>(index));
        let lease = self.lease.divide()?;
        self.len = index;
        let (address, host_address) = (self.address + offset, self.host_address + offset);
        Ok(Self { lease, address, len, host_address, element: PhantomData })
    }

    /// As [`split_off`](Self::split_off), but it gives the elements before `index` and keeps the rest.
    pub fn split_to(&mut self, index: usize) -> Result<Self> {
        let rest = self.split_off(index)?;
        Ok(std::mem::replace(self, rest))
    }

    /// Its bytes as a buffer of another type. See [`View::cast`](super::View::cast).
    #[expect(clippy::result_large_err, reason = "the error gives the buffer back")]
    pub fn into_cast<U: Pod>(self) -> Result<Buffer<U, Place>, CastError<Self>> {
        match self.cast::<U>().map(|view| view.len()) {
            Ok(len) => {
                let Self { lease, address, host_address, .. } = self;
                Ok(Buffer { lease, address, len, host_address, element: PhantomData })
            }
            Err(error) => Err(CastError { error, buffer: self }),
        }
    }
}
