//! Just enough DER and PEM to edit one element and leave the rest well formed.

use base64ct::{Base64, Encoding};

use crate::Script;

/// Edits the tag and contents of the element that the script picks, and mends the lengths around it.
pub fn edit(der: &[u8], mut script: Script<'_>) -> Vec<u8> {
    let (mut skip, flips) = (usize::from(script.byte()), script.byte());
    edit_after(der, &mut skip, &mut Some((flips, script)))
}

fn edit_after(mut der: &[u8], skip: &mut usize, edit: &mut Option<(u8, Script<'_>)>) -> Vec<u8> {
    let mut out = Vec::new();
    while let Some((mut tag, contents, rest)) = split(der) {
        let is_wrapper = tag == 4 && split(contents).is_some_and(|it| it.2.is_empty());
        let chosen = edit.take_if(|_| *skip == 0);
        *skip = skip.saturating_sub(1);
        let contents = match chosen {
            Some((flips, script)) => {
                tag ^= flips;
                script.edit(contents)
            }
            None if tag & 0x20 != 0 || is_wrapper => edit_after(contents, skip, edit),
            None => contents.to_vec(),
        };
        out.extend(encode(tag, &contents));
        der = rest;
    }
    [&out, der].concat()
}

pub fn encode(tag: u8, contents: &[u8]) -> Vec<u8> {
    let header = match (contents.len() as u32).to_be_bytes() {
        [0, 0, 0, low @ ..0x80] => vec![tag, low],
        [0, 0, 0, low] => vec![tag, 0x81, low],
        [0, 0, middle, low] => vec![tag, 0x82, middle, low],
        [_, high, middle, low] => vec![tag, 0x83, high, middle, low],
    };
    [&header, contents].concat()
}

/// The tags and contents of consecutive elements.
pub fn elements(mut der: &[u8]) -> Vec<(u8, &[u8])> {
    let mut found = Vec::new();
    while let Some((tag, contents, rest)) = split(der) {
        found.push((tag, contents));
        der = rest;
    }
    found
}

fn split(der: &[u8]) -> Option<(u8, &[u8], &[u8])> {
    let (len, rest) = match der.get(1..)? {
        [len @ ..=0x7f, rest @ ..] | [0x81, len, rest @ ..] => (usize::from(*len), rest),
        [0x82, high, low, rest @ ..] => (u16::from_be_bytes([*high, *low]).into(), rest),
        _ => return None,
    };
    let (contents, rest) = rest.split_at_checked(len)?;
    Some((der[0], contents, rest))
}

/// The first block.
pub fn from_pem(pem: &str) -> Vec<u8> {
    let is_text = |line: &&str| !line.starts_with('-');
    let lines = pem.lines().skip_while(is_text).skip(1).take_while(is_text);
    Base64::decode_vec(&String::from_iter(lines)).unwrap()
}

pub fn to_pem(label: &str, der: &[u8]) -> String {
    let base64 = Base64::encode_string(der);
    format!("-----BEGIN {label}-----\n{base64}\n-----END {label}-----\n")
}
