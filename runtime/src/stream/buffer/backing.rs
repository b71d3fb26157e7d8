//! The block under a resource, which the parts of a buffer that was split share.

use std::sync::Arc;

use foldhash::HashMap;

use crate::base::sync::Lock;
use crate::hsa::heap::{Block, Loaned};
use crate::hsa::schedule::Point;

pub(super) enum Backing {
    Own(Loaned),
    Shared(Arc<Divided>),
}

/// A block that goes back to its heap after its last part.
pub(super) struct Divided {
    memory: Loaned,
    left: Lock<Traces>,
}

/// What the parts that are gone have left.
#[derive(Default)]
struct Traces {
    /// The last use by each timeline.
    uses: HashMap<u64, Point>,
    uses_after_pruning: usize,
    is_cached: bool,
}

impl Backing {
    #[inline]
    pub fn block(&self) -> &Block {
        match self {
            Self::Own(memory) => memory.block(),
            Self::Shared(divided) => divided.memory.block(),
        }
    }

    /// The same block, for another part.
    pub fn share(&mut self) -> Self {
        let divided = match self {
            Self::Own(memory) => Arc::new(Divided { memory: memory.take(), left: Lock::default() }),
            Self::Shared(divided) => Arc::clone(divided),
        };
        *self = Self::Shared(Arc::clone(&divided));
        Self::Shared(divided)
    }

    /// Ends a resource's hold on the block, which must not be reused before these uses are over. It gives the block, unless
    /// that has been divided.
    pub fn release(self, uses: Vec<Point>, is_cached: bool) -> Option<Loaned> {
        match self {
            Self::Own(mut memory) => {
                memory.block_mut().is_cached = is_cached;
                memory.uses.extend(uses);
                Some(memory)
            }
            Self::Shared(divided) => {
                divided.left.lock().add(uses, is_cached);
                None
            }
        }
    }
}

impl Traces {
    fn add(&mut self, uses: Vec<Point>, is_cached: bool) {
        self.is_cached |= is_cached;
        for point in uses {
            let known = self.uses.entry(point.timeline.id).or_insert_with(|| point.clone());
            known.sequence = known.sequence.max(point.sequence);
        }
        if self.uses.len() > 2 * self.uses_after_pruning {
            // A use that was lost never reached its fence, so its writes may still be in the cache.
            self.is_cached |= self.uses.values().any(Point::is_lost);
            self.uses.retain(|_, point| !point.is_settled());
            self.uses_after_pruning = self.uses.len();
        }
    }
}

impl Drop for Divided {
    fn drop(&mut self) {
        let Traces { uses, is_cached, .. } = std::mem::take(&mut *self.left.lock());
        self.memory.block_mut().is_cached = is_cached;
        self.memory.uses.extend(uses.into_values());
    }
}
