//! Code: readers, code objects, executables and their symbols.

pub mod executable;
mod extension;
pub mod object;
mod symbol;

use std::borrow::Cow;
use std::fs::File;
use std::mem::ManuallyDrop;
use std::os::fd::{FromRawFd, RawFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;

use self::executable::Executable;
pub use self::extension::loader_extension;
use self::object::Object;
use crate::ffi::{Handle, In, Out, require};
use crate::runtime::Runtime;
use crate::status::{Result, Status};
use crate::table::Table;

pub struct Code {
    executables: Table<Executable>,
    readers: Table<Source>,
    objects: Table<Object>,
}

impl Code {
    pub fn new() -> Self {
        Self {
            executables: Table::new(Status::INVALID_EXECUTABLE),
            readers: Table::new(Status::INVALID_READER),
            objects: Table::new(Status::INVALID_CODE_OBJECT),
        }
    }
}

/// The bytes of a file. Borrowed ones are the program's, which keeps them for as long as it loads from them.
struct Source {
    bytes: Cow<'static, [u8]>,
    file_uri: Option<String>,
}

impl Source {
    /// `size` bytes at `offset` of a file, or all the rest.
    fn read(file: RawFd, offset: u64, size: Option<u64>) -> Result<Self> {
        require(file >= 0)?;
        let path = std::fs::read_link(format!("/proc/self/fd/{file}"));
        // SAFETY: the program keeps the descriptor open for the call, and it is not closed here.
        let file = ManuallyDrop::new(unsafe { File::from_raw_fd(file) });
        let unreadable = |error| Status::INVALID_FILE.because(error);
        let length = file.metadata().ok().filter(|file| file.is_file()).ok_or(Status::INVALID_FILE)?.len();
        let rest = length.saturating_sub(offset);
        let size = Some(size.unwrap_or(rest))
            .filter(|size| (1..=rest).contains(size))
            .ok_or(Status::INVALID_CODE_OBJECT)?;
        let mut bytes = aqlrt::bytemuck::try_zeroed_vec(size as usize).or(Err(Status::OUT_OF_RESOURCES))?;
        file.read_exact_at(&mut bytes, offset).map_err(unreadable)?;

        let escape = |&byte: &u8| match byte.is_ascii_alphanumeric() || b"/-_.~".contains(&byte) {
            true => char::from(byte).to_string(),
            false => format!("%{byte:02X}"),
        };
        let part = if size == length { String::new() } else { format!("#offset={offset}&size={size}") };
        let uri = |path: std::path::PathBuf| {
            format!("file://{}{part}", path.as_os_str().as_bytes().iter().map(escape).collect::<String>())
        };
        Ok(Self { bytes: bytes.into(), file_uri: path.ok().map(uri) })
    }

    /// Where tools find the code, in the form that LLVM's AMDGPU documentation gives.
    fn uri(&self) -> String {
        let in_memory = || {
            format!(
                "memory://{}#offset={:p}&size={}",
                std::process::id(),
                self.bytes.as_ptr(),
                self.bytes.len()
            )
        };
        self.file_uri.clone().unwrap_or_else(in_memory)
    }
}

api!(
    fn hsa_code_object_reader_create_from_file(
        runtime: &Runtime,
        file: RawFd,
        reader: Out<Handle>,
    ) -> Result {
        reader.check()?;
        reader.set(runtime.code.readers.add(Source::read(file, 0, None)?))
    }

    fn hsa_code_object_reader_create_from_memory(
        runtime: &Runtime,
        bytes: In<u8>,
        size: usize,
        reader: Out<Handle>,
    ) -> Result {
        let bytes = reader.check().and(require(size != 0)).and(bytes.array(size))?.into();
        reader.set(runtime.code.readers.add(Source { bytes, file_uri: None }))
    }

    fn hsa_code_object_reader_destroy(runtime: &Runtime, reader: Handle) -> Result {
        runtime.code.readers.remove(reader).map(drop)
    }
);
