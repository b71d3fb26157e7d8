//! Names what people hand to a loader by mistake, and says what to do with it.

/// What some bytes are, when they are not loadable AMD GPU code.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Content {
    /// No bytes at all.
    Empty,
    /// The text that Git LFS leaves in place of a file.
    GitLfsPointer,
    /// Source code or other text.
    Text,
    /// LLVM bitcode.
    Bitcode,
    /// SPIR-V.
    SpirV,
    /// NVIDIA's assembly language.
    Ptx,
    /// NVIDIA machine code: a cubin, a fat binary or a CUDA program.
    Cubin,
    /// An AMDGPU object that has not been linked.
    UnlinkedObject,
    /// A host object built with `-fgpu-rdc`, whose device code has not been linked.
    UnlinkedDeviceCode,
    /// An AMDGPU ELF file for PAL, Mesa or no OS.
    OtherAbi,
    /// A code object whose section table was stripped.
    NoSections,
    /// A code object whose relocations are in a form other than RELA.
    PackedRelocations,
    /// A host ELF file with no GPU code in it.
    HostProgram,
    /// A Windows or macOS program.
    ForeignProgram,
    /// A static library, or a compressed or archived file.
    Archive,
    /// A container with no device image in it.
    NoImages,
    /// None of the above.
    Unknown,
}

const MAGIC_NUMBERS: [(&[u8], Content); 12] = [
    (b"version https://git-lfs.", Content::GitLfsPointer),
    (b"BC\xc0\xde", Content::Bitcode),
    (b"\xde\xc0\x17\x0b", Content::Bitcode),
    (b"\x03\x02\x23\x07", Content::SpirV),
    (b"\x50\xed\x55\xba", Content::Cubin),
    (b"MZ", Content::ForeignProgram),
    (b"\xcf\xfa\xed\xfe", Content::ForeignProgram),
    (b"!<arch>\n", Content::Archive),
    (b"\x1f\x8b", Content::Archive),
    (b"\x28\xb5\x2f\xfd", Content::Archive),
    (b"\xfd7zXZ", Content::Archive),
    (b"PK\x03\x04", Content::Archive),
];

impl Content {
    /// Recognises `data`, which is neither ELF nor a container, from its first page.
    pub(crate) fn of(data: &[u8]) -> Self {
        if let Some(&(_, content)) = MAGIC_NUMBERS.iter().find(|(magic, _)| data.starts_with(magic)) {
            return content;
        }
        let start = &data[..data.len().min(4096)];
        // Text that came from C ends with a NUL.
        let start = start.strip_suffix(b"\0").unwrap_or(start);
        let has_line =
            |prefix: &[u8]| start.split(|&byte| byte == b'\n').any(|line| line.starts_with(prefix));
        let is_utf8 = str::from_utf8(start).err().is_none_or(|error| error.error_len().is_none());
        if data.is_empty() {
            Self::Empty
        } else if !is_utf8 || start.iter().any(|byte| byte.is_ascii_control() && !byte.is_ascii_whitespace())
        {
            Self::Unknown
        } else if has_line(b".version ") && has_line(b".target sm_") {
            Self::Ptx
        } else {
            Self::Text
        }
    }

    /// What it is, to follow "this is".
    pub fn description(self) -> &'static str {
        self.explanation().0
    }

    /// How to get loadable code from it.
    pub fn cure(self) -> &'static str {
        self.explanation().1
    }

    fn explanation(self) -> (&'static str, &'static str) {
        const PORT: &str =
            "build the source for an AMD GPU: clang++ -x hip --offload-arch=GPU --cuda-device-only";
        match self {
            Self::Empty => ("empty", "check that the build or download which makes the file succeeded"),
            Self::GitLfsPointer => {
                ("a Git LFS pointer, not the file itself", "fetch the file with: git lfs pull")
            }
            Self::Text => (
                "source code or other text",
                "compile it first: clang -target amdgcn-amd-amdhsa -mcpu=GPU SOURCE -o kernels.hsaco",
            ),
            Self::Bitcode => (
                "LLVM bitcode",
                "compile it to machine code: clang -target amdgcn-amd-amdhsa -mcpu=GPU FILE.bc -o kernels.hsaco",
            ),
            Self::SpirV => ("SPIR-V", "build the source to machine code with --offload-arch=GPU"),
            Self::Ptx => ("PTX, which is for NVIDIA GPUs", PORT),
            Self::Cubin => ("CUDA machine code (a cubin or fat binary), which is for NVIDIA GPUs", PORT),
            Self::UnlinkedObject => ("an unlinked object", "link it: ld.lld -shared FILE.o -o kernels.hsaco"),
            Self::UnlinkedDeviceCode => (
                "a host object with unlinked device code",
                "link it with -fgpu-rdc --hip-link, or build it without -fgpu-rdc",
            ),
            Self::OtherAbi => (
                "AMD GPU code for PAL, Mesa or no OS, not for HSA",
                "build it with -target amdgcn-amd-amdhsa",
            ),
            Self::NoSections => {
                ("a code object without a section table", "do not strip it with --strip-sections")
            }
            Self::PackedRelocations => (
                "a code object with packed or REL relocations",
                "link it without --pack-dyn-relocs and -z rel",
            ),
            Self::HostProgram => (
                "a host ELF file with no AMD GPU code in it",
                "build it with -x hip --offload-arch=GPU, or load the code object itself",
            ),
            Self::ForeignProgram => {
                ("a Windows or macOS program", "build the device code alone with --cuda-device-only")
            }
            Self::Archive => ("an archive or a compressed file", "unpack it and load the code object inside"),
            Self::NoImages => ("a container with no GPU code in it", "build it with --offload-arch=GPU"),
            Self::Unknown => (
                "not a known format",
                "give a code object, an offload bundle, an offload binary or a HIP program or library",
            ),
        }
    }
}
