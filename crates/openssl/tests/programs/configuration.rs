//! `weftls openssl-config`, judged by what OpenSSL makes of its output.

use super::libssl::VERSIONS;
use super::*;

#[test]
#[ignore = "needs OpenSSL 3.6"]
fn the_module_may_have_any_path() {
    let site = site();
    let module = site.path("a \"quoted\" $name # \\ é.so");
    std::fs::copy(tool("WEFTLS_MODULE"), &module).unwrap();
    let mut command = site.command("stock", "weftls openssl-config --module");
    command.arg(module);
    site.write("odd.cnf", Process::spawn(command).success());
    assert_contains(&providers(&site, "odd"), IN_USE);
}

#[test]
#[ignore = "needs OpenSSL 3.5, 3.6 and 4"]
fn the_rules_of_a_base_hold_however_it_is_written() {
    let rules = "[ssl]\nsystem_default = rules\n[rules]\nCiphersuites = TLS_AES_128_CCM_SHA256\n";
    let plain = format!("openssl_conf = start\n[start]\nssl_conf = ssl\n{rules}");
    let bases = [
        plain.clone().into_bytes(),
        format!("\u{feff}{}", plain.replace('\n', "\r\n")).into(),
        [b"# caf\xe9\n", plain.as_bytes(), b"# unfinished \\"].concat(),
        plain.replace("start", "my start-up").into(),
        plain
            .replacen("start", "'st'\\\nart # openssl_conf = other", 1)
            .into(),
        format!(
            "a = st\nb::c = art\n{}",
            plain.replacen("start", "${a}$(b::c)", 1)
        )
        .into(),
        format!(
            "unused = $ENV::PATH\n.pragma dollarid:on\n{}",
            plain.replace("start", "a$b")
        )
        .into(),
        format!("openssl_conf = old\n[old]\n[default]\n{plain}").into(),
        format!("{plain}[provider_sect]\nmissing = unused\n[unused]\nactivate = 1\n").into(),
        format!("{plain}[start]\nproviders = list\n[list]\n1.default = one\n[one]\n# activate = 1")
            .into(),
        b".include = parts/rules.cnf".into(),
        b".pragma includedir:parts\n.include rules.cnf\n".into(),
        b".include parts\n".into(),
    ];
    for site in VERSIONS.map(site_on) {
        std::fs::create_dir(site.path("parts")).unwrap();
        site.write("parts/rules.cnf", &plain);
        site.write("parts/rules.cnf.old", "openssl_conf = other");
        for base in &bases {
            site.write("base.cnf", base);
            site.configure("merged", "--base base.cnf");
            let base = base.escape_ascii();
            for name in ["base", "merged"] {
                let suites = site.run(name, "openssl ciphers -s -tls1_3");
                assert_eq!(suites, "TLS_AES_128_CCM_SHA256\n", "{name}: {base}");
            }
            let providers = providers(&site, "merged");
            assert!(providers.contains(IN_USE), "{base}\n{providers}");
        }
        site.write(
            "base.cnf",
            format!("# rules\r{}", plain.replace('\n', "\r")),
        );
        site.configure("merged", "--base base.cnf");
        let suites = site.run("merged", "openssl ciphers -s -tls1_3");
        assert_eq!(suites, "TLS_AES_128_CCM_SHA256\n");
    }
}

#[test]
#[ignore = "needs OpenSSL 3.6"]
fn the_properties_and_providers_of_a_base_are_kept() {
    let site = site();
    let start = "openssl_conf = start\nnodejs_conf = start\n[start]\n";
    let properties = format!("{start}alg_section = algorithms\n[algorithms]\n");
    let only = |name| format!("{start}providers = list\n[list]\n{name} = one\n[one]\nactivate = 1");
    for (base, can_hash) in [
        (format!("{properties}default_properties = fips=yes"), false),
        (format!("{properties}default_properties = ?fips=yes"), true),
        (format!("{properties}default_properties ="), true),
        (format!("{properties}fips_mode = yes"), false),
        (
            format!("{properties}default_properties = ?a=b\nfips_mode = yes"),
            false,
        ),
        (only("base"), false),
        (only("default"), true),
    ] {
        site.write("base.cnf", &base);
        site.configure("merged", "--base base.cnf");
        for name in ["base", "merged"] {
            let status = site.start(name, "openssl dgst -sha256 base.cnf").finish();
            assert_eq!(status.success(), can_hash, "{name}: {base}");
        }
        if can_hash {
            assert_contains(&providers(&site, "merged"), IN_USE);
        }
    }
}

#[test]
#[ignore = "needs OpenSSL 3.6"]
fn a_base_that_cannot_be_kept_is_refused() {
    let site = site();
    let ours = std::fs::read_to_string(site.path("default.cnf")).unwrap();
    let doubling = format!("a = a\n{}", "a = $a$a\n".repeat(40));
    let properties = |value| {
        format!(
            "RULES =\nrules = $ENV::RULES\nopenssl_conf = start\n\
             [start]\nalg_section = algorithms\n[algorithms]\ndefault_properties = {value}"
        )
    };
    for (base, cause) in [
        (
            "a = b\nc\n",
            "base.cnf, line 2: OpenSSL expects NAME = VALUE",
        ),
        ("[a\n", "no closing bracket"),
        ("a = $b\n", "the variable \"b\" has no value"),
        ("a\0 \0=\0", "UTF-16"),
        ("openssl_conf = $ENV::UNSET", "the section \"$ENV::UNSET\""),
        (&properties("$ENV::RULES"), "come from the environment"),
        (&properties("$rules"), "come from the environment"),
        (".include missing.cnf", "cannot read missing.cnf"),
        (".include base.cnf", "does one include itself?"),
        (&doubling, "the values come to more than"),
        (&ours, "already loads the weftls provider"),
    ] {
        site.write("base.cnf", base);
        let mut command = site.start("stock", "weftls openssl-config --module m --base base.cnf");
        assert_eq!(command.finish().code(), Some(1), "{base}");
        assert_contains(&command.output(), cause);
    }
}

#[test]
#[ignore = "needs OpenSSL 3.6"]
fn the_configuration_of_0_1_1_still_loads() {
    let site = site();
    let module = tool("WEFTLS_MODULE").display().to_string();
    let stored = include_str!("../fixtures/0.1.1.cnf");
    site.write(
        "stored.cnf",
        stored.replace("/usr/lib/weftls/libweftls_openssl.so", &module),
    );
    assert_contains(&providers(&site, "stored"), "prepared_shares=on hqc=off");
    let (_server, port) = serve(&site, "stored", "");
    assert_eq!(
        signatures(&connect(&site, "stored", port, "")),
        ["looma"; 2]
    );
}

#[test]
#[ignore = "needs OpenSSL 3.6 and unshare"]
fn a_machine_that_shows_nothing_signs_with_looma_only_if_never_cloned() {
    let site = site();
    site.configure("promising", "--looma-after 0 --never-cloned");
    site.write(
        "blind",
        "mount -t tmpfs none /sys && mount -t tmpfs none /dev && exec \"$@\"",
    );
    let blind = "env -u WEFTLS_NEVER_CLONED unshare -rm sh blind";
    let listing = site.run(
        "eager",
        &format!("{blind} openssl list -providers -verbose"),
    );
    assert_contains(&listing, "no keys are prepared, because");
    for (configuration, how) in [("eager", "plain"), ("promising", "looma")] {
        let (mut server, port) = serve(&site, "eager", "");
        site.run(
            configuration,
            &format!("{blind} host connect client {port}"),
        );
        server.success();
        assert_eq!(signatures(&server.reports()[0]), [how, "looma"]);
    }
}

fn providers(site: &Site, configuration: &str) -> String {
    site.run(configuration, "openssl list -providers -verbose")
}

const IN_USE: &str = "build info: looma_signing=on";
