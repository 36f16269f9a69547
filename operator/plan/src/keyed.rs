//! Values that the operator and the gateways each derive from the instance's key, and so never have to exchange.

use hmac::{Hmac, KeyInit, Mac};
use mcplane_crds::McpServer;
use secrecy::ExposeSecret;
use sha2::Sha256;

use crate::keys::Keys;

impl Keys {
    /// A digest that may be published although `text` holds secrets: without the key, no guess can be checked.
    pub fn fingerprint(&self, text: &str) -> String {
        self.mac("fingerprint", text)[..32].to_owned()
    }

    /// What a gateway shows to one server's sidecar. It is of no use with any other.
    pub fn sidecar_token(&self, server: &McpServer) -> String {
        self.mac("sidecar token", server.metadata.uid.as_deref().unwrap_or_default())
    }

    fn mac(&self, purpose: &str, text: &str) -> String {
        let mac = Hmac::<Sha256>::new_from_slice(self.key.expose_secret().as_bytes()).expect("HMAC takes any key");
        hex::encode(mac.chain_update(purpose).chain_update([0]).chain_update(text).finalize().into_bytes())
    }
}
