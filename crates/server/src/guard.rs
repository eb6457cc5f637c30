//! The one place where a request is let in: its host, its origin and its login.

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use axum::extract::{Request, State};
use axum::http::uri::Authority;
use axum::http::{HeaderMap, Uri, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use ogham_types::{Error, ErrorKind, Result, quoted};
use sha2::{Digest, Sha256};
use subtle::ConstantTimeEq;

use crate::Config;
use crate::error::ApiError;

#[derive(Clone)]
pub(crate) struct Guard {
    /// Of `admin:password`, so that comparing takes the same time whatever the length.
    login_digest: Option<[u8; 32]>,
    public_urls: Vec<Uri>,
    is_loopback: bool,
}

impl Guard {
    pub fn new(config: &Config) -> Result<Self> {
        if !config.is_loopback() && config.admin_password.is_none() && !config.allows_no_login {
            return Err(Error::invalid(
                "an address beyond loopback needs a login; give --admin-password-file, or --insecure-no-auth",
            ));
        }
        let parse = |url: &String| {
            let parsed = url.parse::<Uri>().ok().filter(|url| url.scheme().is_some() && url.host().is_some());
            parsed.ok_or_else(|| {
                Error::invalid(format!("{} is not a URL such as https://ogham.example.com", quoted(url)))
            })
        };
        Ok(Self {
            login_digest: config
                .admin_password
                .as_ref()
                .map(|password| Sha256::digest(format!("admin:{password}")).into()),
            public_urls: config.public_urls.iter().map(parse).collect::<Result<_>>()?,
            is_loopback: true,
        })
    }

    pub fn for_listener(&self, address: SocketAddr) -> Arc<Self> {
        Arc::new(Self { is_loopback: address.ip().is_loopback(), ..self.clone() })
    }

    fn admit(&self, path: &str, headers: &HeaderMap) -> Result<()> {
        let text = |name| headers.get(name).map(|value| String::from_utf8_lossy(value.as_bytes()));
        let foreign = |what: &str, value: &str| {
            Error::new(
                ErrorKind::Forbidden,
                format!("the {what} {} is not this server's; name it with --public-url", quoted(value)),
            )
        };
        let host = text(header::HOST);
        // A web page can point a name of its own at 127.0.0.1, and would then be the same origin.
        if let Some(host) = host.as_deref().filter(|host| self.is_loopback && !self.is_own_host(host)) {
            return Err(foreign("host", host));
        }
        if let Some(origin) = text(header::ORIGIN).filter(|origin| !self.is_own_origin(origin, host.as_deref())) {
            return Err(foreign("origin", &origin));
        }
        let Some(expected) = self.login_digest.filter(|_| path != "/status/health") else { return Ok(()) };
        let login = text(header::AUTHORIZATION).and_then(|value| {
            let (_, encoded) = value.split_once(' ').filter(|(scheme, _)| scheme.eq_ignore_ascii_case("Basic"))?;
            BASE64_STANDARD.decode(encoded.trim()).ok()
        });
        match login {
            Some(login) if Sha256::digest(&login)[..].ct_eq(&expected).into() => Ok(()),
            Some(_) => Err(Error::new(ErrorKind::Unauthorized, "the user or the password is wrong")),
            None => {
                Err(Error::new(ErrorKind::Unauthorized, "this server needs a login; use HTTP Basic authentication"))
            }
        }
    }

    fn is_own_host(&self, host: &str) -> bool {
        let Ok(authority) = host.parse::<Authority>() else { return false };
        let name = authority.host();
        name.eq_ignore_ascii_case("localhost")
            || name.trim_matches(['[', ']']).parse::<IpAddr>().is_ok_and(|address| address.is_loopback())
            || self.public_urls.iter().any(|url| url.host().is_some_and(|public| public.eq_ignore_ascii_case(name)))
    }

    fn is_own_origin(&self, origin: &str, host: Option<&str>) -> bool {
        let Some(origin) = origin.parse::<Uri>().ok().filter(|origin| origin.scheme().is_some()) else { return false };
        let port = |url: &Uri| url.port_u16().unwrap_or(if url.scheme_str() == Some("https") { 443 } else { 80 });
        origin.authority().zip(host).is_some_and(|(authority, host)| authority == host)
            || self
                .public_urls
                .iter()
                .any(|url| (url.scheme(), url.host(), port(url)) == (origin.scheme(), origin.host(), port(&origin)))
    }
}

pub(crate) async fn check(State(guard): State<Arc<Guard>>, request: Request, next: Next) -> Response {
    let mut response = match guard.admit(request.uri().path(), request.headers()) {
        Ok(()) => next.run(request).await,
        Err(error) => ApiError(error).into_response(),
    };
    // Replies hold users' text, which a browser must never take for a page.
    response.headers_mut().insert(header::X_CONTENT_TYPE_OPTIONS, header::HeaderValue::from_static("nosniff"));
    response
}
