//! Copies and fills. HSA has the program vouch for the addresses, and for leaving the memory alone meanwhile.

use std::slice;

use aqlrt::hsa::{Addressed, Condition, CopyEngine, CopyQueue, RawSignal, Rows};

use super::reserved::Addresses;
use crate::agent::{Agent, GpuAgent};
use crate::fault::abandon_copies;
use crate::ffi::{Address, Handle, In, Out, given, require};
use crate::runtime::Runtime;
use crate::signal::{HSA_WAIT_STATE_BLOCKED, checked, wait_any};
use crate::status::{Result, Status};
use crate::system::now;

const HSA_AMD_SDMA_ENGINE_0: u32 = 1;
const HSA_AMD_SDMA_ENGINE_1: u32 = 2;
const HOST_TO_DEVICE: u32 = 1;
const DEVICE_TO_DEVICE: u32 = 3;

c_struct! {
    hsa_dim3_t: 12 {
        0 x: u32,
        4 y: u32,
        8 z: u32,
    }

    hsa_pitched_ptr_t: 24 {
        0 base: u64,
        8 pitch: u64,
        16 slice: u64,
    }
}

/// A GPU's queues for asynchronous copies. Each runs its own in order.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Route {
    Inward,
    Outward,
    Within,
}

impl GpuAgent {
    /// The first copy engine of gfx90a must only copy from the host, so ROCr refuses it for other copies.
    fn reserves_first_engine(&self) -> bool {
        self.properties.gfx.packed() == 90010
    }

    fn copy_queue(&self, route: Route) -> Result<&CopyQueue> {
        self.copy_queues[route as usize].get(|| {
            Ok(self.device()?.copy_queue(if route == Route::Within {
                CopyEngine::Kernels
            } else {
                CopyEngine::Dma
            })?)
        })
    }
}

/// Where some bytes are.
enum Place<'a> {
    Vram(&'a GpuAgent),
    /// The CPU's address for them, and whether the runtime knows of them.
    Host(Address, bool),
}

fn overrun(address: Address, bytes: u64) -> Status {
    Status::INVALID_ALLOCATION
        .because(format_args!("{bytes} bytes at {address:#x} run past their allocation"))
}

fn locate(runtime: &Runtime, address: Address, bytes: u64) -> Result<Place<'_>> {
    let mut known = runtime.memory.known.lock();
    let Some((entry, offset)) = known.find_holder(address, bytes) else {
        drop(known);
        return locate_mapped(runtime, address, bytes);
    };
    let fits = bytes <= entry.span() - offset;
    match &runtime.agent(entry.owner())?.gpu {
        Some(gpu) if fits => Ok(Place::Vram(gpu)),
        Some(_) => Err(overrun(address, bytes)),
        None => Ok(Place::Host(entry.host_address() + offset, fits)),
    }
}

/// Mapped memory is copied by a GPU that has access to all of it, its own if possible, or else by the CPU.
fn locate_mapped(runtime: &Runtime, address: Address, bytes: u64) -> Result<Place<'_>> {
    let reserved = runtime.memory.reserved.lock();
    if !matches!(reserved.addresses_at(address), Some(Addresses::Registered(_))) {
        drop(reserved);
        return match super::streams::find(runtime, address) {
            Some((gpu, room)) if bytes <= room => Ok(Place::Vram(gpu)),
            Some(_) => Err(overrun(address, bytes)),
            None => Ok(Place::Host(address, false)),
        };
    }
    let owner = reserved.backing_at(address).and_then(|(_, backing)| runtime.gpu(backing.owner).ok());
    let has_access =
        |gpu: &&GpuAgent| gpu.open_device().is_some_and(|gpu| reserved.is_open_to(Some(gpu), address, bytes));
    let by_gpu = || owner.into_iter().chain(runtime.gpus()).find(has_access).map(Place::Vram);
    let by_cpu = || reserved.is_open_to(None, address, bytes).then_some(Place::Host(address, true));
    if owner.is_some() { by_gpu().or_else(by_cpu) } else { by_cpu().or_else(by_gpu) }.ok_or_else(|| {
        Status::INVALID_ALLOCATION.because(format_args!(
            "no agent may use all {bytes} bytes at {address:#x}; map them and set their access"
        ))
    })
}

/// Whether some bytes lie in memory that was allocated or locked here.
pub(super) fn is_known(runtime: &Runtime, address: Address, bytes: u64) -> Result<bool> {
    Ok(!matches!(locate(runtime, address, bytes)?, Place::Host(_, false)))
}

/// The address at which a GPU sees some host memory, if it sees all of it.
fn seen_by(runtime: &Runtime, gpu: &GpuAgent, address: Address, bytes: u64) -> Option<Address> {
    let mut known = runtime.memory.known.lock();
    let Some((entry, offset)) = known.find_holder(address, bytes) else {
        drop(known);
        return runtime
            .memory
            .reserved
            .lock()
            .is_open_to(Some(gpu.open_device()?), address, bytes)
            .then_some(address);
    };
    (offset.checked_add(bytes)? <= entry.size && entry.is_mapped_on(gpu)).then(|| entry.address + offset)
}

pub fn copy_now(runtime: &Runtime, to: Address, from: Address, bytes: u64) -> Result {
    let (places, length) = ((locate(runtime, to, bytes)?, locate(runtime, from, bytes)?), bytes as usize);
    if let (Place::Vram(gpu), _) | (_, Place::Vram(gpu)) = places
        && let (Some(to), Some(from)) = (seen_by(runtime, gpu, to, bytes), seen_by(runtime, gpu, from, bytes))
    {
        // SAFETY: the GPU maps both, and the program vouches for the rest.
        return Ok(unsafe { gpu.device()?.copy_raw(to, from, bytes) }?);
    }
    // SAFETY: the program vouches for the memory, and each side uses the address that it knows.
    unsafe {
        match places {
            (Place::Host(to, _), Place::Host(from, _)) => {
                (to as *mut u8).copy_from(from as *const u8, length)
            }
            (Place::Vram(gpu), Place::Host(from, _)) => {
                gpu.device()?.write_raw(to, slice::from_raw_parts(from as _, length))?
            }
            (Place::Host(to, _), Place::Vram(gpu)) => {
                gpu.device()?.read_raw(slice::from_raw_parts_mut(to as _, length), from)?
            }
            (Place::Vram(receiver), Place::Vram(sender)) => {
                receiver.device()?.copy_raw_from(to, (sender.device()?, from), bytes)?
            }
        }
    }
    Ok(())
}

/// The signals that order an asynchronous copy.
pub(super) struct Ordering {
    after: Vec<RawSignal<'static>>,
    done: RawSignal<'static>,
}

impl Ordering {
    pub fn new(count: u32, after: In<Handle>, done: Handle) -> Result<Self> {
        let after =
            after.optional_array(count)?.iter().map(|&signal| checked(signal)).collect::<Result<_>>()?;
        Ok(Self { after, done: checked(done)? })
    }

    /// Logs a copy that an agent is about to make, and says whether to time it.
    pub fn note(&self, runtime: &Runtime, agent: &Agent, rows: Rows) -> Result<bool> {
        let (Rows { destination, source, bytes, count, .. }, done) = (rows, self.done.handle());
        let description = format_args!(
            "copy {count} rows of {bytes} bytes from {source:#x} to {destination:#x}, then signal {done:#x}"
        );
        runtime.profiling.note_copy(agent, done, description)
    }

    pub fn submit(
        self,
        runtime: &Runtime,
        agent: &Agent,
        route: Route,
        mut copies: impl Iterator<Item = Rows> + Clone,
    ) -> Result {
        let first = given(copies.clone().next())?;
        let is_timed = self.note(runtime, agent, first)?;
        match &agent.gpu {
            Some(gpu) => {
                // SAFETY: the program vouches for the memory and the signals.
                unsafe { gpu.copy_queue(route)?.copy(&mut copies, &self.after, self.done, is_timed) }?;
                if self.done.is_lost() { spawn(abandon_copies) } else { Ok(()) }
            }
            None => self.copy_on_thread(runtime, first),
        }
    }

    fn copy_on_thread(self, runtime: &Runtime, Rows { destination, source, bytes, .. }: Rows) -> Result {
        let on_host = |address| match locate(runtime, address, bytes)? {
            Place::Host(address, _) => Ok(address),
            Place::Vram(_) => Err(Status::INVALID_AGENT.because("a copy between CPUs cannot reach VRAM")),
        };
        let (to, from) = (on_host(destination)?, on_host(source)?);
        self.run_on_thread(move || {
            // SAFETY: the program vouches for the memory.
            unsafe { (to as *mut u8).copy_from(from as *const u8, bytes as usize) };
            Ok(())
        })
    }

    /// Has the host do some work in the place of a copy. If that fails, it counts as lost.
    pub fn run_on_thread(self, work: impl FnOnce() -> Result + Send + 'static) -> Result {
        run_after(self.after, Some(self.done), work)
    }
}

/// Has a thread wait for signals, do some work and take 1 from `done`, which is abandoned if either fails.
pub(super) fn run_after(
    after: Vec<RawSignal<'static>>,
    done: Option<RawSignal<'static>>,
    work: impl FnOnce() -> Result + Send + 'static,
) -> Result {
    spawn(move || {
        let is_met = |&signal: &_| {
            wait_any(&[(signal, Condition::Equal(0))], u64::MAX, HSA_WAIT_STATE_BLOCKED).is_some()
        };
        let start = after.iter().all(is_met).then(now).filter(|_| work().is_ok());
        let Some(done) = done else { return };
        let Some(start) = start else {
            done.abandon();
            return abandon_copies();
        };
        done.set_time_stamps(start, now());
        done.update(|value| value.fetch_sub(1, std::sync::atomic::Ordering::AcqRel));
    })
}

fn spawn(work: impl FnOnce() + Send + 'static) -> Result {
    let spawned = std::thread::Builder::new().name("aqlrt-copy".into()).spawn(work);
    spawned.map(drop).map_err(|error| Status::OUT_OF_RESOURCES.because(error))
}

/// The agent that copies, and the queue that it takes unless told otherwise.
pub(super) fn route(runtime: &Runtime, receiver: Handle, sender: Handle) -> Result<(&Agent, Route)> {
    let (receiver, sender) = (runtime.agent(receiver)?, runtime.agent(sender)?);
    Ok(match sender.gpu {
        None => (receiver, Route::Inward),
        Some(_) if receiver.handle == sender.handle => (sender, Route::Within),
        Some(_) if receiver.gpu.is_none() => (sender, Route::Outward),
        Some(_) => (
            if runtime.environment.receiver_copies { receiver } else { sender },
            if runtime.environment.avoids_engines_for_peers { Route::Within } else { Route::Outward },
        ),
    })
}

pub(super) fn one_row(destination: Address, source: Address, bytes: u64) -> Result<Rows> {
    require(destination != 0 && source != 0 && destination.max(source).checked_add(bytes).is_some())?;
    Ok(Rows { destination, source, bytes, count: 1, destination_pitch: 0, source_pitch: 0 })
}

/// ROCr leaves the signal of an empty copy as it is.
fn copy_later(
    runtime: &Runtime,
    (agent, route): (&Agent, Route),
    [destination, source, bytes]: [u64; 3],
    ordering: Ordering,
) -> Result {
    let row = one_row(destination, source, bytes)?;
    if bytes == 0 { Ok(()) } else { ordering.submit(runtime, agent, route, std::iter::once(row)) }
}

impl hsa_pitched_ptr_t {
    /// The address of a box's first byte, if the box lies within the pitches.
    fn corner(self, offset: hsa_dim3_t, range: hsa_dim3_t) -> Option<Address> {
        let [x, y, z, width, height, depth] =
            [offset.x, offset.y, offset.z, range.x, range.y, range.z].map(u64::from);
        let fits = x + width <= self.pitch
            && if self.slice == 0 { depth == 1 } else { y + height <= self.slice / self.pitch };
        let at = |y: u64, z: u64| {
            y.checked_mul(self.pitch)?
                .checked_add(z.checked_mul(self.slice)?)?
                .checked_add(self.base.checked_add(x)?)
        };
        at(y + height, z + depth)
            .and(at(y, z))
            .filter(|_| fits && (self.base | self.pitch | self.slice).is_multiple_of(4))
    }
}

api!(
    fn hsa_memory_copy(runtime: &Runtime, to: Address, from: Address, bytes: u64) -> Result {
        require(to != 0 && from != 0 && bytes <= isize::MAX as u64)?;
        if bytes == 0 { Ok(()) } else { copy_now(runtime, to, from, bytes) }
    }

    fn hsa_amd_memory_fill(runtime: &Runtime, address: Address, word: u32, count: u64) -> Result {
        require(address != 0 && address.is_multiple_of(4))?;
        // SAFETY: the words lie in an allocation, which the program leaves alone meanwhile.
        unsafe {
            match locate(runtime, address, count.saturating_mul(4))? {
                _ if count == 0 => {}
                Place::Vram(gpu) => gpu.device()?.fill_raw(address, word, count)?,
                Place::Host(address, true) => {
                    slice::from_raw_parts_mut(address as *mut u32, count as usize).fill(word)
                }
                Place::Host(_, false) => return Err(Status::INVALID_ALLOCATION),
            }
        }
        Ok(())
    }

    fn hsa_amd_memory_async_copy(
        runtime: &Runtime,
        to: Address,
        receiver: Handle,
        from: Address,
        sender: Handle,
        bytes: u64,
        count: u32,
        after: In<Handle>,
        done: Handle,
    ) -> Result {
        copy_later(
            runtime,
            route(runtime, receiver, sender)?,
            [to, from, bytes],
            Ordering::new(count, after, done)?,
        )
    }

    fn hsa_amd_memory_async_copy_on_engine(
        runtime: &Runtime,
        to: Address,
        receiver: Handle,
        from: Address,
        sender: Handle,
        bytes: u64,
        count: u32,
        after: In<Handle>,
        done: Handle,
        engine: u32,
        force_engine: bool,
    ) -> Result {
        let ((agent, usual), ordering) =
            (route(runtime, receiver, sender)?, Ordering::new(count, after, done)?);
        let engines = agent.property("num_sdma_engines") + agent.property("num_sdma_xgmi_engines");
        require(engine.is_power_of_two() && engine.ilog2() < engines.max(1))?;
        let is_reserved = agent.gpu.as_ref().is_some_and(GpuAgent::reserves_first_engine);
        let chosen = match (usual, engine) {
            (Route::Within, _) if !force_engine || receiver != sender => Route::Within,
            (Route::Outward, HSA_AMD_SDMA_ENGINE_0) if is_reserved => return Err(Status::INVALID_ARGUMENT),
            (_, HSA_AMD_SDMA_ENGINE_0) => Route::Inward,
            _ => Route::Outward,
        };
        copy_later(runtime, (agent, chosen), [to, from, bytes], ordering)
    }

    fn hsa_amd_memory_copy_engine_status(
        runtime: &Runtime,
        receiver: Handle,
        sender: Handle,
        mask: Out<u32>,
    ) -> Result {
        let (agent, route) = route(runtime, receiver, sender)?;
        let gpu = agent.gpu.as_ref().ok_or(Status::INVALID_AGENT)?;
        mask.set(match agent.property("num_sdma_engines") {
            0 | 1 => HSA_AMD_SDMA_ENGINE_0,
            _ if route != Route::Inward && gpu.reserves_first_engine() => HSA_AMD_SDMA_ENGINE_1,
            _ => HSA_AMD_SDMA_ENGINE_0 | HSA_AMD_SDMA_ENGINE_1,
        })
    }

    // As in ROCr, only gfx942 and gfx950 have an engine that is better for each direction. A mask of 0 means any.
    fn hsa_amd_memory_get_preferred_copy_engine(
        runtime: &Runtime,
        receiver: Handle,
        sender: Handle,
        mask: Out<u32>,
    ) -> Result {
        let (agent, route) = route(runtime, receiver, sender)?;
        let gfx = agent.gpu.as_ref().ok_or(Status::ERROR)?.properties.gfx;
        mask.set(match route {
            _ if !matches!((gfx.major, gfx.minor), (9, 4 | 5)) => 0,
            Route::Inward => HSA_AMD_SDMA_ENGINE_0,
            Route::Outward if runtime.gpu(receiver).is_err() => HSA_AMD_SDMA_ENGINE_1,
            _ => 0,
        })
    }

    fn hsa_amd_memory_async_copy_rect(
        runtime: &Runtime,
        to: In<hsa_pitched_ptr_t>,
        to_offset: In<hsa_dim3_t>,
        from: In<hsa_pitched_ptr_t>,
        from_offset: In<hsa_dim3_t>,
        range: In<hsa_dim3_t>,
        agent: Handle,
        direction: u32,
        count: u32,
        after: In<Handle>,
        done: Handle,
    ) -> Result {
        let (to, to_offset, from, from_offset, range) =
            (to.get()?, to_offset.get()?, from.get()?, from_offset.get()?, range.get()?);
        require((HOST_TO_DEVICE..=DEVICE_TO_DEVICE).contains(&direction)).and(runtime.gpu(agent))?;
        let ordering = Ordering::new(count, after, done)?;
        if range.x == 0 || range.y == 0 || range.z == 0 {
            return Ok(());
        }
        let (destination, source) = given(to.corner(to_offset, range).zip(from.corner(from_offset, range)))?;
        let slices = (0..u64::from(range.z)).map(|z| Rows {
            destination: destination + z * to.slice,
            source: source + z * from.slice,
            bytes: range.x.into(),
            count: range.y.into(),
            destination_pitch: to.pitch,
            source_pitch: from.pitch,
        });
        let route = if direction == HOST_TO_DEVICE { Route::Inward } else { Route::Outward };
        ordering.submit(runtime, runtime.agent(agent)?, route, slices)
    }
);
