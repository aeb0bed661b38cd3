//! `certwheel-oracle STATUS_COMMAND CLIENT_COMMAND`: the oracle for scripts.
//!
//! It runs the two shell lines until its standard input closes, and then prints what it found as
//! JSON. It exits 1 if the client failed while the status command succeeded.

use std::io;
use std::process::{Command, ExitCode, Output, Stdio};
use std::thread;
use std::time::Duration;

use certwheel_oracle::Oracle;
use serde_json::json;

/// It shares the machine with what it watches.
const PAUSE: Duration = Duration::from_millis(50);

fn main() -> ExitCode {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let [status, client] = &arguments[..] else {
        eprintln!("usage: certwheel-oracle STATUS_COMMAND CLIENT_COMMAND");
        return ExitCode::from(2);
    };
    let input = thread::spawn(|| io::copy(&mut io::stdin(), &mut io::sink()));
    let mut oracle: Oracle = Oracle::default();
    loop {
        oracle.observe(|| run(status).is_ok(), || run(client));
        if input.is_finished() {
            break;
        }
        thread::sleep(PAUSE);
    }
    let report = json!({
        "calls": oracle.calls,
        "failures": oracle.failures,
        "green": oracle.green,
        "violations": oracle.violations,
    });
    println!("{report}");
    ExitCode::from(u8::from(!oracle.violations.is_empty()))
}

fn run(line: &str) -> Result<(), String> {
    let output: Output = Command::new("sh")
        .args(["-c", line])
        .stdin(Stdio::null())
        .output()
        .map_err(|error| error.to_string())?;
    if output.status.success() {
        return Ok(());
    }
    Err(String::from_utf8_lossy(&output.stderr).trim().into())
}
