//! The rest is tested in a cluster, with certwheel's end-to-end tests.

#[test]
fn it_refuses_to_start_without_its_files_and_names_them() {
    let output = std::process::Command::new(env!("CARGO_BIN_EXE_webhook"))
        .arg("/nowhere")
        .output()
        .unwrap();
    assert!(!output.status.success());
    assert!(String::from_utf8_lossy(&output.stderr).contains("/nowhere/tls.crt"));
}
