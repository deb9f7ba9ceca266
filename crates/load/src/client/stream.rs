//! One thread's TCP connections, whatever protocol they speak.

use std::collections::VecDeque;
use std::fmt::Display;
use std::io;
use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use super::ledger::{Ledger, Nanos, Pending};
use super::protocol::{Reader, Reply, Verdict, Writer};
use super::worker::{Driver, Shared, TICK};
use crate::framing::Malformed;
use crate::reactor::{self, Event, READ_SIZE, Reactor, Step};
use crate::{Error, Io};

/// More handshakes at once than this could overflow a common listen backlog.
const CONNECTING_AT_ONCE: usize = 100;
/// A server that accepts slowly delays the start by no more than this and the timeout.
const DIALLING_LIMIT: Nanos = 5_000_000_000;

#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    /// Has no socket, and gets one at the next tick.
    Down,
    /// Has no socket, and gets one with its next request.
    Idle,
    Connecting,
    Up,
    /// The server said that it would close. If it is first, it keeps TIME_WAIT and we keep the port.
    Closing,
}

struct Connection {
    state: State,
    /// When it started to connect or to close.
    since: Nanos,
    requests: VecDeque<Pending>,
    /// How many of `requests` have gone to this socket.
    written: usize,
    reader: Reader,
    /// This socket has had an answer.
    used: bool,
    /// There has been an answer in this phase.
    answered: bool,
    /// It is in `free`.
    listed: bool,
}

pub(super) struct Streams<'a> {
    shared: &'a Shared,
    ledger: Ledger,
    reactor: Box<dyn Reactor>,
    writer: Writer<'a>,
    /// The number, among all threads, of this thread's first connection.
    first: usize,
    connections: Vec<Connection>,
    /// At a fixed rate, the connections that can take a request, longest unused first.
    free: VecDeque<usize>,
    buffer: Vec<u8>,
}

impl<'a> Streams<'a> {
    pub fn new(shared: &'a Shared, share: Range<usize>, ledger: Ledger) -> Result<Self, Error> {
        let plan = &shared.plan;
        let connection = |_| Connection {
            state: if plan.reconnect { State::Idle } else { State::Down },
            since: 0,
            requests: VecDeque::with_capacity(plan.pipeline),
            written: 0,
            reader: Reader::default(),
            used: false,
            answered: false,
            listed: false,
        };
        // io_uring would cost each large message another copy.
        let prefers_epoll = shared.protocol.has_large_requests();
        let io = if plan.io == Io::Auto && prefers_epoll { Io::Epoll } else { plan.io };
        Ok(Self {
            shared,
            ledger,
            reactor: reactor::open(io)?,
            writer: Writer::new(&shared.protocol, share.start as u64),
            first: share.start,
            free: VecDeque::with_capacity(share.len()),
            connections: share.map(connection).collect(),
            buffer: vec![0; READ_SIZE],
        })
    }

    fn dial(&mut self, index: usize, now: Nanos) {
        let connection = &mut self.connections[index];
        (connection.state, connection.since) = (State::Connecting, now);
        let socket = self.shared.dialer.dial(self.first + index);
        if let Err(error) = socket.and_then(|socket| self.reactor.attach(index, socket, true)) {
            self.fail(index, Step::Connect, reactor::errno(&error).desc());
        }
    }

    /// Drops the socket, and keeps the requests.
    fn hang_up(&mut self, index: usize, state: State) {
        self.reactor.close(index);
        let connection = &mut self.connections[index];
        (connection.state, connection.written, connection.used) = (state, 0, false);
        connection.reader.reset();
    }

    fn fail(&mut self, index: usize, step: Step, cause: impl Display) {
        let requests = &mut self.connections[index].requests;
        self.ledger.fail(step, requests.len(), cause);
        requests.clear();
        self.hang_up(index, State::Down);
    }

    /// Moves to a new socket, where unanswered requests are sent again.
    fn renew(&mut self, index: usize, now: Nanos) {
        self.ledger.report.resent += self.connections[index].written as u64;
        self.hang_up(index, State::Idle);
        if self.shared.plan.reconnect {
            self.advance(index, now);
        } else {
            self.dial(index, now);
        }
    }

    /// Takes on as many requests as there is room for, and sends them.
    fn advance(&mut self, index: usize, now: Nanos) {
        let (depth, paced) = (self.shared.plan.pipeline, self.ledger.is_paced());
        loop {
            let connection = &mut self.connections[index];
            let writable = connection.state == State::Up && self.reactor.unsent(index) == 0;
            if !writable && connection.state != State::Idle {
                return;
            }
            let batch_end = depth.min(connection.written + self.writer.batch());
            while !paced
                && connection.requests.len() < batch_end
                && let Some(request) = self.ledger.issue(now)
            {
                connection.requests.push_back(request);
            }
            let count = connection.requests.len().min(batch_end) - connection.written;
            if count == 0 {
                if paced && connection.requests.len() < depth && !connection.listed {
                    connection.listed = true;
                    self.free.push_back(index);
                }
                return;
            }
            if !writable {
                return self.dial(index, now);
            }
            connection.written += count;
            let bytes = self.writer.requests(count);
            self.ledger.report.bytes_written += bytes.len() as u64;
            self.reactor.send(index, bytes);
            if connection.written == depth {
                return;
            }
        }
    }

    /// Hands requests that are due at the fixed rate to free connections.
    fn dispatch(&mut self, now: Nanos) {
        // Only one round, so that a long backlog can't keep replies from being read.
        for _ in 0..self.free.len() {
            if self.ledger.next_due().is_none_or(|due| due > now) {
                return;
            }
            let Some(index) = self.free.pop_front() else { return };
            let connection = &mut self.connections[index];
            connection.listed = false;
            if matches!(connection.state, State::Up | State::Idle) {
                // Spread thin while keeping up; fill the pipeline only when no other is free.
                let room = self.shared.plan.pipeline - connection.requests.len();
                let count = if self.free.is_empty() { room } else { room.min(1) };
                connection.requests.extend((0..count).map_while(|_| self.ledger.issue(now)));
                self.advance(index, now);
            }
        }
    }

    fn handle(&mut self, event: Event, buffer: &[u8]) {
        let clock = self.shared.clock;
        match event {
            Event::Data(index, length) => {
                self.ledger.report.bytes_read += length as u64;
                if let Err(Malformed(cause)) = self.read(index, &buffer[..length], clock.now()) {
                    self.fail(index, Step::Read, cause);
                }
            }
            Event::Drained(index) => {
                if self.connections[index].written < self.shared.plan.pipeline {
                    self.advance(index, clock.now());
                }
            }
            Event::Connected(index) => {
                self.connections[index].state = State::Up;
                self.advance(index, clock.now());
            }
            Event::Eof(index) => {
                let now = clock.now();
                if let Some(reply) = self.connections[index].reader.at_eof() {
                    self.settle(index, reply, now);
                }
                self.closed(index, Step::Read, "the server closed the connection", now);
            }
            Event::Failed(index, step, errno) => {
                self.closed(index, step, errno.desc(), clock.now())
            }
            Event::Ready(_) => {}
        }
    }

    fn read(&mut self, index: usize, mut data: &[u8], now: Nanos) -> Result<(), Malformed> {
        while !data.is_empty() {
            let connection = &mut self.connections[index];
            if connection.state == State::Closing {
                return Ok(());
            }
            if connection.written == 0 {
                return Err(Malformed("the server sent more than it was asked for"));
            }
            let Some(reply) = connection.reader.read(&self.shared.protocol, &mut data)? else {
                break;
            };
            self.settle(index, reply, now);
            let connection = &mut self.connections[index];
            if reply.closes {
                (connection.state, connection.since) = (State::Closing, now);
            } else if self.shared.plan.reconnect {
                self.renew(index, now);
                return Ok(());
            }
        }
        self.advance(index, now);
        Ok(())
    }

    fn settle(&mut self, index: usize, reply: Reply, now: Nanos) {
        let connection = &mut self.connections[index];
        let Some(request) = connection.requests.pop_front() else { return };
        connection.written -= 1;
        (connection.used, connection.answered) = (true, true);
        if self.ledger.has_expired(request.taken, now) {
            return self.ledger.time_out(request, now);
        }
        self.ledger.answer(request, now);
        let report = &mut self.ledger.report;
        match reply.verdict {
            Verdict::Good => {}
            Verdict::Miss => *report.misses.get_or_insert(0) += 1,
            Verdict::Refusal(status) => {
                report.errors.status += 1;
                report.first_error.get_or_insert_with(|| match status {
                    Some(status) => format!("status {status}"),
                    None => "the server answered with an error".to_owned(),
                });
            }
        }
    }

    /// A server may close a connection between replies, even as a request is on its way.
    fn closed(&mut self, index: usize, step: Step, cause: &str, now: Nanos) {
        let connection = &self.connections[index];
        if connection.used && !connection.reader.is_mid_reply() {
            self.renew(index, now);
        } else if connection.requests.is_empty() && step != Step::Connect {
            self.hang_up(index, State::Down);
        } else {
            self.fail(index, step, cause);
        }
    }

    /// Says whether any request timed out.
    fn expire(&mut self, index: usize, now: Nanos) -> bool {
        let connection = &mut self.connections[index];
        let before = connection.requests.len();
        while let Some(&request) = connection.requests.front()
            && self.ledger.has_expired(request.taken, now)
        {
            connection.requests.pop_front();
            connection.written = connection.written.saturating_sub(1);
            self.ledger.time_out(request, now);
        }
        connection.requests.len() < before
    }

    fn connecting(&self) -> usize {
        self.connections.iter().filter(|connection| connection.state == State::Connecting).count()
    }
}

impl Driver for Streams<'_> {
    fn io(&self) -> Io {
        self.reactor.kind()
    }

    fn ledger(&mut self) -> &mut Ledger {
        &mut self.ledger
    }

    fn connect(&mut self) -> io::Result<()> {
        let Shared { plan, clock, stop, counts, .. } = self.shared;
        let at_once = CONNECTING_AT_ONCE.div_ceil(counts.len());
        let mut undialled = 0..if plan.reconnect { 0 } else { self.connections.len() };
        let mut last_dial = clock.now();
        let last_chance = last_dial + DIALLING_LIMIT;
        while !stop.load(Relaxed)
            && !self.ledger.has_expired(last_dial.min(last_chance), clock.now())
        {
            for index in undialled.by_ref().take(at_once.saturating_sub(self.connecting())) {
                last_dial = clock.now();
                self.dial(index, last_dial);
            }
            if self.connecting() > 0 {
                self.turn(clock.now() + TICK)?;
            } else if undialled.is_empty() {
                break;
            }
        }
        Ok(())
    }

    fn begin(&mut self) {
        for index in 0..self.connections.len() {
            self.connections[index].answered = false;
            self.advance(index, self.shared.clock.now());
        }
        self.tick(self.shared.clock.now());
    }

    fn turn(&mut self, until: Nanos) -> io::Result<()> {
        let now = self.shared.clock.now();
        self.dispatch(now);
        let next_due = self.ledger.next_due().filter(|_| !self.free.is_empty());
        let wake = next_due.map_or(until, |due| due.min(until));
        self.reactor.wait(Duration::from_nanos(wake.saturating_sub(now)))?;
        let mut buffer = std::mem::take(&mut self.buffer);
        while let Some(event) = self.reactor.next(&mut buffer) {
            self.handle(event, &buffer);
        }
        self.buffer = buffer;
        Ok(())
    }

    fn tick(&mut self, now: Nanos) {
        for index in 0..self.connections.len() {
            let Connection { state, since, .. } = self.connections[index];
            let expired = self.expire(index, now);
            match state {
                State::Connecting if self.ledger.has_expired(since, now) => {
                    self.fail(index, Step::Connect, "timed out");
                }
                State::Closing if now.saturating_sub(since) > TICK => self.renew(index, now),
                State::Down => self.renew(index, now),
                State::Up | State::Closing if expired => self.renew(index, now),
                _ => {}
            }
        }
    }

    fn finish(&mut self, now: Nanos) -> io::Result<()> {
        let fronts = self.connections.iter().filter_map(|connection| connection.requests.front());
        self.ledger.finish(now, fronts.map(|request| request.due).min());
        if !self.ledger.is_paced() {
            self.ledger.report.unanswered_connections =
                self.connections.iter().filter(|connection| !connection.answered).count();
        }
        Ok(())
    }
}
