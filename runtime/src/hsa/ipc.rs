//! Sharing VRAM with another process by a plain value. The mainline driver has no call for that, so a dma-buf is
//! handed over a Unix socket.
#![allow(unsafe_code)]

use std::collections::HashMap;
use std::fmt;
use std::io::{self, IoSlice, IoSliceMut, Read, Write};
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd, RawFd};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};
use std::sync::{Arc, Weak};
use std::thread::JoinHandle;
use std::time::Duration;

use nix::sys::socket::{ControlMessage, ControlMessageOwned, MsgFlags, Shutdown, recvmsg, sendmsg, shutdown};

use super::RawMemory;
use crate::Result;
use crate::driver::Allocation;
use crate::error::invalid;
use crate::fork::LeakInChild;
use crate::monitor::{join, spawn};
use crate::sync::{Mutex, lock};

/// How long a caller has to send its ticket, and how long it waits for the answer.
const ASK_TIMEOUT: Duration = Duration::from_secs(1);
const ANSWER_TIMEOUT: Duration = Duration::from_secs(10);

/// Names memory that an [`Exporter`] offers: its socket, and a secret. Whoever has it can map that memory.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Ticket(pub [u8; 32]);

/// A thread that gives a dma-buf to each process that shows a [`Ticket`], until it is dropped.
pub struct Exporter(LeakInChild<Server>);

struct Server {
    name: [u8; 16],
    listener: Arc<UnixListener>,
    offers: Arc<Mutex<Offers>>,
    thread: JoinHandle<()>,
}

#[derive(Default)]
struct Offers {
    by_ticket: HashMap<Ticket, Weak<Allocation>>,
    by_address: HashMap<u64, Ticket>,
}

fn random() -> Result<[u8; 16]> {
    let mut bytes = [0; 16];
    getrandom::fill(&mut bytes).map_err(|error| invalid!("the kernel gives no random numbers: {error}"))?;
    Ok(bytes)
}

fn socket_address(name: &[u8]) -> io::Result<SocketAddr> {
    let digits: String = name.iter().map(|byte| format!("{byte:02x}")).collect();
    SocketAddr::from_abstract_name(format!("aqlrt-{digits}"))
}

impl Exporter {
    /// Starts to listen on an abstract socket with a random name.
    pub fn new() -> Result<Self> {
        let name = random()?;
        let listener = socket_address(&name).and_then(|address| UnixListener::bind_addr(&address));
        let listener =
            Arc::new(listener.map_err(|error| invalid!("cannot open a socket to share memory: {error}"))?);
        let offers = Arc::default();
        let (own_listener, own_offers) = (Arc::clone(&listener), Arc::clone(&offers));
        let thread = spawn("aqlrt-exporter", move || serve(&own_listener, &own_offers))?;
        let stop = |server: Server| {
            _ = shutdown(server.listener.as_raw_fd(), Shutdown::Both);
            join(Some(server.thread));
        };
        Ok(Self(LeakInChild::disposed_by(Server { name, listener, offers, thread }, stop)))
    }

    /// Offers VRAM, as [`RawMemory::export`] would give it, until the memory is dropped.
    pub fn offer(&self, memory: &mut RawMemory) -> Result<Ticket> {
        let (server, allocation) = (self.0.get()?, memory.open_to_others()?);
        allocation.export()?;
        let Offers { by_ticket, by_address } = &mut *lock(&server.offers);
        if by_ticket.len() == by_ticket.capacity() {
            by_ticket.retain(|_, offered| offered.strong_count() > 0);
            by_address.retain(|_, ticket| by_ticket.contains_key(ticket));
            by_ticket.reserve(by_ticket.len());
        }
        let is_current = |ticket: &&Ticket| by_ticket[*ticket].as_ptr() == Arc::as_ptr(allocation);
        if let Some(&ticket) = by_address.get(&allocation.address()).filter(is_current) {
            return Ok(ticket);
        }
        let ticket = Ticket(bytemuck::must_cast([server.name, random()?]));
        by_ticket.insert(ticket, Arc::downgrade(allocation));
        by_address.insert(allocation.address(), ticket);
        Ok(ticket)
    }
}

fn serve(listener: &UnixListener, offers: &Mutex<Offers>) {
    let answer = |mut caller: UnixStream| {
        let mut ticket = Ticket([0; 32]);
        caller.set_read_timeout(Some(ASK_TIMEOUT)).and_then(|()| caller.read_exact(&mut ticket.0)).ok()?;
        let dmabuf = lock(offers).by_ticket.get(&ticket)?.upgrade()?.export().ok()?;
        let rights = [ControlMessage::ScmRights(&[dmabuf.as_raw_fd()])];
        sendmsg::<()>(caller.as_raw_fd(), &[IoSlice::new(&[0])], &rights, MsgFlags::MSG_NOSIGNAL, None).ok()
    };
    loop {
        match listener.accept() {
            Ok((caller, _)) => _ = answer(caller),
            // That is what a socket says once it is shut down.
            Err(error) if error.kind() == io::ErrorKind::InvalidInput => return,
            Err(_) => std::thread::sleep(Duration::from_millis(10)),
        }
    }
}

impl Ticket {
    /// Asks the process that made it for the dma-buf. Both must be in one network namespace.
    pub fn redeem(&self) -> Result<OwnedFd> {
        let dmabuf = self
            .ask()
            .map_err(|error| invalid!("the process that shares this memory does not answer: {error}"))?;
        dmabuf.ok_or_else(|| invalid!("the process that shared this memory has freed it"))
    }

    fn ask(&self) -> io::Result<Option<OwnedFd>> {
        let mut server = UnixStream::connect_addr(&socket_address(&self.0[..16])?)?;
        server.set_read_timeout(Some(ANSWER_TIMEOUT))?;
        server.write_all(&self.0)?;
        let (mut byte, mut space) = ([0], nix::cmsg_space!(RawFd));
        let mut data = [IoSliceMut::new(&mut byte)];
        let message =
            recvmsg::<()>(server.as_raw_fd(), &mut data, Some(&mut space), MsgFlags::MSG_CMSG_CLOEXEC)?;
        let Some(ControlMessageOwned::ScmRights(received)) = message.cmsgs()?.next() else { return Ok(None) };
        // SAFETY: the kernel has just opened them for this call.
        Ok(received.into_iter().map(|fd| unsafe { OwnedFd::from_raw_fd(fd) }).reduce(|first, _| first))
    }
}

impl fmt::Debug for Ticket {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("Ticket")
    }
}

impl fmt::Debug for Exporter {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("Exporter")
    }
}
