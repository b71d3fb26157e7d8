//! Results on disk, by the hash of all that went into them.
//!
//! An entry is written under another name and then renamed, and starts with a hash of its key and its contents. So
//! neither a concurrent writer nor damage can give wrong code, and no lock is needed. Nothing here fails: a cache
//! that cannot be used is a cache that misses.

use std::fs::{self, DirBuilder, File};
use std::io::{self, Read, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use nix::fcntl::OFlag;

/// Each part is bounded on its own, so that a store lists only that share of the entries.
const PARTS: u8 = 16;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Key(blake3::Hash);

impl Key {
    /// The key of something else that depends on the same things.
    pub fn derive(self, purpose: &str) -> Self {
        Self(blake3::keyed_hash(self.0.as_bytes(), purpose.as_bytes()))
    }
}

/// Hashes a list of values, so that no two lists give the same bytes.
#[derive(Clone, Default)]
pub(crate) struct KeyBuilder(blake3::Hasher);

impl KeyBuilder {
    pub fn add(&mut self, value: impl AsRef<[u8]>) -> &mut Self {
        let value = value.as_ref();
        self.0.update(&value.len().to_le_bytes()).update(value);
        self
    }

    pub fn finish(&self) -> Key {
        Key(self.0.finalize())
    }
}

pub(crate) struct Cache {
    folder: PathBuf,
    part_size: u64,
}

impl Cache {
    /// The entries are code that will be run, so a folder that is not this user's alone is not used.
    pub fn open(root: &Path, size: u64) -> Option<Self> {
        let user = nix::unistd::geteuid().as_raw();
        let folder = root.join(format!("kernels-{user}"));
        make_private(&folder).ok()?;
        let metadata = folder.metadata().ok()?;
        let is_private = metadata.uid() == user && metadata.mode() & 0o077 == 0;
        is_private.then_some(Self { folder, part_size: size / u64::from(PARTS) })
    }

    fn path(&self, key: Key) -> PathBuf {
        self.folder.join(format!("{:x}/{}", key.0.as_bytes()[0] % PARTS, key.0.to_hex()))
    }

    /// The code and the warnings that were stored.
    pub fn find(&self, key: Key) -> Option<(Vec<u8>, String)> {
        let file =
            File::options().read(true).custom_flags(OFlag::O_NONBLOCK.bits()).open(self.path(key)).ok()?;
        let mut entry = Vec::new();
        (&file).take(self.part_size).read_to_end(&mut entry).ok()?;
        let (checksum, contents) = entry.split_first_chunk()?;
        if blake3::keyed_hash(key.0.as_bytes(), contents) != *checksum {
            return None;
        }
        // The entries that were used longest ago are the first to go.
        _ = file.set_modified(SystemTime::now());
        let (length, rest) = contents.split_first_chunk()?;
        let (code, warnings) = rest.split_at_checked(u64::from_le_bytes(*length).try_into().ok()?)?;
        Some((code.to_vec(), String::from_utf8_lossy(warnings).into_owned()))
    }

    pub fn store(&self, key: Key, code: &[u8], warnings: &str) {
        let contents = [&(code.len() as u64).to_le_bytes(), code, warnings.as_bytes()].concat();
        let entry = [blake3::keyed_hash(key.0.as_bytes(), &contents).as_bytes(), &contents[..]].concat();
        if entry.len() as u64 <= self.part_size {
            _ = self.write(&self.path(key), &entry);
        }
    }

    fn write(&self, path: &Path, entry: &[u8]) -> io::Result<()> {
        let part = path.parent().unwrap_or(path);
        make_private(part)?;
        let mut file = tempfile::NamedTempFile::new_in(part)?;
        file.write_all(entry)?;
        file.persist(path)?;

        // What a killed writer left behind ages like an entry.
        let describe = |entry: io::Result<fs::DirEntry>| {
            let (metadata, path) = entry.and_then(|entry| Ok((entry.metadata()?, entry.path()))).ok()?;
            Some((path, metadata.modified().ok()?, metadata.len()))
        };
        let mut files: Vec<_> = fs::read_dir(part)?.filter_map(describe).collect();
        files.sort_by_key(|(each, used, _)| std::cmp::Reverse((each == path, *used)));
        let mut total = 0;
        for (path, _, size) in files {
            total += size;
            if total > self.part_size {
                _ = fs::remove_file(path);
            }
        }
        Ok(())
    }
}

fn make_private(folder: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(folder)
}
