//! The connections that have not shown a host's key yet. They are few, and a newcomer pushes an old
//! one out, so slow or idle ones keep no host out.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::net::IpAddr;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::sync::oneshot;
use tokio::time::{Instant, sleep};

use crate::lock::lock;

/// Each gets this long, so that many hosts which start at once do not push each other out.
const LEAST_STAY: Duration = Duration::from_secs(1);
const LOOK_EVERY: Duration = Duration::from_millis(5);

/// By their network, and then in the order of their coming. To drop a sender ends its connection.
type Guests = BTreeMap<IpAddr, BTreeMap<u64, (Instant, oneshot::Sender<()>)>>;

pub(super) struct Lobby {
    capacity: usize,
    inner: Mutex<Inner>,
}

#[derive(Default)]
struct Inner {
    guests: Guests,
    present: usize,
    ever: u64,
}

/// A place in the lobby, until it is dropped.
pub(super) struct Ticket {
    lobby: Arc<Lobby>,
    network: IpAddr,
    number: u64,
}

impl Lobby {
    pub fn new(capacity: usize) -> Arc<Self> {
        Arc::new(Self {
            capacity,
            inner: Mutex::default(),
        })
    }

    /// The receiver ends once the connection is pushed out, or has left.
    pub async fn enter(self: &Arc<Self>, address: IpAddr) -> (Ticket, oneshot::Receiver<()>) {
        while !self.make_room() {
            sleep(LOOK_EVERY).await;
        }
        let (sender, receiver) = oneshot::channel();
        let network: IpAddr = network_of(address);
        let mut inner = lock(&self.inner);
        inner.present += 1;
        inner.ever += 1;
        let number: u64 = inner.ever;
        let guests = inner.guests.entry(network).or_default();
        guests.insert(number, (Instant::now(), sender));
        let ticket = Ticket {
            lobby: self.clone(),
            network,
            number,
        };
        (ticket, receiver)
    }

    /// The oldest of the network that has the most goes first.
    fn make_room(&self) -> bool {
        let mut inner = lock(&self.inner);
        if inner.present < self.capacity {
            return true;
        }
        let oldest = inner.guests.iter().filter_map(|(network, guests)| {
            let (number, (since, _)) = guests.first_key_value()?;
            Some((guests.len(), Reverse(*number), *since, *network))
        });
        match oldest.max() {
            Some((_, Reverse(number), since, network)) if since.elapsed() >= LEAST_STAY => {
                inner.remove(network, number);
                true
            }
            _ => false,
        }
    }
}

impl Inner {
    fn remove(&mut self, network: IpAddr, number: u64) {
        let Some(guests) = self.guests.get_mut(&network) else {
            return;
        };
        if guests.remove(&number).is_some() {
            self.present -= 1;
        }
        if guests.is_empty() {
            self.guests.remove(&network);
        }
    }
}

impl Drop for Ticket {
    fn drop(&mut self) {
        lock(&self.lobby.inner).remove(self.network, self.number);
    }
}

/// One machine may have a whole /64.
fn network_of(address: IpAddr) -> IpAddr {
    match address {
        IpAddr::V4(_) => address,
        IpAddr::V6(address) => IpAddr::V6((address.to_bits() >> 64 << 64).into()),
    }
}

#[cfg(test)]
mod tests {
    use tokio::sync::oneshot::error::TryRecvError;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_newcomer_pushes_out_the_oldest_of_the_busiest_network_once_that_has_had_its_time() {
        let lobby = Lobby::new(3);
        let began = Instant::now();
        let mut guests = Vec::new();
        for address in ["192.0.2.1", "2001:db8::1", "2001:db8::2", "192.0.2.2"] {
            guests.push(lobby.enter(address.parse().unwrap()).await);
        }
        assert_eq!(began.elapsed().as_secs(), 1);
        let is_out = guests
            .iter_mut()
            .map(|(_, end)| end.try_recv() == Err(TryRecvError::Closed));
        assert_eq!(is_out.collect::<Vec<_>>(), [false, true, false, false]);
        drop(guests);
        assert_eq!(lock(&lobby.inner).present, 0);
    }
}
