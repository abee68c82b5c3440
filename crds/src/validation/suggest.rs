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

fn fold(name: &str) -> String {
    name.chars().filter(char::is_ascii_alphanumeric).map(|c| c.to_ascii_lowercase()).take(64).collect()
}

/// Returns the closest candidate within a small edit distance of `name`, ignoring case and separators.
pub fn closest<'a>(name: &str, candidates: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let name = fold(name);
    let synonym = SYNONYMS.iter().find(|(theirs, _)| *theirs == name).map(|(_, ours)| *ours);
    let distance = |candidate| match synonym {
        Some(ours) if ours == candidate => 0,
        _ => strsim::damerau_levenshtein(&name, &fold(candidate)),
    };
    let (slips, best) = candidates.into_iter().map(|candidate| (distance(candidate), candidate)).min()?;
    (slips <= (name.len() / 3).max(1)).then_some(best)
}

/// Returns the paths below `schema` at which a field of this name exists, shallowest first.
pub fn homes(name: &str, schema: &Value, path: &str) -> Vec<String> {
    let folded = fold(name);
    let wanted = SYNONYMS.iter().find(|(theirs, _)| *theirs == folded).map_or(folded.clone(), |(_, ours)| fold(ours));
    let mut found = Vec::new();
    for (key, child) in schema["properties"].as_object().into_iter().flatten() {
        let path = format!("{path}.{key}");
        found.extend(homes(name, child, &path));
        if fold(key) == wanted {
            found.push(path);
        }
    }
    found.sort_by_key(|path| path.matches('.').count());
    found
}
