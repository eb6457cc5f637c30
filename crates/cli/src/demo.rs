//! `ogham demo`: a server on a scratch folder, with generated page views that keep coming.

use std::fmt::Write;
use std::net::SocketAddr;
use std::time::Duration;

use fastrand::Rng;
use ogham_server::Listen;
use ogham_types::time::{DAY_MS, now_ms};
use ogham_types::{Error, Result};
use serde_json::json;

use crate::client::Client;
use crate::serve;

const EVENTS: usize = 200_000;
const PUSH_PERIOD: Duration = Duration::from_millis(250);
const DAYS: i64 = 7;
/// Where Druid's first tutorial sends its queries.
const TUTORIAL_PORT: u16 = 8080;
const QUERY: &str = "SELECT country, COUNT(*) AS views, COUNT(DISTINCT visitor) AS visitors FROM pageviews GROUP BY 1 ORDER BY 2 DESC LIMIT 5";

#[derive(clap::Args)]
pub struct Options {
    /// An address or a port to serve on; may repeat [default: loopback 8888, and 8080, 8081, 8082 and 8090 where free]
    #[arg(long, value_name = "ADDR", value_parser = serve::address)]
    listen: Vec<SocketAddr>,
}

pub fn run(Options { listen }: Options) -> Result<()> {
    let folder = tempfile::Builder::new()
        .prefix("ogham-demo-")
        .tempdir()
        .map_err(|error| Error::storage("make a scratch folder", error))?;
    let tutorial = listen.is_empty().then(|| Listen { address: serve::loopback(TUTORIAL_PORT), is_optional: true });
    let mut config = serve::Options { data_dir: folder.path().into(), listen, ..Default::default() }.into_config()?;
    config.listen.extend(tutorial);
    serve::until_stopped(config, "warn", |addresses| {
        let url = format!("http://{}", addresses[0]);
        let client = Client::new(&url);
        load_history(&client)?;
        let program = std::env::args().next().unwrap_or_else(|| "ogham".into());
        crate::shell::print_line(&format!(
            "Ogham is listening on {url}\n\
             The datasource `pageviews` has a week of generated page views, and more keep coming. In another terminal, try:\n\n  \
             {program} sql --url {url} -e \"{QUERY}\"\n\n  \
             curl {url}/druid/v2/sql -H 'Content-Type: application/json' -d '{}'\n\n\
             Ctrl-C stops the server and deletes its data.",
            json!({"query": QUERY})
        ))?;
        keep_pushing(&client)
    })
}

fn load_history(client: &Client) -> Result<()> {
    let (mut random, start, mut data) = (Rng::with_seed(1), now_ms() - DAYS * DAY_MS, String::new());
    for event in 0..EVENTS as i64 {
        write_event(&mut random, start + event * DAYS * DAY_MS / EVENTS as i64, &mut data);
    }
    let schema = json!({
        "dataSource": "pageviews",
        "timestampSpec": {"column": "time", "format": "millis"},
        "dimensionsSpec": {"useSchemaDiscovery": true},
        "granularitySpec": {"segmentGranularity": "day", "rollup": false},
    });
    let io = json!({"inputSource": {"type": "inline", "data": data}, "inputFormat": {"type": "json"}});
    let task = json!({"type": "index_parallel", "spec": {"dataSchema": schema, "ioConfig": io}});
    crate::ingest::run_task(client, task.to_string().as_bytes()).map(drop)
}

fn keep_pushing(client: &Client) -> Result<()> {
    let mut random = Rng::new();
    loop {
        let mut events = String::new();
        (0..random.usize(1..8)).for_each(|_| write_event(&mut random, now_ms(), &mut events));
        crate::push::push(client, "/v1/post/pageviews", events.as_bytes(), Duration::MAX)?;
        std::thread::sleep(PUSH_PERIOD);
    }
}

fn write_event(random: &mut Rng, time: i64, out: &mut String) {
    // Squaring makes the first choices the common ones.
    let mut pick = |choices: &[&'static str]| choices[(random.f64().powi(2) * choices.len() as f64) as usize];
    let page = pick(&["/", "/docs", "/pricing", "/blog", "/download", "/docs/sql", "/docs/ingestion", "/about"]);
    let country = pick(&["US", "IN", "DE", "BR", "GB", "JP", "FR", "NG", "CA", "IE"]);
    let (device, referrer) = (pick(&["mobile", "desktop", "tablet"]), pick(&["search", "direct", "social", "email"]));
    let (visitor, latency_ms) = (random.u32(..30_000), 20 + (random.f64().powi(4) * 900.0) as u32);
    let revenue = if random.u8(..50) == 0 { f64::from(random.u32(500..20_000)) / 100.0 } else { 0.0 };
    writeln!(
        out,
        r#"{{"time":{time},"page":"{page}","country":"{country}","device":"{device}","referrer":"{referrer}","visitor":"v{visitor}","latency_ms":{latency_ms},"revenue":{revenue:.2}}}"#
    )
    .expect("writing to memory succeeds");
}
