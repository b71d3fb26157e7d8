//! The emulator's face: a kernel with GPUs.
#![allow(unsafe_code)]

use std::ffi::{c_int, c_void};
use std::io;
use std::mem::ManuallyDrop;
use std::os::fd::{BorrowedFd, RawFd};
use std::path::Path;
use std::sync::Once;
use std::sync::atomic::{AtomicU64, Ordering};
use std::thread::ThreadId;

use kfd_sys::topology::TopologyFiles;
use kfd_sys::{DeviceFile, Errno, Mmap, Os};

use crate::driver::{Driver, OpenFile, Target};
use crate::memory::{Caller, system};
use crate::sync::Mutex;
use crate::{Builder, ConfigError, Counters, LoadedFile, Violation};

pub(crate) const CWSR_PARAMETER: &str = "cwsr_enable";

/// Rises in each forked child. Asking for the process id instead would add a system call to every call.
static FORK_DEPTH: AtomicU64 = AtomicU64::new(0);

fn count_forks() {
    static REGISTERED: Once = Once::new();
    extern "C" fn in_child() {
        FORK_DEPTH.fetch_add(1, Ordering::Relaxed);
    }
    // SAFETY: the handler only changes an atomic.
    REGISTERED.call_once(|| _ = unsafe { libc::pthread_atfork(None, None, Some(in_child)) });
}

/// A Linux kernel with the KFD driver and some GPUs, all in software.
///
/// Each machine is independent of every other. Dropping it ends its threads and frees its memory.
/// In a forked child, its ioctls and device mappings fail with `EBADF`, and dropping it does nothing.
pub struct Machine {
    driver: ManuallyDrop<Driver>,
    /// The value of [`FORK_DEPTH`] in the process that made the machine.
    fork_depth: u64,
    /// How many calls are still to pass before one fails, and its errno.
    failure: Mutex<Option<(u64, Errno, Option<ThreadId>)>>,
}

impl Machine {
    /// Makes a machine from a comma-separated list, the syntax of `AQLRT_EMULATE`.
    ///
    /// An item is a target with options after colons, or an option of the machine. Each option is a
    /// method of [`Gpu`](crate::Gpu) or [`Builder`].
    ///
    /// | Of | Options |
    /// |---|---|
    /// | a GPU | `small-bar`, `vram=512M`, `sdma=1`, `peer=none\|pcie\|xgmi`, `no-atomics`, `denied`, `no-access` |
    /// | the machine | `driver=1.14`, `exact-save-area`, `no-svm`, `no-cwsr`, `two-sockets`, `rocr-path`, `threads=1`, `evict-every=10`, `seed=7`, `no-driver`, `no-access`, `no-gpu` |
    ///
    /// ```
    /// use aqlrt_emulator::Machine;
    ///
    /// assert!(Machine::new("gfx1032:small-bar:vram=1G,gfx942,driver=1.14").is_ok());
    /// assert!(Machine::new("gfx803").is_err());
    /// ```
    pub fn new(list: &str) -> Result<Self, ConfigError> {
        list.parse::<Builder>()?.build()
    }

    /// Starts describing a machine that has the driver and no GPU.
    pub fn builder() -> Builder {
        Builder::default()
    }

    pub(crate) fn from_builder(builder: Builder) -> Self {
        count_forks();
        Self {
            driver: ManuallyDrop::new(Driver::new(builder)),
            fork_depth: FORK_DEPTH.load(Ordering::Relaxed),
            failure: Mutex::new(None),
        }
    }

    /// The contract violations so far, oldest first.
    pub fn violations(&self) -> Vec<Violation> {
        self.driver.hardware.report.violations()
    }

    /// The mistakes that kernels and copies have made so far, oldest first. See [`Builder::check`].
    pub fn findings(&self) -> Vec<crate::Finding> {
        self.driver.hardware.checks.checker.findings()
    }

    /// What the machine has done so far.
    pub fn counters(&self) -> Counters {
        self.driver.hardware.report.counters()
    }

    /// Lets `passing` calls through the seam go by, and fails the next with `errno` before it has any effect.
    /// `close` and `munmap` never fail and do not count.
    ///
    /// ```
    /// use kfd_sys::{DeviceFile, Errno, Os};
    ///
    /// let machine = aqlrt_emulator::Machine::new("gfx1100").unwrap();
    /// machine.fail_call(0, Errno::EMFILE);
    /// assert_eq!(machine.open(DeviceFile::Kfd), Err(Errno::EMFILE));
    /// assert!(!machine.cancel_failure());
    /// ```
    pub fn fail_call(&self, passing: u64, errno: Errno) {
        *self.failure.lock() = Some((passing, errno, None));
    }

    /// As [`fail_call`](Self::fail_call), among the calls of this thread alone.
    pub fn fail_own_call(&self, passing: u64, errno: Errno) {
        *self.failure.lock() = Some((passing, errno, Some(std::thread::current().id())));
    }

    /// Undoes [`fail_call`](Self::fail_call), and says whether its failure was still to come.
    pub fn cancel_failure(&self) -> bool {
        self.failure.lock().take().is_some()
    }

    /// Resets the GPU at position `gpu`, as the driver does after a hang: its queues run nothing more, and
    /// the reset event fires. That is no violation.
    ///
    /// # Panics
    /// If the machine has no such GPU.
    pub fn reset_gpu(&self, gpu: usize) {
        self.driver.hardware.reset(&self.driver.hardware.devices[gpu]);
    }

    /// Takes the queues of the GPU at position `gpu` off the hardware and puts them back, as the driver does
    /// when it moves the process's memory. No work is lost.
    ///
    /// # Panics
    /// If the machine has no such GPU.
    pub fn evict_queues(&self, gpu: usize) {
        self.driver.evict_queues(gpu);
    }

    /// The code that the process has loaded, in the order of loading, as a debugger finds it. It gives nothing if the
    /// runtime has published no list, or is changing it.
    pub fn loaded_files(&self) -> Option<Vec<LoadedFile>> {
        self.driver.loaded_files()
    }

    pub(crate) fn gpu_count(&self) -> usize {
        self.driver.hardware.devices.len()
    }

    /// Writes the topology as a tree of files under `root`, those of denied GPUs included.
    pub fn write_topology(&self, root: &Path) -> io::Result<()> {
        self.driver.topology().write(root)
    }

    /// Whether the machine belongs to the process from which this one was forked.
    pub fn is_inherited(&self) -> bool {
        FORK_DEPTH.load(Ordering::Relaxed) != self.fork_depth
    }

    /// The device file that a descriptor, or the one that it duplicates, was opened on.
    pub fn device_file(&self, fd: RawFd) -> Option<DeviceFile> {
        self.find_file(fd).map(|file| file.device)
    }

    /// [`Os::mmap`], with `host_mmap` making any mapping that is not the driver's.
    ///
    /// # Safety
    /// As for `mmap(2)`, which `host_mmap` must do.
    pub unsafe fn mmap_through(
        &self,
        request: Mmap,
        host_mmap: unsafe fn(Mmap) -> Result<u64, Errno>,
    ) -> Result<u64, Errno> {
        let anonymous = request.flags & libc::MAP_ANONYMOUS != 0;
        if anonymous && self.is_inherited() {
            // SAFETY: the caller owns any range that this replaces.
            return unsafe { host_mmap(request) };
        }
        self.enter(|counters| counters.mapping_calls += 1)?;
        let file = if anonymous { None } else { self.find_file(request.fd) };
        let target = file.map(|file| self.driver.mmap_target(file, &request)).transpose()?;
        let replaced = if request.flags & libc::MAP_FIXED == 0 { 0 } else { request.length };
        // SAFETY: the caller owns any range that this replaces, and the advice is about the new mapping.
        let mapped = self.driver.change_cpu_mappings(request.address, replaced, false, || unsafe {
            match &target {
                None => host_mmap(request),
                Some(Target::Memory(memory)) => memory.alias(request),
                Some(Target::Registers(memory)) => {
                    let address = memory.alias(request)?;
                    system::madvise(address, request.length, libc::MADV_DONTFORK).map(|()| address)
                }
            }
        })?;
        // What was here before may have been unmapped unseen, by libc's allocator.
        self.driver.end_sharing(mapped, request.length);
        Ok(mapped)
    }

    /// [`Os::munmap`], with `host_munmap` removing the pages.
    ///
    /// # Safety
    /// As for `munmap(2)`, which `host_munmap` must do.
    pub unsafe fn munmap_through(
        &self,
        address: u64,
        length: u64,
        host_munmap: unsafe fn(u64, u64) -> Result<(), Errno>,
    ) -> Result<(), Errno> {
        // SAFETY: the caller owns the range.
        let unmap = || unsafe { host_munmap(address, length) };
        match self.count(|counters| counters.mapping_calls += 1) {
            Ok(()) => self.driver.change_cpu_mappings(address, length, true, unmap),
            Err(_) => unmap(),
        }
    }

    fn find_file(&self, fd: RawFd) -> Option<OpenFile> {
        // SAFETY: the descriptor is only examined, which is harmless even if it is not open.
        (fd >= 0).then(|| self.driver.find_file(unsafe { BorrowedFd::borrow_raw(fd) }))?
    }

    /// Counts a call, unless a thread that no longer exists may hold the lock.
    fn count(&self, update: impl FnOnce(&mut Counters)) -> Result<(), Errno> {
        if self.is_inherited() {
            return Err(Errno::EBADF);
        }
        self.driver.hardware.report.count(update);
        Ok(())
    }

    /// Counts a call that can be made to fail, and fails it if its turn has come.
    fn enter(&self, update: impl FnOnce(&mut Counters)) -> Result<(), Errno> {
        self.count(update)?;
        let mut failure = self.failure.lock();
        match failure.take() {
            Some(plan @ (.., Some(thread))) if thread != std::thread::current().id() => *failure = Some(plan),
            Some((0, errno, _)) => return Err(errno),
            later => *failure = later.map(|(passing, errno, thread)| (passing - 1, errno, thread)),
        }
        Ok(())
    }
}

impl std::fmt::Debug for Machine {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let targets = self.driver.hardware.devices.iter().map(|device| device.model.target);
        formatter.debug_tuple("Machine").field(&targets.collect::<Vec<_>>()).finish()
    }
}

impl Drop for Machine {
    fn drop(&mut self) {
        if !self.is_inherited() {
            // SAFETY: the driver is not used again.
            unsafe { ManuallyDrop::drop(&mut self.driver) }
        }
    }
}

impl TopologyFiles for Machine {
    fn read(&self, path: &str) -> io::Result<String> {
        self.enter(|counters| counters.topology_reads += 1)?;
        Ok(self.driver.topology().read(path)?)
    }

    fn list(&self, path: &str) -> io::Result<Vec<u32>> {
        self.enter(|counters| counters.topology_reads += 1)?;
        Ok(self.driver.topology().list(path)?)
    }
}

// SAFETY: device mappings are real mappings of the driver's memory, and all others are the kernel's own.
unsafe impl Os for Machine {
    fn open(&self, file: DeviceFile) -> Result<RawFd, Errno> {
        self.enter(|counters| counters.file_calls += 1)?;
        self.driver.open(file)
    }

    unsafe fn close(&self, fd: RawFd) {
        if self.count(|counters| counters.file_calls += 1).is_ok()
            && let Some(file) = self.find_file(fd)
        {
            self.driver.forget_file(file);
        }
        // SAFETY: the caller gives up the descriptor.
        unsafe { rustix::io::close(fd) }
    }

    unsafe fn ioctl(&self, fd: RawFd, request: u32, argument: *mut c_void) -> Result<(), Errno> {
        self.enter(|counters| counters.ioctls_by_index[Counters::ioctl_index(request)] += 1)?;
        let file = self.find_file(fd).ok_or(Errno::EBADF)?;
        // SAFETY: the caller vouches for the argument and every address in it.
        let caller = unsafe { Caller::new() };
        self.driver.ioctl(file, request, argument as u64, caller, &|fd| self.find_file(fd))
    }

    unsafe fn mmap(&self, request: Mmap) -> Result<u64, Errno> {
        // SAFETY: the caller owns any range that this replaces.
        unsafe { self.mmap_through(request, system::mmap) }
    }

    unsafe fn munmap(&self, address: u64, length: u64) -> Result<(), Errno> {
        // SAFETY: the caller owns the range.
        unsafe { self.munmap_through(address, length, system::munmap) }
    }

    unsafe fn madvise(&self, address: u64, length: u64, advice: c_int) -> Result<(), Errno> {
        if !self.is_inherited() {
            self.enter(|counters| counters.mapping_calls += 1)?;
        }
        // SAFETY: the caller owns the range.
        unsafe { system::madvise(address, length, advice) }
    }

    fn prefer_node(&self, address: u64, length: u64, node: u32) -> Result<(), Errno> {
        self.count(|counters| counters.mapping_calls += 1)?;
        self.driver.prefer_node(address, length, node)
    }

    fn driver_parameter(&self, name: &str) -> Option<i64> {
        (name == CWSR_PARAMETER).then_some(self.driver.kernel.has_cwsr.into())
    }
}
