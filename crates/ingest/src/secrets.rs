//! Keeping secrets out of what is stored and shown.

use serde_json::Value as Json;

const MASK: &str = "********";
const SECRET_WORDS: [&str; 7] = ["password", "secret", "token", "credential", "accesskey", "access.key", "jaas"];

/// Hides the value of each key that is named like a secret.
pub(crate) fn masked(json: &Json) -> Json {
    let entry = |(key, value): (&String, &Json)| {
        let name = key.to_lowercase();
        (key.clone(), if SECRET_WORDS.iter().any(|word| name.contains(word)) { MASK.into() } else { masked(value) })
    };
    match json {
        Json::Object(entries) => Json::Object(entries.iter().map(entry).collect()),
        Json::Array(items) => items.iter().map(masked).collect(),
        other => other.clone(),
    }
}
