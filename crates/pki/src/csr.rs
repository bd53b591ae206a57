//! Certificate signing requests (RFC 2986).

use std::fmt;
use std::path::Path;
use std::time::Duration;

use crate::asn1::{self, INTEGER, OID, Reader, SEQUENCE, SET, explicit};
use crate::file::{self, Access, Existing, Staged};
use crate::name::{COMMON_NAME, Name};
use crate::pem::{self, Kind};
use crate::template::Template;
use crate::x509::{self, AltNames, Extensions, Signed};
use crate::{Algorithm, Error, PrivateKey, PublicKey, Request, algorithm};

impl Request {
    /// Writes a signing request for these names to `tls.csr` in `directory`, replacing any earlier
    /// one. Without `key`, it makes one and writes it to `tls.key`, which must not exist.
    pub fn write_csr(
        &self,
        directory: impl AsRef<Path>,
        key: Option<&PrivateKey>,
    ) -> Result<(), Error> {
        let directory = directory.as_ref();
        let (subject, alt_names) = (self.subject()?, self.alt_names()?.encode());
        file::create_directory(directory)?;
        let mut staged = Vec::new();
        let key = match key {
            Some(key) => key.clone(),
            None => {
                let path = directory.join("tls.key");
                file::check_absent(&path)?;
                let key = PrivateKey::generate(self.algorithm)?;
                staged.push(Staged::new(
                    &path,
                    key.to_pem().as_bytes(),
                    Access::Secret,
                    Existing::Refuse,
                )?);
                key
            }
        };
        let extensions = match alt_names.is_empty() {
            true => Vec::new(),
            false => x509::extension(
                x509::SUBJECT_ALT_NAME,
                false,
                &asn1::sequence(&[&alt_names]),
            ),
        };
        let der = key.sign_x509(&body(&subject, key.public_key(), &extensions))?;
        let csr = pem::encode("CERTIFICATE REQUEST", &der);
        let path = directory.join("tls.csr");
        staged.push(Staged::new(
            &path,
            csr.as_bytes(),
            Access::Public,
            Existing::Replace,
        )?);
        file::commit_all(staged)
    }
}

/// A signing request, borrowed from its encoding.
pub struct Csr<'a> {
    pub(crate) signed: Signed<'a>,
    pub(crate) subject: Name<'a>,
    pub(crate) spki: &'a [u8],
    pub(crate) alt_names: AltNames,
    /// Those that it asks for.
    pub(crate) extensions: Extensions<'a>,
}

impl fmt::Debug for Csr<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Csr").finish_non_exhaustive()
    }
}

impl<'a> Csr<'a> {
    /// The DER of the one request in a file.
    pub fn read_file(path: &Path) -> Result<Vec<u8>, Error> {
        let name = path.display().to_string();
        let blocks = pem::parse(&name, &file::read(path)?)?;
        let mut requests = blocks.iter().filter(|block| block.kind == Kind::Csr);
        let Some(first) = requests.next() else {
            return Err(pem::none_found(&name, "certificate request", &blocks));
        };
        match requests.find(|other| other.der != first.der) {
            Some(other) => {
                Err(Error::invalid("a second request; sign one at a time").at(other.place(&name)))
            }
            None => Ok(first.der.to_vec()),
        }
    }

    /// Parses one request. Its signature is not checked.
    pub fn parse(der: &'a [u8]) -> Result<Self, Error> {
        Self::read(der).ok_or_else(|| Error::invalid("the request is not valid PKCS#10"))
    }

    /// The key that it names, which it has not proven yet.
    pub fn claimed_key(&self) -> Result<PublicKey<'a>, Error> {
        PublicKey::from_spki(self.spki)
    }

    fn read(der: &'a [u8]) -> Option<Self> {
        let mut signed = Signed::parse(der)?;
        // tpm2-openssl writes this parameter. It lies outside what is signed, and is not copied.
        signed.algorithm =
            algorithm::without_stray_null(signed.algorithm).unwrap_or(signed.algorithm);
        let mut fields = Reader::sequence(signed.body)?;
        fields.contents(INTEGER).filter(|version| *version == [0])?;
        let subject = Name(fields.element(SEQUENCE)?.encoded);
        let spki = fields.element(SEQUENCE)?.encoded;
        let mut extensions = Extensions::default();
        let mut attributes = fields.enter(explicit(0)).unwrap_or(Reader(&[]));
        while !attributes.is_empty() {
            let mut attribute = attributes.enter(SEQUENCE)?;
            if attribute.contents(OID)? == EXTENSION_REQUEST {
                extensions = Extensions::parse(attribute.contents(SET)?)?;
            }
        }
        fields.end()?;
        Some(Self {
            signed,
            subject,
            spki,
            alt_names: AltNames::parse(extensions.alt_names)?,
            extensions,
        })
    }

    /// The key, once the signature has shown that the sender holds it.
    pub(crate) fn proven_key(&self) -> Result<PublicKey<'a>, Error> {
        let key = PublicKey::from_spki(self.spki)?;
        key.check_size().map_err(|error| error.at("the request"))?;
        if Algorithm::of_signature(self.signed.algorithm).is_none() {
            let fault = algorithm::unsupported_signature(self.signed.algorithm);
            return Err(Error::unsupported(format!("the request {fault}")));
        }
        match key.has_signed(&self.signed) {
            true => Ok(key),
            false => Err(Error::invalid("the request's signature does not verify")),
        }
    }

    /// The key, if it signed the request and is written in the one way that a CA accepts.
    pub fn key_to_certify(&self) -> Result<PublicKey<'a>, Error> {
        let key = self.proven_key()?;
        key.check_usual_encoding().map(|()| key)
    }

    /// A leaf with the subject and names that it asks for. Its other extensions do not count.
    pub fn template(&self, lifetime: Option<Duration>) -> Result<Template, Error> {
        if self.extensions.is_ca {
            return Err(Error::invalid(
                "the request asks for a CA certificate, and only leaves are signed here; see `weftls ca sign-intermediate`",
            ));
        }
        if self.alt_names.others > 0 {
            return Err(Error::unsupported(
                "the request has a name that is not a DNS name, an IP address or a URI",
            ));
        }
        self.subject.check_plain()?;
        let common_name = self.subject.values(COMMON_NAME).last();
        let has_alt_names = self.alt_names != AltNames::default();
        if common_name.is_none() && !has_alt_names {
            return Err(Error::invalid(
                "the request has no common name and no alternative name",
            ));
        }
        // Peers match alternative names only, so a bare common name has to become one.
        let mut request = Request::new(common_name.unwrap_or_default());
        request.name_is_host = !has_alt_names;
        request.alt_names = self.alt_names.clone();
        let alt_names = request.alt_names()?.encode();
        Ok(Template::leaf_named(
            self.subject.0.to_vec(),
            &alt_names,
            lifetime.into(),
        ))
    }
}

/// The part of a request that is signed. `extensions` are consecutive.
pub(crate) fn body(subject: &[u8], key: PublicKey<'_>, extensions: &[u8]) -> Vec<u8> {
    let mut attributes = Vec::new();
    if !extensions.is_empty() {
        attributes = asn1::sequence(&[
            &asn1::encode(OID, &[EXTENSION_REQUEST]),
            &asn1::encode(SET, &[&asn1::sequence(&[extensions])]),
        ]);
    }
    let attributes = asn1::encode(explicit(0), &[&attributes]);
    asn1::sequence(&[&asn1::integer(0), subject, key.spki(), &attributes])
}

const EXTENSION_REQUEST: &[u8] = &[0x2a, 0x86, 0x48, 0x86, 0xf7, 0x0d, 1, 9, 14];
