//! ROCr's environment variables. Each one that is set is honoured, or named as ignored.
//!
//! Those that the Rust API honours too are read by [`aqlrt::Settings`].

mod cu_mask;
mod ignored;

use aqlrt::loader::{Processor, Setting, Target};

pub use self::cu_mask::CuMasks;
use self::ignored::name_as_ignored;

const OVERRIDE: &str = "HSA_OVERRIDE_GFX_VERSION";
const MAX_QUEUES: u32 = 128;

/// As in ROCr, the variables are read again whenever the library starts.
pub struct Environment {
    /// `HSA_CU_MASK_SKIP_INIT=1`: `HSA_CU_MASK` limits only the masks that the program sets.
    pub skips_first_mask: bool,
    /// `HSA_DISABLE_CACHE`: no GPU caches the program's memory.
    pub disables_cache: bool,
    /// `HSA_ENABLE_PEER_SDMA=0`: kernels copy between GPUs.
    pub avoids_engines_for_peers: bool,
    /// `HSA_FORCE_FINE_GRAIN_PCIE=1`: a GPU that is in no hive has a fine-grained pool too.
    pub forces_fine_grain: bool,
    /// `HSA_MAX_QUEUES`: how many queues an agent says that it has.
    pub max_queues: u32,
    /// `GPU_MAX_HW_QUEUES` and `HSA_COUNTED_QUEUE_SIZE`: the most counted queues of one priority, and their packets.
    pub counted_queues: (u32, u32),
    /// `HSA_REV_COPY_DIR=1`: of two GPUs, the receiver copies.
    pub receiver_copies: bool,
}

pub fn variable(name: &str) -> Option<String> {
    std::env::var_os(name).map(|value| value.to_string_lossy().into_owned())
}

/// The number that a text starts with, which is what C's `atoi` reads.
fn leading_number(text: &str) -> Option<u32> {
    let text = text.trim_start();
    text.strip_prefix('+').unwrap_or(text).split(|letter: char| !letter.is_ascii_digit()).next()?.parse().ok()
}

impl Environment {
    /// It also names the variables that are set to no effect.
    pub fn read() -> Self {
        ignored::name_unsupported();
        let is = |name, value| variable(name).is_some_and(|text| text == value);
        let positive = |name| variable(name).as_deref().and_then(leading_number).filter(|&number| number > 0);
        Self {
            skips_first_mask: is("HSA_CU_MASK_SKIP_INIT", "1"),
            disables_cache: variable("HSA_DISABLE_CACHE").is_some_and(|text| text != "0"),
            avoids_engines_for_peers: is("HSA_ENABLE_PEER_SDMA", "0"),
            forces_fine_grain: is("HSA_FORCE_FINE_GRAIN_PCIE", "1"),
            max_queues: positive("HSA_MAX_QUEUES").map_or(MAX_QUEUES, |count| count.min(MAX_QUEUES)),
            counted_queues: (
                positive("GPU_MAX_HW_QUEUES").unwrap_or(4),
                positive("HSA_COUNTED_QUEUE_SIZE").unwrap_or(16384),
            ),
            receiver_copies: is("HSA_REV_COPY_DIR", "1"),
        }
    }
}

/// Names `HSA_XNACK` if a GPU that has been opened is not in the mode that it asks for.
pub fn check_xnack(target: Target) {
    let is_on = target.xnack() == Setting::On;
    if variable("HSA_XNACK").is_some_and(|text| text == if is_on { "0" } else { "1" }) {
        let name = target.processor().name();
        name_as_ignored("HSA_XNACK", format_args!("on {name}, where the driver does not allow that mode"));
    }
}

/// The processor that programs are to take a node's chip for. The node's own variable comes before the one for all.
pub fn shown_processor(node_id: u32, own: Processor) -> Processor {
    let set = |name: String| variable(&name).filter(|text| !text.is_empty()).map(|text| (name, text));
    let Some((name, text)) = set(format!("{OVERRIDE}_{node_id}")).or_else(|| set(OVERRIDE.into())) else {
        return own;
    };
    let numbers: Option<Vec<u32>> = text.trim().split('.').map(|part| part.parse().ok()).collect();
    let wanted = match numbers.as_deref() {
        Some(&[major, minor, stepping]) => Processor::from_version(major, minor, stepping),
        _ => None,
    };
    match wanted {
        Some(wanted) if wanted == own || wanted.is_related_to(own) => return wanted,
        Some(wanted) => name_as_ignored(
            &name,
            format_args!("on {}, which cannot run code for {}", own.name(), wanted.name()),
        ),
        None => name_as_ignored(&name, "since it names no GPU; write 10.3.0 for gfx1030"),
    }
    own
}
