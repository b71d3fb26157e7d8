//! Makes HIP, and whatever else uses HSA, run on this copy of aqlrt.

pub mod loaded;
pub mod sharing;
mod stand_in;

use std::sync::atomic::{AtomicBool, Ordering};

use aqlrt::{Error, Result};

use crate::exports;
use crate::sync::Mutex;

/// LLVM's offload runtime and RCCL open the library by the second name.
const SONAMES: [&str; 2] = ["libhsa-runtime64.so.1", "libhsa-runtime64.so"];

static IS_SERVING: AtomicBool = AtomicBool::new(false);

/// Whether the program's own streams use the same runtime.
pub(crate) fn is_shared() -> bool {
    IS_SERVING.load(Ordering::Acquire)
}

/// As [`serve`], but only by way of a drop-in library that is loaded. It says whether there is one.
pub fn join_drop_in() -> bool {
    sharing::hsa_libraries().iter().any(Option::is_some) && serve().is_ok()
}

/// Has HIP, ROCm's libraries and any other user of HSA run on this process's [`System`](aqlrt::System), so that they see the
/// same GPUs and memory as the program. It needs no file, starts nothing, and may be called again.
///
/// Call it before HIP is loaded. A program that is linked with HIP must find aqlrt's own `libhsa-runtime64.so.1` in place of
/// AMD's, and call it before its first call of HIP.
pub fn serve() -> Result<()> {
    static TURN: Mutex<()> = Mutex::new(());
    let _turn = TURN.lock();
    if is_shared() {
        return Ok(());
    }
    let libraries = sharing::hsa_libraries();
    if libraries.is_empty() {
        SONAMES.into_iter().try_for_each(|soname| stand_in::load(soname, exports::all()))?;
    } else if !sharing::redirect(&libraries) {
        return Err(Error::Unsupported(match libraries.iter().any(Option::is_some) {
            true => {
                "HSA has already started on another copy of aqlrt in this process; ask aqlrt to serve HIP before HIP's first call, and from one copy only"
            }
            false => {
                "AMD's HSA runtime is already loaded, because HIP links to it; ask aqlrt to serve HIP before HIP is loaded (in Python, \
                 before `import cupy`), or preload aqlrt's libhsa-runtime64.so.1 as `aqlrt exec` does"
            }
        }));
    }
    IS_SERVING.store(true, Ordering::Release);
    Ok(())
}
