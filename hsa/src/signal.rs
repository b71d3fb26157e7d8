//! Signals: their operations, waits, groups and handlers.

use std::sync::atomic::Ordering::{AcqRel, Acquire, Release};
use std::sync::atomic::{AtomicI64, AtomicPtr};
use std::time::{Duration, Instant};

use aqlrt::hsa::{Condition, RawSignal, Signals, Wake};

use crate::ffi::{Address, Handle, In, Out, given, require};
use crate::runtime::Runtime;
use crate::status::{Result, Status, guard};

const HSA_SIGNAL_CONDITION_EQ: u32 = 0;
const HSA_SIGNAL_CONDITION_NE: u32 = 1;
const HSA_SIGNAL_CONDITION_LT: u32 = 2;
const HSA_SIGNAL_CONDITION_GTE: u32 = 3;
pub const HSA_WAIT_STATE_BLOCKED: u32 = 0;
const HSA_WAIT_STATE_ACTIVE: u32 = 1;
const HSA_AMD_SIGNAL_AMD_GPU_ONLY: u64 = 1;
const HSA_AMD_SIGNAL_IPC: u64 = 2;

static SIGNALS: AtomicPtr<Signals> = AtomicPtr::new(std::ptr::null_mut());

/// Keeps them for good, since the calls that cannot fail may come while the runtime stops.
pub fn install(signals: Signals) -> &'static Signals {
    let signals: &'static Signals = Box::leak(Box::new(signals));
    SIGNALS.store(std::ptr::from_ref(signals).cast_mut(), Release);
    signals
}

pub fn installed() -> Option<&'static Signals> {
    // SAFETY: the pointer is null or was leaked.
    unsafe { SIGNALS.load(Acquire).as_ref() }
}

/// The argument of a call that cannot fail, which HSA requires to be a signal or a doorbell.
#[repr(transparent)]
pub struct Trusted(Handle);

impl Trusted {
    pub fn handle(&self) -> Handle {
        self.0
    }

    #[inline]
    fn get(self) -> Option<RawSignal<'static>> {
        // SAFETY: only C makes this type, under that contract.
        installed().filter(|_| self.0 != 0).map(|signals| unsafe { signals.get_unchecked(self.0) })
    }

    #[inline]
    fn update(self, operation: impl FnOnce(&AtomicI64) -> i64) -> i64 {
        self.get().and_then(|signal| signal.update(operation)).unwrap_or(0)
    }
}

/// The signal behind a handle that may be wrong. ROCr takes null for a bad argument.
pub fn checked(handle: Handle) -> Result<RawSignal<'static>> {
    require(handle != 0)?;
    installed().and_then(|signals| signals.get(handle)).ok_or(Status::INVALID_SIGNAL)
}

/// A signal of the library's own. Whoever drops it must first have ended every queue whose packets name it.
pub struct OwnSignal(pub RawSignal<'static>);

impl OwnSignal {
    pub fn new(runtime: &Runtime, value: i64) -> Result<Self> {
        Ok(Self(runtime.signals()?.create(value, Wake::Announced)?))
    }
}

impl Drop for OwnSignal {
    fn drop(&mut self) {
        // SAFETY: nothing names it any more.
        installed().inspect(|signals| _ = unsafe { signals.destroy(self.0.handle()) });
    }
}

fn condition(condition: u32, value: i64) -> Result<Condition> {
    match condition {
        HSA_SIGNAL_CONDITION_EQ => Ok(Condition::Equal(value)),
        HSA_SIGNAL_CONDITION_NE => Ok(Condition::NotEqual(value)),
        HSA_SIGNAL_CONDITION_LT => Ok(Condition::Less(value)),
        HSA_SIGNAL_CONDITION_GTE => Ok(Condition::AtLeast(value)),
        _ => Err(Status::INVALID_ARGUMENT),
    }
}

type Wait = (RawSignal<'static>, Condition);

/// The position and value of the signal that met its condition. In ROCr an active wait spins, so programs count
/// on it to see a plain store.
pub fn wait_any(waits: &[Wait], timeout: u64, state: u32) -> Option<(usize, i64)> {
    let timeout = (timeout != u64::MAX).then(|| Duration::from_nanos(timeout));
    let wake = if state == HSA_WAIT_STATE_ACTIVE { Wake::Polled } else { Wake::Announced };
    let mut met = None;
    guard("a wait for signals", || {
        met = given(installed().filter(|_| !waits.is_empty()))?.wait_any(waits, timeout, wake)?;
        Ok(())
    });
    met
}

/// The waits with their positions. As in ROCr 6.4, handles that are no signal's are passed over.
fn gather(signals: &[Handle], conditions: In<u32>, values: In<i64>) -> Result<(Vec<usize>, Vec<Wait>)> {
    let (conditions, values) = (conditions.array(signals.len())?, values.array(signals.len())?);
    let valid =
        signals.iter().enumerate().filter_map(|(position, &handle)| Some((position, checked(handle).ok()?)));
    valid
        .map(|(position, signal)| {
            Ok((position, (signal, condition(conditions[position], values[position])?)))
        })
        .collect()
}

/// Exports a read-modify-write operation under the names of all its orderings. On x86-64 the strongest is free.
macro_rules! operations {
    ($($method:ident: $($name:ident)|+;)*) => {
        export! {$(
            $($name)|+ (signal: Trusted, operand: i64) {
                signal.update(|value| value.$method(operand, AcqRel));
            }
        )*}
    };
}

operations! {
    fetch_add: hsa_signal_add_relaxed
        | hsa_signal_add_scacquire | hsa_signal_add_screlease | hsa_signal_add_scacq_screl;
    fetch_sub: hsa_signal_subtract_relaxed | hsa_signal_subtract_scacquire | hsa_signal_subtract_screlease
        | hsa_signal_subtract_scacq_screl;
    fetch_and: hsa_signal_and_relaxed
        | hsa_signal_and_scacquire | hsa_signal_and_screlease | hsa_signal_and_scacq_screl;
    fetch_or: hsa_signal_or_relaxed
        | hsa_signal_or_scacquire | hsa_signal_or_screlease | hsa_signal_or_scacq_screl;
    fetch_xor: hsa_signal_xor_relaxed
        | hsa_signal_xor_scacquire | hsa_signal_xor_screlease | hsa_signal_xor_scacq_screl;
}

export! {
    hsa_signal_load_relaxed | hsa_signal_load_scacquire (signal: Trusted) -> i64 {
        signal.get().map_or(0, RawSignal::load)
    }

    hsa_signal_store_relaxed | hsa_signal_store_screlease (signal: Trusted, value: i64) {
        signal.get().inspect(|signal| signal.store(value));
    }

    hsa_signal_silent_store_relaxed | hsa_signal_silent_store_screlease (signal: Trusted, value: i64) {
        signal.get().and_then(RawSignal::atomic).inspect(|atomic| atomic.store(value, Release));
    }

    hsa_signal_exchange_relaxed | hsa_signal_exchange_scacquire | hsa_signal_exchange_screlease
    | hsa_signal_exchange_scacq_screl (signal: Trusted, new: i64) -> i64 {
        signal.update(|value| value.swap(new, AcqRel))
    }

    hsa_signal_cas_relaxed
    | hsa_signal_cas_scacquire | hsa_signal_cas_screlease | hsa_signal_cas_scacq_screl
    (signal: Trusted, expected: i64, new: i64) -> i64 {
        signal.update(|value| value.compare_exchange(expected, new, AcqRel, Acquire).unwrap_or_else(|old| old))
    }

    hsa_signal_wait_relaxed | hsa_signal_wait_scacquire
    (signal: Trusted, comparison: u32, value: i64, timeout: u64, state: u32) -> i64 {
        let (Some(signal), Ok(condition)) = (signal.get(), condition(comparison, value)) else { return 0 };
        wait_any(&[(signal, condition)], timeout, state).map_or_else(|| signal.load(), |(_, value)| value)
    }

    hsa_amd_signal_wait_any(
        count: u32, signals: In<Handle>, conditions: In<u32>, values: In<i64>, timeout: u64, state: u32,
        met: Out<i64>
    ) -> u32 {
        let gathered = signals.array(count).and_then(|signals| gather(signals, conditions, values));
        let Ok((positions, waits)) = gathered else { return u32::MAX };
        let Some((position, value)) = wait_any(&waits, timeout, state) else { return u32::MAX };
        _ = met.set(value);
        positions[position] as u32
    }

    hsa_amd_signal_wait_all(
        count: u32, signals: In<Handle>, conditions: In<u32>, values: In<i64>, timeout: u64, state: u32,
        met: Out<i64>
    ) -> u32 {
        let gathered = signals.array(count).and_then(|signals| gather(signals, conditions, values));
        let Ok((mut positions, mut waits)) = gathered else { return u32::MAX };
        let (start, mut seen) = (Instant::now(), vec![0; count as usize]);
        // Each need only have held at some time.
        while !waits.is_empty() {
            let waited = if timeout == u64::MAX { 0 } else { start.elapsed().as_nanos() as u64 };
            let Some((position, value)) = wait_any(&waits, timeout.saturating_sub(waited), state) else {
                return u32::MAX;
            };
            waits.swap_remove(position);
            seen[positions.swap_remove(position)] = value;
        }
        _ = met.set_all(&seen);
        0
    }

    hsa_signal_group_wait_any_relaxed | hsa_signal_group_wait_any_scacquire
    (group: Handle, conditions: In<u32>, values: In<i64>, state: u32, signal: Out<Handle>, met: Out<i64>) -> Status {
        guard("hsa_signal_group_wait_any", || {
            let (_, waits) = gather(&Runtime::current()?.signal_groups.get(group)?, conditions, values)?;
            signal.check()?;
            let (position, value) = given(wait_any(&waits, u64::MAX, state))?;
            _ = met.set(value);
            signal.set(waits[position].0.handle())
        })
    }
}

#[inline]
fn create(
    runtime: &Runtime,
    value: i64,
    count: u32,
    consumers: In<Handle>,
    attributes: u64,
    signal: Out<Handle>,
) -> Result {
    signal.check()?;
    if attributes & HSA_AMD_SIGNAL_IPC != 0 {
        return signal.set(runtime.signals()?.create_shared(value)?.handle());
    }
    // ROCr spins on a signal that no CPU consumes, so programs may change one by a plain store.
    let is_polled = attributes & HSA_AMD_SIGNAL_AMD_GPU_ONLY != 0
        || count != 0 && {
            let consumers = consumers.array(count)?;
            require(consumers.len() <= runtime.agents.len())?;
            require(
                consumers.iter().enumerate().all(|(position, agent)| !consumers[..position].contains(agent)),
            )?;
            !runtime.cpus().any(|cpu| consumers.contains(&cpu.handle))
        };
    signal.set(
        runtime.signals()?.create(value, if is_polled { Wake::Polled } else { Wake::Announced })?.handle(),
    )
}

api!(
    fn hsa_signal_create(
        runtime: &Runtime,
        value: i64,
        count: u32,
        consumers: In<Handle>,
        signal: Out<Handle>,
    ) -> Result {
        create(runtime, value, count, consumers, 0, signal)
    }

    fn hsa_amd_signal_create(
        runtime: &Runtime,
        value: i64,
        count: u32,
        consumers: In<Handle>,
        attributes: u64,
        signal: Out<Handle>,
    ) -> Result {
        create(runtime, value, count, consumers, attributes, signal)
    }

    fn hsa_signal_destroy(runtime: &Runtime, signal: Handle) -> Result {
        require(signal != 0)?;
        runtime.profiling.forget(signal);
        runtime.tools.tracing.iter().for_each(|tracing| tracing.forget_signal(signal));
        runtime.memory.withdraw_signal(signal);
        // SAFETY: HSA has the program vouch that it no longer uses the signal.
        installed()
            .is_some_and(|signals| unsafe { signals.destroy(signal) })
            .then_some(())
            .ok_or(Status::INVALID_SIGNAL)
    }

    fn hsa_amd_signal_value_pointer(_: &Runtime, signal: Handle, pointer: Out<*mut i64>) -> Result {
        let signal = pointer.check().and(checked(signal))?;
        pointer.set(given(signal.atomic().filter(|_| signal.wake() == Wake::Polled))?.as_ptr())
    }

    fn hsa_signal_group_create(
        runtime: &Runtime,
        count: u32,
        signals: In<Handle>,
        consumer_count: u32,
        consumers: In<Handle>,
        group: Out<Handle>,
    ) -> Result {
        let signals = group.check().and(require(count != 0)).and(signals.array(count))?;
        signals.iter().try_for_each(|&signal| checked(signal).map(drop))?;
        consumers.array(consumer_count)?.iter().try_for_each(|&agent| runtime.agent(agent).map(drop))?;
        group.set(runtime.signal_groups.add(signals.to_vec()))
    }

    fn hsa_signal_group_destroy(runtime: &Runtime, group: Handle) -> Result {
        runtime.signal_groups.remove(group).map(drop)
    }

    fn hsa_amd_signal_async_handler(
        runtime: &Runtime,
        signal: Handle,
        comparison: u32,
        value: i64,
        handler: Option<extern "C" fn(i64, Address) -> bool>,
        data: Address,
    ) -> Result {
        let (handler, signal, condition) = (given(handler)?, checked(signal)?, condition(comparison, value)?);
        if signal.wake() == Wake::Polled {
            return Err(Status::INVALID_SIGNAL);
        }
        runtime.with_handlers(|handlers| handlers.when(signal, condition, move |value| handler(value, data)))
    }

    fn hsa_amd_async_function(
        runtime: &Runtime,
        function: Option<extern "C" fn(Address)>,
        data: Address,
    ) -> Result {
        let function = given(function)?;
        runtime.with_handlers(|handlers| handlers.run(move || function(data)))
    }
);
