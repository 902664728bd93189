//! What a request asks for, worked out as the apiserver works it out.

use std::fmt;
use std::ops::Range;

use http::{Method, Uri};
use percent_encoding::percent_decode_str;

use super::query;

/// The Kubernetes verb, as in RBAC and the audit log.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Verb {
    Get,
    List,
    Watch,
    Create,
    Update,
    Patch,
    Delete,
    DeleteCollection,
    /// Any other method, and any but GET and HEAD on a non-resource URL.
    Other,
}

impl Verb {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Get => "get",
            Self::List => "list",
            Self::Watch => "watch",
            Self::Create => "create",
            Self::Update => "update",
            Self::Patch => "patch",
            Self::Delete => "delete",
            Self::DeleteCollection => "deletecollection",
            Self::Other => "other",
        }
    }

    pub fn is_write(self) -> bool {
        !matches!(self, Self::Get | Self::List | Self::Watch | Self::Other)
    }
}

/// The parts of a resource URL, decoded. A part that the URL lacks is empty.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Resource<'a> {
    pub group: &'a str,
    pub version: &'a str,
    /// Empty for a Namespace itself, which is cluster-scoped.
    pub namespace: &'a str,
    pub resource: &'a str,
    pub name: &'a str,
    pub subresource: &'a str,
}

impl Resource<'_> {
    pub fn is(&self, group: &str, resource: &str) -> bool {
        self.group == group && self.resource == resource
    }
}

/// Prints as kubectl would name it: `deployments.apps/web`, or `pods` for a collection.
impl fmt::Display for Resource<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.resource)?;
        [('.', self.group), ('/', self.name)]
            .into_iter()
            .filter(|(_, part)| !part.is_empty())
            .try_for_each(|(separator, part)| write!(f, "{separator}{part}"))
    }
}

/// The ways in which a request removes objects.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Removal {
    Object,
    Collection,
    Eviction,
}

/// A classified request. The decoded path is only ever read; the raw one is what goes upstream.
#[derive(Clone, Debug)]
pub struct RequestInfo {
    pub verb: Verb,
    /// Whether the answer may stay open for as long as the caller likes.
    pub long_running: bool,
    path: String,
    /// Where each field of [`Resource`] lies in `path`.
    parts: Option<[Range<usize>; 6]>,
}

impl RequestInfo {
    pub fn new(method: &Method, uri: &Uri) -> Self {
        let path = percent_decode_str(uri.path()).decode_utf8_lossy().into_owned();
        let flag = |key| query::first(uri.query().unwrap_or(""), key).is_some_and(|v| query::is_true(&v));
        let split = query::has_valid_escapes(uri.path()).then(|| split(&path)).flatten();
        let Some((resource, legacy_watch)) = split else {
            let verb = if matches!(*method, Method::GET | Method::HEAD) { Verb::Get } else { Verb::Other };
            return Self { verb, long_running: false, path, parts: None };
        };
        let verb = match (method, resource.name.is_empty()) {
            (&Method::GET, _) if legacy_watch => Verb::Watch,
            _ if legacy_watch => Verb::Other,
            (&Method::GET | &Method::HEAD, true) if flag("watch") => Verb::Watch,
            (&Method::GET | &Method::HEAD, true) => Verb::List,
            (&Method::GET | &Method::HEAD, false) => Verb::Get,
            (&Method::POST, _) => Verb::Create,
            (&Method::PUT, _) => Verb::Update,
            (&Method::PATCH, _) => Verb::Patch,
            (&Method::DELETE, true) => Verb::DeleteCollection,
            (&Method::DELETE, false) => Verb::Delete,
            _ => Verb::Other,
        };
        let long_running = verb == Verb::Watch
            || resource.subresource == "log" && flag("follow")
            || matches!(resource.subresource, "exec" | "attach" | "portforward" | "proxy");
        let Resource { group, version, namespace, resource, name, subresource } = resource;
        let parts = [group, version, namespace, resource, name, subresource].map(|part| match part {
            "" => 0..0,
            _ => {
                let start = part.as_ptr().addr() - path.as_ptr().addr();
                start..start + part.len()
            }
        });
        Self { verb, long_running, path, parts: Some(parts) }
    }

    /// The decoded path.
    pub fn path(&self) -> &str {
        &self.path
    }

    /// `None` for a non-resource URL, discovery included.
    pub fn resource(&self) -> Option<Resource<'_>> {
        let [group, version, namespace, resource, name, subresource] =
            self.parts.clone()?.map(|range| &self.path[range]);
        Some(Resource { group, version, namespace, resource, name, subresource })
    }

    /// How this request removes objects, if it does. A DELETE of a subresource removes none.
    pub fn removal(&self) -> Option<Removal> {
        let target = self.resource()?;
        match (self.verb, target.subresource) {
            (Verb::Delete, "") => Some(Removal::Object),
            (Verb::DeleteCollection, "") => Some(Removal::Collection),
            (Verb::Create, "eviction") if target.is("", "pods") => Some(Removal::Eviction),
            _ => None,
        }
    }
}

/// Splits a decoded path, and says whether it is in the old `/watch/` form.
fn split(path: &str) -> Option<(Resource<'_>, bool)> {
    // The apiserver's router ignores slashes at the end, so `configmaps/` is the collection.
    let mut segments = path.strip_prefix('/')?.trim_end_matches('/').split('/');
    // `//` and dot segments reach no handler. Cleaning them up would turn a 404 into a delete.
    let mut routable = true;
    let mut next =
        || segments.next().inspect(|segment| routable &= !matches!(*segment, "" | "." | "..")).unwrap_or("");
    let group = match next() {
        "api" => "",
        "apis" => next(),
        _ => return None,
    };
    let version = next();
    let mut resource = next();
    let legacy_watch = resource == "watch";
    if legacy_watch {
        resource = next();
    }
    let (mut namespace, mut name, mut subresource) = ("", next(), next());
    if resource == "namespaces" && !matches!(subresource, "" | "status" | "finalize") {
        (namespace, resource, name, subresource) = (name, subresource, next(), next());
    }
    (routable && !resource.is_empty())
        .then_some((Resource { group, version, namespace, resource, name, subresource }, legacy_watch))
}

#[cfg(test)]
pub mod tests {
    use super::*;

    /// Classifies a request line such as `GET /api`.
    pub fn info(line: &str) -> RequestInfo {
        let (method, uri) = line.split_once(' ').unwrap();
        RequestInfo::new(&method.parse().unwrap(), &uri.parse().unwrap())
    }

    #[test]
    fn resource_urls_split_as_on_the_apiserver() {
        for (line, expected) in [
            ("GET /api/v1/pods", "list |v1||pods||"),
            ("GET /api/v1/pods?watch", "watch |v1||pods||"),
            ("GET /api/v1/pods?watch=False&watch=1", "list |v1||pods||"),
            ("GET /api/v1/watch/namespaces/n/pods/p", "watch |v1|n|pods|p|"),
            ("GET /api/v1/namespaces/n/pods/p?watch=1", "get |v1|n|pods|p|"),
            ("PATCH /apis/apps/v1/namespaces/n/deployments/d/scale", "patch apps|v1|n|deployments|d|scale"),
            ("DELETE /api/v1/namespaces/n", "delete |v1||namespaces|n|"),
            ("PUT /api/v1/namespaces/n/finalize", "update |v1||namespaces|n|finalize"),
            ("DELETE /api/v1/namespaces/n/pods%2Fp", "delete |v1|n|pods|p|"),
            ("DELETE /api/v1/namespaces/n/configmaps/", "deletecollection |v1|n|configmaps||"),
            ("GET /api/v1/nodes/a/proxy//x/../y", "get |v1||nodes|a|proxy"),
        ] {
            let info = info(line);
            let r = info.resource().expect(line);
            let parts = [r.group, r.version, r.namespace, r.resource, r.name, r.subresource].join("|");
            assert_eq!(format!("{} {parts}", info.verb.as_str()), expected);
        }
    }

    #[test]
    fn only_requests_that_remove_objects_are_removals() {
        for (line, expected) in [
            ("DELETE /api/v1/namespaces/n/pods/p/", Some(Removal::Object)),
            ("DELETE /api/v1/namespaces/n/pods", Some(Removal::Collection)),
            ("POST /api/v1/namespaces/n/pods/p/eviction", Some(Removal::Eviction)),
            ("DELETE /api/v1/namespaces/n/pods/p/proxy/x", None),
            ("DELETE /api/v1/namespaces/n/status", None),
            ("DELETE /api/v1/namespaces/n//pods/p", None),
            ("DELETE /api/v1/namespaces/n/pods/../pods/p", None),
            ("DELETE /api/v1/namespaces/n/pods/%zz", None),
            ("DELETE /api/v1/watch/namespaces/n/pods/p", None),
            ("DELETE /apis/apps/v1", None),
            ("DELETE /healthz/a/b/c", None),
            ("delete /api/v1/namespaces/n/pods/p", None),
        ] {
            assert_eq!(info(line).removal(), expected, "{line}");
        }
    }
}
