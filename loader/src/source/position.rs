//! Where an instruction came from.

use std::fmt;

/// Parts of the paths at which compilers and their libraries keep their sources.
const TOOLCHAIN_PATHS: [&str; 17] = [
    "/aqlrt-compile/include/",
    "/opt/rocm",
    "/usr/include/",
    "/lib/clang/",
    "/include/c++/",
    "/include/hip/",
    "/include/hsa/",
    "/device-libs/",
    "/ROCm-Device-Libs/",
    "/amdgpu-device-libs",
    "/libclc/",
    "/openmp/device/",
    "/DeviceRTL/",
    "/rustlib/src/",
    "/library/core/src/",
    "/library/alloc/src/",
    "/library/stdarch/",
];

/// The place of an instruction in its function and in the source.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Position {
    /// The demangled symbol of the function that holds it.
    pub symbol: Option<String>,
    /// Its distance from that symbol, or its address if there is none.
    pub offset: u64,
    /// Its own line, and then those of the calls that were inlined. It is empty for code built without `-g`.
    pub frames: Vec<Frame>,
}

/// A line of source.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Frame {
    /// The path as the compiler knew it.
    pub file: String,
    /// It counts from 1, and is 0 where the compiler gave none.
    pub line: u32,
    /// The demangled name of the function that the line is in.
    pub function: Option<String>,
}

impl Position {
    /// The innermost line that is not in a toolchain's headers or libraries, or else the outermost.
    pub fn own_frame(&self) -> Option<&Frame> {
        let is_own =
            |frame: &&Frame| frame.line != 0 && !TOOLCHAIN_PATHS.iter().any(|part| frame.file.contains(part));
        self.frames.iter().find(is_own).or(self.frames.last())
    }
}

impl fmt::Display for Position {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.own_frame().filter(|frame| frame.line != 0), &self.symbol) {
            (Some(frame), _) => frame.fmt(f),
            (None, Some(symbol)) => write!(f, "{symbol}+{:#x}", self.offset),
            (None, None) => write!(f, "{:#x}", self.offset),
        }
    }
}

impl fmt::Display for Frame {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.file, self.line)
    }
}
