//! Our view of an ML-DSA key.
//!
//! The host's keys stay OpenSSL's. OpenSSL gives us a copy when one first signs or verifies, and
//! frees the copy with the original. Rarely, it has us make a key for the host: see `PREFERENCES`.

use std::cell::Cell;
use std::ffi::CStr;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use aws_lc_rs::encoding::AsRawBytes;
use aws_lc_rs::signature::{KeyPair, PqdsaKeyPair};
use once_cell::race::OnceBox;
use weftls_looma::OwnerId;
use weftls_os::ForkLocal;
use zeroize::Zeroizing;

use crate::lasting::Lasting;
use crate::level::Level;
use crate::provider::MlDsa;
use crate::signing::Permit;
use crate::sys::abi::Selection;
use crate::sys::connection::Connection;
use crate::sys::crypto::HostKey;
use crate::sys::params::{Param, Params, Questions};
use crate::sys::stack::with_room;
use crate::sys::stock::StockKey;

#[derive(Clone)]
pub(crate) struct Key {
    material: Arc<Material>,
    twin: Option<Arc<Twin>>,
}

impl Key {
    /// The key with these values, or else the one that [`Self::give_twin_to`] is handing over.
    pub(crate) fn import(kind: &MlDsa, selection: Selection, values: Params<'_>) -> Option<Self> {
        let secret = |name| values.octets(name).filter(|_| selection.private());
        match (values.octets(PUBLIC), secret(PRIVATE), secret(SEED)) {
            (Some(public), private, seed) if private.is_some() || seed.is_none() => {
                Self::new(kind, public, private, seed)
            }
            (None, None, None) => {
                (IN_TRANSIT.with(Lasting::take)).filter(|key| key.level().name == kind.level.name)
            }
            (public, private, seed) => {
                let whole = Self::complete(kind, private, seed)?;
                public
                    .is_none_or(|public| public == whole.public())
                    .then_some(whole)
            }
        }
    }

    /// Derives the rest of a key from its private part, or else from its seed.
    pub(crate) fn complete(
        kind: &MlDsa,
        private: Option<&[u8]>,
        seed: Option<&[u8]>,
    ) -> Option<Self> {
        with_room(|| {
            let pair = match private {
                Some(private) => PqdsaKeyPair::from_raw_private_key(kind.level.signing, private),
                None => PqdsaKeyPair::from_seed(kind.level.signing, seed?),
            };
            let pair = pair.ok()?;
            let private = pair.private_key().as_raw_bytes().ok()?;
            Self::new(
                kind,
                pair.public_key().as_ref(),
                Some(private.as_ref()),
                seed,
            )
        })?
    }

    fn new(
        kind: &MlDsa,
        public: &[u8],
        private: Option<&[u8]>,
        seed: Option<&[u8]>,
    ) -> Option<Self> {
        let copy = |secret: &[u8]| Zeroizing::new(secret.to_vec());
        (public.len() == kind.level.public_len.into()).then(|| Self {
            material: Arc::new(Material {
                kind: kind.clone(),
                spki: kind.level.spki(public),
                id: OnceBox::new(),
                private: private.map(copy),
                seed: seed.map(copy),
                stock: ForkLocal::empty(),
                has_been_used: false.into(),
            }),
            twin: None,
        })
    }

    /// A copy with only the selected parts, and never with a permit.
    pub(crate) fn duplicate(&self, selection: Selection) -> Option<Self> {
        let values: Vec<_> = self.values(selection).chain([Param::END]).collect();
        Self::import(&self.material.kind, selection, Params::new(&values))
    }

    /// The key with which a connection would sign. `None` if that signature would not come to us,
    /// as with a key that stays inside an HSM.
    pub(crate) fn of(connection: &Connection<'_>) -> Option<Self> {
        IS_WANTED.set(true);
        connection.rehearse_signing();
        IS_WANTED.set(false);
        IN_TRANSIT.with(Lasting::take)
    }

    /// Called whenever a signature begins, so that [`Self::of`] learns the key.
    pub(crate) fn note_use(&self) {
        if IS_WANTED.get() {
            IN_TRANSIT.with(|place| place.put(self.clone()));
        }
    }

    /// Replaces a connection's key, which is this one, with a twin that holds `permit`. When OpenSSL
    /// asks us to sign it passes only the key, so the key has to carry the decision to use Looma.
    pub(crate) fn give_twin_to(
        &self,
        connection: &mut Connection<'_>,
        permit: Option<Permit>,
    ) -> Option<()> {
        let original = match &self.twin {
            Some(twin) => twin.original.clone(),
            None => Arc::new(connection.hold_own_key()?),
        };
        let permit = Mutex::new(permit);
        let twin = Self {
            material: self.material.clone(),
            twin: Some(Arc::new(Twin { permit, original })),
        };
        IN_TRANSIT.with(|place| place.put(twin));
        let is_replaced = connection.replace_own_key(self.level().name);
        IN_TRANSIT.with(Lasting::take);
        is_replaced.then_some(())
    }

    pub(crate) fn ask_for_permit(&self, threshold: u32) -> Option<Permit> {
        let private = self.material.private.as_ref()?;
        Permit::ask(self.level(), self.id(), private, threshold)
    }

    pub(crate) fn take_permit(&self) -> Option<Permit> {
        self.twin.as_ref()?.permit.lock().ok()?.take()
    }

    /// The host's key, if this is its twin.
    pub(crate) fn original(&self) -> Option<&HostKey> {
        Some(&self.twin.as_ref()?.original)
    }

    /// True only the first time that it is asked.
    pub(crate) fn is_first_use(&self) -> bool {
        !self.material.has_been_used.swap(true, Relaxed)
    }

    /// The same key in OpenSSL's own form, which is slow to make and so is made only when needed.
    pub(crate) fn stock(&self) -> Option<Arc<StockKey>> {
        let import = |_: Option<&_>| {
            let values = self.values(Selection::KEY_PAIR).chain([Param::END]);
            let values: Vec<_> = values.collect();
            let mut key = self.material.kind.keys.empty()?;
            key.import(Selection::KEY_PAIR, Params::new(&values))?;
            Some(Arc::new(key))
        };
        // A failed import is cached too, so try again: memory may only have been short for a moment.
        (self.material.stock.get_or_make(import).clone()).or_else(|| import(None))
    }

    pub(crate) fn level(&self) -> &'static Level {
        self.material.kind.level
    }

    pub(crate) fn spki(&self) -> &[u8] {
        &self.material.spki
    }

    /// The SHA-256 of [`Self::spki`]. Our own key and an issuer's are asked for it in every handshake.
    pub(crate) fn id(&self) -> OwnerId {
        let hash = || Box::new(OwnerId::from_spki(self.spki()));
        *self.material.id.get_or_init(hash)
    }

    pub(crate) fn has(&self, selection: Selection) -> bool {
        !selection.private() || self.material.private.is_some() || self.material.seed.is_some()
    }

    pub(crate) fn values(&self, selection: Selection) -> impl Iterator<Item = Param<'_>> {
        (self.parts(selection)).map(|(name, value)| Param::octets(name, value))
    }

    pub(crate) fn answer(&self, mut questions: Questions<'_>) -> Option<()> {
        let level = self.level();
        questions.answer_int(c"bits", 8 * level.public_len)?;
        questions.answer_int(c"security-bits", level.strength)?;
        questions.answer_int(c"max-size", level.signature_len)?;
        questions.answer_empty_text(c"mandatory-digest")?;
        (self.parts(Selection::KEY_PAIR))
            .try_for_each(|(name, value)| questions.answer_octets(name, value))
    }

    fn parts(&self, selection: Selection) -> impl Iterator<Item = (&'static CStr, &[u8])> {
        let Material { private, seed, .. } = &*self.material;
        let secrets = [(PRIVATE, private), (SEED, seed)].into_iter();
        let secrets = secrets.filter(move |_| selection.private());
        let secrets = secrets.filter_map(|(name, value)| Some((name, &value.as_ref()?[..])));
        secrets.chain(selection.public().then_some((PUBLIC, self.public())))
    }

    fn public(&self) -> &[u8] {
        let spki = self.spki();
        &spki[spki.len() - usize::from(self.level().public_len)..]
    }
}

struct Material {
    kind: MlDsa,
    spki: Box<[u8]>,
    id: OnceBox<OwnerId>,
    private: Option<Zeroizing<Vec<u8>>>,
    seed: Option<Zeroizing<Vec<u8>>>,
    stock: ForkLocal<Option<Arc<StockKey>>>,
    has_been_used: AtomicBool,
}

/// What only a key that we have made for one connection has.
struct Twin {
    permit: Mutex<Option<Permit>>,
    original: Arc<HostKey>,
}

thread_local! {
    /// A key on its way between two of our functions, when one calls the other through OpenSSL.
    static IN_TRANSIT: Lasting<Key> = const { Lasting::empty() };
    static IS_WANTED: Cell<bool> = const { Cell::new(false) };
}

pub(crate) const PUBLIC: &CStr = c"pub";
pub(crate) const PRIVATE: &CStr = c"priv";
pub(crate) const SEED: &CStr = c"seed";
