//! The limits that Linux sets on a process. Reaching one looks like a lack of memory, and has another cure.

use std::fs::File;
use std::io::{BufRead, BufReader};
use std::sync::OnceLock;

use kfd_sys::Errno;
use nix::sys::resource::{Resource, getrlimit};

use super::Error;

/// The mappings that are left to the rest of the program. Without any, `malloc` and `free` themselves fail.
const SPARE_MAPPINGS: usize = 4096;

pub(crate) const MAPPINGS: Error = Error::SystemLimit {
    resource: "memory mappings",
    cure: "make fewer and larger allocations, or raise `sysctl vm.max_map_count`",
};
pub(crate) const DESCRIPTORS: Error =
    Error::SystemLimit { resource: "open files", cure: "close some, or raise `ulimit -n`" };
pub(crate) const THREADS: Error =
    Error::SystemLimit { resource: "threads", cure: "end some, or raise `ulimit -u`" };

/// How many mappings the runtime allows itself.
pub(crate) fn usable_mappings() -> usize {
    const LINUX_DEFAULT: usize = 65_530;
    static LIMIT: OnceLock<usize> = OnceLock::new();
    let read = || std::fs::read_to_string("/proc/sys/vm/max_map_count").ok()?.trim().parse().ok();
    LIMIT.get_or_init(|| read().unwrap_or(LINUX_DEFAULT)).saturating_sub(SPARE_MAPPINGS)
}

/// The limit that the process has reached, if that explains why a call found no memory.
pub(crate) fn reached() -> Option<Error> {
    let maps = match File::open("/proc/self/maps") {
        Ok(maps) => maps,
        Err(error) => return (error.raw_os_error() == Some(Errno::EMFILE as i32)).then_some(DESCRIPTORS),
    };
    if BufReader::new(maps).split(b'\n').count() > usable_mappings() {
        return Some(MAPPINGS);
    }
    // Descriptors are given out from the lowest, so the last one that is allowed is taken only when few are left.
    let (most, _) = getrlimit(Resource::RLIMIT_NOFILE).ok()?;
    std::fs::symlink_metadata(format!("/proc/self/fd/{}", most.checked_sub(1)?))
        .is_ok()
        .then_some(DESCRIPTORS)
}
