//! Reads a server's DNS question, and writes the reply to it.

use std::net::Ipv4Addr;

use simple_dns::rdata::RData;
use simple_dns::{CLASS, Packet, PacketFlag, Question, RCODE, ResourceRecord, TYPE};

const TTL_SECONDS: u32 = 30;

/// The first question of a packet.
pub struct DnsQuestion<'a> {
    id: u16,
    asked: Question<'a>,
    /// In lowercase.
    pub name: String,
}

impl<'a> DnsQuestion<'a> {
    pub fn parse(bytes: &'a [u8]) -> Option<Self> {
        let packet = Packet::parse(bytes).ok()?;
        let asked = packet.questions.first()?.clone();
        Some(Self { id: packet.id(), name: asked.qname.to_string().to_ascii_lowercase(), asked })
    }

    /// DNS allows any byte in a name, and the system's resolver could read some of them in another way.
    pub fn has_plain_name(&self) -> bool {
        self.name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-._".contains(&byte))
    }

    pub fn asks_for_ipv4(&self) -> bool {
        self.asked.qtype == TYPE::A.into()
    }

    pub fn reply(&self, name_exists: bool, addresses: &[Ipv4Addr]) -> Option<Vec<u8>> {
        let mut reply = Packet::new_reply(self.id);
        reply.set_flags(PacketFlag::RECURSION_DESIRED | PacketFlag::RECURSION_AVAILABLE);
        reply.questions.push(self.asked.clone());
        if !name_exists {
            *reply.rcode_mut() = RCODE::NameError;
        }
        let record = |address: &Ipv4Addr| {
            ResourceRecord::new(self.asked.qname.clone(), CLASS::IN, TTL_SECONDS, RData::A((*address).into()))
        };
        reply.answers.extend(addresses.iter().map(record));
        reply.build_bytes_vec_compressed().ok()
    }
}
