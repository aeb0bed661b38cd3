//! Fixes in the words of whoever described the certificate: a config, a RotatingCertificate, or a
//! pod's annotations.

use super::{About, Place};
use crate::{Problem, ProblemKind};

#[derive(Clone, Copy)]
pub(crate) enum Advice {
    AddReload,
    AddVerify,
    CheckLoadedFiles,
    CheckTarget,
    FindStoreWriter,
    FindTrustWriter,
    GiveRoot,
    GrantUsage,
    ShowRoots,
}

impl About {
    pub(crate) fn advice(&self, advice: Advice) -> &'static str {
        let is_secret = |place: &Place| matches!(place, Place::Secret { .. });
        // For folders, for Secrets, and for a pod.
        let texts: [&str; 3] = match advice {
            Advice::AddReload => [
                "add a `reload`",
                "add a `reload`",
                "set `certwheel.dev/reload-process` or another reload annotation",
            ],
            Advice::AddVerify => [
                "add `verify`, or lower `minProof`",
                "add `verify`, or lower `minProof`",
                "set `certwheel.dev/verify-port`, or lower `certwheel.dev/min-proof`",
            ],
            Advice::CheckLoadedFiles => [
                "A single-file mount keeps its old content, so mount the folder",
                "A subPath mount keeps its old content, so mount the whole Secret",
                "They are in `certwheel.dev/mount-path`",
            ],
            Advice::CheckTarget => [
                "start the server, or correct the address",
                "start the server, or correct its port in `verify`",
                "check that the application listens there, or correct `certwheel.dev/verify-port`",
            ],
            Advice::FindStoreWriter => [
                "find what else writes to it, such as a certwheel with another state",
                "find what else writes to the Secret, such as cert-manager, a GitOps tool or another certwheel",
                "check whether a hook or a command writes to `certwheel.dev/mount-path`",
            ],
            Advice::FindTrustWriter => [
                "find what else writes it, such as configuration management, and have that leave it alone",
                "leave the bundle out of your manifests, have your GitOps tool ignore it, and stop any other injector",
                "find what else writes it",
            ],
            Advice::GiveRoot => [
                "give it a CA bundle with `ca`",
                "have the root put in ca.crt of the source's Secret, or give another source its `ca`",
                "have the hook write the root to $CERTWHEEL_CA",
            ],
            Advice::GrantUsage => [
                "allow that at the issuer and renew it, or take it out of `usages`",
                "allow that at the issuer and renew it, or take it out of `usages`",
                "allow that at the Authority's issuer, and renew it",
            ],
            Advice::ShowRoots => [
                "add a `verify` by `exec`, or ask for `restarted`",
                "ask for `restarted`, or verify a port that asks for client certificates",
                "set `certwheel.dev/verify-exec`, or ask for `restarted`",
            ],
        };
        let [of_folder, of_secret, of_pod] = texts;
        if self.discovers && matches!(advice, Advice::AddVerify) {
            "name the port that serves it in `certwheel.dev/verify-port`, or lower `certwheel.dev/min-proof`"
        } else if self.is_sidecar() {
            of_pod
        } else if self.is_object() || self.stores.iter().any(is_secret) {
            of_secret
        } else {
            of_folder
        }
    }

    /// For a problem from code that does not know the mode, and speaks a config's words.
    pub fn reword(&self, problem: Problem) -> Problem {
        let fix: &str = match problem.kind {
            ProblemKind::CaNeedsRecovery if self.generation.is_some() => {
                "restore the Authority's Secret from a backup, or run `certwheel ca recover --authority NAME`; \
                 clients may then need the new ca.crt"
            }
            ProblemKind::CaNeedsRecovery if self.is_of_hub() => {
                "on the hub, restore a newer backup, or run `certwheel ca recover` to move it to the hub's present CA; \
                 clients may then need the new ca.crt. For a move to another hub, use another --state and new folders"
            }
            ProblemKind::NothingListens => self.advice(Advice::CheckTarget),
            _ if !self.is_sidecar() => return problem,
            ProblemKind::SeveralProcesses => "say which one with `certwheel.dev/reload-pid-file`",
            ProblemKind::NoProcess => {
                "check that the application runs, or correct `certwheel.dev/reload-process` or `certwheel.dev/reload-pid-file`"
            }
            ProblemKind::MayNotSignal => {
                "set `certwheel.dev/container` to that process's container, and its runAsUser to that process's user"
            }
            ProblemKind::MayNotGiveFiles => {
                "leave `certwheel.dev/owner` out, or run the application's container as root"
            }
            ProblemKind::CommandTimedOut => "make it end sooner",
            _ => return problem,
        };
        problem.with_fix(fix)
    }

    pub(crate) fn min_roots_proof_setting(&self) -> &'static str {
        if self.is_sidecar() {
            "`certwheel.dev/min-roots-proof`"
        } else {
            "`minRootsProof`"
        }
    }

    pub fn how_to_restart(&self) -> String {
        let setting: &str = self.escalate_setting();
        if self.escalates {
            format!("wait for {setting} to restart it")
        } else {
            format!("restart it, and set {setting} to have that done")
        }
    }

    /// How its owner says that a target need not trust the stored roots.
    pub fn skip_roots_setting(&self) -> &'static str {
        if self.is_sidecar() || self.discovers {
            "`certwheel.dev/verify-check-roots: \"false\"`"
        } else {
            "`checkRoots: false` on that target"
        }
    }

    /// How its owner asks for a restart when a reload does not help.
    pub fn escalate_setting(&self) -> &'static str {
        if self.is_sidecar() || self.discovers {
            "`certwheel.dev/escalate: restart`"
        } else {
            "`escalate`"
        }
    }
}

#[cfg(test)]
mod tests {
    use super::Advice::*;
    use super::*;

    const ALL: [Advice; 9] = [
        AddReload,
        AddVerify,
        CheckLoadedFiles,
        CheckTarget,
        FindStoreWriter,
        FindTrustWriter,
        GiveRoot,
        GrantUsage,
        ShowRoots,
    ];

    #[test]
    fn a_host_hears_nothing_of_kubernetes() {
        for text in ALL.map(|advice| About::default().advice(advice)) {
            for word in [
                "subPath",
                "pod",
                "Secret",
                "manifest",
                "certwheel.dev",
                "Authority",
            ] {
                assert!(!text.contains(word), "{text}");
            }
        }
    }

    #[test]
    fn a_pod_hears_of_no_config_key() {
        let pod = About {
            source: "sidecar".into(),
            ..About::default()
        };
        for text in ALL.map(|advice| pod.advice(advice)) {
            for setting in text.split('`').skip(1).step_by(2) {
                assert!(
                    setting.starts_with("certwheel.dev/") || setting == "restarted",
                    "{text}"
                );
            }
        }
    }
}
