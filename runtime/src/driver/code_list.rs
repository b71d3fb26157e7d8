//! The list of loaded code that a debugger reads, in the form of the dynamic linker's `r_debug`.

use std::collections::BTreeMap;
use std::ffi::CString;
use std::io::IoSliceMut;
use std::ops::Range;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, Ordering};

use aqlrt_loader::{Position, SourceMap};
use kfd_sys::tool::{PORT_OFFSET, Port};
use nix::sys::uio::{RemoteIoVec, process_vm_readv};
use nix::unistd::Pid;

use crate::base::sync::Lock;
use crate::base::zeroed_vec;

/// The version of ROCr's protocol that `trap_handler.s` keeps to.
const VERSION: u64 = 10;
const RT_CONSISTENT: u64 = 0;
const RT_ADD: u64 = 1;
const RT_DELETE: u64 = 2;

/// `struct r_debug`, whose two `int` fields are padded to 64 bits, and then the port for a tool.
#[repr(C)]
struct Header {
    version: u64,
    first: AtomicU64,
    breakpoint: extern "C" fn(),
    state: AtomicU64,
    linker_base: u64,
    port: Port,
}

const _: () = assert!(std::mem::offset_of!(Header, port) as u64 == PORT_OFFSET);

/// It starts as a `struct link_map` does.
#[repr(C)]
struct LinkMap {
    load_offset: u64,
    name: u64,
    dynamic_section: u64,
    next: AtomicU64,
    previous: AtomicU64,
    uri: CString,
    file: RemoteIoVec,
    /// The addresses of all the code that was loaded with it.
    code: Range<u64>,
}

/// An ELF file whose segments are on a GPU.
pub(crate) struct CodeFile {
    /// What is added to the file's addresses.
    pub load_offset: u64,
    pub address: u64,
    pub size: usize,
    /// Its bytes, unless the program keeps those.
    pub bytes: Option<Vec<u8>>,
}

pub(crate) struct CodeList {
    header: Box<Header>,
    /// In the order of the list, which is that of loading.
    entries: Lock<BTreeMap<u64, Box<LinkMap>>>,
    keys_made: AtomicU64,
    /// A second `r_debug` for the same list, which a debugger finds by its symbol.
    exported: OnceLock<&'static [AtomicU64; 5]>,
}

/// A debugger stops here before and after each change. The side effect keeps the function from being merged with another.
#[inline(never)]
extern "C" fn announce_change() {
    static CHANGES: AtomicU64 = AtomicU64::new(0);
    std::hint::black_box(&CHANGES).fetch_add(1, Ordering::SeqCst);
}

fn address_of(entry: Option<&LinkMap>) -> u64 {
    entry.map_or(0, |entry| std::ptr::from_ref(entry) as u64)
}

impl CodeList {
    pub(super) fn new() -> Self {
        let (first, state, port) = (0.into(), RT_CONSISTENT.into(), Port::default());
        let header =
            Header { version: VERSION, first, breakpoint: announce_change, state, linker_base: 0, port };
        Self {
            header: Box::new(header),
            entries: Lock::default(),
            keys_made: 0.into(),
            exported: OnceLock::new(),
        }
    }

    /// The address of its `r_debug`.
    pub fn address(&self) -> u64 {
        &raw const *self.header as u64
    }

    pub fn export_in(&self, r_debug: &'static [AtomicU64; 5]) {
        let _entries = self.entries.lock();
        self.exported.get_or_init(|| r_debug);
        self.set_state(RT_CONSISTENT);
    }

    #[inline]
    pub(super) fn port(&self) -> &Port {
        &self.header.port
    }

    /// Lists a file whose code is in place, and returns the key that removes it.
    pub(super) fn add(&self, file: &CodeFile, code: &Range<u64>) -> u64 {
        let uri = format!("memory://{}#offset={:#x}&size={}", std::process::id(), file.address, file.size);
        let uri = CString::new(uri).expect("numbers hold no null byte");
        let (load_offset, name, (next, previous)) =
            (file.load_offset, uri.as_ptr() as u64, Default::default());
        let (file, code) = (RemoteIoVec { base: file.address as usize, len: file.size }, code.clone());
        let entry =
            Box::new(LinkMap { load_offset, name, dynamic_section: 0, next, previous, uri, file, code });
        let mut entries = self.entries.lock();
        let key = self.keys_made.fetch_add(1, Ordering::Relaxed);
        self.change(RT_ADD, || self.join(entries.values().next_back().map(Box::as_ref), Some(&entry)));
        entries.insert(key, entry);
        key
    }

    pub(super) fn remove(&self, key: u64) {
        let mut entries = self.entries.lock();
        let (before, after) = (entries.range(..key).next_back(), entries.range(key + 1..).next());
        let [before, after] = [before, after].map(|neighbour| neighbour.map(|(_, entry)| &**entry));
        self.change(RT_DELETE, || self.join(before, after));
        entries.remove(&key);
    }

    /// The position of an instruction in the code that holds `kernel_object`, from the low half of its address.
    pub fn locate(&self, kernel_object: u64, low_half: u32) -> Option<Position> {
        let entries = self.entries.lock();
        let own = entries.values().filter(|entry| entry.code.contains(&kernel_object));
        let files: Vec<_> = own.map(|entry| (entry.code.start, entry.load_offset, entry.file)).collect();
        drop(entries);
        files.into_iter().find_map(|(start, load_offset, file)| {
            let address = (start + u64::from(low_half.wrapping_sub(start as u32))).wrapping_sub(load_offset);
            // The program may have freed its file, so the kernel reads it, as it does for a debugger.
            let mut bytes = zeroed_vec(file.len).ok()?;
            process_vm_readv(Pid::this(), &mut [IoSliceMut::new(&mut bytes)], &[file]).ok()?;
            SourceMap::new(&bytes).ok().filter(|map| map.contains(address)).map(|map| map.locate(address))
        })
    }

    /// Makes two entries neighbours. Nothing stands for an end of the list.
    fn join(&self, before: Option<&LinkMap>, after: Option<&LinkMap>) {
        after.inspect(|after| after.previous.store(address_of(before), Ordering::Release));
        before.map_or(&self.header.first, |before| &before.next).store(address_of(after), Ordering::Release);
    }

    fn change(&self, state: u64, edit: impl FnOnce()) {
        self.set_state(state);
        (self.header.breakpoint)();
        edit();
        self.set_state(RT_CONSISTENT);
        (self.header.breakpoint)();
    }

    fn set_state(&self, state: u64) {
        let Header { version, first, breakpoint, linker_base, .. } = &*self.header;
        self.header.state.store(state, Ordering::SeqCst);
        let words =
            [*version, first.load(Ordering::Relaxed), *breakpoint as usize as u64, state, *linker_base];
        for (exported, word) in self.exported.get().into_iter().copied().flatten().zip(words) {
            exported.store(word, Ordering::SeqCst);
        }
    }
}
