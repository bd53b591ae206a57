//! Builds certificates and revocation lists element by element.

use weftls_pki::PrivateKey;

use super::*;

/// A key and its certificate. Every serial number is 1.
#[derive(Clone)]
pub(crate) struct Party {
    pub(crate) name: Vec<u8>,
    pub(crate) key: PrivateKey,
    pub(crate) der: Vec<u8>,
}

impl Party {
    /// With no extensions, it is of version 1.
    pub(crate) fn root(common_name: &str, extensions: &[Vec<u8>]) -> Self {
        let mut root = Self::uncertified(common_name);
        let extensions = Some(extensions).filter(|it| !it.is_empty());
        root.der = root.sign(&root.body(&root.name, extensions));
        root
    }

    pub(crate) fn issue(&self, common_name: &str, extensions: &[Vec<u8>]) -> Self {
        let mut party = Self::uncertified(common_name);
        party.der = self.sign(&party.body(&self.name, Some(extensions)));
        party
    }

    /// A list of all that it has issued.
    pub(crate) fn revoke(&self, entry_extension: &[u8], list_extension: &[u8]) -> Vec<u8> {
        let entry = sequence(&[ONE, LONG_AGO, &sequence(&[entry_extension])]);
        let extensions = element(0xa0, &sequence(&[list_extension]));
        let entries = sequence(&[&entry]);
        self.sign(&sequence(&[
            ONE,
            ED25519,
            &self.name,
            LONG_AGO,
            &entries,
            &extensions,
        ]))
    }

    /// A list in the name of `issuer` that revokes all that it has issued, or nothing.
    pub(crate) fn list(&self, issuer: &[u8], revokes: bool, extensions: &[u8]) -> Vec<u8> {
        let entries = match revokes {
            true => sequence(&[&sequence(&[ONE, LONG_AGO])]),
            false => Vec::new(),
        };
        let extensions = element(0xa0, &sequence(&[extensions]));
        self.sign(&sequence(&[
            ONE,
            ED25519,
            issuer,
            LONG_AGO,
            &entries,
            &extensions,
        ]))
    }

    /// Another certificate for the name and the key of `party`.
    pub(crate) fn certify(&self, party: &Self, extensions: &[Vec<u8>]) -> Self {
        Self {
            der: self.sign(&party.body(&self.name, Some(extensions))),
            ..party.clone()
        }
    }

    /// The same certificate of `issuer`, had it ended in 2021.
    pub(crate) fn expired(&self, issuer: &Self) -> Self {
        let [old, new] = [FAR_AHEAD, b"\x18\x0f20210101000000Z"].map(hex::encode);
        let start = 2 + usize::from(self.der[1] & 0x7f);
        let end = self.der.len() - ED25519.len() - 67;
        let body = hex::decode(hex::encode(&self.der[start..end]).replace(&old, &new)).unwrap();
        Self {
            der: issuer.sign(&body),
            ..self.clone()
        }
    }

    /// The same certificate with a signature that does not verify.
    pub(crate) fn forged(&self) -> Self {
        Self {
            der: flip_last_bit(&self.der),
            ..self.clone()
        }
    }

    pub(crate) fn pem(&self) -> String {
        to_pem("CERTIFICATE", &self.der)
    }

    pub(crate) fn uncertified(common_name: &str) -> Self {
        Self {
            name: name(common_name),
            key: PrivateKey::generate(Algorithm::Ed25519).unwrap(),
            der: Vec::new(),
        }
    }

    pub(crate) fn body(&self, issuer: &[u8], extensions: Option<&[Vec<u8>]>) -> Vec<u8> {
        let (version, extensions) = match extensions {
            None => (Vec::new(), Vec::new()),
            Some([]) => (element(0xa0, &[2, 1, 2]), Vec::new()),
            Some(list) => (
                element(0xa0, &[2, 1, 2]),
                element(0xa3, &sequence(&[&list.concat()])),
            ),
        };
        let validity = sequence(&[LONG_AGO, FAR_AHEAD]);
        let spki = self.key.public_key().spki();
        sequence(&[
            &version,
            ONE,
            ED25519,
            issuer,
            &validity,
            &self.name,
            spki,
            &extensions,
        ])
    }

    pub(crate) fn sign(&self, body: &[u8]) -> Vec<u8> {
        let schemes = Algorithm::Ed25519.tls_schemes();
        let signer = self.key.signing_key().choose_scheme(schemes).unwrap();
        sequence(&[body, ED25519, &bits(&signer.sign(body).unwrap())])
    }
}

pub(crate) fn trusting(roots: &[&Party]) -> Trust {
    let pem = String::from_iter(roots.iter().map(|root| to_pem("CERTIFICATE", &root.der)));
    Trust::from_bytes("ca.crt", pem.as_bytes()).unwrap()
}

pub(crate) fn check(
    trust: &Trust,
    leaf: &Party,
    rest: &[Party],
) -> Result<VerifiedChain, ChainError> {
    let rest = Vec::from_iter(rest.iter().map(|party| party.der[..].into()));
    trust.verify(
        &leaf.der[..].into(),
        &rest,
        Usage::Client,
        UnixTime::now(),
        |_| true,
    )
}

pub(crate) fn name(common_name: &str) -> Vec<u8> {
    encoded_name(&element(UTF8_STRING, common_name.as_bytes()))
}

pub(crate) fn encoded_name(common_name: &[u8]) -> Vec<u8> {
    let attribute = sequence(&[&[6, 3, 0x55, 4, 3], common_name]);
    sequence(&[&element(0x31, &attribute)])
}

pub(crate) fn ca(path_len: Option<u8>) -> Vec<u8> {
    let limit = path_len.map_or_else(Vec::new, |limit| vec![2, 1, limit]);
    extension(19, true, &sequence(&[TRUE, &limit]))
}

pub(crate) fn key_usage(usage: u8) -> Vec<u8> {
    extension(15, true, &[3, 2, usage.trailing_zeros() as u8, usage])
}

/// `purpose` is the last arc of an extended key usage.
pub(crate) fn only_for(purpose: u8) -> Vec<u8> {
    extension(
        37,
        false,
        &sequence(&[&[6, 8, 0x2b, 6, 1, 5, 5, 7, 3, purpose]]),
    )
}

pub(crate) fn dns(name: &str) -> Vec<u8> {
    element(0x82, name.as_bytes())
}

pub(crate) fn uri(name: &str) -> Vec<u8> {
    element(0x86, name.as_bytes())
}

pub(crate) fn alt_names(names: &[Vec<u8>]) -> Vec<u8> {
    extension(17, false, &sequence(&[&names.concat()]))
}

pub(crate) fn permit(base: &[u8]) -> Vec<u8> {
    extension(30, true, &sequence(&[&element(0xa0, &sequence(&[base]))]))
}

pub(crate) fn exclude(base: &[u8]) -> Vec<u8> {
    extension(30, true, &sequence(&[&element(0xa1, &sequence(&[base]))]))
}

/// `id` is the last arc, after 2.5.29.
pub(crate) fn extension(id: u8, critical: bool, value: &[u8]) -> Vec<u8> {
    let critical = if critical { TRUE } else { &[] };
    sequence(&[&[6, 3, 0x55, 0x1d, id], critical, &element(4, value)])
}

pub(crate) const DIGITAL_SIGNATURE: u8 = 0x80;
pub(crate) const KEY_CERT_SIGN: u8 = 0x04;
pub(crate) const CRL_SIGN: u8 = 0x02;

pub(crate) const SERVERS: u8 = 1;
pub(crate) const CLIENTS: u8 = 2;

pub(crate) const DELTA_INDICATOR: u8 = 27;
pub(crate) const ISSUING_DISTRIBUTION_POINT: u8 = 28;
pub(crate) const CERTIFICATE_ISSUER: u8 = 29;

pub(crate) const UTF8_STRING: u8 = 0x0c;
pub(crate) const PRINTABLE_STRING: u8 = 0x13;
pub(crate) const TELETEX_STRING: u8 = 0x14;
pub(crate) const UNIVERSAL_STRING: u8 = 0x1c;
pub(crate) const BMP_STRING: u8 = 0x1e;

pub(crate) const TRUE: &[u8] = &[1, 1, 0xff];
pub(crate) const ONE: &[u8] = &[2, 1, 1];
pub(crate) const ED25519: &[u8] = &[0x30, 5, 6, 3, 0x2b, 0x65, 0x70];
pub(crate) const LONG_AGO: &[u8] = b"\x17\x0d200101000000Z";
pub(crate) const FAR_AHEAD: &[u8] = b"\x18\x0f29990101000000Z";
