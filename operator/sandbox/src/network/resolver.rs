//! Answers a server's DNS questions about the names that it may reach, and remembers which address was which name.
//!
//! The addresses are the real ones, since some servers refuse a reserved address. Only IPv4 ones are given: the relay
//! dials by name, so a host with IPv6 alone is reached too.

use std::collections::VecDeque;
use std::hash::{BuildHasher, RandomState};
use std::net::{IpAddr, Ipv4Addr};
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::net::{UdpSocket, lookup_host};
use tokio::task::JoinSet;

use super::allowed::users_proxy;
use super::question::DnsQuestion;
use super::{Allowed, Attempt, Refusal};

const MAX_QUESTIONS: usize = 32;
const MAX_REMEMBERED: usize = 4096;
/// More would not fit in one datagram.
const MAX_ANSWERS: usize = 8;
/// The start of 198.19.0.0/16, which is set aside for tests of networks.
const STAND_INS: u32 = 0xc613_0000;

pub struct Resolver {
    allowed: Arc<Allowed>,
    /// The newest first.
    given: Mutex<VecDeque<(IpAddr, String)>>,
    hasher: RandomState,
}

impl Resolver {
    pub fn new(allowed: Arc<Allowed>) -> Self {
        Self { allowed, given: Mutex::default(), hasher: RandomState::new() }
    }

    /// The name for which the server was given this address, or else the address. Names can share one.
    pub fn host_of(&self, address: IpAddr, port: u16) -> String {
        // The client has connected by now, and will not try the other family's address as it would outside.
        if address == Ipv4Addr::LOCALHOST {
            return "localhost".into();
        }
        let given = self.given.lock();
        let mut names = given.iter().filter(|(other, _)| *other == address).map(|(_, name)| name);
        let listed = names.clone().find(|name| self.allowed.has_name_and_port(name, port));
        let name = listed.or_else(|| names.next().filter(|_| !self.allowed.has_address(address, port)));
        name.cloned().unwrap_or_else(|| address.to_string())
    }

    pub async fn serve(self: &Arc<Self>, socket: UdpSocket) {
        let socket = Arc::new(socket);
        let mut questions = JoinSet::new();
        let mut buffer = [0; 1232];
        while let Ok((length, asker)) = socket.recv_from(&mut buffer).await {
            while questions.try_join_next().is_some() {}
            if questions.len() >= MAX_QUESTIONS {
                questions.join_next().await;
            }
            let question = buffer[..length].to_vec();
            let socket = socket.clone();
            let resolver = self.clone();
            questions.spawn(async move { socket.send_to(&resolver.answer(&question).await?, asker).await.ok() });
        }
    }

    async fn answer(&self, bytes: &[u8]) -> Option<Vec<u8>> {
        let question = DnsQuestion::parse(bytes)?;
        let name = &question.name;
        let is_listed = question.has_plain_name() && self.allowed.has_name(name);
        if !question.asks_for_ipv4() {
            return question.reply(is_listed, &[]);
        }
        let refusal = (!is_listed).then_some(Refusal::NotListed);
        (self.allowed.on_attempt)(&Attempt { host: name, port: None, refusal });
        let addresses = if is_listed { self.look_up(name).await } else { Vec::new() };
        question.reply(!addresses.is_empty(), &addresses)
    }

    async fn look_up(&self, name: &str) -> Vec<Ipv4Addr> {
        let found: Vec<_> = lookup_host((name, 0)).await.into_iter().flatten().map(|found| found.ip()).collect();
        let as_v4 = |address: &IpAddr| if let IpAddr::V4(address) = address { Some(*address) } else { None };
        // Loopback inside is not the machine's, and its name would be mistaken for a connection to `localhost`.
        let is_usable = |address: &Ipv4Addr| !address.is_loopback() && !address.is_unspecified();
        let mut addresses: Vec<_> = found.iter().filter_map(as_v4).filter(is_usable).take(MAX_ANSWERS).collect();
        if addresses.is_empty() && (!found.is_empty() || users_proxy(name, 443).is_some()) {
            addresses.push((STAND_INS | u32::from(self.hasher.hash_one(name) as u16).clamp(1, 0xfffe)).into());
        }
        let mut given = self.given.lock();
        given.retain(|(address, other)| other != name || !addresses.iter().any(|new| new == address));
        addresses.iter().for_each(|address| given.push_front(((*address).into(), name.into())));
        given.truncate(MAX_REMEMBERED);
        addresses
    }
}
