//! Keeping secrets out of what is shown.

use ogham_types::{Error, Result};
use serde_json::Value as Json;

const MASK: &str = "********";
const SECRET_WORDS: [&str; 11] = [
    "password",
    "secret",
    "token",
    "credential",
    "accesskey",
    "access.key",
    "jaas",
    "keystore.key",
    "user.info",
    "authorization",
    "api-key",
];
/// The keys that say where a spec's secrets are sent.
const ADDRESS_KEYS: [&str; 7] =
    ["bootstrap.servers", "security.protocol", "url", "urls", "endpoint", "uri", "connectURI"];
/// These hold the names of environment variables, and users' data.
const PLAIN_KEYS: [&str; 3] = ["variables", "data", "map"];

fn is_secret(name: &str) -> bool {
    let name = name.to_lowercase();
    SECRET_WORDS.iter().any(|word| name.contains(word)) || name.ends_with("signature")
}

/// Hides the value of each key that is named like a secret, and the login and such parameters in each URL.
pub fn masked(json: &Json) -> Json {
    let entry = |(key, value): (&String, &Json)| {
        let is_plain =
            PLAIN_KEYS.contains(&key.as_str()) || value["type"] == "environment" && value["variable"].is_string();
        (
            key.clone(),
            if is_plain {
                value.clone()
            } else if matches!(key.as_str(), "headers" | "requestHeaders")
                && let Json::Object(headers) = value
            {
                // Any header may be a credential.
                let shown =
                    |name: &String| if headers[name].is_string() { MASK.into() } else { masked(&headers[name]) };
                headers.keys().map(|name| (name.clone(), shown(name))).collect()
            } else if is_secret(key) {
                MASK.into()
            } else {
                masked(value)
            },
        )
    };
    match json {
        Json::Object(entries) => Json::Object(entries.iter().map(entry).collect()),
        Json::Array(items) => items.iter().map(masked).collect(),
        Json::String(text) if let Some((scheme, rest)) = text.split_once("://") => {
            let rest = rest.rsplit_once('@').map_or(rest.to_owned(), |(_, host)| format!("{MASK}@{host}"));
            let parameter = |part: &str| match part.split_once('=') {
                // Any parameter of a link may be what lets its holder in.
                Some((name, _))
                    if is_secret(name) || scheme.starts_with("http") && rest.contains('?') && !part.ends_with('?') =>
                {
                    format!("{name}={MASK}{}", if part.ends_with('&') { "&" } else { "" })
                }
                _ => part.to_owned(),
            };
            format!("{scheme}://{}", rest.split_inclusive(['?', '&']).map(parameter).collect::<String>()).into()
        }
        other => other.clone(),
    }
}

/// Puts the stored secrets back where a spec has the mask, provided that they would go to the same addresses.
pub fn unmask(json: &mut Json, stored: Option<&Json>) -> Result<()> {
    let usable = stored.filter(|stored| addresses(&masked(stored)) == addresses(&masked(json)));
    restore(json, usable.unwrap_or(&Json::Null), "spec")
}

fn restore(json: &mut Json, stored: &Json, key: &str) -> Result<()> {
    match json {
        _ if PLAIN_KEYS.contains(&key) => Ok(()),
        Json::Object(entries) => entries.iter_mut().try_for_each(|(key, value)| restore(value, &stored[key], key)),
        Json::Array(items) => {
            items.iter_mut().enumerate().try_for_each(|(index, item)| restore(item, &stored[index], key))
        }
        Json::String(text) if text.contains(MASK) && stored.is_null() => Err(Error::invalid(format!(
            "[{key}] is masked, but no secret is stored for it at this address; give the secret itself"
        ))),
        Json::String(text) if text.contains(MASK) => {
            *json = stored.clone();
            Ok(())
        }
        _ => Ok(()),
    }
}

/// Each address in a spec, wherever it stands, with the path to it.
fn addresses(json: &Json) -> Vec<String> {
    let within = |(key, value): (&String, &Json)| match ADDRESS_KEYS.contains(&key.as_str()) {
        true => vec![format!("{key}={value}")],
        false => addresses(value).into_iter().map(|address| format!("{key}/{address}")).collect(),
    };
    let mut found: Vec<String> = json.as_object().into_iter().flatten().flat_map(within).collect();
    found.sort_unstable();
    found
}
