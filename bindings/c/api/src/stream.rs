//! Streams, launches and fences.

use std::mem::MaybeUninit;
use std::time::Duration;

use aqlrt::{CopyStream, Error, Fence, Grid, Stream};

use crate::pointers::{give, required};
use crate::status::{guard, release};
use crate::{aqlrt_args, aqlrt_device, aqlrt_status};

/// A timeout that never ends.
pub const AQLRT_FOREVER: i64 = -1;

/// Launches and copies that run in order.
pub struct aqlrt_stream(pub(crate) Either);

pub(crate) enum Either {
    Launching(Stream),
    Copying(CopyStream),
}

/// Does some work with the stream behind the parameter `stream`, whichever kind it is.
macro_rules! on_either {
    ($parameter:expr, $stream:ident => $work:expr) => {
        match &mut $crate::pointers::required($parameter, "stream")?.0 {
            $crate::stream::Either::Launching($stream) => $work,
            $crate::stream::Either::Copying($stream) => $work,
        }
    };
}
pub(crate) use on_either;

pub(crate) fn launching(stream: Option<&mut aqlrt_stream>) -> aqlrt::Result<&mut Stream> {
    match &mut required(stream, "stream")?.0 {
        Either::Launching(stream) => Ok(stream),
        Either::Copying(_) => Err(Error::InvalidArgument(
            "a copy stream takes no launches or graphs; use one from aqlrt_stream_create".into(),
        )),
    }
}

/// Stores the fence for the caller, unless the caller passed NULL.
pub(crate) fn give_fence(out: Option<&mut MaybeUninit<Box<aqlrt_fence>>>, fence: Fence) {
    if let Some(out) = out {
        out.write(Box::new(aqlrt_fence(fence)));
    }
}

/// The end of some work on a stream, and of all before it.
pub struct aqlrt_fence(Fence);

/// The shape of a launch. Fields that are left 0 have defaults.
#[repr(C)]
pub struct aqlrt_grid {
    /// Work-items along each axis; multiply HIP's grid by its block. The last axes may be 0 if unused. If the
    /// first is 0, the launch runs nothing.
    pub items: [u32; 3],
    /// The workgroup size along the same axes.
    pub group: [u32; 3],
    /// OpenCL's global offset.
    pub offset: [u32; 3],
    /// Dynamic LDS for each workgroup, as for `extern __shared__`.
    pub lds_size: u32,
    /// Stack for each work-item of a kernel that recurses or calls through pointers.
    pub stack_size: u32,
}

impl aqlrt_grid {
    pub(crate) fn checked(&self) -> aqlrt::Result<Grid> {
        let grid = match (self.items, self.group) {
            ([x, 0, 0], [width, 0 | 1, 0 | 1]) if x != 0 || width != 0 => Grid::items(x, width),
            ([x, y, 0], [width, height, 0 | 1]) if y != 0 => Grid::items([x, y], [width, height]),
            (items @ [_, y, z], group) if y != 0 && z != 0 => Grid::items(items, group),
            // Here a 0 could mean either an unused axis or an empty launch, so it is refused.
            (items, group) => Err(Error::InvalidArgument(format!(
                "the grid is 0 along an axis, with items {items:?} in groups of {group:?}; give an item count and a group size for each axis that is used"
            ))),
        };
        let grid = grid?.offset(self.offset).lds(self.lds_size);
        Ok(if self.stack_size == 0 { grid } else { grid.stack(self.stack_size) })
    }
}

/// Makes a stream. An idle one is cheap, and a program may have thousands.
pub extern "C" fn aqlrt_stream_create(
    device: Option<&aqlrt_device>,
    out: Option<&mut MaybeUninit<Box<aqlrt_stream>>>,
) -> aqlrt_status {
    guard(|| {
        give(out, || {
            Ok(Box::new(aqlrt_stream(Either::Launching(required(device, "device")?.device.stream()?))))
        })
    })
}

/// Makes a stream for copies and fills alone, which overlap with kernels. It runs on a copy engine if one is free.
pub extern "C" fn aqlrt_stream_create_for_copies(
    device: Option<&aqlrt_device>,
    out: Option<&mut MaybeUninit<Box<aqlrt_stream>>>,
) -> aqlrt_status {
    guard(|| {
        give(out, || {
            Ok(Box::new(aqlrt_stream(Either::Copying(required(device, "device")?.device.copy_stream()?))))
        })
    })
}

/// Checks and queues a launch. `fence` may be NULL; then the call allocates nothing.
///
/// The kernel must touch only the buffers in `args`, within their sizes, and write only those set with `writes`.
pub unsafe extern "C" fn aqlrt_stream_launch(
    stream: Option<&mut aqlrt_stream>,
    args: Option<&aqlrt_args>,
    grid: Option<&aqlrt_grid>,
    fence: Option<&mut MaybeUninit<Box<aqlrt_fence>>>,
) -> aqlrt_status {
    // SAFETY: the caller vouches for the kernel.
    unsafe { launch(stream, args, grid, fence, std::convert::identity) }
}

/// Launches on the grid that `adjust` makes of the caller's.
///
/// # Safety
/// As for `aqlrt_stream_launch`.
unsafe fn launch(
    stream: Option<&mut aqlrt_stream>,
    args: Option<&aqlrt_args>,
    grid: Option<&aqlrt_grid>,
    fence: Option<&mut MaybeUninit<Box<aqlrt_fence>>>,
    adjust: impl FnOnce(Grid) -> Grid,
) -> aqlrt_status {
    guard(|| {
        let (stream, grid) = (launching(stream)?, required(grid, "grid")?.checked()?);
        let aqlrt_args { kernel, args } = required(args, "args")?;
        // SAFETY: the caller vouches for the kernel, and the host has no Rust reference into any buffer.
        give_fence(fence, unsafe { stream.launch_dyn(kernel, adjust(grid), args) }?);
        Ok(())
    })
}

/// As aqlrt_stream_launch, but all workgroups run at once, so that they can wait for each other, as with HIP's
/// `grid.sync()`. aqlrt_kernel_resident_groups says how many there may be. Such a launch allocates memory, and
/// cannot be captured into a graph.
pub unsafe extern "C" fn aqlrt_stream_launch_cooperative(
    stream: Option<&mut aqlrt_stream>,
    args: Option<&aqlrt_args>,
    grid: Option<&aqlrt_grid>,
    fence: Option<&mut MaybeUninit<Box<aqlrt_fence>>>,
) -> aqlrt_status {
    // SAFETY: the caller vouches for the kernel.
    unsafe { launch(stream, args, grid, fence, |grid| grid.cooperative()) }
}

/// Gives the fence of all the stream's work so far.
pub extern "C" fn aqlrt_stream_fence(
    stream: Option<&mut aqlrt_stream>,
    out: Option<&mut MaybeUninit<Box<aqlrt_fence>>>,
) -> aqlrt_status {
    guard(|| give(out, || Ok(Box::new(aqlrt_fence(on_either!(stream, stream => stream.fence())?)))))
}

/// As aqlrt_stream_fence, and the GPU records the time at which it reaches the fence. See aqlrt_fence_elapsed.
pub extern "C" fn aqlrt_stream_timed_fence(
    stream: Option<&mut aqlrt_stream>,
    out: Option<&mut MaybeUninit<Box<aqlrt_fence>>>,
) -> aqlrt_status {
    guard(|| give(out, || Ok(Box::new(aqlrt_fence(on_either!(stream, stream => stream.timed_fence())?)))))
}

/// Makes the stream's later work wait for a fence. Only work that shares no buffer needs this.
pub extern "C" fn aqlrt_stream_wait_for(
    stream: Option<&mut aqlrt_stream>,
    fence: Option<&aqlrt_fence>,
) -> aqlrt_status {
    guard(|| on_either!(stream, stream => stream.wait_for(&required(fence, "fence")?.0)))
}

/// Blocks until all the stream's work has finished.
pub extern "C" fn aqlrt_stream_synchronize(stream: Option<&mut aqlrt_stream>) -> aqlrt_status {
    guard(|| on_either!(stream, stream => stream.synchronize()))
}

/// Ends whatever the stream is running, an endless kernel too, and drops the rest of its work. The stream accepts no more
/// work. While another thread is using the stream, call aqlrt_fence_cancel_stream.
pub extern "C" fn aqlrt_stream_cancel(stream: Option<&mut aqlrt_stream>) -> aqlrt_status {
    guard(|| on_either!(stream, stream => stream.cancel()))
}

/// Frees the handle. It does not block, and the work still runs.
pub extern "C" fn aqlrt_stream_free(stream: Option<Box<aqlrt_stream>>) {
    release(stream);
}

/// Blocks until the work has finished, for at most `timeout_ns` nanoseconds. 0 checks without waiting, and a
/// negative number such as AQLRT_FOREVER sets no limit.
pub extern "C" fn aqlrt_fence_wait(fence: Option<&aqlrt_fence>, timeout_ns: i64) -> aqlrt_status {
    guard(|| {
        let fence = &required(fence, "fence")?.0;
        match timeout_ns {
            ..0 => fence.wait(),
            0 => fence.is_done()?.then_some(()).ok_or(Error::Timeout(Duration::ZERO.into())),
            _ => fence.wait_timeout(Duration::from_nanos(timeout_ns.unsigned_abs())),
        }
    })
}

/// Gives the nanoseconds from one timed fence to a later one, of any streams. It waits for both.
pub extern "C" fn aqlrt_fence_elapsed(
    start: Option<&aqlrt_fence>,
    end: Option<&aqlrt_fence>,
    out: Option<&mut MaybeUninit<u64>>,
) -> aqlrt_status {
    let elapsed = || required(end, "end")?.0.duration_since(&required(start, "start")?.0);
    guard(|| give(out, || Ok(elapsed()?.as_nanos() as u64)))
}

/// Does what aqlrt_stream_cancel does to the fence's stream. Any thread may call this, also while another waits for that stream.
pub extern "C" fn aqlrt_fence_cancel_stream(fence: Option<&aqlrt_fence>) -> aqlrt_status {
    guard(|| required(fence, "fence")?.0.cancel_stream())
}

/// Frees the handle.
pub extern "C" fn aqlrt_fence_free(fence: Option<Box<aqlrt_fence>>) {
    release(fence);
}
