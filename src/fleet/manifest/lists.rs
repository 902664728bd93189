//! The objects of a manifest, those inside its lists included.

use serde_json::Value;

pub fn each_object(objects: &mut [Value], visit: &mut impl FnMut(&mut Value)) {
    for object in objects {
        let kind = object["kind"].as_str().and_then(|kind| kind.strip_suffix("List")).map(String::from);
        let version = object["apiVersion"].clone();
        let (Some(kind), Some(items)) = (kind, object.get_mut("items").and_then(Value::as_array_mut)) else {
            visit(object);
            continue;
        };
        // The items of a PodList need not say what they are.
        for item in
            items.iter_mut().filter(|item| item.is_object() && item["kind"].is_null() && !kind.is_empty())
        {
            (item["apiVersion"], item["kind"]) = (version.clone(), kind.as_str().into());
        }
        each_object(items, visit);
    }
}
