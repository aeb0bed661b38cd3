//! `certwheel init`.

mod draft;
mod recipe;

use std::fs::File;
use std::io::{ErrorKind, Write};
use std::path::{Path, PathBuf};

use certwheel_core::Problem;
use certwheel_core::pki::Name;

use self::draft::{Draft, SCHEMA_FILE};
use self::recipe::{Recipe, Server};
use super::Outcome;
use super::output::say;
use super::run::acme;
use crate::cluster::{Access, Cluster};
use crate::config::{self, Config, Demand, Surroundings};
use crate::failure::Failure;
use crate::os::files::{self, problem, shown};

/// The config that `certwheel.service` reads.
const OF_SERVICE: &str = "/etc/certwheel/certwheel.yaml";

#[derive(clap::Args)]
#[command(mut_arg("directory", |flag| flag.requires("agree_to_terms")))]
pub struct Args {
    /// The server that uses the certificate
    #[arg(ignore_case = true)]
    server: Server,
    /// DNS names or IP addresses
    #[arg(value_name = "NAME", required = true, value_parser = parse_name)]
    names: Vec<Name>,
    /// The file to write, which must not exist. The certificate's folder is beside it
    #[arg(long, value_name = "FILE", default_value = "certwheel.yaml")]
    config: PathBuf,
    /// Where the server listens. Without it, --acme adds each name as a target [default: its usual port on localhost]
    #[arg(long, value_name = "HOST:PORT")]
    verify: Option<String>,
    #[command(flatten)]
    acme: acme::Flags,
}

pub fn run(args: &Args) -> Outcome {
    let recipe: Recipe = args.server.recipe();
    let path: PathBuf = files::resolve(&args.config);
    let folder: &Path = path.parent().unwrap_or(&path);
    let is_public: bool = args.acme.reaches_its_names() && args.verify.is_none();
    let usual_port: Option<&str> = recipe.address.rsplit(':').next();
    let draft = Draft {
        recipe: &recipe,
        names: &args.names,
        dir: &folder.join(format!("{}-tls", recipe.name)),
        public_source: args.acme.source_as_json(),
        address: args.verify.as_deref().unwrap_or(recipe.address),
        public_port: usual_port.filter(|_| is_public),
    };
    files::create_folder(folder, 0o755).map_err(|error| problem("make", folder, &error))?;
    write_new(&args.config, &draft.render())?;
    let schema: PathBuf = folder.join(SCHEMA_FILE);
    files::replace(&schema, config::json_schema()?, 0o644)
        .map_err(|error| problem("write", &schema, &error))?;

    // It is written even with a fault, such as a user that only the server's machine has.
    let file: String = shown(&args.config);
    say(format!(
        "Wrote {file}, and for editors {SCHEMA_FILE} beside it."
    ));
    let around = Surroundings {
        cluster: &Cluster::new(Access::default()).into(),
        state: None,
    };
    Config::load(&args.config, around, Demand::Certificates)?;
    let start: String = if path == Path::new(OF_SERVICE) {
        "systemctl enable certwheel && systemctl restart certwheel".into()
    } else {
        format!("certwheel run --config {file}")
    };
    say(format!("Run `{start}`, which writes the files.\n"));
    say(draft.server_settings().join("\n"));
    Ok(0)
}

/// A pasted URL would pass for a name of the kind URI.
fn parse_name(text: &str) -> Result<Name, Problem> {
    if text.starts_with("http://") || text.starts_with("https://") {
        return Err(Problem::new("this is a URL", "give only the host in it"));
    }
    text.parse()
}

fn write_new(path: &Path, text: &str) -> Result<(), Failure> {
    match File::create_new(path).and_then(|mut file| file.write_all(text.as_bytes())) {
        Ok(()) => Ok(()),
        Err(error) if error.kind() == ErrorKind::AlreadyExists => {
            Err(Failure::usage(Problem::new(
                format!("{} exists already", shown(path)),
                "remove it, or give another --config and copy the certificate from there",
            )))
        }
        Err(error) => Err(problem("write", path, &error).into()),
    }
}
