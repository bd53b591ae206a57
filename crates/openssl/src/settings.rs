//! What an operator can set in the provider's section of `openssl.cnf`, and the log.

use std::ffi::{CStr, OsStr};
use std::fs::OpenOptions;
use std::io::Write;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::{fmt, process};

#[derive(Clone)]
pub(crate) struct Settings {
    pub(crate) looma_signing: bool,
    pub(crate) looma_verifying: bool,
    pub(crate) remembered_chains: bool,
    pub(crate) prepared_shares: bool,
    pub(crate) hqc: bool,
    /// How many plain handshakes a process makes before it asks for Looma, and before it makes
    /// one-time keys for a key.
    pub(crate) looma_after: u32,
    /// The operator's promise that this machine is never copied while it runs.
    pub(crate) never_cloned: bool,
    log: Option<PathBuf>,
}

impl Settings {
    /// `value` looks up one setting. The error names the one that is wrong.
    pub(crate) fn read(value: impl Fn(&'static CStr) -> Option<Vec<u8>>) -> Result<Self, String> {
        let text = |name| Some(String::from_utf8_lossy(&value(name)?).to_lowercase());
        let wrong = |name: &CStr, wanted| format!("{} must be {wanted}", name.to_string_lossy());
        let switch_or = |name, default| match text(name).as_deref() {
            None => Ok(default),
            Some("on" | "yes" | "true" | "1") => Ok(true),
            Some("off" | "no" | "false" | "0") => Ok(false),
            Some(_) => Err(wrong(name, "on or off")),
        };
        let switch = |name| switch_or(name, true);
        let looma_after = text(c"looma_after").map_or(Ok(3), |text| text.parse());
        Ok(Self {
            looma_signing: switch(c"looma_signing")?,
            looma_verifying: switch(c"looma_verifying")?,
            remembered_chains: switch(c"remembered_chains")?,
            prepared_shares: switch(c"prepared_shares")?,
            hqc: switch(c"hqc")?,
            looma_after: looma_after.map_err(|_| wrong(c"looma_after", "a whole number"))?,
            never_cloned: switch_or(c"never_cloned", false)?,
            log: value(c"log").map(|path| OsStr::from_bytes(&path).into()),
        })
    }

    /// Switches off the parts that stand in front of OpenSSL's own algorithms.
    pub(crate) fn with_only_hqc(self) -> Self {
        Self {
            looma_signing: false,
            looma_verifying: false,
            remembered_chains: false,
            prepared_shares: false,
            ..self
        }
    }

    pub(crate) fn needs_ml_dsa(&self) -> bool {
        self.looma_signing || self.looma_verifying || self.remembered_chains
    }

    /// Appends a line to the log, if there is one.
    ///
    /// The file is opened each time. A daemon may close every descriptor, and one that we had kept
    /// could by then be somebody's connection.
    pub(crate) fn log(&self, event: fmt::Arguments<'_>) {
        let open = |path| OpenOptions::new().append(true).create(true).open(path).ok();
        if let Some(mut file) = self.log.as_ref().and_then(open) {
            let line = format!("weftls[{}]: {event}\n", process::id());
            // A full disk must not fail a handshake.
            let _ = file.write_all(line.as_bytes());
        }
    }
}

impl fmt::Display for Settings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let parts = [
            ("looma_signing", self.looma_signing),
            ("looma_verifying", self.looma_verifying),
            ("remembered_chains", self.remembered_chains),
            ("prepared_shares", self.prepared_shares),
            ("hqc", self.hqc),
        ];
        let parts = parts.map(|(name, on)| format!("{name}={}", if on { "on" } else { "off" }));
        f.write_str(&parts.join(" "))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn with(name: &CStr, value: &str) -> Result<Settings, String> {
        Settings::read(|asked| (asked == name).then(|| value.into()))
    }

    #[test]
    fn a_switch_changes_only_its_own_part() {
        assert_eq!(
            with(c"prepared_shares", "Off").unwrap().to_string(),
            "looma_signing=on looma_verifying=on remembered_chains=on prepared_shares=off hqc=on"
        );
    }

    #[test]
    fn a_wrong_value_is_named() {
        assert_eq!(with(c"hqc", "of").err().unwrap(), "hqc must be on or off");
        let error = with(c"looma_after", "-1").err().unwrap();
        assert_eq!(error, "looma_after must be a whole number");
    }
}
