//! The shape of a route file: settings and routes, each with its line. What a setting means is
//! left to the flag of the same name.

use std::ops::Range;

use toml::Spanned;
use toml::de::{DeString, DeTable, DeValue};
use toml_parser::Source;
use toml_parser::lexer::TokenKind;

pub(super) struct Document {
    pub(super) top: Vec<Setting>,
    pub(super) routes: Vec<Section>,
}

impl Document {
    /// Reads TOML in UTF-8, or in UTF-16 with a byte-order mark.
    pub(super) fn parse(bytes: &[u8]) -> Result<Self, Mistake> {
        let (text, ..) = encoding_rs::UTF_8.decode(bytes);
        check_size(&text)?;
        let lines = Lines(text.match_indices('\n').map(|(at, _)| at).collect());
        let table = DeTable::parse(&text).map_err(|error| {
            let line = lines.of(error.span().unwrap_or_default());
            let hint = hint(text.lines().nth(line - 1).unwrap_or_default());
            Mistake::new(line, format!("{}{hint}", error.message()))
        })?;

        let (mut top, mut routes) = (Vec::new(), Vec::new());
        for (key, value) in in_order(table.get_ref()) {
            let (name, line) = (normalise(key.get_ref()), lines.of(key.span()));
            let kind = match name.as_str() {
                "server" => Kind::Server,
                "client" => Kind::Client,
                _ if value.get_ref().is_table() => {
                    let closest = if name.starts_with('c') {
                        "client"
                    } else {
                        "server"
                    };
                    let cause = format!(
                        "unknown section [{name}]: routes are [server.NAME] and [client.NAME]; \
                         did you mean [{closest}.NAME]?"
                    );
                    return Err(Mistake::new(line, cause));
                }
                _ => {
                    add_setting(&mut top, key, value, &lines)?;
                    continue;
                }
            };
            let unnamed =
                |line| Mistake::new(line, format!("a route needs a name: write [{name}.NAME]"));
            let sections = value.get_ref().as_table().ok_or_else(|| unnamed(line))?;
            for (name, body) in in_order(sections) {
                let line = lines.of(name.span());
                let body = body.get_ref().as_table().ok_or_else(|| unnamed(line))?;
                let mut settings = Vec::new();
                for (key, value) in in_order(body) {
                    if value.get_ref().is_table() {
                        let cause = "a route holds no tables: put a name with dots in quotes";
                        return Err(Mistake::new(lines.of(key.span()), cause));
                    }
                    add_setting(&mut settings, key, value, &lines)?;
                }
                routes.push(Section {
                    kind,
                    name: route_name(name.get_ref(), line)?,
                    line,
                    settings,
                });
            }
        }
        routes.sort_by_key(|section| section.line);
        Ok(Self { top, routes })
    }
}

/// A `[server.NAME]` or a `[client.NAME]`.
pub(super) struct Section {
    pub(super) kind: Kind,
    pub(super) name: String,
    pub(super) line: usize,
    pub(super) settings: Vec<Setting>,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Kind {
    Server,
    Client,
}

impl Kind {
    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Server => "server",
            Self::Client => "client",
        }
    }
}

#[derive(Clone)]
pub(super) struct Setting {
    /// In lower case, with hyphens.
    pub(super) key: String,
    pub(super) line: usize,
    /// Each as text, and its line.
    pub(super) values: Vec<(String, usize)>,
    pub(super) is_list: bool,
}

impl Setting {
    /// About how much memory its values take.
    pub(super) fn weight(&self) -> usize {
        self.values.iter().map(|(text, _)| text.len() + 32).sum()
    }
}

/// What is wrong with a file, and on which line.
pub(super) struct Mistake {
    pub(super) line: usize,
    pub(super) cause: String,
}

impl Mistake {
    pub(super) fn new(line: usize, cause: impl Into<String>) -> Self {
        let cause = cause.into();
        Self { line, cause }
    }
}

/// The parser builds a whole tree before anything can be judged, with some 50 bytes for each token
/// and a kilobyte for each table. So those are counted first.
fn check_size(text: &str) -> Result<(), Mistake> {
    use TokenKind::{Dot, LeftCurlyBracket, LeftSquareBracket};

    let too_large = |limit| Mistake::new(1, format!("a route file may have at most {limit}"));
    if text.len() > MAX_SIZE {
        return Err(too_large(format!("{} MiB", MAX_SIZE >> 20)));
    }
    let mut branches = 0;
    for (count, token) in Source::new(text).lex().enumerate() {
        branches += usize::from(matches!(
            token.kind(),
            Dot | LeftCurlyBracket | LeftSquareBracket
        ));
        if branches > MAX_BRANCHES {
            return Err(too_large(format!(
                "{MAX_BRANCHES} tables, lists and dots in keys"
            )));
        }
        if count > MAX_TOKENS {
            return Err(too_large(format!(
                "{MAX_TOKENS} keys, values, spaces and signs"
            )));
        }
    }
    Ok(())
}

/// What may be behind a syntax error in `line`, and is easy to overlook.
fn hint(line: &str) -> &'static str {
    if line.contains(['\u{a0}', '“', '”', '‘', '’']) {
        "; the line has a no-break space or a curly quote"
    } else if line.contains('\\') {
        "; write paths with /, since \\ starts an escape"
    } else {
        ""
    }
}

fn add_setting(
    settings: &mut Vec<Setting>,
    key: &Key<'_>,
    value: &Value<'_>,
    lines: &Lines,
) -> Result<(), Mistake> {
    let (key, line) = (normalise(key.get_ref()), lines.of(key.span()));
    if key.len() > MAX_NAME {
        return Err(Mistake::new(line, "this is too long to be a key"));
    }
    // No table can hold this many known keys, and the search below must stay short.
    if settings.len() >= MAX_SETTINGS {
        return Err(Mistake::new(line, "too many settings in one place"));
    }
    if let Some(first) = settings.iter().find(|other| other.key == key) {
        let cause = format!("{key} is already set on line {}", first.line);
        return Err(Mistake::new(line, cause));
    }
    let list = value.get_ref().as_array();
    let values = list.map_or(std::slice::from_ref(value), |list| &list[..]);
    let values = values.iter().map(|value| {
        let line = lines.of(value.span());
        let text =
            as_text(value.get_ref()).map_err(|why| Mistake::new(line, format!("{key}: {why}")));
        Ok((text?, line))
    });
    let values = values.collect::<Result<_, Mistake>>()?;
    settings.push(Setting {
        key,
        line,
        values,
        is_list: list.is_some(),
    });
    Ok(())
}

fn as_text(value: &DeValue<'_>) -> Result<String, &'static str> {
    let text = match value {
        DeValue::String(text) => text.trim().to_owned(),
        // The parser leaves a number's digits for its reader to check.
        DeValue::Integer(number) => number.to_string(),
        DeValue::Float(number) => number.to_string(),
        DeValue::Boolean(flag) => flag.to_string(),
        _ => return Err("expected text in quotes, a number, true, false or a list of those"),
    };
    if text.len() > MAX_VALUE {
        Err("a value may have at most 16 KiB")
    } else if text.contains(char::REPLACEMENT_CHARACTER) {
        Err("this is not UTF-8: save the file as UTF-8")
    } else if text.contains(char::is_control) {
        Err("this holds a control character: write paths with /, since \\ starts an escape")
    } else {
        Ok(text)
    }
}

/// A route's name goes into logs, metrics and URLs as it is.
fn route_name(name: &str, line: usize) -> Result<String, Mistake> {
    let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte);
    match (1..=MAX_NAME).contains(&name.len()) && name.bytes().all(is_plain) {
        true => Ok(name.to_owned()),
        false => Err(Mistake::new(
            line,
            format!("a route's name is up to {MAX_NAME} letters, digits, '-', '_' and '.'"),
        )),
    }
}

/// Lets `Allow_CN` and `--allow-cn` stand for `allow-cn`.
fn normalise(key: &str) -> String {
    let key = key.trim().trim_start_matches("--");
    key.to_ascii_lowercase().replace(['_', ' '], "-")
}

fn in_order<'a, 'i>(table: &'a DeTable<'i>) -> Vec<(&'a Key<'i>, &'a Value<'i>)> {
    let mut entries: Vec<_> = table.iter().collect();
    entries.sort_by_key(|(key, _)| key.span().start);
    entries
}

/// Where each line ends.
struct Lines(Vec<usize>);

impl Lines {
    fn of(&self, span: Range<usize>) -> usize {
        1 + self.0.partition_point(|end| *end < span.start)
    }
}

type Key<'i> = Spanned<DeString<'i>>;
type Value<'i> = Spanned<DeValue<'i>>;

/// These leave 1 KiB, 200 tokens and 20 branches for each of 4,096 routes.
const MAX_SIZE: usize = 4 << 20;
const MAX_TOKENS: usize = 820_000;
const MAX_BRANCHES: usize = 82_000;
const MAX_VALUE: usize = 16 << 10;
const MAX_NAME: usize = 100;
const MAX_SETTINGS: usize = 200;
