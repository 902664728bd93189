//! Each object is saved in the API version that loses nothing.

use crate::support::*;
use crate::undo::{KEY, ON, User};

/// The version that the last entry names for each object of this kind, and the object's stored content.
fn saved(user: &User, kind: &str) -> Vec<(String, Value)> {
    let db = rusqlite::Connection::open(user.home.path(".local/state/kubepawl/state.db")).unwrap();
    let sql = "SELECT about ->> 'version', body FROM saved JOIN bodies USING (save, uid)
        WHERE about ->> 'kind' = ? AND save = (SELECT max(id) FROM saves)";
    let read = |row: &rusqlite::Row<'_>| {
        Ok((
            row.get(0)?,
            serde_json::from_slice(&unseal(&user.home.path(KEY), &row.get::<_, Vec<u8>>(1)?)).unwrap(),
        ))
    };
    db.prepare(sql).unwrap().query_map([kind], read).unwrap().map(Result::unwrap).collect()
}

#[test]
fn a_built_in_object_is_saved_in_its_preferred_version_whichever_the_request_used() {
    let user = User::new(ON);
    user.apply(
        "{apiVersion: autoscaling/v2, kind: HorizontalPodAutoscaler, metadata: {name: h}, spec: {maxReplicas: 2,
          scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: d}, behavior: {scaleDown: {stabilizationWindowSeconds: 7}}}}",
    );
    user.proxied("delete --raw /apis/autoscaling/v1/namespaces/NS/horizontalpodautoscalers/h").ok();
    let [(version, body)] = &saved(&user, "HorizontalPodAutoscaler")[..] else { panic!("not one") };
    assert_eq!((version.as_str(), &body["apiVersion"]), ("v2", &json!("autoscaling/v2")));
    assert_eq!(body["spec"]["behavior"]["scaleDown"]["stabilizationWindowSeconds"], 7);
}

#[test]
fn a_custom_object_is_saved_in_its_storage_version_however_it_goes() {
    let user = User::new(ON);
    user.apply(
        "{apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, metadata: {name: dials.NS.example.com},
          spec: {group: NS.example.com, scope: Namespaced, names: {plural: dials, kind: Dial}, versions: [
            {name: v1, served: true, storage: false, schema: {openAPIV3Schema: {type: object}}},
            {name: v1beta1, served: true, storage: true,
             schema: {openAPIV3Schema: {type: object, properties: {old: {type: string}}}}}]}}",
    );
    let group = format!("{}.example.com", user.namespace.name);
    until("discovery has both versions", || {
        let versions = user.direct("api-versions").run().stdout;
        versions.matches(&format!("{group}/")).count() == 2
    });
    for (count, delete) in [
        (1, "dials.NS.example.com d0"),
        (20, "--raw /apis/NS.example.com/v1/namespaces/NS/dials"),
        (2, "namespace NS --wait=false"),
    ] {
        for n in 0..count {
            let dial = json!({
                "apiVersion": format!("{group}/v1beta1"), "kind": "Dial", "metadata": {"name": format!("d{n}")}, "old": "kept"
            });
            controlled()
                .direct
                .create(&user.namespace.group_path(&format!("{group}/v1beta1"), "dials"), &dial);
        }
        user.proxied(&format!("delete {delete}")).ok();
        let found = saved(&user, "Dial");
        assert_eq!(found.len(), count, "{delete}");
        for (version, body) in found {
            assert_eq!((version.as_str(), &body["old"]), ("v1beta1", &json!("kept")), "{delete}");
            assert_eq!(body["apiVersion"], format!("{group}/v1beta1"));
        }
    }
}
