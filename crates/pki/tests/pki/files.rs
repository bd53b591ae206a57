use std::fs;

use base64ct::{Base64, Encoding};
use weftls_pki::{ErrorKind, Passphrase, PrivateKey, file};

use super::*;

/// One PEM text as editors, shells, templates and mail leave it.
fn as_people_save(pem: &str) -> Vec<(&'static str, Vec<u8>)> {
    let windows = pem.replace('\n', "\r\n");
    let utf16 = |order: fn(u16) -> [u8; 2]| {
        format!("\u{feff}{windows}")
            .encode_utf16()
            .flat_map(order)
            .collect()
    };
    let texts = [
        ("CRLF", windows.clone()),
        ("CR", pem.replace('\n', "\r")),
        ("byte-order mark", format!("\u{feff}{pem}")),
        (
            "a mark before each block",
            pem.replace("-----BEGIN", "\u{feff}-----BEGIN"),
        ),
        ("joined", pem.replace("-----\n-----", "----------")),
        ("no final newline", pem.trim_end().to_owned()),
        (
            "indented",
            format!("data: |\n    {}", pem.replace('\n', "\n    ")),
        ),
        ("tabs and trailing spaces", pem.replace('\n', " \n\t")),
        ("no-break spaces", pem.replace('\n', "\n\u{a0}")),
        ("blank lines", pem.replace('\n', "\n\n")),
        ("one line", pem.replace('\n', " ")),
        ("JSON string", format!("\"{}\"", windows.escape_default())),
        (
            "text around",
            pem.replace("-----BEGIN", "Bag Attributes\n# Zürich -----\n-----BEGIN") + "THE END \n",
        ),
    ];
    let mut all: Vec<_> = texts.map(|(how, text)| (how, text.into_bytes())).into();
    all.push(("UTF-16LE", utf16(u16::to_le_bytes)));
    all.push(("UTF-16BE", utf16(u16::to_be_bytes)));
    // What `>>` does in Windows PowerShell.
    let (first, rest) = pem.split_at(pem.rfind("-----BEGIN").unwrap());
    let appended = rest.encode_utf16().flat_map(u16::to_le_bytes);
    all.push(("UTF-16 appended", first.bytes().chain(appended).collect()));
    all.push((
        "Latin-1 comment",
        [b"# Z\xfcrich\n", pem.as_bytes()].concat(),
    ));
    let der = pem
        .split("-----BEGIN")
        .skip(1)
        .flat_map(|block| to_der(&format!("-{block}")));
    all.push(("DER", der.collect()));
    all
}

#[test]
fn every_way_of_saving_a_file_gives_the_clean_result() {
    let (a, b) = (root("A"), root("B"));
    for (how, bytes) in as_people_save(&(a.root().to_pem() + &b.root().to_pem())) {
        let trust = Trust::from_bytes(how, &bytes).unwrap();
        assert_eq!(trust.roots(), [a.root().clone(), b.root().clone()], "{how}");
        assert!(trust.warnings().is_empty(), "{how}");
    }

    let middle = a.intermediate(&Request::new("middle")).unwrap();
    let identity = leaf(&middle, "leaf");
    for (how, bytes) in as_people_save(&(identity.chain_pem() + &key_pem(&identity))) {
        let loaded = Identity::from_bytes(how, &bytes, how, &bytes).unwrap();
        assert_eq!(loaded.chain(), identity.chain(), "{how}");
    }
    for (how, bytes) in
        as_people_save(&(a.crl(&[]).unwrap() + &middle.crl(&[identity.leaf()]).unwrap()))
    {
        refused(
            verify(&a.trust().with_crl_bytes(how, &bytes).unwrap(), &identity),
            &["revoked"],
        );
    }
}

#[test]
fn a_damaged_block_is_reported_with_its_line_and_never_skipped() {
    let (good, second) = (root("A").root().to_pem(), root("B").root().to_pem());
    let place = format!("ca.crt, line {}", good.lines().count() + 1);
    for (damaged, cause) in [
        (second[..500].to_owned(), "no -----END line"),
        (second[..500].to_owned() + &good, "no -----END line"),
        (second.replacen('M', "!", 1), "not valid base64"),
        (second.replacen('M', "N", 1), "not valid X.509"),
        (second.replace('\n', "\n# "), "not valid base64"),
        (second[1..].to_owned(), "missing or damaged"),
        (
            second.replace("-----", "\u{2014}\u{2013}"),
            "missing or damaged",
        ),
        (
            second.replace("CERTIFICATE", "CERT"),
            "unknown type \"CERT\"",
        ),
        (second.replace("CERTIFICATE", "PKCS7"), "openssl pkcs7"),
    ] {
        let text = (good.clone() + &damaged).replace('\n', "\r\n");
        refused(
            Trust::from_bytes("ca.crt", text.as_bytes()),
            &[&place, cause],
        );
    }
}

#[test]
fn der_joined_with_pem_is_never_taken_for_a_comment() {
    let ca = root("A");
    let (list, key) = (ca.crl(&[]).unwrap(), key_pem(&leaf(&ca, "leaf")));
    let load = |parts: [&[u8]; 2]| ca.trust().with_crl_bytes("all.crl", &parts.concat());
    for (der, what) in [
        (to_der(&list), "a revocation list"),
        (to_der(&list)[..500].to_vec(), "in DER"),
        (ca.root().der().to_vec(), "a certificate"),
        (to_der(&key), "a private key"),
    ] {
        for parts in [[list.as_bytes(), &der], [&der, list.as_bytes()]] {
            refused(load(parts), &["all.crl, byte", what, "joined with PEM"]);
        }
    }
    let commented = format!("\u{feff}これも証明書です。 Сертификат 2030 شهادة\n{list}");
    let utf16 = Vec::from_iter(commented.encode_utf16().flat_map(u16::to_be_bytes));
    load([&utf16, &[]]).unwrap();
}

#[test]
fn text_appended_to_utf_16_is_never_taken_for_a_comment() {
    let ca = root("A");
    let list = format!("\u{feff}{}", ca.crl(&[]).unwrap());
    let utf16 = |order: fn(u16) -> [u8; 2]| Vec::from_iter(list.encode_utf16().flat_map(order));
    for appended in [
        list.as_bytes(),
        &list.as_bytes()[3..],
        &utf16(u16::to_be_bytes),
    ] {
        let joined = [&utf16(u16::to_le_bytes), appended].concat();
        refused(
            ca.trust().with_crl_bytes("all.crl", &joined),
            &["another encoding"],
        );
    }
}

#[test]
fn a_bundle_cut_anywhere_in_a_block_is_refused() {
    let pem = |name| {
        Authority::generate(name, Algorithm::Ed25519)
            .unwrap()
            .root()
            .to_pem()
    };
    let (first, second) = (pem("A"), pem("B"));
    for kept in "-----B".len()..second.len() - 1 {
        let cut = first.clone() + &second[..kept];
        refused(
            Trust::from_bytes("ca.crt", cut.as_bytes()),
            &["ca.crt, line"],
        );
    }
}

#[test]
fn a_file_of_the_wrong_kind_says_what_it_is() {
    let certificate = root("A").root().clone();
    let wrapped = Base64::encode_string(certificate.to_pem().as_bytes());
    for (bytes, cause) in [
        (&b" \n"[..], "empty"),
        (b"<html>404</html>", "neither DER nor"),
        (&certificate.der()[..900], "truncated"),
        (wrapped.as_bytes(), "base64 -d"),
    ] {
        refused(Trust::from_bytes("ca.crt", bytes), &["ca.crt: ", cause]);
        refused(
            PrivateKey::from_bytes("tls.key", bytes),
            &["tls.key: ", cause],
        );
    }
    let not_a_list = root("B")
        .trust()
        .with_crl_bytes("ca.crl", certificate.der());
    refused(not_a_list, &["ca.crl: a certificate does not belong"]);
}

#[test]
fn reads_are_bounded_and_name_the_file() {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("big.pem");
    let missing = refused(file::read(&path), &["cannot read", "big.pem"]);
    assert_eq!(missing.kind(), ErrorKind::Io(std::io::ErrorKind::NotFound));

    let big = fs::File::create(&path).unwrap();
    big.set_len(16 << 20).unwrap();
    assert_eq!(file::read(&path).unwrap().len(), 16 << 20);
    big.set_len(1 << 32).unwrap();
    assert_eq!(
        refused(file::read(&path), &["big.pem", "16 MiB"]).kind(),
        ErrorKind::TooLarge
    );
}

#[cfg(unix)]
#[test]
fn writes_keep_what_was_there() {
    use std::os::unix::fs::{PermissionsExt, symlink};

    let directory = tempfile::tempdir().unwrap();
    let (key, link) = (directory.path().join("key"), directory.path().join("link"));
    let mode = || fs::metadata(&key).unwrap().permissions().mode() & 0o777;
    file::create_secret(&key, "first").unwrap();
    assert_eq!(mode(), 0o600);
    refused(file::create_secret(&key, "second"), &["key already exists"]);
    refused(file::create(&key, "second"), &["key already exists"]);
    assert_eq!(fs::read(&key).unwrap(), b"first");

    symlink("key", &link).unwrap();
    file::replace(&link, "third").unwrap();
    assert!(link.is_symlink());
    assert_eq!(
        (fs::read(&key).unwrap(), mode()),
        (b"third".to_vec(), 0o600)
    );

    refused(file::replace(directory.path(), ""), &["not a regular file"]);
    refused(
        file::create(directory.path().join("no/such"), ""),
        &["cannot write", "no/such"],
    );
    assert_eq!(fs::read_dir(directory.path()).unwrap().count(), 2);
}

#[cfg(unix)]
#[test]
#[ignore = "needs root"]
fn as_root_a_link_is_followed_only_to_what_its_owner_could_write() {
    use std::os::unix::fs::{chown, lchown, symlink};

    let directory = tempfile::tempdir().unwrap();
    let [key, ours, theirs] = ["ca.key", "ours", "theirs"].map(|name| directory.path().join(name));
    file::create_secret(&key, "first").unwrap();
    symlink("ca.key", &theirs).unwrap();
    symlink("theirs", &ours).unwrap();
    lchown(&theirs, Some(4242), None).unwrap();
    for link in [&ours, &theirs] {
        refused(file::replace(link, "second"), &["user 4242 has linked"]);
    }
    assert_eq!(fs::read(&key).unwrap(), b"first");

    chown(&key, Some(4242), None).unwrap();
    file::replace(&ours, "third").unwrap();
    assert_eq!(fs::read(&key).unwrap(), b"third");
}

#[cfg(target_os = "linux")]
#[test]
#[ignore = "needs root"]
fn as_root_a_replaced_file_is_never_opened_to_another_group() {
    use std::os::unix::fs::{MetadataExt, PermissionsExt, chown};

    let directory = tempfile::tempdir().unwrap();
    chown(&directory, Some(4242), None).unwrap();
    let make = |name, group, mode| {
        let path = directory.path().join(name);
        fs::write(&path, "old").unwrap();
        chown(&path, None, Some(group)).unwrap();
        fs::set_permissions(&path, fs::Permissions::from_mode(mode)).unwrap();
        path
    };
    let foreign = make("foreign", 4243, 0o640);
    let private = make("private", 4243, 0o600);
    let shared = make("shared", 4244, 0o640);
    let as_a_user = || {
        rustix::thread::set_thread_groups(&[rustix::fs::Gid::from_raw(4244)]).unwrap();
        rustix::thread::set_thread_uid(rustix::fs::Uid::from_raw(4242)).unwrap();
        refused(file::replace(&foreign, "new"), &["foreign", "group 4243"]);
        file::replace(&private, "new").unwrap();
        file::replace(&shared, "new").unwrap();
    };
    std::thread::scope(|scope| scope.spawn(as_a_user).join().unwrap());
    assert_eq!(fs::read(&foreign).unwrap(), b"old");
    assert_eq!(fs::metadata(&shared).unwrap().gid(), 4244);
}

#[test]
fn a_reader_never_sees_half_a_replacement() {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("tls.crt");
    let versions = [vec![b'a'; 100_000], vec![b'b'; 50_000]];
    file::create(&path, &versions[0]).unwrap();
    std::thread::scope(|scope| {
        let writer = scope
            .spawn(|| (0..20).try_for_each(|round| file::replace(&path, &versions[round % 2])));
        while !writer.is_finished() {
            assert!(versions.contains(&fs::read(&path).unwrap()));
        }
        writer.join().unwrap().unwrap();
    });
}

#[test]
fn an_encrypted_key_opens_only_with_its_passphrase() {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("passphrase");
    fs::write(&path, "\u{feff}caf\u{e9} au lait \r\nnotes").unwrap();
    let typed = Passphrase::new("caf\u{e9} au lait ").unwrap();
    let key = PrivateKey::generate(Algorithm::MlDsa44).unwrap();
    let pem = key.to_pem_under(Some(&typed)).unwrap();

    let unlock = |pem: &str, passphrase| PrivateKey::unlock("ca.key", pem.as_bytes(), passphrase);
    let saved = Passphrase::from_file(&path).unwrap();
    for pem in [&pem, &key.to_pem()] {
        assert_eq!(
            unlock(pem, Some(&saved)).unwrap().public_key(),
            key.public_key()
        );
    }
    let wrong = Passphrase::new("tea").unwrap();
    refused(
        unlock(&pem, Some(&wrong)),
        &["ca.key", "passphrase is wrong"],
    );
    refused(unlock(&pem, None), &["ca.key", "encrypted"]);
    let legacy = key.to_pem().replacen('\n', "\nProc-Type: 4,ENCRYPTED\n", 1);
    refused(unlock(&legacy, Some(&saved)), &["openssl pkcs8 -topk8"]);
    fs::write(&path, "\n").unwrap();
    refused(Passphrase::from_file(&path), &["passphrase is empty"]);
}
