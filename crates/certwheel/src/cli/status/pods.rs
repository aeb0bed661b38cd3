//! The pods that were discovered for a certificate, and what each serves.

use certwheel_core::record::{Shows, Sighting};

use crate::cli::output::{Tone, say, say_table};

/// Each with the name of its certificate.
pub fn show<'a>(sightings: impl Iterator<Item = (&'a str, &'a Sighting)>) {
    let row = |(certificate, sighting): (&str, &Sighting)| {
        let leaf: String = sighting.leaf.map(|leaf| leaf.short()).unwrap_or_default();
        let serves: (Tone, String) = match sighting.shows {
            Shows::Stale => (Tone::Bad, format!("{leaf} (stale)")),
            Shows::NoHandshake => (Tone::Bad, "no handshake".into()),
            Shows::Stored => (Tone::Good, format!("{leaf} (stored)")),
            Shows::Unknown => (
                Tone::Caution,
                "not probed; it may have an earlier one".into(),
            ),
            Shows::Nothing => (Tone::Plain, "not probed".into()),
        };
        let plain = |text: &str| (Tone::Plain, text.to_owned());
        vec![plain(certificate), plain(&sighting.target), serves]
    };
    let rows: Vec<Vec<(Tone, String)>> = sightings.map(row).collect();
    if !rows.is_empty() {
        say("");
        say_table(&["CERTIFICATE", "USED BY", "SERVES"], &rows);
    }
}
