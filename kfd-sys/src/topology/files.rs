//! Where the topology's text comes from.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::{fs, io};

/// The files of a topology. Paths are relative to its root, such as `nodes/1/properties`.
pub trait TopologyFiles {
    /// The text of a file.
    fn read(&self, path: &str) -> io::Result<String>;

    /// The numbered entries of a directory, in any order.
    fn list(&self, path: &str) -> io::Result<Vec<u32>>;
}

/// A topology on disk: sysfs, or a copy of it.
#[derive(Clone, Debug)]
pub struct Directory(PathBuf);

impl Directory {
    /// The topology whose `nodes` folder is in `root`.
    pub fn new(root: impl Into<PathBuf>) -> Self {
        Self(root.into())
    }
}

impl TopologyFiles for Directory {
    fn read(&self, path: &str) -> io::Result<String> {
        fs::read_to_string(self.0.join(path))
    }

    fn list(&self, path: &str) -> io::Result<Vec<u32>> {
        let mut numbers = Vec::new();
        for entry in fs::read_dir(self.0.join(path))? {
            numbers.extend(entry?.file_name().to_str().and_then(|name| name.parse::<u32>().ok()));
        }
        Ok(numbers)
    }
}

/// The `name number` lines of a `properties` file. Other lines, such as a cache's `sibling_map`,
/// are passed over.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Properties(BTreeMap<String, u64>);

impl Properties {
    /// Reads the text of a `properties` file.
    pub fn parse(text: &str) -> Self {
        let entry = |line: &str| {
            let (name, value) = line.trim().split_once(' ')?;
            Some((name.to_owned(), value.trim().parse().ok()?))
        };
        Self(text.lines().filter_map(entry).collect())
    }

    /// A property's value.
    pub fn get(&self, name: &str) -> Option<u64> {
        self.0.get(name).copied()
    }

    /// A property's value, if it fits 32 bits.
    pub fn get_u32(&self, name: &str) -> Option<u32> {
        self.get(name)?.try_into().ok()
    }
}
