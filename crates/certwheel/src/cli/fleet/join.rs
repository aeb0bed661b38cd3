//! `certwheel join`.

use std::path::{Path, PathBuf};

use certwheel_core::Problem;
use certwheel_core::fleet::{JoinString, parse_host_name};
use certwheel_core::pki::{KeyType, PrivateKey};
use certwheel_core::text::{decode, printable};

use crate::cli::Outcome;
use crate::cli::output::say;
use crate::cli::scope::PlaceFlags;
use crate::enroll::protocol::Admission;
use crate::enroll::to_hub;
use crate::failure::Failure;
use crate::os::files::{problem, read_up_to};
use crate::os::this_machine;
use crate::state::{Folder, Membership, StateStore};

const MAX_BYTES: usize = 4096;

#[derive(clap::Args)]
pub struct Args {
    /// What `certwheel invite` printed, or - to read it from standard input
    string: String,
    /// Its name, where the invitation has a * [default: this machine's, up to the first dot]
    #[arg(long, value_parser = parse_host_name)]
    name: Option<String>,
    #[command(flatten)]
    place: PlaceFlags,
}

pub async fn run(args: Args) -> Outcome {
    let join_string: JoinString = read(args.string).map_err(Failure::usage)?;
    let state: PathBuf = args.place.builder().state.map_err(Failure::usage)?;
    Folder::prepare(&state).map_err(Failure::usage)?;
    let state_store: StateStore = StateStore::in_folder(&state);
    refuse_other_use(&state_store)
        .await
        .map_err(Failure::usage)?;
    let fresh = Membership {
        address: join_string.address.clone(),
        pin: join_string.pin,
        invitation: join_string.digest(),
        name: String::new(),
        key: PrivateKey::generate(KeyType::default())?,
    };
    let mut membership: Membership = state_store.begin_join(fresh).await?;
    membership.address = join_string.address.clone();
    membership.pin = join_string.pin;
    if membership.name.is_empty() {
        membership.name = args.name.unwrap_or_else(own_name);
    }
    let Admission { name, names } = to_hub::join(&membership, join_string.secret()).await?;
    membership.name = parse_host_name(&name)?;
    state_store.finish_join(&membership).await?;
    say(printable(&format!(
        "Joined {} as {name}. `certwheel run` here now gets its certificates there, with names like {}.",
        membership.address,
        names.join(", ")
    )));
    Ok(0)
}

fn read(argument: String) -> Result<JoinString, Problem> {
    if argument != "-" {
        return argument.parse();
    }
    let bytes: Vec<u8> = read_up_to(std::io::stdin(), MAX_BYTES)
        .map_err(|error| problem("read", Path::new("standard input"), &error))?;
    decode(&bytes).parse()
}

fn own_name() -> String {
    let name: String = this_machine();
    name.split('.').next().unwrap_or_default().into()
}

/// To join changes the default source, and those who trust only this machine's CA would fail.
async fn refuse_other_use(state_store: &StateStore) -> Result<(), Problem> {
    let state: &str = state_store.name();
    if state_store.hub_state().await?.pin.is_some() {
        return Err(Problem::new(
            format!("{state} is a hub's"),
            "`certwheel run` with it shares the hub's built-in CA already; else give another --state",
        ));
    }
    if let Some(name) = state_store.own_under_built_in().await? {
        return Err(Problem::new(
            format!(
                "{} in {state} is under this machine's own CA, which its clients trust",
                printable(&name)
            ),
            "join with another --state, and store the hub's certificates in new folders",
        ));
    }
    Ok(())
}
