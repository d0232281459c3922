//! A store that keeps journals in this process's memory. It has no index.

use std::collections::HashMap;

use async_trait::async_trait;
use bytes::Bytes;
use parking_lot::Mutex;

use super::{Append, Store};
use crate::{
    error::Result,
    journal::{Name, Nonce},
};

#[derive(Default)]
pub struct MemoryStore(Mutex<HashMap<Name, (Nonce, Vec<Bytes>)>>);

#[async_trait]
impl Store for MemoryStore {
    async fn append(&self, append: &Append) -> Result<bool> {
        let mut runs = self.0.lock();
        match runs.get_mut(&append.start.run_id) {
            Some((nonce, entries)) if *nonce == append.nonce && entries.len() as u64 == append.seq => {
                entries.push(append.bytes.clone());
            }
            None if append.seq == 0 => {
                drop(runs.insert(append.start.run_id.clone(), (append.nonce, vec![append.bytes.clone()])))
            }
            _ => return Ok(false),
        }
        Ok(true)
    }

    async fn load(&self, run_id: &str, start: u64) -> Result<Vec<Bytes>> {
        let runs = self.0.lock();
        Ok(runs.get(run_id).and_then(|(_, entries)| entries.get(start as usize..)).unwrap_or_default().to_vec())
    }

    async fn delete(&self, run_id: &str) -> Result<()> {
        self.0.lock().remove(run_id);
        Ok(())
    }

    async fn run_ids(&self) -> Result<Vec<Name>> {
        let mut ids: Vec<_> = self.0.lock().keys().cloned().collect();
        ids.sort();
        Ok(ids)
    }
}
