//! `malloc` and `free` in kernels, through AMD's device library.

use aqlrt::*;

use crate::rig::*;

struct Kernels {
    take: TypedKernel<(Out<u64>, In<u64>)>,
    give_back: TypedKernel<(In<u64>, In<u64>, Out<u32>)>,
}

impl Kernels {
    fn new(gpu: &Device) -> Self {
        let module = gpu.load(include_bytes!("../kernels/heap.bundle")).unwrap();
        let [take, give_back] = ["take", "give_back"].map(|name| module.kernel(name).unwrap());
        Self { take: take.typed().unwrap(), give_back: give_back.typed().unwrap() }
    }

    fn take(&self, stream: &mut Stream, sizes: &[u64]) -> Vec<u64> {
        let (mut blocks, grid) = (stream.empty(sizes.len()).unwrap(), Grid::groups(sizes.len(), 1).unwrap());
        let sizes = stream.upload(sizes).unwrap();
        unsafe { stream.launch(&self.take, grid, (&mut blocks, &sizes)) }.unwrap();
        stream.download(&blocks).unwrap()
    }

    /// A later kernel finds each block as the first left it.
    fn cycle(&self, stream: &mut Stream, sizes: &[u64], group: usize) {
        let (len, grid) = (sizes.len(), Grid::items(sizes.len(), group).unwrap());
        let (mut blocks, mut sums) = (stream.empty(len).unwrap(), stream.empty(len).unwrap());
        let wanted = stream.upload(sizes).unwrap();
        unsafe { stream.launch(&self.take, grid, (&mut blocks, &wanted)) }.unwrap();
        let mut ranges: Vec<_> = stream.download(&blocks).unwrap().into_iter().zip(sizes).collect();
        ranges.sort();
        assert!(ranges[0].0 != 0 && ranges.windows(2).all(|pair| pair[0].0 + pair[0].1 <= pair[1].0));
        unsafe { stream.launch(&self.give_back, grid, (&blocks, &wanted, &mut sums)) }.unwrap();
        assert_eq!(stream.download(&sums).unwrap(), (0..len as u32).map(|item| 2 * item).collect::<Vec<_>>());
    }
}

#[test]
fn kernels_get_blocks_of_every_size() {
    on_each_gpu(|gpu| {
        let sizes = [8, 1000, 3072, 3076, 70_000, 3 << 20, 8, 1000].repeat(16);
        Kernels::new(gpu).cycle(&mut gpu.stream().unwrap(), &sizes, 64);
    });
}

#[test]
fn streams_share_the_heap_and_what_is_freed_is_used_again() {
    on_gpu("gfx1100:vram=256M", |gpu, _| {
        std::thread::scope(|scope| {
            for _ in 0..3 {
                scope.spawn(|| {
                    let (kernels, mut stream) = (Kernels::new(gpu), gpu.stream().unwrap());
                    (0..10).for_each(|_| kernels.cycle(&mut stream, &[40 << 20, 512, 512, 512], 4));
                });
            }
        });
    });
}

#[test]
fn a_request_that_cannot_be_met_gives_null() {
    on_gpu("gfx942:vram=1G", |gpu, _| {
        let (kernels, mut stream) = (Kernels::new(gpu), gpu.stream().unwrap());
        assert_eq!(kernels.take(&mut stream, &[2 << 30, u64::MAX]), [0, 0]);
        assert_ne!(kernels.take(&mut stream, &[1 << 20]), [0]);
    });
}

#[test]
fn a_heap_in_good_use_is_no_finding() {
    on_gpu("gfx1100,check", |gpu, machine| {
        let (kernels, mut stream) = (Kernels::new(gpu), gpu.stream().unwrap());
        (0..2).for_each(|_| kernels.cycle(&mut stream, &[1000, 5000].repeat(64), 64));
        // Workgroups that start together find each other's new slabs.
        for bytes in [16, 64, 256, 2000] {
            kernels.cycle(&mut stream, &[bytes; 16], 1);
        }
        assert_eq!(machine.findings(), []);
    });
}
