//! Every use of a raw host address.
#![allow(unsafe_code)]

use std::ffi::c_void;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd, RawFd};
use std::sync::LazyLock;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use bytemuck::Pod;
use kfd_sys::{Errno, Mmap, PAGE_SIZE};
use rustix::io::fcntl_dupfd_cloexec;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use rustix::{fs, mm};

/// The real kernel's memory calls.
pub(crate) mod system {
    use std::ffi::{c_int, c_long};

    use kfd_sys::{Errno, Mmap};

    pub fn errno(error: rustix::io::Errno) -> Errno {
        Errno::from_raw(error.raw_os_error())
    }

    /// # Safety
    /// As for `mmap(2)`.
    pub unsafe fn mmap(request: Mmap) -> Result<u64, Errno> {
        let Mmap { address, length, protection, flags, fd, offset } = request;
        let [protection, flags, fd] = [protection, flags, fd].map(c_long::from);
        // SAFETY: the caller owns any range that this replaces.
        let mapped = unsafe { libc::syscall(libc::SYS_mmap, address, length, protection, flags, fd, offset) };
        Errno::result(mapped).map(|address| address as u64)
    }

    /// # Safety
    /// As for `munmap(2)`.
    pub unsafe fn munmap(address: u64, length: u64) -> Result<(), Errno> {
        // SAFETY: the caller owns the range.
        unsafe { rustix::mm::munmap(address as _, length as usize) }.map_err(errno)
    }

    /// # Safety
    /// As for `madvise(2)`.
    pub unsafe fn madvise(address: u64, length: u64, advice: c_int) -> Result<(), Errno> {
        // SAFETY: the caller owns the range.
        Errno::result(unsafe { libc::syscall(libc::SYS_madvise, address, length, c_long::from(advice)) })
            .map(drop)
    }
}

/// Names a page of memory, through whichever mapping it is reached.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct PageId {
    /// The inode of its memfd, or 0 for the process's own memory.
    pub file: u64,
    pub number: u64,
}

/// Whole pages of host memory that the CPU and GPU threads share.
#[derive(Debug)]
pub(crate) struct HostMemory {
    address: u64,
    bytes: u64,
    /// The memfd behind memory that the driver owns. Pages that the process lent have none.
    file: Option<OwnedFd>,
    first_page: PageId,
    /// Cleared when the process unmaps pages that it had lent.
    present: AtomicBool,
}

impl HostMemory {
    /// Zeroed pages that cost nothing until they are touched. `name` shows in every process that has the
    /// file.
    pub fn allocate(name: &str, bytes: u64) -> Result<Self, Errno> {
        let create = || {
            let file = fs::memfd_create(name, fs::MemfdFlags::CLOEXEC | fs::MemfdFlags::ALLOW_SEALING)?;
            fs::ftruncate(&file, bytes)?;
            fs::fcntl_add_seals(&file, fs::SealFlags::SHRINK | fs::SealFlags::GROW)?;
            Ok::<_, rustix::io::Errno>(file)
        };
        Self::share(create().or(Err(Errno::ENOMEM))?.as_fd())
    }

    /// Maps the whole of a file that [`allocate`](Self::allocate) made, in this process or another.
    pub fn share(file: BorrowedFd<'_>) -> Result<Self, Errno> {
        if !fs::fcntl_get_seals(file).is_ok_and(|seals| seals.contains(fs::SealFlags::SHRINK)) {
            return Err(Errno::EINVAL);
        }
        let status = fs::fstat(file).map_err(system::errno)?;
        Self::map(file, PageId { file: status.st_ino, number: 0 }, status.st_size as u64)
    }

    /// `hmm_range_fault`: the process's own pages, which may be read-only. Says whether they are writable.
    pub fn of_process(address: u64, bytes: u64) -> Result<(Self, bool), Errno> {
        let memory = Self::lent(address, bytes, true);
        is_readable(address, bytes).then(|| (memory, is_writable(address, bytes))).ok_or(Errno::EFAULT)
    }

    /// Whole pages within memory that the driver owns.
    pub fn part(&self, offset: u64, bytes: u64) -> Result<Self, Errno> {
        let file = self.file().filter(|_| offset.saturating_add(bytes) <= self.bytes);
        Self::map(file.ok_or(Errno::EINVAL)?, self.page_id(offset), bytes)
    }

    /// The pages lie within the file, which cannot shrink.
    fn map(file: BorrowedFd<'_>, first_page: PageId, bytes: u64) -> Result<Self, Errno> {
        let file = fcntl_dupfd_cloexec(file, first_spare_descriptor()).or(Err(Errno::ENOMEM))?;
        let protection = libc::PROT_READ | libc::PROT_WRITE;
        let request = Mmap {
            address: 0,
            length: bytes,
            protection,
            flags: libc::MAP_SHARED,
            fd: file.as_raw_fd(),
            offset: first_page.number * PAGE_SIZE,
        };
        // SAFETY: the kernel picks an unused address.
        let address = unsafe { system::mmap(request) }?;
        Ok(Self { address, bytes, file: Some(file), first_page, present: AtomicBool::new(true) })
    }

    fn lent(address: u64, bytes: u64, is_present: bool) -> Self {
        let first_page = PageId { file: 0, number: address / PAGE_SIZE };
        Self { address, bytes, file: None, first_page, present: is_present.into() }
    }

    pub fn file(&self) -> Option<BorrowedFd<'_>> {
        self.file.as_ref().map(AsFd::as_fd)
    }

    pub fn address(&self) -> u64 {
        self.address
    }

    pub fn bytes(&self) -> u64 {
        self.bytes
    }

    pub fn page_id(&self, offset: u64) -> PageId {
        PageId { number: self.first_page.number + offset / PAGE_SIZE, ..self.first_page }
    }

    /// The memory, or nothing if the process has taken it away.
    ///
    /// Lent pages are withdrawn only under the write lock of every page table, so they last as long as the
    /// read lock through which they were found.
    pub fn words(&self) -> &[AtomicU64] {
        if !self.present.load(Ordering::Acquire) {
            return &[];
        }
        // SAFETY: the pages are mapped and aligned, and atomics allow other parties to write them.
        unsafe { std::slice::from_raw_parts(self.address as *const AtomicU64, (self.bytes / 8) as usize) }
    }

    /// How many bytes from `offset` on lie in pages that nothing has touched yet, in any process.
    pub fn untouched_bytes(&self, offset: u64) -> u64 {
        let position = self.first_page.number * PAGE_SIZE + offset;
        match self.file.as_ref().map(|file| fs::seek(file, fs::SeekFrom::Data(position))) {
            Some(Ok(data)) => (data - position).min(self.bytes - offset),
            // The file has no data from there to its end.
            Some(Err(rustix::io::Errno::NXIO)) => self.bytes - offset,
            _ => 0,
        }
    }

    /// Lent pages, as those before an offset and the rest.
    pub fn split_at(&self, offset: u64) -> [Self; 2] {
        assert!(self.file.is_none() && offset <= self.bytes && offset.is_multiple_of(PAGE_SIZE));
        [(self.address, offset), (self.address + offset, self.bytes - offset)]
            .map(|(address, bytes)| Self::lent(address, bytes, is_readable(address, bytes)))
    }

    /// Makes lent pages unreachable.
    pub fn withdraw(&self) {
        self.present.store(false, Ordering::Release);
    }

    /// Withdraws lent pages that went behind the driver's back, as when libc frees a large block.
    pub fn notice_loss(&self) {
        if self.file.is_none() && !is_readable(self.address, self.bytes) {
            self.withdraw();
        }
    }

    /// Makes withdrawn pages reachable again, if the process has memory there.
    pub fn restore(&self) {
        if !self.present.load(Ordering::Acquire) && is_writable(self.address, self.bytes) {
            self.present.store(true, Ordering::Release);
        }
    }

    /// Maps the start of this memory a second time, where and how `request` asks.
    ///
    /// # Safety
    /// With `MAP_FIXED`, the caller owns the range that is replaced.
    pub unsafe fn alias(&self, request: Mmap) -> Result<u64, Errno> {
        let fd = self.file().filter(|_| request.length <= self.bytes).ok_or(Errno::EINVAL)?.as_raw_fd();
        // SAFETY: the caller owns any range that this replaces.
        unsafe { system::mmap(Mmap { fd, offset: 0, ..request }) }
    }
}

/// A real buffer costs a process no descriptor. So the limit on them is raised as far as it goes, and
/// buffers keep clear of the numbers that `select` can handle.
fn first_spare_descriptor() -> RawFd {
    static FIRST: LazyLock<RawFd> = LazyLock::new(|| {
        let maximum = getrlimit(Resource::Nofile).maximum;
        let raised = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum }).is_ok();
        if raised && maximum.is_none_or(|maximum| maximum >= 4096) { 1024 } else { 3 }
    });
    *FIRST
}

impl Drop for HostMemory {
    fn drop(&mut self) {
        if self.file.is_some() {
            // SAFETY: this value made the mapping, and no borrow of it is left.
            let _ = unsafe { system::munmap(self.address, self.bytes) };
        }
    }
}

/// Whether a range is mapped, with its first and last page writable. It touches no other page.
fn is_writable(address: u64, bytes: u64) -> bool {
    let accepts_a_write = |address: u64| {
        let (unused, operation) = (0u32, libc::FUTEX_WAKE_OP | libc::FUTEX_PRIVATE_FLAG);
        let or_zero = libc::FUTEX_OP(libc::FUTEX_OP_OR, 0, libc::FUTEX_OP_CMP_EQ, 0);
        // SAFETY: the kernel atomically ORs zero into the word, wakes nobody, and reports a fault as an
        // error.
        unsafe {
            libc::syscall(libc::SYS_futex, &raw const unused, operation, 0, 0u64, address & !3, or_zero) >= 0
        }
    };
    bytes > 0
        && has_no_hole(address, bytes)
        && accepts_a_write(address)
        && accepts_a_write(address + bytes - 1)
}

/// Whether a range is mapped, with its first and last page readable.
pub(crate) fn is_readable(address: u64, bytes: u64) -> bool {
    let allows_a_read = |address: u64| {
        let (unused, operation) = (0u32, libc::FUTEX_CMP_REQUEUE | libc::FUTEX_PRIVATE_FLAG);
        // SAFETY: the kernel only compares the word, moves no waiter, and reports a fault as an error.
        let result =
            unsafe { libc::syscall(libc::SYS_futex, address & !3, operation, 0, 0u64, &raw const unused, 0) };
        Errno::result(result) != Err(Errno::EFAULT)
    };
    bytes > 0 && has_no_hole(address, bytes) && allows_a_read(address) && allows_a_read(address + bytes - 1)
}

/// Whether the pages between a range's first and last are mapped. A short range has none, and asking all the same would
/// make Valgrind object to the bytes of its page that lie before it.
fn has_no_hole(address: u64, bytes: u64) -> bool {
    address.checked_add(bytes).is_some() && bytes <= PAGE_SIZE || is_mapped(address, bytes)
}

fn is_mapped(address: u64, bytes: u64) -> bool {
    let start = address & !(PAGE_SIZE - 1);
    address.checked_add(bytes).is_some_and(|end| {
        // SAFETY: an asynchronous `msync` only checks that the range is mapped.
        unsafe { mm::msync(start as _, (end - start) as usize, mm::MsyncFlags::ASYNC) }.is_ok()
    })
}

/// Permission to read and write at the addresses that a process has given to the driver.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Caller(());

impl Caller {
    /// # Safety
    /// The value is used only with addresses that a caller of [`kfd_sys::Os::ioctl`] vouched for.
    pub unsafe fn new() -> Self {
        Self(())
    }

    /// `copy_from_user`.
    pub fn read_into(self, address: u64, bytes: &mut [u8]) -> Result<(), Errno> {
        if !bytes.is_empty() {
            let source = Self::pointer(address)?;
            // SAFETY: the process vouched for the address.
            unsafe { source.copy_to_nonoverlapping(bytes.as_mut_ptr().cast(), bytes.len()) };
        }
        Ok(())
    }

    pub fn read_array<T: Pod>(self, address: u64, count: u32) -> Result<Vec<T>, Errno> {
        let mut items = bytemuck::try_zeroed_vec(count as usize).map_err(|()| Errno::ENOMEM)?;
        self.read_into(address, bytemuck::cast_slice_mut(&mut items))?;
        Ok(items)
    }

    /// `copy_to_user`.
    pub fn write<T: Pod>(self, address: u64, items: &[T]) -> Result<(), Errno> {
        if !items.is_empty() {
            let target = Self::pointer(address)?;
            // SAFETY: the process vouched for the address.
            unsafe { target.copy_from_nonoverlapping(items.as_ptr().cast(), size_of_val(items)) };
        }
        Ok(())
    }

    /// `get_user`, for an address that the driver kept and that may be gone by now.
    pub fn try_read<T: Pod>(self, address: u64) -> Option<T> {
        let mut value = T::zeroed();
        let bytes = bytemuck::bytes_of_mut(&mut value);
        (is_writable(address, bytes.len() as u64) && self.read_into(address, bytes).is_ok()).then_some(value)
    }

    /// The same for bytes that may be read-only.
    pub fn try_read_bytes(self, address: u64, count: u64) -> Option<Vec<u8>> {
        let count = u32::try_from(count).ok().filter(|_| is_readable(address, count))?;
        self.read_array(address, count).ok()
    }

    /// ORs `bits` into the word at `address`, and says whether there is one.
    pub fn try_set_bits(self, address: u64, bits: u64) -> bool {
        let usable = address.is_multiple_of(8) && is_writable(address, 8);
        if usable {
            // SAFETY: the word is aligned and writable, and the process gave it to the driver for this.
            unsafe { AtomicU64::from_ptr(address as _) }.fetch_or(bits, Ordering::AcqRel);
        }
        usable
    }

    /// `fget`: a descriptor of the driver's own for a file that the process names by number.
    pub fn file(self, fd: u32) -> Result<OwnedFd, Errno> {
        let fd = RawFd::try_from(fd).or(Err(Errno::EBADF))?;
        // SAFETY: the descriptor is only duplicated, which fails if it is not open.
        fcntl_dupfd_cloexec(unsafe { BorrowedFd::borrow_raw(fd) }, 0).map_err(system::errno)
    }

    /// `get_user_pages`: lets GPUs use whole pages of the process's own memory.
    pub fn lend(self, address: u64, bytes: u64) -> Result<HostMemory, Errno> {
        if !address.is_multiple_of(PAGE_SIZE) || !is_writable(address, bytes) {
            return Err(Errno::EFAULT);
        }
        Ok(HostMemory::lent(address, bytes, true))
    }

    /// Whether the process has some mapping at every page of a range.
    pub fn has_mapped(self, address: u64, bytes: u64) -> bool {
        is_mapped(address, bytes)
    }

    fn pointer(address: u64) -> Result<*mut c_void, Errno> {
        if address < PAGE_SIZE { Err(Errno::EFAULT) } else { Ok(address as _) }
    }
}
