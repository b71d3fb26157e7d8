//! The host's side of `malloc` in kernels. AMD's device library (`ockl/src/dm.cl`) cuts small blocks from slabs of
//! 2 MiB, and asks over hostcall for each slab and for each block of over 3 KiB.

use std::sync::Arc;

use foldhash::HashMap;
use kfd_sys::PAGE_SIZE;

use crate::base::Result;
use crate::driver::Effort;
use crate::hsa::copy;
use crate::hsa::heap::{Loaned, MemoryKind, Store};
use crate::stream::DeviceContext;

/// The room for the device library's records, as HIP gives it.
const RECORDS_BYTES: u64 = 128 << 10;

/// Makes the records of an empty heap, which are all zeroes.
pub(super) fn make_records(context: &DeviceContext) -> Result<Loaned> {
    let mut records = context.heap(MemoryKind::VRAM).lend(RECORDS_BYTES, PAGE_SIZE, None, Effort::Queues)?;
    let commands = copy::fill_commands(records.block().address, 0, RECORDS_BYTES);
    #[allow(unsafe_code)]
    // SAFETY: the block has just been lent, with no uses.
    unsafe { copy::run(context, commands) }?;
    records.block_mut().is_cached = true;
    Ok(records)
}

/// The memory that kernels have asked for.
pub(super) struct Grants {
    store: Arc<Store>,
    blocks: HashMap<u64, Loaned>,
}

impl Grants {
    pub fn new(context: &DeviceContext) -> Self {
        Self { store: Arc::clone(context.heap(MemoryKind::VRAM)), blocks: HashMap::default() }
    }

    /// Gives 0 if there is no memory, which the kernel sees as a null pointer.
    pub fn allocate(&mut self, bytes: u64) -> u64 {
        // The library knows such a block by its starting on a page. Waiting for dropped buffers could mean waiting for the
        // very kernel that asks.
        let lent = self.store.lend_blank(bytes.max(PAGE_SIZE), PAGE_SIZE, None, Effort::Queues);
        let Ok(mut memory) = lent else { return 0 };
        memory.block_mut().is_cached = true;
        let address = memory.block().address;
        self.blocks.insert(address, memory);
        address
    }

    /// Says whether it was the address of a block.
    pub fn free(&mut self, address: u64) -> bool {
        self.blocks.remove(&address).is_some()
    }
}
