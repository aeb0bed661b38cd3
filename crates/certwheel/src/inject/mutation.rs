//! What admission adds to a pod.

use std::path::Path;

use certwheel_core::Problem;
use certwheel_core::pki::Fingerprint;
use certwheel_core::text::quote;
use serde_json::{Value, json};

use super::settings::{LAYOUT, Settings, refusal};
use super::sidecar::Orders;
use super::{AUTHORITY_LABEL, CONTROLLER_ROOTS, INJECTED, RECORD, TURN, autocert, folders};
use crate::cluster::editable_pod::{Container, Pod, SecurityContext, Spec, Volume, VolumeMount};
use crate::cluster::secret::RENEW;
use crate::cluster::{Kind, decode};
use crate::enroll::protocol::AUDIENCE;

pub const SIDECAR: &str = "certwheel";
const INSTALLER: &str = "certwheel-install";
const FILES: &str = "certwheel";
const STATE: &str = "certwheel-state";
const GIVEN: &str = "certwheel-given";
const PROGRAM: &str = "certwheel-bin";
const HOOKS: &str = "certwheel-hooks";
const VOLUMES: [&str; 5] = [FILES, STATE, GIVEN, PROGRAM, HOOKS];
const PROGRAM_IN_IMAGE: &str = "/usr/local/bin/certwheel";
const USER_OF_IMAGE: i64 = 65532;

pub struct Template<'a> {
    pub image: &'a str,
    pub resources: &'a Value,
    /// Names of Secrets in the pod's namespace.
    pub pull_secrets: &'a [String],
}

/// Changes nothing in a pod that it has made, but to give the files to containers added since.
pub fn inject(
    pod: &mut Value,
    settings: &Settings,
    orders: &Orders,
    template: &Template<'_>,
) -> Result<(), Problem> {
    let mut edited: Pod = decode(&Kind::POD.everywhere(), pod)?;
    edit(&mut edited, settings, orders, template)?;
    *pod = serde_json::to_value(edited).map_err(Problem::internal)?;
    Ok(())
}

fn edit(
    pod: &mut Pod,
    settings: &Settings,
    orders: &Orders,
    template: &Template<'_>,
) -> Result<(), Problem> {
    if pod.spec.is_for_windows() {
        return Err(Problem::new(
            "this is a Windows pod, and certwheel's sidecar runs only on Linux",
            "take certwheel's annotations out, and mount the Secret of a RotatingCertificate",
        ));
    }
    let digest =
        Fingerprint::of_parts(settings.given.iter().flat_map(|(key, value)| [key, value])).short();
    let stamp = format!(
        "{} {digest}",
        if settings.is_once { "once" } else { "sidecar" }
    );
    let has_sidecar: bool = pod.spec.init_containers.iter().any(|it| it.name == SIDECAR);
    if !has_sidecar || pod.metadata.annotation(INJECTED) != stamp {
        remove_earlier(pod)?;
        share_processes(&mut pod.spec, settings)?;
        let ours: Vec<Container> = containers(pod, settings, orders, template)?;
        let has_installer: bool = ours.iter().any(|container| container.name == INSTALLER);
        pod.spec.init_containers.splice(..0, ours);
        pod.spec.volumes.extend(volumes(settings, has_installer));
    }
    mount_files(&mut pod.spec, settings)?;
    for name in template.pull_secrets {
        let secret: Value = json!({"name": name});
        if !pod.spec.image_pull_secrets.contains(&secret) {
            pod.spec.image_pull_secrets.push(secret);
        }
    }
    pod.metadata
        .labels
        .insert(AUTHORITY_LABEL.into(), settings.authority.to_string());
    let annotations = &mut pod.metadata.annotations;
    annotations.insert(INJECTED.into(), stamp);
    if settings.given.contains_key(LAYOUT) {
        annotations.insert(autocert::STATUS.into(), "injected".into());
    }
    annotations.remove(RECORD);
    annotations.remove(TURN);
    Ok(())
}

/// A copy of an injected pod may have been edited.
fn remove_earlier(pod: &mut Pod) -> Result<(), Problem> {
    let is_ours = |name: &str| VOLUMES.contains(&name) || name == INSTALLER;
    let spec: &mut Spec = &mut pod.spec;
    let containers = spec.init_containers.iter().chain(&spec.containers);
    let mut names = spec
        .volumes
        .iter()
        .map(|volume| &volume.name)
        .chain(containers.map(|container| &container.name));
    if pod.metadata.annotation(INJECTED).is_empty()
        && let Some(name) = names.find(|name| is_ours(name))
    {
        return Err(Problem::new(
            format!("the name {} is certwheel's own", quote(name)),
            "rename that container or volume",
        ));
    }
    spec.volumes.retain(|volume| !is_ours(&volume.name));
    spec.init_containers
        .retain(|container| !is_ours(&container.name));
    for container in spec.all_containers_mut() {
        container
            .volume_mounts
            .retain(|mount| !is_ours(&mount.name));
    }
    Ok(())
}

fn share_processes(spec: &mut Spec, settings: &Settings) -> Result<(), Problem> {
    let is_barred: bool =
        spec.host_pid == Some(true) || spec.share_process_namespace == Some(false);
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
        spec.share_process_namespace = Some(true);
    }
    Ok(())
}

/// The sidecar, after the container that brings its program if it needs one.
fn containers(
    pod: &Pod,
    settings: &Settings,
    orders: &Orders,
    template: &Template<'_>,
) -> Result<Vec<Container>, Problem> {
    let application: &Container = application(pod, settings)?;
    let user: Option<i64> = [&application.security_context, &pod.spec.security_context]
        .into_iter()
        .flatten()
        .find_map(|context| context.run_as_user);
    let is_twin: bool = needs_twin(settings, user)?;
    let own = Container {
        image: Some(template.image.into()),
        security_context: Some(confined(&pod.spec, application, user)),
        resources: Some(resources(&pod.spec, template)),
        ..Container::default()
    };
    let mut sidecar: Container = own.clone();
    if is_twin {
        copy_surroundings(application, &mut sidecar);
    } else if let Some(user) = settings.owner.user {
        let context: &mut SecurityContext = sidecar.security_context.get_or_insert_default();
        context.run_as_user = Some(user.into());
        if let Some(group) = settings.owner.group {
            context.run_as_group = Some(group.into());
        }
    }
    sidecar.name = SIDECAR.into();
    sidecar
        .volume_mounts
        .extend(mounts(&pod.spec, settings, is_twin)?);
    if !is_twin {
        set_command(&mut sidecar, PROGRAM_IN_IMAGE, settings, orders)?;
        return Ok(vec![sidecar]);
    }
    let program: String = format!("{}/certwheel", folders::PROGRAM);
    set_command(&mut sidecar, &program, settings, orders)?;
    let installer = Container {
        name: INSTALLER.into(),
        command: vec![PROGRAM_IN_IMAGE.into(), "sidecar".into(), "install".into()],
        volume_mounts: vec![VolumeMount::new(PROGRAM, folders::PROGRAM, false)],
        ..own
    };
    Ok(vec![installer, sidecar])
}

/// What the pod has set for itself as a whole, the sidecar shares. A request on top might not fit.
fn resources(spec: &Spec, template: &Template<'_>) -> Value {
    const KINDS: [&str; 2] = ["requests", "limits"];
    let whole: &Value = spec.resources.as_ref().unwrap_or(&Value::Null);
    let is_shared = |name: &str| KINDS.iter().any(|kind| !whole[kind][name].is_null());
    let mut own: Value = template.resources.clone();
    for kind in KINDS {
        if let Some(amounts) = own.get_mut(kind).and_then(Value::as_object_mut) {
            amounts.retain(|name, _| !is_shared(name));
        }
    }
    own
}

/// Whether the sidecar runs in the application's image, and as its `user`.
fn needs_twin(settings: &Settings, user: Option<i64>) -> Result<bool, Problem> {
    let owner = settings.owner;
    // A signal needs the application's user, a script its tools, and a closed key its owner.
    let is_closed = owner.user.map_or(
        owner.group.is_some() || settings.mode & 0o004 == 0,
        |user| user == 0 || owner.group == Some(0),
    );
    let is_twin = settings.signals() || settings.runs_commands() || is_closed;
    if let Some((user, _)) = user
        .zip(owner.user)
        .filter(|(user, owner)| is_twin && *user != 0 && *user != i64::from(*owner))
    {
        return Err(refusal(
            "owner",
            &format!(
                "the sidecar runs as the application's user {user}, who cannot give files away"
            ),
            "leave it out",
        ));
    }
    Ok(is_twin)
}

fn copy_surroundings(application: &Container, sidecar: &mut Container) {
    sidecar.image = application.image.clone();
    sidecar.image_pull_policy = application.image_pull_policy.clone();
    sidecar.security_context = application.security_context.clone();
    sidecar.env = application.env.clone();
    sidecar.env_from = application.env_from.clone();
    sidecar.working_dir = application.working_dir.clone();
    sidecar.volume_mounts = application.volume_mounts.clone();
    // The kubelet would make a folder of a subPath that a later init container is to write as a file.
    sidecar
        .volume_mounts
        .retain(|mount| mount.sub_path.is_none() && mount.sub_path_expr.is_none());
}

/// With the variables and the probe that the command needs.
fn set_command(
    sidecar: &mut Container,
    program: &str,
    settings: &Settings,
    orders: &Orders,
) -> Result<(), Problem> {
    // The kubelet would expand $(NAME) in a user's command.
    let orders: String = serde_json::to_string(orders)
        .map_err(Problem::internal)?
        .replace('$', "\\u0024");
    sidecar.command = vec![program.into(), "sidecar".into(), "run".into(), orders];
    for (name, path) in [
        ("CERTWHEEL_POD", "metadata.name"),
        ("CERTWHEEL_POD_IP", "status.podIP"),
    ] {
        sidecar
            .env
            .push(json!({"name": name, "valueFrom": {"fieldRef": {"fieldPath": path}}}));
    }
    if !settings.is_once {
        sidecar.restart_policy = Some("Always".into());
        // The probe holds the other containers back, for however long it takes.
        sidecar.startup_probe = Some(json!({
            "exec": {"command": [program, "sidecar", "ready"]},
            "periodSeconds": 1,
            "timeoutSeconds": 10,
            "failureThreshold": i32::MAX,
        }));
    }
    Ok(())
}

fn application<'a>(pod: &'a Pod, settings: &Settings) -> Result<&'a Container, Problem> {
    let named = |name: &str| pod.spec.containers.iter().find(|it| it.name == name);
    match settings.given.get("container") {
        Some(name) => named(name).ok_or_else(|| {
            refusal(
                "container",
                &format!("the pod has no container {}", quote(name)),
                "name one of its containers",
            )
        }),
        None => named(
            pod.metadata
                .annotation("kubectl.kubernetes.io/default-container"),
        )
        .or(pod.spec.containers.first())
        .ok_or_else(|| Problem::new("the pod has no container", "give it one")),
    }
}

/// The application's identity and profiles, and nothing else.
fn confined(spec: &Spec, application: &Container, user: Option<i64>) -> SecurityContext {
    let theirs: SecurityContext = application.security_context.clone().unwrap_or_default();
    let mut context = SecurityContext {
        allow_privilege_escalation: Some(false),
        capabilities: Some(json!({"drop": ["ALL"]})),
        read_only_root_filesystem: Some(true),
        run_as_non_root: Some(true),
        run_as_user: theirs.run_as_user,
        run_as_group: theirs.run_as_group,
        seccomp_profile: theirs.seccomp_profile,
        se_linux_options: theirs.se_linux_options,
        app_armor_profile: theirs.app_armor_profile,
        ..SecurityContext::default()
    };
    if user == Some(0) {
        context.run_as_user = Some(USER_OF_IMAGE);
    }
    let pod_has_profile: bool = spec
        .security_context
        .as_ref()
        .is_some_and(|context| context.seccomp_profile.is_some());
    if context.seccomp_profile.is_none() && !pod_has_profile {
        context.seccomp_profile = Some(json!({"type": "RuntimeDefault"}));
    }
    context
}

fn mounts(spec: &Spec, settings: &Settings, is_twin: bool) -> Result<Vec<VolumeMount>, Problem> {
    let theirs = settings.given.get("hooks-volume");
    if let Some(name) = theirs
        && spec.volumes.iter().all(|volume| volume.name != *name)
    {
        return Err(refusal(
            "hooks-volume",
            &format!("the pod has no volume {}", quote(name)),
            "name one of its volumes",
        ));
    }
    let mut all: Vec<VolumeMount> = vec![
        VolumeMount::new(FILES, &settings.mount_path.to_string_lossy(), false),
        VolumeMount::new(STATE, folders::STATE, false),
        VolumeMount::new(GIVEN, folders::GIVEN, true),
    ];
    if is_twin {
        all.push(VolumeMount::new(PROGRAM, folders::PROGRAM, true));
    }
    if settings.has_hooks() {
        let name: &str = theirs.map_or(HOOKS, String::as_str);
        all.push(VolumeMount::new(name, folders::HOOKS, true));
    }
    Ok(all)
}

fn volumes(settings: &Settings, has_installer: bool) -> Vec<Volume> {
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
    let mut all: Vec<Volume> = vec![
        Volume::new(FILES, "emptyDir", json!({"medium": "Memory"})),
        Volume::new(STATE, "emptyDir", json!({"medium": "Memory"})),
        Volume::new(GIVEN, "projected", json!({"sources": given})),
    ];
    if has_installer {
        all.push(Volume::new(PROGRAM, "emptyDir", json!({})));
    }
    if let Some(name) = settings.given.get("hooks-configmap") {
        all.push(Volume::new(HOOKS, "configMap", json!({"name": name})));
    }
    all
}

fn mount_files(spec: &mut Spec, settings: &Settings) -> Result<(), Problem> {
    let path: &Path = &settings.mount_path;
    for container in spec.all_containers_mut() {
        let mounts: &mut Vec<VolumeMount> = &mut container.volume_mounts;
        if mounts
            .iter()
            .any(|mount| mount.name != FILES && Path::new(&mount.mount_path) == path)
        {
            return Err(refusal(
                "mount-path",
                "a container mounts something else there",
                "choose another path",
            ));
        }
        if container.name != INSTALLER && mounts.iter().all(|mount| mount.name != FILES) {
            mounts.push(VolumeMount::new(FILES, &path.to_string_lossy(), true));
        }
    }
    Ok(())
}
