//! What can be wrong with a file or a name.

use std::fmt::Display;

use crate::{Content, Limit, Processor, Target};

/// The result of a loader call.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a file cannot be loaded or a name cannot be found. Each message ends with what to do about it.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The bytes are something other than loadable AMD GPU code.
    #[error("this is {}; {}", .0.description(), .0.cure())]
    NotLoadable(Content),

    /// The data ends before something that it refers to.
    #[error(
        "truncated: {part} needs {needed} bytes and only {available} are there; copy or build the file again"
    )]
    Truncated {
        /// What is cut off.
        part: &'static str,
        /// The length that would hold it.
        needed: u64,
        /// The length of the data.
        available: u64,
    },

    /// The data breaks the rules of its format.
    #[error("malformed: {0}; copy or build the file again")]
    Malformed(String),

    /// A format version that is too old or too new.
    #[error("{format} version {version} is not supported; {cure}")]
    UnsupportedVersion {
        /// The format's name.
        format: &'static str,
        /// The version found.
        version: u32,
        /// How to get a supported one.
        cure: &'static str,
    },

    /// The ELF header names a processor that LLVM 22 does not know.
    #[error("the code is for an unknown processor (machine number {0:#x}); build it for your GPU with -mcpu")]
    UnknownMachine(u8),

    /// A text that is not a target id.
    #[error("{text:?} is not a target id: {reason}")]
    BadTarget {
        /// The text given.
        text: String,
        /// What is wrong with it.
        reason: String,
    },

    /// The file has no code for the device.
    #[error(
        "no code for {device}: the file has {}; build it with --offload-arch={name} (or -mcpu={name})",
        offered.join(", "), name = device.processor()
    )]
    NoMatchingImage {
        /// The device's target.
        device: Target,
        /// The targets in the file, each once.
        offered: Vec<String>,
    },

    /// Code for one processor was to be accepted on a processor of another family.
    #[error(
        "{stand_in} code cannot be allowed on {device}: they do not belong to the same generic target; build for {device}"
    )]
    UnrelatedProcessor {
        /// The device's processor.
        device: Processor,
        /// The processor whose code was to be accepted.
        stand_in: Processor,
    },

    /// The input is past one of the loader's limits.
    #[error("{limit} is {value}, past the limit of {}; {}", limit.maximum(), limit.cure())]
    PastLimit {
        /// Which limit.
        limit: Limit,
        /// What the input asks for.
        value: u64,
    },

    /// A relocation that cannot be applied.
    #[error("cannot apply the relocation at {offset:#x}: {reason}")]
    Relocation {
        /// Its place in the code object.
        offset: u64,
        /// Why not, and what to do.
        reason: String,
    },

    /// The code uses a symbol that neither it nor the host defines.
    #[error(
        "{0:?} is not defined: if it is a variable, define it when loading; \
         if it is a function, link the library that has it (--rocm-device-lib-path for built-ins)"
    )]
    UndefinedSymbol(String),

    /// The memory given to [`CodeObject::write_image`](crate::CodeObject::write_image) does not suit the image.
    #[error("the image needs {size} bytes aligned to {alignment}, and was given {given} bytes at {base:#x}")]
    BadDestination {
        /// The image's size.
        size: usize,
        /// The image's alignment.
        alignment: u64,
        /// The length of the memory given.
        given: usize,
        /// Its GPU address.
        base: u64,
    },

    /// No kernel or variable has the name.
    #[error("no {kind} is named {name:?}; {}", suggest(kind, suggestions))]
    NotFound {
        /// `"kernel"` or `"variable"`.
        kind: &'static str,
        /// The name asked for.
        name: String,
        /// The nearest names, best first. Empty only if there is no item of this kind.
        suggestions: Vec<String>,
    },

    /// A short name matches several overloads or template instances.
    #[error("{name:?} matches {count} {kind}s; give a full name, such as {}", quoted(candidates))]
    Ambiguous {
        /// `"kernel"` or `"variable"`.
        kind: &'static str,
        /// The name asked for.
        name: String,
        /// How many items it matches.
        count: usize,
        /// The full names of the first few.
        candidates: Vec<String>,
    },
}

fn quoted(names: &[String]) -> String {
    names.iter().map(|name| format!("{name:?}")).collect::<Vec<_>>().join(" or ")
}

fn suggest(kind: &str, suggestions: &[String]) -> String {
    match suggestions {
        [] => format!("the code has no {kind}s"),
        names => format!("did you mean {}?", quoted(names)),
    }
}

#[cold]
pub(crate) fn malformed(detail: impl Display) -> Error {
    Error::Malformed(detail.to_string())
}

/// The `size` bytes at `offset`, or the error that says how much is missing.
pub(crate) fn slice<'a>(data: &'a [u8], offset: u64, size: u64, part: &'static str) -> Result<&'a [u8]> {
    let (needed, available) = (offset.saturating_add(size), data.len() as u64);
    if needed > available {
        return Err(Error::Truncated { part, needed, available });
    }
    Ok(&data[offset as usize..needed as usize])
}
