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
    fn fences(&self, at_least: Scope) -> Fences {
        let mut sharing = Sharing::new(self.is_untracked());
        self.each_region(|region| sharing.add(region));
        sharing.fences(at_least)
    }

    /// The same, if the timeline with this id has nothing to wait for. That stays so while the caller holds the
    /// timeline's channel or inbox.
    #[inline(always)]
    fn permitted_fences(&self, id: u64, at_least: Scope) -> Option<Fences> {
        let (mut sharing, mut is_permitted) = (Sharing::new(self.is_untracked()), true);
        self.each_region(
            #[inline(always)]
            |region| {
                sharing.add(region);
                is_permitted = is_permitted && region.lease.peek().usage.permits(id, region.access);
            },
        );
        is_permitted.then(|| sharing.fences(at_least))
    }

    /// Notes a use that is permitted, and that ends with a fence of this scope.
    #[inline(always)]
    fn note(&self, id: u64, sequence: u64, release: Scope) {
        self.each_region(
            #[inline(always)]
            |Region { lease, access, .. }| {
                let resource = lease.peek();
                resource.usage.note(id, sequence, access);
                resource.note_fence(access, release);
            },
        );
    }
}

impl Uses for [Region<'_>] {
    fn each_region(&self, visit: impl FnMut(Region<'_>)) {
        self.iter().copied().for_each(visit);
    }
}

/// Who besides its GPU's kernels has to do with the memory of some work, and with the part that the work writes.
struct Sharing {
    used: Exposure,
    written: Exposure,
}

impl Sharing {
    #[inline(always)]
    fn new(is_untracked: bool) -> Self {
        let exposure = if is_untracked { Exposure::EXTERNAL } else { Exposure::empty() };
        Self { used: exposure, written: exposure }
    }

    #[inline(always)]
    fn add(&mut self, Region { lease, access, .. }: Region<'_>) {
        let exposure = lease.peek().exposure();
        self.used |= exposure;
        if access == Access::ReadWrite {
            self.written |= exposure;
        }
    }

    #[inline(always)]
    fn fences(&self, at_least: Scope) -> Fences {
        Fences {
            acquire: if self.used.contains(Exposure::EXTERNAL) { Scope::System } else { at_least },
            release: if self.written.contains(Exposure::SHARED) { Scope::System } else { Scope::Agent },
        }
    }
}
