//! Zeroes that are stored to untouched memory take up none of the host's.

use crate::client::*;
use crate::queue::*;
use crate::sdma::{Sdma, command, complete};

const PAGES: u64 = 64;

/// The pages of a buffer that the host has had to provide.
fn backed_pages(buffer: Buffer) -> Vec<u64> {
    let mut states = [0u8; PAGES as usize];
    assert_eq!(unsafe { libc::mincore(buffer.address as _, 4096 * states.len(), states.as_mut_ptr()) }, 0);
    (0..PAGES).filter(|&page| states[page as usize] & 1 != 0).collect()
}

/// The cache model reads the lines that it takes, so these machines have none.
#[test]
fn a_kernel_zeroes_only_the_pages_that_were_touched() {
    for target in ["gfx942,no-caches", "gfx1100,no-caches"] {
        let bench = Bench::new(target);
        let [to, from] = [(); 2].map(|()| bench.client.buffer(4096 * PAGES, PUBLIC_VRAM));
        to.write(4096 * 3 + 260, 7u32);
        from.write(4096 * 9 + 4092, 8u32);
        bench.run(bench.kernels.packet(
            "copy",
            16 * PAGES as u32,
            bench.client.page(),
            [to.address, from.address],
        ));
        assert_eq!(backed_pages(to), [3, 9], "{target}");
        assert_eq!([to.read::<u32>(4096 * 3 + 260), to.read(4096 * 9 + 4092)], [0, 8], "{target}");
    }
}

#[test]
fn a_copy_engine_leaves_out_a_fill_of_untouched_pages_with_zeroes() {
    let client = Client::new("gfx90a");
    let (queue, out, done) = (Sdma::new(&client), client.buffer(4096 * PAGES, PUBLIC_VRAM), client.signal(1));
    out.write(4096 * PAGES - 4, 7u32);
    let zero = |first: u64, pages: u64| {
        command(0x8000_000B, out.address + 4096 * first, &[0, 4096 * pages as u32 - 1])
    };
    queue.submit(&[&zero(0, PAGES - 2), &zero(PAGES - 2, 2), &complete(done)]);
    client.await_value(done, 0);
    assert_eq!(backed_pages(out), [PAGES - 2, PAGES - 1]);
    assert_eq!(out.read::<u32>(4096 * PAGES - 4), 0);
}
