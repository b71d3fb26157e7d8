//! The sizes past which input is refused.

use std::fmt;

use crate::{Error, Result};

/// A bound on the input, which keeps a damaged file from taking unbounded time or memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Limit {
    /// The size of one compressed bundle once decompressed: 2 GiB.
    BundleSize,
    /// The size of all the compressed bundles of a file once decompressed: 16 GiB.
    DecompressedSize,
    /// The span of the loaded image, `.bss` included: 4 GiB.
    ImageSize,
    /// The alignment that a segment asks for: 2 MiB.
    ImageAlignment,
    /// How many containers may lie within one another: 8.
    Nesting,
    /// The size of a kernel's arguments: 1 MiB.
    KernargSize,
    /// The alignment of a kernel's arguments: 4096 bytes.
    KernargAlignment,
}

impl Limit {
    /// The largest value that is accepted.
    pub const fn maximum(self) -> u64 {
        match self {
            Self::BundleSize => 2 << 30,
            Self::DecompressedSize => 16 << 30,
            Self::ImageSize => 4 << 30,
            Self::ImageAlignment => 2 << 20,
            Self::Nesting => 8,
            Self::KernargSize => 1 << 20,
            Self::KernargAlignment => 4096,
        }
    }

    pub(crate) fn check(self, value: u64) -> Result<()> {
        if value > self.maximum() { Err(Error::PastLimit { limit: self, value }) } else { Ok(()) }
    }

    pub(crate) fn cure(self) -> &'static str {
        match self {
            Self::BundleSize | Self::DecompressedSize => "build the file for fewer targets",
            Self::ImageSize => "allocate large arrays at run time, or split the code",
            Self::ImageAlignment | Self::KernargAlignment => "ask for a smaller alignment",
            Self::Nesting => "unpack the outer containers",
            Self::KernargSize => "pass large values in a buffer",
        }
    }
}

impl fmt::Display for Limit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::BundleSize => "the decompressed size of a bundle",
            Self::DecompressedSize => "the decompressed size of the file",
            Self::ImageSize => "the size of the loaded image",
            Self::ImageAlignment => "the alignment of a segment",
            Self::Nesting => "the depth of nested containers",
            Self::KernargSize => "the size of a kernel's arguments",
            Self::KernargAlignment => "the alignment of a kernel's arguments",
        })
    }
}
