//! Adds up the resources that pods request.

use std::collections::BTreeMap;

use serde_json::Value;

const SUFFIXES: [(&str, f64); 13] = [
    ("Ki", (1u64 << 10) as f64),
    ("Mi", (1u64 << 20) as f64),
    ("Gi", (1u64 << 30) as f64),
    ("Ti", (1u64 << 40) as f64),
    ("Pi", (1u64 << 50) as f64),
    ("n", 1e-9),
    ("u", 1e-6),
    ("m", 1e-3),
    ("k", 1e3),
    ("M", 1e6),
    ("G", 1e9),
    ("T", 1e12),
    ("P", 1e15),
];

pub fn parse(quantity: &Value) -> Option<f64> {
    let Some(text) = quantity.as_str() else { return quantity.as_f64() };
    let suffixed = SUFFIXES.iter().find_map(|&(suffix, scale)| Some((text.strip_suffix(suffix)?, scale)));
    let (number, scale) = suffixed.unwrap_or((text, 1.));
    Some(number.parse::<f64>().ok()? * scale)
}

/// Returns what the containers and sidecars of `count` pods like `pod` request in all.
pub fn total_requests(pod: &Value, count: u32) -> Value {
    let list = |name: &str| pod["spec"][name].as_array().into_iter().flatten();
    let sidecars = list("initContainers").filter(|container| container["restartPolicy"] == "Always");
    let mut totals = BTreeMap::<&String, f64>::new();
    for container in list("containers").chain(sidecars) {
        // A limit without a request is also the request.
        let amounts = ["limits", "requests"].map(|kind| container["resources"][kind].as_object());
        for (name, amount) in amounts.into_iter().flatten().flatten().collect::<BTreeMap<_, _>>() {
            *totals.entry(name).or_default() += parse(amount).unwrap_or(0.) * f64::from(count);
        }
    }
    totals.into_iter().map(|(name, total)| (name.clone(), format!("{}", (total * 1e3).round() / 1e3))).collect()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn requests_and_lone_limits_add_up_over_containers_sidecars_and_pods() {
        let pod = json!({"spec": {
            "containers": [
                {"resources": {"requests": {"cpu": "100m", "memory": "1.5Gi"}, "limits": {"cpu": 8, "nvidia.com/gpu": "2"}}},
                {"resources": {"limits": {"cpu": 0.25, "memory": "1e3"}}},
            ],
            "initContainers": [
                {"resources": {"requests": {"cpu": 50}}},
                {"restartPolicy": "Always", "resources": {"requests": {"memory": "2M"}}},
            ],
        }});
        assert_eq!(total_requests(&pod, 3), json!({"cpu": "1.05", "memory": "4837841208", "nvidia.com/gpu": "6"}));
    }
}
