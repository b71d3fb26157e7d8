//! Finds the device images in a file, whatever they are wrapped in.

mod content;
mod formats;
mod select;

use std::fmt;

use object::elf::ELFMAG;
use object::read::elf::{FileHeader, SectionHeader};

pub use content::Content;
use formats::{BUNDLE_MAGIC, COMPRESSED_MAGIC, Compressed, Entry, OFFLOAD_BINARY_MAGIC};
pub(crate) use select::select;

use crate::elf::{self, Header, LE};
use crate::error::{malformed, slice};
use crate::{Error, Limit, Result, Target};

/// A wrapping around device images.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Container {
    /// A host executable, library or object, with a `.hip_fatbin` or `.llvm.offloading` section.
    HostFile,
    /// A clang offload bundle.
    Bundle,
    /// A bundle compressed with zlib.
    Zlib,
    /// A bundle compressed with zstd.
    Zstd,
    /// An LLVM offload binary.
    OffloadBinary,
}

impl fmt::Display for Container {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::HostFile => "host file",
            Self::Bundle => "offload bundle",
            Self::Zlib => "zlib",
            Self::Zstd => "zstd",
            Self::OffloadBinary => "offload binary",
        })
    }
}

/// One device image in a file. It may be for another vendor, or not machine code at all.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Image<'a> {
    /// The image, for [`CodeObject::parse`](crate::CodeObject::parse).
    pub bytes: &'a [u8],
    /// Where it is in the file, unless it had to be decompressed.
    pub file_offset: Option<usize>,
    /// What it is wrapped in, outermost first.
    pub containers: &'a [Container],
    /// What its container calls it, such as `hipv4-amdgcn-amd-amdhsa--gfx1100`. Empty for a bare file.
    pub label: &'a str,
    /// Which of the file's bundles it is in, from 0. The images of a bundle are builds of the same source.
    pub bundle: Option<usize>,
}

impl Image<'_> {
    /// The target in its ELF header, or why it cannot be loaded.
    pub fn target(&self) -> Result<Target> {
        Header::parse(self.bytes).map(|header| header.target)
    }
}

/// Calls `visit` with each device image in `file`, in order. One compressed bundle is held at a time.
///
/// # Errors
/// If a container is damaged or past a [`Limit`], or if `file` is neither a container with an image in it
/// nor a loadable code object.
pub fn for_each_image(file: &[u8], mut visit: impl FnMut(Image<'_>)) -> Result<()> {
    let mut walk =
        Walk { file, visit: &mut visit, containers: Vec::new(), bundles: 0, images: 0, decompressed: 0 };
    walk.any(file, "", None)?;
    if walk.images == 0 { Err(Error::NotLoadable(Content::NoImages)) } else { Ok(()) }
}

struct Walk<'a> {
    file: &'a [u8],
    visit: &'a mut dyn FnMut(Image<'_>),
    containers: Vec<Container>,
    bundles: usize,
    images: usize,
    decompressed: u64,
}

fn is_container(data: &[u8]) -> bool {
    [BUNDLE_MAGIC, COMPRESSED_MAGIC, OFFLOAD_BINARY_MAGIC].iter().any(|magic| data.starts_with(magic))
}

/// Reports data that stops in the middle of a magic number.
fn check_magic_is_whole(data: &[u8]) -> Result<()> {
    for magic in [&ELFMAG, BUNDLE_MAGIC, COMPRESSED_MAGIC, OFFLOAD_BINARY_MAGIC] {
        if !data.is_empty() && magic.starts_with(data) {
            slice(data, 0, magic.len() as u64, "the magic number")?;
        }
    }
    Ok(())
}

impl Walk<'_> {
    fn any(&mut self, bytes: &[u8], label: &str, bundle: Option<usize>) -> Result<()> {
        if is_container(bytes) {
            return self.sequence(bytes);
        }
        if self.containers.is_empty() {
            check_magic_is_whole(bytes)?;
            match Header::parse(bytes) {
                Err(Error::NotLoadable(Content::HostProgram)) => return self.host_file(),
                other => other?,
            };
        }
        let in_file = self.file.as_ptr_range().contains(&bytes.as_ptr());
        let file_offset = in_file.then(|| bytes.as_ptr().addr() - self.file.as_ptr().addr());
        self.images += 1;
        (self.visit)(Image { bytes, file_offset, containers: &self.containers, label, bundle });
        Ok(())
    }

    fn inside(&mut self, container: Container, walk: impl FnOnce(&mut Self) -> Result<()>) -> Result<()> {
        self.containers.push(container);
        Limit::Nesting.check(self.containers.len() as u64)?;
        walk(self)?;
        self.containers.pop();
        Ok(())
    }

    /// Walks containers that follow one another with zeroes between, as a linker leaves them.
    fn sequence(&mut self, mut data: &[u8]) -> Result<()> {
        while let Some(start) = data.iter().position(|&byte| byte != 0) {
            data = &data[start..];
            let length = self.container(data)?;
            data = &data[length..];
        }
        Ok(())
    }

    /// Walks the container that starts `data` and returns its length.
    fn container(&mut self, data: &[u8]) -> Result<usize> {
        if data.starts_with(BUNDLE_MAGIC) {
            let (entries, length) = formats::bundle(data)?;
            let bundle = Some(self.bundles);
            self.bundles += 1;
            self.inside(Container::Bundle, |walk| {
                entries.iter().try_for_each(|Entry { label, data }| walk.any(data, label, bundle))
            })?;
            Ok(length)
        } else if data.starts_with(COMPRESSED_MAGIC) {
            let compressed = Compressed::parse(data)?;
            self.decompressed += compressed.decompressed_size;
            Limit::DecompressedSize.check(self.decompressed)?;
            let (contents, length) = compressed.decompress()?;
            self.inside(compressed.container, |walk| walk.any(&contents, "", None))?;
            Ok(length)
        } else if data.starts_with(OFFLOAD_BINARY_MAGIC) {
            let (entry, length) = formats::offload_binary(data)?;
            self.inside(Container::OffloadBinary, |walk| walk.any(entry.data, &entry.label, None))?;
            Ok(length)
        } else {
            check_magic_is_whole(data)?;
            Err(malformed(format_args!(
                "expected a bundle, but found {} bytes of something else",
                data.len()
            )))
        }
    }

    fn host_file(&mut self) -> Result<()> {
        let file = self.file;
        let header = elf::raw_header(file)?;
        if !header.is_supported() || !header.is_little_endian() {
            return Err(Error::NotLoadable(Content::HostProgram));
        }
        let sections = elf::sections(header, file)?;
        let names = match sections
            .section(header.section_strings_index(LE, file).unwrap_or(object::SectionIndex(0)))
        {
            Ok(section) => section.data(LE, file)?,
            Err(_) => &[],
        };
        let named = |prefix: &[u8]| {
            let name =
                |section: &&_| names.get(SectionHeader::sh_name(*section, LE) as usize..).unwrap_or_default();
            sections.iter().find(|section| name(section).starts_with(prefix))
        };
        if let Some(section) = named(b".hip_fatbin\0").or_else(|| named(b".llvm.offloading\0")) {
            let data = section.data(LE, file)?;
            return self.inside(Container::HostFile, |walk| walk.sequence(data));
        }
        Err(Error::NotLoadable(if named(BUNDLE_MAGIC).is_some() {
            Content::UnlinkedDeviceCode
        } else if named(b".nv_fatbin\0").is_some() {
            Content::Cubin
        } else {
            Content::HostProgram
        }))
    }
}
