use std::io::Write;
use std::os::unix::net::UnixStream;

use super::*;

/// More sockets have input than io_uring has buffers for, and none of them ever runs dry.
#[test]
fn every_busy_socket_gets_its_turn() {
    const SOCKETS: usize = 700;
    // `Auto` is io_uring wherever that is allowed.
    for io in [Io::Epoll, Io::Auto] {
        let mut reactor = open(io).unwrap();
        for token in 0..SOCKETS {
            let (ours, mut peer) = UnixStream::pair().unwrap();
            peer.write_all(&[0; 100]).unwrap();
            ours.set_nonblocking(true).unwrap();
            reactor.attach(token, ours.into(), false).unwrap();
            reactor.limit_reads(token, Some(1));
        }
        let (mut reads, mut buffer) = ([0; SOCKETS], vec![0; READ_SIZE]);
        while reads.iter().all(|&count| count < 10) {
            reactor.wait(Duration::from_secs(1)).unwrap();
            while let Some(event) = reactor.next(&mut buffer) {
                let Event::Data(token, 1) = event else { panic!("{event:?} with {io}") };
                reads[token] += 1;
            }
        }
        let behind = reads.iter().filter(|&&count| count < 5).count();
        assert_eq!(behind, 0, "sockets fell behind with {}", reactor.kind());
    }
}
