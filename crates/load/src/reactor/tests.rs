//! Each busy socket gets its turn. Turns are counted, not timed, so a slow machine changes nothing.

use std::io::Write;
use std::os::unix::net::UnixStream;

use super::*;

/// `Auto` is io_uring wherever that is allowed.
const INTERFACES: [Io; 2] = [Io::Epoll, Io::Auto];
/// A socket is read a byte at a time, so this much never runs dry.
const INPUT: &[u8] = &[0; 100];

/// Attaches a new socket, and gives its peer.
fn attach(reactor: &mut dyn Reactor, token: usize) -> UnixStream {
    let (ours, peer) = UnixStream::pair().unwrap();
    ours.set_nonblocking(true).unwrap();
    reactor.attach(token, ours.into(), false).unwrap();
    reactor.limit_reads(token, Some(1));
    peer
}

/// Reads until one socket has given `most` bytes, by when each must have given `least`. Each read
/// must be within `limit`. `refill` runs before each wait.
#[track_caller]
fn assert_fair(
    reactor: &mut dyn Reactor,
    sockets: usize,
    limit: usize,
    (least, most): (usize, usize),
    refill: impl Fn(),
) {
    let (mut received, mut buffer) = (vec![0; sockets], vec![0; READ_SIZE]);
    while received.iter().all(|&bytes| bytes < most) {
        refill();
        reactor.wait(Duration::from_secs(1)).unwrap();
        while let Some(event) = reactor.next(&mut buffer) {
            match event {
                Event::Data(token, bytes @ 1..) if bytes <= limit => received[token] += bytes,
                _ => panic!("{event:?} with {}", reactor.kind()),
            }
        }
    }
    let behind = received.iter().filter(|&&bytes| bytes < least).count();
    assert_eq!(behind, 0, "sockets fell behind with {}", reactor.kind());
}

#[test]
fn more_busy_sockets_than_buffers_take_turns() {
    crate::files::raise_limit(4096).unwrap();
    for io in INTERFACES {
        let mut reactor = open(io).unwrap();
        (0..700).for_each(|token| attach(&mut *reactor, token).write_all(INPUT).unwrap());
        assert_fair(&mut *reactor, 700, 1, (5, 10), || ());
    }
}

#[test]
fn idle_sockets_that_wake_together_take_turns_with_busy_ones() {
    crate::files::raise_limit(4096).unwrap();
    for io in INTERFACES {
        let mut reactor = open(io).unwrap();
        let idle: Vec<_> = (0..700).map(|token| attach(&mut *reactor, token)).collect();
        (0..100).for_each(|_| reactor.wait(Duration::ZERO).unwrap());
        (700..900).for_each(|token| attach(&mut *reactor, token).write_all(INPUT).unwrap());
        idle.iter().for_each(|mut peer| peer.write_all(INPUT).unwrap());
        assert_fair(&mut *reactor, 900, 1, (4, 12), || ());
    }
}

/// Without a limit, one receive takes a buffer for every 16 KiB that waits in its socket, so a few
/// full sockets use up all the buffers.
#[test]
fn full_sockets_that_are_read_without_a_limit_take_turns() {
    let input = vec![0; READ_SIZE];
    crate::files::raise_limit(4096).unwrap();
    for io in INTERFACES {
        let mut reactor = open(io).unwrap();
        let peers: Vec<_> = (0..200).map(|token| attach(&mut *reactor, token)).collect();
        for (token, peer) in peers.iter().enumerate() {
            reactor.limit_reads(token, None);
            peer.set_nonblocking(true).unwrap();
            socket2::SockRef::from(peer).set_send_buffer_size(100_000).unwrap();
        }
        let refill = || peers.iter().for_each(|mut peer| while peer.write(&input).is_ok() {});
        assert_fair(&mut *reactor, 200, READ_SIZE, (2 << 20, 4 << 20), refill);
    }
}
