//! Memory on the GPU and in the host.

use std::ffi::c_void;
use std::mem::MaybeUninit;

use aqlrt::{Buffer, Error, Growable, Pinned, View, ViewMut};

use crate::args::access;
use crate::pointers::{give, range, required};
use crate::status::{guard, release};
use crate::stream::on_either;
use crate::{aqlrt_device, aqlrt_status, aqlrt_stream};

/// Memory that GPUs use. Work on it is ordered across streams, on the GPU.
pub struct aqlrt_buffer(Place);

enum Place {
    Device(Buffer<u8>),
    /// With the host's address for it.
    Host(Pinned<u8>, usize),
    Growing(Growable<u8>),
}

macro_rules! in_any_place {
    ($place:expr, $buffer:ident => $work:expr) => {
        match $place {
            Place::Device($buffer) => $work,
            Place::Host($buffer, _) => $work,
            Place::Growing($buffer) => $work,
        }
    };
}

impl aqlrt_buffer {
    pub(crate) fn view(&self) -> View<'_, u8> {
        in_any_place!(&self.0, buffer => buffer.as_view())
    }

    pub(crate) fn view_mut(&mut self) -> ViewMut<'_, u8> {
        in_any_place!(&mut self.0, buffer => buffer.as_view_mut())
    }

    pub(crate) fn part_mut(&mut self, offset: usize, size: usize) -> aqlrt::Result<ViewMut<'_, u8>> {
        self.view_mut().into_slice(range(offset, size))
    }

    fn growing(&mut self) -> aqlrt::Result<&mut Growable<u8>> {
        match &mut self.0 {
            Place::Growing(buffer) => Ok(buffer),
            _ => Err(refusal("this buffer has a fixed size; make it with aqlrt_buffer_create_growable")),
        }
    }
}

fn refusal(text: &str) -> Error {
    Error::InvalidArgument(text.into())
}

fn create(
    out: Option<&mut MaybeUninit<Box<aqlrt_buffer>>>,
    make: impl FnOnce() -> aqlrt::Result<Place>,
) -> aqlrt_status {
    guard(|| give(out, || Ok(Box::new(aqlrt_buffer(make()?)))))
}

/// Makes a buffer of zeroes on the stream's GPU.
pub extern "C" fn aqlrt_buffer_create(
    stream: Option<&mut aqlrt_stream>,
    size: usize,
    out: Option<&mut MaybeUninit<Box<aqlrt_buffer>>>,
) -> aqlrt_status {
    create(out, || on_either!(stream, stream => stream.zeros(size)).map(Place::Device))
}

/// Makes a buffer on the stream's GPU that holds whatever was in its memory. It queues no work.
pub extern "C" fn aqlrt_buffer_create_unzeroed(
    stream: Option<&mut aqlrt_stream>,
    size: usize,
    out: Option<&mut MaybeUninit<Box<aqlrt_buffer>>>,
) -> aqlrt_status {
    create(out, || on_either!(stream, stream => stream.empty(size)).map(Place::Device))
}

/// Makes a buffer of zeroes in host memory, which every GPU's kernels and copies use directly. See aqlrt_buffer_host_pointer.
pub extern "C" fn aqlrt_buffer_create_pinned(
    device: Option<&aqlrt_device>,
    size: usize,
    out: Option<&mut MaybeUninit<Box<aqlrt_buffer>>>,
) -> aqlrt_status {
    create(out, || {
        let mut buffer = required(device, "device")?.device.pinned::<u8>(size)?;
        let address = buffer.write()?.as_mut_ptr().expose_provenance();
        Ok(Place::Host(buffer, address))
    })
}

/// Makes an empty buffer that aqlrt_buffer_resize can grow to `max_size` without moving it. Until then it reserves
/// addresses and no memory, so the limit may be far above the GPU's memory.
pub extern "C" fn aqlrt_buffer_create_growable(
    device: Option<&aqlrt_device>,
    max_size: usize,
    out: Option<&mut MaybeUninit<Box<aqlrt_buffer>>>,
) -> aqlrt_status {
    create(out, || required(device, "device")?.device.growable(max_size).map(Place::Growing))
}

struct Release(Option<unsafe extern "C" fn(context: *mut c_void)>, usize);

impl Drop for Release {
    fn drop(&mut self) {
        // SAFETY: the caller of aqlrt_buffer_adopt gave the function for this.
        self.0.inspect(|release| unsafe { release(std::ptr::with_exposed_provenance_mut(self.1)) });
    }
}

/// Makes a buffer over this GPU's memory from hipMalloc; see aqlrt_serve_hip. Wait for HIP's work on it before aqlrt uses it.
/// `release`, which may be NULL, is called once, on any thread, when aqlrt is done with the memory or this call fails.
pub unsafe extern "C" fn aqlrt_buffer_adopt(
    device: Option<&aqlrt_device>,
    data: *mut c_void,
    size: usize,
    release: Option<unsafe extern "C" fn(context: *mut c_void)>,
    context: *mut c_void,
    out: Option<&mut MaybeUninit<Box<aqlrt_buffer>>>,
) -> aqlrt_status {
    let owner = Release(release, context.expose_provenance());
    create(out, || {
        // SAFETY: the caller vouches for the memory.
        unsafe { required(device, "device")?.device.adopt(data.cast(), size, owner) }.map(Place::Device)
    })
}

/// Keeps the first `size` bytes in the buffer, and gives the rest as another, with no copy. Work on one then does not
/// wait for work on the other. A buffer that is growable, or that an argument list or a graph holds, cannot be split.
pub extern "C" fn aqlrt_buffer_split(
    buffer: Option<&mut aqlrt_buffer>,
    size: usize,
    out: Option<&mut MaybeUninit<Box<aqlrt_buffer>>>,
) -> aqlrt_status {
    create(out, || match &mut required(buffer, "buffer")?.0 {
        Place::Device(buffer) => buffer.split_off(size).map(Place::Device),
        Place::Host(buffer, address) => buffer.split_off(size).map(|rest| Place::Host(rest, *address + size)),
        Place::Growing(_) => Err(refusal("a growable buffer cannot be split; use offsets into it")),
    })
}

/// Changes the size of a growable buffer without moving it. New bytes are zero. It does not wait for the GPU. An
/// argument that was set earlier still covers only the size that the buffer had then.
pub extern "C" fn aqlrt_buffer_resize(
    stream: Option<&mut aqlrt_stream>,
    buffer: Option<&mut aqlrt_buffer>,
    size: usize,
) -> aqlrt_status {
    guard(|| {
        on_either!(stream, stream => stream.resize(required(buffer, "buffer")?.growing()?, size)).map(drop)
    })
}

/// Gives back the memory past the end of a growable buffer. It waits for the work that uses the buffer.
pub extern "C" fn aqlrt_buffer_shrink_to_fit(buffer: Option<&mut aqlrt_buffer>) -> aqlrt_status {
    guard(|| required(buffer, "buffer")?.growing()?.shrink_to_fit())
}

/// The buffer's size, or 0 for NULL.
pub extern "C" fn aqlrt_buffer_size(buffer: Option<&aqlrt_buffer>) -> usize {
    buffer.map_or(0, |buffer| buffer.view().len())
}

/// The address at which kernels see the buffer, or 0 for NULL. See aqlrt_args_add_use.
pub extern "C" fn aqlrt_buffer_address(buffer: Option<&aqlrt_buffer>) -> u64 {
    buffer.map_or(0, |buffer| buffer.view().address())
}

/// Gives the host's pointer to a pinned buffer, once the work that writes it has finished. With `writes`, it also
/// waits for the work that reads it. The pointer never changes, but ask again after queuing more work on the buffer.
pub extern "C" fn aqlrt_buffer_host_pointer(
    buffer: Option<&aqlrt_buffer>,
    writes: bool,
    out: Option<&mut MaybeUninit<*mut c_void>>,
) -> aqlrt_status {
    guard(|| {
        give(out, || match &required(buffer, "buffer")?.0 {
            Place::Host(buffer, address) => {
                buffer.wait(access(writes)).map(|()| std::ptr::with_exposed_provenance_mut(*address))
            }
            _ => Err(refusal("the host cannot reach this buffer; make it with aqlrt_buffer_create_pinned")),
        })
    })
}

/// Gives the GPU's pointer to a buffer for HIP or one of ROCm's libraries; see aqlrt_serve_hip. It waits as
/// aqlrt_buffer_host_pointer does. Wait for the library's work before the buffer is used again or freed.
pub extern "C" fn aqlrt_buffer_lend(
    buffer: Option<&mut aqlrt_buffer>,
    writes: bool,
    out: Option<&mut MaybeUninit<*mut c_void>>,
) -> aqlrt_status {
    guard(|| {
        let mut view = required(buffer, "buffer")?.view_mut();
        give(out, || Ok(if writes { view.lend_mut()? } else { view.as_view().lend()?.cast_mut() }.cast()))
    })
}

/// Frees the handle. It does not block.
pub extern "C" fn aqlrt_buffer_free(buffer: Option<Box<aqlrt_buffer>>) {
    release(buffer);
}
