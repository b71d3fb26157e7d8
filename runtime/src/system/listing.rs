//! Which GPUs this process can use, and why not the others. No ioctl is made here.

use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::{Arc, OnceLock};

use aqlrt_loader::Processor;
use kfd_sys::topology::{Gpu, Node, Topology};
use kfd_sys::{CallError, DeviceFile, Errno, GfxVersion, OpenFile, Os};
use nix::unistd::{Gid, Group};

use super::{Settings, visible};
use crate::base::{Error, Result};

/// One GPU of a [`System`](crate::System).
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct GpuStatus {
    /// Its node in the topology.
    pub node: u32,
    /// Its properties, unless the node cannot be read.
    pub gpu: Option<Gpu>,
    /// The index that opens it, or why none does.
    pub index: Result<usize>,
}

/// The processor of a chip on which aqlrt can dispatch.
pub fn check_supported(gfx: GfxVersion) -> Result<Processor> {
    Processor::from_version(gfx.major, gfx.minor, gfx.stepping)
        .filter(|_| (90000..120100).contains(&gfx.packed()))
        .ok_or(Error::UnsupportedGpu(gfx))
}

pub(crate) struct Listing {
    pub os: Arc<dyn Os>,
    pub settings: Settings,
    pub topology: Topology,
    candidates: Vec<Candidate>,
}

/// A GPU node that this process can read.
pub(crate) struct Candidate {
    pub node: Node,
    pub gpu: Result<Gpu>,
    /// Whether the render file opens. Trying wakes a sleeping GPU, so it is put off.
    access: OnceLock<Result<()>>,
}

impl Candidate {
    pub fn is_called(&self, name: &str) -> bool {
        let name = name.trim().to_ascii_lowercase();
        self.gpu.as_ref().is_ok_and(|gpu| {
            let address = gpu.pci_address();
            gpu.uuid().is_some_and(|uuid| uuid.eq_ignore_ascii_case(&name))
                || address == name
                || address.strip_prefix("0000:") == Some(&name)
        })
    }

    fn supported(&self) -> Result<Processor> {
        check_supported(self.gpu.clone()?.gfx)
    }
}

impl Listing {
    pub fn read(os: Arc<dyn Os>, settings: Settings) -> Result<Self> {
        let topology = Topology::read(&*os).map_err(|error| match error.source.kind() {
            io::ErrorKind::NotFound if error.path == "nodes" => Error::NoDriver,
            _ => error.into(),
        })?;
        let candidate = |node: &Node| Candidate {
            gpu: Gpu::from_properties(&node.properties).map_err(|problem| {
                Error::Topology(format!("GPU node {} is unusable: {problem}", node.index))
            }),
            node: node.clone(),
            access: OnceLock::new(),
        };
        let candidates = topology.gpus().map(candidate).collect();
        Ok(Self { os, settings, topology, candidates })
    }

    pub fn candidates(&self) -> &[Candidate] {
        &self.candidates
    }

    fn access(&self, candidate: &Candidate) -> Result<()> {
        let probe = || self.open(DeviceFile::Render(candidate.gpu.clone()?.render_minor)).map(drop);
        candidate.access.get_or_init(probe).clone()
    }

    /// The GPUs that ROCr would number, in its order. One that only lacks permission keeps its
    /// number, so that opening it gives the cure.
    fn visible(&self) -> Box<dyn Iterator<Item = &Candidate> + '_> {
        let present = self
            .candidates
            .iter()
            .filter(|candidate| !matches!(self.access(candidate), Err(Error::NotPassedThrough { .. })));
        let Some(list) = &self.settings.visible_devices else { return Box::new(present) };
        let present: Vec<_> = present.collect();
        let uuids: Vec<_> = present.iter().map(|each| each.gpu.as_ref().ok().and_then(Gpu::uuid)).collect();
        Box::new(visible::choose(list, &uuids).into_iter().map(move |position| present[position]))
    }

    /// The GPUs that have an index, in its order.
    pub fn usable(&self) -> impl Iterator<Item = &Candidate> {
        self.visible().filter(|candidate| candidate.supported().is_ok())
    }

    pub fn survey(&self) -> Vec<GpuStatus> {
        let driver = self.open(DeviceFile::Kfd).map(drop);
        let usable: Vec<u32> = self.usable().map(|candidate| candidate.node.index).collect();
        let index = |candidate: &Candidate| {
            candidate.supported()?;
            driver.clone()?;
            self.access(candidate)?;
            usable.iter().position(|&node| node == candidate.node.index).ok_or_else(|| Error::Environment {
                variable: "ROCR_VISIBLE_DEVICES",
                problem: "the variable hides this GPU; unset it, or add the GPU to it".into(),
            })
        };
        let readable = self.candidates.iter().map(|candidate| GpuStatus {
            node: candidate.node.index,
            gpu: candidate.gpu.clone().ok(),
            index: index(candidate),
        });
        let denied = self.topology.denied.iter().map(|&node| GpuStatus {
            node,
            gpu: None,
            index: Err(Error::NotPassedThrough { path: "/dev/dri".into() }),
        });
        let mut all: Vec<_> = readable.chain(denied).collect();
        all.sort_by_key(|status| status.node);
        all
    }

    /// Why no usable GPU is the wanted one.
    pub fn explain_absence(&self, wanted: &str) -> Error {
        let available = match self.usable().count() {
            0 => {
                return self
                    .survey()
                    .into_iter()
                    .find_map(|status| status.index.err())
                    .unwrap_or(Error::NoGpu);
            }
            1 => "the only usable one has index 0".into(),
            count => format!("the usable ones have indices 0 to {}", count - 1),
        };
        Error::NoSuchGpu { wanted: wanted.into(), available }
    }

    pub fn open(&self, file: DeviceFile) -> Result<OpenFile> {
        OpenFile::open(&self.os, file).map_err(|errno| open_error(file, errno))
    }
}

pub(super) fn open_error(file: DeviceFile, errno: Errno) -> Error {
    let path = file.path();
    match errno {
        Errno::EACCES => Error::NoPermission { group: owning_group(&path), path },
        Errno::ENOENT | Errno::EPERM => Error::NotPassedThrough { path },
        _ => CallError { call: "open", errno }.into(),
    }
}

/// The group to join for a device file. Distributions call it `render`.
fn owning_group(path: &Path) -> String {
    let Ok(metadata) = path.metadata() else { return "render".into() };
    let group = Group::from_gid(Gid::from_raw(metadata.gid())).ok().flatten();
    group.map_or_else(|| metadata.gid().to_string(), |group| group.name)
}
