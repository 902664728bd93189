//! An entry as manifests, for a person to apply.

use serde_json::Value;

use super::outcome::{Change, Fate, Outcome};
use super::plan::Plan;
use super::report::Report;
use super::saved::Saved;
use super::{manifest, volumes, workloads};
use crate::k8s::discovery::CLAIMS;
use crate::store::Store;
use crate::undo::history::Entry;

/// Gives `emit` each object as `kubectl apply` takes it, in order. Owners are left out, since their UIDs will be new.
pub async fn manifests<'e>(
    store: &Store,
    entry: &'e Entry,
    plan: &Plan<'e>,
    mut emit: impl FnMut(Value) -> anyhow::Result<()>,
) -> anyhow::Result<Report<'e>> {
    let mut report = Report::new(entry, plan, true);
    for object in plan.objects() {
        let saved = Saved::load(store, object).await?;
        // kubectl would race its controller to create it.
        let is_needless = !plan.is_picked
            && manifest::is_default_account(&saved)
            && manifest::is_blank_account(&saved.body);
        let fate = plan.excuse(&saved).or(is_needless.then_some(Fate::LeftToController));
        if let Some(fate) = fate.or_else(|| object.is_erased.then(|| Fate::Lost(volumes::ERASED.into()))) {
            report.add(object, Outcome::of(fate));
            continue;
        }
        emit(manifest::of(&saved))?;
        let changes = caveat(&saved).into_iter().map(|text| Change::new(text, &[])).collect();
        report.add(object, Outcome { changes, ..Outcome::default() });
    }
    Ok(report)
}

/// What a restore would see to, and an apply does not.
fn caveat(saved: &Saved<'_>) -> Option<String> {
    match saved.built_in() {
        CLAIMS => volumes::name_of(saved).map(|name| {
            format!("it binds once spec.claimRef.uid is taken out of pv/{name}, if that was retained")
        }),
        "statefulsets" => workloads::older_revision(&saved.body)
            .map(|_| "all its pods get the newest template, whatever its partition".into()),
        _ => manifest::is_default_account(saved)
            .then(|| "its controller makes it too; if kubectl says that it exists, apply again".into()),
    }
}
