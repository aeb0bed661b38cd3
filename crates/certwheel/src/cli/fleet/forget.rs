//! `certwheel forget`, on a hub: for a host, a device, or one certificate of a host.

use certwheel_core::Problem;
use certwheel_core::fleet::{Host, Invitation, Title, parse_host_name};
use certwheel_core::text::printable;
use certwheel_core::time::Timestamp;

use crate::cli::output::{moment, say};
use crate::cli::scope::{Found, Scope};
use crate::state::{Keeper, StateStore};

/// Returns whether there was such a host, device or invitation.
pub async fn host(scope: &Scope, title: &Title) -> Result<bool, Problem> {
    let Some(state_store) = scope.hosts() else {
        return Ok(false);
    };
    let is_there: bool =
        parse_host_name(&title.name).is_ok() && state_store.host(title).await?.is_some();
    // First, so that nobody joins in between.
    let withdrawn: usize = match title.is_device {
        true => 0,
        false => withdraw_invitations(scope, state_store, &title.name).await?,
    };
    let shown: String = printable(&title.to_string());
    if is_there {
        let now: Timestamp = Timestamp::now();
        let forget = |before: Option<Host>| {
            let mut host: Host = before.unwrap_or_else(|| Host::new(title.clone()));
            host.shut_out(now);
            Ok(host)
        };
        let host: Host = state_store.put_host(title, now, forget).await?;
        say(format!("{shown}: forgotten. {}", aftermath(&host, now)));
    }
    if withdrawn > 0 {
        say(format!("{shown}: withdrew {withdrawn} open invitation(s)."));
    }
    Ok(is_there || withdrawn > 0)
}

pub async fn certificate(found: &Found, title: &Title, id: &str) -> Result<(), Problem> {
    let keeper: Keeper = found
        .state_store
        .keeper(&found.id, &found.record.about)
        .await;
    if matches!(keeper, Keeper::Running(_)) {
        return Err(Problem::new(
            format!("it is kept by a running certwheel on {title}"),
            format!("take it out of its config there, or run `certwheel forget {title}`"),
        ));
    }
    let retire = |host: &mut Option<Host>| {
        let entry = host.as_mut().and_then(|host| host.certificates.get_mut(id));
        Ok(entry.map(|entry| entry.record.retired = true))
    };
    found.state_store.update_host(title, retire).await?;
    say(format!(
        "{}: forgotten, until its host reports it again. A CA rotation keeps the old root until its last leaf has expired.",
        printable(found.name())
    ));
    Ok(())
}

/// Those that were made for exactly this name or pattern.
async fn withdraw_invitations(
    scope: &Scope,
    state_store: &StateStore,
    name: &str,
) -> Result<usize, Problem> {
    let now: Timestamp = Timestamp::now();
    let is_meant =
        |it: &Invitation| it.name == name && now < it.expires && it.taken.len() < it.count as usize;
    let removed: Vec<Invitation> = match scope.controller_hub().await? {
        Some(of_controller) => of_controller.remove_invitations(is_meant).await?,
        None => state_store.remove_invitations(is_meant).await?,
    };
    Ok(removed.len())
}

fn aftermath(host: &Host, now: Timestamp) -> String {
    let shut_out: &str = match host.is_device {
        true => "",
        false => "The hub refuses its key from now on. ",
    };
    match host.leaves_until(now) {
        None => format!("{shut_out}It has no valid leaf."),
        Some(end) => format!(
            "{shut_out}Its leaves stay valid until {}, and a CA rotation keeps their root until then.\n\
             To end them sooner, run `certwheel ca rotate`, and then `certwheel ca waive {}`.",
            moment(end, now),
            host.title()
        ),
    }
}
