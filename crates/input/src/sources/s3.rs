//! Objects in S3, or in a store that speaks its API.

use std::collections::{HashMap, HashSet};
use std::io::{self, Read};
use std::sync::Arc;
use std::time::Duration;

use bytes::{Buf, Bytes};
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};
use globset::GlobMatcher;
use object_store::aws::{AmazonS3, AmazonS3Builder};
use object_store::client::{HttpClient, HttpConnector};
use object_store::path::Path;
use object_store::{ClientOptions, GetOptions, GetRange, ObjectStore, RetryConfig};
use ogham_types::json::Node;
use ogham_types::{Error, Result, quoted};
use tokio::runtime::Handle;

use super::local::glob;
use super::remote::{Version, passing};
use super::{Content, Remote};
use crate::{FetchPolicy, Input, secret};

const TIMEOUT: Duration = Duration::from_secs(60);

#[derive(Clone)]
pub struct S3 {
    builder: AmazonS3Builder,
    /// Each a bucket and a key.
    objects: Vec<(String, String)>,
    prefixes: Vec<(String, String)>,
    pattern: Option<GlobMatcher>,
    runtime: Handle,
}

struct Object {
    store: Arc<AmazonS3>,
    key: Path,
    runtime: Handle,
}

struct Body {
    chunks: BoxStream<'static, object_store::Result<Bytes>>,
    chunk: Bytes,
    runtime: Handle,
}

/// The library's own client would follow a redirect to any host.
#[derive(Debug)]
struct WithoutRedirects;

impl HttpConnector for WithoutRedirects {
    fn connect(&self, _: &ClientOptions) -> object_store::Result<HttpClient> {
        let client = reqwest::Client::builder().redirect(reqwest::redirect::Policy::none()).no_proxy();
        let client = client.connect_timeout(TIMEOUT).read_timeout(TIMEOUT).build();
        client.map(HttpClient::new).map_err(|error| object_store::Error::Generic { store: "S3", source: error.into() })
    }
}

/// Errors do not quote the address, which may hold a login.
fn place(uri: &str) -> Result<(String, String)> {
    let rest = uri.strip_prefix("s3://").ok_or_else(|| Error::invalid("it must start with s3://"))?;
    let (name, key) = rest.split_once('/').unwrap_or((rest, ""));
    Ok((bucket(name)?, key.into()))
}

fn bucket(name: &str) -> Result<String> {
    match !name.is_empty() && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-._".contains(&byte)) {
        true => Ok(name.into()),
        false => Err(Error::invalid("a bucket's name has only letters, digits and -._; a login goes in [properties]")),
    }
}

fn credential(node: &Node) -> Result<String> {
    let text = Some(secret(node)?).filter(|text| !text.contains(char::is_control));
    text.ok_or_else(|| node.error("it has a line end or another control character; remove that"))
}

fn failed(error: impl std::fmt::Display) -> Error {
    Error::invalid(error.to_string())
}

impl S3 {
    pub fn from_json(node: &Node, policy: &FetchPolicy, warnings: &mut Vec<String>) -> Result<Self> {
        node.warn_of_unknown_keys(
            "type uris prefixes objects objectGlob endpointConfig clientConfig properties proxyConfig",
            warnings,
        );
        let (endpoint, client, login) =
            (node.section("endpointConfig")?, node.section("clientConfig")?, node.section("properties")?);
        node.refuse(&["proxyConfig"]).and(login.refuse(&["assumeRoleArn"]))?;
        let url = endpoint.optional("url", Node::str)?;
        // The server's own credentials never go to a spec's endpoint.
        let has_own_login = url.is_some() || login.get("accessKeyId").is_some();
        let mut builder =
            if has_own_login { AmazonS3Builder::new().with_skip_signature(true) } else { AmazonS3Builder::from_env() };
        if let Some(id) = login.optional("accessKeyId", credential)? {
            let key = credential(&login.require("secretAccessKey")?)?;
            builder = builder.with_skip_signature(false).with_access_key_id(id).with_secret_access_key(key);
            builder =
                login.optional("sessionToken", credential)?.into_iter().fold(builder, AmazonS3Builder::with_token);
        }
        if let Some(url) = url {
            if url.contains(|letter: char| letter == '@' || !letter.is_ascii_graphic()) {
                return Err(endpoint.error("[url] may hold no spaces and no login, which goes in [properties]"));
            }
            let scheme = client.optional("protocol", Node::str)?.unwrap_or("https");
            let url = if url.contains("://") { url.to_owned() } else { format!("{}://{url}", scheme.to_lowercase()) };
            policy.check_url(&url).map_err(|error| endpoint.locate(error))?;
            builder = builder.with_endpoint(url);
        }
        let region = endpoint.optional("signingRegion", Node::str)?.or(client.optional("region", Node::str)?);
        if let Some(region) =
            region.filter(|region| !region.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-'))
        {
            return Err(endpoint.error(format_args!("{} is not the name of a region", quoted(region))));
        }
        let retries = RetryConfig { max_retries: 3, ..RetryConfig::default() };
        let region = region.map(str::to_owned).or_else(|| std::env::var("AWS_REGION").ok());
        let builder = region.into_iter().fold(builder, AmazonS3Builder::with_region);

        let mut objects = node.list("uris", |uri| uri.parsed(place))?;
        objects.extend(node.list("objects", |object| {
            Ok((object.require("bucket")?.parsed(bucket)?, object.required_str("path")?.into()))
        })?);
        let prefixes = node.list("prefixes", |uri| uri.parsed(place))?;
        if objects.is_empty() == prefixes.is_empty() {
            return Err(node.error("give one of [uris], [prefixes] and [objects]"));
        }
        Ok(Self {
            builder: builder.with_retry(retries).with_http_connector(WithoutRedirects),
            objects,
            prefixes,
            pattern: node.optional("objectGlob", |pattern| pattern.parsed(glob))?,
            runtime: Handle::current(),
        })
    }

    pub fn inputs(&self) -> Result<Vec<Input>> {
        let mut stores = HashMap::new();
        for bucket in self.objects.iter().chain(&self.prefixes).map(|(bucket, _)| bucket).collect::<HashSet<_>>() {
            stores.insert(bucket, Arc::new(self.builder.clone().with_bucket_name(bucket).build().map_err(failed)?));
        }
        let named = self.objects.iter().map(|(bucket, key)| Ok((bucket, Path::parse(key).map_err(failed)?)));
        let mut found = named.collect::<Result<Vec<_>>>()?;
        for (bucket, prefix) in &self.prefixes {
            // The library lists whole folders, and a prefix may end within a name.
            let folder = Path::parse(prefix.rsplit_once('/').map_or("", |(folder, _)| folder)).map_err(failed)?;
            let listing = stores[bucket].list(Some(&folder)).try_filter_map(async |object| {
                Ok((object.size > 0 && object.location.as_ref().starts_with(prefix))
                    .then_some((bucket, object.location)))
            });
            let listed: Vec<_> = self
                .runtime
                .block_on(listing.try_collect())
                .map_err(|error| failed(error).within(format_args!("cannot list s3://{bucket}/{prefix}")))?;
            found.extend(listed);
        }
        let mut seen = HashSet::new();
        found.retain(|(bucket, key)| {
            self.pattern.as_ref().is_none_or(|pattern| pattern.is_match(key.as_ref()))
                && seen.insert((*bucket, key.clone()))
        });
        if found.is_empty() {
            return Err(Error::invalid(
                "no object matches the [prefixes] and the [objectGlob], which must match the whole key, as **/*.json does",
            ));
        }
        let input = |(bucket, key): (&String, Path)| Input {
            name: format!("s3://{bucket}/{key}").into(),
            content: Content::Remote(
                Arc::new(Object { store: stores[bucket].clone(), key, runtime: self.runtime.clone() }),
                Default::default(),
            ),
        };
        Ok(found.into_iter().map(input).collect())
    }
}

impl Remote for Object {
    fn open(&self, offset: u64) -> Result<(Box<dyn Read + Send>, Version)> {
        let options = GetOptions { range: (offset > 0).then_some(GetRange::Offset(offset)), ..GetOptions::default() };
        let object = self.runtime.block_on(self.store.get_opts(&self.key, options)).map_err(|error| match error {
            object_store::Error::Generic { .. } if offset > 0 => passing(error),
            _ => failed(error),
        })?;
        let version = Version { tag: object.meta.e_tag.clone(), size_bytes: Some(object.meta.size) };
        Ok((
            Box::new(Body { chunks: object.into_stream(), chunk: Bytes::new(), runtime: self.runtime.clone() }),
            version,
        ))
    }
}

impl Read for Body {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.chunk.is_empty()
            && let Some(chunk) = self.runtime.block_on(self.chunks.next())
        {
            self.chunk = chunk.map_err(io::Error::other)?;
        }
        (&mut self.chunk).reader().read(buffer)
    }
}
