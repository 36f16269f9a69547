//! Finding servers in registries. Nothing here runs, and nothing is loaded, until someone searches or installs.

mod describe;
mod installed;
mod lookup;
mod mirror;
mod search;
mod source;

use std::collections::HashMap;
use std::sync::Arc;

use mcplane_registry::client::Client;
use parking_lot::Mutex;
use url::Url;

pub use self::describe::{ConnectionView, Description, Found};
pub use self::installed::{Installation, Standing};
use self::lookup::Outage;
use self::mirror::Mirror;
pub use self::search::{Hit, Results, Search, SourceState};
pub use self::source::{KeyOrigin, Source, key_secret};

#[derive(Default)]
pub struct Registries {
    client: Client,
    mirrors: Mutex<HashMap<Url, Arc<Mirror>>>,
    /// By the registry and key that met them.
    outages: Mutex<HashMap<String, Outage>>,
    standings: installed::Standings,
}
