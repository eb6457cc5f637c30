//! Files at HTTP addresses.

use std::io::{self, Read};
use std::sync::Arc;
use std::time::Duration;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use ogham_types::json::Node;
use ogham_types::{Error, Result};
use url::Url;

use super::remote::{Version, passing};
use super::{Content, Remote};
use crate::{FetchPolicy, Input, secret};

const MAX_REDIRECTS: usize = 5;
const TIMEOUT: Duration = Duration::from_secs(60);
/// Ends the thread of a transfer that was given up. One that is only slow resumes.
const TRANSFER_TIMEOUT: Duration = Duration::from_secs(600);

pub(crate) struct Download {
    url: Url,
    /// Sent only to the address's own origin.
    headers: Vec<(String, String)>,
    policy: FetchPolicy,
}

impl Download {
    pub fn from_json(node: &Node, policy: &FetchPolicy, warnings: &mut Vec<String>) -> Result<Vec<Input>> {
        node.warn_of_unknown_keys(
            "type uris httpAuthenticationUsername httpAuthenticationPassword requestHeaders",
            warnings,
        );
        let given = node.section("requestHeaders")?;
        let mut headers = given
            .keys()
            .map(|name| Ok((name.to_owned(), secret(&given.require(name)?)?)))
            .collect::<Result<Vec<_>>>()?;
        if node.get("httpAuthenticationUsername").or(node.get("httpAuthenticationPassword")).is_some() {
            let user = node.required_str("httpAuthenticationUsername")?;
            let login = format!("{user}:{}", node.optional("httpAuthenticationPassword", secret)?.unwrap_or_default());
            headers.push(("Authorization".into(), format!("Basic {}", BASE64_STANDARD.encode(login))));
        }
        if node.require("uris")?.items().is_empty() {
            return Err(node.error("[uris] must list at least one address"));
        }
        node.list("uris", |uri| uri.parsed(|uri| Self::input(uri, headers.clone(), policy)))
    }

    /// Its name leaves out the login and the query.
    pub fn input(address: &str, headers: Vec<(String, String)>, policy: &FetchPolicy) -> Result<Input> {
        policy.check_url(address)?;
        let url = Url::parse(address).map_err(|error| Error::invalid(format!("the URL is malformed: {error}")))?;
        let name = format!("{}{}", url.origin().ascii_serialization(), url.path()).into();
        Ok(Input {
            name,
            content: Content::Remote(Arc::new(Self { url, headers, policy: policy.clone() }), Default::default()),
        })
    }
}

impl Remote for Download {
    /// Each redirect is checked as the first address was.
    fn open(&self, offset: u64) -> Result<(Box<dyn Read + Send>, Version)> {
        let config = ureq::Agent::config_builder()
            .max_redirects(0)
            .proxy(None)
            .accept_encoding("identity")
            .http_status_as_error(false);
        let config = config
            .timeout_connect(Some(TIMEOUT))
            .timeout_recv_response(Some(TRANSFER_TIMEOUT))
            .timeout_recv_body(Some(TRANSFER_TIMEOUT));
        let (agent, mut url) = (config.build().new_agent(), self.url.clone());
        for _ in 0..=MAX_REDIRECTS {
            self.policy.check_url(url.as_str())?;
            let own = self.headers.iter().filter(|_| url.origin() == self.url.origin()).cloned();
            let headers = own.chain((offset > 0).then(|| ("Range".into(), format!("bytes={offset}-"))));
            let request = headers.fold(agent.get(url.as_str()), |request, (name, value)| request.header(name, value));
            let response = request.call().map_err(passing)?;
            let header =
                |name: &str| response.headers().get(name).and_then(|value| value.to_str().ok()).map(str::to_owned);
            let (status, tag) = (response.status(), header("etag").or(header("last-modified")));
            let answer = format!("the server answered {status}");
            match status.as_u16() {
                300..400 => {
                    url = header("location")
                        .and_then(|next| url.join(&next).ok())
                        .ok_or_else(|| Error::invalid("a redirect names no address"))?
                }
                408 | 429 | 500.. => return Err(passing(answer)),
                code @ (200 | 206) => {
                    // A server that ignores the range starts again.
                    let (start, size_bytes) = match code {
                        200 => (0, response.body().content_length()),
                        _ => header("content-range")
                            .and_then(|range| start_and_size(&range))
                            .filter(|&(start, _)| start <= offset)
                            .ok_or_else(|| Error::invalid("the server sent a part that was not asked for"))?,
                    };
                    let (mut body, unwanted) = (response.into_body().into_reader(), offset - start);
                    if io::copy(&mut body.by_ref().take(unwanted), &mut io::sink()).map_err(passing)? < unwanted {
                        return Err(passing("the server stopped before where it had stopped already"));
                    }
                    return Ok((Box::new(body), Version { tag, size_bytes }));
                }
                _ => return Err(Error::invalid(answer)),
            }
        }
        Err(Error::invalid(format!("it redirects over {MAX_REDIRECTS} times")))
    }
}

/// From `bytes 10-19/100`.
fn start_and_size(range: &str) -> Option<(u64, Option<u64>)> {
    let (start, rest) = range.strip_prefix("bytes ")?.split_once('-')?;
    Some((start.parse().ok()?, rest.split_once('/')?.1.parse().ok()))
}
