//! One thread's sockets, behind an interface that epoll and io_uring can both serve.

mod buffers;
mod epoll;
mod open;
#[cfg(test)]
mod tests;
mod uring;

use std::io;
use std::os::fd::BorrowedFd;
use std::time::Duration;

use nix::errno::Errno;
use serde::{Deserialize, Serialize};
use socket2::Socket;

pub(crate) use self::epoll::Epoll;
pub(crate) use self::open::open;

/// The size of the buffer to pass to [`Reactor::next`].
pub(crate) const READ_SIZE: usize = 64 * 1024;

/// The kernel interface for socket I/O.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Io {
    /// io_uring where it is faster and allowed, otherwise epoll. In a report: some of each.
    #[default]
    Auto,
    Epoll,
    #[serde(rename = "io_uring")]
    Uring,
}

impl std::fmt::Display for Io {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        formatter.pad(match self {
            Self::Auto => "auto",
            Self::Epoll => "epoll",
            Self::Uring => "io_uring",
        })
    }
}

/// Where a connection broke.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Step {
    Connect,
    Read,
    Write,
}

/// Each event starts with the caller's number for the socket.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Event {
    /// A watched descriptor has become readable. It is reported again only after more arrives.
    Ready(usize),
    Connected(usize),
    /// This many bytes are at the start of the caller's buffer.
    Data(usize, usize),
    /// Output that had been left unsent is now with the kernel.
    Drained(usize),
    /// The peer will send no more.
    Eof(usize),
    /// Comes after all that the peer sent before the connection broke.
    Failed(usize, Step, Errno),
}

pub(crate) trait Reactor {
    fn kind(&self) -> Io;
    /// Reports [`Event::Ready`] for `fd`, which must stay open. Its token may equal that of a
    /// socket.
    fn watch(&mut self, token: usize, fd: BorrowedFd) -> io::Result<()>;
    /// Takes over a non-blocking stream. Tokens should be small: they index a table.
    fn attach(&mut self, token: usize, socket: Socket, connecting: bool) -> io::Result<()>;
    /// Sends all of `data`, now or later. A failure comes as an event.
    fn send(&mut self, token: usize, data: &[u8]);
    /// How much output is not yet with the kernel. If any, [`Event::Drained`] will follow.
    fn unsent(&self, token: usize) -> usize;
    /// Stops or resumes reading. Some data may still come after a stop.
    fn set_reading(&mut self, token: usize, reading: bool);
    /// With a limit, reads at most that many bytes for each wait, and none once reading has
    /// stopped. That is for a peer whose input could otherwise pile up as output. A new limit
    /// holds only if the socket has had one since before its first wait.
    fn limit_reads(&mut self, token: usize, limit: Option<usize>);
    fn socket(&self, token: usize) -> Option<&Socket>;
    /// Drops the socket and its unsent output. No more events come for it.
    fn close(&mut self, token: usize);
    /// Waits until there may be events. A signal can cut the wait short.
    fn wait(&mut self, timeout: Duration) -> io::Result<()>;
    /// Gives the events of the last wait, one at a time.
    fn next(&mut self, buffer: &mut [u8]) -> Option<Event>;
}

/// The outcome of a connect that has ended.
fn connect_event(token: usize, socket: &Socket) -> Event {
    match socket.take_error() {
        Ok(None) => Event::Connected(token),
        Ok(Some(error)) | Err(error) => Event::Failed(token, Step::Connect, errno(&error)),
    }
}

/// The event for the end of input, which a failed write may have brought about.
fn end_event(token: usize, read_error: Option<Errno>, write_error: Option<Errno>) -> Event {
    match (write_error, read_error) {
        (Some(errno), _) => Event::Failed(token, Step::Write, errno),
        (None, Some(errno)) => Event::Failed(token, Step::Read, errno),
        (None, None) => Event::Eof(token),
    }
}

pub(crate) fn errno(error: &io::Error) -> Errno {
    error.raw_os_error().map_or(Errno::EIO, Errno::from_raw)
}

fn slot_for<T: Default>(slots: &mut Vec<T>, token: usize) -> &mut T {
    if token >= slots.len() {
        slots.resize_with(token + 1, T::default);
    }
    &mut slots[token]
}
