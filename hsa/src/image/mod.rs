//! Images and samplers. An opaque layout is linear here, with rows as far apart as the GPU needs them.

mod format;
pub mod sampler;
pub mod transfer;

use aqlrt::bytemuck;
use aqlrt::hsa::{Grain, RawMemory};
use aqlrt::kfd_sys::GfxVersion;
use aqlrt::kfd_sys::image::{ALIGNMENT, Geometry, Image, has_images};

use self::format::hsa_ext_image_format_t;
use crate::agent::Agent;
use crate::ffi::{Address, Handle, In, Out, Value, given, require};
use crate::runtime::Runtime;
use crate::status::{Result, Status};
use crate::table::Table;

const HSA_EXT_IMAGE_GEOMETRY_1D: u32 = 0;
const HSA_EXT_IMAGE_GEOMETRY_2D: u32 = 1;
const HSA_EXT_IMAGE_GEOMETRY_3D: u32 = 2;
const HSA_EXT_IMAGE_GEOMETRY_1DA: u32 = 3;
const HSA_EXT_IMAGE_GEOMETRY_2DA: u32 = 4;
const HSA_EXT_IMAGE_GEOMETRY_1DB: u32 = 5;
const HSA_EXT_IMAGE_GEOMETRY_2DDEPTH: u32 = 6;
const HSA_EXT_IMAGE_GEOMETRY_2DADEPTH: u32 = 7;
const HSA_EXT_IMAGE_DATA_LAYOUT_LINEAR: u32 = 1;
const HSA_ACCESS_PERMISSION_RO: u32 = 1;
const HSA_ACCESS_PERMISSION_RW: u32 = 3;
const MAX_SIDE: u32 = 16384;
const MAX_SLICES: u32 = 8192;

c_struct! {
    hsa_ext_image_descriptor_t: 48 {
        0 geometry: u32,
        8 width: u64,
        16 height: u64,
        24 depth: u64,
        32 array_size: u64,
        40 format: hsa_ext_image_format_t,
    }

    hsa_ext_image_data_info_t: 16 {
        0 size: u64,
        8 alignment: u64,
    }
}

/// `hsa_ext_image_descriptor_v2_t`.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct WithLevels {
    descriptor: hsa_ext_image_descriptor_t,
    levels: u64,
}

impl WithLevels {
    fn only_level(self) -> Result<hsa_ext_image_descriptor_t> {
        let refusal = || Status::IMAGE_SIZE_UNSUPPORTED.because("an image cannot have mipmaps");
        (self.levels <= 1).then_some(self.descriptor).ok_or_else(refusal)
    }
}

/// The handle of an image or a sampler is the address of its descriptor, which kernels and the host read.
pub struct Images {
    images: Table<PlacedImage>,
    samplers: Table<RawMemory>,
}

struct PlacedImage {
    layout: Image,
    format: hsa_ext_image_format_t,
    agent: Handle,
    address: Address,
    _descriptor: RawMemory,
}

impl Images {
    pub fn new() -> Self {
        Self { images: Table::new(Status::INVALID_ARGUMENT), samplers: Table::new(Status::INVALID_ARGUMENT) }
    }
}

fn publish(runtime: &Runtime, words: &[u32]) -> Result<RawMemory> {
    let bytes: &[u8] = bytemuck::cast_slice(words);
    let mut memory =
        runtime.host_heap(&runtime.agents[0], Grain::Uncached, true)?.allocate(bytes.len() as u64)?;
    memory.bytes_mut()?[..bytes.len()].copy_from_slice(bytes);
    Ok(memory)
}

impl Agent {
    /// Its chip, if that has images.
    pub fn imaging_chip(&self) -> Option<GfxVersion> {
        self.gpu.as_ref().map(|gpu| gpu.properties.gfx).filter(|&gfx| has_images(gfx))
    }

    /// Answers a query about the sizes of images, or else gives what `other` says.
    pub fn describe_images(&self, attribute: u32, value: Value, other: impl FnOnce() -> Result) -> Result {
        let limit = |most: u32| if self.imaging_chip().is_some() { most } else { 0 };
        answer!(attribute, value, {
            HSA_EXT_AGENT_INFO_IMAGE_1D_MAX_ELEMENTS = 0x3000
            | HSA_EXT_AGENT_INFO_IMAGE_1DA_MAX_ELEMENTS = 0x3001 => limit(MAX_SIDE),
            HSA_EXT_AGENT_INFO_IMAGE_1DB_MAX_ELEMENTS = 0x3002 => limit(u32::MAX),
            HSA_EXT_AGENT_INFO_IMAGE_2D_MAX_ELEMENTS = 0x3003
            | HSA_EXT_AGENT_INFO_IMAGE_2DA_MAX_ELEMENTS = 0x3004
            | HSA_EXT_AGENT_INFO_IMAGE_2DDEPTH_MAX_ELEMENTS = 0x3005
            | HSA_EXT_AGENT_INFO_IMAGE_2DADEPTH_MAX_ELEMENTS = 0x3006 => [limit(MAX_SIDE); 2],
            HSA_EXT_AGENT_INFO_IMAGE_3D_MAX_ELEMENTS = 0x3007 => [MAX_SIDE, MAX_SIDE, MAX_SLICES].map(limit),
            HSA_EXT_AGENT_INFO_IMAGE_ARRAY_MAX_LAYERS = 0x3008 => limit(MAX_SLICES),
            HSA_EXT_AGENT_INFO_MAX_IMAGE_RD_HANDLES = 0x3009 => limit(128),
            HSA_EXT_AGENT_INFO_MAX_IMAGE_RORW_HANDLES = 0x300A => limit(64),
            HSA_EXT_AGENT_INFO_MAX_SAMPLER_HANDLERS = 0x300B => limit(16),
        } else other())
    }
}

/// The bytes between the rows and between the slices of a layout that the program has chosen. 0 means no gap.
type Pitches = (u64, u64);

fn linear(layout: u32, pitches: Pitches) -> Result<Option<Pitches>> {
    require(layout == HSA_EXT_IMAGE_DATA_LAYOUT_LINEAR).map(|()| Some(pitches))
}

impl hsa_ext_image_descriptor_t {
    fn lay_out(self, agent: &Agent, pitches: Option<Pitches>) -> Result<(GfxVersion, Image)> {
        // Then come the most for the width, the height, the depth and the layers.
        let (geometry, limits) = match self.geometry {
            HSA_EXT_IMAGE_GEOMETRY_1D => (Geometry::Line, [MAX_SIDE, 1, 1, 1]),
            HSA_EXT_IMAGE_GEOMETRY_1DA => (Geometry::Lines, [MAX_SIDE, 1, 1, MAX_SLICES]),
            HSA_EXT_IMAGE_GEOMETRY_1DB => (Geometry::Buffer, [u32::MAX, 1, 1, 1]),
            HSA_EXT_IMAGE_GEOMETRY_2D | HSA_EXT_IMAGE_GEOMETRY_2DDEPTH => {
                (Geometry::Plane, [MAX_SIDE, MAX_SIDE, 1, 1])
            }
            HSA_EXT_IMAGE_GEOMETRY_2DA | HSA_EXT_IMAGE_GEOMETRY_2DADEPTH => {
                (Geometry::Planes, [MAX_SIDE, MAX_SIDE, 1, MAX_SLICES])
            }
            HSA_EXT_IMAGE_GEOMETRY_3D => (Geometry::Volume, [MAX_SIDE, MAX_SIDE, MAX_SLICES, 1]),
            _ => return Err(Status::INVALID_ARGUMENT),
        };
        let supported = agent.imaging_chip().zip(self.format.in_hardware(self.geometry));
        let (gfx, format) = supported.ok_or(Status::IMAGE_FORMAT_UNSUPPORTED)?;
        let sizes = [self.width, self.height, self.depth, self.array_size];
        if self.width == 0 || sizes.into_iter().zip(limits).any(|(size, most)| size > most.into()) {
            return Err(Status::IMAGE_SIZE_UNSUPPORTED);
        }
        let height = if limits[1] > 1 { self.height.max(1) } else { self.height };
        let sizes = [self.width, height, self.depth.max(self.array_size)].map(|size| size as u32);
        let image = Image::new(gfx, geometry, format, sizes);
        let Some((row, slice)) = pitches.filter(|_| geometry != Geometry::Buffer) else {
            return Ok((gfx, image));
        };
        let row = if row == 0 { self.width * format.bytes() } else { row };
        let has_slices = |image: &Image| {
            !image.is_layered() || image.slice_bytes() == if slice == 0 { row * height.max(1) } else { slice }
        };
        let image = image.with_rows(gfx, row).filter(has_slices).ok_or_else(|| {
            let (row, slice) = (image.row_bytes, image.slice_bytes());
            Status::IMAGE_PITCH_UNSUPPORTED
                .because(format_args!("{gfx} needs other pitches, such as {row} and {slice}"))
        })?;
        Ok((gfx, image))
    }

    fn measure(
        self,
        agent: &Agent,
        permission: u32,
        pitches: Option<Pitches>,
    ) -> Result<hsa_ext_image_data_info_t> {
        require((HSA_ACCESS_PERMISSION_RO..=HSA_ACCESS_PERMISSION_RW).contains(&permission))?;
        Ok(hsa_ext_image_data_info_t { size: self.lay_out(agent, pitches)?.1.bytes(), alignment: ALIGNMENT })
    }

    fn create(
        self,
        runtime: &Runtime,
        agent: Handle,
        address: Address,
        pitches: Option<Pitches>,
    ) -> Result<Handle> {
        let (gfx, layout) = self.lay_out(runtime.agent(agent)?, pitches)?;
        require(address != 0 && address.is_multiple_of(ALIGNMENT))?;
        // AMD's device library reads the format and the width from behind the descriptor.
        let more = [self.format.channel_type, self.format.channel_order, self.width as u32, 0];
        let descriptor = publish(runtime, &[&given(layout.descriptor(gfx, address))?[..], &more].concat())?;
        let handle = descriptor.address();
        let image = PlacedImage { layout, format: self.format, agent, address, _descriptor: descriptor };
        runtime.images.images.insert(handle, image.into());
        Ok(handle)
    }
}

api!(
    fn hsa_amd_image_get_info_max_dim(
        runtime: &Runtime,
        agent: Handle,
        attribute: u32,
        value: Value,
    ) -> Result {
        runtime.agent(agent)?.describe_images(attribute, value, || Err(Status::INVALID_ARGUMENT))
    }

    fn hsa_ext_image_get_capability(
        runtime: &Runtime,
        agent: Handle,
        geometry: u32,
        format: In<hsa_ext_image_format_t>,
        mask: Out<u32>,
    ) -> Result {
        let (agent, format) = (runtime.agent(agent)?, format.get()?);
        require(geometry <= HSA_EXT_IMAGE_GEOMETRY_2DADEPTH)?;
        mask.set(agent.imaging_chip().map_or(0, |_| format.capabilities(geometry)))
    }

    fn hsa_ext_image_get_capability_with_layout(
        _: &Runtime,
        agent: Handle,
        geometry: u32,
        format: In<hsa_ext_image_format_t>,
        layout: u32,
        mask: Out<u32>,
    ) -> Result {
        linear(layout, (0, 0))?;
        hsa_ext_image_get_capability(agent, geometry, format, mask).into_result()
    }

    fn hsa_ext_image_data_get_info(
        runtime: &Runtime,
        agent: Handle,
        descriptor: In<hsa_ext_image_descriptor_t>,
        permission: u32,
        info: Out<hsa_ext_image_data_info_t>,
    ) -> Result {
        info.set(descriptor.get()?.measure(runtime.agent(agent)?, permission, None)?)
    }

    fn hsa_ext_image_data_get_info_v2(
        runtime: &Runtime,
        agent: Handle,
        descriptor: In<WithLevels>,
        permission: u32,
        info: Out<hsa_ext_image_data_info_t>,
    ) -> Result {
        info.set(descriptor.get()?.only_level()?.measure(runtime.agent(agent)?, permission, None)?)
    }

    fn hsa_ext_image_data_get_info_with_layout(
        runtime: &Runtime,
        agent: Handle,
        descriptor: In<hsa_ext_image_descriptor_t>,
        permission: u32,
        layout: u32,
        row_pitch: u64,
        slice_pitch: u64,
        info: Out<hsa_ext_image_data_info_t>,
    ) -> Result {
        let pitches = linear(layout, (row_pitch, slice_pitch))?;
        info.set(descriptor.get()?.measure(runtime.agent(agent)?, permission, pitches)?)
    }

    fn hsa_ext_image_create(
        runtime: &Runtime,
        agent: Handle,
        descriptor: In<hsa_ext_image_descriptor_t>,
        data: Address,
        _permission: u32,
        image: Out<Handle>,
    ) -> Result {
        image.check()?;
        image.set(descriptor.get()?.create(runtime, agent, data, None)?)
    }

    fn hsa_ext_image_create_v2(
        runtime: &Runtime,
        agent: Handle,
        descriptor: In<WithLevels>,
        data: Address,
        _permission: u32,
        image: Out<Handle>,
    ) -> Result {
        image.check()?;
        image.set(descriptor.get()?.only_level()?.create(runtime, agent, data, None)?)
    }

    fn hsa_ext_image_create_with_layout(
        runtime: &Runtime,
        agent: Handle,
        descriptor: In<hsa_ext_image_descriptor_t>,
        data: Address,
        _permission: u32,
        layout: u32,
        row_pitch: u64,
        slice_pitch: u64,
        image: Out<Handle>,
    ) -> Result {
        let pitches = image.check().and(linear(layout, (row_pitch, slice_pitch)))?;
        image.set(descriptor.get()?.create(runtime, agent, data, pitches)?)
    }

    fn hsa_ext_image_destroy(runtime: &Runtime, agent: Handle, image: Handle) -> Result {
        runtime.agent(agent).and_then(|_| runtime.images.images.remove(image)).map(drop)
    }

    fn hsa_ext_image_destroy_v2(_: &Runtime, agent: Handle, image: Handle) -> Result {
        hsa_ext_image_destroy(agent, image).into_result()
    }
);

/// `hsa_ext_images_1_pfn_t`, whose start is the table of version 1.00.
pub fn image_extension() -> [*const (); 14] {
    let table = &crate::exports::IMAGES;
    [
        &table.hsa_ext_image_get_capability,
        &table.hsa_ext_image_data_get_info,
        &table.hsa_ext_image_create,
        &table.hsa_ext_image_destroy,
        &table.hsa_ext_image_copy,
        &table.hsa_ext_image_import,
        &table.hsa_ext_image_export,
        &table.hsa_ext_image_clear,
        &table.hsa_ext_sampler_create,
        &table.hsa_ext_sampler_destroy,
        &table.hsa_ext_image_get_capability_with_layout,
        &table.hsa_ext_image_data_get_info_with_layout,
        &table.hsa_ext_image_create_with_layout,
        &table.hsa_ext_sampler_create_v2,
    ]
    .map(crate::exports::Entry::get)
}
