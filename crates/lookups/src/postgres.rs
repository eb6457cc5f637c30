//! A lookup that is polled from a table in PostgreSQL.

use std::time::Duration;

use futures::TryStreamExt;
use ogham_input::{Access, FetchPolicy, secret};
use ogham_types::json::Node;
use ogham_types::{Error, ErrorKind, Result, quoted};
use sqlx::postgres::{PgConnectOptions, PgSslMode};
use sqlx::{AssertSqlSafe, Connection, PgConnection};
use url::Url;

use crate::feed::Add;

const TIMEOUT: Duration = Duration::from_secs(600);
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

pub(crate) struct Postgres {
    policy: FetchPolicy,
    options: PgConnectOptions,
    select_entries: String,
    /// Of what changes whenever the table does.
    select_stamp: Option<String>,
}

impl Postgres {
    pub fn from_json(node: &Node, access: &Access, warnings: &mut Vec<String>) -> Result<Self> {
        node.warn_of_unknown_keys(
            "type connectorConfig table keyColumn valueColumn filter tsColumn pollPeriod jitterSeconds \
             loadTimeoutSeconds maxHeapPercentage streamingFetchSize",
            warnings,
        );
        let connector = node.require("connectorConfig")?;
        let mut options = connector.require("connectURI")?.parsed(|uri| options_of(uri, &access.fetch))?;
        if let Some(user) = connector.optional("user", Node::str)? {
            options = options.username(user);
        }
        if let Some(password) = connector.optional("password", secret)? {
            options = options.password(&password);
        }
        // As in Druid these are SQL of the spec's author, which runs with that author's login, and here cannot write.
        let (table, key, value) =
            (node.required_str("table")?, node.required_str("keyColumn")?, node.required_str("valueColumn")?);
        let filter = node.optional("filter", Node::str)?.filter(|filter| !filter.is_empty()).unwrap_or("TRUE");
        let stamp = |column| format!("SELECT CONCAT(MAX({column}), ' ', COUNT(*)) FROM {table}");
        Ok(Self {
            policy: access.fetch.clone(),
            options,
            select_entries: format!("SELECT CAST({key} AS TEXT), CAST({value} AS TEXT) FROM {table} WHERE ({filter})"),
            select_stamp: node.optional("tsColumn", Node::str)?.map(stamp),
        })
    }

    /// Returns the newest time and the count of the rows, if the table has times. If that is `known`, reads no more.
    pub async fn load(&self, known: Option<&str>, add: Add<'_>) -> Result<Option<String>> {
        self.policy.check_host(self.options.get_host())?;
        let connecting = tokio::time::timeout(CONNECT_TIMEOUT, PgConnection::connect_with(&self.options));
        let mut connection = connecting.await.map_err(failed)?.map_err(failed)?;
        let stamp = tokio::time::timeout(TIMEOUT, self.read(&mut connection, known, add)).await.map_err(failed)??;
        connection.close().await.map_err(failed)?;
        Ok(stamp)
    }

    async fn read(&self, connection: &mut PgConnection, known: Option<&str>, add: Add<'_>) -> Result<Option<String>> {
        let mut stamp: Option<String> = None;
        if let Some(select) = &self.select_stamp {
            stamp =
                sqlx::query_scalar(AssertSqlSafe(select.as_str())).fetch_one(&mut *connection).await.map_err(failed)?;
        }
        if stamp.is_none() || stamp.as_deref() != known {
            let select =
                sqlx::query_as::<_, (Option<String>, Option<String>)>(AssertSqlSafe(self.select_entries.as_str()));
            let mut rows = select.fetch(connection);
            while let Some((key, value)) = rows.try_next().await.map_err(failed)? {
                key.zip(value).map_or(Ok(()), |(key, value)| add(&key, &value))?;
            }
        }
        Ok(stamp)
    }
}

/// Reads a JDBC URL. The password is always set, so that none from the server's environment goes to a spec's host.
fn options_of(uri: &str, policy: &FetchPolicy) -> Result<PgConnectOptions> {
    let url = Url::parse(uri.strip_prefix("jdbc:").unwrap_or(uri))
        .ok()
        .filter(|url| url.host_str().is_some_and(|host| !host.is_empty()));
    let url = url.ok_or_else(|| Error::invalid("it must be like jdbc:postgresql://host:5432/database"))?;
    if !matches!(url.scheme(), "postgresql" | "postgres") {
        return Err(Error::unsupported(format_args!(
            "a lookup in {}, as opposed to PostgreSQL,",
            quoted(url.scheme())
        )));
    }
    if !url.username().is_empty() {
        return Err(Error::invalid("give the login as [user] and [password], and not before the host"));
    }
    let host = url.host_str().unwrap_or_default().trim_matches(['[', ']']);
    policy.check_host(host)?;
    let mut options = PgConnectOptions::new_without_pgpass().host(host).port(url.port().unwrap_or(5432)).password("");
    options = options.database(url.path().trim_start_matches('/')).options([("default_transaction_read_only", "on")]);
    url.query_pairs().try_fold(options, |options, (key, value)| {
        Ok(match (&*key, &*value) {
            ("user", _) => options.username(&value),
            ("password", _) => options.password(&value),
            ("ssl", "false") => options,
            ("ssl", _) => options.ssl_mode(PgSslMode::VerifyFull),
            ("sslmode", _) => options.ssl_mode(value.parse().map_err(|error| Error::invalid(format!("{error}")))?),
            ("currentSchema", _) => options.options([("search_path", &value)]),
            ("ApplicationName", _) => options.application_name(&value),
            _ => return Err(Error::unsupported(format_args!("the connection property {}", quoted(&key)))),
        })
    })
}

fn failed(cause: impl std::fmt::Display) -> Error {
    Error::new(ErrorKind::Busy, format!("cannot read from PostgreSQL: {cause}"))
}
