//! Turns mistakes into findings, and folds their repeats.

use aqlrt_loader::Position;
use aqlrt_shader::{Launch, Site};
use foldhash::HashMap;

use crate::work::Work;
use crate::{Allocation, Checker, Finding, FindingKind, Frame, MemoryKind, Place, Process, lock};

/// Who did what. A copy engine has no site.
#[derive(Clone, Copy)]
pub(crate) struct Party<'a> {
    pub work: &'a Work,
    pub site: Option<Site>,
    pub action: &'static str,
}

pub(crate) struct Mistake<'a> {
    pub kind: FindingKind,
    pub memory: Option<MemoryKind>,
    pub culprit: Party<'a>,
    pub other: Option<Party<'a>>,
}

/// A party's kernel, instruction and version of the code.
type Instruction = Option<[u64; 3]>;

#[derive(Default)]
pub(crate) struct Report {
    findings: Vec<Finding>,
    /// The finding that each mistake counts towards, unless it is exempt.
    known: HashMap<(FindingKind, Option<MemoryKind>, Instruction, Instruction), Option<usize>>,
}

/// Clang moves an OpenCL kernel's body to a function whose name has this prefix, and calls that from the kernel.
const BODY_PREFIX: &str = "__clang_ocl_kern_imp_";

/// Gives the body of an OpenCL kernel the kernel's name, and drops the frame of the kernel's call to it.
fn without_wrapper(mut position: Position) -> Position {
    let kernel_of = |name: &Option<String>| Some(name.as_ref()?.strip_prefix(BODY_PREFIX)?.to_owned());
    position.frames.dedup_by(|caller, callee| {
        kernel_of(&callee.function).is_some_and(|kernel| caller.function == Some(kernel))
    });
    for name in position.frames.iter_mut().map(|frame| &mut frame.function).chain([&mut position.symbol]) {
        *name = kernel_of(name).or(name.take());
    }
    position
}

pub(crate) fn place(process: &dyn Process, launch: &Launch, site: Site, action: &str) -> Place {
    let (position, entry) = (process.locate(site.pc).map(without_wrapper), launch.dispatch().program.entry);
    let kernel = process.locate(entry).and_then(|position| position.symbol);
    let own = position.as_ref().and_then(|position| position.own_frame());
    let frame = |frame: &aqlrt_loader::Frame| Frame {
        file: frame.file.clone(),
        line: frame.line,
        function: frame.function.clone(),
    };
    Place {
        kernel: Some(kernel.unwrap_or_else(|| format!("the kernel at {entry:#x}"))),
        action: action.into(),
        file: own.map(|frame| frame.file.clone()),
        line: own.map(|frame| frame.line),
        frames: position.iter().flat_map(|position| &position.frames).map(frame).collect(),
        offset: position.as_ref().map_or(site.pc, |position| position.offset),
        symbol: position.and_then(|position| position.symbol),
        instruction: site.mnemonic.into(),
        workgroup: site.group,
        work_item: launch.work_item(site.group, site.wave, site.lane),
    }
}

/// Whether a pattern names a kernel. A C++ name's parameters, template arguments and return type may be left out.
fn names(pattern: &str, kernel: &str) -> bool {
    let kernel = kernel.strip_prefix("void ").unwrap_or(kernel);
    match pattern.strip_suffix('*') {
        Some(start) => kernel.starts_with(start),
        None => {
            kernel.strip_prefix(pattern).is_some_and(|rest| rest.is_empty() || rest.starts_with(['(', '<']))
        }
    }
}

/// Whether an access is by the `malloc` or `free` of AMD's device library (`ockl/src/dm.cl`). That reads a new slab's
/// header with no acquire, which works because no cache of the reader can have the slab before its address is published.
fn is_in_device_heap(site: &Place) -> bool {
    site.symbol.as_deref().is_some_and(|symbol| symbol.starts_with("__ockl_dm_"))
}

impl Party<'_> {
    fn instruction(self) -> Instruction {
        let (kernel, site) = self.work.kernel.as_ref().zip(self.site)?;
        Some([kernel.launch.dispatch().program.entry, site.pc, kernel.code_version])
    }

    fn place(self, process: &dyn Process) -> Place {
        match self.work.kernel.as_ref().zip(self.site) {
            Some((kernel, site)) => place(process, &kernel.launch, site, self.action),
            None => Place { action: self.action.into(), ..Place::default() },
        }
    }
}

impl Report {
    pub fn findings(&self) -> Vec<Finding> {
        self.findings.clone()
    }

    pub fn conclude(&self, numbers: &[usize], process: &dyn Process) -> Vec<Finding> {
        numbers.iter().for_each(|&number| process.found(number, &self.findings[number]));
        numbers.iter().map(|&number| self.findings[number].clone()).collect()
    }
}

impl Checker {
    /// Counts a mistake, and says whether it is reported. It is put into words only the first time.
    #[cold]
    pub(crate) fn note(
        &self,
        mistake: Mistake<'_>,
        describe: impl FnOnce() -> (String, Option<Allocation>),
    ) -> bool {
        let Mistake { kind, memory, culprit, other } = mistake;
        let Report { findings, known } = &mut *lock(&self.report);
        let key = (kind, memory, culprit.instruction(), other.and_then(Party::instruction));
        let number = *known.entry(key).or_insert_with(|| {
            let sites: Vec<_> =
                [culprit].into_iter().chain(other).map(|party| party.place(&*self.process)).collect();
            let mut kernels = sites.iter().filter_map(|site| site.kernel.as_deref());
            if kernels.any(|kernel| self.exempt.iter().any(|pattern| names(pattern, kernel))) {
                return None;
            }
            if kind == FindingKind::Race && sites.iter().all(is_in_device_heap) {
                return None;
            }
            let (message, allocation) = describe();
            let finding = Finding { kind, message, count: 1, memory, sites, allocation };
            findings
                .iter()
                .position(|earlier| earlier.kind == kind && earlier.is_repeated_by(&finding))
                .or_else(|| {
                    // The kernel may never end, so its first mistake is told at once.
                    self.process.found(findings.len(), &finding);
                    findings.push(Finding { count: 0, ..finding });
                    Some(findings.len() - 1)
                })
        });
        let Some(number) = number else { return false };
        findings[number].count += 1;
        let mut own = lock(&culprit.work.findings);
        if !own.contains(&number) {
            own.push(number);
        }
        true
    }
}

#[test]
fn a_pattern_names_whole_kernels() {
    let kernel = "void ns::scale<float>(float*)";
    assert!(["ns::scale", "ns::scale<float>", "ns::*", "*"].iter().all(|pattern| names(pattern, kernel)));
    assert!(!["scale", "ns::scal", "", "other*"].iter().any(|pattern| names(pattern, kernel)));
}

#[test]
fn an_opencl_kernel_is_shown_once_and_by_its_own_name() {
    let position = |symbol: &str, frames: &[(&str, u32)]| {
        let frame = |&(function, line): &(&str, u32)| aqlrt_loader::Frame {
            file: "blur.cl".into(),
            line,
            function: Some(function.into()),
        };
        Position { symbol: Some(symbol.into()), offset: 8, frames: frames.iter().map(frame).collect() }
    };
    let body = "__clang_ocl_kern_imp_blur";
    let inlined = position("blur", &[("pixel", 3), (body, 9), ("blur", 7)]);
    assert_eq!(without_wrapper(inlined), position("blur", &[("pixel", 3), ("blur", 9)]));
    assert_eq!(without_wrapper(position(body, &[(body, 9)])), position("blur", &[("blur", 9)]));
    let called = position("all", &[(body, 9), ("__clang_ocl_kern_imp_all", 20), ("all", 19)]);
    assert_eq!(without_wrapper(called), position("all", &[("blur", 9), ("all", 20)]));
}
