use std::process::{Command, Stdio};

use serde_json::{Value, json};

fn judge(status: &str, client: &str) -> (Option<i32>, Value) {
    // Not `env!`: the shell in scripts/static-rustc drops variables with a hyphen in their name.
    let program = std::env::var("CARGO_BIN_EXE_certwheel-oracle").unwrap();
    let output = Command::new(program)
        .args([status, client])
        .stdin(Stdio::null())
        .output()
        .unwrap();
    let report = serde_json::from_slice(&output.stdout).unwrap();
    (output.status.code(), report)
}

#[test]
fn only_a_failure_while_all_is_well_is_a_violation() {
    let (code, report) = judge("true", "echo refused >&2; false");
    assert_eq!(
        (code, &report["violations"][0]),
        (Some(1), &json!("refused"))
    );

    let (code, report) = judge("false", "false");
    assert_eq!((code, &report["green"]), (Some(0), &json!(0)));
    assert_eq!(report["failures"], report["calls"]);

    let (code, report) = judge("true", "true");
    assert_eq!((code, &report["failures"]), (Some(0), &json!(0)));
    assert_eq!(report["green"], report["calls"]);
}
