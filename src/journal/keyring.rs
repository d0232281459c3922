//! Authenticated encryption of an entry's body.
//!
//! A sealed body is 4 bytes that name the key, a 24-byte salt, and AES-256-GCM under a key that HKDF-SHA256 derives
//! from the salt. No derived key is used twice, so there is no limit to how many entries one key may seal.

use aws_lc_rs::{
    aead::{AES_256_GCM, Aad, LessSafeKey, Nonce, UnboundKey},
    hkdf::{HKDF_SHA256, Salt},
    hmac,
};

use super::Unreadable;

const NAME: usize = 4;
const SALT: usize = 24;

/// The encryption keys, of which the first seals new entries. The type has no `Debug`, which would show the keys.
#[derive(Default)]
pub struct Keyring(Vec<([u8; NAME], [u8; 32])>);

fn derive(key: &[u8], salt: &[u8]) -> (LessSafeKey, Nonce) {
    let secret = Salt::new(HKDF_SHA256, salt).extract(key);
    let derived = secret.expand(&[b"perdure entry"], &AES_256_GCM).expect("one key is within HKDF's limit");
    (LessSafeKey::new(UnboundKey::from(derived)), Nonce::assume_unique_for_key([0; 12]))
}

impl Keyring {
    pub fn new(keys: Vec<[u8; 32]>) -> Self {
        let name = |key: &[u8; 32]| {
            let tag = hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, key), b"perdure key name");
            *tag.as_ref().first_chunk().expect("a tag is longer than a name")
        };
        Self(keys.into_iter().map(|key| (name(&key), key)).collect())
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Encrypts a body. `associated_data` says where the entry belongs, and is needed to decrypt it.
    pub(super) fn seal(&self, associated_data: &[u8], mut body: Vec<u8>) -> Vec<u8> {
        let ((name, key), mut salt) = (&self.0[0], [0; SALT]);
        getrandom::fill(&mut salt).expect("the system has a source of randomness");
        let (key, nonce) = derive(key, &salt);
        key.seal_in_place_append_tag(nonce, Aad::from(associated_data), &mut body)
            .expect("an entry is within GCM's limit");
        [&name[..], &salt, &body].concat()
    }

    pub(super) fn open(&self, associated_data: &[u8], sealed: &[u8]) -> Result<Vec<u8>, Unreadable> {
        let (head, body) = sealed.split_at_checked(NAME + SALT).ok_or(Unreadable::Forged)?;
        let (_, key) = self.0.iter().find(|(name, _)| head.starts_with(name)).ok_or(Unreadable::NoKey)?;
        let ((key, nonce), mut body) = (derive(key, &head[NAME..]), body.to_vec());
        let length =
            key.open_in_place(nonce, Aad::from(associated_data), &mut body).map_err(|_| Unreadable::Forged)?.len();
        body.truncate(length);
        Ok(body)
    }
}
