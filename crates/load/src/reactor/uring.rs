//! io_uring: one system call for a round of sends and receives.
#![allow(unsafe_code)]

use std::collections::VecDeque;
use std::io;
use std::mem::{self, ManuallyDrop};
use std::os::fd::{AsRawFd, BorrowedFd, RawFd};
use std::time::{Duration, Instant};

use io_uring::types::{CancelBuilder, Fd, SubmitArgs, Timespec};
use io_uring::{EnterFlags, IoUring, cqueue, opcode, squeue};
use nix::errno::Errno;
use socket2::Socket;

use super::buffers::{self, Buffers};
use super::{Event, Io, Reactor, connect_event, end_event, errno, slot_for};

/// An operation's user data is its slot's generation, its token and one of these.
const RECEIVE: u64 = 0;
const SEND: u64 = 1;
const CONNECT: u64 = 2;
const WATCH: u64 = 3;
const CANCEL: u64 = 4;

/// A receive that finds data completes at once. Of those that had to wait for data, Linux 6.13 and
/// later complete only 20 in a pass, so starting many more would let busy sockets overtake them.
/// The number must also stay below that of the buffers, or the extra receives would only fail.
const RECEIVES_PER_WAIT: usize = 32;

fn tag(generation: u32, token: usize, operation: u64) -> u64 {
    u64::from(generation) << 32 | (token as u64) << 3 | operation
}

#[derive(Default)]
struct Slot {
    socket: Option<Socket>,
    /// Tells this socket's completions from those of earlier sockets in the slot.
    generation: u32,
    connecting: bool,
    receiving: bool,
    /// The latest receive has brought data.
    fed: bool,
    paused: bool,
    /// With a limit, each receive is asked for on its own, since a multishot one takes all there is.
    read_limit: Option<usize>,
    write_error: Option<Errno>,
    /// Not empty while a send is in progress, and then not to be touched: the kernel reads it.
    sending: Vec<u8>,
    sent: usize,
    queued: Vec<u8>,
}

impl Slot {
    fn fd(&self) -> Fd {
        Fd(self.socket.as_ref().map_or(-1, AsRawFd::as_raw_fd))
    }
}

pub(super) struct Uring {
    ring: IoUring,
    buffers: ManuallyDrop<Buffers>,
    slots: Vec<Slot>,
    watched: Vec<RawFd>,
    /// Sockets that need a receive. They are started in turn during waits, when it is known whether
    /// their reading has been stopped or limited.
    to_receive: VecDeque<usize>,
    /// Sockets whose receive got no buffer at all. They go before `to_receive`, in the order in
    /// which they failed, so that busier sockets can't keep the buffers from them.
    starved: VecDeque<usize>,
    /// The buffers of closed sockets, kept until their sends have completed.
    orphans: Vec<(u64, Vec<u8>)>,
    in_progress: usize,
    wait_flags: EnterFlags,
    /// A submission failed, so the ring is not entered again.
    broken: Option<Errno>,
}

impl Uring {
    /// Deferred task work came with Linux 6.1, after all else that is used here.
    pub fn new() -> io::Result<Self> {
        let ring = IoUring::builder()
            .setup_single_issuer()
            .setup_defer_taskrun()
            .setup_submit_all()
            .setup_cqsize(2048)
            .build(256)?;
        // Otherwise an idle thread shows as iowait.
        let no_iowait = ring.params().is_feature_no_iowait();
        Ok(Self {
            buffers: Buffers::register(&ring)?,
            ring,
            slots: Vec::new(),
            watched: Vec::new(),
            to_receive: VecDeque::new(),
            starved: VecDeque::new(),
            orphans: Vec::new(),
            in_progress: 0,
            wait_flags: if no_iowait { EnterFlags::NO_IOWAIT } else { EnterFlags::empty() },
            broken: None,
        })
    }

    fn push(&mut self, entry: squeue::Entry, tag: u64) {
        let entry = entry.user_data(tag);
        // SAFETY: only a send points at memory: its slot's `sending`, which stays as it is, there
        // or in `orphans`, until the send completes. `drop` waits for that, or leaks it.
        while self.broken.is_none() && unsafe { self.ring.submission().push(&entry) }.is_err() {
            self.submit();
        }
        self.in_progress += 1;
    }

    fn submit(&mut self) {
        while self.broken.is_none() && !self.ring.submission().is_empty() {
            let error = self.ring.submit().err();
            self.broken = error.as_ref().map(errno).filter(|&errno| errno != Errno::EINTR);
        }
    }

    fn cancel(&mut self, target: u64) {
        self.push(opcode::AsyncCancel::new(target).build(), CANCEL);
    }

    fn start_watch(&mut self, token: usize) {
        let poll = opcode::PollAdd::new(Fd(self.watched[token]), libc::POLLIN as u32);
        self.push(poll.multi(true).build(), tag(0, token, WATCH));
    }

    fn start_receive(&mut self, token: usize) {
        let slot = &mut self.slots[token];
        let is_open = slot.socket.is_some() && !slot.connecting;
        if is_open && !slot.receiving && (!slot.paused || slot.write_error.is_some()) {
            (slot.receiving, slot.fed) = (true, false);
            let receive = match slot.read_limit {
                None => opcode::RecvMulti::new(slot.fd(), buffers::GROUP).build(),
                Some(most) => {
                    let most = most.min(buffers::SIZE) as u32;
                    let receive = opcode::Recv::new(slot.fd(), std::ptr::null_mut(), most);
                    receive.buf_group(buffers::GROUP).build().flags(squeue::Flags::BUFFER_SELECT)
                }
            };
            let tag = tag(slot.generation, token, RECEIVE);
            self.push(receive, tag);
        }
    }

    fn start_send(&mut self, token: usize) {
        let slot = &self.slots[token];
        let rest = &slot.sending[slot.sent..];
        let send = opcode::Send::new(slot.fd(), rest.as_ptr(), rest.len().min(1 << 30) as u32);
        self.push(send.flags(libc::MSG_NOSIGNAL).build(), tag(slot.generation, token, SEND));
    }

    fn complete(&mut self, completion: &cqueue::Entry, buffer: &mut [u8]) -> Option<Event> {
        let tag = completion.user_data();
        let (token, operation) = (tag as u32 as usize >> 3, tag & 7);
        let result =
            usize::try_from(completion.result()).map_err(|_| Errno::from_raw(-completion.result()));
        let last = !cqueue::more(completion.flags());
        self.in_progress -= usize::from(last);
        if let Some(id) = cqueue::buffer_select(completion.flags()) {
            self.buffers.take(id, &mut buffer[..result.unwrap_or(0)]);
        }
        match operation {
            CANCEL => None,
            WATCH => {
                if last && result.is_ok() {
                    self.start_watch(token);
                }
                Some(Event::Ready(token))
            }
            _ if self.slots[token].generation != (tag >> 32) as u32 => {
                self.orphans.retain(|&(send, _)| send != tag);
                None
            }
            RECEIVE => self.received(token, result, last),
            SEND => self.sent(token, result),
            _ => self.connected(token, result),
        }
    }

    fn connected(&mut self, token: usize, result: Result<usize, Errno>) -> Option<Event> {
        self.slots[token].connecting = false;
        let event = if result == Ok(libc::POLLOUT as usize) {
            Event::Connected(token)
        } else {
            connect_event(token, self.slots[token].socket.as_ref()?)
        };
        if event == Event::Connected(token) {
            self.start_receive(token);
        }
        Some(event)
    }

    fn received(
        &mut self,
        token: usize,
        result: Result<usize, Errno>,
        last: bool,
    ) -> Option<Event> {
        let slot = &mut self.slots[token];
        slot.receiving = !last;
        slot.fed |= result.is_ok();
        match result {
            Ok(1..) | Err(Errno::ENOBUFS | Errno::ECANCELED) => {
                match result {
                    _ if !last => {}
                    Err(Errno::ENOBUFS) if !slot.fed => self.starved.push_back(token),
                    _ => self.to_receive.push_back(token),
                }
                result.ok().map(|length| Event::Data(token, length))
            }
            Ok(0) | Err(_) => Some(end_event(token, result.err(), slot.write_error)),
        }
    }

    fn sent(&mut self, token: usize, result: Result<usize, Errno>) -> Option<Event> {
        let slot = &mut self.slots[token];
        slot.sent += result.unwrap_or(0);
        if slot.sent == slot.sending.len() || result.is_err() {
            slot.sent = 0;
            slot.sending.clear();
            if let Err(errno) = result {
                slot.write_error = Some(errno);
                slot.queued.clear();
                self.start_receive(token);
                return None;
            }
            if slot.queued.is_empty() {
                return Some(Event::Drained(token));
            }
            mem::swap(&mut slot.sending, &mut slot.queued);
        }
        self.start_send(token);
        None
    }
}

impl Reactor for Uring {
    fn kind(&self) -> Io {
        Io::Uring
    }

    fn watch(&mut self, token: usize, fd: BorrowedFd) -> io::Result<()> {
        *slot_for(&mut self.watched, token) = fd.as_raw_fd();
        self.start_watch(token);
        Ok(())
    }

    fn attach(&mut self, token: usize, socket: Socket, connecting: bool) -> io::Result<()> {
        let slot = slot_for(&mut self.slots, token);
        (slot.socket, slot.connecting) = (Some(socket), connecting);
        if connecting {
            let poll = opcode::PollAdd::new(slot.fd(), libc::POLLOUT as u32).build();
            let tag = tag(slot.generation, token, CONNECT);
            self.push(poll, tag);
        } else {
            self.to_receive.push_back(token);
        }
        Ok(())
    }

    fn send(&mut self, token: usize, data: &[u8]) {
        let slot = &mut self.slots[token];
        if slot.write_error.is_some() || data.is_empty() {
            return;
        }
        if slot.sending.is_empty() {
            slot.sending.extend_from_slice(data);
            self.start_send(token);
        } else {
            slot.queued.extend_from_slice(data);
        }
    }

    fn unsent(&self, token: usize) -> usize {
        let slot = &self.slots[token];
        slot.sending.len() - slot.sent + slot.queued.len()
    }

    fn set_reading(&mut self, token: usize, reading: bool) {
        let slot = &mut self.slots[token];
        let was_paused = mem::replace(&mut slot.paused, !reading);
        if reading && was_paused {
            self.to_receive.push_back(token);
        } else if !reading && !was_paused && slot.receiving {
            let receive = tag(slot.generation, token, RECEIVE);
            self.cancel(receive);
        }
    }

    fn limit_reads(&mut self, token: usize, limit: Option<usize>) {
        self.slots[token].read_limit = limit;
    }

    fn socket(&self, token: usize) -> Option<&Socket> {
        self.slots.get(token)?.socket.as_ref()
    }

    fn close(&mut self, token: usize) {
        let Some(slot) = self.slots.get_mut(token) else { return };
        let fresh = Slot { generation: slot.generation.wrapping_add(1), ..Slot::default() };
        let old = mem::replace(slot, fresh);
        let tag = |operation| tag(old.generation, token, operation);
        let sending = !old.sending.is_empty();
        if sending {
            self.orphans.push((tag(SEND), old.sending));
        } else {
            self.slots[token].sending = old.sending;
        }
        for (active, operation) in
            [(old.connecting, CONNECT), (old.receiving, RECEIVE), (sending, SEND)]
        {
            if active {
                self.cancel(tag(operation));
            }
        }
        // Queued operations name the descriptor by a number that is about to be free again.
        if old.connecting || old.receiving || sending {
            self.submit();
        }
    }

    fn wait(&mut self, timeout: Duration) -> io::Result<()> {
        for _ in 0..RECEIVES_PER_WAIT {
            let next = self.starved.pop_front().or_else(|| self.to_receive.pop_front());
            let Some(token) = next else { break };
            self.start_receive(token);
        }
        if let Some(errno) = self.broken {
            return Err(errno.into());
        }
        let all_started = self.starved.is_empty() && self.to_receive.is_empty();
        let timeout = Timespec::from(if all_started { timeout } else { Duration::ZERO });
        let arguments = SubmitArgs::new().timespec(&timeout);
        match self.ring.submitter().submit_with_args_and_flags(1, &arguments, self.wait_flags) {
            Err(error) if !matches!(errno(&error), Errno::ETIME | Errno::EINTR | Errno::EBUSY) => {
                Err(error)
            }
            _ => Ok(()),
        }
    }

    fn next(&mut self, buffer: &mut [u8]) -> Option<Event> {
        loop {
            let completion = self.ring.completion().next()?;
            if let Some(event) = self.complete(&completion, buffer) {
                return Some(event);
            }
        }
    }
}

impl Drop for Uring {
    /// Closing a ring only starts its teardown, which would keep ports bound and buffers in use.
    fn drop(&mut self) {
        self.to_receive.clear();
        self.starved.clear();
        self.push(opcode::AsyncCancel2::new(CancelBuilder::any()).build(), CANCEL);
        let deadline = Instant::now() + Duration::from_secs(5);
        while self.in_progress > 0
            && Instant::now() < deadline
            && self.wait(Duration::from_millis(10)).is_ok()
        {
            self.in_progress -= self.ring.completion().filter(|c| !cqueue::more(c.flags())).count();
        }
        if self.in_progress == 0
            && self.ring.submitter().unregister_buf_ring(buffers::GROUP).is_ok()
        {
            // SAFETY: no operation can use the buffers any more, and neither do we.
            unsafe { ManuallyDrop::drop(&mut self.buffers) };
        } else {
            self.slots.iter_mut().for_each(|slot| mem::forget(mem::take(&mut slot.sending)));
            mem::forget(mem::take(&mut self.orphans));
        }
    }
}
