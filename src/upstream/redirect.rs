//! Keeps a redirect by the apiserver, or by a gateway before it, from leading a client out of the proxy.

use http::header::{CONTENT_LENGTH, CONTENT_TYPE, LOCATION};
use http::request::Parts;
use http::{Method, Response, StatusCode};

use super::target::Server;
use super::{Call, Error, Route, Upstream};
use crate::body::Body;

/// As in Go.
const MAX_HOPS: usize = 10;

impl Upstream {
    /// Points the answer's Location at the proxy. A redirect is followed here if the client cannot do so,
    /// because it leaves the server's prefix, or if there is no client, because it answers a lookup.
    pub(super) async fn redirect(
        &self,
        request: &Parts,
        mut body: Option<bytes::Bytes>,
        call: Call<'_>,
        mut response: Response<Body>,
    ) -> Result<Response<Body>, Error> {
        let server = &self.target.server;
        let mut request = request.clone();
        let mut asked = format!("{}{}", server.prefix, request.uri.path());
        for _ in 0..MAX_HOPS {
            let location = response.headers().get(LOCATION).and_then(|value| value.to_str().ok());
            let Some(target) = location.and_then(|location| resolve(server, &asked, location)) else {
                return Ok(response);
            };
            let inside = through_proxy(server, &target);
            let keeps_body = matches!(response.status().as_u16(), 307 | 308);
            let can_follow = if keeps_body { body.is_some() } else { becomes_a_read(response.status()) };
            if !can_follow || inside.is_some() && !call.is_lookup {
                if let Some(location) = inside.and_then(|path| path.try_into().ok()) {
                    response.headers_mut().insert(LOCATION, location);
                }
                return Ok(response);
            }
            let Ok(uri) = target.parse() else { return Ok(response) };
            request.uri = uri;
            asked = request.uri.path().into();
            if !keeps_body && request.method != Method::HEAD {
                (request.method, body) = (Method::GET, Some(Default::default()));
                request.headers.remove(CONTENT_LENGTH);
                request.headers.remove(CONTENT_TYPE);
            }
            let route = Route { prefix: "", ..self.route(call) };
            response = self.send_by(route, &request, Body::Full(body.clone().unwrap_or_default())).await?;
        }
        Err(Error::Unprocessed(format!("it was redirected {MAX_HOPS} times")))
    }
}

fn becomes_a_read(status: StatusCode) -> bool {
    matches!(status.as_u16(), 301..=303)
}

/// The path and query that a Location names on the server. `None` if it names another host.
fn resolve(server: &Server, asked: &str, location: &str) -> Option<String> {
    let (path, suffix) = location.split_at(location.find(['?', '#']).unwrap_or(location.len()));
    let path = match path.split_once("//").filter(|(scheme, _)| scheme.is_empty() || is_scheme(scheme)) {
        Some((scheme, rest)) => {
            let (authority, path) = rest.split_at(rest.find('/').unwrap_or(rest.len()));
            let scheme = if scheme.is_empty() { format!("{}:", server.scheme) } else { scheme.into() };
            let named = Server::parse(&format!("{scheme}//{authority}")).ok()?;
            // A gateway behind a balancer that ends TLS says `http://` for itself.
            let is_same = named.authority == server.authority
                || named.host().eq_ignore_ascii_case(server.host()) && named.port() == server.port();
            is_same.then(|| if path.is_empty() { "/" } else { path }.to_owned())?
        }
        None => relative_to(asked, path)?,
    };
    Some(format!("{}{suffix}", without_dots(&path)))
}

fn is_scheme(text: &str) -> bool {
    text.ends_with(':') && !text.contains('/')
}

fn relative_to(asked: &str, path: &str) -> Option<String> {
    let first_segment = path.split('/').next()?;
    if first_segment.contains(':') {
        return None;
    }
    if path.is_empty() {
        return Some(asked.into());
    }
    let directory = if first_segment.is_empty() { "" } else { &asked[..=asked.rfind('/')?] };
    Some(format!("{directory}{path}"))
}

/// Applies `.` and `..`, as a client would before it sends the path.
fn without_dots(path: &str) -> String {
    let mut kept = Vec::new();
    for segment in path.split('/').skip(1) {
        match segment {
            "." => {}
            ".." => _ = kept.pop(),
            _ => kept.push(segment),
        }
    }
    if path.ends_with("/.") || path.ends_with("/..") {
        kept.push("");
    }
    format!("/{}", kept.join("/"))
}

/// What a client must ask the proxy for to reach this place. `None` outside the server's prefix.
fn through_proxy(server: &Server, target: &str) -> Option<String> {
    let rest = target.strip_prefix(&server.prefix)?;
    match rest.as_bytes() {
        // Two slashes would start a host.
        [b'/', b'/', ..] => Some(format!("/.{rest}")),
        [b'/', ..] => Some(rest.into()),
        [] | [b'?' | b'#', ..] => Some(format!("/{rest}")),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_location_is_read_as_a_client_of_the_server_would_read_it() {
        let server = Server::parse("https://gateway.test/k8s/c1").unwrap();
        for (location, target, inside) in [
            ("/k8s/c1/apis?a=b#c", Some("/k8s/c1/apis?a=b#c"), Some("/apis?a=b#c")),
            ("https://GATEWAY.test:443/k8s/c1/apis/", Some("/k8s/c1/apis/"), Some("/apis/")),
            ("http://gateway.test/k8s/c1", Some("/k8s/c1"), Some("/")),
            ("//gateway.test/k8s/c1?a=//b", Some("/k8s/c1?a=//b"), Some("/?a=//b")),
            ("/k8s/c1//other.test", Some("/k8s/c1//other.test"), Some("/.//other.test")),
            ("pods/", Some("/k8s/c1/api/v1/pods/"), Some("/api/v1/pods/")),
            ("?watch=1", Some("/k8s/c1/api/v1/pods?watch=1"), Some("/api/v1/pods?watch=1")),
            ("../../../c2/api", Some("/k8s/c2/api"), None),
            ("/k8s/c10/api", Some("/k8s/c10/api"), None),
            ("https://gateway.test", Some("/"), None),
            ("https://gateway.test:8443/k8s/c1/api", None, None),
            ("https://other.test/k8s/c1/api", None, None),
            ("mailto:me", None, None),
        ] {
            let resolved = resolve(&server, "/k8s/c1/api/v1/pods", location);
            assert_eq!(resolved.as_deref(), target, "{location}");
            assert_eq!(resolved.and_then(|it| through_proxy(&server, &it)).as_deref(), inside, "{location}");
        }
    }
}
