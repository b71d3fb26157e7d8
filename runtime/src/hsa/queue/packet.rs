//! AQL packets as plain values. Building one is safe; submitting it is not.

use kfd_sys::aql::*;

use crate::base::{Result, invalid};
use crate::hsa::signal::Signal;

/// One AQL packet. Those made here wait for the queue's earlier packets and have system-wide fences, until
/// that is changed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Packet(pub(super) RawPacket);

impl Packet {
    pub(crate) fn new(packet_type: u8, mut words: RawPacket) -> Self {
        words[0] |= u64::from(
            Header { packet_type, barrier: true, acquire: Scope::System, release: Scope::System }.bits(),
        );
        Self(words)
    }

    /// A packet from its 64 bytes, header included.
    pub fn from_raw(words: RawPacket) -> Self {
        Self(words)
    }

    /// Its 64 bytes.
    pub fn into_raw(self) -> RawPacket {
        self.0
    }

    /// Holds the queue until all of up to five signals have been 0.
    pub fn barrier_and(signals: &[&Signal]) -> Result<Self> {
        Self::barrier_of(HSA_PACKET_TYPE_BARRIER_AND, signals)
    }

    /// Holds the queue until one of one to five signals is 0.
    pub fn barrier_or(signals: &[&Signal]) -> Result<Self> {
        if signals.is_empty() {
            return Err(invalid!("a barrier-OR with no signals would never end; give it one to five"));
        }
        Self::barrier_of(HSA_PACKET_TYPE_BARRIER_OR, signals)
    }

    fn barrier_of(packet_type: u8, signals: &[&Signal]) -> Result<Self> {
        let mut packet = hsa_barrier_and_packet_t::default();
        if signals.len() > packet.dep_signal.len() {
            return Err(invalid!(
                "a barrier packet holds 5 signals, got {}; use several packets",
                signals.len()
            ));
        }
        for (handle, signal) in packet.dep_signal.iter_mut().zip(signals) {
            *handle = signal.handle();
        }
        Ok(Self::new(packet_type, bytemuck::must_cast(packet)))
    }

    /// Lets it start before the queue's earlier packets have finished.
    #[must_use]
    pub fn unordered(self) -> Self {
        self.with_header(|header| Header { barrier: false, ..header })
    }

    /// Sets the fences before it runs and before its completion is signalled.
    #[must_use]
    pub fn fences(self, acquire: Scope, release: Scope) -> Self {
        self.with_header(|header| Header { acquire, release, ..header })
    }

    fn with_header(mut self, change: impl FnOnce(Header) -> Header) -> Self {
        if let Some(header) = Header::from_bits(self.0[0] as u16) {
            self.0[0] = self.0[0] & !0xFFFF | u64::from(change(header).bits());
        }
        self
    }
}
