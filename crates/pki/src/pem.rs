//! Splits a file into DER objects, however it was saved.
//!
//! Whatever looks like a block is either returned or reported: a certificate that goes missing
//! from a bundle is found out much later, by an outage.

use std::fmt;

use base64ct::{Base64, Encoding};
use zeroize::Zeroizing;

use crate::asn1::{self, BIT_STRING, INTEGER, OCTET_STRING, OID, Reader, SEQUENCE, explicit};
use crate::x509::Cert;
use crate::{Error, ErrorKind, file, text};

type Contents = Zeroizing<Vec<u8>>;

pub(crate) struct Block {
    pub(crate) kind: Kind,
    pub(crate) der: Contents,
    /// Whether it is labelled `TRUSTED CERTIFICATE`.
    pub(crate) is_marked_trusted: bool,
    /// Where it begins, if the file is PEM.
    line: Option<usize>,
}

impl Block {
    pub(crate) fn place(&self, name: &str) -> String {
        match self.line {
            Some(line) => format!("{name}, line {line}"),
            None => name.to_owned(),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    Certificate,
    Crl,
    Csr,
    PublicKey,
    Pkcs8,
    Pkcs1,
    Sec1,
    EncryptedKey,
    /// Diffie-Hellman parameters, which HAProxy and Apache keep with a certificate.
    Parameters,
    /// A key of `weftls lula keygen`. The block holds its PEM text.
    FileKey {
        private: bool,
    },
}

impl Kind {
    pub(crate) fn is_private_key(self) -> bool {
        matches!(
            self,
            Self::Pkcs8 | Self::Pkcs1 | Self::Sec1 | Self::EncryptedKey
        )
    }

    /// Whether it can be passed over in a certificate's file, with nobody the less safe for it.
    pub(crate) fn is_harmless(self) -> bool {
        matches!(self, Self::Parameters | Self::Csr | Self::PublicKey)
    }

    pub(crate) fn misplaced(self, place: &str) -> Error {
        Error::invalid(format!("{self} does not belong in {place}"))
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Certificate => "a certificate",
            Self::Crl => "a revocation list",
            Self::Csr => "a certificate request",
            Self::Parameters => "a set of Diffie-Hellman parameters",
            Self::PublicKey => "a public key",
            Self::Pkcs8 | Self::Pkcs1 | Self::Sec1 => "a private key",
            Self::FileKey { .. } => "a LULA key for signing files",
            Self::EncryptedKey => "an encrypted private key",
        })
    }
}

/// Returns at least one block.
pub(crate) fn parse(name: &str, bytes: &[u8]) -> Result<Vec<Block>, Error> {
    file::check_size(name, bytes.len())?;
    if let Some(objects) = split_der(bytes) {
        let block = |der: &[u8]| {
            Ok(Block {
                kind: classify(name, der).map_err(|error| error.at(name))?,
                der: Zeroizing::new(der.to_vec()),
                is_marked_trusted: false,
                line: None,
            })
        };
        return objects.into_iter().map(block).collect();
    }

    let text = tidy(&file::to_text(bytes));
    if text.contains(BEGIN)
        && let Some((offset, what)) = find_der(bytes)
    {
        let cause = format!("{what} in DER is joined with PEM; convert it to PEM first");
        return Err(Error::invalid(cause).at(format_args!("{name}, byte {offset}")));
    }
    let blocks = parse_pem(name, &text)?;
    if !blocks.is_empty() {
        return Ok(blocks);
    }
    let cause = match text.trim_start() {
        "" => "the file is empty",
        // The base64 of "-----B".
        text if text.starts_with("LS0tLS1C") => "PEM wrapped in base64; decode it with `base64 -d`",
        _ if matches!(bytes, [SEQUENCE, 0x81..=0x84, ..]) => "the DER is truncated or damaged",
        _ => {
            "no key, certificate, request or revocation list: found neither DER nor a -----BEGIN line of one"
        }
    };
    Err(Error::invalid(cause).at(name))
}

/// Whether overwriting these contents could destroy a private key, even a damaged one.
pub(crate) fn may_hold_key(bytes: &[u8]) -> bool {
    match parse("", bytes) {
        Ok(blocks) => blocks.iter().any(|block| {
            block.kind.is_private_key() || block.kind == Kind::FileKey { private: true }
        }),
        Err(_) => {
            let text = tidy(&file::to_text(bytes));
            text.contains("PRIVATE KEY") || garbled_marker(&text).is_some() || has_der_tags(bytes)
        }
    }
}

pub(crate) fn none_found(name: &str, wanted: &str, blocks: &[Block]) -> Error {
    Error::invalid(format!("found no {wanted}, but {}", blocks[0].kind)).at(name)
}

/// Allocates once, so wiping the result leaves no copy of a secret.
pub(crate) fn encode(label: &str, der: &[u8]) -> String {
    let mut pem = String::with_capacity(der.len().div_ceil(48) * 65 + 2 * label.len() + 32);
    pem.extend([BEGIN, label, DASHES, "\n"]);
    let mut line = Zeroizing::new([0; 64]);
    for chunk in der.chunks(48) {
        pem.push_str(Base64::encode(chunk, &mut *line).expect("48 bytes make 64 characters"));
        pem.push('\n');
    }
    pem.extend([END, label, DASHES, "\n"]);
    pem
}

fn parse_pem(name: &str, text: &str) -> Result<Vec<Block>, Error> {
    let mut blocks = Vec::new();
    let (mut rest, mut line) = (text, 1);
    let lines = |text: &str| text.bytes().filter(|&byte| byte == b'\n').count();
    let at = |line: usize, error: Error| error.at(format_args!("{name}, line {line}"));
    if let Some(offset) = garbled_marker(text) {
        let error =
            Error::invalid("text in another encoding is joined with UTF-16; save all as UTF-8");
        return Err(at(line + lines(&text[..offset]), error));
    }
    loop {
        let (between, block) = rest.split_at(rest.find(BEGIN).unwrap_or(rest.len()));
        if let Some(offset) = stray_marker(between) {
            let error = Error::invalid("a PEM block whose -----BEGIN line is missing or damaged");
            return Err(at(line + lines(&between[..offset]), error));
        }
        line += lines(between);
        let Some(block) = block.strip_prefix(BEGIN) else {
            return Ok(blocks);
        };
        let (label, body, after) = split_block(block).map_err(|error| at(line, error))?;
        if let Some((kind, der)) = decode(name, label, body).map_err(|error| at(line, error))? {
            let is_marked_trusted = label == TRUSTED;
            // What may follow the certificate can restrict it, so it must not be dropped unread.
            if is_marked_trusted && asn1::only(SEQUENCE, &der).is_none() {
                let what = "OpenSSL's TRUSTED CERTIFICATE with settings";
                return Err(at(line, convert(what, format!("x509 -in {name}"))));
            }
            blocks.push(Block {
                kind,
                der,
                is_marked_trusted,
                line: Some(line),
            });
        }
        line += lines(body);
        rest = after;
    }
}

/// Searches the text between blocks for the remains of a BEGIN or END line.
fn stray_marker(text: &str) -> Option<usize> {
    let labels = ["CERTIFICATE", "X509 CRL", "PRIVATE KEY"];
    let names_a_block = |&(offset, word): &(usize, &str)| {
        let label = &text[offset + word.len()..];
        text[..offset].ends_with(DASHES) || labels.iter().any(|known| label.starts_with(known))
    };
    let mut words = text
        .match_indices("BEGIN ")
        .chain(text.match_indices("END "));
    let cut_short = || {
        let text = text.trim_end();
        let mut starts = (DASHES.len() + 1..BEGIN.len()).map(|length| &BEGIN[..length]);
        starts.find_map(|start| Some(text.strip_suffix(start)?.len()))
    };
    words
        .find(names_a_block)
        .map(|(offset, _)| offset)
        .or_else(cut_short)
}

/// Splits what follows `-----BEGIN ` into the label, the body and the rest of the file.
fn split_block(text: &str) -> Result<(&str, &str, &str), Error> {
    let (label, rest) = text
        .split_once(DASHES)
        .filter(|(label, _)| label.len() <= 64 && !label.contains('\n'))
        .ok_or_else(|| Error::invalid("the -----BEGIN line is damaged"))?;
    let (body, after) = rest
        .split_once(&format!("{END}{label}{DASHES}"))
        .filter(|(body, _)| !body.contains(BEGIN))
        .ok_or_else(|| {
            let label = text::escape(label);
            Error::invalid(format!(
                "the {label} block has no -----END line; is it truncated?"
            ))
        })?;
    Ok((label, body, after))
}

/// Decodes one block. `EC PARAMETERS` gives nothing, since the key beside it names its curve.
fn decode(name: &str, label: &str, body: &str) -> Result<Option<(Kind, Contents)>, Error> {
    let kind = match label {
        "EC PARAMETERS" => return Ok(None),
        _ if label.ends_with("PRIVATE KEY") && body.trim_start().starts_with("Proc-Type:") => {
            return Ok(Some((Kind::EncryptedKey, Zeroizing::default())));
        }
        "WEFTLS LULA PRIVATE KEY" | "WEFTLS LULA PUBLIC KEY" => {
            let text = [BEGIN, label, DASHES, body, END, label, DASHES].concat();
            let private = label.ends_with("PRIVATE KEY");
            return Ok(Some((
                Kind::FileKey { private },
                Zeroizing::new(text.into()),
            )));
        }
        "CERTIFICATE" | "X509 CERTIFICATE" | TRUSTED => Kind::Certificate,
        "X509 CRL" => Kind::Crl,
        "CERTIFICATE REQUEST" | "NEW CERTIFICATE REQUEST" => Kind::Csr,
        "DH PARAMETERS" | "X9.42 DH PARAMETERS" | "DSA PARAMETERS" => Kind::Parameters,
        "PUBLIC KEY" => Kind::PublicKey,
        "PRIVATE KEY" => Kind::Pkcs8,
        "RSA PRIVATE KEY" => Kind::Pkcs1,
        "EC PRIVATE KEY" => Kind::Sec1,
        "ENCRYPTED PRIVATE KEY" => Kind::EncryptedKey,
        "PKCS7" => return Err(convert("PKCS#7", format!("pkcs7 -print_certs -in {name}"))),
        _ => {
            let label = text::escape(label);
            return Err(Error::unsupported(format!(
                "a block of the unknown type \"{label}\""
            )));
        }
    };

    // All base64 characters take the same branches here, so a key's do not show in the timing.
    let mut der = Zeroizing::new(Vec::with_capacity(body.len()));
    let mut bytes = body.bytes().peekable();
    while let Some(byte) = bytes.next() {
        // Line ends as JSON and environment files spell them.
        let escaped = byte == b'\\' && bytes.next_if(|next| b"nr".contains(next)).is_some();
        if byte > b' ' && !escaped {
            der.push(byte);
        }
    }
    let length = Base64::decode_in_place(&mut der)
        .map_err(|_| Error::invalid(format!("the {label} block is not valid base64")))?
        .len();
    der.truncate(length);
    // Keys often carry the label of another form.
    let actual = classify(name, &der).ok();
    let actual = actual.filter(|actual| actual.is_private_key() && kind.is_private_key());
    Ok(Some((actual.unwrap_or(kind), der)))
}

/// Gives a text one kind of line end and of space, and drops the characters that nobody sees.
fn tidy(text: &str) -> Zeroizing<String> {
    let mut tidy = Zeroizing::new(String::with_capacity(text.len()));
    let is_visible = |c: &char| !matches!(c, '\0' | '\u{200b}' | '\u{feff}');
    let mut characters = text.chars().filter(is_visible).peekable();
    while let Some(character) = characters.next() {
        tidy.push(match character {
            '\r' => characters.next_if_eq(&'\n').unwrap_or('\n'),
            '\u{a0}' | char::REPLACEMENT_CHARACTER => ' ',
            other => other,
        });
    }
    tidy
}

/// Finds the dashes of a marker in text of another encoding that was appended to UTF-16.
fn garbled_marker(text: &str) -> Option<usize> {
    text.find("\u{2d2d}\u{2d2d}")
        .or_else(|| text.find("\u{2d00}\u{2d00}\u{2d00}\u{2d00}"))
}

/// The objects in a file that is nothing but DER, bar a final line end.
fn split_der(bytes: &[u8]) -> Option<Vec<&[u8]>> {
    let mut reader = Reader(bytes);
    let mut objects = vec![reader.element(SEQUENCE)?.encoded];
    while !reader.0.trim_ascii_start().is_empty() {
        objects.push(reader.element(SEQUENCE)?.encoded);
    }
    Some(objects)
}

/// The offset and the kind of the first DER object among other bytes.
fn find_der(bytes: &[u8]) -> Option<(usize, String)> {
    // The search below takes time that depends on each byte, so it must not run over a key in PEM.
    if !has_der_tags(bytes) {
        return None;
    }
    (0..bytes.len()).find_map(|offset| {
        let object = Reader(&bytes[offset..]).element(SEQUENCE)?;
        // Text may happen to look like a tag and a length. It counts as DER only if it goes on as a
        // few fields that end exactly where that length says.
        let mut fields = Reader(object.contents);
        std::iter::from_fn(|| fields.any()).take(10).last()?;
        fields.end()?;
        match classify("", object.encoded) {
            Ok(kind) => Some((offset, kind.to_string())),
            Err(error) if error.kind() == ErrorKind::Unsupported => Some((offset, "data".into())),
            Err(_) => None,
        }
    })
}

/// Whether a byte is one of the tags 2 to 6. All DER has them, and text does not.
fn has_der_tags(bytes: &[u8]) -> bool {
    bytes.iter().any(|byte| (INTEGER..=OID).contains(byte))
}

/// Tells DER objects apart by the tags of their first fields.
fn classify(name: &str, der: &[u8]) -> Result<Kind, Error> {
    let tags = |fields: Option<Reader<'_>>| {
        let mut fields = fields.unwrap_or(Reader(&[]));
        [(); 4].map(|()| fields.any().map_or(0, |field| field.tag))
    };
    let fields = Reader::sequence(der);
    Ok(match tags(fields) {
        [SEQUENCE, SEQUENCE, BIT_STRING, _] if Cert::parse(der).is_ok() => Kind::Certificate,
        [SEQUENCE, SEQUENCE, BIT_STRING, _] => {
            match tags(fields.and_then(|mut f| f.enter(SEQUENCE))) {
                [version, ..] if version == explicit(0) => Kind::Certificate,
                [INTEGER, SEQUENCE, SEQUENCE, attributes] if attributes == explicit(0) => Kind::Csr,
                _ => Kind::Crl,
            }
        }
        [SEQUENCE, BIT_STRING, ..] => Kind::PublicKey,
        [SEQUENCE, OCTET_STRING, ..] => Kind::EncryptedKey,
        [INTEGER, SEQUENCE, OCTET_STRING, _] => Kind::Pkcs8,
        [INTEGER, OCTET_STRING, ..] => Kind::Sec1,
        [INTEGER, INTEGER, INTEGER, _] => Kind::Pkcs1,
        [INTEGER, SEQUENCE, ..] => {
            return Err(convert("PKCS#12", format!("pkcs12 -nodes -in {name}")));
        }
        [OID, ..] => {
            return Err(convert(
                "PKCS#7",
                format!("pkcs7 -inform DER -print_certs -in {name}"),
            ));
        }
        _ => {
            return Err(Error::invalid(
                "DER, but no key, certificate, request or revocation list",
            ));
        }
    })
}

pub(crate) fn decrypt_command(name: &str) -> String {
    format!("openssl pkey -in {name} -out plain.key")
}

fn convert(format: &str, command: String) -> Error {
    Error::unsupported(format!(
        "{format} is not read; convert it with `openssl {command} -out converted.pem`"
    ))
}

const TRUSTED: &str = "TRUSTED CERTIFICATE";
const BEGIN: &str = "-----BEGIN ";
const END: &str = "-----END ";
const DASHES: &str = "-----";
