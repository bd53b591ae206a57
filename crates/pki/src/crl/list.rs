//! A revocation list together with its encoding, for those who pass it on.

use std::fmt;
use std::sync::Arc;

use rustls_pki_types::UnixTime;

use super::{Crl, Ledger, Revocation};
use crate::{Certificate, Error, pem};

/// A parsed revocation list. Clones share it.
#[derive(Clone)]
pub struct RevocationList {
    pub(crate) der: Arc<[u8]>,
    pub(crate) crl: Arc<Crl>,
}

impl RevocationList {
    /// Parses one list.
    pub fn from_der(der: &[u8]) -> Result<Self, Error> {
        Ok(Self {
            crl: Arc::new(Crl::from_der(der)?),
            der: der.into(),
        })
    }

    /// Parses the contents of a file of lists, PEM or DER. Errors start with `name`.
    pub fn all_in(name: &str, bytes: &[u8]) -> Result<Vec<Self>, Error> {
        let lists = Self::with_places(name, bytes)?;
        Ok(lists.into_iter().map(|(_, list)| list).collect())
    }

    /// Like [`all_in`](Self::all_in), each with the file and the line that it starts on.
    pub fn with_places(name: &str, bytes: &[u8]) -> Result<Vec<(String, Self)>, Error> {
        let parse = |block: &pem::Block| match Self::from_der(&block.der) {
            Ok(list) => Ok((block.place(name), list)),
            Err(error) => Err(error.at(block.place(name))),
        };
        pem::parse(name, bytes)?.iter().map(parse).collect()
    }

    /// What it says.
    pub fn contents(&self) -> &Crl {
        &self.crl
    }

    /// Its issuer, as text that is safe to print.
    pub fn issuer(&self) -> String {
        self.crl.issuer().to_string()
    }

    /// The list as PEM.
    pub fn to_pem(&self) -> String {
        pem::encode("X509 CRL", &self.der)
    }

    /// What orders the lists of one issuer: the list's number, then its date in seconds.
    pub fn number(&self) -> (Option<u64>, u64) {
        (self.crl.number, self.crl.this_update.as_secs())
    }

    /// When it is due to be replaced, if it says.
    pub fn next_update(&self) -> Option<UnixTime> {
        self.crl.next_update
    }

    /// Whether `issuer`'s key signed it.
    pub fn is_signed_by(&self, issuer: &Certificate) -> bool {
        self.crl.is_signed_by(&issuer.fields())
    }

    /// Whether it says that it is from the issuer of `certificate`, and has its serial number.
    pub fn names(&self, certificate: &Certificate) -> bool {
        let cert = certificate.fields();
        self.crl.revoked.contains_key(cert.serial) && self.crl.may_be_from_issuer_of(&cert)
    }

    /// Whether whoever holds this list can drop `other`, which the same key has signed.
    ///
    /// A higher number is not enough, since a CA that was restored from a backup has forgotten
    /// revocations. But between two lists that do not say what has been pruned, it has to be.
    pub fn supersedes(&self, other: &Self) -> bool {
        if self.number() < other.number() {
            return false;
        }
        let empty = Ledger::default();
        let (ours, theirs) = match (&self.crl.ledger, &other.crl.ledger) {
            (None, None) => return true,
            (ours, theirs) => (ours.as_ref().unwrap_or(&empty), theirs.as_ref()),
        };
        let is_known = |(serial, revocation): (_, &Revocation)| {
            revocation.time.as_secs() <= ours.pruned_through
                || self.crl.revoked.contains_key::<Vec<u8>>(serial)
        };
        ours.includes(theirs.unwrap_or(&empty)) && other.crl.revoked.iter().all(is_known)
    }
}

impl PartialEq for RevocationList {
    fn eq(&self, other: &Self) -> bool {
        self.der == other.der
    }
}

impl fmt::Debug for RevocationList {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RevocationList")
            .field("issuer", &self.crl.issuer().to_string())
            .field("number", &self.crl.number)
            .finish_non_exhaustive()
    }
}
