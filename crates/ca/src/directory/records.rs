//! What a CA has issued: one entry for each certificate, named by its serial number.

use rustls_pki_types::UnixTime;
use weftls_pki::{Certificate, Error};

use super::entry::Entry;
use super::store::{BATCH, Change, Found, ISSUED, Lock, Session};
use super::{CaDirectory, Pod, parallel};

/// A certificate that a [`CaDirectory`] has issued.
#[derive(Clone, Debug)]
pub struct Record {
    certificate: Certificate,
    enrolment: Option<String>,
    revoked_at: Option<UnixTime>,
    unlisted: bool,
    adopted: bool,
    pod: Option<Pod>,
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

    /// Whether it was revoked but its issuer's list does not say so, so that peers still admit it.
    pub fn is_unlisted(&self) -> bool {
        self.unlisted
    }

    /// Whether its enrolment was taken back on the holder's word, after a restore from a backup.
    pub fn is_adopted(&self) -> bool {
        self.adopted
    }

    /// The Kubernetes pod whose token bought it.
    pub fn pod(&self) -> Option<&Pod> {
        self.pod.as_ref()
    }

    /// If the online CA issued it: the serial number of the first certificate in the line of
    /// renewals that led to it.
    pub fn enrolment(&self) -> Option<&str> {
        self.enrolment.as_deref()
    }
}

impl CaDirectory {
    /// Every certificate that this directory has issued, in no particular order. A damaged record
    /// is an error of its own, and the others follow it.
    pub fn records(&self) -> Result<impl Iterator<Item = Result<Record, Error>>, Error> {
        let session = self.begin(Lock::None)?;
        let lists = self.lists_as_far_as_readable(&*session)?;
        let names = session.names(ISSUED)?;
        let batches = (0..names.len()).step_by(BATCH).flat_map(move |start| {
            let names = &names[start..names.len().min(start + BATCH)];
            let batch = self.begin(Lock::None);
            let batch = batch.and_then(|session| read_batch(&*session, names));
            batch.unwrap_or_else(|error| vec![(String::new(), Err(error))])
        });
        Ok(batches.map(move |(_, entry)| {
            let entry = entry?;
            let certificate = entry.certificate().clone();
            let revoked_at = (lists.revoked.get(certificate.serial_bytes())).map(|it| it.time);
            Ok(Record {
                enrolment: entry.get(ENROLMENT),
                unlisted: revoked_at.is_some() && !lists.refuses(&certificate),
                adopted: entry.has(ADOPTED),
                pod: Pod::of(&entry),
                revoked_at,
                certificate,
            })
        }))
    }
}

/// Shows each of the records `names` to `visit`, holding only a few in memory.
pub(super) fn visit(
    session: &dyn Session,
    names: &[String],
    mut visit: impl FnMut(String, Result<Entry, Error>),
) -> Result<(), Error> {
    for names in names.chunks(BATCH) {
        for (name, entry) in read_batch(session, names)? {
            visit(name, entry);
        }
    }
    Ok(())
}

/// The record of exactly this certificate.
pub(super) fn find(
    session: &dyn Session,
    certificate: &Certificate,
) -> Result<Option<Entry>, Error> {
    if certificate.serial_bytes().len() > MAX_SERIAL {
        return Ok(None);
    }
    let entry = Entry::read(session, ISSUED, &name(certificate.serial_bytes()))?;
    Ok(entry.filter(|entry| entry.certificate() == certificate))
}

/// Whether no new record can be made for this serial number.
pub(super) fn is_taken(session: &dyn Session, certificate: &Certificate) -> Result<bool, Error> {
    let serial = certificate.serial_bytes();
    Ok(serial.len() > MAX_SERIAL || session.stamp(ISSUED, &name(serial))?.is_some())
}

pub(super) fn put(entry: &Entry) -> Change {
    entry.put(ISSUED, name(entry.certificate().serial_bytes()))
}

pub(super) fn name(serial: &[u8]) -> String {
    hex::encode_upper(serial) + ".crt"
}

/// The enrolment that a renewal of this record belongs to, as the contents of an INTEGER.
pub(super) fn enrolment(entry: &Entry) -> Vec<u8> {
    serial_in(entry, ENROLMENT).unwrap_or_else(|| entry.certificate().serial_bytes().to_vec())
}

/// The serial number in a field, as the contents of an INTEGER.
pub(super) fn serial_in(entry: &Entry, field: &str) -> Option<Vec<u8>> {
    let serial = hex::decode(entry.get::<String>(field)?).ok()?;
    Some(match serial.first()? {
        0x80.. => [&[0], &serial[..]].concat(),
        _ => serial,
    })
}

type Batch = Vec<(String, Result<Entry, Error>)>;

fn read_batch(session: &dyn Session, names: &[String]) -> Result<Batch, Error> {
    let found = session.read_many(ISSUED, names)?;
    let quick = parallel::map(&found, |(_, bytes)| Entry::as_written(bytes.as_ref().ok()?));
    let finish = |((name, bytes), quick): (Found, Option<Entry>)| {
        let careful = || Entry::parse(&session.place(ISSUED, &name), &bytes?);
        let entry = quick.map_or_else(careful, Ok);
        (name, entry)
    };
    Ok(found.into_iter().zip(quick).map(finish).collect())
}

/// The field that only records of the online CA have.
pub(super) const ENROLMENT: &str = "enrolment";
/// The field of a renewal's record that has the serial number which it was renewed from.
pub(super) const PARENT: &str = "parent";
/// The field of a record whose enrolment began with no token.
pub(super) const VOUCHED: &str = "vouched";
/// The field of a record that stems from a certificate that was adopted.
pub(super) const ADOPTED: &str = "adopted";
/// The field of a record that stems from a renewal which an outage excused: the time it was due by.
pub(super) const LATE: &str = "late";
/// Beside that: the count of time served at that renewal.
pub(super) const LATE_COUNT: &str = "late-count";
/// RFC 5280's 20 bytes, and a sign. A longer one may not fit the name of an entry.
const MAX_SERIAL: usize = 21;
