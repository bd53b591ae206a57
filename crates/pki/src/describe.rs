//! Descriptions of files, for people.

use aws_lc_rs::digest;

use crate::algorithm::foreign_name;
use crate::asn1::{OID, Reader};
use crate::constraints::Constraints;
use crate::crl::Crl;
use crate::csr::Csr;
use crate::key::split_spki;
use crate::pem::{self, Block, Kind};
use crate::x509::{self, AltNames, Cert, Extensions};
use crate::{Algorithm, Error, PrivateKey, text};

/// Describes each key, certificate, request and revocation list in a file's contents, in order.
/// Errors start with `name`.
pub fn describe(name: &str, bytes: &[u8]) -> Result<Vec<Description>, Error> {
    let blocks = pem::parse(name, bytes)?;
    blocks
        .iter()
        .map(|block| Description::of(name, block))
        .collect()
}

/// One object in a file. All of its text is safe to print, and none of it is secret.
#[derive(Clone, Debug)]
pub struct Description {
    kind: &'static str,
    fields: Vec<(&'static str, String)>,
    lists: Vec<(&'static str, Vec<String>)>,
}

impl Description {
    /// What it is, such as `certificate`.
    pub fn kind(&self) -> &str {
        self.kind
    }

    /// Its properties that have one value, by names such as `not_after`.
    pub fn fields(&self) -> impl Iterator<Item = (&str, &str)> {
        self.fields
            .iter()
            .map(|(name, value)| (*name, value.as_str()))
    }

    /// Its properties that have any number of values, by names such as `dns`.
    pub fn lists(&self) -> impl Iterator<Item = (&str, &[String])> {
        self.lists
            .iter()
            .map(|(name, values)| (*name, values.as_slice()))
    }

    fn of(name: &str, block: &Block) -> Result<Self, Error> {
        let described = match block.kind {
            Kind::Certificate => Cert::parse(&block.der).and_then(|cert| Self::certificate(&cert)),
            Kind::Crl => Crl::from_der(&block.der).map(|crl| Self::crl(&crl)),
            Kind::Csr => Csr::parse(&block.der).map(|csr| Self::csr(&csr)),
            Kind::PublicKey => Ok(Self::new("public key").key(&block.der)),
            Kind::Parameters => Ok(Self::new("Diffie-Hellman parameters")),
            Kind::EncryptedKey => Ok(Self::new("encrypted private key")
                .field("decrypt_with", pem::decrypt_command(name))),
            Kind::FileKey { private } => Self::file_key(private, &block.der),
            Kind::Pkcs8 | Kind::Pkcs1 | Kind::Sec1 => {
                let key = PrivateKey::from_block(name, block)?;
                Ok(Self::new("private key").key(key.public_key().spki()))
            }
        };
        described.map_err(|error| error.at(block.place(name)))
    }

    fn certificate(cert: &Cert<'_>) -> Result<Self, Error> {
        let alt_names = AltNames::parse(cert.extensions.alt_names).ok_or_else(x509::malformed)?;
        let role = match (cert.may_issue(), cert.is_self_signed()) {
            (true, true) => "root",
            (true, false) => "intermediate",
            (false, _) => "leaf",
        };
        let mut purposes = Reader(cert.extensions.purposes.unwrap_or_default());
        let purposes = std::iter::from_fn(|| purposes.contents(OID)).map(|id| match id {
            x509::SERVER_AUTH => "server".to_owned(),
            x509::CLIENT_AUTH => "client".to_owned(),
            _ => text::oid(id),
        });
        Ok(Self::new("certificate")
            .field("subject", cert.subject)
            .field("issuer", cert.issuer)
            .field("role", role)
            .optional("path_length", cert.extensions.path_len)
            .optional("looma", cert.extensions.no_looma.then_some("forbidden"))
            .field("serial", text::serial(cert.serial))
            .field("not_before", text::time(cert.not_before))
            .field("not_after", text::time(cert.not_after))
            .key(cert.spki)
            .signature(cert.signed.algorithm)
            .field("bytes", cert.der.len())
            .field("sha256", sha256(cert.der))
            .list("usage", purposes)
            .constraints(&cert.extensions)
            .names(&alt_names))
    }

    fn csr(csr: &Csr<'_>) -> Self {
        let proof = csr
            .proven_key()
            .map_or_else(|error| error.to_string(), |_| "valid".to_owned());
        Self::new("certificate request")
            .field("subject", csr.subject)
            .key(csr.spki)
            .signature(csr.signed.algorithm)
            .field("proof_of_key", proof)
            .names(&csr.alt_names)
    }

    fn crl(crl: &Crl) -> Self {
        let revoked = crl.revoked.iter().map(|(serial, revocation)| {
            let (serial, time) = (text::serial(serial), text::time(revocation.time));
            format!("{serial} {time} {}", revocation.reason_name())
        });
        let ledger = crl.ledger.clone().unwrap_or_default();
        let enrolments = ledger.enrolments.iter().map(|serial| text::serial(serial));
        let names = (ledger.bars.iter().filter(|(_, barred)| barred.revokes))
            .map(|((name, _), _)| text::escape(name));
        Self::new("revocation list")
            .field("issuer", crl.issuer())
            .optional("number", crl.number)
            .field("this_update", text::time(crl.this_update))
            .optional("next_update", crl.next_update.map(text::time))
            .signature(crl.signed().algorithm)
            .list("revoked", revoked)
            .list("revoked_enrolments", enrolments)
            .list("revoked_names", names)
    }

    fn file_key(private: bool, pem: &[u8]) -> Result<Self, Error> {
        use weftls_lula::{Options, SigningKey, VerifyingKey};

        let (kind, key) = match private {
            true => (
                "private key",
                SigningKey::from_pem(pem, Options::new()).map(|key| key.verifying_key()),
            ),
            false => ("public key", VerifyingKey::from_pem(pem)),
        };
        let key = key.map_err(|cause| Error::invalid(cause.to_string()))?;
        Ok(Self::new(kind)
            .field("algorithm", algorithm(Some(Algorithm::Lula), &[]))
            .field("set", key.set())
            .field("purpose", "signing files")
            .field("public_key", hex::encode(key.to_bytes())))
    }

    fn new(kind: &'static str) -> Self {
        Self {
            kind,
            fields: Vec::new(),
            lists: Vec::new(),
        }
    }

    fn key(self, spki: &[u8]) -> Self {
        let (id, _) = split_spki(spki).unwrap_or_default();
        self.field("algorithm", algorithm(Algorithm::of_key(id).ok(), id))
            .field("key_sha256", sha256(spki))
    }

    fn signature(self, id: &[u8]) -> Self {
        self.field("signature", algorithm(Algorithm::of_signature(id), id))
    }

    fn constraints(self, extensions: &Extensions<'_>) -> Self {
        let Some(constraints) = extensions.name_constraints.and_then(Constraints::parse) else {
            return self;
        };
        self.list(
            "permitted",
            constraints.permitted.iter().map(ToString::to_string),
        )
        .list(
            "excluded",
            constraints.excluded.iter().map(ToString::to_string),
        )
    }

    fn names(self, names: &AltNames) -> Self {
        self.list("dns", names.dns.iter().map(|name| text::escape(name)))
            .list("ip", names.ips.iter().map(ToString::to_string))
            .list("uri", names.uris.iter().map(|uri| text::escape(uri)))
            .optional("other_names", (names.others > 0).then_some(names.others))
    }

    fn field(self, name: &'static str, value: impl ToString) -> Self {
        self.optional(name, Some(value))
    }

    fn optional(mut self, name: &'static str, value: Option<impl ToString>) -> Self {
        self.fields
            .extend(value.map(|value| (name, value.to_string())));
        self
    }

    fn list(mut self, name: &'static str, values: impl Iterator<Item = String>) -> Self {
        self.lists.push((name, values.collect()));
        self
    }
}

fn algorithm(known: Option<Algorithm>, id: &[u8]) -> String {
    match known {
        Some(algorithm) if algorithm.is_standardised() => algorithm.to_string(),
        Some(algorithm) => format!("{algorithm} (not standardised)"),
        None => format!("{}, not supported", foreign_name(id)),
    }
}

fn sha256(bytes: &[u8]) -> String {
    hex::encode(digest::digest(&digest::SHA256, bytes))
}
