//! What the environment can change.

use std::path::PathBuf;

use aqlrt_loader::Processor;

use crate::base::{Error, Result};

/// The options of a [`System`](crate::System). The default ignores the environment.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Settings {
    /// `ROCR_VISIBLE_DEVICES`: the GPUs to use, by index or UUID, with commas between.
    pub visible_devices: Option<String>,
    /// `HSA_OVERRIDE_GFX_VERSION`: a processor whose code is also accepted on the GPUs that share a
    /// generic target with it.
    pub stand_in: Option<Processor>,
    /// `HSA_ENABLE_SDMA=0`: kernels do every copy, for machines whose copy engines hang.
    pub avoid_copy_engines: bool,
    /// `HSA_XNACK`: whether GPUs are to retry page faults, and so which code loads. Where the driver refuses, its
    /// own mode holds.
    pub xnack: Option<bool>,
    /// `HSA_ENABLE_SRAMECC`: the sramecc setting that code must match, in place of the driver's.
    pub sramecc: Option<bool>,
    /// `HSA_USE_SVM=0`: the driver's shared virtual memory is not used, for drivers in which it fails.
    pub avoid_svm: bool,
    /// `HSA_HIGH_PRECISION_MODE=1`: gfx950's matrix instructions compute with more precision.
    pub precise_matrices: bool,
    /// `AQLRT_GUARD_PAGES=1`: each buffer gets a mapping of its own that ends at an unmapped page, so that
    /// an overrun faults. Allocation is much slower.
    pub guard_pages: bool,
    /// `AQLRT_TRACE`: a file to which a timeline of every launch and copy is written.
    pub trace: Option<PathBuf>,
}

impl Settings {
    /// Reads the variables that the fields name.
    pub fn from_environment() -> Result<Self> {
        let stand_in = variable(OVERRIDE).filter(|text| !text.is_empty()).as_deref().map(parse_override);
        Ok(Self {
            visible_devices: variable("ROCR_VISIBLE_DEVICES"),
            stand_in: stand_in.transpose()?,
            avoid_copy_engines: switch("HSA_ENABLE_SDMA") == Some(false),
            xnack: switch("HSA_XNACK"),
            sramecc: switch("HSA_ENABLE_SRAMECC"),
            avoid_svm: switch("HSA_USE_SVM") == Some(false),
            precise_matrices: variable("HSA_HIGH_PRECISION_MODE").is_some_and(|text| text != "0"),
            ..Self::for_debugging()
        })
    }

    /// Reads only the variables that help to find a bug.
    pub fn for_debugging() -> Self {
        Self {
            guard_pages: variable("AQLRT_GUARD_PAGES").is_some_and(|text| !matches!(&*text, "" | "0")),
            trace: std::env::var_os("AQLRT_TRACE").filter(|path| !path.is_empty()).map(PathBuf::from),
            ..Self::default()
        }
    }
}

const OVERRIDE: &str = "HSA_OVERRIDE_GFX_VERSION";

pub(super) fn variable(name: &str) -> Option<String> {
    std::env::var_os(name).map(|value| value.to_string_lossy().into_owned())
}

/// ROCr takes any value but 0 and 1 for none.
fn switch(name: &str) -> Option<bool> {
    variable(name).filter(|text| text == "0" || text == "1").map(|text| text == "1")
}

fn parse_override(text: &str) -> Result<Processor> {
    let numbers: Option<Vec<u32>> = text.trim().split('.').map(|part| part.parse().ok()).collect();
    match numbers.as_deref() {
        Some(&[major, minor, stepping]) => Processor::from_version(major, minor, stepping),
        _ => None,
    }
    .ok_or_else(|| Error::Environment {
        variable: OVERRIDE,
        problem: format!("{text:?} names no GPU; write it as 10.3.0 for gfx1030, or unset it"),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_override_is_three_decimal_numbers() {
        assert_eq!(parse_override("10.3.0").unwrap().name(), "gfx1030");
        assert_eq!(parse_override("9.0.10").unwrap().name(), "gfx90a");
        for wrong in ["gfx1030", "10.3", "10.3.0.0", "99.0.0"] {
            assert!(parse_override(wrong).unwrap_err().to_string().contains("write it as 10.3.0"));
        }
    }
}
