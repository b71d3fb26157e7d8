//! Opens the GPU for a launch: a card, or else a software GPU.

use std::sync::Arc;

use anyhow::{Context, bail};
use aqlrt::{Device, Settings, System};
use aqlrt_emulator::{Builder, Finding, Machine};
use aqlrt_loader::{Processor, Target};

use crate::{findings, output};

const EMULATE: &str = "AQLRT_EMULATE";
pub const FAVOURITE: &str = "gfx1100";

pub struct Gpu {
    pub device: Device,
    /// Kept to ask it about violations and findings.
    machine: Option<Arc<Machine>>,
}

impl Gpu {
    /// Opens the GPU called `name`. With no name, on a machine with no AMD GPU, opens a software one for one of `targets`.
    /// With `checks`, a software GPU checks everything and a card gets guard pages.
    pub fn open(
        name: Option<&str>,
        checks: Option<&findings::Options>,
        targets: impl FnOnce() -> anyhow::Result<Vec<Target>>,
    ) -> anyhow::Result<Self> {
        let machine = |list: &str| {
            let builder: Builder = list.parse()?;
            let Some(options) = checks else { return builder.build().map(Arc::new) };
            options.exempt.iter().fold(builder.check().keep_going(), Builder::exempt).build().map(Arc::new)
        };
        let asked_for = software_list().map(|list| machine(&list).context(EMULATE)).transpose()?;
        match Self::on(asked_for, name, checks.is_some()) {
            Err(error) if error.is_no_gpu() && name.is_none() => {
                let target = software_target(&targets()?);
                output::note(format_args!("this machine has no AMD GPU; running on a software {target}"));
                Ok(Self::on(Some(machine(target)?), None, checks.is_some())?)
            }
            opened => Ok(opened?),
        }
    }

    fn on(machine: Option<Arc<Machine>>, name: Option<&str>, is_checked: bool) -> aqlrt::Result<Self> {
        let mut settings = Settings::from_environment()?;
        let system = match machine.clone() {
            Some(machine) => System::new(machine, settings)?,
            None if is_checked => {
                settings.guard_pages = true;
                System::new(Arc::new(kfd_sys::Linux), settings)?
            }
            None => System::current()?,
        };
        let name = name.unwrap_or("0");
        let device = name.parse().map_or_else(|_| system.find_device(name), |index| system.device(index))?;
        Ok(Self { device, machine })
    }

    pub fn findings(&self) -> Vec<Finding> {
        self.machine.iter().flat_map(|machine| machine.findings()).collect()
    }

    pub fn check_contract(&self) -> anyhow::Result<()> {
        check_contract(self.machine.as_deref())
    }
}

/// The software GPUs that the environment asks for.
pub fn software_list() -> Option<String> {
    std::env::var_os(EMULATE).filter(|list| !list.is_empty()).map(|list| list.to_string_lossy().into_owned())
}

pub fn software_machine() -> anyhow::Result<Option<Arc<Machine>>> {
    software_list().map(|list| Machine::new(&list).map(Arc::new).context(EMULATE)).transpose()
}

/// Fails if a software GPU saw something that a card would hang on or corrupt silently.
pub fn check_contract(machine: Option<&Machine>) -> anyhow::Result<()> {
    match machine.into_iter().flat_map(Machine::violations).next() {
        Some(violation) => bail!("{violation}"),
        None => Ok(()),
    }
}

/// A software GPU that runs code for one of `targets`. If there is none, loading will say why.
fn software_target(targets: &[Target]) -> &'static str {
    let suits = |name: &&str| {
        let runs_on =
            |chip: Processor| targets.iter().any(|built| Target::new(built.processor()).runs_on(chip.into()));
        Processor::from_name(name).is_some_and(runs_on)
    };
    [FAVOURITE].into_iter().chain(aqlrt_emulator::targets()).find(suits).unwrap_or(FAVOURITE)
}
