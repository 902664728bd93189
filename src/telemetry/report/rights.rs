//! The RBAC rights that requests have needed.

use foldhash::HashMap;
use http::{Method, StatusCode};

use super::request::Call;
use super::role::{Lookup, Needed, Right, unnamed};
use crate::k8s::body::hash::quick_hash;
use crate::k8s::discovery::Endpoint;
use crate::k8s::request::{Resource, Verb};

/// About 2 MiB. kube-controller-manager needs some 200, and a few more for each namespace that it writes in.
const MAX_RIGHTS: usize = 7000;
pub const RBAC: &str = "rbac.authorization.k8s.io";

#[derive(Default)]
pub struct Rights {
    /// With their contexts.
    needed: HashMap<u64, (String, Lookup)>,
    /// Requests whose rights found no room.
    dropped: u64,
}

impl Rights {
    pub fn see(&mut self, call: &Call<'_>, method: &Method, lookups: &[Lookup]) {
        let (context, target) = (call.context, call.target);
        if call.sent.is_none() && !call.answered.is_denied || call.has_status(StatusCode::UNAUTHORIZED) {
            return;
        }
        // All else is then done with the rights of that user.
        if let [user, groups @ ..] = &call.asked.acts_as[..] {
            let account = user.strip_prefix("system:serviceaccount:").and_then(|rest| rest.split_once(':'));
            let user = account.map_or(Resource::of("users", "", user), |(namespace, name)| {
                Resource::of("serviceaccounts", namespace, name)
            });
            for whom in groups.iter().map(|group| Resource::of("groups", "", group)).chain([user]) {
                self.add(context, "impersonate", whom);
            }
            return;
        }
        if target.resource.is_empty() {
            let path = call.info.path();
            if Endpoint::of(path).is_none() && !matches!(path, "/healthz" | "/livez" | "/readyz") {
                self.add(context, &method.as_str().to_lowercase(), Resource { name: path, ..target });
            }
            return;
        }
        // Every user may ask about itself.
        if target.resource.starts_with("selfsubject") && target.group.ends_with(".k8s.io") {
            return;
        }
        for lookup in lookups {
            self.keep(context, quick_hash((context, lookup)), || lookup.clone());
        }
        if call.info.verb == Verb::Other {
            return;
        }
        self.add(context, call.info.verb.as_str(), unnamed(target));
        let has_created = call.has_status(StatusCode::CREATED) && target.subresource.is_empty();
        if has_created {
            // An apply or an update that makes its object is authorized a second time, as a create.
            self.add(context, "create", Resource { name: "", ..target });
        }
        if has_created && target.is("", "namespaces") && !call.asked.is_dry_run {
            let name = call.object.map_or("", |object| object.name);
            self.add(context, "create", Resource { name, ..target });
        }
        // Nobody may hand out rights that they lack, unless they have these.
        if target.group == RBAC && matches!(call.info.verb, Verb::Create | Verb::Update | Verb::Patch) {
            if let Some((resource, name)) = &call.answered.bound_role {
                self.add(context, "bind", Resource { resource, name, ..target });
            } else if matches!(target.resource, "roles" | "clusterroles") {
                self.add(context, "escalate", Resource { name: "", ..target });
            }
        }
    }

    /// It allocates only for a right that is new.
    fn add(&mut self, context: &str, verb: &str, target: Resource<'_>) {
        let Resource { group, resource, subresource, namespace, name, .. } = target;
        let key = quick_hash((context, verb, group, resource, subresource, namespace, name));
        self.keep(context, key, || Right::named(verb, target).into());
    }

    fn keep(&mut self, context: &str, key: u64, make: impl FnOnce() -> Lookup) {
        if self.needed.contains_key(&key) {
            return;
        }
        if self.needed.len() < MAX_RIGHTS {
            self.needed.insert(key, (context.into(), make()));
        } else {
            self.dropped += 1;
        }
    }

    pub fn needed(&self, context: &str) -> Needed {
        let own = self.needed.values().filter(|(of, _)| of == context);
        Needed::of(own.map(|(_, right)| right.clone()).collect(), self.dropped)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::telemetry::report::checks::cases::with_call;

    fn roles(lines: &str) -> String {
        let mut rights = Rights::default();
        for line in lines.split(';') {
            with_call(line, 0, |call| rights.see(call, &Method::GET, &[]));
        }
        let roles = rights.needed("c").roles;
        let rules = roles.iter().flat_map(|role| role.rules.iter().map(|rule| (&role.namespace, rule)));
        let show = |(namespace, rule): (&String, &crate::telemetry::report::role::Rule)| {
            let lists = [&rule.verbs, &rule.resources, &rule.resource_names, &rule.non_resource_urls];
            let words = lists.into_iter().filter(|list| !list.is_empty()).map(|list| list.join(","));
            format!("{namespace}: {}", words.collect::<Vec<_>>().join(" "))
        };
        rules.map(show).collect::<Vec<_>>().join("; ")
    }

    #[test]
    fn the_roles_have_each_right_that_was_needed_once_and_as_narrowly_as_can_be_granted() {
        for (lines, expected) in [
            ("GET /api/v1/namespaces/n/pods/p 404; GET /api/v1/namespaces/n/pods 403", "n: get,list pods"),
            ("GET /api/v1/namespaces/n/pods 200; GET /api/v1/pods 200", ": list pods"),
            ("PATCH /api/v1/namespaces/n/pods/p 201", "n: create,patch pods"),
            ("POST /api/v1/namespaces/n/pods/p/eviction 201", "n: create pods/eviction"),
            ("DELETE /api/v1/namespaces/n 200", ": delete namespaces n"),
            (
                "POST /api/v1/namespaces 201 name=n; POST /api/v1/namespaces/n/pods 201; GET /api/v1/namespaces/n 200",
                ": create,get namespaces; : create pods",
            ),
            ("GET /metrics 200; GET /apis 200; GET /healthz 200", ": get /metrics"),
            ("POST /apis/authorization.k8s.io/v1/selfsubjectaccessreviews 201", ""),
            ("GET /api/v1/secrets 401; GET /api/v1/* 404; GET /* 404", ""),
            (
                "GET /api/v1/pods 200 >impersonate-user=u >impersonate-group=g",
                ": impersonate groups g; : impersonate users u",
            ),
            (
                "POST /apis/rbac.authorization.k8s.io/v1/namespaces/n/rolebindings 201 binds=r",
                "n: create rolebindings; n: bind roles r",
            ),
            ("PUT /apis/rbac.authorization.k8s.io/v1/clusterroles/r 200", ": escalate,update clusterroles"),
        ] {
            assert_eq!(roles(lines), expected, "{lines}");
        }
    }
}
