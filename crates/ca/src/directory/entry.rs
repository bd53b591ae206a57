//! The text of an entry: lines of `name: value`, then certificates as PEM.
//!
//! Other programs, and the first release, read such a file as if it held only the certificates.

use std::collections::BTreeMap;
use std::str::FromStr;

use base64::prelude::{BASE64_STANDARD, Engine};
use weftls_pki::issue::text;
use weftls_pki::{Certificate, Error};

use super::store::{self, Change, Session};

#[derive(Clone, Debug, Default)]
pub(super) struct Entry {
    fields: BTreeMap<String, String>,
    pub(super) certificates: Vec<Certificate>,
}

impl Entry {
    pub(super) fn of(certificates: &[Certificate]) -> Self {
        Self {
            certificates: certificates.to_vec(),
            ..Self::default()
        }
    }

    /// It has at least one certificate, leaf first.
    pub(super) fn parse(place: &str, bytes: &[u8]) -> Result<Self, Error> {
        if let Some(entry) = Self::as_written(bytes) {
            return Ok(entry);
        }
        // The reader of people's files is far slower, and says what is wrong.
        Ok(Self {
            certificates: Certificate::all_in(place, bytes)?,
            ..Self::parse_fields(bytes)
        })
    }

    /// Reads an entry with one certificate, if nothing has touched it since [`put`](Self::put).
    pub(super) fn as_written(bytes: &[u8]) -> Option<Self> {
        let lines = bytes[end_of_fields(bytes)..]
            .strip_prefix(b"-----BEGIN CERTIFICATE-----\n")?
            .strip_suffix(b"-----END CERTIFICATE-----\n")?;
        let mut text = Vec::with_capacity(lines.len());
        for line in lines.chunks(65) {
            text.extend_from_slice(line.strip_suffix(b"\n")?);
        }
        Some(Self {
            certificates: vec![Certificate::from_der(&BASE64_STANDARD.decode(text).ok()?).ok()?],
            ..Self::parse_fields(bytes)
        })
    }

    pub(super) fn parse_fields(bytes: &[u8]) -> Self {
        let text = text::decode(&bytes[..end_of_fields(bytes)]);
        let fields = text.lines().filter_map(|line| line.split_once(':'));
        Self {
            fields: (fields.map(|(name, value)| (name.into(), value.trim().into()))).collect(),
            ..Self::default()
        }
    }

    pub(super) fn read(
        session: &dyn Session,
        folder: &str,
        name: &str,
    ) -> Result<Option<Self>, Error> {
        let parse = |bytes: Vec<u8>| Self::parse(&session.place(folder, name), &bytes);
        session.read(folder, name)?.map(parse).transpose()
    }

    /// Every entry of a small folder whose name ends in `.crt`.
    pub(super) fn read_all(session: &dyn Session, folder: &str) -> Result<Vec<Self>, Error> {
        (store::read_folder(session, folder)?.into_iter())
            .filter(|(name, _)| name.ends_with(".crt"))
            .map(|(name, bytes)| Self::parse(&session.place(folder, &name), &bytes?))
            .collect()
    }

    pub(super) fn certificate(&self) -> &Certificate {
        &self.certificates[0]
    }

    pub(super) fn get<T: FromStr>(&self, name: &str) -> Option<T> {
        self.fields.get(name)?.parse().ok()
    }

    pub(super) fn has(&self, name: &str) -> bool {
        self.fields.contains_key(name)
    }

    /// Sets a field, or with `None` removes it.
    pub(super) fn set(&mut self, name: &str, value: Option<impl ToString>) {
        match value {
            Some(value) => self.fields.insert(name.to_owned(), value.to_string()),
            None => self.fields.remove(name),
        };
    }

    pub(super) fn put(&self, folder: &'static str, name: impl Into<String>) -> Change {
        let fields = (self.fields.iter()).map(|(name, value)| format!("{name}: {value}\n"));
        let text: String = fields
            .chain(self.certificates.iter().map(Certificate::to_pem))
            .collect();
        Change::put(folder, name, text)
    }
}

/// No field has two dashes in a row.
fn end_of_fields(bytes: &[u8]) -> usize {
    (bytes.windows(2).position(|pair| pair == b"--")).unwrap_or(bytes.len())
}
