//! Target ids: a processor with its xnack and sramecc settings.

mod processor;

use std::fmt;
use std::str::FromStr;

pub use processor::{Features, Processor};

use crate::error::malformed;
use crate::{Error, Result, names};

/// The state of xnack or sramecc in a [`Target`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Setting {
    /// The processor lacks the feature.
    Unsupported,
    /// Code works either way; for a device, the state is not known.
    Any,
    /// Off.
    Off,
    /// On.
    On,
}

impl Setting {
    /// Whether code with this setting runs on a device with that one.
    fn allows(self, device: Self) -> bool {
        match self {
            Self::Unsupported | Self::Any => true,
            Self::Off => matches!(device, Self::Off | Self::Unsupported),
            Self::On => device == Self::On,
        }
    }

    fn sign(self) -> Option<char> {
        match self {
            Self::Unsupported | Self::Any => None,
            Self::Off => Some('-'),
            Self::On => Some('+'),
        }
    }
}

/// What code was built for, or what a device is: `gfx1100`, `gfx90a:sramecc+:xnack-`.
///
/// ```
/// use aqlrt_loader::Target;
///
/// let device: Target = "gfx942:xnack-:sramecc+".parse()?;
/// assert_eq!(device.to_string(), "gfx942:sramecc+:xnack-");
/// assert!("gfx9-4-generic".parse::<Target>()?.runs_on(device));
/// assert!(!"gfx942:xnack+".parse::<Target>()?.runs_on(device));
/// # Ok::<(), aqlrt_loader::Error>(())
/// ```
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Target {
    processor: Processor,
    xnack: Setting,
    sramecc: Setting,
}

/// How well code suits a device. Greater is better.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Fit {
    kinship: Kinship,
    settings_matched: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Kinship {
    StandIn,
    Generic,
    Exact,
}

impl Target {
    /// A target for this processor that accepts any xnack and sramecc setting.
    pub fn new(processor: Processor) -> Self {
        let open = |feature| if processor.has(feature) { Setting::Any } else { Setting::Unsupported };
        Self { processor, xnack: open(Features::XNACK), sramecc: open(Features::SRAMECC) }
    }

    /// Turns xnack on or off. Changes nothing on a processor that lacks it.
    #[must_use]
    pub fn with_xnack(self, on: bool) -> Self {
        Self { xnack: switched(self.xnack, on), ..self }
    }

    /// Turns sramecc on or off. Changes nothing on a processor that lacks it.
    #[must_use]
    pub fn with_sramecc(self, on: bool) -> Self {
        Self { sramecc: switched(self.sramecc, on), ..self }
    }

    /// The processor.
    #[inline]
    pub fn processor(self) -> Processor {
        self.processor
    }

    /// The xnack setting.
    pub fn xnack(self) -> Setting {
        self.xnack
    }

    /// The sramecc setting.
    pub fn sramecc(self) -> Setting {
        self.sramecc
    }

    /// Whether code built for this target runs on `device`.
    pub fn runs_on(self, device: Self) -> bool {
        self.fit(device, None).is_some()
    }

    pub(crate) fn fit(self, device: Self, stand_in: Option<Processor>) -> Option<Fit> {
        let kinship = if self.processor == device.processor {
            Kinship::Exact
        } else if self.processor.is_generic() && self.processor.is_related_to(device.processor) {
            Kinship::Generic
        } else if Some(self.processor) == stand_in {
            Kinship::StandIn
        } else {
            return None;
        };
        let settings_matched = [self.xnack, self.sramecc].into_iter().filter_map(Setting::sign).count();
        (self.xnack.allows(device.xnack) && self.sramecc.allows(device.sramecc))
            .then_some(Fit { kinship, settings_matched })
    }

    /// Decodes the `e_flags` of a code object of version 4 or later.
    pub(crate) fn from_elf_flags(flags: u32) -> Result<Self> {
        let [machine, features, _, generic_version] = flags.to_le_bytes();
        let processor = Processor::from_machine(machine).ok_or(Error::UnknownMachine(machine))?;
        // Code runs on the members that its version of the generic target had. Version 1 had all of ours.
        if processor.is_generic() && generic_version == 0 {
            return Err(malformed(format_args!("the code is for {processor} but has no generic version")));
        }
        let setting =
            |bits: u8| [Setting::Unsupported, Setting::Any, Setting::Off, Setting::On][usize::from(bits & 3)];
        Ok(Self { processor, xnack: setting(features), sramecc: setting(features >> 2) })
    }
}

fn switched(setting: Setting, on: bool) -> Setting {
    match (setting, on) {
        (Setting::Unsupported, _) => Setting::Unsupported,
        (_, false) => Setting::Off,
        (_, true) => Setting::On,
    }
}

impl From<Processor> for Target {
    fn from(processor: Processor) -> Self {
        Self::new(processor)
    }
}

impl FromStr for Target {
    type Err = Error;

    /// Parses a target id, with or without the triple `amdgcn-amd-amdhsa--` before it.
    fn from_str(text: &str) -> Result<Self> {
        let bad = |reason: String| Error::BadTarget { text: text.to_owned(), reason };
        let mut parts = text.strip_prefix("amdgcn-amd-amdhsa--").unwrap_or(text).split(':');
        let name = parts.next().unwrap_or_default();
        let processor = Processor::from_name(name).ok_or_else(|| {
            let near = names::nearest(name, Processor::all().map(|known| (known.name(), known.name())));
            bad(format!("no processor has that name; the nearest are {}", near.join(", ")))
        })?;
        let mut target = Self::new(processor);
        for part in parts {
            let (feature, setting) = match part {
                "xnack+" | "xnack-" => ("xnack", &mut target.xnack),
                "sramecc+" | "sramecc-" => ("sramecc", &mut target.sramecc),
                _ => return Err(bad(format!("{part:?} is not one of xnack+, xnack-, sramecc+ or sramecc-"))),
            };
            *setting = match setting {
                Setting::Any => switched(*setting, part.ends_with('+')),
                Setting::Unsupported => {
                    return Err(bad(format!("{processor} has no {feature}; leave it out")));
                }
                Setting::Off | Setting::On => return Err(bad(format!("{feature} is given twice"))),
            };
        }
        Ok(target)
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.processor)?;
        for (feature, setting) in [("sramecc", self.sramecc), ("xnack", self.xnack)] {
            if let Some(sign) = setting.sign() {
                write!(f, ":{feature}{sign}")?;
            }
        }
        Ok(())
    }
}

impl fmt::Debug for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
