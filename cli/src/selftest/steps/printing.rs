//! Steps in which a kernel prints.

use std::io::Read;

use anyhow::ensure;
use aqlrt::{Error, Fence, Grid, In, LaunchError, Stream};

use super::bench::Bench;
use super::{Checked, Verdict};

/// Checks what the kernel that `launch` starts prints.
fn expect_output(
    bench: &Bench,
    wanted: &str,
    launch: impl FnOnce(&mut Stream) -> aqlrt::Result<Fence>,
) -> Checked {
    let (mut reader, writer) = std::io::pipe()?;
    bench.gpu.set_output(writer)?;
    match launch(&mut bench.gpu.stream()?) {
        Err(Error::Launch { problem: LaunchError::MissingService(_), .. }) => {
            return Ok(Verdict::NotApplicable("the PCIe slot does not support atomics"));
        }
        fence => fence?.wait()?,
    }
    bench.gpu.set_output(std::io::sink())?;
    let mut printed = String::new();
    reader.read_to_string(&mut printed)?;
    ensure!(printed == wanted, "the kernel printed {printed:?}, not {wanted:?}");
    Ok(Verdict::Passed)
}

pub fn printf(bench: &Bench) -> Checked {
    expect_output(bench, "buffered -42\n", |stream| {
        // SAFETY: the kernel touches no buffer.
        unsafe { bench.launch::<(i32,)>(stream, "print_buffered", Grid::items(1, 1)?, (-42,)) }
    })
}

pub fn hostcall(bench: &Bench) -> Checked {
    expect_output(bench, "by hostcall\n", |stream| {
        let text = stream.upload(b"by hostcall\n\0")?;
        let arguments = (&text, text.len() as u64);
        // SAFETY: the kernel reads as many bytes as it is told.
        unsafe { bench.launch::<(In<u8>, u64)>(stream, "print_by_hostcall", Grid::items(1, 1)?, arguments) }
    })
}
