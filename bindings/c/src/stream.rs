//! Streams, launches and fences.

use std::mem::MaybeUninit;
use std::time::Duration;

use aqlrt::{Error, Fence, Grid, Stream};

use crate::pointers::{give, required};
use crate::status::{guard, release};
use crate::{aqlrt_args, aqlrt_device, aqlrt_status};

/// A timeout that never ends.
pub const AQLRT_FOREVER: i64 = -1;

/// Launches and copies that run in order.
pub struct aqlrt_stream(pub(crate) Stream);

/// The end of some work on a stream, and of all before it.
pub struct aqlrt_fence(Fence);

/// The shape of a launch. Fields that are left 0 have defaults.
#[repr(C)]
pub struct aqlrt_grid {
    /// Work-items along each axis; multiply HIP's grid by its block. The last axes may be 0 if unused.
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
    fn checked(&self) -> aqlrt::Result<Grid> {
        let grid = match (self.items, self.group) {
            ([x, 0, 0], [width, 0 | 1, 0 | 1]) => Grid::items(x, width),
            ([x, y, 0], [width, height, 0 | 1]) => Grid::items([x, y], [width, height]),
            (items, group) => Grid::items(items, group),
        };
        let grid = grid?.offset(self.offset).lds(self.lds_size);
        Ok(if self.stack_size == 0 { grid } else { grid.stack(self.stack_size) })
    }
}

/// Makes a stream. An idle one is cheap, and a program may have thousands.
#[unsafe(no_mangle)]
pub extern "C" fn aqlrt_stream_create(
    device: Option<&aqlrt_device>,
    out: Option<&mut MaybeUninit<Box<aqlrt_stream>>>,
) -> aqlrt_status {
    guard(|| give(out, || Ok(Box::new(aqlrt_stream(required(device, "device")?.device.stream()?)))))
}

/// Checks and queues a launch. `fence` may be NULL; then the call allocates nothing.
///
/// The kernel must touch only the buffers in `args`, within their sizes, and write only those so marked.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn aqlrt_stream_launch(
    stream: Option<&mut aqlrt_stream>,
    args: Option<&aqlrt_args>,
    grid: Option<&aqlrt_grid>,
    fence: Option<&mut MaybeUninit<Box<aqlrt_fence>>>,
) -> aqlrt_status {
    guard(|| {
        let (stream, grid) = (required(stream, "stream")?, required(grid, "grid")?.checked()?);
        let aqlrt_args { kernel, args } = required(args, "args")?;
        // SAFETY: the caller vouches for the kernel, and the host has no view of any buffer.
        let done = unsafe { stream.0.launch_dyn(kernel, grid, args) }?;
        if let Some(fence) = fence {
            fence.write(Box::new(aqlrt_fence(done)));
        }
        Ok(())
    })
}

/// Gives the fence of all the stream's work so far.
#[unsafe(no_mangle)]
pub extern "C" fn aqlrt_stream_fence(
    stream: Option<&mut aqlrt_stream>,
    out: Option<&mut MaybeUninit<Box<aqlrt_fence>>>,
) -> aqlrt_status {
    guard(|| give(out, || Ok(Box::new(aqlrt_fence(required(stream, "stream")?.0.fence()?)))))
}

/// Makes the stream's later work wait for a fence. Only work that shares no buffer needs this.
#[unsafe(no_mangle)]
pub extern "C" fn aqlrt_stream_wait_for(
    stream: Option<&mut aqlrt_stream>,
    fence: Option<&aqlrt_fence>,
) -> aqlrt_status {
    guard(|| required(stream, "stream")?.0.wait_for(&required(fence, "fence")?.0))
}

/// Blocks until all the stream's work has finished.
#[unsafe(no_mangle)]
pub extern "C" fn aqlrt_stream_synchronize(stream: Option<&mut aqlrt_stream>) -> aqlrt_status {
    guard(|| required(stream, "stream")?.0.synchronize())
}

/// Frees the handle. It does not block, and the work still runs.
#[unsafe(no_mangle)]
pub extern "C" fn aqlrt_stream_free(stream: Option<Box<aqlrt_stream>>) {
    release(stream);
}

/// Blocks until the work has finished, for at most `timeout_ns` nanoseconds. 0 only asks, and a negative
/// number such as AQLRT_FOREVER sets no limit.
#[unsafe(no_mangle)]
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

/// Ends whatever the fence's stream is running, an endless kernel too, and drops the rest of its work. The stream
/// takes no more. Any thread may call this, also while another waits for that stream.
#[unsafe(no_mangle)]
pub extern "C" fn aqlrt_fence_cancel_stream(fence: Option<&aqlrt_fence>) -> aqlrt_status {
    guard(|| required(fence, "fence")?.0.cancel_stream())
}

/// Frees the handle.
#[unsafe(no_mangle)]
pub extern "C" fn aqlrt_fence_free(fence: Option<Box<aqlrt_fence>>) {
    release(fence);
}
