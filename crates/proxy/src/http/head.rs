//! What the head of a request or a response may hold, and what changes in it on the way.

use hyper::header::{
    CONNECTION, COOKIE, EXPECT, Entry, HOST, HeaderName, HeaderValue, TE, TRANSFER_ENCODING,
    UPGRADE,
};
use hyper::http::uri::{Authority, PathAndQuery, Scheme};
use hyper::http::{request, response};
use hyper::{HeaderMap, Method, Request, StatusCode, Uri, Version};

use super::identity;

/// A request's head, with nothing left in it that was meant for the caller's connection alone.
pub(super) struct Head {
    method: Method,
    authority: Authority,
    path: PathAndQuery,
    headers: HeaderMap,
    pub(super) is_http2: bool,
    pub(super) is_websocket: bool,
    /// Whether the caller waits for `100 Continue`, which hyper can send only in HTTP/1.1.
    pub(super) expects_continue: bool,
    takes_trailers: bool,
}

impl Head {
    /// The error says why the request is a bad one.
    pub(super) fn new(parts: request::Parts, has_body: bool) -> Result<Self, &'static str> {
        let request::Parts {
            method,
            uri,
            version,
            mut headers,
            ..
        } = parts;
        if method == Method::CONNECT {
            return Err("CONNECT is not supported");
        }
        if has_other_coding(&headers) {
            return Err("the only transfer coding that is supported is a single `chunked`");
        }
        let authority = authority(&uri, &mut headers, version)?;
        let is_http2 = version == Version::HTTP_2;
        // After any other upgrade, such as to h2c, a caller could send requests that we never see.
        let is_websocket = version == Version::HTTP_11
            && method == Method::GET
            && !has_body
            && lists(&headers, CONNECTION, "upgrade")
            && upgrades_to_websocket(&headers);
        let expects_continue = lists(&headers, EXPECT, "100-continue")
            && headers.remove(EXPECT).is_some()
            && version == Version::HTTP_11
            && has_body;
        let takes_trailers = is_http2 || lists(&headers, TE, "trailers");
        remove_hop_by_hop(&mut headers);
        let path = uri.into_parts().path_and_query;
        Ok(Self {
            method,
            authority,
            path: path.unwrap_or(PathAndQuery::from_static("/")),
            headers,
            is_http2,
            is_websocket,
            expects_continue,
            takes_trailers,
        })
    }

    /// Puts our word on who called, if anyone is known to have, in place of the caller's own.
    pub(super) fn vouch(&mut self, caller: Option<&HeaderValue>) {
        identity::remove_claims(&mut self.headers);
        if let Some(caller) = caller {
            self.headers.insert(identity::HEADER, caller.clone());
        }
    }

    pub(super) fn is_grpc(&self) -> bool {
        let kind = self.headers.get(hyper::header::CONTENT_TYPE);
        let rest = kind.and_then(|kind| kind.as_bytes().strip_prefix(b"application/grpc"));
        // gRPC-Web is made for HTTP/1.1.
        self.is_http2 && rest.is_some_and(|rest| !rest.starts_with(b"-"))
    }

    /// `length` is the body's, if it is known. With `is_last`, the connection closes afterwards.
    pub(super) fn as_http1(&self, length: Option<u64>, is_last: bool) -> Request<()> {
        let mut request = self.request(self.path.clone().into(), Version::HTTP_11);
        let headers = request.headers_mut();
        let host = HeaderValue::from_str(self.authority.as_str());
        headers.insert(HOST, host.expect("an authority is printable"));
        if self.is_http2 {
            join_cookies(headers);
        }
        let mut add = |is_wanted: bool, name: HeaderName, value: &'static str| {
            is_wanted.then(|| headers.append(name, HeaderValue::from_static(value)))
        };
        add(length.is_none(), TRANSFER_ENCODING, "chunked");
        add(self.expects_continue, EXPECT, "100-continue");
        // First, since some servers look only at the first value.
        add(is_last, CONNECTION, "close");
        add(self.is_websocket, CONNECTION, "upgrade");
        add(self.is_websocket, UPGRADE, "websocket");
        if !is_last && !self.is_websocket {
            add(self.takes_trailers, CONNECTION, "te");
        }
        add(self.takes_trailers, TE, "trailers");
        request
    }

    pub(super) fn as_http2(&self, scheme: Scheme) -> Request<()> {
        let uri = Uri::builder()
            .scheme(scheme)
            .authority(self.authority.clone())
            .path_and_query(self.path.clone());
        let mut request = self.request(uri.build().expect("it has every part"), Version::HTTP_2);
        (request.headers_mut()).insert(TE, HeaderValue::from_static("trailers"));
        request
    }

    fn request(&self, uri: Uri, version: Version) -> Request<()> {
        let mut request = Request::new(());
        *request.method_mut() = self.method.clone();
        *request.uri_mut() = uri;
        *request.version_mut() = version;
        *request.headers_mut() = self.headers.clone();
        request
    }
}

pub(super) fn asks_to_close(request: &request::Parts) -> bool {
    lists(&request.headers, CONNECTION, "close")
}

/// hyper's own bound on a caller's head is that of its buffer, which has to suit large bodies.
pub(super) fn size(request: &request::Parts) -> usize {
    let fields = (request.headers.iter()).map(|(name, value)| name.as_str().len() + value.len());
    let path = request.uri.path_and_query();
    fields.sum::<usize>() + path.map_or(0, |path| path.as_str().len())
}

/// Readies a target's response for the caller. The error says why it cannot be passed on.
pub(super) fn pass_on(response: &mut response::Parts, request: &Head) -> Result<(), &'static str> {
    let headers = &mut response.headers;
    if has_other_coding(headers) {
        return Err("the target used a transfer coding other than `chunked`");
    }
    let is_upgrade = response.status == StatusCode::SWITCHING_PROTOCOLS;
    if is_upgrade && !(request.is_websocket && upgrades_to_websocket(headers)) {
        return Err("the target switched to a protocol that was not asked for");
    }
    remove_hop_by_hop(headers);
    if is_upgrade {
        headers.insert(CONNECTION, HeaderValue::from_static("upgrade"));
        headers.insert(UPGRADE, HeaderValue::from_static("websocket"));
    }
    response.version = Version::HTTP_11;
    Ok(())
}

/// Says in a server route's own response that no backend has seen the request (RFC 9209).
pub(super) fn mark_unprocessed(headers: &mut HeaderMap) {
    headers.insert(PROXY_STATUS, UNPROCESSED);
}

/// Removes that mark, and says whether it was there. It holds for one hop only: whoever relays such
/// a response may well have acted on the request.
pub(super) fn take_unprocessed(headers: &mut HeaderMap) -> bool {
    headers.get(PROXY_STATUS) == Some(&UNPROCESSED) && headers.remove(PROXY_STATUS).is_some()
}

/// Takes out `Host`. An absolute target overrides it in HTTP/1.1, and has to agree in HTTP/2.
fn authority(
    uri: &Uri,
    headers: &mut HeaderMap,
    version: Version,
) -> Result<Authority, &'static str> {
    if headers.get_all(HOST).iter().nth(1).is_some() {
        return Err("the request has more than one Host");
    }
    let host = headers.remove(HOST).filter(|host| !host.is_empty());
    let host = host.map(|host| Authority::try_from(host.as_bytes()));
    let host = host.transpose().map_err(|_| "the Host is malformed")?;
    let authority = match (uri.authority(), host) {
        (Some(target), Some(host)) if version == Version::HTTP_2 && *target != host => {
            return Err("the Host differs from the :authority");
        }
        (Some(target), _) => target.clone(),
        (None, Some(host)) => host,
        (None, None) if version == Version::HTTP_10 => Authority::from_static("localhost"),
        (None, None) => return Err("the request has no Host"),
    };
    match authority.as_str().contains('@') {
        true => Err("the Host is malformed"),
        false => Ok(authority),
    }
}

fn has_other_coding(headers: &HeaderMap) -> bool {
    let mut codings = headers.get_all(TRANSFER_ENCODING).iter();
    let is_other = |coding: &HeaderValue| !coding.as_bytes().eq_ignore_ascii_case(b"chunked");
    codings.next().is_some_and(is_other) || codings.next().is_some()
}

fn upgrades_to_websocket(headers: &HeaderMap) -> bool {
    lists(headers, UPGRADE, "websocket")
}

fn lists(headers: &HeaderMap, name: HeaderName, wanted: &str) -> bool {
    let mut all = headers.get_all(name).into_iter().flat_map(items);
    all.any(|item| item.eq_ignore_ascii_case(wanted.as_bytes()))
}

fn items(list: &HeaderValue) -> impl Iterator<Item = &[u8]> {
    (list.as_bytes().split(|byte| *byte == b',')).map(<[u8]>::trim_ascii)
}

/// RFC 9110, section 7.6.1.
fn remove_hop_by_hop(headers: &mut HeaderMap) {
    if let Entry::Occupied(connection) = headers.entry(CONNECTION) {
        let lists: Vec<_> = connection.remove_entry_mult().1.collect();
        for name in lists.iter().flat_map(items).flat_map(str::from_utf8) {
            headers.remove(name);
        }
    }
    for name in &HOP_BY_HOP {
        headers.remove(name);
    }
}

/// HTTP/2 may split the one `Cookie` that HTTP/1.1 allows (RFC 9113, section 8.2.3).
fn join_cookies(headers: &mut HeaderMap) {
    let cookies = headers.get_all(COOKIE).iter().map(HeaderValue::as_bytes);
    if let cookies @ [_, _, ..] = &cookies.collect::<Vec<_>>()[..] {
        let joined = HeaderValue::from_bytes(&cookies.join(&b"; "[..]));
        headers.insert(COOKIE, joined.expect("each part was a valid value"));
    }
}

static HOP_BY_HOP: [HeaderName; 5] = [
    HeaderName::from_static("keep-alive"),
    HeaderName::from_static("proxy-connection"),
    TE,
    TRANSFER_ENCODING,
    UPGRADE,
];
const PROXY_STATUS: HeaderName = HeaderName::from_static("proxy-status");
const UNPROCESSED: HeaderValue = HeaderValue::from_static("weftls; error=destination_unavailable");
