//! Decides what a path means, and holds the process's machine.

use std::ffi::{CStr, CString};
use std::io;
use std::os::unix::ffi::OsStringExt;
use std::path::Path;
use std::sync::OnceLock;

use aqlrt_emulator::{Machine, Session};
use kfd_sys::topology::{SYSFS_ROOT, TopologyFiles};
use kfd_sys::{DeviceFile, Errno};

/// The machines of this process's ancestors, and last its own. A forked child starts afresh, as on Linux.
struct Lineage {
    machine: Machine,
    child: OnceLock<Box<Lineage>>,
}

static FIRST: OnceLock<Box<Lineage>> = OnceLock::new();

fn lineage() -> impl Iterator<Item = &'static Lineage> {
    std::iter::successors(FIRST.get(), |parent| parent.child.get()).map(|boxed| &**boxed)
}

/// The newest machine, which may be a parent's.
pub fn existing_machine() -> Option<&'static Machine> {
    lineage().last().map(|newest| &newest.machine)
}

/// This process's machine, made on first use.
pub fn machine() -> Result<&'static Machine, Errno> {
    let place = match lineage().last() {
        Some(newest) if !newest.machine.is_inherited() => return Ok(&newest.machine),
        Some(parent) => &parent.child,
        None => &FIRST,
    };
    let machine = session().ok_or(Errno::ENOENT)?.machine().map_err(errno)?;
    Ok(&place.get_or_init(|| Box::new(Lineage { machine, child: OnceLock::new() })).machine)
}

fn session() -> Option<&'static Session> {
    static SESSION: OnceLock<Option<Session>> = OnceLock::new();
    SESSION.get_or_init(Session::from_environment).as_ref()
}

fn errno(error: io::Error) -> Errno {
    error.raw_os_error().map_or(Errno::EIO, Errno::from_raw)
}

/// `path` as text, if the session serves it.
fn served(path: &CStr) -> Option<&str> {
    (Session::serves(path.to_bytes()) && session().is_some()).then(|| path.to_str().ok())?
}

/// The device file at `path`.
pub fn device_file(path: &CStr) -> Option<DeviceFile> {
    match served(path)? {
        "/dev/kfd" => Some(DeviceFile::Kfd),
        path => path.strip_prefix("/dev/dri/renderD")?.parse().ok().map(DeviceFile::Render),
    }
}

/// The file that stands in for `path`, if the session serves it.
pub fn stand_in(path: &CStr) -> Option<CString> {
    let path = Path::new(served(path)?);
    CString::new(session()?.stand_in(path).into_os_string().into_vec()).ok()
}

/// Whether `path` is a topology file of a GPU that the device cgroup denies.
pub fn is_denied(path: &CStr) -> bool {
    let relative = served(path).and_then(|path| {
        [SYSFS_ROOT, "/sys/class/kfd/kfd/topology"].into_iter().find_map(|root| path.strip_prefix(root))
    });
    let read = |relative: &str| machine()?.read(relative.trim_start_matches('/')).map_err(errno);
    relative.is_some_and(|relative| read(relative) == Err(Errno::EPERM))
}

/// The command to run in place of one that asks `lsmod`, which a container seldom has, for the driver.
pub fn replacement_command(command: &CStr) -> Option<CString> {
    let rest = command.to_bytes().strip_prefix(b"lsmod")?;
    let is_loaded = session()?.stand_in(Path::new("/sys/module/amdgpu")).exists();
    let modules: &[u8] = if is_loaded { b"echo amdgpu" } else { b"true" };
    rest.trim_ascii_start().starts_with(b"|").then(|| CString::new([modules, rest].concat()).ok())?
}
