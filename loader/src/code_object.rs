//! Code that is ready to be placed in GPU memory.

use std::borrow::Cow;
use std::fmt;
use std::ops::Range;

use crate::elf::{Elf, Header, Relocations, Segments};
use crate::kernel::read_kernels;
use crate::{Content, Error, Exports, Limit, Processor, Result, Signatures, Target, container};

/// The code for one device, parsed and checked. It borrows the file unless that was compressed.
///
/// A HIP program has one ELF image for each source file. They are laid end to end and act as one;
/// if two define the same name, the one that matches the device better wins, or else the first.
pub struct CodeObject<'a> {
    header: Header,
    parts: Vec<Part<'a>>,
    size: usize,
    alignment: u64,
    exports: Exports,
}

/// One ELF image, and its place in the loaded image.
struct Part<'a> {
    file: Cow<'a, [u8]>,
    start: usize,
    segments: Segments,
    relocations: Relocations,
}

impl Part<'_> {
    fn load_bias(&self) -> u64 {
        self.segments.image_offset(0).wrapping_add(self.start as u64)
    }
}

impl<'a> CodeObject<'a> {
    /// Takes the code for `device` from a code object, an offload bundle (plain or compressed), an offload
    /// binary, several of those concatenated, or a host file that embeds them. Other images are not parsed.
    ///
    /// Code for the device's own processor is preferred to generic code, and code that names the device's
    /// xnack and sramecc settings to code that works with any. Code for `stand_in`, which must be a member
    /// of the same generic target as the device, is accepted last.
    ///
    /// # Errors
    /// If the file is something else, is damaged, is past a [`Limit`] or has no code for the device.
    pub fn select(file: &'a [u8], device: Target, stand_in: Option<Processor>) -> Result<Self> {
        Self::link(container::select(file, device, stand_in)?)
    }

    /// Reads one bare ELF image, whatever its target.
    ///
    /// # Errors
    /// If the image is something else, is damaged or is past a [`Limit`].
    pub fn parse(image: &'a [u8]) -> Result<Self> {
        Self::link(vec![Cow::Borrowed(image)])
    }

    fn link(files: Vec<Cow<'a, [u8]>>) -> Result<Self> {
        let header = Header::parse(files.first().ok_or(Error::NotLoadable(Content::NoImages))?)?;
        let (mut parts, mut kernels, mut variables) = (Vec::new(), Vec::new(), Vec::new());
        let (mut size, mut alignment) = (0u64, 1);
        for file in files {
            let elf = Elf::parse(&file)?;
            let start = size.next_multiple_of(elf.segments.alignment);
            size = start + elf.segments.size;
            Limit::ImageSize.check(size)?;
            alignment = alignment.max(elf.segments.alignment);

            let (descriptors, own_variables) = elf.data_symbols(start)?;
            variables.extend(own_variables);
            kernels.extend(read_kernels(&elf, descriptors, start)?);
            let (relocations, segments) = (elf.relocations()?, elf.segments);
            parts.push(Part { file, start: start as usize, segments, relocations });
        }
        let size =
            usize::try_from(size).map_err(|_| Error::PastLimit { limit: Limit::ImageSize, value: size })?;
        Ok(Self { header, parts, size, alignment, exports: Exports::new(kernels, variables) })
    }

    /// What the code was built for.
    pub fn target(&self) -> Target {
        self.header.target
    }

    /// The code object version: 4, 5 or 6.
    pub fn version(&self) -> u32 {
        self.header.version
    }

    /// The bytes of GPU memory that the code needs, with `.bss` and room for instruction prefetch.
    ///
    /// All of it must be readable, writable and executable.
    pub fn image_size(&self) -> usize {
        self.size
    }

    /// The alignment that the image's GPU address needs: a power of two, at least 4096.
    pub fn image_alignment(&self) -> u64 {
        self.alignment
    }

    /// The symbols that the code uses and does not define.
    pub fn externals(&self) -> impl Iterator<Item = &str> {
        self.parts.iter().flat_map(|part| part.relocations.externals())
    }

    /// Writes the image as it must be at the GPU address `base` into the start of `destination`.
    ///
    /// `resolve` gives the GPU address of each of the [`externals`](Self::externals); a weak one that it
    /// does not know is null. `destination` is never read, so it may be write-combined memory.
    ///
    /// # Errors
    /// If an external is undefined, an address does not fit its field, `destination` is too short or
    /// `base` is not aligned.
    pub fn write_image(
        &self,
        destination: &mut [u8],
        base: u64,
        mut resolve: impl FnMut(&str) -> Option<u64>,
    ) -> Result<()> {
        let (size, alignment, given) = (self.size, self.alignment, destination.len());
        if given < size || !base.is_multiple_of(alignment) {
            return Err(Error::BadDestination { size, alignment, given, base });
        }
        let ends = self.parts.iter().skip(1).map(|next| next.start).chain([size]);
        for (part, end) in self.parts.iter().zip(ends) {
            let image = &mut destination[part.start..end];
            part.segments.write(&part.file, image);
            part.relocations.apply(image, base.wrapping_add(part.start as u64), &mut resolve)?;
        }
        Ok(())
    }

    /// The parts of the image that hold instructions.
    pub fn code_ranges(&self) -> impl Iterator<Item = Range<usize>> {
        self.parts.iter().flat_map(|part| {
            part.segments.code().map(|code| part.start + code.start as usize..part.start + code.end as usize)
        })
    }

    /// Its kernels and variables.
    pub fn exports(&self) -> &Exports {
        &self.exports
    }

    /// The declarations of its kernels' parameters. Each call reads all its debug information.
    pub fn signatures(&self) -> Signatures {
        Signatures::new(&self.exports, self.parts.iter().map(|part| (&*part.file, part.load_bias())))
    }

    /// Keeps the kernels and variables, and stops borrowing the file.
    pub fn into_exports(self) -> Exports {
        self.exports
    }

    /// Its kernels and variables, and its ELF images.
    pub fn into_parts(self) -> (Exports, Vec<ElfImage<'a>>) {
        let image = |part: Part<'a>| ElfImage { load_bias: part.load_bias(), bytes: part.file };
        (self.exports, self.parts.into_iter().map(image).collect())
    }
}

/// One ELF image of a [`CodeObject`], as a debugger needs it.
#[derive(Clone, Debug)]
pub struct ElfImage<'a> {
    /// The ELF file, which is borrowed unless it was compressed.
    pub bytes: Cow<'a, [u8]>,
    /// What is added to its link-time addresses, with wrapping, to give offsets in the loaded image.
    pub load_bias: u64,
}

impl fmt::Debug for CodeObject<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("CodeObject")
            .field("target", &self.target())
            .field("version", &self.version())
            .field("image_size", &self.size)
            .field("kernels", &self.exports.kernels().len())
            .finish_non_exhaustive()
    }
}
