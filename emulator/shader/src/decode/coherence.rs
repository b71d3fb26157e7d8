//! Cache instructions, and the bits that say how far an access is coherent.
//!
//! The meanings are those of the code sequences in the memory models of LLVM's AMDGPUUsage.

use super::Decoder;
use crate::isa::Family::{Gfx9, Gfx10, Gfx11, Gfx12};
use crate::operation::{Action, Operation};
use crate::{CacheControl, Coherence, Effect};

const TH_LOAD_NT: u32 = 1;

/// Where an encoding has `glc` or `sc0`, and `dlc` or `sc1`. On gfx12 they are the two bits of the scope.
#[derive(Clone, Copy)]
pub(super) struct CacheBits(u32, u32);

impl Decoder {
    pub(super) fn flat_cache_bits(&self) -> CacheBits {
        match self.isa.family {
            Gfx9 => CacheBits(16, 25),
            Gfx10 => CacheBits(16, 12),
            Gfx11 => CacheBits(14, 13),
            Gfx12 => CacheBits(50, 51),
        }
    }

    pub(super) fn buffer_cache_bits(&self) -> CacheBits {
        match self.isa.family {
            Gfx9 | Gfx10 => CacheBits(14, 15),
            Gfx11 | Gfx12 => self.flat_cache_bits(),
        }
    }

    pub(super) fn image_cache_bits(&self) -> CacheBits {
        match self.isa.family {
            Gfx9 | Gfx10 => CacheBits(13, 7),
            Gfx11 | Gfx12 => self.flat_cache_bits(),
        }
    }

    /// gfx942 and its successors, whose bits name a scope and not a cache.
    fn has_scope_bits(&self) -> bool {
        self.isa.family == Gfx12 || self.isa.family == Gfx9 && self.isa.architected_scratch
    }

    fn scope(&self, CacheBits(low, high): CacheBits) -> Coherence {
        match (self.flag(high), self.flag(low)) {
            (false, _) => Coherence::Workgroup,
            (true, false) => Coherence::Agent,
            (true, true) => Coherence::System,
        }
    }

    /// The coherence of a flat or global access. The caches above L2 do not keep the line of a non-temporal load
    /// (`HIT_EVICT` in LLVM's `SIMemoryLegalizer`), so a loop of them sees a change. RCCL polls its flags that way.
    pub(super) fn flat_coherence(&self, action: &Action) -> Coherence {
        let coherence = self.vector_coherence(action, self.flat_cache_bits());
        let is_non_temporal = match self.isa.family {
            Gfx9 | Gfx10 => self.flag(17),
            Gfx11 => self.flag(15),
            Gfx12 => self.field(52, 3) == TH_LOAD_NT,
        };
        let passes_by = is_non_temporal && action.effect() == Effect::Load;
        if passes_by { coherence.max(Coherence::Agent) } else { coherence }
    }

    pub(super) fn vector_coherence(&self, action: &Action, bits: CacheBits) -> Coherence {
        let (family, CacheBits(low, high)) = (self.isa.family, bits);
        match action {
            // No cache above L2 does atomics, and before gfx12 the low bit asks for the old value.
            Action::Atomic { .. } if family == Gfx12 => self.scope(bits).max(Coherence::Agent),
            Action::Atomic { .. } if self.has_scope_bits() && self.flag(high) => Coherence::System,
            Action::Atomic { .. } => Coherence::Agent,
            _ if self.has_scope_bits() => self.scope(bits),
            _ if self.flag(low) && (family != Gfx10 || self.flag(high)) => Coherence::Agent,
            _ => Coherence::Workgroup,
        }
    }

    pub(super) fn scalar_coherence(&self, action: &Action) -> Coherence {
        match self.isa.family {
            Gfx12 => self.scope(CacheBits(21, 22)),
            _ if matches!(action, Action::Atomic { .. }) => Coherence::Agent,
            family if self.flag(if family == Gfx11 { 14 } else { 16 }) => Coherence::Agent,
            _ => Coherence::Workgroup,
        }
    }

    /// The instruction called `name`, if it acts only on caches. A scalar one has no `bits`.
    pub(super) fn cache_control(&self, name: &str, bits: Option<CacheBits>) -> Option<Operation> {
        if !["inv", "wb", "prefetch", "dcache", "atc_probe"].iter().any(|word| name.contains(word)) {
            return None;
        }
        let scope = bits.filter(|_| self.has_scope_bits()).map_or(Coherence::System, |bits| self.scope(bits));
        let (write_back, invalidate) = match name {
            "wb" | "wbl2" => (Some(scope), None),
            "inv" | "invl2" => (None, Some(scope)),
            "wbinv" => (Some(scope), Some(scope)),
            "wbinvl1" | "wbinvl1_vol" | "gl1_inv" => (None, Some(Coherence::Agent)),
            "gl0_inv" | "dcache_inv" | "dcache_inv_vol" => (None, Some(Coherence::Workgroup)),
            _ => return Some(Operation::Nop),
        };
        Some(Operation::CacheControl(CacheControl { write_back, invalidate }))
    }
}
