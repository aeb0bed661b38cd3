//! What admission adds to a pod.

use certwheel_core::Problem;
use certwheel_core::pki::Fingerprint;
use certwheel_core::text::quote;
use serde_json::{Value, json};

use super::AUTHORITY_LABEL;
use super::settings::{LAYOUT, Settings, refusal};
use super::sidecar::Orders;
use super::{CONTROLLER_ROOTS, INJECTED, RECORD, TURN, autocert, folders};
use crate::cluster::annotation;
use crate::cluster::secret::RENEW;
use crate::enroll::protocol::AUDIENCE;
use crate::json::{items, text};

const SIDECAR: &str = "certwheel";
const INSTALLER: &str = "certwheel-install";
const FILES: &str = "certwheel";
const VOLUMES: [&str; 5] = [
    FILES,
    "certwheel-state",
    "certwheel-given",
    "certwheel-bin",
    "certwheel-hooks",
];
const PROGRAM_IN_IMAGE: &str = "/usr/local/bin/certwheel";
const USER_OF_IMAGE: u32 = 65532;

pub struct Template<'a> {
    pub image: &'a str,
    pub resources: &'a Value,
}

/// Changes nothing in a pod that it has made, but to give the files to containers added since.
pub fn inject(
    pod: &mut Value,
    settings: &Settings,
    orders: &Orders,
    template: &Template<'_>,
) -> Result<(), Problem> {
    let digest =
        Fingerprint::of_parts(settings.given.iter().flat_map(|(key, value)| [key, value])).short();
    let stamp = format!(
        "{} {digest}",
        if settings.is_once { "once" } else { "sidecar" }
    );
    let has_sidecar =
        items(&pod["spec"]["initContainers"]).any(|container| container["name"] == SIDECAR);
    if !has_sidecar || annotation(pod, INJECTED) != stamp {
        remove_earlier(pod)?;
        share_processes(pod, settings)?;
        let ours = containers(pod, settings, orders, template)?;
        let volumes = volumes(
            settings,
            ours.iter().any(|container| container["name"] == INSTALLER),
        );
        let spec = &mut pod["spec"];
        spec["initContainers"] = ours
            .into_iter()
            .chain(items(&spec["initContainers"]).cloned())
            .collect();
        spec["volumes"] = items(&spec["volumes"]).cloned().chain(volumes).collect();
    }
    mount_files(pod, settings)?;
    let metadata = &mut pod["metadata"];
    (
        metadata["labels"][AUTHORITY_LABEL],
        metadata["annotations"][INJECTED],
    ) = (json!(settings.authority), stamp.into());
    if settings.given.contains_key(LAYOUT) {
        metadata["annotations"][autocert::STATUS] = "injected".into();
    }
    if let Some(annotations) = metadata["annotations"].as_object_mut() {
        annotations.remove(RECORD);
        annotations.remove(TURN);
    }
    Ok(())
}

/// A copy of an injected pod may have been edited.
fn remove_earlier(pod: &mut Value) -> Result<(), Problem> {
    let is_ours =
        |entry: &Value| VOLUMES.contains(&text(&entry["name"])) || entry["name"] == INSTALLER;
    let clash = ["volumes", "initContainers", "containers"]
        .iter()
        .flat_map(|list| items(&pod["spec"][list]))
        .find(|entry| is_ours(entry));
    if let Some(entry) = clash.filter(|_| annotation(pod, INJECTED).is_empty()) {
        return Err(Problem::new(
            format!(
                "the name {} is certwheel's own",
                quote(text(&entry["name"]))
            ),
            "rename that container or volume",
        ));
    }
    let remove = |list: Option<&mut Value>| {
        list.and_then(Value::as_array_mut)
            .into_iter()
            .for_each(|list| list.retain(|entry| !is_ours(entry)))
    };
    ["volumes", "initContainers"]
        .iter()
        .for_each(|list| remove(pod["spec"].get_mut(list)));
    each_container(pod, |container| remove(container.get_mut("volumeMounts")));
    Ok(())
}

fn share_processes(pod: &mut Value, settings: &Settings) -> Result<(), Problem> {
    let spec = &mut pod["spec"];
    let is_barred = spec["hostPID"] == true || spec["shareProcessNamespace"] == false;
    if (settings.signals() || settings.shares_processes == Some(true))
        && (is_barred || settings.shares_processes == Some(false))
    {
        let fix =
            "take out hostPID and whatever sets shareProcessNamespace to false, or reload by HTTP";
        return Err(Problem::new(
            "a signal needs the pod's containers to share a process namespace of their own",
            fix,
        ));
    } else if !is_barred
        && settings
            .shares_processes
            .unwrap_or(settings.signals() || (settings.runs_commands() && !settings.is_once))
    {
        spec["shareProcessNamespace"] = true.into();
    }
    Ok(())
}

/// The sidecar, after the container that brings its program if it needs one.
fn containers(
    pod: &Value,
    settings: &Settings,
    orders: &Orders,
    template: &Template<'_>,
) -> Result<Vec<Value>, Problem> {
    let (application, owner) = (application(pod, settings)?, settings.owner);
    let user = application["securityContext"]["runAsUser"]
        .as_u64()
        .or(pod["spec"]["securityContext"]["runAsUser"].as_u64());
    // A signal needs the application's user, a script its tools, and a closed key its owner.
    let is_closed = owner.user.map_or(
        owner.group.is_some() || settings.mode & 0o004 == 0,
        |user| user == 0 || owner.group == Some(0),
    );
    let is_twin = settings.signals() || settings.runs_commands() || is_closed;
    if let Some((user, _)) = user
        .zip(owner.user)
        .filter(|(user, owner)| is_twin && *user != 0 && *user != u64::from(*owner))
    {
        return Err(refusal(
            "owner",
            &format!(
                "the sidecar runs as the application's user {user}, who cannot give files away"
            ),
            "leave it out",
        ));
    }
    let mut own = json!({"image": template.image, "securityContext": confined(pod, application, user), "resources": template.resources});
    let mut sidecar = own.clone();
    if is_twin {
        for field in [
            "image",
            "imagePullPolicy",
            "securityContext",
            "env",
            "envFrom",
            "workingDir",
        ] {
            sidecar[field] = application[field].clone();
        }
        // The kubelet would make a folder of a subPath that a later init container is to write as a file.
        let is_whole =
            |mount: &&Value| mount["subPath"].is_null() && mount["subPathExpr"].is_null();
        sidecar["volumeMounts"] = items(&application["volumeMounts"])
            .filter(is_whole)
            .cloned()
            .collect();
    } else if let Some(user) = owner.user {
        let context = &mut sidecar["securityContext"];
        (context["runAsUser"], context["runAsGroup"]) = (
            user.into(),
            owner
                .group
                .map_or_else(|| context["runAsGroup"].take(), Value::from),
        );
    }
    let program = if is_twin {
        format!("{}/certwheel", folders::PROGRAM)
    } else {
        PROGRAM_IN_IMAGE.into()
    };
    // The kubelet would expand $(NAME) in a user's command.
    let orders = serde_json::to_string(orders)
        .map_err(Problem::internal)?
        .replace('$', "\\u0024");
    (sidecar["name"], sidecar["command"]) =
        (SIDECAR.into(), json!([program, "sidecar", "run", orders]));
    let variable = |(name, path): (&str, &str)| json!({"name": name, "valueFrom": {"fieldRef": {"fieldPath": path}}});
    let variables = [
        ("CERTWHEEL_POD", "metadata.name"),
        ("CERTWHEEL_POD_IP", "status.podIP"),
    ]
    .map(variable);
    sidecar["env"] = items(&sidecar["env"]).cloned().chain(variables).collect();
    sidecar["volumeMounts"] = items(&sidecar["volumeMounts"])
        .cloned()
        .chain(mounts(pod, settings, is_twin)?)
        .collect();
    if !settings.is_once {
        // The probe holds the other containers back, for however long it takes.
        let probe = json!({"exec": {"command": [program, "sidecar", "ready"]}, "periodSeconds": 1, "timeoutSeconds": 10, "failureThreshold": i32::MAX});
        (sidecar["restartPolicy"], sidecar["startupProbe"]) = ("Always".into(), probe);
    }
    (own["name"], own["command"]) = (
        INSTALLER.into(),
        json!([PROGRAM_IN_IMAGE, "sidecar", "install"]),
    );
    own["volumeMounts"] = json!([{"name": VOLUMES[3], "mountPath": folders::PROGRAM}]);
    Ok(if is_twin {
        vec![own, sidecar]
    } else {
        vec![sidecar]
    })
}

fn application<'a>(pod: &'a Value, settings: &Settings) -> Result<&'a Value, Problem> {
    let named =
        |name: &str| items(&pod["spec"]["containers"]).find(|container| container["name"] == name);
    match settings.given.get("container") {
        Some(name) => named(name).ok_or_else(|| {
            refusal(
                "container",
                &format!("the pod has no container {}", quote(name)),
                "name one of its containers",
            )
        }),
        None => Ok(
            named(annotation(pod, "kubectl.kubernetes.io/default-container"))
                .unwrap_or(&pod["spec"]["containers"][0]),
        ),
    }
}

/// The application's identity and profiles, and nothing else.
fn confined(pod: &Value, application: &Value, user: Option<u64>) -> Value {
    let mut context = json!({"allowPrivilegeEscalation": false, "capabilities": {"drop": ["ALL"]}, "readOnlyRootFilesystem": true, "runAsNonRoot": true});
    for field in [
        "runAsUser",
        "runAsGroup",
        "seccompProfile",
        "seLinuxOptions",
        "appArmorProfile",
    ] {
        context[field] = application["securityContext"][field].clone();
    }
    if user == Some(0) {
        context["runAsUser"] = USER_OF_IMAGE.into();
    }
    if context["seccompProfile"].is_null()
        && pod["spec"]["securityContext"]["seccompProfile"].is_null()
    {
        context["seccompProfile"] = json!({"type": "RuntimeDefault"});
    }
    context
}

fn mounts(pod: &Value, settings: &Settings, is_twin: bool) -> Result<Vec<Value>, Problem> {
    let theirs = settings.given.get("hooks-volume");
    if let Some(name) =
        theirs.filter(|name| items(&pod["spec"]["volumes"]).all(|volume| volume["name"] != **name))
    {
        return Err(refusal(
            "hooks-volume",
            &format!("the pod has no volume {}", quote(name)),
            "name one of its volumes",
        ));
    }
    let mount = |name: &str, path: &str, is_read_only: bool| json!({"name": name, "mountPath": path, "readOnly": is_read_only});
    let all = [
        Some(mount(FILES, &settings.mount_path.to_string_lossy(), false)),
        Some(mount(VOLUMES[1], folders::STATE, false)),
        Some(mount(VOLUMES[2], folders::GIVEN, true)),
        is_twin.then(|| mount(VOLUMES[3], folders::PROGRAM, true)),
        settings.has_hooks().then(|| {
            mount(
                theirs.map_or(VOLUMES[4], String::as_str),
                folders::HOOKS,
                true,
            )
        }),
    ];
    Ok(all.into_iter().flatten().collect())
}

fn volumes(settings: &Settings, has_installer: bool) -> Vec<Value> {
    let file = |path: &str, key: &str| json!({"path": path, "fieldRef": {"fieldPath": format!("metadata.annotations['{key}']")}});
    let mut given: Vec<Value> = vec![
        json!({"serviceAccountToken": {"audience": AUDIENCE, "expirationSeconds": 3600, "path": "token"}}),
        json!({"configMap": {"name": CONTROLLER_ROOTS}}),
        json!({"downwardAPI": {"items": [file("renew", RENEW), file("turn", TURN)]}}),
    ];
    given.extend(
        settings
            .password
            .iter()
            .map(|(name, key)| json!({"secret": {"name": name, "items": [{"key": key, "path": "password"}]}})),
    );
    let mut all: Vec<Value> = vec![
        json!({"name": FILES, "emptyDir": {"medium": "Memory"}}),
        json!({"name": VOLUMES[1], "emptyDir": {"medium": "Memory"}}),
        json!({"name": VOLUMES[2], "projected": {"sources": given}}),
    ];
    all.extend(has_installer.then(|| json!({"name": VOLUMES[3], "emptyDir": {}})));
    all.extend(
        settings
            .given
            .get("hooks-configmap")
            .map(|name| json!({"name": VOLUMES[4], "configMap": {"name": name}})),
    );
    all
}

fn mount_files(pod: &mut Value, settings: &Settings) -> Result<(), Problem> {
    let (path, mut is_taken) = (&settings.mount_path, false);
    each_container(pod, |container| {
        let mounts = || items(&container["volumeMounts"]);
        is_taken |= mounts().any(|mount| {
            mount["name"] != FILES && *path == std::path::Path::new(text(&mount["mountPath"]))
        });
        if container["name"] != INSTALLER && mounts().all(|mount| mount["name"] != FILES) {
            container["volumeMounts"] = mounts()
                .cloned()
                .chain([json!({"name": FILES, "mountPath": path, "readOnly": true})])
                .collect();
        }
    });
    if is_taken {
        Err(refusal(
            "mount-path",
            "a container mounts something else there",
            "choose another path",
        ))
    } else {
        Ok(())
    }
}

fn each_container(pod: &mut Value, mut change: impl FnMut(&mut Value)) {
    for list in ["initContainers", "containers"] {
        let containers = pod["spec"].get_mut(list).and_then(Value::as_array_mut);
        containers
            .into_iter()
            .flatten()
            .filter(|container| container.is_object())
            .for_each(&mut change);
    }
}
