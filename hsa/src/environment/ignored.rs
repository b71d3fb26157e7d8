//! The variables of ROCr and libhsakmt that have no effect here.

use std::fmt::Display;

use self::Asks::{IfNot, IfSet, With};
use super::variable;
use crate::status::complain_once;

/// When a variable asks for something other than what this library does anyway.
#[derive(Clone, Copy)]
enum Asks {
    /// With this value, which is the only one that ROCr looks for.
    With(&'static str),
    /// With any value but this one.
    IfNot(&'static str),
    /// With any value.
    IfSet,
}

/// By the reason why they are ignored.
const IGNORED: &[(&str, &[(&str, Asks)])] = &[
    (
        "since a queue keeps its scratch memory, and runs fewer waves if that runs short",
        &[
            ("HSA_CHECK_FLAT_SCRATCH", With("1")),
            ("HSA_ENABLE_SCRATCH_ALT", With("1")),
            ("HSA_ENABLE_SCRATCH_ASYNC_RECLAIM", With("1")),
            ("HSA_NO_SCRATCH_RECLAIM", With("0")),
            ("HSA_NO_SCRATCH_THREAD_LIMITER", With("1")),
            ("HSA_SCRATCH_MEM", IfNot("0")),
            ("HSA_SCRATCH_SINGLE_LIMIT", IfSet),
            ("HSA_SCRATCH_SINGLE_LIMIT_ASYNC", IfSet),
        ],
    ),
    (
        "since it tunes ROCr's copies; HSA_ENABLE_SDMA and HSA_ENABLE_PEER_SDMA choose between engines and kernels",
        &[
            ("HSA_CO_DMACOPY_SIZE", IfSet),
            ("HSA_DISCOVER_COPY_AGENTS", With("1")),
            ("HSA_ENABLE_SDMA_COPY_SIZE_OVERRIDE", IfSet),
            ("HSA_ENABLE_SDMA_GANG", With("1")),
            ("HSA_ENABLE_SDMA_HDP_FLUSH", With("0")),
            ("HSA_ENABLE_SDMA_RECOMMENDED_ENG", With("1")),
            ("HSA_FORCE_SDMA_SIZE", IfSet),
            ("HSA_SDMA_LINEAR_B2B", With("0")),
            ("HSA_SDMA_MULTICAST", With("1")),
            ("HSA_SDMA_WAIT_IDLE", With("1")),
        ],
    ),
    (
        "since it tunes ROCr's allocators",
        &[
            ("HSA_ALLOCATE_QUEUE_DEV_MEM", With("1")),
            ("HSA_CHECK_USERPTR", IfNot("0")),
            ("HSA_DISABLE_FRAGMENT_ALLOCATOR", With("1")),
            ("HSA_MAX_VA_ALIGN", IfSet),
            ("HSA_RESERVE_SVM", IfNot("0")),
            ("HSA_SVM_GUARD_PAGES", IfNot("1")),
            ("HSA_USERPTR_FOR_PAGED_MEM", With("0")),
            ("HSA_USE_UDMABUF", IfNot("0")),
            ("HSA_ZFB", IfNot("0")),
        ],
    ),
    ("since processes share memory only as dma-bufs", &[("HSA_ENABLE_IPC_MODE_LEGACY", With("1"))]),
    (
        "since it tunes ROCr's waits and threads",
        &[
            ("HSA_ASYNCEVENTS_THREAD_PRIORITY", IfSet),
            ("HSA_ENABLE_INTERRUPT", With("0")),
            ("HSA_ENABLE_MWAITX", With("1")),
            ("HSA_OVERRIDE_CPU_AFFINITY_DEBUG", With("1")),
            ("HSA_SIGNAL_WAIT_ABORT_TIMEOUT", IfNot("0")),
            ("HSA_WAIT_ANY_DEBUG", With("1")),
        ],
    ),
    (
        "since a fault that nobody handles is always printed, and no core file of the GPU is written",
        &[
            ("HSA_COREDUMP_PATTERN", IfSet),
            ("HSA_COREDUMP_SHOW_PROGRESS", With("1")),
            ("HSA_DISABLE_COREDUMP_ON_EXCEPTION", With("0")),
            ("HSA_ENABLE_LIGHTWEIGHT_COREDUMP", With("1")),
            ("HSA_ENABLE_QUEUE_FAULT_MESSAGE", With("0")),
            ("HSA_ENABLE_VM_FAULT_MESSAGE", With("0")),
            ("HSA_SIGBUS_DELAY_MS", IfSet),
        ],
    ),
    (
        "since the only hook for profilers is the one that HSA_TOOLS_LIB uses",
        &[
            ("HSA_DISABLE_PC_SAMPLING", With("0")),
            ("HSA_ENABLE_DEBUG", With("1")),
            ("HSA_PCS_MAX_DEVICE_BUFFER_SIZE", IfSet),
            ("HSA_RUNNING_UNDER_VALGRIND", With("1")),
            ("HSA_SVM_PROFILE", IfSet),
            ("HSA_TOOLS_DISABLE_REGISTER", With("0")),
            ("HSA_TOOLS_REPORT_REGISTER_FAILURE", With("1")),
            ("HSA_TOOLS_ROCPROFILER_V1_TOOLS", With("0")),
            ("PM4_TARGET_XCC", IfSet),
        ],
    ),
    (
        "since images are always enabled, always have a linear layout, and are never printed",
        &[
            ("HSA_DISABLE_IMAGE", With("1")),
            ("HSA_IMAGE_ENABLE_3D_SWIZZLE_DEBUG", With("1")),
            ("HSA_IMAGE_PRINT_SRD", With("1")),
        ],
    ),
    ("since a cooperative launch may use every compute unit", &[("HSA_COOP_CU_COUNT", With("1"))]),
    (
        "since it is for ROCr's loader",
        &[
            ("AMD_COMGR_HOTSWAP_ENTRY_TRAMPOLINES", IfNot("0")),
            ("HSA_HOTSWAP_DISABLE", With("0")),
            ("HSA_HOTSWAP_VERBOSE", IfNot("0")),
            ("HSA_LOADER_ENABLE_MMAP_URI", With("1")),
            ("LOADER_ENABLE_TRAMPOLINE", IfNot("0")),
            ("LOADER_OPTIONS_APPEND", IfSet),
            ("LOADER_USE_DYNSYM", IfSet),
        ],
    ),
    (
        "since AQLRT_HSA_LOG=1 turns on this library's log",
        &[("HSAKMT_DEBUG_LEVEL", IfSet), ("LOADER_ENABLE_LOGGING", IfSet)],
    ),
    (
        "since this library uses only Linux's KFD driver, from version 1.6 on",
        &[
            ("HSA_ENABLE_DTIF", With("1")),
            ("HSA_ENABLE_DXG_DETECTION", With("1")),
            ("HSA_IGNORE_SRAMECC_MISREPORT", With("1")),
            ("HSA_MODEL_LIB", IfSet),
            ("HSA_MODEL_MEMFILE", IfSet),
            ("HSA_MODEL_TOPOLOGY", IfSet),
            ("VHSAKMT_DEBUG_LEVEL", IfSet),
            ("VHSAKMT_USE_SVM", IfSet),
        ],
    ),
];

/// Says on stderr that a variable has no effect, and where or why. A process says each such thing once.
pub fn name_as_ignored(name: &str, circumstances: impl Display) {
    complain_once(format!("{name}={} is ignored {circumstances}", variable(name).unwrap_or_default()));
}

pub(super) fn name_unsupported() {
    for &(reason, variables) in IGNORED {
        for &(name, asks) in variables {
            let asks_for_more = |text: String| match asks {
                _ if text.is_empty() => false,
                With(value) => text == value,
                IfNot(value) => text != value,
                IfSet => true,
            };
            if variable(name).is_some_and(asks_for_more) {
                name_as_ignored(name, reason);
            }
        }
    }
}
