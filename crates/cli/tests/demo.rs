//! The commands that a newcomer runs first.

use std::process::Command;

fn weftls(arguments: &str) -> String {
    let elsewhere = tempfile::tempdir().unwrap();
    let mut command = Command::new(env!("CARGO_BIN_EXE_weftls"));
    let output = command
        .args(arguments.split(' '))
        .current_dir(&elsewhere)
        .output()
        .unwrap();
    assert!(
        output.status.success(),
        "{}",
        String::from_utf8_lossy(&output.stderr)
    );
    assert_eq!(
        elsewhere.path().read_dir().unwrap().count(),
        0,
        "it left files behind"
    );
    String::from_utf8(output.stdout).unwrap()
}

#[test]
fn the_demo_crosses_five_services_under_each_kind_of_handshake() {
    let output = weftls("demo --requests 2");
    for expected in [
        "user -> gateway -> orders -> billing -> ledger -> audit",
        "\nLooma, ML-DSA-44",
        "\nstock ML-DSA-44",
        "\nstock ECDSA",
        "\nlattice-free",
        " and 0 by ML-DSA keys",
        "weftls ca init",
    ] {
        assert!(output.contains(expected), "{output}");
    }
}

#[test]
fn the_handshake_benchmark_measures_what_its_rows_say() {
    let rows = "looma,looma-hybrid,looma-cold,ml-dsa-44-stock,ml-dsa-44-tuned,resumed-stock";
    let output = weftls(&format!("bench handshake --json --rounds 1 --only {rows}"));
    let report: serde_json::Value = serde_json::from_str(&output).unwrap();
    let bytes = |name: &str| {
        let row = report["rows"]
            .as_array()
            .unwrap()
            .iter()
            .find(|row| row["name"] == name)
            .unwrap();
        assert!(row["p50_us"].as_f64() > Some(0.0) && row["background_us"].is_number());
        row["client_bytes"].as_u64().unwrap() + row["server_bytes"].as_u64().unwrap()
    };
    let stock = bytes("ml-dsa-44-stock");
    assert!(bytes("looma") > stock + 2000 && bytes("looma-cold") > stock + 2000);
    assert!(bytes("looma-hybrid") < stock);
    assert!(bytes("ml-dsa-44-tuned").abs_diff(stock) < 200);
    assert!(bytes("resumed-stock") < stock / 4);
}

#[test]
fn completions_and_the_manual_know_the_commands() {
    assert!(weftls("completions bash").contains("--allow-cn"));
    assert!(weftls("man").contains("weftls\\-keydist(1)"));
}
