//! Text from outside: decoding it as editors save it, and showing it safely.

use std::borrow::Cow;

use crate::Problem;

/// Decodes UTF-8, or UTF-16 that starts with a byte-order mark. The marks are dropped, also those
/// that joining files leaves in the middle, and every kind of line end becomes LF.
pub fn decode(bytes: &[u8]) -> String {
    let decoded: Cow<'_, str> = encoding_rs::UTF_8.decode(bytes).0;
    let mut text: String = decoded.trim_end_matches(['\0', '\x1a']).to_owned();
    // Most text needs none of these copies.
    if !text.is_ascii() {
        text = text.replace('\u{feff}', "");
    }
    if text.contains('\r') {
        text = text.replace("\r\n", "\n").replace('\r', "\n");
    }
    text
}

/// UTF-16 with no byte-order mark decodes to text with a NUL beside each letter.
pub fn refuse_nul(text: &str) -> Result<(), Problem> {
    if text.contains('\0') {
        return Err(Problem::new(
            "it holds NUL characters, so it is UTF-16 with no byte-order mark, or not text",
            "save it as UTF-8, or as UTF-16 with a byte-order mark",
        ));
    }
    Ok(())
}

/// Escapes what a terminal would obey rather than show.
pub fn printable(text: &str) -> String {
    let mut shown = String::with_capacity(text.len());
    for c in text.chars() {
        match c {
            '\u{200b}'..='\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}' => {
                shown.extend(c.escape_unicode())
            }
            c if c.is_control() => shown.extend(c.escape_default()),
            c => shown.push(c),
        }
    }
    shown
}

/// A user's value for an error message: quoted, short, and never a key pasted in the wrong place.
pub fn quote(text: &str) -> String {
    if text.contains("PRIVATE KEY") {
        return "(a private key)".into();
    }
    let head: String = text.chars().take(80).collect();
    let more = if head.len() < text.len() { "..." } else { "" };
    format!("\"{}{more}\"", printable(&head))
}

/// The value of the choice that `text` names, in any case.
pub fn one_of<T: Copy>(text: &str, choices: &[(&str, T)]) -> Result<T, Problem> {
    let names: Vec<&str> = choices.iter().map(|(name, _)| *name).collect();
    let unknown = || {
        Problem::new(
            format!("{} is not known", quote(text)),
            format!("use one of: {}", names.join(", ")),
        )
    };
    choices
        .iter()
        .find(|(name, _)| name.eq_ignore_ascii_case(text.trim()))
        .map(|(_, value)| *value)
        .ok_or_else(unknown)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn decodes_each_encoding_to_the_same_text() {
        let little: Vec<u8> = "\u{feff}a: ü\r\nb"
            .encode_utf16()
            .flat_map(u16::to_le_bytes)
            .collect();
        let big: Vec<u8> = "\u{feff}a: ü\rb"
            .encode_utf16()
            .flat_map(u16::to_be_bytes)
            .collect();
        for bytes in [&little[..], &big, "\u{feff}a: ü\r\nb".as_bytes()] {
            assert_eq!(decode(bytes), "a: ü\nb");
        }
    }

    #[test]
    fn quoting_disarms_escapes_and_hides_keys() {
        assert_eq!(quote("a\x1b[2J\n"), r#""a\u{1b}[2J\n""#);
        assert_eq!(quote("-----BEGIN PRIVATE KEY-----\nMIG"), "(a private key)");
    }
}
