//! The memory that some work uses, and what that asks of the work: permits and fences.

use kfd_sys::aql::Scope;

use super::buffer::{Access, Exposure, Region};
use crate::base::Result;
use crate::hsa::channel::Fences;

pub(super) trait Uses {
    fn each_region(&self, visit: impl FnMut(Region<'_>));

    /// Whether it may touch memory that is not listed.
    fn is_untracked(&self) -> bool {
        false
    }

    fn try_each_region(&self, mut visit: impl FnMut(Region<'_>) -> Result<()>) -> Result<()> {
        let mut outcome = Ok(());
        self.each_region(|region| outcome = outcome.clone().and_then(|()| visit(region)));
        outcome
    }

    /// The fences around the work, as far as they depend on who else sees its memory. It acquires `at_least` so widely.
    #[inline(always)]
    fn fences(&self, at_least: Scope) -> Fences {
        let (mut is_changed_outside, mut is_seen_outside) = (self.is_untracked(), self.is_untracked());
        self.each_region(
            #[inline(always)]
            |Region { lease, access, .. }| {
                is_changed_outside |= lease.peek().is(Exposure::External);
                is_seen_outside |= access == Access::ReadWrite && lease.peek().is(Exposure::Shared);
            },
        );
        Fences {
            acquire: if is_changed_outside { Scope::System } else { at_least },
            release: if is_seen_outside { Scope::System } else { Scope::Agent },
        }
    }
}

impl Uses for [Region<'_>] {
    fn each_region(&self, visit: impl FnMut(Region<'_>)) {
        self.iter().copied().for_each(visit);
    }
}

impl<U: Uses + ?Sized> Uses for &U {
    fn each_region(&self, visit: impl FnMut(Region<'_>)) {
        U::each_region(self, visit);
    }

    fn is_untracked(&self) -> bool {
        U::is_untracked(self)
    }
}

/// Leave for a timeline to use some memory without the scheduler. It lasts while the holder has that timeline's
/// channel or inbox.
#[derive(Clone, Copy)]
pub(super) struct Permit {
    /// Whether only kernels use the memory, and the timeline has the first seat at all that it writes. That is the usual
    /// case, and the only one whose code is part of each launch.
    is_usual: bool,
    pub fences: Fences,
}

impl Permit {
    /// It gives nothing if the timeline with this id has something to wait for.
    #[inline(always)]
    pub fn ask(uses: impl Uses + Copy, id: u64, acquire: Scope) -> Option<Self> {
        let mut is_usual = !uses.is_untracked();
        uses.each_region(
            #[inline(always)]
            |Region { lease, access, .. }| {
                let resource = lease.peek();
                is_usual =
                    is_usual && resource.usage.permits_usually(id, access) && !resource.is(Exposure::Shared);
            },
        );
        if is_usual {
            Some(Self { is_usual, fences: Fences { acquire, release: Scope::Agent } })
        } else {
            Self::ask_in_general(uses, id, acquire).map(|fences| Self { is_usual, fences })
        }
    }

    #[inline(never)]
    fn ask_in_general(uses: impl Uses, id: u64, acquire: Scope) -> Option<Fences> {
        let mut is_permitted = true;
        uses.each_region(
            #[inline(always)]
            |region| is_permitted &= region.lease.peek().usage.permits(id, region.access),
        );
        is_permitted.then(|| uses.fences(acquire))
    }

    /// Notes that a submission uses the memory that it was given for.
    #[inline(always)]
    pub fn note(self, uses: impl Uses, id: u64, sequence: u64) {
        if !self.is_usual {
            return Self::note_in_general(uses, id, sequence, self.fences.release);
        }
        uses.each_region(
            #[inline(always)]
            |Region { lease, access, .. }| {
                let resource = lease.peek();
                resource.usage.note_usual(id, sequence, access);
                resource.note_fence(access, Scope::Agent);
            },
        );
    }

    #[inline(never)]
    fn note_in_general(uses: impl Uses, id: u64, sequence: u64, release: Scope) {
        uses.each_region(
            #[inline(always)]
            |Region { lease, access, .. }| {
                lease.peek().usage.note(id, sequence, access);
                lease.peek().note_fence(access, release);
            },
        );
    }
}
