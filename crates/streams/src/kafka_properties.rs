//! From the Java consumer's properties, which Druid's specs carry, to librdkafka's.
//!
//! Only listed properties get through, since some of librdkafka's own load code or run commands.

use std::collections::BTreeMap;
use std::io::Read;

use ogham_input::dynamic_config;
use ogham_types::json::Node;
use ogham_types::{Error, Result, did_you_mean, quoted};
use openssl::pkcs12::Pkcs12;
use openssl::pkey::PKey;
use openssl::x509::X509;
use rdkafka::ClientConfig;
use regex::Regex;

const SAME_NAME: &str = "bootstrap.servers security.protocol sasl.mechanism client.id client.rack group.id isolation.level \
    fetch.min.bytes fetch.max.bytes max.partition.fetch.bytes metadata.max.age.ms reconnect.backoff.ms reconnect.backoff.max.ms \
    retry.backoff.ms connections.max.idle.ms check.crcs client.dns.lookup sasl.username sasl.password";
/// These are for consumer groups and Java's own machinery, or are read below.
const HANDLED: &str = "max.poll.records max.poll.interval.ms session.timeout.ms heartbeat.interval.ms request.timeout.ms \
    default.api.timeout.ms enable.auto.commit auto.commit.interval.ms auto.offset.reset key.deserializer value.deserializer \
    receive.buffer.bytes send.buffer.bytes fetch.max.wait.ms partition.assignment.strategy allow.auto.create.topics \
    ssl.protocol ssl.enabled.protocols ssl.endpoint.identification.algorithm ssl.key.password sasl.jaas.config \
    ssl.truststore.type ssl.truststore.location ssl.truststore.password ssl.truststore.certificates \
    ssl.keystore.type ssl.keystore.location ssl.keystore.password ssl.keystore.key ssl.keystore.certificate.chain";

const DEFAULTS: [(&str, &str); 11] = [
    ("group.id", "ogham"),
    ("client.id", "ogham"),
    ("isolation.level", "read_committed"),
    ("enable.auto.commit", "false"),
    ("enable.auto.offset.store", "false"),
    ("auto.offset.reset", "error"),
    ("check.crcs", "true"),
    ("fetch.wait.max.ms", "100"),
    ("fetch.queue.backoff.ms", "10"),
    ("queued.max.messages.kbytes", "32768"),
    ("reconnect.backoff.max.ms", "1000"),
];
const MAX_STORE_BYTES: u64 = 4 << 20;
const JKS_MAGIC: &[u8] = b"\xfe\xed\xfe\xed";

type Properties = BTreeMap<String, String>;

pub(crate) fn translate(node: &Node, warnings: &mut Vec<String>) -> Result<ClientConfig> {
    let java: Properties = dynamic_config(node.object()?)?.into_iter().collect();
    let mut config: ClientConfig = DEFAULTS.iter().map(|(key, value)| (key.to_string(), value.to_string())).collect();
    let is_among = |names: &str, key: &str| names.split_whitespace().any(|name| name == key);
    for (key, value) in &java {
        if is_among(SAME_NAME, key) {
            config.set(key, value);
        } else if !is_among(HANDLED, key) {
            if key.starts_with("ssl.") || key.starts_with("sasl.") {
                return Err(node.locate(Error::unsupported(format_args!("the property {}", quoted(key)))));
            }
            let hint = did_you_mean(key, SAME_NAME.split_whitespace().chain(HANDLED.split_whitespace()));
            warnings.push(format!("at {}: property {} is unknown and has no effect{hint}", node.path(), quoted(key)));
        }
    }
    if !java.contains_key("bootstrap.servers") {
        return Err(node.error("[bootstrap.servers] is missing"));
    }
    let finished = sasl(&java, &mut config).and_then(|()| tls(&java, &mut config)).and_then(|()| {
        match config.create_native_config() {
            // The library's own message would repeat the value, which may be a secret.
            Err(rdkafka::error::KafkaError::ClientConfig(_, _, key, _)) => {
                Err(Error::invalid(format!("the value of {} is not usable", quoted(&key))))
            }
            other => other.map(drop).map_err(|error| Error::invalid(error.to_string())),
        }
    });
    finished.map(|()| config).map_err(|error| node.locate(error))
}

fn sasl(java: &Properties, config: &mut ClientConfig) -> Result<()> {
    if !java.get("security.protocol").is_some_and(|protocol| protocol.to_uppercase().starts_with("SASL")) {
        return Ok(());
    }
    let mechanism = java.get("sasl.mechanism").map_or("GSSAPI", String::as_str);
    if !["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"].contains(&mechanism) {
        // Any other value may be a secret from the environment.
        let name = ["GSSAPI", "OAUTHBEARER", "AWS_MSK_IAM"].into_iter().find(|name| *name == mechanism);
        return Err(Error::invalid(format!(
            "the SASL mechanism {} is not implemented; use PLAIN, SCRAM-SHA-256 or SCRAM-SHA-512",
            name.map_or("in [sasl.mechanism]".into(), quoted)
        )));
    }
    let option = Regex::new(r#"(\w+)\s*=\s*(?:"((?:[^"\\]|\\.)*)"|'((?:[^'\\]|\\.)*)'|([^\s;]+))"#)
        .expect("the pattern is valid");
    let escape = Regex::new(r"\\(.)").expect("the pattern is valid");
    for found in option.captures_iter(java.get("sasl.jaas.config").map_or("", String::as_str)) {
        if let ("username" | "password", Some(value)) = (&found[1], found.get(2).or(found.get(3)).or(found.get(4))) {
            config.set(format!("sasl.{}", &found[1]), escape.replace_all(value.as_str(), "$1"));
        }
    }
    if config.get("sasl.username").is_none() || config.get("sasl.password").is_none() {
        return Err(Error::invalid("[sasl.jaas.config] must give a username and a password"));
    }
    Ok(())
}

fn tls(java: &Properties, config: &mut ClientConfig) -> Result<()> {
    if java.get("ssl.endpoint.identification.algorithm").is_some_and(String::is_empty) {
        config.set("ssl.endpoint.identification.algorithm", "none");
    }
    if let Some(trusted) = Store::open(java, "ssl.truststore", &["certificates"])? {
        config.set("ssl.ca.pem", trusted.certificates);
    }
    if let Some(Store { certificates, key }) = Store::open(java, "ssl.keystore", &["certificate.chain", "key"])? {
        config
            .set("ssl.certificate.pem", certificates)
            .set("ssl.key.pem", key.ok_or_else(|| Error::invalid("the keystore holds no private key"))?);
    }
    Ok(())
}

/// What a trust store or key store holds, as PEM.
struct Store {
    certificates: String,
    key: Option<String>,
}

type AnyError = Box<dyn std::error::Error>;

impl Store {
    /// `inline` names the properties that may hold PEM in place of a file.
    fn open(java: &Properties, prefix: &str, inline: &[&str]) -> Result<Option<Self>> {
        let property = |name: &str| java.get(&format!("{prefix}.{name}")).map(String::as_str);
        let password = property("password").unwrap_or_default();
        let key_password = java.get("ssl.key.password").map_or(password, String::as_str);
        let opened = match (property("location"), inline.iter().filter_map(|name| property(name)).collect::<Vec<_>>()) {
            (None, texts) if texts.is_empty() => return Ok(None),
            (None, texts) => Self::from_pem(texts.join("\n").as_bytes(), key_password),
            (Some(path), _) => Self::from_file(path, password, key_password),
        };
        opened.map(Some).map_err(|error| {
            Error::invalid(format!("cannot open [{prefix}]; check its location and password ({error})"))
        })
    }

    /// Java opens JKS and PKCS #12 files whichever of the two their type says, so the content decides.
    fn from_file(path: &str, password: &str, key_password: &str) -> Result<Self, AnyError> {
        if !std::fs::metadata(path)?.is_file() {
            return Err("it is not a regular file".into());
        }
        let mut bytes = Vec::new();
        std::fs::File::open(path)?.take(MAX_STORE_BYTES).read_to_end(&mut bytes)?;
        if bytes.starts_with(JKS_MAGIC) {
            return Self::from_jks(&bytes, password, key_password);
        }
        let Ok(archive) = Pkcs12::from_der(&bytes) else { return Self::from_pem(&bytes, key_password) };
        let contents = archive.parse2(password)?;
        Self::new(contents.cert.into_iter().chain(contents.ca.into_iter().flatten()).collect(), contents.pkey)
    }

    fn from_jks(bytes: &[u8], password: &str, key_password: &str) -> Result<Self, AnyError> {
        let mut store = jks::KeyStore::new();
        store.load(bytes, password.as_bytes())?;
        let (mut certificates, mut key) = (Vec::new(), None);
        for alias in store.aliases() {
            if store.is_trusted_certificate_entry(&alias) {
                certificates.push(store.get_trusted_certificate_entry(&alias)?.certificate);
            } else if key.is_none() {
                let entry = store.get_private_key_entry(&alias, key_password.as_bytes())?;
                key = Some(PKey::private_key_from_pkcs8(&entry.private_key)?);
                // The key's own certificate must come first.
                certificates.splice(..0, entry.certificate_chain);
            }
        }
        Self::new(
            certificates.iter().map(|certificate| X509::from_der(&certificate.content)).collect::<Result<_, _>>()?,
            key,
        )
    }

    fn from_pem(bytes: &[u8], key_password: &str) -> Result<Self, AnyError> {
        // Java takes PEM whose line breaks have become spaces, as they do in a properties file.
        let block = Regex::new(r"(-----BEGIN [^-]+-----)([^-]+)(-----END [^-]+-----)").expect("the pattern is valid");
        let text = String::from_utf8_lossy(bytes);
        let lines = |found: regex::Captures| {
            format!("{}\n{}\n{}\n", &found[1], found[2].split_whitespace().collect::<Vec<_>>().join("\n"), &found[3])
        };
        let pem: String = block.captures_iter(&text).map(lines).collect();
        let key = pem
            .contains("PRIVATE KEY")
            .then(|| PKey::private_key_from_pem_passphrase(pem.as_bytes(), key_password.as_bytes()));
        Self::new(X509::stack_from_pem(pem.as_bytes())?, key.transpose()?)
    }

    fn new(certificates: Vec<X509>, key: Option<PKey<openssl::pkey::Private>>) -> Result<Self, AnyError> {
        if certificates.is_empty() {
            return Err("it holds no certificate".into());
        }
        let certificates =
            certificates.iter().map(|certificate| certificate.to_pem()).collect::<Result<Vec<_>, _>>()?.concat();
        let key = key.map(|key| key.private_key_to_pem_pkcs8()).transpose()?;
        Ok(Self { certificates: String::from_utf8(certificates)?, key: key.map(String::from_utf8).transpose()? })
    }
}
