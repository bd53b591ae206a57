//! Reads an `openssl.cnf` as OpenSSL does, by the rules in its manual page `config(5)`.
//!
//! Names and values are bytes, because OpenSSL assumes no encoding.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};
use std::{env, fs, io, mem};

use anyhow::{Context, Result, bail, ensure};

use crate::console::note;

/// A file, and what it sets together with the files that it includes.
#[derive(Default)]
pub(super) struct Base {
    pub(super) text: Vec<u8>,
    sections: HashMap<Vec<u8>, Vec<Setting>>,
}

pub(super) struct Setting {
    pub(super) name: Vec<u8>,
    pub(super) value: Vec<u8>,
    /// The value rests on `$ENV::`, so a program may see another than we do.
    pub(super) is_from_environment: bool,
}

impl Base {
    pub(super) fn read(path: &Path) -> Result<Self> {
        let bytes = weftls_pki::file::read(path)?;
        let text = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes);
        // OpenSSL would take a file with only carriage returns for one line, and lose its rules.
        let line_end = if text.contains(&b'\n') { b'\n' } else { b'\r' };
        let text = text
            .split(|&byte| byte == line_end)
            .collect::<Vec<_>>()
            .join(&b'\n');
        let mut reader = Reader {
            section: DEFAULT.into(),
            ..Reader::default()
        };
        reader.file(path, &text)?;
        reader.base.text = text;
        Ok(reader.base)
    }

    /// The settings of a section, in the order in which OpenSSL applies them.
    pub(super) fn section(&self, name: &[u8]) -> Option<&[Setting]> {
        self.sections.get(name).map(Vec::as_slice)
    }

    pub(super) fn setting(&self, section: &[u8], name: &[u8]) -> Option<&Setting> {
        let mut settings = self.section(section)?.iter();
        settings.find(|setting| setting.name == name)
    }

    pub(super) fn value(&self, section: &[u8], name: &[u8]) -> Option<&[u8]> {
        Some(&self.setting(section, name)?.value)
    }
}

#[derive(Default)]
struct Reader {
    base: Base,
    section: Vec<u8>,
    /// The pragma `dollarid`: a dollar sign starts a variable only before a bracket.
    has_dollar_names: bool,
    include_directory: Option<PathBuf>,
    is_in_directory: bool,
    is_line_from_environment: bool,
    files: usize,
    lines: usize,
    bytes: usize,
}

impl Reader {
    fn file(&mut self, path: &Path, text: &[u8]) -> Result<()> {
        ensure!(
            !text.contains(&0),
            "{}: OpenSSL cannot read UTF-16 or binary data; save it as UTF-8",
            path.display()
        );
        let mut joined = Vec::new();
        // The empty line ends a last line that asks to be continued.
        let lines = text.split(|&byte| byte == b'\n').chain([&[][..]]);
        for (index, mut line) in lines.enumerate() {
            while let [rest @ .., b'\r'] = line {
                line = rest;
            }
            joined.extend(line);
            if joined.ends_with(b"\\") && !joined.ends_with(b"\\\\") {
                joined.pop();
                continue;
            }
            (self.line(without_comment(&mem::take(&mut joined)).trim_ascii()))
                .with_context(|| format!("{}, line {}", path.display(), index + 1))?;
        }
        Ok(())
    }

    fn line(&mut self, line: &[u8]) -> Result<()> {
        if line.is_empty() {
            return Ok(());
        }
        self.is_line_from_environment = false;
        self.lines += 1;
        ensure!(self.lines <= MAX_LINES, "more than {MAX_LINES} settings");
        if let Some(header) = line.strip_prefix(b"[") {
            let end = header.iter().position(|&byte| byte == b']');
            let name =
                header[..end.context("a section's name has no closing bracket")?].trim_ascii();
            self.section = self.expand(DEFAULT, name)?;
            self.base.sections.entry(self.section.clone()).or_default();
            return Ok(());
        }
        let (first, rest) = self.split_name(line);
        let (section, (name, rest)) = match rest.strip_prefix(b"::") {
            Some(rest) => (first.to_vec(), self.split_name(rest)),
            None => (self.section.clone(), (first, rest)),
        };
        let rest = rest.trim_ascii();
        let value = rest.strip_prefix(b"=").map(<[u8]>::trim_ascii);
        match name {
            b".pragma" => self.pragma(value.unwrap_or(rest)),
            b".include" => {
                let path = self.expand(&section, value.unwrap_or(rest))?;
                self.include(Path::new(OsStr::from_bytes(&path)))
            }
            _ => {
                let value = value.context("OpenSSL expects NAME = VALUE or [SECTION]")?;
                let (name, value) = (name.to_vec(), self.expand(&section, value)?);
                let settings = self.base.sections.entry(section).or_default();
                settings.retain(|setting| setting.name != name);
                settings.push(Setting {
                    name,
                    value,
                    is_from_environment: self.is_line_from_environment,
                });
                Ok(())
            }
        }
    }

    fn pragma(&mut self, text: &[u8]) -> Result<()> {
        let mut parts = text.splitn(2, |&byte| byte == b':').map(<[u8]>::trim_ascii);
        let (name, value) =
            (parts.next().zip(parts.next())).context("expected .pragma NAME:VALUE")?;
        match name {
            b"dollarid" => {
                self.has_dollar_names = matches!(&value.to_ascii_lowercase()[..], b"on" | b"true");
            }
            b"includedir" => self.include_directory = Some(OsStr::from_bytes(value).into()),
            _ => {}
        }
        Ok(())
    }

    fn include(&mut self, path: &Path) -> Result<()> {
        let directory = env::var_os("OPENSSL_CONF_INCLUDE").map(PathBuf::from);
        let directory = directory.or_else(|| self.include_directory.clone());
        let path = directory.unwrap_or_default().join(path);
        let shown = path.display();
        match fs::metadata(&path) {
            Ok(metadata) if !metadata.is_dir() => self.include_file(&path),
            // OpenSSL follows one directory at a time.
            Ok(_) if self.is_in_directory => Ok(()),
            Ok(_) => self.include_all(&path),
            // Each program looks in its own directory, so we cannot tell what it would find.
            Err(error) if path.is_relative() => {
                bail!("cannot read {shown} ({error}); run this in the program's working directory")
            }
            Err(error) if error.kind() == io::ErrorKind::NotFound => {
                note(format_args!(
                    "weftls: warning: {shown} is included, but does not exist"
                ));
                Ok(())
            }
            Err(error) => bail!("cannot read {shown}: {error}"),
        }
    }

    /// In the directory's own order, since OpenSSL does not sort them.
    fn include_all(&mut self, directory: &Path) -> Result<()> {
        let failed = || format!("cannot read {}", directory.display());
        self.is_in_directory = true;
        for entry in fs::read_dir(directory).with_context(failed)? {
            let path = entry.with_context(failed)?.path();
            let extension = path.extension().unwrap_or_default().to_ascii_lowercase();
            if (extension == "cnf" || extension == "conf") && path.is_file() {
                self.include_file(&path)?;
            }
        }
        self.is_in_directory = false;
        Ok(())
    }

    fn include_file(&mut self, path: &Path) -> Result<()> {
        self.files += 1;
        ensure!(
            self.files <= MAX_FILES,
            "more than {MAX_FILES} files are included; does one include itself?"
        );
        let text = weftls_pki::file::read(path)?;
        ensure!(
            !text.starts_with("\u{feff}".as_bytes()),
            "{}: OpenSSL cannot include a file that starts with a byte-order mark",
            path.display()
        );
        self.file(path, &text)
    }

    fn split_name<'a>(&self, text: &'a [u8]) -> (&'a [u8], &'a [u8]) {
        let mut end = 0;
        while let Some(byte) = text.get(end) {
            end += match byte {
                b'\\' => 2,
                _ if self.is_in_word(*byte) || b"!.%&*+,/;?@^~|-".contains(byte) => 1,
                _ => break,
            };
        }
        text.split_at(end.min(text.len()))
    }

    /// Removes quotes and escapes, and replaces variables.
    fn expand(&mut self, section: &[u8], mut text: &[u8]) -> Result<Vec<u8>> {
        let (mut value, mut quote) = (Vec::new(), None);
        while let Some(&byte) = text.split_off_first() {
            match (byte, quote) {
                (b'\\', Some(_)) => value.extend(text.split_off_first()),
                (b'\\', None) => value.extend(text.split_off_first().map(|byte| match byte {
                    b'n' => b'\n',
                    b'r' => b'\r',
                    b't' => b'\t',
                    b'b' => 8,
                    other => *other,
                })),
                _ if quote == Some(byte) => quote = None,
                (_, None) if QUOTES.contains(&byte) => quote = Some(byte),
                (b'$', None) if !self.has_dollar_names || matches!(text, [b'{' | b'(', ..]) => {
                    value.extend(self.variable(section, &mut text)?);
                }
                _ => value.push(byte),
            }
            ensure!(
                self.bytes + value.len() <= MAX_BYTES,
                "the values come to more than {MAX_BYTES} bytes"
            );
        }
        self.bytes += value.len();
        Ok(value)
    }

    /// Takes what follows a dollar sign from `text`, and looks it up.
    fn variable(&mut self, section: &[u8], text: &mut &[u8]) -> Result<Vec<u8>> {
        let closing = match text.first() {
            Some(b'{') => Some(&b'}'),
            Some(b'(') => Some(&b')'),
            _ => None,
        };
        *text = &text[closing.is_some().into()..];
        let (mut section, mut name) = (section, self.take_word(text));
        if let Some(rest) = text.strip_prefix(b"::") {
            *text = rest;
            (section, name) = (name, self.take_word(text));
        }
        ensure!(
            closing.is_none() || text.split_off_first() == closing,
            "a variable has no closing bracket"
        );
        let own = |section| self.base.value(section, name).map(<[u8]>::to_vec);
        let is_environment = section == b"ENV";
        let source = (self.base.setting(section, name)).or(self.base.setting(DEFAULT, name));
        self.is_line_from_environment |=
            is_environment || source.is_some_and(|setting| setting.is_from_environment);
        let environment = || env::var_os(OsStr::from_bytes(name)).filter(|_| is_environment);
        let value = own(section).or_else(|| environment().map(OsStringExt::into_vec));
        match value.or_else(|| own(DEFAULT)) {
            Some(value) => Ok(value),
            // The program's environment may have it. No section is found under this name.
            None if is_environment => Ok([b"$ENV::", name].concat()),
            None => bail!("the variable {} has no value", shown(name)),
        }
    }

    fn take_word<'a>(&self, text: &mut &'a [u8]) -> &'a [u8] {
        let len = text
            .iter()
            .take_while(|&&byte| self.is_in_word(byte))
            .count();
        let word;
        (word, *text) = text.split_at(len);
        word
    }

    fn is_in_word(&self, byte: u8) -> bool {
        byte.is_ascii_alphanumeric() || byte == b'_' || byte == b'$' && self.has_dollar_names
    }
}

/// The start of a name, for a message.
pub(super) fn shown(name: &[u8]) -> String {
    format!("\"{}\"", name[..name.len().min(100)].escape_ascii())
}

fn without_comment(line: &[u8]) -> &[u8] {
    let (mut bytes, mut quote) = (line.iter().enumerate(), None);
    while let Some((index, &byte)) = bytes.next() {
        match (byte, quote) {
            (b'\\', _) => drop(bytes.next()),
            (b'#', None) => return &line[..index],
            _ if quote == Some(byte) => quote = None,
            (_, None) if QUOTES.contains(&byte) => quote = Some(byte),
            _ => {}
        }
    }
    line
}

/// The section that a file starts in.
pub(super) const DEFAULT: &[u8] = b"default";
const QUOTES: &[u8] = b"\"'`";
const MAX_FILES: usize = 100;
const MAX_LINES: usize = 10_000;
const MAX_BYTES: usize = 16 << 20;
