//! Fits the sidecar into what LimitRanges, quotas and the pod's own sizes allow, or says why not. It does no I/O.
//!
//! They are checked after the webhooks, and a pod that they refuse does not start at all.

use anyhow::ensure;
use serde_json::Value;

use crate::fleet::manifest::fields::list;
use crate::fleet::manifest::{LEAST_MEMORY, amount, quantity};

/// Each resource, and the least of it that a sidecar can start with, in thousandths.
const RESOURCES: [(&str, u128); 3] = [("cpu", 1), ("memory", LEAST_MEMORY), ("ephemeral-storage", 0)];

/// A namespace's LimitRanges and ResourceQuotas.
#[derive(Default)]
pub struct Room {
    pub ranges: Vec<Value>,
    pub quotas: Vec<Value>,
}

impl Room {
    /// `spec` has the sidecar at `index` of its init containers. Returns whether its sizes were changed.
    pub fn fit(&self, spec: &mut Value, index: usize) -> anyhow::Result<bool> {
        let mut is_changed = false;
        for (name, least) in RESOURCES {
            is_changed |= self.fit_sidecar(spec, index, name, least)?;
            self.check_totals(spec, index, name)?;
        }
        Ok(is_changed)
    }

    /// The bound under `key`, such as `max`, for the resource `name`, from each LimitRange entry of this type.
    fn bounds<'a>(&'a self, kind: &'a str, key: &'a str, name: &'a str) -> impl Iterator<Item = u128> + 'a {
        let limits = self.ranges.iter().flat_map(|range| list(&range["spec"], "limits"));
        limits.filter(move |limit| limit["type"] == kind).filter_map(move |limit| amount(&limit[key][name]))
    }

    /// A container's request or limit, with the defaults that the apiserver will fill in: a missing request is the
    /// limit.
    fn size(&self, container: &Value, side: &str, name: &str) -> Option<u128> {
        let default = if side == "limits" { "default" } else { "defaultRequest" };
        let given = |side: &str| container["resources"][side].get(name).map(|size| amount(size).unwrap_or(0));
        given(side).or(given("limits")).or_else(|| self.bounds("Container", default, name).next())
    }

    fn fit_sidecar(&self, spec: &mut Value, index: usize, name: &str, least: u128) -> anyhow::Result<bool> {
        // A pod that is sized as a whole must cover its containers' requests together, and each one's limit.
        let [pod_request, pod_limit] =
            ["requests", "limits"].map(|side| amount(&spec["resources"][side][name]));
        let spare = pod_request
            .or(pod_limit)
            .map_or(u128::MAX, |whole| whole.saturating_sub(self.of_others(spec, index, "requests", name)));
        let sidecar = &mut spec["initContainers"][index];
        let bounds = |key| self.bounds("Container", key, name);
        let before = (self.size(sidecar, "requests", name), self.size(sidecar, "limits", name));
        let (min, max) = (bounds("min").max(), bounds("max").min().unwrap_or(u128::MAX));
        ensure!(max >= least, "a LimitRange allows a container too little {name} for it");
        let max = max.min(pod_limit.unwrap_or(max));
        let mut request = before.0.map(|request| request.min(spare).min(max)).max(min);
        let limit = before.1.map(|limit| limit.max(request.unwrap_or(0)).min(max));
        if let Some((limit, ratio)) = limit.zip(bounds("maxLimitRequestRatio").min()) {
            // Only CPU comes in thousandths.
            let step = if name == "cpu" { 1 } else { 1000 };
            request = request.max(Some((limit * 1000).div_ceil(ratio).next_multiple_of(step).min(limit)));
        }
        ensure!(request <= Some(spare.min(max)), "the pod's own resources leave too little {name} for it");
        if (request, limit) == before {
            return Ok(false);
        }
        for (side, size) in [("requests", request), ("limits", limit)] {
            size.inspect(|size| sidecar["resources"][side][name] = quantity(*size).into());
        }
        Ok(true)
    }

    /// What the containers need at their peak, if the sidecar at `index` is left out.
    fn of_others(&self, spec: &Value, index: usize, side: &str, name: &str) -> u128 {
        let size = |container| self.size(container, side, name).unwrap_or(0);
        let (mut lasting, mut peak) = (0, 0);
        // Init containers run one at a time, but one with `restartPolicy: Always` keeps running beside all later ones.
        for (_, container) in list(spec, "initContainers").iter().enumerate().filter(|(at, _)| *at != index) {
            peak = peak.max(lasting + size(container));
            lasting += if container["restartPolicy"] == "Always" { size(container) } else { 0 };
        }
        peak.max(lasting + list(spec, "containers").iter().map(size).sum::<u128>())
    }

    /// What the pod counts as without the sidecar, and what the sidecar adds to that.
    fn totals(&self, spec: &Value, index: usize, side: &str, name: &str) -> (u128, u128) {
        if let Some(whole) = amount(&spec["resources"][side][name]) {
            return (whole, 0);
        }
        (
            self.of_others(spec, index, side, name) + amount(&spec["overhead"][name]).unwrap_or(0),
            self.size(&spec["initContainers"][index], side, name).unwrap_or(0),
        )
    }

    /// Checks the whole pod against LimitRanges and quotas. It fails only if the pod would fit without the sidecar.
    fn check_totals(&self, spec: &Value, index: usize, name: &str) -> anyhow::Result<()> {
        for side in ["requests", "limits"] {
            let (pod, sidecar) = self.totals(spec, index, side, name);
            let fits_in = |room: u128| !(pod..pod + sidecar).contains(&room);
            ensure!(
                self.bounds("Pod", "max", name).all(fits_in),
                "a LimitRange leaves the pod no {name} for it"
            );
            // Whether a quota with scopes covers this pod is not worked out.
            let is_plain = |quota: &&Value| {
                quota["spec"]["scopes"].is_null() && quota["spec"]["scopeSelector"].is_null()
            };
            let keys = [Some(format!("{side}.{name}")), (side == "requests").then(|| name.into())];
            for quota in self.quotas.iter().filter(is_plain) {
                for key in keys.iter().flatten() {
                    let [hard, used] = ["hard", "used"].map(|part| amount(&quota["status"][part][key]));
                    let left = hard.map(|hard| hard.saturating_sub(used.unwrap_or(0)));
                    ensure!(
                        left.is_none_or(fits_in),
                        "the quota {} leaves no {key} for it",
                        quota["metadata"]["name"]
                    );
                }
            }
        }
        Ok(())
    }
}
