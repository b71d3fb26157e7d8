//! GPU time stamps, turned into the host's time.

use std::fmt;
use std::sync::Arc;

use crate::base::sync::{Lock, Rank};
use crate::base::{LeakInChild, Result};
use crate::driver::Vm;

/// Turns one GPU's time stamps into nanoseconds of the host's `CLOCK_BOOTTIME`. It is most exact for those
/// that were taken after it was made.
pub struct Clock(LeakInChild<(Arc<Vm>, Lock<[Sample; 2]>)>);

/// The GPU's clock and the host's at one moment.
#[derive(Clone, Copy)]
struct Sample {
    ticks: u64,
    nanoseconds: u64,
}

impl Sample {
    fn take(vm: &Vm) -> Result<Self> {
        let counters = vm.driver.kfd.clock_counters(vm.gpu_id)?;
        Ok(Self { ticks: counters.gpu_clock_counter, nanoseconds: counters.system_clock_counter })
    }

    /// The driver does not give the GPU's frequency, so a time is placed on the line through two samples.
    fn interpolate(self, later: Self, ticks: u64) -> u64 {
        let elapsed = i128::from(later.nanoseconds.saturating_sub(self.nanoseconds));
        let share = i128::from(ticks) - i128::from(self.ticks);
        let offset =
            elapsed.saturating_mul(share) / i128::from(later.ticks.saturating_sub(self.ticks).max(1));
        offset.saturating_add(self.nanoseconds.into()).clamp(0, u64::MAX.into()) as u64
    }
}

impl Clock {
    pub(crate) fn of(vm: &Arc<Vm>) -> Result<Self> {
        Ok(Self(LeakInChild::new((Arc::clone(vm), Lock::new(Rank::Leaf, [Sample::take(vm)?; 2])))))
    }

    /// The times of a start and an end. It makes a system call if the end is later than any before it.
    pub fn span(&self, (start, end): (u64, u64)) -> Result<(u64, u64)> {
        let (vm, samples) = self.0.get()?;
        let [first, latest] = &mut *samples.lock();
        if end > latest.ticks || first.ticks == latest.ticks {
            *latest = Sample::take(vm)?;
        }
        Ok((first.interpolate(*latest, start), first.interpolate(*latest, end)))
    }
}

impl fmt::Debug for Clock {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "Clock(GPU {})", self.0.peek().0.index)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ticks_are_placed_on_the_line_through_two_samples() {
        let first = Sample { ticks: 1_000, nanoseconds: 5_000_000 };
        let later = Sample { ticks: 1_000 + (25 << 40), nanoseconds: 5_000_000 + (1000 << 40) };
        assert_eq!(first.interpolate(later, 1_100), 5_004_000);
        assert_eq!(first.interpolate(later, later.ticks), later.nanoseconds);
        assert_eq!(first.interpolate(later, 900), 4_996_000);
        assert_eq!(first.interpolate(later, u64::MAX), u64::MAX);
    }
}
