//! Which revocation lists a host keeps, so that it forgets no revocation.

use std::time::Duration;

use weftls::rustls::pki_types::UnixTime;
use weftls_pki::Certificate;
use weftls_pki::online::RevocationList;

/// The lists to hold next, and a warning for each served one that was left out or is behind.
///
/// A list has to be signed by one of `issuers`, and replaces only those that it supersedes. `life`
/// is that of our own certificate.
pub fn merge_lists(
    held: &[RevocationList],
    served: &[RevocationList],
    issuers: &[Certificate],
    life: Duration,
) -> (Vec<RevocationList>, Vec<String>) {
    // Certificates of a retired issuer may still be valid, so its last list outlasts them.
    let lifetimes = 2 * life.as_secs();
    let matters = |list: &&RevocationList| {
        let (_, signed_at) = list.number();
        let due = list.next_update().map_or(0, |due| due.as_secs());
        signer(list, issuers).is_some()
            || UnixTime::now().as_secs() <= due.max(signed_at.saturating_add(lifetimes))
    };
    let mut lists: Vec<_> = held.iter().filter(matters).cloned().collect();
    let mut warnings = Vec::new();
    for list in served {
        if signer(list, issuers).is_none() {
            warnings.push("none of the CA's certificates has signed one of its lists".into());
        } else if !add_list(&mut lists, list, issuers) {
            warnings.push(format!("there are more than {MAX_LISTS} revocation lists"));
        }
    }
    warnings.extend(lost_lists(&lists, served, issuers).map(|(_, issuer)| {
        let issuer = issuer.subject();
        format!("the CA's revocation list for \"{issuer}\" is older than ours")
    }));
    (lists, warnings)
}

/// Those of `held` that say more than the lists that are `served` for their keys, and their signers.
pub fn lost_lists<'a>(
    held: &'a [RevocationList],
    served: &'a [RevocationList],
    issuers: &'a [Certificate],
) -> impl Iterator<Item = (&'a RevocationList, &'a Certificate)> {
    held.iter().filter_map(|list| {
        let issuer = signer(list, issuers)?;
        let mut rivals = (served.iter().filter(|rival| rival.is_signed_by(issuer))).peekable();
        let is_lost = rivals.peek().is_some() && !rivals.any(|rival| covers(rival, list));
        is_lost.then_some((list, issuer))
    })
}

/// Adds `new` unless a list from its key covers it, and drops those that it covers. False if there
/// is no room.
pub(super) fn add_list(
    lists: &mut Vec<RevocationList>,
    new: &RevocationList,
    issuers: &[Certificate],
) -> bool {
    let issuer = signer(new, issuers);
    let is_rival = |old: &RevocationList| match issuer {
        Some(issuer) => old.is_signed_by(issuer),
        None => old == new,
    };
    if lists.iter().any(|old| is_rival(old) && covers(old, new)) {
        return true;
    }
    lists.retain(|old| !(is_rival(old) && covers(new, old)));
    if lists.len() >= MAX_LISTS {
        // A retired key's list gives way, so that a stolen old key cannot keep new ones out.
        match lists.iter().position(|old| signer(old, issuers).is_none()) {
            Some(orphan) => drop(lists.remove(orphan)),
            None => return false,
        }
    }
    lists.push(new.clone());
    true
}

fn covers(list: &RevocationList, other: &RevocationList) -> bool {
    list == other || list.supersedes(other)
}

fn signer<'a>(list: &RevocationList, issuers: &'a [Certificate]) -> Option<&'a Certificate> {
    issuers.iter().find(|issuer| list.is_signed_by(issuer))
}

const MAX_LISTS: usize = 256;

#[cfg(test)]
mod tests {
    use weftls_pki::{Algorithm, Authority};

    use super::*;

    #[test]
    fn lists_of_vanished_issuers_stay_but_make_room() {
        let authority = |name: usize| Authority::generate(&name.to_string(), Algorithm::Ed25519);
        let list = |ca: &Authority| {
            let pem = ca.crl(&[]).unwrap();
            RevocationList::all_in("list", pem.as_bytes()).unwrap()
        };
        let ca = authority(MAX_LISTS).unwrap();
        let orphans = (0..MAX_LISTS).flat_map(|name| list(&authority(name).unwrap()));
        let (held, served) = (orphans.collect::<Vec<_>>(), list(&ca));
        let (lists, warnings) = merge_lists(&held, &served, ca.chain(), Duration::ZERO);
        assert_eq!((lists.len(), warnings.len()), (MAX_LISTS, 0));
        assert!(lists.contains(&served[0]));
    }

    fn list(ca: &Authority, number: u64, hours_ago: u64) -> RevocationList {
        let then = Duration::from_secs(UnixTime::now().as_secs() - hours_ago * 3600);
        let (then, life) = (UnixTime::since_unix_epoch(then), Some(HOUR));
        let pem = ca.sign_crl(number, then, life, &[].into(), None).unwrap();
        RevocationList::all_in("list", pem.as_bytes())
            .unwrap()
            .remove(0)
    }

    #[test]
    fn a_list_replaces_only_an_older_one_from_its_own_key() {
        let [ca, stranger] =
            [(); 2].map(|()| Authority::generate("ca", Algorithm::Ed25519).unwrap());
        let [old, new, forged] =
            [(&ca, 1), (&ca, 2), (&stranger, 3)].map(|(ca, number)| [list(ca, number, 0)]);
        let merge = |held: &[_], served: &[_]| {
            let (lists, warnings) = merge_lists(held, served, ca.chain(), HOUR);
            (lists, warnings.len())
        };
        assert_eq!(merge(&old, &new), (new.to_vec(), 0));
        assert_eq!(merge(&new, &old), (new.to_vec(), 1));
        assert_eq!(merge(&old, &forged), (old.to_vec(), 1));

        // Of two whose signer is not known, neither can be told to be the newer.
        let mut lists = old.to_vec();
        for list in [&new, &old] {
            add_list(&mut lists, &list[0], &[]);
        }
        assert_eq!(lists, [old, new].concat());
    }

    #[test]
    fn the_list_of_a_retired_key_outlasts_its_certificates() {
        let ca = Authority::generate("ca", Algorithm::Ed25519).unwrap();
        let kept = |hours_ago, issuers| {
            merge_lists(&[list(&ca, 1, hours_ago)], &[], issuers, 24 * HOUR)
                .0
                .len()
        };
        assert_eq!(
            [kept(47, &[]), kept(49, &[]), kept(49, ca.chain())],
            [1, 0, 1]
        );
    }

    const HOUR: Duration = Duration::from_secs(3600);
}
