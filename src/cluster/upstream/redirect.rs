//! Keeps a redirect by the apiserver, or by a gateway before it, from leading a client out of the proxy.

use http::header::{CONTENT_LENGTH, CONTENT_TYPE, LOCATION};
use http::request::Parts;
use http::{HeaderValue, Method, Response};

use super::apiserver::Upstream;
use super::call::{Call, Route};
use super::error::Error;
use super::target::Server;
use crate::cluster::body::Body;
use crate::k8s::request::RequestInfo;

/// As in Go.
const MAX_HOPS: usize = 10;
/// How much of a Location a message quotes.
const MAX_SHOWN: usize = 200;

const LEAVES_THE_SERVER: &str = "it leads away from the server; if the cluster is there, make that the \
                                 kubeconfig's server, and if it is a login page, log in again";
const DROPS_THE_WRITE: &str = "a GET would take the place of the write; log in to the gateway again, or \
                               correct the kubeconfig's server";
const CANNOT_BE_REPEATED: &str = "the request cannot be sent there again; correct the kubeconfig's server";

impl Upstream {
    /// Sends a request, and again only if it provably had no effect. A streamed body is sent once.
    pub async fn send(&self, request: &Parts, body: Body, call: Call<'_>) -> Result<Response<Body>, Error> {
        let replayable = body.as_full().cloned();
        let response = self.send_by(self.route(call), request, body).await?;
        if response.headers().contains_key(LOCATION) {
            return Box::pin(self.redirect(request, replayable, call, response)).await;
        }
        Ok(response)
    }

    /// Points the answer's Location at the proxy. A redirect is followed here if the client cannot do so,
    /// because it leaves the server's prefix, or if there is no client, because it answers a lookup.
    async fn redirect(
        &self,
        request: &Parts,
        mut body: Option<bytes::Bytes>,
        call: Call<'_>,
        mut response: Response<Body>,
    ) -> Result<Response<Body>, Error> {
        let server = &self.target.server;
        let is_for_backend = !call.is_lookup && is_for_backend(request);
        let is_read = matches!(request.method, Method::GET | Method::HEAD);
        let mut request = request.clone();
        let mut asked = format!("{}{}", server.prefix, request.uri.path());
        for _ in 0..MAX_HOPS {
            let Some(location) = response.headers().get(LOCATION) else { return Ok(response) };
            let location = String::from_utf8_lossy(location.as_bytes()).into_owned();
            let code = response.status().as_u16();
            let refusal = |advice| Error::Redirected { code, location: without_secrets(&location), advice };
            let target = resolve(server, &asked, &location);
            let inside = target.as_ref().and_then(|target| through_proxy(server, target));
            let inside = inside.and_then(|path| HeaderValue::try_from(path).ok());
            let (is_redirect, drops_body) =
                (matches!(code, 301..=303 | 307 | 308), matches!(code, 301..=303));
            if is_for_backend && (target.is_none() || inside.is_some() || !is_redirect) {
                return Ok(match inside {
                    Some(_) => pointing_at(inside, response),
                    None => response,
                });
            }
            if !is_redirect {
                return Ok(pointing_at(inside, response));
            }
            let target = target.ok_or_else(|| refusal(LEAVES_THE_SERVER))?;
            // Whoever followed it would take a login page's 200 for the write's success.
            if drops_body && !is_read {
                return Err(refusal(DROPS_THE_WRITE));
            }
            if inside.is_some() && !call.is_lookup {
                return Ok(pointing_at(inside, response));
            }
            if drops_body {
                body = Some(Default::default());
                request.headers.remove(CONTENT_LENGTH);
                request.headers.remove(CONTENT_TYPE);
            }
            let (Ok(uri), Some(body)) = (target.parse(), body.clone()) else {
                return Err(refusal(CANNOT_BE_REPEATED));
            };
            request.uri = uri;
            asked = request.uri.path().into();
            let route = Route { prefix: "", ..self.route(call) };
            response = self.send_by(route, &request, Body::Full(body)).await?;
        }
        Err(Error::Unprocessed(format!("it was redirected {MAX_HOPS} times")))
    }
}

/// Whether a pod, a service or a node answers, whose redirects are its own content.
fn is_for_backend(request: &Parts) -> bool {
    let info = RequestInfo::new(&request.method, &request.uri);
    info.resource().is_some_and(|target| target.subresource == "proxy")
}

fn pointing_at(location: Option<HeaderValue>, mut response: Response<Body>) -> Response<Body> {
    match location {
        Some(location) => response.headers_mut().insert(LOCATION, location),
        None => response.headers_mut().remove(LOCATION),
    };
    response
}

/// A Location for a message. Its user and its parameters could hold credentials.
fn without_secrets(location: &str) -> String {
    let place = location.split(['?', '#']).next().unwrap_or("");
    let (scheme, rest) = place.split_at(place.find("//").map_or(0, |at| at + 2));
    let authority = rest.split('/').next().unwrap_or("");
    let rest = &rest[authority.rfind('@').map_or(0, |at| at + 1)..];
    scheme.chars().chain(rest.chars()).take_while(|letter| *letter != ';').take(MAX_SHOWN).collect()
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
        // Two slashes would start a host. Some clients read a backslash as one, and skip a tab.
        [b'/', b'/' | b'\\' | b'\t', ..] => Some(format!("/.{rest}")),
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
            ("/k8s/c1/\\other.test", Some("/k8s/c1/\\other.test"), Some("/./\\other.test")),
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
