//! Finding, telling apart and listing files.

use std::env;
use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use crate::{Error, Result};

/// Where `PATH` has a program. A name with a slash is taken as it is.
pub(crate) fn find_program(name: impl AsRef<Path>) -> Option<PathBuf> {
    let name = name.as_ref();
    let is_program =
        |path: &PathBuf| path.metadata().is_ok_and(|file| file.is_file() && file.mode() & 0o111 != 0);
    if name.components().count() > 1 {
        return Some(name.to_owned()).filter(is_program);
    }
    env::split_paths(&env::var_os("PATH")?).map(|folder| folder.join(name)).find(is_program)
}

/// Text that changes whenever the file is replaced or written, for tools and libraries that are too large to hash.
pub(crate) fn stamp(path: &Path) -> String {
    let describe =
        |file: std::fs::Metadata| (file.ino(), file.len(), file.mtime(), file.ctime(), file.ctime_nsec());
    format!("{path:?} {:?}", path.metadata().ok().map(describe))
}

pub(crate) fn write(path: &Path, contents: impl AsRef<[u8]>) -> Result<()> {
    let folder = path.parent().unwrap_or(path);
    std::fs::create_dir_all(folder)
        .and_then(|()| std::fs::write(path, contents))
        .map_err(Error::io("write", path))
}

/// The files that the rule in a compiler's dependency file lists, in Make's syntax.
pub(crate) fn prerequisites(rule: &[u8]) -> Vec<PathBuf> {
    let start = rule.windows(2).position(|pair| pair == b": ").map_or(rule.len(), |colon| colon + 2);
    let (mut rest, mut words) = (&rule[start..], vec![Vec::new()]);
    loop {
        let (byte, length) = match *rest {
            [] => break,
            [b'\\', escaped @ (b' ' | b'#'), ..] | [b'$', escaped @ b'$', ..] => (Some(escaped), 2),
            [b'\\', b'\n', ..] => (None, 2),
            [b' ' | b'\n', ..] => (None, 1),
            [byte, ..] => (Some(byte), 1),
        };
        match (byte, words.last_mut()) {
            (Some(byte), Some(word)) => word.push(byte),
            _ => words.push(Vec::new()),
        }
        rest = &rest[length..];
    }
    words.into_iter().filter(|word| !word.is_empty()).map(|word| OsString::from_vec(word).into()).collect()
}
