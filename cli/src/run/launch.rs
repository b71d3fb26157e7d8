//! Puts the code and the operands on the GPU, launches the kernel and fetches the results.

use std::cell::Cell;
use std::time::{Duration, Instant};

use anyhow::{bail, ensure};
use aqlrt::{Access, Args, Buffer, Device, Externals, Grid, Kernel, Module};

use super::operand::{Operand, Shape};

/// An operand whose buffer, if it has one, is on the GPU.
enum Placed<'a> {
    Value { bytes: &'a [u8], alignment: usize },
    Buffer { buffer: Buffer<u8>, result: Option<&'a Shape> },
    Local(u32),
    Null,
}

/// The shape and bytes of each result.
pub fn launch<'a>(
    device: &Device,
    kernel: &Kernel,
    grid: Grid,
    operands: &'a [Operand],
    timeout: Option<Duration>,
) -> anyhow::Result<Vec<(Shape, Vec<u8>)>> {
    let is_described = kernel.info().kernarg().is_described();
    let mut stream = device.stream()?;
    let place = |operand: &'a Operand| {
        Ok(match operand {
            Operand::Value { bytes, widest } => Placed::Value { bytes, alignment: widest.size },
            Operand::Buffer { shape, contents, is_result } => {
                let buffer = match contents.bytes() {
                    Some(bytes) => stream.upload(bytes)?,
                    None => stream.zeros(shape.size)?,
                };
                Placed::Buffer { buffer, result: is_result.then_some(shape) }
            }
            Operand::Local(bytes) => Placed::Local(*bytes),
            Operand::Null => Placed::Null,
        })
    };
    let placed = operands.iter().map(place).collect::<aqlrt::Result<Vec<_>>>()?;
    let args = if is_described { one_by_one(kernel, &placed)? } else { packed(kernel, &placed)? };

    // SAFETY: the user vouches for the kernel, as for any program that they run. The buffers are GPU
    // memory of which this process holds no view.
    #[allow(unsafe_code)]
    let fence = unsafe { stream.launch_dyn(kernel, grid, &args) }?;
    match timeout.map_or_else(|| fence.wait(), |timeout| fence.wait_timeout(timeout)) {
        Err(aqlrt::Error::Timeout(unfinished)) => {
            let position =
                unfinished.position.map(|position| format!(", and is {position}")).unwrap_or_default();
            bail!("the kernel has not finished after {:?}{position}; raise --timeout", unfinished.waited)
        }
        outcome => outcome?,
    }

    let mut results = Vec::new();
    for operand in placed {
        if let Placed::Buffer { buffer, result: Some(shape) } = operand {
            results.push((shape.clone(), stream.download(&buffer)?));
        }
    }
    Ok(results)
}

fn access(result: Option<&Shape>) -> Access {
    if result.is_some() { Access::ReadWrite } else { Access::Read }
}

fn one_by_one(kernel: &Kernel, operands: &[Placed<'_>]) -> aqlrt::Result<Args> {
    let mut args = kernel.args();
    for (index, operand) in operands.iter().enumerate() {
        match operand {
            Placed::Value { bytes, .. } => args.bytes(index, bytes),
            Placed::Buffer { buffer, result } => args.buffer(index, buffer, 0, access(*result)),
            Placed::Local(bytes) => args.local(index, *bytes),
            Placed::Null => args.address(index, 0),
        }?;
    }
    Ok(args)
}

/// Lays out the arguments of a kernel whose metadata lists none as the fields of a C struct.
fn packed(kernel: &Kernel, operands: &[Placed<'_>]) -> anyhow::Result<Args> {
    let (mut args, mut block) = (kernel.args(), Vec::new());
    let mut append = |bytes: &[u8], alignment: usize| {
        block.resize(block.len().next_multiple_of(alignment), 0);
        block.extend_from_slice(bytes);
    };
    for operand in operands {
        match operand {
            Placed::Value { bytes, alignment } => append(bytes, *alignment),
            Placed::Buffer { buffer, result } => {
                append(&buffer.address().to_le_bytes(), 8);
                args.uses(buffer, access(*result));
            }
            Placed::Null => append(&[0; 8], 8),
            Placed::Local(_) => bail!("local: needs metadata that lists the kernel's arguments; use --lds"),
        }
    }
    // The declared size may end with padding.
    let size = kernel.info().kernarg().size();
    ensure!(
        [1, 4, 8].iter().any(|&alignment| block.len().next_multiple_of(alignment) == size),
        "the kernel declares {size} bytes of arguments, and those given take {}",
        block.len()
    );
    block.resize(size, 0);
    args.packed(&block)?;
    Ok(args)
}

/// Loads code, and gives its constructors no longer than `timeout`.
pub fn load(device: &Device, code: &[u8], timeout: Option<Duration>) -> anyhow::Result<Module> {
    thread_local!(static DEADLINE: Cell<Option<Instant>> = const { Cell::new(None) });
    DEADLINE.set(timeout.and_then(|timeout| Instant::now().checked_add(timeout)));
    let is_late = || DEADLINE.get().is_some_and(|deadline| Instant::now() >= deadline);
    // SAFETY: the user vouches for the code's constructors, as for the kernel that they run.
    #[allow(unsafe_code)]
    let load = || unsafe { device.load_trusted(code, &Externals::new()) };
    match (aqlrt::interruptible(is_late, load), timeout) {
        (Err(aqlrt::Error::Interrupted), Some(timeout)) => {
            bail!("the constructors of its variables have not finished after {timeout:?}; raise --timeout")
        }
        (outcome, _) => Ok(outcome?),
    }
}
