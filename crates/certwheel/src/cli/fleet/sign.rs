//! `certwheel sign`.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use certwheel_core::Problem;
use certwheel_core::authority::{Policy, Seat, SourceId};
use certwheel_core::facts::Offer;
use certwheel_core::fleet::{DEVICE_CERTIFICATE, Host, Title, parse_host_name};
use certwheel_core::order::Checked;
use certwheel_core::pki::{Cert, Csr, Name, Request, Subject, pem};
use certwheel_core::record::Record;
use certwheel_core::time::{SECOND, SignedDuration, Timestamp, parse_at_least};

use crate::cli::Outcome;
use crate::cli::ca::{Ca, Prefer};
use crate::cli::output::{say, tell};
use crate::cli::scope::{PlaceFlags, Scope};
use crate::engine::{Issuer, Order, Staged, System};
use crate::enroll::hub::{Signature, sign_and_hold};
use crate::enroll::relay::{Relayed, gave_up};
use crate::failure::Failure;
use crate::issuer::staged;
use crate::os::files::{self, problem, read_pem, shown};
use crate::state::{Folder, StateStore, is_joined};

#[derive(clap::Args)]
pub struct Args {
    /// The device's certificate request, or - to read it from standard input
    csr: PathBuf,
    /// What `status` calls the device [default: the first name in the leaf]
    #[arg(long, value_parser = parse_host_name)]
    name: Option<String>,
    /// The names in the leaf [default: those of the request, or else its common name]
    #[arg(long, value_delimiter = ',', value_name = "NAME,...")]
    names: Vec<Name>,
    /// How long the leaf lasts
    #[arg(long, default_value = "90d", value_parser = |text: &str| parse_at_least(text, SECOND * 5), value_name = "DURATION")]
    lifetime: SignedDuration,
    /// Write tls.crt and ca.crt into this folder [default: print the chain]
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    /// Where there are several CAs: that of this certificate
    #[arg(long, value_name = "CERTIFICATE")]
    of: Option<String>,
    #[command(flatten)]
    place: PlaceFlags,
}

pub async fn run(args: Args) -> Outcome {
    let csr: Csr = read_request(&args.csr).map_err(Failure::usage)?;
    let request: Request = request(&args, &csr).map_err(Failure::usage)?;
    let title: Title = title(&args, &request).map_err(Failure::usage)?;
    let scope: Scope = Scope::of_folder(args.place.builder())?;
    let staged: Staged = signer(&scope, args.of.as_deref()).await?;
    if let Some(folder) = &args.out {
        prepare(folder).map_err(Failure::usage)?;
    }
    let (leaf, offer) = sign(&staged, &title, &csr, &request).await?;
    let chain: Vec<Cert> = match &offer {
        Offer::Signer(signing) => [&leaf.chain[..1], &signing.chain].concat(),
        _ => leaf.chain.clone(),
    };
    match &args.out {
        Some(folder) => {
            write(&folder.join("ca.crt"), offer.roots())?;
            write(&folder.join("tls.crt"), &chain)?;
        }
        None => say(pem::bundle(&chain).trim_end()),
    }
    let names: Vec<String> = request.names.iter().map(Name::to_string).collect();
    let note: String = format!(
        "{title}: signed for {} (subject {}), until {}. It holds any CA rotation until then, unless it is waived.",
        names.join(", "),
        request.subject,
        leaf.not_after
    );
    tell(&note);
    Ok(0)
}

fn read_request(path: &Path) -> Result<Csr, Problem> {
    if path != Path::new("-") {
        return read_pem(path, Csr::from_pem);
    }
    let bytes: Vec<u8> = files::read_up_to(std::io::stdin(), pem::MAX_BYTES)
        .map_err(|error| problem("read", Path::new("standard input"), &error))?;
    Csr::from_pem(&bytes)
}

/// Of its extensions only the names are taken, so no request gets a CA's rights.
fn request(args: &Args, csr: &Csr) -> Result<Request, Problem> {
    let subject: Subject = csr.subject()?;
    let mut names: Vec<Name> = args.names.clone();
    if names.is_empty() {
        names = csr.alternative_names()?;
    }
    if names.is_empty() {
        names.extend(subject.common_name().and_then(|it| it.parse().ok()));
    }
    if names.is_empty() {
        let cause: &str = "the request has no name that a client could check";
        return Err(Problem::new(cause, "give --names"));
    }
    Ok(Request {
        names,
        subject,
        usages: Default::default(),
        key_type: csr.key_type(),
        lifetime: args.lifetime,
    })
}

fn title(args: &Args, request: &Request) -> Result<Title, Problem> {
    let name: String = match &args.name {
        Some(name) => name.clone(),
        None => parse_host_name(&request.names[0].to_string())
            .map_err(|problem| problem.with_fix("give the device a --name"))?,
    };
    Ok(Title::device(&name))
}

/// Whatever signs in the CA's present stage, by the settings that are stored with it.
async fn signer(scope: &Scope, of: Option<&str>) -> Result<Staged, Failure> {
    let state: &Path = scope.builder.state.as_ref().map_err(Clone::clone)?;
    if is_joined(state) {
        let cause: String = format!("{} has joined a hub, which has the CA", shown(state));
        return Err(Failure::usage(Problem::new(cause, "run this on the hub")));
    }
    let Ca::Kept(state_store, home) = scope.choose_ca(of, Prefer::BuiltIn).await? else {
        return Err(Problem::internal("a folder has no Authority").into());
    };
    let staged: Staged = staged::for_requests(&scope.builder.cluster, &state_store, home);
    if state_store.ca(home).await?.is_none() {
        if state_store.hub_state().await?.has_other_source {
            let cause: &str = "the hub's source has shown no root yet";
            return Err(Problem::new(cause, "`certwheel status` shows why").into());
        }
        Folder::prepare(state)?;
        staged.create_authority(Policy::default()).await?;
    }
    Ok(staged)
}

async fn sign(
    staged: &Staged,
    title: &Title,
    csr: &Csr,
    request: &Request,
) -> Result<(Checked, Offer), Problem> {
    let state_store: &Arc<StateStore> = &staged.state_store;
    let now: Timestamp = Timestamp::now();
    let keep = |before: Option<Host>| Ok(before.unwrap_or_else(|| Host::new(title.clone())));
    let described: Offer = staged.describe(&Record::default(), now).await?;
    if matches!(described, Offer::Issuer(_)) && csr.alternative_names()? != request.names {
        return Err(Problem::new(
            "an outside issuer takes the names from the request itself",
            "make a request with each name in its subjectAltName, and leave --names out",
        ));
    }
    state_store.put_host(title, now, keep).await?;
    let home: SourceId = staged.home();
    let note = |found: &mut Option<Host>, leaf: &Checked| {
        let device: &mut Host = found.get_or_insert_with(|| Host::new(title.clone()));
        device.note_device_leaf(leaf, described.roots(), Timestamp::now())?;
        device.entry(DEVICE_CERTIFICATE)?.record.seat = Some(Box::new(Seat {
            ca: home,
            ..Seat::default()
        }));
        Ok(())
    };
    let signature = Signature {
        state_store,
        platform: &System,
        holder: title,
        certificate: DEVICE_CERTIFICATE,
        note: &note,
    };
    let ticket: String = staged.ticket(csr, request);
    match sign_and_hold(staged, Order::new(&ticket, csr, request, now), &signature).await? {
        Relayed::Issued(leaf, offer) => Ok((leaf, *offer)),
        Relayed::Refused(problem) | Relayed::Failed(problem) => Err(problem),
        Relayed::Pending(state) => {
            staged.cancel(&ticket).await;
            Err(gave_up(&state))
        }
    }
}

/// Before anything is signed. A store's folder is no place for another key's leaf.
fn prepare(folder: &Path) -> Result<(), Problem> {
    if folder.join("tls.crt").is_symlink() {
        let cause: String = format!("{} is a store of `certwheel run`", shown(folder));
        return Err(Problem::new(cause, "give another --out"));
    }
    files::create_folder(folder, 0o755).map_err(|error| problem("create", folder, &error))
}

fn write(path: &Path, certificates: &[Cert]) -> Result<(), Problem> {
    files::replace(path, pem::bundle(certificates), 0o644)
        .map_err(|error| problem("write", path, &error))
}
