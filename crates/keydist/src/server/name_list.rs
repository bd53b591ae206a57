//! Reads a subscription's body: one name to a line, for as long as the subscriber keeps writing.

use bytes::{Bytes, BytesMut};
use http_body_util::BodyExt;
use hyper::StatusCode;
use hyper::body::Body;

use super::refusal::Refusal;
use crate::names::{self, MAX_NAME_BYTES, Topic};

pub(super) struct NameList<B> {
    /// None once it has ended.
    body: Option<B>,
    buffer: BytesMut,
    lines: u64,
}

#[derive(Debug, PartialEq)]
pub(super) enum Line {
    Name(Topic),
    Blank,
    End,
}

impl<B: Body<Data = Bytes, Error: std::fmt::Display> + Unpin> NameList<B> {
    pub(super) fn new(body: B) -> Self {
        Self {
            body: Some(body),
            buffer: BytesMut::new(),
            lines: 0,
        }
    }

    pub(super) async fn next(&mut self) -> Result<Line, Refusal> {
        let mut searched = 0;
        let length = loop {
            if let Some(end) = self.buffer[searched..]
                .iter()
                .position(|byte| *byte == b'\n')
            {
                break searched + end + 1;
            }
            searched = self.buffer.len();
            match &mut self.body {
                None if searched == 0 => return Ok(Line::End),
                Some(body) if searched <= MAX_LINE_BYTES => match body.frame().await {
                    Some(frame) => {
                        let chunk = frame.map_err(Refusal::broken_body)?.into_data();
                        self.buffer.extend_from_slice(&chunk.unwrap_or_default());
                    }
                    None => self.body = None,
                },
                _ => break searched,
            }
        };
        self.lines += 1;
        let line = self.buffer.split_to(length);
        parse(&line)
            .map_err(|(status, fault)| Refusal::new(status, format!("line {} {fault}", self.lines)))
    }
}

fn parse(line: &[u8]) -> Result<Line, (StatusCode, String)> {
    let too_long = || {
        (
            StatusCode::PAYLOAD_TOO_LARGE,
            format!("is over {MAX_NAME_BYTES} bytes"),
        )
    };
    if line.len() > MAX_LINE_BYTES {
        return Err(too_long());
    }
    let text =
        str::from_utf8(line).map_err(|_| (StatusCode::BAD_REQUEST, "is not UTF-8".into()))?;
    match text.trim_start_matches('\u{feff}').trim() {
        "" => Ok(Line::Blank),
        name if names::is_valid(name) => Ok(Line::Name(Topic::of(name))),
        name if name.len() > MAX_NAME_BYTES => Err(too_long()),
        _ => Err((StatusCode::BAD_REQUEST, "has a control character".into())),
    }
}

/// With room for a byte order mark and a line ending.
const MAX_LINE_BYTES: usize = MAX_NAME_BYTES + 5;

#[cfg(test)]
mod tests {
    use super::*;
    use crate::wire::OpenBody;

    async fn read(input: &[u8], chunk: usize) -> Result<Vec<Line>, Refusal> {
        let (sender, body) = OpenBody::new();
        let chunks = Vec::from_iter(input.chunks(chunk).map(Bytes::copy_from_slice));
        tokio::spawn(async move {
            for chunk in chunks {
                let _ = sender.send(chunk).await;
            }
        });
        let (mut list, mut lines) = (NameList::new(body), Vec::new());
        loop {
            match list.next().await? {
                Line::End => return Ok(lines),
                line => lines.push(line),
            }
        }
    }

    #[tokio::test]
    async fn a_list_saved_on_windows_reads_like_any_other() {
        let name = |name| Line::Name(Topic::of(name));
        let lines = read("\u{feff}Orders \r\n\r\nbilling.".as_bytes(), 4)
            .await
            .unwrap();
        assert_eq!(lines, [name("orders"), Line::Blank, name("billing")]);
    }

    #[tokio::test]
    async fn chunking_never_changes_the_outcome() {
        let mut random = fastrand::Rng::with_seed(1);
        let long = [b'x'; MAX_NAME_BYTES - 1];
        let pieces: [&[u8]; 9] = [
            b"a",
            b"b.",
            b"\n",
            b"\n",
            b"\r\n",
            b" ",
            b"\0",
            "é".as_bytes(),
            &long,
        ];
        for _ in 0..300 {
            let input =
                Vec::from_iter((0..random.usize(..8)).map(|_| pieces[random.usize(..9)])).concat();
            let (whole, split) = (
                read(&input, 1 << 20).await,
                read(&input, random.usize(1..99)).await,
            );
            assert_eq!(whole, split);
        }
    }
}
