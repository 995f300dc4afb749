//! Taking part among the hosts that are at work in a store, for as long as a tool needs their rights.

use std::collections::BTreeMap;
use std::sync::Arc;

use shunt_log::Store;
use shunt_logfs::{Hosts, SyncUrl};

/// By the store's path.
#[derive(Default)]
pub struct Company(BTreeMap<Vec<u8>, Option<Hosts>>);

impl Company {
    /// Without `sync`, the environment says how hosts talk.
    pub fn join(&mut self, store: &Arc<Store>, sync: Option<&SyncUrl>) {
        self.0.entry(store.path().into()).or_insert_with(|| {
            let hosts = Hosts::are_at_work(store).then(|| Hosts::open(store).ok()).flatten()??;
            // Under a job's hooks, an envoy could wait for itself.
            let is_kept = crate::run::is_hooked() && hosts.has_envoy();
            (is_kept || hosts.stand(sync.or(SyncUrl::from_environment().as_ref())).is_ok()).then_some(hosts)
        });
    }
}
