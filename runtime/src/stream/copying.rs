//! The engine of a copy stream: SDMA if a queue can be had, and else kernels.

use std::sync::Arc;

use kfd_sys::sdma::{Rows, Traits};

use super::Compute;
use super::engine::{Commands, Engine};
use super::order::Order;
use super::sdma::Sdma;
use crate::context::Context;
use crate::queue::Client;
use crate::{Error, QueueOptions, Result};

/// The engine of a [`CopyStream`](crate::CopyStream).
pub struct Copying(Choice);

enum Choice {
    Sdma(Sdma),
    Kernels(Box<Compute>),
}

impl Copying {
    pub(crate) fn new(context: &Context, client: &Arc<dyn Client>, options: &QueueOptions) -> Result<Self> {
        if context.avoids_copy_engines || !Traits::of(context.vm.gpu.gfx).is_usable {
            return Self::kernels(context, client, options);
        }
        match Sdma::new(context, client, options) {
            Ok(sdma) => Ok(Self(Choice::Sdma(sdma))),
            // The few SDMA queues are shared by every process on the machine, and older drivers cannot
            // be asked for one engine.
            Err(Error::Call(error)) => {
                tracing::debug!(%error, "no SDMA queue; copying with kernels");
                Self::kernels(context, client, options)
            }
            Err(error) => Err(error),
        }
    }

    /// As [`new`](Self::new), where only the callers' signals are to get time stamps.
    pub(crate) fn untracked(
        context: &Context,
        client: &Arc<dyn Client>,
        options: &QueueOptions,
    ) -> Result<Self> {
        let mut copying = Self::new(context, client, options)?;
        if let Choice::Sdma(sdma) = &mut copying.0 {
            sdma.profiling = false;
        }
        Ok(copying)
    }

    pub(crate) fn kernels(
        context: &Context,
        client: &Arc<dyn Client>,
        options: &QueueOptions,
    ) -> Result<Self> {
        Ok(Self(Choice::Kernels(Box::new(Compute::small(context, client, options)?))))
    }
}

macro_rules! either {
    ($choice:expr, $engine:ident => $call:expr) => {
        match $choice {
            Choice::Sdma($engine) => $call,
            Choice::Kernels($engine) => $call,
        }
    };
}

impl Engine for Copying {}

impl Commands for Copying {
    fn has_room(&mut self, order: &Order) -> bool {
        either!(&mut self.0, engine => engine.has_room(order))
    }

    fn is_open(&self, order: &Order) -> bool {
        either!(&self.0, engine => engine.is_open(order))
    }

    fn bypasses_cache(&self) -> bool {
        either!(&self.0, engine => engine.bypasses_cache())
    }

    fn push_wait(&mut self, signal: u64) {
        either!(&mut self.0, engine => engine.push_wait(signal))
    }

    fn push_copy(&mut self, order: &mut Order, destination: u64, source: u64, bytes: u64) -> u64 {
        either!(&mut self.0, engine => engine.push_copy(order, destination, source, bytes))
    }

    fn push_fill(&mut self, order: &mut Order, destination: u64, word: u32, bytes: u64) -> u64 {
        either!(&mut self.0, engine => engine.push_fill(order, destination, word, bytes))
    }

    fn push_wide_wait(&mut self, signal: u64) {
        either!(&mut self.0, engine => engine.push_wide_wait(signal))
    }

    fn push_rows(&mut self, order: &mut Order, rows: Rows) -> Option<u64> {
        either!(&mut self.0, engine => engine.push_rows(order, rows))
    }

    fn push_start(&mut self, signal: u64) {
        either!(&mut self.0, engine => engine.push_start(signal))
    }

    fn push_completion(&mut self, order: &Order, signal: u64, value: i64) {
        either!(&mut self.0, engine => engine.push_completion(order, signal, value))
    }

    fn submit(&mut self, order: &mut Order) {
        either!(&mut self.0, engine => engine.submit(order))
    }
}
