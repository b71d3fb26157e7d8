//! `hsa_amd_queue_create`, which makes several queues from descriptions.

use super::{QueueRequest, hsa_amd_queue_cu_set_mask, hsa_queue_destroy, priority};
use aqlrt::kfd_sys::aql::PACKET_SIZE;
use aqlrt::kfd_sys::firmware::HSA_QUEUE_TYPE_COOPERATIVE;

use crate::fault::QueueCallback;
use crate::ffi::{Address, Handle, In, Out, require};
use crate::runtime::Runtime;
use crate::status::{Result, Status};

const HSA_AMD_QUEUE_CREATE_DESC_VERSION: u16 = 1;
const HSA_AMD_QUEUE_ENGINE_COMPUTE: u8 = 0;
const HSA_AMD_QUEUE_ENGINE_AIE: u8 = 2;

c_struct! {
    hsa_amd_compute_queue_params_t: 32 {
        0 cu_mask: u64,
        8 r#type: u32,
        12 private_segment_size: u32,
        16 cu_mask_count: u32,
        20 reserved: [u32; 3],
    }

    hsa_amd_queue_create_desc_t: 96 {
        0 version: u16,
        2 flags: u16,
        4 engine_type: u8,
        5 reserved_header: [u8; 3],
        8 queue_size_bytes: u32,
        12 priority: u32,
        16 callback: QueueCallback,
        24 callback_data: u64,
        32 queue: u64,
        40 engine: hsa_amd_compute_queue_params_t,
        72 traffic_class: u32,
        76 reserved: [u8; 20],
    }
}

impl hsa_amd_queue_create_desc_t {
    fn create(self, runtime: &Runtime, agent: Handle) -> Result<Address> {
        let (compute, level) = (self.engine, priority(self.priority)?);
        require(
            self.version == HSA_AMD_QUEUE_CREATE_DESC_VERSION && self.engine_type <= HSA_AMD_QUEUE_ENGINE_AIE,
        )?;
        require((self.traffic_class, self.reserved_header, self.reserved) == Default::default())?;
        if self.engine_type != HSA_AMD_QUEUE_ENGINE_COMPUTE || self.flags != 0 {
            return Err(
                Status::INVALID_QUEUE_CREATION.because("only compute queues in host memory can be created")
            );
        }
        require(compute.reserved == [0; 3] && self.queue_size_bytes.is_power_of_two())?;
        let is_plain = compute.cu_mask_count == 0 && level == Default::default();
        require(is_plain || compute.r#type != HSA_QUEUE_TYPE_COOPERATIVE)?;
        let request = QueueRequest {
            agent,
            size: self.queue_size_bytes / PACKET_SIZE as u32,
            queue_type: compute.r#type,
            callback: self.callback,
            data: self.callback_data,
            private_size: compute.private_segment_size,
        };
        let entry = request.create(runtime, false)?;
        let own = entry.hardware()?;
        let set_up = || {
            if level != Default::default() {
                own.queue.set_priority(level)?;
            }
            // SAFETY: the header promises a mask of that many bits.
            let mask = unsafe { In::from_address(compute.cu_mask) };
            match compute.cu_mask_count {
                0 => Ok(()),
                bits => match hsa_amd_queue_cu_set_mask(own.handle(), bits, mask) {
                    Status::CU_MASK_REDUCED => Ok(()),
                    status => status.into_result(),
                },
            }
        };
        set_up().map(|()| own.handle()).inspect_err(|_| _ = hsa_queue_destroy(own.handle()))
    }
}

api!(
    fn hsa_amd_queue_create(
        runtime: &Runtime,
        agent: Handle,
        descriptions: Out<hsa_amd_queue_create_desc_t>,
        count: u32,
    ) -> Result {
        let mut all = require(count != 0).and(descriptions.get_all(count as usize))?;
        runtime.agent(agent)?;
        let mut outcome = Ok(());
        for description in &mut all {
            let made = description.create(runtime, agent);
            (description.queue, outcome) = (made.unwrap_or(0), outcome.and(made.map(drop)));
        }
        descriptions.set_all(&all).and(outcome)
    }
);
