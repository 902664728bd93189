//! A kube-rs controller that deletes ConfigMaps by name, as their labels ask. `../chores.py` sets it its work.

use std::{sync::Arc, time::Duration};

use futures_util::StreamExt;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::runtime::{Controller, controller::Action, watcher};
use kube::{Api, Client, ResourceExt};

async fn reconcile(map: Arc<ConfigMap>, maps: Arc<Api<ConfigMap>>) -> kube::Result<Action> {
    if let Some(name) = map.labels().get("create") {
        let mut litter = ConfigMap::default();
        litter.metadata.name = Some(name.clone());
        litter.labels_mut().insert("delete-after-ms".into(), "0".into());
        maps.create(&Default::default(), &litter).await?;
    }
    if let Some(delay) = map.labels().get("delete-after-ms").and_then(|text| text.parse().ok()) {
        tokio::time::sleep(Duration::from_millis(delay)).await;
        maps.delete(&map.name_any(), &Default::default()).await?;
    }
    Ok(Action::await_change())
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> kube::Result<()> {
    let maps = Api::<ConfigMap>::default_namespaced(Client::try_default().await?);
    // The retry is given whatever has the name in the cache by then.
    let retry = |_, _: &_, _| Action::requeue(Duration::from_millis(100));
    Controller::new(maps.clone(), watcher::Config::default())
        .run(reconcile, retry, Arc::new(maps))
        .for_each(|_| async {})
        .await;
    Ok(())
}
