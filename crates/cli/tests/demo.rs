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
    let rows = "looma,looma-intermediate,looma-first,looma-cold,looma-resumed,looma-mlkem768,\
        looma-dual,looma-hybrid,ml-dsa-44-stock,ml-dsa-44-stock-intermediate,ml-dsa-44-tuned,\
        ecdsa-stock,ecdsa-tuned,resumed-stock";
    let output = weftls(&format!("bench handshake --json --rounds 1 --only {rows}"));
    let report: serde_json::Value = serde_json::from_str(&output).unwrap();
    let figure = |name: &str, column: &str| {
        let mut rows = report["rows"].as_array().unwrap().iter();
        rows.find(|row| row["name"] == name).unwrap()[column]
            .as_f64()
            .unwrap()
    };
    for name in rows.split(',') {
        assert!(figure(name, "p50_us") > 0.0);
        assert!(figure(name, "cpu_us") > figure(name, "background_us"));
        assert!(figure(name, "most_bytes") >= figure(name, "bytes"));
    }
    let more_than = |name, other| figure(name, "bytes") - figure(other, "bytes");
    let stock = "ml-dsa-44-stock";
    for name in ["looma-dual", "looma-first", "looma-cold"] {
        assert!(more_than(name, stock) > 2000.0);
    }
    assert!(more_than("looma-hybrid", stock) < 0.0);
    assert!(more_than("looma-mlkem768", "looma") < 0.0);
    assert!(more_than("ml-dsa-44-stock-intermediate", stock) > 7000.0);
    assert!(more_than("ml-dsa-44-tuned", stock).abs() < 200.0);
    assert!(more_than("ecdsa-tuned", "ecdsa-stock").abs() < 200.0);
    for name in ["resumed-stock", "looma-resumed"] {
        assert!(figure(name, "bytes") < figure(stock, "bytes") / 4.0);
    }
    let ratio = &report["ratios"]["looma / ecdsa-stock"]["cpu_us"];
    let expected = figure("looma", "cpu_us") / figure("ecdsa-stock", "cpu_us");
    assert!((ratio.as_f64().unwrap() - expected).abs() < 1e-9);
}

#[test]
fn completions_and_the_manual_know_the_commands() {
    assert!(weftls("completions bash").contains("--allow-cn"));
    assert!(weftls("man").contains("weftls\\-keydist(1)"));
}
