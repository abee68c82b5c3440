//! Suggests the intended name for a misspelled or misplaced field.

use serde_json::Value;

/// The names that other trainers use, in lower case and without separators, each with rljob's name.
const SYNONYMS: [(&str, &str); 14] = [
    ("gamma", "discount"),
    ("lr", "learningRate"),
    ("env", "environment"),
    ("entcoef", "entropyCost"),
    ("entropycoeff", "entropyCost"),
    ("vfcoef", "valueCost"),
    ("gaelambda", "lambda"),
    ("cliprange", "clip"),
    ("nsteps", "unrollLength"),
    ("trainbatchsize", "batchSize"),
    ("numenvs", "envsPerActor"),
    ("steps", "envSteps"),
    ("totaltimesteps", "envSteps"),
    ("workers", "actors"),
];

fn normalize(name: &str) -> String {
    name.chars().filter(char::is_ascii_alphanumeric).map(|c| c.to_ascii_lowercase()).take(64).collect()
}

/// Returns the closest candidate within a small edit distance of `name`, ignoring case and separators.
pub fn closest<'a>(name: &str, candidates: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let name = normalize(name);
    let synonym = SYNONYMS.iter().find(|(alias, _)| *alias == name).map(|(_, field)| *field);
    let distance = |candidate| match synonym {
        Some(field) if field == candidate => 0,
        _ => strsim::damerau_levenshtein(&name, &normalize(candidate)),
    };
    let (edits, best) = candidates.into_iter().map(|candidate| (distance(candidate), candidate)).min()?;
    (edits <= (name.len() / 3).max(1)).then_some(best)
}

/// Returns the paths below `schema` at which a field of this name exists, shallowest first.
pub fn paths_named(name: &str, schema: &Value, path: &str) -> Vec<String> {
    let normalized = normalize(name);
    let wanted = SYNONYMS
        .iter()
        .find(|(alias, _)| *alias == normalized)
        .map_or(normalized.clone(), |(_, field)| normalize(field));
    let mut found = Vec::new();
    for (key, child) in schema["properties"].as_object().into_iter().flatten() {
        let path = format!("{path}.{key}");
        found.extend(paths_named(name, child, &path));
        if normalize(key) == wanted {
            found.push(path);
        }
    }
    found.sort_by_key(|path| path.matches('.').count());
    found
}
