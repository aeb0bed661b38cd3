//! The flags of Consul's tool, in Go's syntax.

pub const USAGE: &str = "Usage: certwheel webhook-cert-manager [flags]

A drop-in for consul-k8s-control-plane webhook-cert-manager.

  -config-file=FILE            JSON list of {name, tlsAutoHosts, secretName, secretNamespace}
  -deployment-name=NAME        The Deployment that owns the Secrets
  -deployment-namespace=NAME   Its namespace
  -kubeconfig=FILE             Default: ~/.kube/config, else the pod's own account
  -log-json                    Write the log as JSON
  -log-level=LEVEL             trace, debug, info (the default), warn, error or off

Example:
  certwheel webhook-cert-manager -config-file=webhooks.json -deployment-name=manager -deployment-namespace=consul";

#[derive(Debug, Default, PartialEq)]
pub struct Flags {
    pub config_file: String,
    pub deployment_name: String,
    pub deployment_namespace: String,
    pub kubeconfig: String,
    pub log_level: String,
    pub log_json: bool,
}

/// `None` asks for help. An error is the whole message.
pub fn parse(arguments: &[String]) -> Result<Option<Flags>, String> {
    let mut flags = Flags {
        log_level: "info".into(),
        ..Flags::default()
    };
    let refuse = |cause: String| format!("Error parsing flagSet: {cause}");
    let mut rest = arguments.iter().peekable();
    while let Some(argument) = rest
        .next_if(|argument| argument.len() > 1 && argument.starts_with('-'))
        .filter(|argument| *argument != "--")
    {
        let flag = argument.strip_prefix("--").unwrap_or(&argument[1..]);
        let (name, value) = flag
            .split_once('=')
            .map_or((flag, None), |(name, value)| (name, Some(value)));
        let slot = match name {
            _ if flag.starts_with(['-', '=']) => {
                return Err(refuse(format!("bad flag syntax: {argument}")));
            }
            "h" | "help" => return Ok(None),
            "config-file" => &mut flags.config_file,
            "deployment-name" => &mut flags.deployment_name,
            "deployment-namespace" => &mut flags.deployment_namespace,
            "kubeconfig" => &mut flags.kubeconfig,
            "log-level" => &mut flags.log_level,
            "log-json" => {
                flags.log_json = match value.unwrap_or("true") {
                    "1" | "t" | "T" | "true" | "TRUE" | "True" => true,
                    "0" | "f" | "F" | "false" | "FALSE" | "False" => false,
                    other => {
                        return Err(refuse(format!(
                            "invalid boolean value {other:?} for -{name}: parse error"
                        )));
                    }
                };
                continue;
            }
            _ => return Err(refuse(format!("flag provided but not defined: -{name}"))),
        };
        *slot = value
            .or_else(|| rest.next().map(String::as_str))
            .ok_or_else(|| refuse(format!("flag needs an argument: -{name}")))?
            .into();
    }
    if rest.next().is_some() {
        return Err("Invalid arguments: should have no non-flag arguments".into());
    }
    let required = [
        ("config-file", &flags.config_file),
        ("deployment-name", &flags.deployment_name),
        ("deployment-namespace", &flags.deployment_namespace),
    ];
    let missing = required
        .into_iter()
        .find(|(_, value)| value.is_empty())
        .map(|(name, _)| name);
    missing.map_or(Ok(Some(flags)), |name| Err(format!("-{name} must be set")))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_gos_syntax() {
        let line = "-config-file=x --config-file a=b -deployment-name -d --deployment-namespace=ns -log-json=F -log-json --";
        let flags = parse(&line.split(' ').map(String::from).collect::<Vec<_>>())
            .unwrap()
            .unwrap();
        assert_eq!(
            (
                &*flags.config_file,
                &*flags.deployment_name,
                &*flags.deployment_namespace,
                flags.log_json
            ),
            ("a=b", "-d", "ns", true)
        );
    }
}
