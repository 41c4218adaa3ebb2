//! A TCP proxy on loopback that can be cut, as a load balancer can.

use std::{
    io,
    net::{Shutdown, SocketAddr, TcpListener, TcpStream},
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst},
    },
    thread,
};

use crate::support::eventually;

pub struct Proxy {
    pub address: SocketAddr,
    state: Arc<State>,
}

#[derive(Default)]
struct State {
    is_cut: AtomicBool,
    is_closed: AtomicBool,
    connections: AtomicUsize,
}

impl Proxy {
    pub fn to(server: SocketAddr) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let proxy = Self { address: listener.local_addr().unwrap(), state: Arc::default() };
        let state = proxy.state.clone();
        thread::spawn(move || {
            for client in listener.incoming().flatten().take_while(|_| !state.is_closed.load(SeqCst)) {
                state.connections.fetch_add(1, SeqCst);
                if !state.is_cut.load(SeqCst) {
                    let server = TcpStream::connect(server).unwrap();
                    forward(&client, &server);
                    forward(&server, &client);
                }
            }
        });
        proxy
    }

    /// New connections are closed at once. Open ones stay, so a prober that reused one would notice nothing.
    pub fn cut(&self) {
        self.state.is_cut.store(true, SeqCst);
    }

    pub fn mend(&self) {
        self.state.is_cut.store(false, SeqCst);
    }

    pub fn wait_for_connections(&self, more: usize) {
        let count = || self.state.connections.load(SeqCst);
        let wanted = count() + more;
        eventually("more connections arrive", || count() >= wanted);
    }
}

fn forward(from: &TcpStream, to: &TcpStream) {
    let (mut from, mut to) = (from.try_clone().unwrap(), to.try_clone().unwrap());
    to.set_nodelay(true).unwrap();
    thread::spawn(move || {
        let _ = io::copy(&mut from, &mut to);
        to.shutdown(Shutdown::Both)
    });
}

impl Drop for Proxy {
    fn drop(&mut self) {
        self.state.is_closed.store(true, SeqCst);
        // Wakes the listener.
        drop(TcpStream::connect(self.address));
    }
}
