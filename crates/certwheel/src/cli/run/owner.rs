//! The name under which a command line owns its record.
//!
//! This is a stored format: it is in the record, and names a lock file. Two releases run side by
//! side with the same flags only if they agree on it. So the text that is hashed here never
//! changes, and a new flag adds to it only when it is given.

use std::path::{Path, PathBuf};

use certwheel_core::Problem;
use certwheel_core::pki::{Fingerprint, KeyType, Name, Subject};
use certwheel_core::spec::{Endpoint, Proof};
use certwheel_core::text::one_of;
use certwheel_core::time::{SignedDuration, parse_duration};

use super::CertificateFlags;
use crate::os::signal::Signal;
use crate::os::users::Owner;
use crate::reload::signal::parse_pid;
use crate::store::files::parse_mode;
use crate::verify::address;

/// `folder` is where relative paths start.
pub fn name(flags: &CertificateFlags, certificate: &str, folder: &Path) -> Result<String, Problem> {
    let request: String = request(flags)?;
    let store: String = store(flags, folder)?;
    let reload: String = reloads(flags, folder)?.join(", ");
    let verify: String = targets(flags)?.join(", ");
    let hooks: String = match &flags.hooks {
        Some(hooks) => format!("Some(Hooks({:?}))", absolute(folder, hooks)),
        None => "None".into(),
    };
    let proof: &str = proof(flags)?;
    let mut text: String = format!(
        "[Description {{ name: {certificate:?}, request: Some({request}), \
         renewal: At {{ from: 0.6, to: 0.7 }}, source: BuiltIn {{ policy: Policy {{ \
         lifetime: None, settle: None }}, bridge: true, home: StateFolder }}, settle: None, \
         trust: [], store: [{store}], reload: [{reload}], escalate: [], verify: [{verify}], \
         hooks: {hooks}, events: None, verify_timeout: 2m, min_proof: {proof} }}]"
    );
    for command in &flags.preflight {
        text += &format!(" preflight {command}");
    }
    text += &flags.acme.identity(folder);
    let digest: String = Fingerprint::of(text.as_bytes()).short();
    Ok(format!("run {certificate} #{digest}"))
}

fn request(flags: &CertificateFlags) -> Result<String, Problem> {
    let names: Vec<Name> = Name::parse_distinct(&flags.names)?;
    let listed: Vec<String> = names.iter().map(alternative_name).collect();
    let listed: String = listed.join(", ");
    let subject: String = subject(&names);
    let key_type: KeyType = flags.key_type.as_deref().unwrap_or("ecdsa-p256").parse()?;
    let key_type: &str = match key_type {
        KeyType::EcdsaP256 => "EcdsaP256",
        KeyType::EcdsaP384 => "EcdsaP384",
        KeyType::Ed25519 => "Ed25519",
        KeyType::Rsa2048 => "Rsa2048",
        KeyType::Rsa3072 => "Rsa3072",
        KeyType::Rsa4096 => "Rsa4096",
    };
    let lifetime: SignedDuration = parse_duration(flags.lifetime.as_deref().unwrap_or("24h"))?;
    Ok(format!(
        "Request {{ names: [{listed}], subject: Subject(Name(RdnSequence([{subject}]))), \
         usages: Usages {{ server: true, client: true }}, key_type: {key_type}, \
         lifetime: {lifetime:#} }}"
    ))
}

fn alternative_name(name: &Name) -> String {
    match name {
        Name::Dns(host) => format!("Dns({host:?})"),
        Name::Ip(address) => format!("Ip({address})"),
        Name::Uri(uri) => format!("Uri({uri:?})"),
        Name::Email(address) => format!("Email({address:?})"),
    }
}

fn subject(names: &[Name]) -> String {
    let Some(common_name) = Subject::for_names(names).common_name() else {
        return String::new();
    };
    let bytes: &[u8] = common_name.as_bytes();
    let length: usize = bytes.len();
    format!(
        "RelativeDistinguishedName(SetOfVec {{ inner: [AttributeTypeAndValue {{ \
         oid: ObjectIdentifier(2.5.4.3), value: Any {{ tag: Tag(0x0c: UTF8String), \
         value: BytesOwned {{ length: Length({length}), inner: {bytes:?} }} }} }}] }})"
    )
}

fn store(flags: &CertificateFlags, folder: &Path) -> Result<String, Problem> {
    let path: PathBuf = absolute(folder, flags.out.as_deref().unwrap_or("tls"));
    let Owner { user, group } = match &flags.owner {
        Some(owner) => owner.parse()?,
        None => Owner::default(),
    };
    let mode: u32 = parse_mode(flags.mode.as_deref().unwrap_or("0600"))?;
    Ok(format!(
        "Files(Folder {{ path: {path:?}, owner: Owner {{ user: {user:?}, group: {group:?} }}, \
         mode: {mode}, contents: Contents {{ names: FileNames {{ cert: \"tls.crt\", \
         key: \"tls.key\", ca: \"ca.crt\", combined: \"tls-combined.pem\", \
         keystore: \"keystore.p12\", truststore: \"truststore.p12\" }}, combined: false, \
         pkcs12: None }}, renewal_request: None }})"
    ))
}

fn reloads(flags: &CertificateFlags, folder: &Path) -> Result<Vec<String>, Problem> {
    let mut reloads: Vec<String> = Vec::new();
    if let Some(target) = signal_target(flags, folder)? {
        let signal: Signal = flags.signal.as_deref().unwrap_or("HUP").parse()?;
        let number: i32 = signal.number();
        reloads.push(format!(
            "Signal(Signaller {{ signal: Signal({number}), target: {target} }})"
        ));
    }
    for command in &flags.exec {
        reloads.push(format!("Exec(Shell({command:?}), 60s)"));
    }
    Ok(reloads)
}

fn signal_target(flags: &CertificateFlags, folder: &Path) -> Result<Option<String>, Problem> {
    Ok(match (&flags.process, &flags.pid_file, &flags.pid) {
        (Some(name), _, _) => Some(format!("Process({name:?})")),
        (_, Some(path), _) => Some(format!("PidFile({:?})", absolute(folder, path))),
        (_, _, Some(pid)) => Some(format!("Pid(Pid({}))", parse_pid(pid)?.as_raw_pid())),
        (None, None, None) => None,
    })
}

fn targets(flags: &CertificateFlags) -> Result<Vec<String>, Problem> {
    let mut targets: Vec<String> = Vec::new();
    for text in &flags.verify {
        let Endpoint { host, port, .. } = address::parse(text)?;
        targets.push(format!(
            "Address(Endpoint {{ host: {host:?}, port: {port}, server_name: None, starttls: None }})"
        ));
    }
    Ok(targets)
}

fn proof(flags: &CertificateFlags) -> Result<&'static str, Problem> {
    let choices: [(&str, &str); 3] = [
        (Proof::Verified.name(), "Verified"),
        (Proof::Acknowledged.name(), "Acknowledged"),
        (Proof::Assumed.name(), "Assumed"),
    ];
    one_of(flags.min_proof.as_deref().unwrap_or("verified"), &choices)
}

fn absolute(folder: &Path, path: &str) -> PathBuf {
    folder.join(path).components().collect()
}

#[cfg(test)]
mod tests {
    use clap::{Args, FromArgMatches};

    use super::*;

    /// Each name is what the first release wrote for these flags.
    #[test]
    fn the_same_flags_have_the_same_owner_in_every_release() {
        for (line, pinned) in [
            ("localhost", "run localhost #ccf581a1a676"),
            (
                "web.test|10.0.0.1|WEB.test|--out|./certs/|--lifetime|90m|--key-type|ed25519|\
                 --owner|33:34|--mode|0640|--signal|USR1|--pid|99999|--exec|true|\
                 --exec|echo \"a\"|--hooks|hooks|--min-proof|assumed",
                "run web.test #11702a920ff1",
            ),
            (
                "spiffe://td/a|me@example.test|--pid-file|run/a.pid|--lifetime|400d|\
                 --verify|127.0.0.1:1|--verify|localhost:2",
                "run spiffe://td/a #fa7d11812b49",
            ),
            (
                "::1|--process|none-such|--lifetime|5.5s|--key-type|rsa-2048|\
                 --min-proof|acknowledged",
                "run ::1 #069bf3cfe6cd",
            ),
        ] {
            let command = super::super::Args::augment_args(clap::Command::new("run"));
            let matches = command
                .no_binary_name(true)
                .get_matches_from(line.split('|'));
            let flags = CertificateFlags::from_arg_matches(&matches).unwrap();
            let owner = name(&flags, &flags.names[0], Path::new("/srv/web"));
            assert_eq!(owner.unwrap(), pinned);
        }
    }
}
