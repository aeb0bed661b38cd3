//! What one listener serves, for each name that it may know.

use std::collections::BTreeSet;
use std::time::Duration;

use certwheel_core::Problem;
use certwheel_core::pki::{Cert, Name, key_family};
use certwheel_core::spec::Hello;
use futures_util::{StreamExt, stream};
use rustls::AlertDescription::UnrecognisedName;

use super::disk::Disk;
use super::file::File;
use super::program::Program;
use super::sockets::Listener;
use crate::verify::door::Tcp;
use crate::verify::failure::{Failure, Wording};
use crate::verify::handshake::Attempt;

/// The server is on this machine. One that speaks no TLS, such as DNS, may wait for more.
const PATIENCE: Duration = Duration::from_secs(1);
/// Where several sockets share an address, the kernel picks one by chance.
const HANDSHAKES_IF_SHARED: usize = 32;
/// Enough that neither side waits for the other's part, and no burden on a server.
const HANDSHAKES_AT_ONCE: usize = 2;
/// For a server whose settings name no certificate, and which so may have any.
const MAX_GUESSED_NAMES: usize = 100;
const MAX_NAMES_OF_LEAF: usize = 20;

/// A server picks its certificate by the name that is asked for, and the family of keys.
type Question = (Option<String>, String);

pub struct Sight {
    /// What it took to be shown this.
    pub hello: Hello,
    /// Never empty.
    pub chain: Vec<Cert>,
}

pub struct Answers<'a> {
    pub listener: &'a Listener,
    pub program: Option<&'a Program>,
    /// Each chain once.
    pub sights: Vec<Sight>,
    pub handshakes: usize,
    pub unseen: Vec<Problem>,
}

/// With no name, and with whatever opening the server turns out to want.
pub async fn first_look(listener: &Listener) -> Result<Sight, Failure> {
    let hello = Hello::default();
    let failure: Failure = match shake(listener, &hello, None).await {
        Ok(sight) => return Ok(sight),
        Err(failure) => failure,
    };
    let (hello, shown) = failure
        .find_way(&door(listener), &hello)
        .await
        .ok_or(failure)?;
    Ok(Sight {
        hello,
        chain: shown.chain,
    })
}

pub async fn look_further<'a>(
    listener: &'a Listener,
    program: Option<&'a Program>,
    first: Result<Sight, Failure>,
    disk: &Disk,
) -> Answers<'a> {
    let mut answers = Answers {
        listener,
        program,
        sights: Vec::new(),
        handshakes: 0,
        unseen: Vec::new(),
    };
    let opening: Hello = first
        .as_ref()
        .map(|it| it.hello.clone())
        .unwrap_or_default();
    let failure: Option<Failure> = first.map(|sight| answers.note(sight)).err();
    // A server may refuse whoever asks for no name.
    if matches!(failure, None | Some(Failure::Alert(_))) {
        answers.ask_for_names(&opening, disk).await;
    }
    let is_news = |it: &Failure| it.is_of_tls() || matches!(it, Failure::Silent);
    if let Some(failure) = failure.filter(|it| is_news(it) && answers.sights.is_empty()) {
        answers.note_failure(&failure);
    }
    answers
}

impl Answers<'_> {
    /// The process and the address, for people.
    pub fn place(&self) -> String {
        let address = self.listener.address;
        match self.program {
            Some(Program { name, pid, .. }) => format!("{name} (pid {pid}) on {address}"),
            None => format!("the listener on {address}"),
        }
    }

    async fn ask_for_names(&mut self, opening: &Hello, disk: &Disk) {
        let repeats: usize = if self.listener.is_shared {
            HANDSHAKES_IF_SHARED
        } else {
            0
        };
        let nameless = std::iter::repeat_n((None, None), repeats);
        let named = self
            .questions(disk)
            .into_iter()
            .map(|(name, family)| (name, Some(family)));
        let listener: &Listener = self.listener;
        let ask = |(server_name, family): (Option<String>, Option<String>)| async move {
            let hello = Hello {
                server_name,
                ..opening.clone()
            };
            shake(listener, &hello, family.as_deref()).await
        };
        let mut outcomes =
            stream::iter(nameless.chain(named).map(ask)).buffered(HANDSHAKES_AT_ONCE);
        while let Some(outcome) = outcomes.next().await {
            match outcome {
                Ok(sight) => self.note(sight),
                // It has no such name, or no key of that family.
                Err(Failure::Alert(_)) => {}
                Err(failure) => return self.note_failure(&failure),
            }
        }
    }

    /// For each leaf that it may serve.
    fn questions(&mut self, disk: &Disk) -> BTreeSet<Question> {
        if let Some(program) = self.program {
            let ask = |file: &File| questions(file, &program.hosts);
            let own: BTreeSet<Question> = program.files(disk).into_iter().flat_map(ask).collect();
            if !own.is_empty() {
                return own;
            }
        }
        let no_hosts: BTreeSet<String> = BTreeSet::new();
        let all: BTreeSet<Question> = disk
            .files
            .iter()
            .filter(|it| it.leaf.as_ref().is_some_and(|leaf| leaf.usages().server))
            .flat_map(|it| questions(it, &no_hosts))
            .collect();
        if all.len() > MAX_GUESSED_NAMES {
            self.unseen.push(Problem::new(
                format!(
                    "{} was asked for only {MAX_GUESSED_NAMES} of the {} names on disk",
                    self.place(),
                    all.len()
                ),
                "give the folder with its certificates as the only path",
            ));
        }
        all.into_iter().take(MAX_GUESSED_NAMES).collect()
    }

    fn note(&mut self, sight: Sight) {
        self.handshakes += 1;
        let is_same = |earlier: &Sight| earlier.chain == sight.chain;
        match self.sights.iter().position(is_same) {
            None => self.sights.push(sight),
            // The printed config asks for this name, and so notices a leaf that has lost it.
            Some(index) if self.is_for_host(&sight) && !self.is_for_host(&self.sights[index]) => {
                self.sights[index] = sight;
            }
            Some(_) => {}
        }
    }

    /// Whether it was shown for a name that the server's settings and the leaf both have.
    fn is_for_host(&self, sight: &Sight) -> bool {
        let (Some(program), Some(host)) = (self.program, &sight.hello.server_name) else {
            return false;
        };
        let names: Vec<Name> = sight.chain[0].names();
        program.hosts.contains(host) && names.iter().any(|name| name.covers(host))
    }

    fn note_failure(&mut self, failure: &Failure) {
        let problem: Problem = match failure {
            Failure::Silent => Problem::new(
                "it did not answer within 1s",
                "if it speaks TLS, check it with `certwheel inspect`",
            ),
            Failure::Alert(UnrecognisedName) => Problem::new(
                "it knows none of the names on disk",
                "give the folder with its certificates as a path",
            ),
            other => other.problem(Wording::Flags, 0),
        };
        self.unseen
            .push(problem.at(format!("{} gave no handshake", self.place())));
    }
}

/// `hosts` are words in the server's settings, which tell what a wildcard stands for.
fn questions(file: &File, hosts: &BTreeSet<String>) -> Vec<Question> {
    let Some(leaf) = file.leaf.as_ref() else {
        return Vec::new();
    };
    let mut names: Vec<Option<String>> = Vec::new();
    for name in leaf.names() {
        let Name::Dns(text) = &name else { continue };
        if text.starts_with('*') {
            let is_covered = |host: &&String| !host.contains('*') && name.covers(host);
            names.extend(hosts.iter().filter(is_covered).cloned().map(Some));
        }
        names.push(Some(text.replace('*', "audit")));
    }
    if names.is_empty() {
        names.push(None);
    }
    names.sort_by_key(|name| !name.as_ref().is_some_and(|name| hosts.contains(name)));
    let family: String = key_family(&leaf.key_kind()).into();
    let names = names.into_iter().take(MAX_NAMES_OF_LEAF);
    names.map(|name| (name, family.clone())).collect()
}

async fn shake(
    listener: &Listener,
    hello: &Hello,
    key_kind: Option<&str>,
) -> Result<Sight, Failure> {
    let attempt = Attempt {
        key_kind,
        limit: PATIENCE,
        ..Attempt::new(hello)
    };
    let chain: Vec<Cert> = attempt.make(&door(listener)).await?.chain;
    Ok(Sight {
        hello: hello.clone(),
        chain,
    })
}

fn door(listener: &Listener) -> Tcp {
    Tcp {
        address: listener.address,
        fallback: None,
    }
}
