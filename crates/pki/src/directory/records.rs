//! What a CA has issued and revoked. Each fact is one file, named by serial number, so no two
//! writers touch the same one.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{fs, io};

use rustls_pki_types::UnixTime;

use crate::crl::{Crl, REASONS, Reason, Revocation};
use crate::{Certificate, Error, PublicKey, file, text};

/// A certificate that a [`CaDirectory`](crate::CaDirectory) has issued.
#[derive(Clone, Debug)]
pub struct Record {
    certificate: Certificate,
    revoked_at: Option<UnixTime>,
}

impl Record {
    /// The certificate.
    pub fn certificate(&self) -> &Certificate {
        &self.certificate
    }

    /// When it was revoked, if it was.
    pub fn revoked_at(&self) -> Option<UnixTime> {
        self.revoked_at
    }
}

#[derive(Debug)]
pub(super) struct Records {
    issued: PathBuf,
    revoked: PathBuf,
}

impl Records {
    pub(super) fn new(directory: &Path) -> Self {
        Self {
            issued: directory.join("issued"),
            revoked: directory.join("revoked"),
        }
    }

    pub(super) fn add(&self, certificate: &Certificate) -> Result<(), Error> {
        file::create_directory(&self.issued)?;
        file::create(
            self.certificate_path(certificate.fields().serial),
            certificate.to_pem(),
        )
    }

    /// An earlier revocation stands, unless it had spared the key.
    pub(super) fn revoke(
        &self,
        certificate: &Certificate,
        revocation: Revocation,
    ) -> Result<(), Error> {
        let serial = certificate.fields().serial;
        if !self.certificate_path(serial).exists() {
            self.add(certificate)?;
        }
        let path = self.revoked.join(hex::encode_upper(serial));
        if path.exists() && read_revocation(&path)?.reason != Reason::Superseded as u8 {
            return Ok(());
        }
        file::create_directory(&self.revoked)?;
        file::replace(
            path,
            format!(
                "{} {}\n",
                text::time(revocation.time),
                revocation.reason_name()
            ),
        )
    }

    pub(super) fn all(&self) -> Result<impl Iterator<Item = Result<Record, Error>>, Error> {
        let revocations = self.revocations()?;
        Ok(self.certificates()?.map(move |certificate| {
            let certificate = certificate?;
            let revoked_at = revocations
                .get(certificate.fields().serial)
                .map(|entry| entry.time);
            Ok(Record {
                certificate,
                revoked_at,
            })
        }))
    }

    pub(super) fn certificates(
        &self,
    ) -> Result<impl Iterator<Item = Result<Certificate, Error>>, Error> {
        Ok(list(&self.issued)?
            .into_iter()
            .map(|path| read_certificate(&path)))
    }

    pub(super) fn revocations(&self) -> Result<BTreeMap<Vec<u8>, Revocation>, Error> {
        let read = |path: PathBuf| {
            let serial = path
                .file_name()
                .and_then(|name| hex::decode(name.as_encoded_bytes()).ok());
            let serial = serial.ok_or_else(|| {
                Error::invalid("its name is not a serial number").at(path.display())
            })?;
            Ok((serial, read_revocation(&path)?))
        };
        list(&self.revoked)?.into_iter().map(read).collect()
    }

    /// The serial number of a certificate that took `key` down with it, by these records or by one
    /// of the `published` lists.
    pub(super) fn revoked_with_key(
        &self,
        key: PublicKey<'_>,
        published: &[Crl],
    ) -> Result<Option<String>, Error> {
        let recorded = self.revocations()?;
        let serials: BTreeSet<_> = (published.iter().flat_map(|crl| &crl.revoked))
            .chain(&recorded)
            .filter(|(_, revocation)| revocation.reason != Reason::Superseded as u8)
            .map(|(serial, _)| serial)
            .collect();
        for serial in serials {
            let path = self.certificate_path(serial);
            if path.exists() && read_certificate(&path)?.public_key() == key {
                return Ok(Some(text::serial(serial)));
            }
        }
        Ok(None)
    }

    /// The longest validity among `old` and the certificates with its key and subject.
    pub(super) fn longest_span(&self, old: &Certificate) -> Result<Duration, Error> {
        let span = |cert: &Certificate| {
            (cert.not_after().as_secs()).saturating_sub(cert.not_before().as_secs())
        };
        // One damaged record must not stop every renewal.
        let longest = (self.certificates()?.flatten())
            .filter(|cert| cert.spki() == old.spki())
            .filter(|cert| cert.fields().subject == old.fields().subject)
            .fold(span(old), |longest, cert| longest.max(span(&cert)));
        Ok(Duration::from_secs(longest))
    }

    fn certificate_path(&self, serial: &[u8]) -> PathBuf {
        self.issued.join(hex::encode_upper(serial) + ".crt")
    }
}

/// Leaves out hidden files, which is what unfinished writes are.
fn list(directory: &Path) -> Result<Vec<PathBuf>, Error> {
    let entries = fs::read_dir(directory).and_then(Iterator::collect::<io::Result<Vec<_>>>);
    match entries {
        Ok(entries) => Ok((entries.iter())
            .filter(|entry| !entry.file_name().as_encoded_bytes().starts_with(b"."))
            .map(fs::DirEntry::path)
            .collect()),
        Err(cause) if cause.kind() == io::ErrorKind::NotFound => Ok(Vec::new()),
        Err(cause) => Err(Error::io("read", directory, cause)),
    }
}

fn read_certificate(path: &Path) -> Result<Certificate, Error> {
    Ok(Certificate::chain_from_file(path)?.swap_remove(0))
}

fn read_revocation(path: &Path) -> Result<Revocation, Error> {
    let parse = |line: &str| {
        let (time, reason) = line.trim().split_once(' ')?;
        let since_epoch: Duration = time.parse::<der::DateTime>().ok()?.unix_duration();
        Some(Revocation {
            time: UnixTime::since_unix_epoch(since_epoch),
            reason: REASONS.iter().position(|known| *known == reason)? as u8,
        })
    };
    parse(&file::to_text(&file::read(path)?)).ok_or_else(|| {
        Error::invalid("expected a line such as \"2030-01-31T12:00:00Z key-compromise\"")
            .at(path.display())
    })
}
