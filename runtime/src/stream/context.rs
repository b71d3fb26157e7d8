//! An open GPU as streams, buffers and modules hold it.

use std::ops::Deref;
use std::sync::Arc;

use super::Services;
use crate::hsa::gpu::Context;

pub(crate) struct DeviceContext {
    pub services: Arc<Services>,
    // Last, since the services must not outlive the connection.
    pub context: Arc<Context>,
}

impl Deref for DeviceContext {
    type Target = Context;

    #[inline]
    fn deref(&self) -> &Context {
        &self.context
    }
}
