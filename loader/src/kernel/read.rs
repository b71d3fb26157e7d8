//! Joins each kernel's metadata with its descriptor.

use std::sync::{Arc, OnceLock};

use super::metadata::{self, KernelMetadata, Signature, text};
use super::{Kernel, Origin, Properties};
use crate::elf::{Descriptors, Elf};
use crate::error::malformed;
use crate::{Error, KernargLayout, KernelKind, Result};

/// The hardware's limit, and the compiler's default outside OpenCL C.
const MAX_WORKGROUP_SIZE: u32 = 1024;

/// The kernels of `elf`, whose image starts `start` bytes into the loaded image.
///
/// A descriptor that no note mentions is a kernel too, since assembly needs no metadata.
pub(crate) fn read_kernels(
    elf: &Elf<'_>,
    mut descriptors: Descriptors<'_>,
    start: u64,
) -> Result<Vec<Kernel>> {
    let mut kernels = Vec::with_capacity(descriptors.len());
    for note in elf.metadata_notes()? {
        let mut builder = Builder::new(elf, start);
        let printf = metadata::read(note, |metadata, signature| {
            let stem = match (metadata.symbol, metadata.name) {
                (Some(symbol), _) => symbol.strip_suffix(b".kd").unwrap_or(symbol),
                (None, Some(name)) => name,
                (None, None) => return Err(malformed("a kernel's metadata has neither .name nor .symbol")),
            };
            if !signature.repeated {
                builder.last_layout = None;
            }
            // The linker keeps one copy of a kernel that several objects define, but every object's note.
            if let Some(address) = descriptors.claim(stem)? {
                kernels.push(builder.build(stem, address, metadata, signature)?);
            }
            Ok(())
        })?;
        builder.origin.printf_formats.get_or_init(|| printf);
    }

    let mut builder = Builder::new(elf, start);
    for (stem, address) in descriptors.unclaimed() {
        kernels.push(builder.build(stem, address, &KernelMetadata::default(), &Signature::default())?);
    }
    Ok(kernels)
}

struct Builder<'a> {
    elf: &'a Elf<'a>,
    start: u64,
    origin: Arc<Origin>,
    /// The layout of the current signature, with the size and alignment that it was made for.
    last_layout: Option<((u32, u32), Arc<KernargLayout>)>,
}

impl<'a> Builder<'a> {
    fn new(elf: &'a Elf<'a>, start: u64) -> Self {
        let origin = Arc::new(Origin { target: elf.header.target, printf_formats: OnceLock::new() });
        Self { elf, start, origin, last_layout: None }
    }

    fn layout(&mut self, signature: &Signature<'_>, size: u32, alignment: u32) -> Result<Arc<KernargLayout>> {
        if let Some((shape, layout)) = &self.last_layout
            && *shape == (size, alignment)
        {
            return Ok(Arc::clone(layout));
        }
        let layout = Arc::new(KernargLayout::new(&signature.arguments, size, alignment)?);
        self.last_layout = Some(((size, alignment), Arc::clone(&layout)));
        Ok(layout)
    }

    fn build(
        &mut self,
        stem: &[u8],
        address: u64,
        metadata: &KernelMetadata<'_>,
        signature: &Signature<'_>,
    ) -> Result<Kernel> {
        let name = metadata.name.unwrap_or(stem);
        let blame = |error| match error {
            Error::Malformed(detail) => malformed(format_args!("kernel {:?}: {detail}", text(name))),
            other => other,
        };
        let descriptor = self.elf.descriptor(address).map_err(blame)?;
        let processor = self.origin.target.processor();
        let kernarg_size = metadata.kernarg_segment_size.max(descriptor.kernarg_size);
        let max_group_size = match metadata.max_flat_workgroup_size {
            0 => MAX_WORKGROUP_SIZE,
            size => size.min(MAX_WORKGROUP_SIZE),
        };
        Ok(Kernel(Arc::new(Properties {
            name: text(name).into(),
            symbol: (stem != name).then(|| format!("{}.kd", text(stem)).into()),
            kind: match metadata.kind {
                b"init" => KernelKind::Init,
                b"fini" => KernelKind::Fini,
                _ => KernelKind::Normal,
            },
            origin: Arc::clone(&self.origin),
            descriptor_offset: self.start + self.elf.segments.image_offset(address),
            descriptor,
            kernarg: self.layout(signature, kernarg_size, metadata.kernarg_segment_align).map_err(blame)?,
            // Where hand-written metadata and descriptor disagree, too much is the safe side.
            lds_size: metadata.group_segment_fixed_size.max(descriptor.group_segment_fixed_size),
            private_size: metadata.private_segment_fixed_size.max(descriptor.private_segment_fixed_size),
            dynamic_stack: metadata.uses_dynamic_stack || descriptor.uses_dynamic_stack(),
            uniform_groups: metadata.uniform_work_group_size,
            max_flat_workgroup_size: max_group_size.min(descriptor.largest_workgroup(processor)),
            required_workgroup_size: Some(metadata.reqd_workgroup_size).filter(|size| !size.contains(&0)),
            sgpr_count: metadata.sgpr_count.unwrap_or_else(|| descriptor.sgpr_count(processor)),
            vgpr_count: metadata.vgpr_count.unwrap_or_else(|| descriptor.vgpr_count(processor)),
            agpr_count: metadata.agpr_count,
            sgpr_spill_count: metadata.sgpr_spill_count,
            vgpr_spill_count: metadata.vgpr_spill_count,
        })))
    }
}
