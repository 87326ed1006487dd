//! A loopback TCP proxy that loses replies on request.

use std::{
    io::{Read, Write},
    net::{Ipv4Addr, Shutdown, TcpListener, TcpStream},
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst},
    },
    thread,
};

pub struct Proxy {
    pub port: u16,
    to_lose: Arc<AtomicUsize>,
}

impl Proxy {
    /// The requests whose replies can be lost are those that hold `mark`.
    pub fn to(server_port: u16, mark: &'static str) -> Self {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
        let proxy = Self { port: listener.local_addr().unwrap().port(), to_lose: Arc::default() };
        let to_lose = proxy.to_lose.clone();
        thread::spawn(move || {
            for client in listener.incoming().flatten() {
                let Ok(server) = TcpStream::connect((Ipv4Addr::LOCALHOST, server_port)) else { continue };
                let (to_lose, doomed) = (to_lose.clone(), Arc::new(AtomicBool::new(false)));
                let is_doomed = doomed.clone();
                relay(&server, &client, move |_| !is_doomed.load(SeqCst));
                relay(&client, &server, move |request| {
                    let is_marked = memchr::memmem::find(request, mark.as_bytes()).is_some();
                    if is_marked && to_lose.fetch_update(SeqCst, SeqCst, |left| left.checked_sub(1)).is_ok() {
                        doomed.store(true, SeqCst);
                    }
                    true
                });
            }
        });
        proxy
    }

    /// The next `count` marked requests reach the server, whose reply then cuts the connection.
    pub fn lose(&self, count: usize) {
        self.to_lose.store(count, SeqCst);
    }

    pub fn has_lost_them(&self) -> bool {
        self.to_lose.load(SeqCst) == 0
    }
}

fn relay(from: &TcpStream, to: &TcpStream, passes: impl Fn(&[u8]) -> bool + Send + 'static) {
    let (mut from, mut to) = (from.try_clone().unwrap(), to.try_clone().unwrap());
    to.set_nodelay(true).unwrap();
    thread::spawn(move || {
        let mut buffer = vec![0; 1 << 16];
        while let Ok(length @ 1..) = from.read(&mut buffer)
            && passes(&buffer[..length])
            && to.write_all(&buffer[..length]).is_ok()
        {}
        to.shutdown(Shutdown::Both).ok();
    });
}
