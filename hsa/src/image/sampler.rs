//! Samplers.

use aqlrt::kfd_sys::image::{Edge, sampler};

use super::publish;
use crate::ffi::{Handle, In, Out};
use crate::runtime::Runtime;
use crate::status::{Result, Status};

const HSA_EXT_SAMPLER_ADDRESSING_MODE_UNDEFINED: u32 = 0;
const HSA_EXT_SAMPLER_ADDRESSING_MODE_CLAMP_TO_EDGE: u32 = 1;
const HSA_EXT_SAMPLER_ADDRESSING_MODE_CLAMP_TO_BORDER: u32 = 2;
const HSA_EXT_SAMPLER_ADDRESSING_MODE_REPEAT: u32 = 3;
const HSA_EXT_SAMPLER_ADDRESSING_MODE_MIRRORED_REPEAT: u32 = 4;
const HSA_EXT_SAMPLER_COORDINATE_MODE_NORMALIZED: u32 = 1;
const HSA_EXT_SAMPLER_FILTER_MODE_LINEAR: u32 = 1;

/// Takes the fields of `hsa_ext_sampler_descriptor_v2_t`.
fn create(runtime: &Runtime, agent: Handle, [coordinates, filter, x, y, z]: [u32; 5]) -> Result<Handle> {
    let gfx = runtime.agent(agent)?.imaging_chip().ok_or(Status::INVALID_AGENT)?;
    let edge = |mode| match mode {
        HSA_EXT_SAMPLER_ADDRESSING_MODE_UNDEFINED | HSA_EXT_SAMPLER_ADDRESSING_MODE_REPEAT => Ok(Edge::Wrap),
        HSA_EXT_SAMPLER_ADDRESSING_MODE_CLAMP_TO_EDGE => Ok(Edge::Clamp),
        HSA_EXT_SAMPLER_ADDRESSING_MODE_CLAMP_TO_BORDER => Ok(Edge::Border),
        HSA_EXT_SAMPLER_ADDRESSING_MODE_MIRRORED_REPEAT => Ok(Edge::Mirror),
        _ => Err(Status::SAMPLER_UNSUPPORTED),
    };
    if coordinates > HSA_EXT_SAMPLER_COORDINATE_MODE_NORMALIZED || filter > HSA_EXT_SAMPLER_FILTER_MODE_LINEAR
    {
        return Err(Status::SAMPLER_UNSUPPORTED);
    }
    let words = sampler(gfx, [edge(x)?, edge(y)?, edge(z)?], coordinates != 0, filter != 0);
    // A sampler's object has as many words again, which nothing uses.
    let descriptor = publish(runtime, &[words, [0; 4]].concat())?;
    let handle = descriptor.address();
    runtime.images.samplers.insert(handle, descriptor.into());
    Ok(handle)
}

api!(
    fn hsa_ext_sampler_create(
        runtime: &Runtime,
        agent: Handle,
        modes: In<[u32; 3]>,
        sampler: Out<Handle>,
    ) -> Result {
        let [coordinates, filter, edge] = sampler.check().and(modes.get())?;
        sampler.set(create(runtime, agent, [coordinates, filter, edge, edge, edge])?)
    }

    fn hsa_ext_sampler_create_v2(
        runtime: &Runtime,
        agent: Handle,
        modes: In<[u32; 5]>,
        sampler: Out<Handle>,
    ) -> Result {
        sampler.set(create(runtime, agent, sampler.check().and(modes.get())?)?)
    }

    fn hsa_ext_sampler_destroy(runtime: &Runtime, agent: Handle, sampler: Handle) -> Result {
        runtime.agent(agent).and_then(|_| runtime.images.samplers.remove(sampler)).map(drop)
    }
);
