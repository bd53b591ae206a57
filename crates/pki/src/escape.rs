//! The one rule for showing a peer's text: no character in it may drive a terminal, start a new
//! line or reorder what is around it.

use std::fmt::Write;

/// Writes each character that is not printable as Rust would, such as `\n` or `\u{202e}`.
///
/// Escaping twice changes nothing more, so a message may quote one that is already escaped.
pub fn escape(text: &str) -> String {
    let mut escaped = String::with_capacity(text.len());
    for character in text.chars() {
        match is_printable(character) {
            true => escaped.push(character),
            false => escaped.extend(character.escape_debug()),
        }
    }
    escaped
}

/// Escapes the same characters in a JSON document, without changing what it parses to.
///
/// JSON writers leave all but the ASCII control characters as they are.
pub fn escape_json(json: &str) -> String {
    let mut escaped = String::with_capacity(json.len());
    for character in json.chars() {
        // A raw character below the space is layout: inside a string it is escaped already.
        if character < ' ' || is_printable(character) {
            escaped.push(character);
            continue;
        }
        for unit in character.encode_utf16(&mut [0; 2]) {
            let _ = write!(escaped, "\\u{unit:04x}");
        }
    }
    escaped
}

fn is_printable(character: char) -> bool {
    matches!(character, ' '..='~') || character.escape_debug().len() == 1
}

#[cfg(test)]
mod tests {
    use super::*;

    const TEXT: &str = "é \"it's\" \\ \n\x1b\x7f\u{9b}\u{202e}\u{2028}\u{e0041}";

    #[test]
    fn only_unprintable_characters_are_escaped_and_only_once() {
        let expected = r#"é "it's" \ \n\u{1b}\u{7f}\u{9b}\u{202e}\u{2028}\u{e0041}"#;
        assert_eq!(escape(TEXT), expected);
        assert_eq!(escape(expected), expected);
    }

    #[test]
    fn json_keeps_its_layout_and_uses_its_own_escapes() {
        assert_eq!(
            escape_json("[\n\"é\\n\x7f\u{9b}\u{202e}\u{e0041}\"]\n"),
            "[\n\"é\\n\\u007f\\u009b\\u202e\\udb40\\udc41\"]\n"
        );
    }
}
