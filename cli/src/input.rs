//! Reading what the command line gives.

#![allow(unsafe_code)]

use std::fs::File;
use std::io::Read;
use std::os::unix::fs::FileTypeExt;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use memmap2::Mmap;

use crate::output::printable;

const MAX_PIPED_SIZE: u64 = 2 << 30;

pub fn parse_seconds(text: &str) -> anyhow::Result<Duration> {
    Ok(Duration::try_from_secs_f64(text.parse()?)?)
}

/// A file's bytes. A regular file is mapped, so that only the parts which are looked at get read.
pub enum Input {
    Mapped(Mmap),
    Piped(Vec<u8>),
}

impl Input {
    pub fn open(path: &Path) -> anyhow::Result<Self> {
        Self::read(path).with_context(|| format!("cannot read {}", printable(path.display())))
    }

    fn read(path: &Path) -> anyhow::Result<Self> {
        let file = File::open(path)?;
        let kind = file.metadata()?.file_type();
        if kind.is_file() {
            // SAFETY: the mapping is read-only. As for any tool that maps its input, the file
            // must not be rewritten while the command runs.
            Ok(Self::Mapped(unsafe { Mmap::map(&file) }?))
        } else if kind.is_fifo() {
            let mut bytes = Vec::new();
            let size = file.take(MAX_PIPED_SIZE + 1).read_to_end(&mut bytes)? as u64;
            ensure!(
                size <= MAX_PIPED_SIZE,
                "a pipe may carry at most {MAX_PIPED_SIZE} bytes; save it as a file"
            );
            Ok(Self::Piped(bytes))
        } else {
            bail!("it is a {}; name a file", if kind.is_dir() { "directory" } else { "device" })
        }
    }

    pub fn bytes(&self) -> &[u8] {
        match self {
            Self::Mapped(mapping) => mapping,
            Self::Piped(bytes) => bytes,
        }
    }
}
