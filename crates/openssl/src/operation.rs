//! One ML-DSA signing or verification.
//!
//! libssl and X.509 begin with no options, and then sign or verify in one call. Only that pattern is
//! handled here. Anything else hands the operation to OpenSSL's own code for good.

use std::ffi::CStr;
use std::sync::Arc;

use weftls_looma::{ParameterSet, Proof, key_spent_by};

use crate::key::Key;
use crate::memory::Fact;
use crate::provider::{MlDsa, Provider};
use crate::sys::abi::Output;
use crate::sys::params::Params;
use crate::sys::stack::with_room;
use crate::sys::stock::{Purpose, StockOperation};
use crate::verifying::{Expected, Role};

pub(crate) struct Operation {
    provider: Arc<Provider>,
    kind: MlDsa,
    begun: Option<(Key, Purpose)>,
    expected: Option<Expected>,
    stock: Option<StockOperation>,
}

impl Operation {
    pub(crate) fn new(provider: Arc<Provider>, kind: MlDsa) -> Self {
        Self {
            provider,
            kind,
            begun: None,
            expected: None,
            stock: None,
        }
    }

    /// With no key, it begins again with the one that it has.
    pub(crate) fn begin(
        &mut self,
        purpose: Purpose,
        key: Option<&Key>,
        digest: Option<&CStr>,
        options: Params<'_>,
    ) -> Option<()> {
        self.expected = Expected::take();
        let earlier = self.begun.take().map(|(key, _)| key);
        if key.is_some() {
            self.stock = None;
        }
        let key = key.cloned().or(earlier)?;
        if key.level().name != self.kind.level.name {
            return None;
        }
        key.note_use();
        let is_simple = matches!(purpose, Purpose::DigestSign | Purpose::DigestVerify)
            && digest.is_none()
            // libssl 4 always passes this option, and ML-DSA ignores it.
            && options.has_nothing_but(c"tls-version");
        if !is_simple && self.stock.is_none() {
            self.stock = Some(self.kind.scheme.operation(key.stock()?)?);
        }
        self.begun = Some((key, purpose));
        (self.stock.as_mut()).map_or(Some(()), |stock| stock.begin(purpose, digest, options))
    }

    pub(crate) fn sign(&mut self, message: &[u8], output: Output<'_>) -> Option<()> {
        let (key, purpose) = self.begun.clone()?;
        let (settings, level) = (&self.provider.settings, key.level());
        if self.stock.is_some() || Role::signing(message).is_none() {
            return self.stock()?.sign(purpose, message, output);
        }
        let plain_len = level.signature_len.into();
        if output.asks_for_length() {
            return output.state_length(match key.original().is_some() {
                true => level.looma_set().max_signature_len(plain_len),
                false => plain_len,
            });
        }
        let name = level.name.to_string_lossy();
        match key.take_permit().and_then(|permit| permit.sign(message)) {
            Some(signature) => {
                settings.log(format_args!("signed looma {name}"));
                if let Some((batch, i)) = key_spent_by(&signature, level.looma_set()) {
                    settings.log(format_args!("one-time key spent batch={batch} index={i}"));
                }
                output.write(&signature)
            }
            None => {
                settings.log(format_args!("signed plain {name}"));
                match key.original() {
                    Some(original) => original.sign_with_default_provider(message, output),
                    None => self.stock()?.sign(purpose, message, output),
                }
            }
        }
    }

    pub(crate) fn verify(&mut self, message: &[u8], signature: &[u8]) -> Option<()> {
        let expected = self.expected.take();
        let (key, purpose) = self.begun.as_ref()?;
        // No Looma signature has ML-DSA's length.
        let is_plain = signature.len() == key.level().signature_len.into();
        let is_valid = match (expected.filter(|_| !is_plain), &mut self.stock) {
            (Some(expected), _) => {
                with_room(|| self.verify_looma(key, expected, message, signature))?
            }
            (None, Some(stock)) => stock.verify(*purpose, message, signature).is_some(),
            (None, None) if is_plain => with_room(|| self.verify_plain(key, message, signature))?,
            (None, None) => {
                if Role::signing(message)
                    .and(ParameterSet::of_signature(signature))
                    .is_some()
                {
                    self.refuse(UNANNOUNCED);
                }
                false
            }
        };
        is_valid.then_some(())
    }

    /// Hands the operation to OpenSSL's own code.
    pub(crate) fn stock(&mut self) -> Option<&mut StockOperation> {
        if self.stock.is_none() {
            let (key, purpose) = self.begun.as_ref()?;
            let mut stock = self.kind.scheme.operation(key.stock()?)?;
            stock.begin(*purpose, None, Params::NONE)?;
            self.stock = Some(stock);
        }
        self.stock.as_mut()
    }

    pub(crate) fn settable(&self) -> Params<'static> {
        self.kind.scheme.settable(self.stock.as_ref())
    }

    pub(crate) fn duplicate(&self) -> Option<Self> {
        let mut copy = Self::new(self.provider.clone(), self.kind.clone());
        copy.begun.clone_from(&self.begun);
        if let Some(stock) = &self.stock {
            copy.stock = Some(stock.duplicate()?);
        }
        Some(copy)
    }

    fn verify_plain(&self, key: &Key, message: &[u8], signature: &[u8]) -> bool {
        let (settings, level) = (&self.provider.settings, key.level());
        let name = level.name.to_string_lossy();
        let fact = (settings.remembered_chains)
            .then(|| Fact::about(key.id().as_bytes(), message, signature));
        let fact = fact.flatten();
        if fact.is_some_and(Fact::is_known) {
            settings.log(format_args!("remembered {name}"));
            return true;
        }
        if !level.verifies(key.spki(), message, signature) {
            return false;
        }
        if let Some(fact) = fact {
            fact.remember();
        } else if Role::signing(message).is_some() {
            settings.log(format_args!("verified plain {name}"));
        }
        true
    }

    fn verify_looma(
        &self,
        key: &Key,
        expected: Expected,
        message: &[u8],
        signature: &[u8],
    ) -> bool {
        let (settings, level) = (&self.provider.settings, key.level());
        let name = level.name.to_string_lossy();
        let outcome = expected.verify_looma(level, key.spki(), message, signature);
        match &outcome {
            Ok(Proof::Owner) => settings.log(format_args!("verified plain {name}")),
            Ok(_) => settings.log(format_args!("verified looma {name}")),
            Err(reason) => self.refuse(reason),
        }
        outcome.is_ok()
    }

    fn refuse(&self, reason: &str) {
        let refusal = format!("refused the peer's signature: {reason}");
        self.provider.settings.log(format_args!("{refusal}"));
        self.provider.library.crypto.report(&refusal);
    }
}

const UNANNOUNCED: &str = "it is Looma's, and this program's own security callback keeps the provider \
    from following the handshake; take weftls_looma out of its signature algorithms, or set \
    looma_verifying = off";
