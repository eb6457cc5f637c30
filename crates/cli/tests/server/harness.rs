use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use serde_json::{Value as Json, json};
use tempfile::TempDir;

pub const SUPERVISORS: &str = "/druid/indexer/v1/supervisor";

pub fn repository() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..")
}

pub fn ogham() -> Command {
    Command::new(env!("CARGO_BIN_EXE_ogham"))
}

/// A server whose working directory is a scratch folder, and whose data are in `ogham-data` below it.
pub struct Server {
    child: Child,
    args: Vec<String>,
    pub url: String,
    pub folder: TempDir,
}

pub struct Reply {
    pub status: u16,
    pub headers: ureq::http::HeaderMap,
    pub text: String,
}

impl Reply {
    pub fn json(&self) -> Json {
        serde_json::from_str(&self.text).unwrap_or_else(|_| panic!("not JSON: {}", self.text))
    }

    pub fn message(&self) -> String {
        self.json()["errorMessage"].as_str().unwrap_or_else(|| panic!("not an error: {}", self.text)).to_owned()
    }

    #[track_caller]
    pub fn ok(self) -> Json {
        assert_eq!(self.status, 200, "{}", self.text);
        self.json()
    }
}

/// Starts a command that serves, and returns it with its first address.
pub fn spawn(command: &mut Command) -> (Child, String) {
    let (child, url) = try_spawn(command);
    (child, url.expect("the server starts"))
}

/// There is no address if the command ended before it served.
fn try_spawn(command: &mut Command) -> (Child, Option<String>) {
    let mut child = command.env("OGHAM_LOG", "error").stdout(Stdio::piped()).spawn().unwrap();
    let mut line = String::new();
    BufReader::new(child.stdout.as_mut().unwrap()).read_line(&mut line).unwrap();
    (child, line.split_whitespace().find(|word| word.starts_with("http://")).map(str::to_owned))
}

pub fn request(url: &str, method: &str, headers: &[(&str, &str)], body: &[u8]) -> Result<Reply, ureq::Error> {
    let agent = ureq::Agent::config_builder().http_status_as_error(false).proxy(None).build().new_agent();
    let request =
        headers.iter().fold(ureq::http::Request::builder(), |request, (name, value)| request.header(*name, *value));
    let (head, mut body) = agent.run(request.method(method).uri(url).body(body).unwrap())?.into_parts();
    Ok(Reply {
        status: head.status.as_u16(),
        headers: head.headers,
        text: body.with_config().limit(1 << 30).read_to_string()?,
    })
}

#[track_caller]
pub fn eventually<T>(what: &str, mut probe: impl FnMut() -> Option<T>) -> T {
    let deadline = Instant::now() + Duration::from_secs(300);
    loop {
        if let Some(found) = probe() {
            return found;
        }
        assert!(Instant::now() < deadline, "gave up waiting for {what}");
        std::thread::sleep(Duration::from_millis(5));
    }
}

#[track_caller]
pub fn assert_mentions(text: &str, parts: &[&str]) {
    for part in parts {
        assert!(text.contains(part), "{part:?} is missing from: {text}");
    }
}

/// Overlays `changes` on `base`, key by key.
pub fn merged(mut base: Json, changes: Json) -> Json {
    match (base.is_object(), changes) {
        (true, Json::Object(changes)) => {
            for (key, change) in changes {
                base[&key] = merged(base[&key].take(), change);
            }
            base
        }
        (_, replacement) => replacement,
    }
}

/// A task that loads JSON lines with a time in `ts` and discovered types, and no roll-up. `changes` go on its `spec`.
pub fn task(datasource: &str, data: &str, changes: Json) -> Json {
    let spec = json!({
        "dataSchema": {
            "dataSource": datasource,
            "timestampSpec": {"column": "ts"},
            "dimensionsSpec": {"useSchemaDiscovery": true},
            "granularitySpec": {"rollup": false},
        },
        "ioConfig": {"inputSource": {"type": "inline", "data": data}, "inputFormat": {"type": "json"}},
    });
    json!({"type": "index_parallel", "spec": merged(spec, changes)})
}

pub fn lines(rows: impl IntoIterator<Item = Json>) -> String {
    rows.into_iter().map(|row| format!("{row}\n")).collect()
}

impl Server {
    pub fn start(args: &[&str]) -> Self {
        Self::start_in(tempfile::tempdir().unwrap(), args)
    }

    pub fn start_in(folder: TempDir, args: &[&str]) -> Self {
        let args: Vec<String> =
            ["serve", "--listen", "127.0.0.1:0"].iter().chain(args).map(|arg| arg.to_string()).collect();
        let (child, url) = spawn(ogham().args(&args).current_dir(&folder));
        Self { child, args, url, folder }
    }

    pub fn kill(&mut self) {
        self.child.kill().unwrap();
        self.child.wait().unwrap();
    }

    pub fn has_exited(&mut self) -> bool {
        self.child.try_wait().unwrap().is_some()
    }

    /// As after `kill -9`.
    pub fn restart(&mut self) {
        self.restart_with(&[]);
    }

    pub fn restart_with(&mut self, variables: &[(&str, &str)]) {
        self.kill();
        (self.child, self.url) =
            spawn(ogham().args(&self.args).envs(variables.iter().copied()).current_dir(&self.folder));
    }

    /// Restarts until a start gets as far as serving: a resumed stream or merge may reach the fail point first.
    pub fn restart_to_crash_at(&mut self, point: &str, mut passes: usize) {
        loop {
            self.kill();
            let mut command = ogham();
            command.args(&self.args).env("OGHAM_FAIL_POINT", format!("{point}:{passes}")).current_dir(&self.folder);
            let url;
            (self.child, url) = try_spawn(&mut command);
            if let Some(url) = url {
                return self.url = url;
            }
            passes *= 2;
            assert!(passes < 1000, "the server does not start");
        }
    }

    pub fn write(&self, name: &str, bytes: impl AsRef<[u8]>) {
        let path = self.folder.path().join(name);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(path, bytes).unwrap();
    }

    pub fn segment_files(&self) -> Vec<PathBuf> {
        fn files(folder: &Path) -> Vec<PathBuf> {
            let entries = std::fs::read_dir(folder).into_iter().flatten().map(|entry| entry.unwrap().path());
            entries.flat_map(|path| if path.is_dir() { files(&path) } else { vec![path] }).collect()
        }
        files(&self.folder.path().join("ogham-data/segments"))
    }

    pub fn send(&self, method: &str, path: &str, headers: &[(&str, &str)], body: &[u8]) -> Reply {
        request(&format!("{}{path}", self.url), method, headers, body).unwrap()
    }

    pub fn get(&self, path: &str) -> Reply {
        self.send("GET", path, &[], &[])
    }

    pub fn post(&self, path: &str, body: &Json) -> Reply {
        self.send("POST", path, &[("Content-Type", "application/json")], body.to_string().as_bytes())
    }

    pub fn push(&self, datasource: &str, key: Option<&str>, body: &str) -> Reply {
        self.send(
            "POST",
            &format!("/v1/post/{datasource}"),
            key.map(|key| ("Idempotency-Key", key)).as_slice(),
            body.as_bytes(),
        )
    }

    pub fn query(&self, sql: &str, context: Json) -> Reply {
        self.post("/druid/v2/sql", &json!({"query": sql, "resultFormat": "array", "context": context}))
    }

    /// The rows, as arrays.
    #[track_caller]
    pub fn sql(&self, sql: &str) -> Json {
        self.query(sql, json!({})).ok()
    }

    /// Returns the path of the task.
    #[track_caller]
    pub fn submit(&self, task: &Json) -> String {
        format!("/druid/indexer/v1/task/{}", self.post("/druid/indexer/v1/task", task).ok()["task"].as_str().unwrap())
    }

    /// The task's report, or why it failed.
    pub fn wait_for(&self, task: &str) -> Result<Json, String> {
        let status = eventually(task, || {
            Some(self.get(&format!("{task}/status")).ok()["status"].take())
                .filter(|status| status["status"] != "RUNNING")
        });
        match status["errorMsg"].as_str() {
            Some(error) => Err(error.to_owned()),
            None => Ok(self.get(&format!("{task}/reports")).ok()["ingestionStatsAndErrors"]["payload"].take()),
        }
    }

    #[track_caller]
    pub fn load(&self, task: &Json) -> Result<Json, String> {
        self.wait_for(&self.submit(task))
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.kill();
    }
}
