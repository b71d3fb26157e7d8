//! Shared virtual memory: the process's own pages, which GPUs use at the CPU's address.
#![allow(unsafe_code)]

use bytemuck::Pod;
use kfd_sys::Kfd;
use kfd_sys::ioctl::{KFD_IOCTL_SVM_ATTR_PREFERRED_LOC, KFD_IOCTL_SVM_ATTR_PREFETCH_LOC, MAX_SVM_ATTRIBUTES};

use super::Device;
use crate::base::{Result, invalid};
use crate::stream::buffer::Managed;

impl Device {
    /// Zeroed memory that moves between the host and GPUs. It needs a driver with [SVM](Self::uses_svm).
    pub fn managed<T: Pod>(&self, len: usize) -> Result<Managed<T>> {
        Managed::zeroed(self.open_context()?, len)
    }

    /// Sets the driver's attributes of whole pages of the process. Each is a type, such as
    /// [`KFD_IOCTL_SVM_ATTR_PREFETCH_LOC`], and a value. The GPUs that they name must be open.
    ///
    /// # Safety
    /// A GPU that gets access may write the pages until the process unmaps them. Nothing else of the runtime's lies
    /// there, and no access is taken from work that needs it.
    pub unsafe fn set_page_attributes(&self, start: u64, bytes: u64, attributes: &[[u32; 2]]) -> Result<()> {
        // SAFETY: the caller vouches for the pages.
        Ok(unsafe { self.driver_for(attributes)?.set_svm_attributes(start, bytes, attributes) }?)
    }

    /// Reads the attributes that all of these whole pages have in common. For a query about a GPU's access, the answer
    /// is in the type and not in the value.
    pub fn page_attributes(&self, start: u64, bytes: u64, questions: &[[u32; 2]]) -> Result<Vec<[u32; 2]>> {
        Ok(self.driver_for(questions)?.svm_attributes(start, bytes, questions)?)
    }

    fn driver_for(&self, attributes: &[[u32; 2]]) -> Result<&Kfd> {
        if attributes.len() > MAX_SVM_ATTRIBUTES {
            return Err(invalid!(
                "the driver takes {MAX_SVM_ATTRIBUTES} attributes at a time, got {}",
                attributes.len()
            ));
        }
        Ok(&self.context()?.vm.driver.kfd)
    }
}

impl<T: Pod> Managed<T> {
    /// Moves its pages into a GPU's memory, or with `None` to the host, and returns once the driver has. They stay on the
    /// host if the GPU has no room or no memory of its own, or if another GPU could not reach them there.
    ///
    /// It is safe to call while GPU work or the host is using the buffer.
    pub fn move_to(&self, gpu: Option<&Device>) -> Result<()> {
        self.set_place(
            KFD_IOCTL_SVM_ATTR_PREFETCH_LOC,
            gpu.map(Device::context).transpose()?.map(|gpu| &*gpu.vm),
        )
    }

    /// With XNACK on, sets where a kernel's page fault takes its pages: to a GPU, or with `None` to the host. Otherwise
    /// they go to the GPU that has faulted.
    pub fn prefer(&self, gpu: Option<&Device>) -> Result<()> {
        self.set_place(
            KFD_IOCTL_SVM_ATTR_PREFERRED_LOC,
            gpu.map(Device::context).transpose()?.map(|gpu| &*gpu.vm),
        )
    }
}
