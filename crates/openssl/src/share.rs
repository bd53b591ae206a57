//! Key shares. libssl sees each group as a KEM: the client makes a key, and the server encapsulates.

use std::sync::{Arc, Mutex};

use weftls_kex::{Group, Offer};

use crate::provider::{Provider, hqc_groups};
use crate::sys::abi::{Output, Selection};
use crate::sys::params::{Param, Params, Questions, Receiver};
use crate::sys::stack::with_room;
use crate::sys::stock::StockKey;

#[derive(Clone)]
pub(crate) enum ShareKey {
    Handshake(Arc<Share>),
    /// An `X25519MLKEM768` key that is not for TLS. Only these can be exported whole.
    Stock(Arc<StockKey>),
}

impl From<StockKey> for ShareKey {
    fn from(key: StockKey) -> Self {
        Self::Stock(Arc::new(key))
    }
}

/// A key that is about to be made.
pub(crate) struct Order {
    provider: Arc<Provider>,
    selection: Selection,
    is_hqc: bool,
    /// Only libssl names the group, so a key without one is not for TLS.
    group: Option<Group>,
}

impl Order {
    pub(crate) fn new(provider: Arc<Provider>, selection: Selection, is_hqc: bool) -> Self {
        Self {
            provider,
            selection,
            is_hqc,
            group: None,
        }
    }

    pub(crate) fn set(&mut self, values: Params<'_>) -> Option<()> {
        if let Some(name) = values.text(c"group") {
            self.group = Some(match self.is_hqc {
                true => hqc_groups().find(|group| group.name().as_bytes() == name)?,
                false => Group::X25519MLKEM768,
            });
        }
        Some(())
    }

    pub(crate) fn fill(&self) -> Option<ShareKey> {
        let Some(group) = self.group else {
            let stock = (!self.is_hqc).then_some(&self.provider.hybrid)?;
            return stock.generate(self.selection).map(ShareKey::from);
        };
        // A server asks for an empty key, and puts the client's share in it.
        let offer = match self.selection.private() {
            true => Some(run(group, || group.offer())?.ok()?),
            false => None,
        };
        Some(ShareKey::Handshake(Arc::new(Share {
            provider: self.provider.clone(),
            group,
            public: offer.as_ref().map(|offer| offer.share().to_vec()),
            offer: Mutex::new(offer),
        })))
    }
}

/// A client's share, as either side holds it.
pub(crate) struct Share {
    provider: Arc<Provider>,
    group: Group,
    public: Option<Vec<u8>>,
    /// The client's private key, until its one use.
    offer: Mutex<Option<Offer>>,
}

impl Share {
    pub(crate) fn set(&mut self, values: Params<'_>) -> Option<()> {
        let Some(public) = values.octets(ENCODED) else {
            return Some(());
        };
        let fits = self.public.is_none() && public.len() == self.group.offer_len();
        fits.then(|| self.public = Some(public.to_vec()))
    }

    pub(crate) fn has(&self, selection: Selection) -> bool {
        (!selection.public() || self.public.is_some())
            && (!selection.private() || self.offer.lock().is_ok_and(|offer| offer.is_some()))
    }

    pub(crate) fn export(&self, selection: Selection, to: &Receiver) -> Option<()> {
        let public = self.public.as_ref().filter(|_| !selection.private())?;
        to.send([Param::octets(c"pub", public)])
    }

    pub(crate) fn matches(&self, other: &Self) -> bool {
        self.group == other.group && self.public == other.public
    }

    pub(crate) fn answer(&self, mut questions: Questions<'_>) -> Option<()> {
        let strength = self.group.security_bits();
        // OpenSSL gives the number in ML-KEM's name. HQC has no such number.
        let is_hybrid = self.group == Group::X25519MLKEM768;
        questions.answer_int(c"bits", if is_hybrid { 768 } else { strength })?;
        questions.answer_int(c"security-bits", strength)?;
        questions.answer_int(c"max-size", self.group.answer_len().try_into().ok()?)?;
        (self.public.iter()).try_for_each(|public| questions.answer_octets(ENCODED, public))
    }

    pub(crate) fn encapsulate(&self, answer: Output<'_>, secret: Output<'_>) -> Option<()> {
        let group = self.group;
        if answer.asks_for_length() {
            answer.state_length(group.answer_len())?;
            return secret.state_length(group.secret_len());
        }
        let offer = self.public.as_ref()?;
        let (share, shared) = run(group, || group.answer(offer))?.ok()?;
        self.provider
            .settings
            .log(format_args!("exchanged {group}"));
        answer.write(&share)?;
        secret.write(&shared)
    }

    pub(crate) fn decapsulate(&self, answer: &[u8], secret: Output<'_>) -> Option<()> {
        let group = self.group;
        if secret.asks_for_length() {
            return secret.state_length(group.secret_len());
        }
        let offer = self.offer.lock().ok()?.take()?;
        let shared = run(group, || offer.finish(answer))?.ok()?;
        self.provider
            .settings
            .log(format_args!("exchanged {group}"));
        secret.write(&shared)
    }
}

/// Runs a step of the key exchange. The HQC groups may use aws-lc's generator, so they hold off forks.
fn run<T>(group: Group, step: impl FnOnce() -> T) -> Option<T> {
    with_room(|| match group == Group::X25519MLKEM768 {
        true => step(),
        false => weftls_os::without_forks(step),
    })
}

pub(crate) const ENCODED: &std::ffi::CStr = c"encoded-pub-key";
