//! Quoting what a command or a server said, without anything that could be a key or a token.

use crate::text::printable;

const SHOWN_OUTPUT: usize = 300;

/// The end of a command's output.
pub fn last_words(output: &[u8]) -> String {
    let said = harmless(output);
    match said.len().checked_sub(SHOWN_OUTPUT) {
        Some(cut) => format!(": ...{}", printable(&String::from_iter(&said[cut..]))),
        None => first_words(output),
    }
}

/// As [`last_words`], for a server's message, which has the cause at its start.
pub fn first_words(message: &[u8]) -> String {
    let said = harmless(message);
    let more = if said.len() > SHOWN_OUTPUT { "..." } else { "" };
    if said.is_empty() {
        String::new()
    } else {
        format!(
            ": {}{more}",
            printable(&String::from_iter(said.iter().take(SHOWN_OUTPUT)))
        )
    }
}

fn harmless(output: &[u8]) -> Vec<char> {
    let text = String::from_utf8_lossy(output);
    let text = match text.rsplit_once("PRIVATE KEY-----") {
        Some((before, after))
            if before
                .rsplit("-----")
                .next()
                .is_some_and(|marker| marker.starts_with("END")) =>
        {
            after
        }
        Some(_) => "",
        None => &text,
    };
    let looks_secret = |word: &str| {
        let is_encoded = |run: &str| {
            run.len() >= 32
                && run.contains(|c: char| c.is_ascii_digit())
                && (run.contains(char::is_uppercase) || !run.contains('/'))
        };
        word.split(|c: char| !c.is_ascii_alphanumeric() && !"+/".contains(c))
            .any(is_encoded)
            || word.matches(':').count() >= 8
    };
    let words: Vec<&str> = text
        .split_whitespace()
        .map(|word| if looks_secret(word) { "[hidden]" } else { word })
        .collect();
    words.join(" ").chars().collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::pki::{KeyType, PrivateKey};

    #[test]
    fn output_keeps_the_message_and_loses_keys() {
        let key = PrivateKey::generate(KeyType::EcdsaP256).unwrap().to_pem();
        assert_eq!(
            last_words(format!("{key}nginx: [emerg] no /etc/nginx/a.conf\n").as_bytes()),
            ": nginx: [emerg] no /etc/nginx/a.conf"
        );
        assert_eq!(last_words(&key.as_bytes()[..100]), "");
        assert_eq!(
            last_words(key.lines().nth(1).unwrap().as_bytes()),
            ": [hidden]"
        );
        assert_eq!(
            last_words(b"bad token=0123456789abcdef0123456789abcdef\x1b"),
            ": bad [hidden]"
        );
    }
}
