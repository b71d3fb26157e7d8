//! Calls rocBLAS on aqlrt's buffers, between two kernels of its own. It needs `librocblas.so` on the library path.
#![allow(unsafe_code)]

use std::ffi::c_void;

use aqlrt::{Device, Grid, In, Out};
use libloading::Library;

const CODE: &[u8] = include_bytes!("../kernels/vector_add.bundle");
const N: usize = 48;
const NOT_TRANSPOSED: i32 = 111;

type Handle = *mut c_void;
#[rustfmt::skip]
type Sgemm = unsafe extern "C" fn(
    Handle, i32, i32, i32, i32, i32, &f32, *const f32, i32, *const f32, i32, &f32, *mut f32, i32,
) -> i32;

/// Multiplies two square matrices that are stored by columns, and waits for that.
///
/// # Safety
/// Each pointer is to `N * N` elements that nothing else uses meanwhile.
unsafe fn multiply(
    rocblas: &Library,
    a: *const f32,
    b: *const f32,
    product: *mut f32,
) -> aqlrt_examples::Outcome {
    let check = |status| if status == 0 { Ok(()) } else { Err(format!("ROCm gives status {status}")) };
    let (mut handle, n) = (std::ptr::null_mut(), N as i32);
    // SAFETY: the functions have these types in `rocblas.h` and `hip_runtime_api.h`, and the caller vouches for the memory.
    unsafe {
        check(rocblas.get::<unsafe extern "C" fn(&mut Handle) -> i32>(b"rocblas_create_handle")?(
            &mut handle,
        ))?;
        let sgemm = rocblas.get::<Sgemm>(b"rocblas_sgemm")?;
        check(sgemm(handle, NOT_TRANSPOSED, NOT_TRANSPOSED, n, n, n, &1.0, a, n, b, n, &0.0, product, n))?;
        check(rocblas.get::<unsafe extern "C" fn() -> i32>(b"hipDeviceSynchronize")?())?;
        check(rocblas.get::<unsafe extern "C" fn(Handle) -> i32>(b"rocblas_destroy_handle")?(handle))?;
    }
    Ok(())
}

fn main() -> std::process::ExitCode {
    aqlrt_examples::run(|| {
        // HIP must find this runtime in place of AMD's when rocBLAS loads it.
        aqlrt_rocm::serve()?;
        let name = std::env::args_os().nth(1).unwrap_or("librocblas.so".into());
        // SAFETY: rocBLAS is safe to start. It stays loaded, since HIP keeps threads.
        let rocblas = Box::leak(Box::new(unsafe { Library::new(name) }?));

        let gpu = Device::open(0)?;
        let vadd = gpu.load(CODE)?.kernel("vadd")?.typed::<(In<f32>, In<f32>, Out<f32>, u32)>()?;
        let (mut stream, grid, count) = (gpu.stream()?, Grid::covering(N * N, 256)?, (N * N) as u32);
        let [xs, ys] = [7, 5].map(|modulus| (0..N * N).map(|i| (i % modulus) as f32).collect::<Vec<_>>());
        let (x, y) = (stream.upload(&xs)?, stream.upload(&ys)?);
        let (mut sum, mut product) = (stream.empty(N * N)?, stream.zeros(N * N)?);

        // SAFETY: vadd touches the first `count` elements of its buffers. Lending waits for the work on each buffer, and
        // `multiply` waits for its own.
        unsafe {
            stream.launch(&vadd, grid, (&x, &y, &mut sum, count))?;
            multiply(rocblas, sum.lend()?, y.lend()?, product.lend_mut()?)?;
            let product = product.in_out();
            stream.launch(&vadd, grid, (product, &x, product, count))?;
        }

        let expected = |i: usize| {
            let (row, column) = (i % N, i / N);
            xs[i] + (0..N).map(|k| (xs[k * N + row] + ys[k * N + row]) * ys[column * N + k]).sum::<f32>()
        };
        if stream.download(&product)? != (0..N * N).map(expected).collect::<Vec<_>>() {
            return Err("(x + y) y + x differs from the host's".into());
        }
        println!("(x + y) y + x with rocBLAS on {}: correct", gpu.target());
        Ok(())
    })
}
