//! The least that runs a kernel: a few mappings, and a dispatch made from a code object.

use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use aqlrt_loader::{CodeObject, Exports, Processor, Target};
use aqlrt_shader::{
    Bus, Dispatch, Error, InstructionCache, Launch, Program, Progress, Scratch, Span, Workgroup,
};

/// Each mapping starts at its index plus one, shifted left by this.
const MAPPING_SHIFT: u32 = 32;
pub const CODE: u64 = 1 << MAPPING_SHIFT;
pub const DOORBELL: u32 = 37;

pub struct Gpu {
    processor: Processor,
    exports: Exports,
    mappings: Vec<Vec<AtomicU64>>,
    pub cache: InstructionCache,
    pub interrupts: Mutex<Vec<u32>>,
}

impl Bus for Gpu {
    /// Code alone is executable, and all else writable.
    fn translate(&self, address: u64) -> Option<Span<'_>> {
        let words = self.mappings.get((address >> MAPPING_SHIFT).checked_sub(1)? as usize)?;
        let start = address >> MAPPING_SHIFT << MAPPING_SHIFT;
        let span = Span { address: start, words, writable: start != CODE, executable: start == CODE };
        (address - start < 8 * words.len() as u64).then_some(span)
    }

    fn interrupt(&self, payload: u32) {
        self.interrupts.lock().unwrap().push(payload);
    }

    fn doorbell_id(&self) -> u32 {
        DOORBELL
    }

    fn clock(&self) -> u64 {
        0
    }
}

impl Gpu {
    pub fn load(target: &str, file: &[u8]) -> Self {
        let processor = Processor::from_name(target).unwrap();
        let code = CodeObject::select(file, Target::new(processor), None).unwrap();
        let mut image = vec![0; code.image_size().next_multiple_of(4)];
        code.write_image(&mut image, CODE, |_| None).unwrap();
        let (cache, interrupts) = Default::default();
        let mut gpu =
            Self { processor, exports: code.into_exports(), mappings: Vec::new(), cache, interrupts };
        gpu.map(&image.as_chunks().0.iter().copied().map(u32::from_le_bytes).collect::<Vec<_>>());
        gpu
    }

    pub fn map(&mut self, dwords: &[u32]) -> u64 {
        self.mappings.push((0..dwords.len().div_ceil(2)).map(|_| AtomicU64::new(0)).collect());
        let address = (self.mappings.len() as u64) << MAPPING_SHIFT;
        self.write(address, dwords);
        address
    }

    fn word(&self, address: u64) -> &AtomicU64 {
        &self.translate(address).unwrap().words[address as u32 as usize / 8]
    }

    pub fn write(&self, address: u64, dwords: &[u32]) {
        for (address, &dword) in (address..).step_by(4).zip(dwords) {
            let shift = address % 8 * 8;
            self.word(address)
                .update(Relaxed, Relaxed, |word| word & !(0xffff_ffff << shift) | u64::from(dword) << shift);
        }
    }

    pub fn read(&self, address: u64, count: usize) -> Vec<u32> {
        let dword = |address| (self.word(address).load(Relaxed) >> (address % 8 * 8)) as u32;
        (address..).step_by(4).take(count).map(dword).collect()
    }

    /// One workgroup of `items` for a kernel whose only argument is `pointer`.
    pub fn dispatch(&mut self, name: &str, items: u32, pointer: u64) -> Dispatch {
        let kernel = self.exports.kernel(name).unwrap().clone();
        let descriptor = kernel.descriptor();
        let mut arguments = vec![0; 128];
        arguments[..2].copy_from_slice(&[pointer as u32, (pointer >> 32) as u32]);
        let private_bytes = kernel.private_size().next_multiple_of(4);
        let wave_bytes = private_bytes * kernel.wave_size();
        let size = wave_bytes * items.div_ceil(kernel.wave_size());
        let address = self.map(&vec![0; size as usize / 4]);
        let (major, minor, stepping) = self.processor.version();
        let format = if major == 9 { 0x00ea_4fac } else { 0x2181_4fac };
        Dispatch {
            gfx_target_version: major * 10_000 + minor * 100 + stepping,
            program: Program {
                entry: descriptor.entry(CODE + kernel.descriptor_offset()),
                rsrc1: descriptor.compute_pgm_rsrc1,
                rsrc2: descriptor.compute_pgm_rsrc2,
                rsrc3: descriptor.compute_pgm_rsrc3,
                properties: descriptor.kernel_code_properties,
                kernarg_preload: descriptor.kernarg_preload,
            },
            // Compiled code reads the workgroup size here.
            packet_address: self.map(&[0, 1 << 16 | items, 1, items, 1, 1]),
            kernarg_address: self.map(&arguments),
            grid_size: [items, 1, 1],
            group_size: [items, 1, 1],
            lds_bytes: kernel.lds_size(),
            private_bytes,
            scratch: Scratch {
                descriptor: [0, (address >> 32) as u32 | 1 << 31, size, format],
                address,
                wave_bytes,
            },
            lds_aperture: Some(1 << 48),
            scratch_aperture: Some(1 << 49),
            ..Dispatch::default()
        }
    }

    /// Runs every workgroup, and tells how the last one ended.
    pub fn run(&self, dispatch: &Dispatch) -> Result<Progress, Error> {
        let launch = Launch::new(dispatch.clone(), self)?;
        let ([columns, rows, layers], mut group) = (launch.group_counts(), Workgroup::default());
        (0..columns * rows * layers).try_fold(Progress::Finished, |_, index| {
            group.start(&launch, [index % columns, index / columns % rows, index / columns / rows], 0);
            group.run(&launch, self, &self.cache, 100_000_000)
        })
    }
}
