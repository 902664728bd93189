//! Whether an exception covers a context. Many contexts are named after a namespace or a user as well as a cluster.

use wildmatch::WildMatch;

/// The ways in which tools put a context's name together.
#[derive(Clone, Copy)]
enum Form {
    /// OpenShift's `NAMESPACE/CLUSTER/USER`. The user may have a `/` or an `@` of its own.
    OpenShift,
    /// `USER@CLUSTER`, of kubeadm, eksctl and Cluster API. The user may be a mail address.
    UserAtCluster,
    /// `ANYTHING/CLUSTER`.
    Prefixed,
}

impl Form {
    /// `None` for a name that is all about the cluster, as an EKS ARN is.
    fn of(context: &str) -> Option<Self> {
        let forms = [Self::OpenShift, Self::UserAtCluster, Self::Prefixed];
        forms.into_iter().find(|form| !context.starts_with("arn:") && form.cluster_in(context).is_some())
    }

    fn cluster_in(self, text: &str) -> Option<&str> {
        match self {
            Self::OpenShift => Some(text.split_once('/')?.1.split_once('/')?.0),
            Self::UserAtCluster => Some(text.rsplit_once('@')?.1),
            Self::Prefixed => Some(text.split_once('/')?.1),
        }
    }
}

/// The pattern must fit the whole name and, by itself, the cluster in it. Otherwise `kind-*` would let off
/// production for anyone whose namespace or user starts so. One that spells out the parts is compared part by part.
pub fn is_excepted_by(pattern: &str, context: &str) -> bool {
    let fits = |pattern, text| WildMatch::new(pattern).matches(text);
    let fits_cluster = |form: Form| {
        let cluster = form.cluster_in(context).unwrap_or(context);
        match (form.cluster_in(pattern), form) {
            (Some(part), _) => fits(part, cluster),
            // As in `*/api-dev*`: it names two parts of the three.
            (None, Form::OpenShift) if pattern.contains('/') => {
                pattern.split('/').any(|it| fits(it, cluster) && it != "*")
            }
            (None, _) => fits(pattern, cluster),
        }
    };
    fits(pattern, context) && Form::of(context).is_none_or(fits_cluster)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_namespace_or_a_user_in_a_contexts_name_lets_no_cluster_off() {
        const ARN: &str = "arn:aws:eks:eu-west-1:111122223333:cluster/shop-dev-1";
        for (pattern, context, is_excepted) in [
            ("kind-*", "kind-x", true),
            ("kind-*", "kind-x/api-prod:6443/admin", false),
            ("kind-*", "kind-x/api-prod:6443/me@kind-y", false),
            ("kind-*", "kind-admin@prod", false),
            ("kind-*", "kind-x/prod", false),
            ("kind-*", "kind-admin@kind-x", true),
            // An exception never covers a name that it does not fit as a whole.
            ("kind-*", "admin@kind-x", false),
            ("*", "a/b/c", true),
            ("*dev*", ARN, true),
            ("arn:aws:eks:*:111122223333:*", ARN, true),
            ("*/shop-dev-?", ARN, true),
            ("*dev*", "gke_shop_europe-west1_dev", true),
            ("*dev*", "default/api-dev:6443/admin", true),
            ("*dev*", "dev/api-prod:6443/developer", false),
            ("*dev*", "admin@dev.eu-west-1.eksctl.io", true),
            ("*dev*", "developer@prod", false),
            ("*@dev*", "me@dev.example.com@prod.eu-west-1.eksctl.io", false),
            ("*@dev*", "shop/api-prod:6443/me@dev.example.com", false),
            ("*/api-dev*", "shop/api-dev:6443/admin", true),
            ("*/dev*", "shop/api-prod:6443/developer", false),
            ("*/api-dev:6443/*", "shop/api-dev:6443/admin", true),
            ("sandbox/*/*", "sandbox/api-prod:6443/admin", true),
            ("ci@*", "ci@prod", true),
            ("a/b/c", "a/b/c", true),
        ] {
            assert_eq!(is_excepted_by(pattern, context), is_excepted, "{pattern} and {context}");
        }
    }
}
