//! An open GPU as streams, buffers and modules hold it.

use std::ops::Deref;
use std::sync::Arc;

use super::Services;
use crate::base::Result;
use crate::hsa::Clock;
use crate::hsa::gpu::Context;

pub(crate) struct DeviceContext {
    pub services: Arc<Services>,
    // Last, since the services must not outlive the connection.
    pub context: Arc<Context>,
}

impl DeviceContext {
    /// The GPU's one clock. It is best asked for before the time stamps that it is to convert are taken.
    pub fn clock(&self) -> Result<&Arc<Clock>> {
        if let Some(clock) = self.services.clock.get() {
            return Ok(clock);
        }
        let made = Arc::new(Clock::of(&self.vm)?);
        Ok(self.services.clock.get_or_init(|| made))
    }
}

impl Deref for DeviceContext {
    type Target = Context;

    #[inline]
    fn deref(&self) -> &Context {
        &self.context
    }
}
