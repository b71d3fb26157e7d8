//! What a runtime publishes to a tool in its process, such as a checker of memory accesses.
//!
//! A [`Port`] follows the `r_debug` whose address `RUNTIME_ENABLE` gives, so a tool finds it as a debugger finds the
//! list of loaded code. The driver never reads it. With no tool attached a notice costs one branch.
#![allow(unsafe_code)]

use std::ffi::c_void;
use std::sync::atomic::{AtomicPtr, Ordering};

/// How far a [`Port`] lies past the start of the `r_debug`.
pub const PORT_OFFSET: u64 = 40;
/// The first word of a port. Its last byte counts the changes to this module's layouts.
pub const PORT_MAGIC: u64 = u64::from_le_bytes(*b"aqltool\x01");

/// Where a tool attaches.
#[repr(C)]
#[derive(Debug)]
pub struct Port {
    magic: u64,
    tool: AtomicPtr<Tool>,
}

/// A tool's settings, and the callback that receives the notices.
#[repr(C)]
#[derive(Debug)]
pub struct Tool {
    /// The least number of unused bytes after each block that is cut from a larger allocation.
    pub gap_bytes: u64,
    /// How many bytes of freed blocks each heap holds back from reuse, unless memory runs short.
    pub quarantine_bytes: u64,
    /// Whether it wants [`Notice::Launch`], [`Notice::Seen`] and [`Notice::Set`], which are frequent.
    pub follows_work: bool,
    /// Its first argument.
    pub context: *const c_void,
    /// Any thread may call it, with any of the runtime's locks held.
    pub listen: unsafe extern "C" fn(context: *const c_void, notice: &mut Notice<'_>),
}

// SAFETY: whoever attaches a tool vouches that any thread may call it.
unsafe impl Send for Tool {}
// SAFETY: as above.
unsafe impl Sync for Tool {}

/// Bytes of a buffer that a launch was given.
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Argument {
    /// The first of them.
    pub address: u64,
    /// How many there are.
    pub bytes: u64,
    /// Whether the kernel may write them.
    pub is_writable: bool,
}

/// Something that the runtime tells a tool, or asks of it.
#[repr(C, u64)]
#[derive(Debug)]
pub enum Notice<'a> {
    /// A heap has given a block out. GPUs may use only such blocks of the allocation that it lies in. If the block was
    /// not freed first, earlier work may still be using it at its earlier size.
    Allocated {
        /// Its first byte.
        address: u64,
        /// The bytes that were asked for.
        bytes: u64,
        /// Whether the rest of its last page belongs to it too, as HSA programs may assume.
        has_whole_pages: bool,
        /// Whether its contents are specified.
        is_initialised: bool,
    },
    /// No work may use a block any more.
    Freed {
        /// Its first byte.
        address: u64,
    },
    /// A launch is about to be submitted that may use only some parts of the blocks that it was given.
    Launch {
        /// The packet's `kernarg_address`.
        kernargs: u64,
        /// The packet's `kernel_object`.
        kernel_object: u64,
        /// Those parts.
        arguments: List<'a, Argument>,
        /// Whether the packet may be submitted again and again, for as long as the block of its kernargs lives.
        repeats: bool,
    },
    /// The host has read a signal's value and may act on it.
    Seen {
        /// The signal's handle.
        signal: u64,
    },
    /// The host is about to change a signal's value.
    Set {
        /// The signal's handle.
        signal: u64,
    },
    /// The runtime is about to report that a queue or a GPU has stopped, or that a wait has timed out.
    Describe {
        /// The GPU's id in the topology.
        gpu_id: u32,
        /// The driver's id of the queue, or `u32::MAX` for the whole GPU.
        queue_id: u32,
        /// The tool's answer.
        answer: &'a mut Answer,
    },
}

/// A slice with a fixed layout.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct List<'a, T> {
    first: *const T,
    len: usize,
    lifetime: std::marker::PhantomData<&'a [T]>,
}

impl<'a, T> From<&'a [T]> for List<'a, T> {
    fn from(items: &'a [T]) -> Self {
        Self { first: items.as_ptr(), len: items.len(), lifetime: std::marker::PhantomData }
    }
}

impl<'a, T> List<'a, T> {
    /// Its items.
    pub fn items(&self) -> &'a [T] {
        // SAFETY: it was made of a slice with this lifetime.
        unsafe { std::slice::from_raw_parts(self.first, self.len) }
    }
}

/// What a tool knows of stopped or running work.
#[repr(C)]
#[derive(Debug)]
pub struct Answer {
    /// Whether the tool itself stopped the work, for what the text says. Otherwise the text says where a wave is.
    pub is_finding: bool,
    len: usize,
    text: [u8; 8192],
}

impl Answer {
    /// Sets the text, or as much of it as there is room for.
    pub fn set(&mut self, text: &str) {
        self.len = text.floor_char_boundary(self.text.len());
        self.text[..self.len].copy_from_slice(&text.as_bytes()[..self.len]);
    }

    /// The text.
    pub fn text(&self) -> &str {
        self.text.get(..self.len).and_then(|text| str::from_utf8(text).ok()).unwrap_or_default()
    }
}

impl Default for Port {
    fn default() -> Self {
        Self { magic: PORT_MAGIC, tool: AtomicPtr::default() }
    }
}

impl Port {
    /// # Safety
    /// The tool outlives every use of the port, and any thread may call its function with its context.
    pub unsafe fn attach(&self, tool: *const Tool) {
        self.tool.store(tool.cast_mut(), Ordering::Release);
    }

    /// The tool that is attached.
    #[inline(always)]
    pub fn tool(&self) -> Option<&Tool> {
        // SAFETY: whoever attached it vouched for it.
        unsafe { self.tool.load(Ordering::Acquire).as_ref() }
    }

    /// Gives a notice to the tool, if there is one.
    #[inline(always)]
    pub fn tell(&self, mut notice: Notice<'_>) {
        if let Some(tool) = self.tool() {
            // SAFETY: whoever attached it vouched for it.
            unsafe { (tool.listen)(tool.context, &mut notice) }
        }
    }

    /// What the tool knows of a queue, or else of a whole GPU, if it knows anything.
    pub fn describe(&self, gpu_id: u32, queue_id: Option<u32>) -> Option<Box<Answer>> {
        self.tool()?;
        let mut answer = Box::new(Answer { is_finding: false, len: 0, text: [0; _] });
        self.tell(Notice::Describe { gpu_id, queue_id: queue_id.unwrap_or(u32::MAX), answer: &mut answer });
        (answer.len != 0).then_some(answer)
    }
}
