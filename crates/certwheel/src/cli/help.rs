//! The commands by job, with an example of each, for `--help` and the man pages.

use std::path::Path;

use certwheel_core::Problem;
use clap::Command;
use clap::builder::styling::Style;

use crate::os::files::{create_folder, problem};

struct Job {
    title: &'static str,
    /// A command line for each of its commands. The first also stands for the job.
    examples: &'static [&'static str],
}

const JOBS: [Job; 7] = [
    Job {
        title: "Start",
        examples: &[
            "init nginx web.example.test",
            "import /etc/letsencrypt",
            "check certwheel.yaml",
        ],
    },
    Job {
        title: "Keep certificates",
        examples: &[
            "run localhost --out tls --process nginx --verify 127.0.0.1:443",
            "renew web --wait",
            "rollback web --wait",
            "ca rotate --wait",
            "forget web",
        ],
    },
    Job {
        title: "See that it works",
        examples: &[
            "status",
            "drill --ca",
            "notify --test --config certwheel.yaml",
        ],
    },
    Job {
        title: "Find faults",
        examples: &["audit --host", "inspect example.test:443"],
    },
    Job {
        title: "Many machines",
        examples: &[
            "serve --advertise hub.example.test:7443",
            "invite db1 --names db1.example.test",
            "join -",
            "sign printer.csr --names printer.example.test",
        ],
    },
    Job {
        title: "Kubernetes",
        examples: &[
            "manifests --config certwheel.yaml -n demo --image registry.example.test/certwheel:0.1.0",
            "controller -n certwheel",
            "webhook-cert-manager -config-file=webhooks.json -deployment-name=manager -deployment-namespace=consul",
        ],
    },
    Job {
        title: "Shells and editors",
        examples: &[
            "completions bash",
            "schema",
            "man /usr/local/share/man/man1",
        ],
    },
];

fn command_of(example: &str) -> &str {
    example.split_once(' ').map_or(example, |(name, _)| name)
}

pub fn with_examples(mut root: Command) -> Command {
    let heading: Style = *root.get_styles().get_header();
    for example in JOBS.iter().flat_map(|job| job.examples) {
        let text: String = format!("{heading}Example:{heading:#}\n  certwheel {example}");
        root = root.mut_subcommand(command_of(example), |command| command.after_help(text));
    }
    root
}

/// clap has one heading for all commands, so the list goes into its template.
pub fn by_job(root: Command) -> Command {
    let heading: Style = *root.get_styles().get_header();
    let literal: Style = *root.get_styles().get_literal();
    let names = root.get_subcommands().map(Command::get_name);
    let width: usize = names.map(str::len).max().unwrap_or_default();
    let mut template: String = "{about}\n\n{usage-heading} {usage}\n".into();
    for job in JOBS {
        template += &format!("\n{heading}{}:{heading:#}\n", job.title);
        for example in job.examples {
            let name: &str = command_of(example);
            let about = root.find_subcommand(name).and_then(Command::get_about);
            let about: String = about.map(ToString::to_string).unwrap_or_default();
            template += &format!("  {literal}{name:width$}{literal:#}  {about}\n");
        }
        template += &format!("    $ certwheel {}\n", job.examples[0]);
    }
    template += &format!("\n{heading}Options:{heading:#}\n{{options}}\n\n");
    template += "`certwheel COMMAND --help` has each command's flags, and an example.";
    root.help_template(template)
}

pub fn write_man_pages(root: Command, folder: &Path) -> Result<(), Problem> {
    create_folder(folder, 0o755)
        .and_then(|()| clap_mangen::generate_to(root, folder))
        .map_err(|error| problem("write to", folder, &error))
}

#[cfg(test)]
mod tests {
    use clap::CommandFactory;

    use super::*;
    use crate::cli::Cli;

    #[test]
    fn each_command_has_one_job_and_an_example_that_parses() {
        let root = Cli::command();
        let shown = root.get_subcommands().filter(|it| !it.is_hide_set());
        let mut commands: Vec<&str> = shown.map(Command::get_name).collect();
        let mut listed = Vec::new();
        for example in JOBS.iter().flat_map(|job| job.examples) {
            let line = format!("certwheel {example}");
            if let Err(error) = root.clone().try_get_matches_from(line.split(' ')) {
                panic!("{line}: {error}");
            }
            listed.push(command_of(example));
        }
        commands.sort_unstable();
        listed.sort_unstable();
        assert_eq!(listed, commands);
    }
}
