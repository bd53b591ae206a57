//! The lines that make a configuration load the provider, and undo nothing that it sets.
//!
//! They follow the configuration's own text. OpenSSL lets a file return to a section and add to it.

use anyhow::{Context, Result, bail, ensure};

use super::base::{Base, DEFAULT, Setting, shown};
use crate::console::note;

/// `settings` is the body of the provider's own section.
pub(super) fn lines_to_add(base: &Base, settings: &str) -> Result<Vec<u8>> {
    let mut addition = Addition {
        base,
        sections: Vec::new(),
    };
    // Node reads only its own entry. A program with no entry must not get another's rules.
    let mut starts = Vec::new();
    for entry in ["openssl_conf", "nodejs_conf"] {
        match base.value(DEFAULT, entry.as_bytes()) {
            Some(name) => starts.push((name.to_vec(), addition.section(name)?)),
            None => starts.push((addition.refer(DEFAULT, entry, "openssl_init"), &[])),
        }
    }
    for (name, modules) in starts {
        addition.load_provider(&name, modules)?;
        addition.prefer_provider(&name, modules)?;
    }
    addition.add(&addition.unused_name("weftls_sect"), settings.trim_end());
    Ok(addition.into_text())
}

struct Addition<'a> {
    base: &'a Base,
    /// The name of each section that is added to, and its new lines.
    sections: Vec<(Vec<u8>, Vec<String>)>,
}

impl<'a> Addition<'a> {
    fn load_provider(&mut self, start: &[u8], modules: &[Setting]) -> Result<()> {
        let (mut list, mut default, mut active) = (None, None, Vec::new());
        for name in sections_of(modules, b"providers") {
            list = Some(name.to_vec());
            for provider in self.section(name)? {
                let value = |name| self.base.value(&provider.value, name);
                let label = provider.name.splitn(2, |&byte| byte == b'.');
                let identity = value(b"identity").or(label.last());
                ensure!(
                    identity != Some(b"weftls"),
                    "it already loads the weftls provider; give the file that it was made from"
                );
                if identity == Some(b"default") {
                    default = Some(&provider.value);
                }
                if value(b"activate").is_some_and(is_yes) {
                    active.extend(identity);
                }
            }
        }
        let list = list.unwrap_or_else(|| self.refer(start, "providers", "provider_sect"));
        // OpenSSL activates its default provider by itself only while no other is active.
        if active.is_empty() {
            let default = default.cloned();
            let default = default.unwrap_or_else(|| self.refer(&list, "default", "default_sect"));
            self.add(&default, "activate = 1");
        } else if !active.contains(&&b"default"[..]) {
            note(
                "weftls: warning: this configuration leaves OpenSSL's default provider out, \
                 so ours will stay unused",
            );
        }
        self.refer(&list, "weftls", "weftls_sect");
        Ok(())
    }

    fn prefer_provider(&mut self, start: &[u8], modules: &[Setting]) -> Result<()> {
        let mut names: Vec<_> = sections_of(modules, b"alg_section").collect();
        let Some(&first) = names.first() else {
            let name = self.refer(start, "alg_section", "evp_properties");
            self.add(&name, format!("default_properties = \"{PREFERENCES}\""));
            return Ok(());
        };
        // Each `default_properties` replaces all that came before it.
        names.retain(|name| self.base.value(name, b"default_properties").is_some());
        let name = names.pop().unwrap_or(first);
        let own = match self.base.setting(name, b"default_properties") {
            // We have to know whether the value is empty, since any other needs a comma.
            Some(own) if own.is_from_environment => {
                bail!("its default_properties come from the environment; write them out")
            }
            Some(own) if !own.value.trim_ascii().is_empty() => "${default_properties},",
            _ => "",
        };
        self.add(name, format!("default_properties = {own}\"{PREFERENCES}\""));
        // That also undoes an earlier `fips_mode`, so one that was in force is set again.
        let settings = self.section(name)?.iter().map(|setting| &setting.name[..]);
        let mut latest_first = settings
            .rev()
            .take_while(|name| name != b"default_properties");
        if latest_first.any(|name| name == b"fips_mode") {
            self.add(name, "fips_mode = ${fips_mode}");
        }
        Ok(())
    }

    fn section(&self, name: &[u8]) -> Result<&'a [Setting]> {
        let missing = || format!("it refers to the section {}, and has none", shown(name));
        self.base.section(name).with_context(missing)
    }

    /// Has `setting` name a section of our own, and returns that name.
    fn refer(&mut self, section: &[u8], setting: &str, usual_name: &str) -> Vec<u8> {
        let name = self.unused_name(usual_name);
        self.add(section, format!("{setting} = {}", name.escape_ascii()));
        name
    }

    /// A section that the configuration has and does not refer to must stay without effect.
    fn unused_name(&self, usual_name: &str) -> Vec<u8> {
        let mut name = usual_name.as_bytes().to_vec();
        while self.base.section(&name).is_some() {
            name.extend(b"_2");
        }
        name
    }

    /// A line is added only once, because two programs' entries may lead to the same section.
    fn add(&mut self, section: &[u8], line: impl Into<String>) {
        let line = line.into();
        match self.sections.iter_mut().find(|(name, _)| name == section) {
            Some((_, lines)) if lines.contains(&line) => {}
            Some((_, lines)) => lines.push(line),
            None => self.sections.push((section.into(), vec![line])),
        }
    }

    fn into_text(self) -> Vec<u8> {
        let mut text = Vec::new();
        for (name, lines) in self.sections {
            text.extend(b"\n[");
            for byte in name {
                if !byte.is_ascii_alphanumeric() && byte != b'_' {
                    text.push(b'\\');
                }
                text.push(byte);
            }
            text.extend(format!("]\n{}\n", lines.join("\n")).bytes());
        }
        text
    }
}

/// The sections that configure a module. It may be named again with a suffix, as in `providers.2`.
fn sections_of<'a>(modules: &'a [Setting], module: &[u8]) -> impl Iterator<Item = &'a [u8]> {
    let is_named = move |setting: &&Setting| {
        setting.name.rsplitn(2, |&byte| byte == b'.').last() == Some(module)
    };
    modules
        .iter()
        .filter(is_named)
        .map(|setting| &setting.value[..])
}

fn is_yes(value: &[u8]) -> bool {
    matches!(
        &value.to_ascii_lowercase()[..],
        b"1" | b"yes" | b"true" | b"on"
    )
}

const PREFERENCES: &str = "?weftls.prefer=yes,?weftls.insist=yes,?weftls.shadow!=yes";
