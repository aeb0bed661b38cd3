//! `certwheel invite`.

use std::sync::Arc;

use certwheel_core::Problem;
use certwheel_core::fleet::{HubState, Invitation, JoinString, MAX_COUNT, parse_address};
use certwheel_core::time::{SECOND, SignedDuration, Timestamp, TimestampExt, parse_at_least};

use crate::cli::Outcome;
use crate::cli::output::say;
use crate::cli::patience::LOOK_EVERY;
use crate::cli::scope::PlaceFlags;
use crate::cluster::parse_name;
use crate::controller::state::OfHosts;
use crate::failure::Failure;
use crate::model::CertificateBuilder;
use crate::settings::Home;
use crate::state::StateStore;

/// A script may have started the hub a moment ago.
const FOR_HUB: SignedDuration = SignedDuration::from_secs(3);

#[derive(clap::Args)]
pub struct Args {
    /// The host's name. With one * in it, each machine joins under its own name, if that fits
    name: String,
    /// What its certificates may have: names, patterns with * and ** for labels, and CIDR ranges. {host} is its name
    #[arg(
        long,
        value_delimiter = ',',
        default_value = "{host}",
        value_name = "PATTERN,..."
    )]
    names: Vec<String>,
    /// How many machines may join with it. Without a * in NAME, each is called NAME and a suffix
    #[arg(long, default_value_t = 1, value_parser = clap::value_parser!(u32).range(1..=i64::from(MAX_COUNT)), value_name = "N")]
    count: u32,
    /// How long it can be used
    #[arg(long, default_value = "1h", value_parser = |text: &str| parse_at_least(text, SECOND), value_name = "DURATION")]
    expires: SignedDuration,
    /// The longest that its certificates may last
    #[arg(long, default_value = "90d", value_parser = |text: &str| parse_at_least(text, SECOND * 5), value_name = "DURATION")]
    max_lifetime: SignedDuration,
    /// Where this host reaches the hub [default: what the hub advertises]
    #[arg(long, value_parser = parse_address, value_name = "HOST:PORT")]
    advertise: Option<String>,
    /// Invite it to the controller, under this Authority
    #[arg(long, value_name = "NAME", value_parser = parse_name, conflicts_with = "state")]
    authority: Option<String>,
    #[command(flatten)]
    place: PlaceFlags,
}

pub async fn run(args: Args) -> Outcome {
    let mut builder: CertificateBuilder = args.place.builder();
    let state_store: Arc<StateStore> = match &args.authority {
        Some(name) => Arc::new(OfHosts::of_controller(&builder.cluster, name).await?),
        None => builder
            .state_store(Home::StateFolder)
            .map_err(Failure::usage)?,
    };
    let hub: HubState = started_hub(&state_store).await?;
    let Some(pin) = hub.pin else {
        let fix: &str = match args.authority {
            Some(_) => "set the chart's value hosts.enabled",
            None => {
                "start `certwheel serve`, and give its --state, as the same user; or --authority for the controller"
            }
        };
        return Err(Problem::new(format!("there is no hub in {}", state_store.name()), fix).into());
    };
    let Some(address) = args.advertise.or(hub.address) else {
        return Err(Failure::usage(Problem::new(
            "the controller does not know where hosts reach it",
            "give --advertise, or set the chart's value hosts.advertise",
        )));
    };
    let join_string: JoinString = JoinString::generate(address, pin)?;
    let invitation = Invitation {
        digest: join_string.digest(),
        name: args.name.to_ascii_lowercase(),
        authority: args.authority.unwrap_or_default(),
        names: args.names,
        max_lifetime: args.max_lifetime,
        count: args.count,
        expires: Timestamp::now().plus(args.expires),
        taken: Vec::new(),
    };
    invitation.check().map_err(Failure::usage)?;
    state_store.add_invitation(&invitation).await?;
    say(join_string.reveal());
    Ok(0)
}

async fn started_hub(state_store: &StateStore) -> Result<HubState, Problem> {
    let deadline: Timestamp = Timestamp::now().plus(FOR_HUB);
    loop {
        state_store.refresh().await?;
        let hub: HubState = state_store.hub_state().await?;
        if hub.pin.is_some() || Timestamp::now() > deadline {
            return Ok(hub);
        }
        tokio::time::sleep(LOOK_EVERY * 2).await;
    }
}
