//! Gives a file's settings to the parser of the flags, so that each key means what its flag does.

use std::error::Error as _;
use std::ffi::OsString;
use std::marker::PhantomData;
use std::path::Path;

use clap::error::{ContextKind, ErrorKind};
use clap::{Arg, ArgAction, Command};

use super::document::{Mistake, Setting};
use crate::passwords;
use crate::values::boolean;

/// The keys that stand for the flags of `T`.
pub(super) struct Keys<T>(Command, PhantomData<fn() -> T>);

impl<T: clap::Args> Keys<T> {
    pub(super) fn new() -> Self {
        let command = T::augment_args(Command::new("weftls"));
        let mut command = command
            .no_binary_name(true)
            .disable_help_flag(true)
            .mut_args(|arg| {
                let takes_values = arg.get_action().takes_values();
                arg.ignore_case(takes_values)
            });
        command.build();
        Self(command, PhantomData)
    }

    /// Lets a file set none of the flags of `G`, of which a command line needs one.
    pub(super) fn not_requiring<G: clap::Args>(self) -> Self {
        let group = G::group_id().expect("clap makes a group of each struct");
        let command = self.0.mut_group(group, |group| group.required(false));
        Self(command, PhantomData)
    }

    pub(super) fn names(&self) -> impl Iterator<Item = &str> {
        self.0.get_arguments().filter_map(Arg::get_long)
    }

    pub(super) fn has(&self, key: &str) -> bool {
        self.flag(key).is_some()
    }

    /// Reads those of `settings` that are among these keys. Paths start from `folder`. A mistake
    /// that belongs to no single setting, such as a missing key, is reported on `line`.
    pub(super) fn parse(
        &mut self,
        settings: &[Setting],
        folder: &Path,
        line: usize,
    ) -> Result<T, Mistake> {
        let mut words = Vec::new();
        for setting in settings {
            if let Some(flag) = self.flag(&setting.key) {
                words.extend(spell(flag, setting, folder)?);
            }
        }
        let matches = self.0.try_get_matches_from_mut(words);
        let parsed = matches.and_then(|matches| T::from_arg_matches(&matches));
        parsed.map_err(|error| explain(&error, settings, line))
    }

    /// The name of the flag that `key` is an alias of, or else `key`.
    pub(super) fn canonical<'a>(&'a self, key: &'a str) -> &'a str {
        self.flag(key).and_then(Arg::get_long).unwrap_or(key)
    }

    fn flag(&self, key: &str) -> Option<&Arg> {
        self.0.get_arguments().find(|arg| {
            let aliases = arg.get_all_aliases().unwrap_or_default();
            arg.get_long() == Some(key) || aliases.contains(&key)
        })
    }
}

/// Rewrites a message about flags as one about keys. The mistake is on the line of the first key
/// that the message names and the file sets, or else on `line`.
pub(super) fn blame(message: &str, settings: &[Setting], line: usize) -> Mistake {
    let set = flags_in(message).find_map(|key| settings.iter().find(|setting| setting.key == key));
    let message = message.trim().trim_start_matches("error: ");
    let message = message.replace("pass --", "set ").replace(" --", " ");
    Mistake::new(
        set.map_or(line, |setting| setting.line),
        message.trim_start_matches("--"),
    )
}

/// The words that would say the same on a command line.
fn spell(flag: &Arg, setting: &Setting, folder: &Path) -> Result<Vec<OsString>, Mistake> {
    let key = &setting.key;
    let mistake = |cause: &str| Mistake::new(setting.line, format!("{key}: {cause}"));
    let mut values: Vec<_> = setting.values.iter().map(|(text, _)| &**text).collect();
    let kind = flag.get_value_names().and_then(<[_]>::first);
    let kind = kind.map_or("", |name| name.as_str());

    if !matches!(flag.get_action(), ArgAction::Append) {
        if values.len() != 1 {
            return Err(mistake("this takes one value, not a list"));
        }
    } else if let (&[text], false) = (&values[..], setting.is_list)
        && text.contains(',')
    {
        // Splitting at commas could widen an access rule: "Acme, Inc." is one common name.
        if matches!(kind, "NAME" | "URI") && !key.ends_with("-dns") {
            return Err(mistake(
                r#"write several as ["a", "b"], or one with a comma as ["a, b"]"#,
            ));
        }
        values = text.split(',').map(str::trim).collect();
        values.retain(|value| !value.is_empty());
    }
    if !flag.get_action().takes_values() {
        let is_set = boolean(values[0]).map_err(mistake)?;
        return Ok(is_set
            .then(|| format!("--{key}").into())
            .into_iter()
            .collect());
    }

    let word = |value: &str| {
        let (text, path) = match (kind, value.split_once(['=', ':'])) {
            _ if passwords::is_in(value) => return Err(mistake(passwords::MISPLACED)),
            _ if value.is_empty() => return Err(mistake("the value is empty")),
            ("FILE" | "DIR", _) => (String::new(), Some(value)),
            ("DOMAIN=FILE", Some((domain, path))) => (format!("{domain}="), Some(path)),
            ("ADDR", Some((scheme, path))) if scheme.eq_ignore_ascii_case("unix") => {
                ("unix:".into(), Some(path).filter(|path| !path.is_empty()))
            }
            // To the parser of times, a capital M is months.
            ("TIME", _) => (value.to_lowercase(), None),
            _ => (value.into(), None),
        };
        let mut word = OsString::from(format!("--{key}={text}"));
        word.extend(path.map(|path| folder.join(path).into_os_string()));
        Ok(word)
    };
    values.into_iter().map(word).collect()
}

fn explain(error: &clap::Error, settings: &[Setting], line: usize) -> Mistake {
    let context = |kind| error.get(kind).map(ToString::to_string).unwrap_or_default();
    let (flags, value) = (
        context(ContextKind::InvalidArg),
        context(ContextKind::InvalidValue),
    );
    let key = flags_in(&flags).next().unwrap_or_default();
    let list = |flags: &str| flags_in(flags).collect::<Vec<_>>().join(", ");
    let setting = settings.iter().find(|setting| setting.key == key);

    let cause = match (error.kind(), error.source()) {
        (ErrorKind::MissingRequiredArgument, _) => {
            // Alternatives are written `<--a|--b>`, and commas separate the missing arguments.
            let demand = flags.split(", ").next().unwrap_or_default();
            let cause = match demand.contains('|') {
                true => format!("one of these is required: {}", list(demand)),
                false => format!("{key} is required"),
            };
            return Mistake::new(line, cause);
        }
        (ErrorKind::ArgumentConflict, _) => {
            format!(
                "{key} cannot be used with {}",
                list(&context(ContextKind::PriorArg))
            )
        }
        (ErrorKind::InvalidValue, _) => {
            let valid = context(ContextKind::ValidValue);
            format!("{key} = {value:?}: expected one of {valid}")
        }
        (_, Some(cause)) => format!("{key} = {value:?}: {cause}"),
        (kind, None) => format!("{key}: {kind}"),
    };
    let item = setting.and_then(|setting| setting.values.iter().find(|(text, _)| *text == value));
    let found = item
        .map(|(_, line)| *line)
        .or(setting.map(|setting| setting.line));
    Mistake::new(found.unwrap_or(line), cause)
}

/// The names of the flags in `text`, without their hyphens.
fn flags_in(text: &str) -> impl Iterator<Item = &str> {
    let words = text.split(|c: char| !c.is_ascii_alphanumeric() && c != '-');
    words.filter_map(|word| word.strip_prefix("--"))
}
