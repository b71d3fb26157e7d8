//! Sharing VRAM with another process by a plain value. The mainline driver has no call for that, so a dma-buf is
//! handed over a Unix socket.

use std::io::{self, IoSlice, IoSliceMut, Read, Write};
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd, RawFd};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};
use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::Duration;

use nix::sys::socket::{ControlMessage, ControlMessageOwned, MsgFlags, Shutdown, recvmsg, sendmsg, shutdown};

use super::Known;
use crate::status::{Result, Status};
use crate::sync::Mutex;

/// How long a caller has to send its ticket, and how long it waits for the answer.
const ASK_TIMEOUT: Duration = Duration::from_secs(1);
const ANSWER_TIMEOUT: Duration = Duration::from_secs(10);

/// Names memory that an [`Exporter`] offers: its socket, and a secret. Whoever has it can map that memory.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Ticket(pub [u8; 32]);

/// A thread that gives a dma-buf to each process that shows a [`Ticket`], until it is dropped.
pub struct Exporter {
    name: [u8; 16],
    listener: Arc<UnixListener>,
    thread: Option<JoinHandle<()>>,
    /// A forked child shares the socket, and has no thread.
    process: u32,
}

fn lacking(cause: impl std::fmt::Display) -> Status {
    Status::OUT_OF_RESOURCES.because(format_args!("cannot share memory: {cause}"))
}

fn random() -> Result<[u8; 16]> {
    let mut bytes = [0; 16];
    getrandom::fill(&mut bytes).map(|()| bytes).map_err(lacking)
}

fn socket_address(name: &[u8]) -> io::Result<SocketAddr> {
    let digits: String = name.iter().map(|byte| format!("{byte:02x}")).collect();
    SocketAddr::from_abstract_name(format!("aqlrt-{digits}"))
}

impl Exporter {
    /// Starts to listen on an abstract socket with a random name.
    pub fn new(known: &Arc<Mutex<Known>>) -> Result<Self> {
        let name = random()?;
        let listener = socket_address(&name).and_then(|address| UnixListener::bind_addr(&address));
        let listener = Arc::new(listener.map_err(lacking)?);
        let (own_listener, known) = (Arc::clone(&listener), Arc::clone(known));
        let builder = std::thread::Builder::new().name("aqlrt-exporter".into());
        let thread = builder.spawn(move || serve(&own_listener, &known)).map_err(lacking)?;
        Ok(Self { name, listener, thread: Some(thread), process: std::process::id() })
    }

    pub fn new_ticket(&self) -> Result<Ticket> {
        Ok(Ticket(aqlrt::bytemuck::must_cast([self.name, random()?])))
    }
}

impl Drop for Exporter {
    fn drop(&mut self) {
        if self.process == std::process::id() {
            _ = shutdown(self.listener.as_raw_fd(), Shutdown::Both);
            _ = self.thread.take().map(JoinHandle::join);
        }
        std::mem::forget(self.thread.take());
    }
}

fn serve(listener: &UnixListener, known: &Mutex<Known>) {
    let answer = |mut caller: UnixStream| {
        let mut ticket = Ticket([0; 32]);
        caller.set_read_timeout(Some(ASK_TIMEOUT)).and_then(|()| caller.read_exact(&mut ticket.0)).ok()?;
        let (dmabuf, offset) = known.lock().redeem(ticket)?;
        let rights = [ControlMessage::ScmRights(&[dmabuf.as_raw_fd()])];
        sendmsg::<()>(
            caller.as_raw_fd(),
            &[IoSlice::new(&offset.to_ne_bytes())],
            &rights,
            MsgFlags::MSG_NOSIGNAL,
            None,
        )
        .ok()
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
    /// Asks the process that made it for the dma-buf, and the memory's offset there. Both must be in one network namespace.
    pub fn redeem(&self) -> Result<(OwnedFd, u64)> {
        let refuse = |cause: &dyn std::fmt::Display| {
            Status::INVALID_ARGUMENT.because(format_args!("the process that shared this memory {cause}"))
        };
        self.ask()
            .map_err(|error| refuse(&format_args!("does not answer: {error}")))?
            .ok_or_else(|| refuse(&"has freed it"))
    }

    fn ask(&self) -> io::Result<Option<(OwnedFd, u64)>> {
        let mut server = UnixStream::connect_addr(&socket_address(&self.0[..16])?)?;
        server.set_read_timeout(Some(ANSWER_TIMEOUT))?;
        server.write_all(&self.0)?;
        let (mut offset, mut space) = ([0; 8], nix::cmsg_space!(RawFd));
        let mut data = [IoSliceMut::new(&mut offset)];
        let message =
            recvmsg::<()>(server.as_raw_fd(), &mut data, Some(&mut space), MsgFlags::MSG_CMSG_CLOEXEC)?;
        let Some(ControlMessageOwned::ScmRights(received)) = message.cmsgs()?.next() else { return Ok(None) };
        // SAFETY: the kernel has just opened them for this call.
        let dmabuf =
            received.into_iter().map(|fd| unsafe { OwnedFd::from_raw_fd(fd) }).reduce(|first, _| first);
        Ok(dmabuf.zip(Some(u64::from_ne_bytes(offset))))
    }
}
