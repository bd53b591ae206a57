//! The `certificate_authorities` of a server's CertificateRequest: its roots, or its instance id.

use rustls::DistinguishedName;
use weftls_looma::InstanceId;

/// rustls borrows a list for as long as it likes, so none is ever freed. A new one is added only
/// when the roots or the id change.
#[derive(Default)]
pub(crate) struct Hints {
    roots: Lists,
    ids: Lists,
}

impl Hints {
    /// All of the names or none: a list with only some of the roots would mislead the peer.
    pub(crate) fn roots(&self, names: &[DistinguishedName]) -> &[DistinguishedName] {
        self.roots.keep(names)
    }

    pub(crate) fn id(&self, instance: InstanceId) -> &[DistinguishedName] {
        self.ids.keep(&[instance_name(instance)])
    }
}

/// Each list, with the size of it and all before it.
#[derive(Default)]
struct Lists(boxcar::Vec<(Vec<DistinguishedName>, usize)>);

impl Lists {
    /// A lasting copy of `names`, or an empty list past either bound.
    fn keep(&self, names: &[DistinguishedName]) -> &[DistinguishedName] {
        let latest = (self.0.count().checked_sub(1)).and_then(|last| self.0.get(last));
        let bytes = || names.iter().map(AsRef::<[u8]>::as_ref);
        if let Some((kept, _)) = latest
            && kept.iter().map(AsRef::as_ref).eq(bytes())
        {
            return kept;
        }
        let size: usize = bytes().map(<[u8]>::len).sum();
        let stored = latest.map_or(0, |(_, stored)| *stored) + size + LIST_OVERHEAD;
        if size > MAX_LIST_BYTES || stored > MAX_STORED_BYTES {
            return &[];
        }
        &self.0[self.0.push((names.to_vec(), stored))].0
    }
}

/// The instance that a server says it is. Nothing has verified this.
pub(crate) fn claimed_instance(names: &[&[u8]]) -> Option<InstanceId> {
    names.iter().find_map(|name| {
        let digits: &[u8; 64] = name.strip_prefix(NAME_PREFIX)?.try_into().ok()?;
        let mut id = [0; 32];
        for (byte, pair) in id.iter_mut().zip(digits.chunks(2)) {
            let value = |digit: u8| char::from(digit).to_digit(16);
            *byte = (value(pair[0])? * 16 + value(pair[1])?) as u8;
        }
        Some(InstanceId::from_bytes(id))
    })
}

fn instance_name(instance: InstanceId) -> DistinguishedName {
    let digits = instance
        .as_bytes()
        .iter()
        .flat_map(|byte| [byte >> 4, byte & 15]);
    let digits = digits.map(|digit| b"0123456789abcdef"[usize::from(digit)]);
    let name: Vec<_> = NAME_PREFIX.iter().copied().chain(digits).collect();
    name.into()
}

/// The DER of `O=looma-v1, CN=` up to the 64 hex digits of the id. OpenSSL aborts a handshake
/// over a name that is not well formed, and a common name may not be longer.
const NAME_PREFIX: &[u8] = b"\x30\x5e\
    \x31\x11\x30\x0f\x06\x03\x55\x04\x0a\x0c\x08looma-v1\
    \x31\x49\x30\x47\x06\x03\x55\x04\x03\x0c\x40";

/// Well under the 32 KiB at which Java gives up.
const MAX_LIST_BYTES: usize = 4096;
/// Enough for a new id every hour for three years.
const MAX_STORED_BYTES: usize = 6 << 20;
const LIST_OVERHEAD: usize = 128;

#[cfg(test)]
mod tests {
    use super::*;

    fn root(byte: u8, length: usize) -> [DistinguishedName; 1] {
        [vec![byte; length].into()]
    }

    #[test]
    fn an_id_survives_the_trip() {
        let id = InstanceId::from_bytes(std::array::from_fn(|i| (i * 9) as u8));
        let name = Hints::default().id(id)[0].clone();
        assert_eq!(name.as_ref().len(), 2 + 0x5e);
        assert_eq!(claimed_instance(&[&[7; 20], name.as_ref()]), Some(id));
        assert_eq!(claimed_instance(&[&[7; 20]]), None);
    }

    #[test]
    fn an_unchanged_list_is_stored_once() {
        let hints = Hints::default();
        for _ in 0..3 {
            hints.roots(&root(7, 20));
        }
        assert_eq!(hints.roots.0.count(), 1);
        assert_eq!(hints.roots(&root(8, 20))[0].as_ref(), [8; 20]);
    }

    #[test]
    fn past_a_bound_there_is_no_list_at_all() {
        let hints = Hints::default();
        assert!(hints.roots(&root(7, MAX_LIST_BYTES + 1)).is_empty());
        for round in 0..3000_u32 {
            hints.roots(&root(round as u8, MAX_LIST_BYTES));
        }
        let most = MAX_STORED_BYTES / (MAX_LIST_BYTES + LIST_OVERHEAD);
        assert_eq!(hints.roots.0.count(), most);
    }

    #[test]
    fn a_damaged_name_is_another_id_or_none() {
        let id = InstanceId::from_bytes([0x5a; 32]);
        let name = instance_name(id).as_ref().to_vec();
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..2000 {
            let mut damaged = name.clone();
            match random.bool() {
                true => damaged.truncate(random.usize(..name.len())),
                false => {
                    damaged[random.usize(..name.len())] ^=
                        1 << random.choice([0, 1, 2, 3, 4, 6, 7]).unwrap()
                }
            }
            assert_ne!(claimed_instance(&[&damaged]), Some(id));
        }
    }
}
