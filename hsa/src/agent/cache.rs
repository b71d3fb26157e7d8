//! An agent's data caches.

use std::ffi::CString;
use std::fs;
use std::path::Path;

use super::Agent;
use crate::ffi::{Address, Handle, Value, Visitor, iterate};
use crate::runtime::Runtime;
use crate::status::{Result, Status};

/// Bits of a cache's `type` in the topology.
const INSTRUCTIONS: u32 = 2;
const OF_COMPUTE_UNITS: u32 = 8;
/// A cache's handle is its agent's, with its number from this bit on.
const NUMBER_SHIFT: u32 = 48;

pub struct Cache {
    name: CString,
    level: u8,
    kibibytes: u32,
    line_bytes: u32,
}

/// The level, size and line size of each cache of a NUMA node's processors. ROCr leaves out unified caches, and
/// takes bytes for KiB.
fn cpu_caches(node: u32) -> Vec<[u32; 3]> {
    let numbered = |folder: &Path, prefix: &str| {
        let entries = fs::read_dir(folder).into_iter().flatten().flatten();
        let number =
            |entry: &fs::DirEntry| entry.file_name().to_str()?.strip_prefix(prefix)?.parse::<u32>().ok();
        let mut found: Vec<_> = entries.filter_map(|entry| Some((number(&entry)?, entry.path()))).collect();
        found.sort();
        found
    };
    let mut cpus = numbered(format!("/sys/devices/system/node/node{node}").as_ref(), "cpu");
    if cpus.is_empty() && node == 0 {
        cpus = numbered("/sys/devices/system/cpu".as_ref(), "cpu");
    }
    let describe = |cpu: u32, cache: &Path| {
        let text = |name| fs::read_to_string(cache.join(name)).ok();
        let number =
            |name| text(name)?.split(|letter: char| !letter.is_ascii_digit()).next()?.parse::<u32>().ok();
        // A shared cache counts once, for its first processor.
        (number("shared_cpu_list")? == cpu && text("type")?.trim() == "Data").then_some(())?;
        Some([number("level")?, number("size")?.checked_mul(1024)?, 0])
    };
    let of_cpu = |(cpu, folder): (u32, std::path::PathBuf)| {
        numbered(&folder.join("cache"), "index")
            .into_iter()
            .filter_map(move |(_, cache)| describe(cpu, &cache))
    };
    cpus.into_iter().flat_map(of_cpu).collect()
}

impl Agent {
    fn caches(&self) -> &[Cache] {
        self.caches.get_or_init(|| {
            let found = if self.gpu.is_some() { self.gpu_caches() } else { cpu_caches(self.node.index) };
            let cache = |[level, kibibytes, line_bytes]: [u32; 3]| {
                let name =
                    CString::new(format!("{} L{level}", self.name().unwrap_or_default())).unwrap_or_default();
                Cache { name, level: level as u8, kibibytes, line_bytes }
            };
            found.into_iter().map(cache).collect()
        })
    }

    fn gpu_caches(&self) -> Vec<[u32; 3]> {
        let caches = self.entries("caches").into_iter();
        caches
            .filter(|cache| {
                cache.get_u32("type").unwrap_or(0) & (INSTRUCTIONS | OF_COMPUTE_UNITS) == OF_COMPUTE_UNITS
            })
            .map(|cache| ["level", "size", "cache_line_size"].map(|name| cache.get_u32(name).unwrap_or(0)))
            .collect()
    }

    /// The bytes of one cache of each level.
    pub(super) fn cache_sizes(&self) -> [u32; 4] {
        let at = |level| self.caches().iter().find(|cache| cache.level == level);
        [1, 2, 3, 4].map(|level| at(level).map_or(0, |cache| cache.kibibytes.saturating_mul(1024)))
    }

    pub(super) fn cache_line_size(&self) -> u32 {
        self.caches()
            .iter()
            .find(|cache| cache.level == 2 && cache.line_bytes != 0)
            .map_or(64, |cache| cache.line_bytes)
    }
}

api!(
    fn hsa_agent_iterate_caches(runtime: &Runtime, agent: Handle, visitor: Visitor, data: Address) -> Result {
        let numbers = 1..=runtime.agent(agent)?.caches().len() as u64;
        iterate(numbers.map(|number| agent | number << NUMBER_SHIFT), visitor, data)
    }

    fn hsa_cache_get_info(runtime: &Runtime, cache: Handle, attribute: u32, value: Value) -> Result {
        let (agent, number) = (runtime.agent(cache % (1 << NUMBER_SHIFT)), (cache >> NUMBER_SHIFT) as usize);
        let cache = agent
            .ok()
            .and_then(|agent| agent.caches().get(number.checked_sub(1)?))
            .ok_or(Status::INVALID_CACHE)?;
        answer!(attribute, value, {
            HSA_CACHE_INFO_NAME_LENGTH = 0 => cache.name.count_bytes() as u32,
            HSA_CACHE_INFO_NAME = 1 => cache.name.as_ptr(),
            HSA_CACHE_INFO_LEVEL = 2 => cache.level,
            HSA_CACHE_INFO_SIZE = 3 => cache.kibibytes,
        })
    }
);
