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

/// What a request does, which its verb does not always tell.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action {
    Read,
    /// A question that is asked with a POST, and stores nothing.
    Review,
    Write,
    /// An eviction, or any DELETE that is for the apiserver itself.
    Delete,
    /// Reaches into a container or a node, whatever its method.
    Exec,
}

impl Action {
    fn of(method: &Method, target: Option<Resource<'_>>) -> Self {
        let Resource { group, resource, subresource, .. } = target.unwrap_or_default();
        let is_review =
            matches!(group, "authentication.k8s.io" | "authorization.k8s.io" | "authorization.openshift.io")
                && resource.ends_with("reviews");
        match (method, subresource) {
            (_, "exec" | "attach" | "portforward" | "proxy") => Self::Exec,
            (&Method::GET | &Method::HEAD | &Method::OPTIONS, _) => Self::Read,
            (&Method::DELETE, _) => Self::Delete,
            (&Method::POST, "eviction") if (group, resource) == ("", "pods") => Self::Delete,
            (&Method::POST, "") if is_review => Self::Review,
            _ => Self::Write,
        }
    }

    pub fn changes_objects(self) -> bool {
        matches!(self, Self::Write | Self::Delete)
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

impl<'a> Resource<'a> {
    /// Of a type that has a version `v1`, by a name such as `jobs.batch`.
    pub fn of(type_name: &'a str, namespace: &'a str, name: &'a str) -> Self {
        let (resource, group) = type_name.split_once('.').unwrap_or((type_name, ""));
        Self { group, version: "v1", namespace, resource, name, subresource: "" }
    }

    /// With no name it is the collection's, with no namespace that of all, and with no type the version's.
    pub fn url(&self) -> String {
        let Self { group, version, namespace, resource, name, subresource } = *self;
        let (root, scope) = (
            if group.is_empty() { "api" } else { "apis" },
            if namespace.is_empty() { "" } else { "namespaces" },
        );
        let parts = [root, group, version, scope, namespace, resource, name, subresource];
        parts
            .iter()
            .filter(|part| !part.is_empty())
            .flat_map(|part| ["/".into(), query::escape(part)])
            .collect()
    }

    pub fn is(&self, group: &str, resource: &str) -> bool {
        self.group == group && self.resource == resource
    }

    /// The name of its type, as in `deployments.apps`.
    pub fn type_name(&self) -> String {
        Resource { name: "", ..*self }.to_string()
    }

    /// OpenShift shows each namespace as a project too, and deletes the one with the other.
    pub fn is_namespace(&self) -> bool {
        self.is("", "namespaces") || self.is("project.openshift.io", "projects")
    }

    pub fn is_lease(&self) -> bool {
        self.is("coordination.k8s.io", "leases")
    }

    /// Whether it is of Kubernetes' own events. A CRD may have the same plural.
    pub fn is_event(&self) -> bool {
        self.is("", "events") || self.is("events.k8s.io", "events")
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
    pub action: Action,
    /// Whether the answer may stay open for as long as the caller likes.
    pub long_running: bool,
    path: String,
    /// Where each field of [`Resource`] lies in `path`.
    parts: Option<[Range<usize>; 6]>,
}

impl RequestInfo {
    /// Reads the path as the apiserver does. But if a gateway that resolved `//`, `.` and `..` would turn the request
    /// into a delete, it counts as that delete.
    pub fn new(method: &Method, uri: &Uri) -> Self {
        let path = percent_decode_str(uri.path()).decode_utf8_lossy().into_owned();
        let query = uri.query().unwrap_or("");
        let literal = Self::read(method, path, query);
        if !matches!(*method, Method::DELETE | Method::POST) {
            return literal;
        }
        // Only custom resources, whose groups have a dot, are served under a path with empty segments.
        let is_custom = literal.resource().is_some_and(|target| target.group.contains('.'));
        if literal.removal().is_some() && (is_custom || literal.is_ambiguous()) {
            return literal;
        }
        let cleaned = clean_path(&literal.path).map(|path| Self::read(method, path, query));
        cleaned.filter(|cleaned| cleaned.removal().is_some()).unwrap_or(literal)
    }

    fn read(method: &Method, path: String, query: &str) -> Self {
        let flag = |key| query::first(query, key).is_some_and(|value| query::is_true(&value));
        let Some((resource, verb_in_path)) = split(&path) else {
            let verb = if matches!(*method, Method::GET | Method::HEAD) { Verb::Get } else { Verb::Other };
            return Self { verb, action: Action::of(method, None), long_running: false, path, parts: None };
        };
        let verb = verb_in_path.unwrap_or_else(|| match (method, resource.name.is_empty()) {
            (&Method::GET | &Method::HEAD, true) if flag("watch") => Verb::Watch,
            (&Method::GET | &Method::HEAD, true) => Verb::List,
            (&Method::GET | &Method::HEAD, false) => Verb::Get,
            (&Method::POST, _) => Verb::Create,
            (&Method::PUT, _) => Verb::Update,
            (&Method::PATCH, _) => Verb::Patch,
            (&Method::DELETE, true) => Verb::DeleteCollection,
            (&Method::DELETE, false) => Verb::Delete,
            _ => Verb::Other,
        });
        let action = Action::of(method, Some(resource));
        let long_running =
            verb == Verb::Watch || resource.subresource == "log" && flag("follow") || action == Action::Exec;
        let Resource { group, version, namespace, resource, name, subresource } = resource;
        let parts = [group, version, namespace, resource, name, subresource].map(|part| match part {
            "" => 0..0,
            _ => {
                let start = part.as_ptr().addr() - path.as_ptr().addr();
                start..start + part.len()
            }
        });
        Self { verb, action, long_running, path, parts: Some(parts) }
    }

    /// Whether it removes one thing as it stands, and perhaps another once its `.` and `..` are resolved.
    pub fn is_ambiguous(&self) -> bool {
        self.removal().is_some() && self.path.split('/').any(|segment| matches!(segment, "." | ".."))
    }

    /// No `.`, `..` or `//`. A gateway that resolved those could turn it into another request.
    pub fn has_clean_path(&self) -> bool {
        !self.path.split('/').any(|part| matches!(part, "." | "..")) && !self.path.contains("//")
    }

    /// Whether it deletes a collection where its URL has a place for a name, as in `configmaps/`.
    pub fn has_empty_name(&self) -> bool {
        let after_resource =
            self.parts.as_ref().map_or("", |[_, _, _, resource, ..]| &self.path[resource.end..]);
        self.removal() == Some(Removal::Collection) && !after_resource.is_empty()
    }

    /// Whether it is a PUT or a PATCH of one object, or of a subresource.
    pub fn is_update(&self) -> bool {
        self.action == Action::Write
            && matches!(self.verb, Verb::Update | Verb::Patch)
            && self.resource().is_some_and(|target| !target.name.is_empty())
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

/// Splits a decoded path as the apiserver's RequestInfo does. The old `/watch/` and `/proxy/` forms name a verb.
fn split(path: &str) -> Option<(Resource<'_>, Option<Verb>)> {
    // Slashes at either end are ignored, so `configmaps/` is the collection. Empty segments elsewhere count.
    let mut segments = path.trim_matches('/').split('/');
    let group = match segments.next()? {
        "api" => "",
        "apis" => segments.next()?,
        _ => return None,
    };
    let version = segments.next()?;
    let mut resource = segments.next()?;
    let verb = match resource {
        "watch" => Some(Verb::Watch),
        "proxy" => Some(Verb::Other),
        _ => None,
    };
    if verb.is_some() {
        resource = segments.next()?;
    }
    let (mut namespace, mut name, mut subresource) = (None, segments.next(), segments.next());
    // `namespaces/x/pods` is the pods in `x`, but `status` and `finalize` are subresources of the Namespace.
    if resource == "namespaces"
        && let Some(inner) = subresource.filter(|inner| !matches!(*inner, "status" | "finalize"))
    {
        (namespace, resource, name, subresource) = (name, inner, segments.next(), segments.next());
    }
    let [namespace, name, subresource] = [namespace, name, subresource].map(Option::unwrap_or_default);
    (!resource.is_empty())
        .then_some((Resource { group, version, namespace, resource, name, subresource }, verb))
}

/// The path with `//`, `.` and `..` resolved, as many gateways do, if that changes it.
fn clean_path(path: &str) -> Option<String> {
    let mut kept = Vec::new();
    for segment in path.split('/') {
        match segment {
            "" | "." => {}
            ".." => _ = kept.pop(),
            _ => kept.push(segment),
        }
    }
    let end = if path.ends_with('/') { "/" } else { "" };
    Some(format!("/{}{end}", kept.join("/"))).filter(|cleaned| cleaned != path)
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
            ("DELETE /apis/a.io/v1/namespaces//things/a", "delete a.io|v1||things|a|"),
            ("DELETE /apis/a.io/v1/things/a//x", "delete a.io|v1||things|a|"),
            ("DELETE /apis/a.io/v1/things///x", "deletecollection a.io|v1||things||"),
            ("DELETE /api/v1/namespaces/n//pods/x/../p", "delete |v1|n|pods|p|"),
            ("DELETE /api/v1/namespaces//prod", "delete |v1||namespaces|prod|"),
            ("GET /api/v1/nodes/a/proxy//x/../y", "get |v1||nodes|a|proxy"),
        ] {
            let info = info(line);
            let r = info.resource().expect(line);
            let parts = [r.group, r.version, r.namespace, r.resource, r.name, r.subresource].join("|");
            assert_eq!(format!("{} {parts}", info.verb.as_str()), expected);
        }
    }

    #[test]
    fn an_action_is_what_a_request_does_whatever_its_verb() {
        for (line, expected) in [
            ("GET /api/v1/namespaces/n/pods/p/log", Action::Read),
            ("GET /api/v1/namespaces/n/pods/p/exec", Action::Exec),
            ("DELETE /api/v1/nodes/n/proxy/x", Action::Exec),
            ("POST /apis/authentication.k8s.io/v1/tokenreviews", Action::Review),
            ("POST /apis/a.io/v1/reviews", Action::Write),
            ("POST /api/v1/namespaces/n/serviceaccounts/a/token", Action::Write),
            ("POST /api/v1/namespaces/n/pods/p/eviction", Action::Delete),
            ("PUT /debug/flags/v", Action::Write),
            ("DELETE /unknown", Action::Delete),
        ] {
            assert_eq!(info(line).action, expected, "{line}");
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
            ("DELETE /api/v1/namespaces/n//pods/p", Some(Removal::Object)),
            ("DELETE /api/v1/namespaces/n/pods/../pods/p", Some(Removal::Object)),
            ("DELETE /api/v1/proxy/nodes/n", None),
            ("DELETE /api/v1/watch/namespaces/n/pods/p", None),
            ("DELETE /apis/apps/v1", None),
            ("DELETE /healthz/a/b/c", None),
            ("delete /api/v1/namespaces/n/pods/p", None),
        ] {
            assert_eq!(info(line).removal(), expected, "{line}");
        }
    }
}
