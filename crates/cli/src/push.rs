//! `ogham push`: standard input into a datasource, in batches that are retried under idempotency keys.

use std::io::{self, BufRead, BufReader};
use std::sync::mpsc::{self, Receiver};
use std::time::{Duration, Instant};

use ogham_types::{Error, ErrorKind, Result, path_segment};
use ureq::http::Method;

use crate::client::{Client, Connection, read_json};

/// A slow input's rows wait no longer than this for company.
const LINGER: Duration = Duration::from_millis(50);
const BATCH_BYTES: usize = 256 << 10;
const MAX_RECORD_BYTES: usize = 64 << 20;
const LONGEST_PAUSE: Duration = Duration::from_secs(2);

#[derive(clap::Args)]
pub struct Options {
    datasource: String,
    /// The column that holds each row's time [default: __time, timestamp or time]
    #[arg(long, value_name = "NAME")]
    time_column: Option<String>,
    /// As in a timestampSpec, such as posix or d/M/yyyy [default: auto]
    #[arg(long, value_name = "FORMAT")]
    time_format: Option<String>,
    /// How long to go on trying a batch while the server is away or busy
    #[arg(long, value_name = "SECONDS", default_value_t = 300)]
    retry_for: u64,
    #[command(flatten)]
    connection: Connection,
}

/// Cuts JSON (lines, spread out, or one array) or CSV between records.
#[derive(Default)]
struct Cutter {
    /// Known from the first byte that is not white space.
    is_json: Option<bool>,
    in_quotes: bool,
    is_escaped: bool,
    braces: usize,
    previous: u8,
}

pub fn run(options: Options) -> Result<()> {
    let parameters = [("timeColumn", &options.time_column), ("timeFormat", &options.time_format)];
    let query: Vec<String> =
        parameters.iter().filter_map(|(key, value)| Some(format!("{key}={}", path_segment(value.as_ref()?)))).collect();
    let path = format!("/v1/post/{}?{}", path_segment(&options.datasource), query.join("&"));
    let (client, (sender, pieces)) = (options.connection.open()?, mpsc::sync_channel(4));
    std::thread::spawn(move || {
        if let Err(error) =
            read_pieces(BufReader::with_capacity(BATCH_BYTES / 2, io::stdin()), |piece| drop(sender.send(Ok(piece))))
        {
            drop(sender.send(Err(error)));
        }
    });

    let (time_column, patience) = (options.time_column, Duration::from_secs(options.retry_for));
    let mut upload = Upload { client, path, time_column, patience, header: None, rows: 0, next_line: 1 };
    let outcome = upload.send_all(&pieces);
    let Upload { rows, next_line, .. } = upload;
    outcome.map_err(|error| Error::invalid(format!("{error}\n{rows} rows before line {next_line} were stored")))?;
    eprintln!("{rows} rows pushed");
    Ok(())
}

struct Upload {
    client: Client,
    path: String,
    time_column: Option<String>,
    patience: Duration,
    /// What each batch after the first repeats.
    header: Option<Vec<u8>>,
    rows: u64,
    /// The first that is not stored yet.
    next_line: usize,
}

impl Upload {
    fn send_all(&mut self, pieces: &Receiver<Result<Vec<u8>>>) -> Result<()> {
        while let Ok(first) = pieces.recv() {
            let (mut batch, deadline) = (first?, Instant::now() + LINGER);
            while batch.len() < BATCH_BYTES
                && let Ok(piece) = pieces.recv_timeout(deadline.saturating_duration_since(Instant::now()))
            {
                batch.append(&mut piece?);
            }
            if self.header.is_none() {
                // Only the server knows whether it takes the first line for a header: then that line holds no row.
                let rest = batch.split_off(header_length(&batch, self.time_column.as_deref()));
                let is_header = !batch.is_empty() && self.send(&batch)? == 0;
                (self.header, batch) = (Some(if is_header { batch } else { Vec::new() }), rest);
            }
            self.send(&batch)?;
        }
        Ok(())
    }

    fn send(&mut self, batch: &[u8]) -> Result<u64> {
        let header = self.header.as_deref().unwrap_or_default();
        let lines_before = self.next_line - 1 - line_count(header);
        let rows = push(&self.client, &self.path, &[header, batch].concat(), self.patience)
            .map_err(|error| Error::invalid(renumbered(&error.message, lines_before)))?;
        (self.rows, self.next_line) = (self.rows + rows, self.next_line + line_count(batch));
        Ok(rows)
    }
}

fn line_count(bytes: &[u8]) -> usize {
    bytes.iter().filter(|&&byte| byte == b'\n').count()
}

/// Sends one body until the server takes or refuses it. Returns how many rows it received.
pub fn push(client: &Client, path: &str, body: &[u8], patience: Duration) -> Result<u64> {
    let (key, started, mut pause) = (uuid::Uuid::new_v4().to_string(), Instant::now(), Duration::from_millis(20));
    loop {
        match client
            .send(Method::POST, path, &[("Content-Type", "text/plain"), ("Idempotency-Key", &key)], body)
            .and_then(read_json)
        {
            Ok(reply) => {
                reply["warnings"]
                    .as_array()
                    .into_iter()
                    .flatten()
                    .filter_map(|text| text.as_str())
                    .for_each(|text| eprintln!("warning: {text}"));
                return Ok(reply["result"]["received"].as_u64().unwrap_or(0));
            }
            Err(error) if error.kind == ErrorKind::Busy && started.elapsed() < patience => {
                if pause == LONGEST_PAUSE {
                    eprintln!("trying again: {error}");
                }
                std::thread::sleep(pause);
                pause = LONGEST_PAUSE.min(pause * 2);
            }
            Err(error) => return Err(error),
        }
    }
}

/// For CSV, the lines up to the first that names a time column; a title may stand above it. Failing that, the first record.
fn header_length(start: &[u8], time_column: Option<&str>) -> usize {
    if start.trim_ascii_start().starts_with(b"{") {
        return 0;
    }
    let names = time_column.map_or(vec!["__time", "timestamp", "time"], |name| vec![name]);
    let names_time = |line: &[u8]| {
        let line = String::from_utf8_lossy(line);
        line.split([',', ';', '\t', '|'])
            .any(|field| names.iter().any(|name| field.trim().trim_matches('"').eq_ignore_ascii_case(name)))
    };
    let lines: Vec<&[u8]> = start.split_inclusive(|&byte| byte == b'\n').collect();
    let header =
        lines.iter().position(|line| names_time(line)).or(lines.iter().position(|line| !line.trim_ascii().is_empty()));
    let length: usize = lines[..header.map_or(0, |header| header + 1)].iter().map(|line| line.len()).sum();
    // A quoted field may go on past the end of the line.
    let mut cutter = Cutter::default();
    let is_record_end = |&end: &usize| cutter.last_end(&mut [start[end - 1]]).is_some() && end >= length;
    (1..=start.len()).find(is_record_end).unwrap_or(start.len())
}

/// The server counts lines within the batch.
fn renumbered(message: &str, lines_before: usize) -> String {
    let parsed = message
        .strip_prefix("line ")
        .and_then(|rest| rest.split_once(':'))
        .and_then(|(line, rest)| Some((line.parse::<usize>().ok()?, rest)));
    parsed.map_or(message.to_owned(), |(line, rest)| format!("line {}:{rest}", line + lines_before))
}

/// Hands over whole records as they arrive.
fn read_pieces(mut input: impl BufRead, mut send: impl FnMut(Vec<u8>)) -> Result<()> {
    let (mut cutter, mut pending, mut first_line) = (Cutter::default(), Vec::new(), 1);
    loop {
        let arrived =
            input.fill_buf().map_err(|error| Error::invalid(format!("cannot read standard input: {error}")))?;
        let (start, count) = (pending.len(), arrived.len());
        pending.extend_from_slice(if cutter.is_json.is_none() {
            arrived.strip_prefix(b"\xef\xbb\xbf").unwrap_or(arrived)
        } else {
            arrived
        });
        input.consume(count);
        if cutter.is_json.is_none() && pending.starts_with(b"\x1f\x8b") {
            return Err(Error::invalid("the input is gzipped; pipe it through zcat"));
        }
        let end = cutter
            .last_end(&mut pending[start..])
            .map(|end| start + end)
            .filter(|_| count > 0)
            .or((count == 0).then_some(pending.len()));
        if let Some(end) = end.filter(|&end| !pending[..end].trim_ascii().is_empty()) {
            let rest = pending.split_off(end);
            first_line += line_count(&pending);
            send(std::mem::replace(&mut pending, rest));
        }
        if count == 0 {
            return Ok(());
        }
        if pending.len() > MAX_RECORD_BYTES {
            return Err(Error::limit(format!(
                "the record at line {first_line} is over 64 MiB; is a quote or a brace left open?"
            )));
        }
    }
}

impl Cutter {
    /// Goes on over these bytes, and returns where the last record in them ends. An array's own brackets and commas
    /// are blanked, which leaves a run of objects.
    fn last_end(&mut self, bytes: &mut [u8]) -> Option<usize> {
        let mut end = None;
        for (position, byte) in bytes.iter_mut().enumerate() {
            self.is_json = self.is_json.or((!byte.is_ascii_whitespace()).then_some(matches!(byte, b'{' | b'[')));
            let (is_json, previous) = (self.is_json == Some(true), std::mem::replace(&mut self.previous, *byte));
            match *byte {
                _ if self.is_escaped => self.is_escaped = false,
                b'\\' if is_json && self.in_quotes => self.is_escaped = true,
                // In CSV a quote opens only a whole field.
                b'"' if is_json
                    || self.in_quotes
                    || matches!(previous, 0 | b'\n' | b',' | b';' | b'\t' | b'|' | b'"') =>
                {
                    self.in_quotes = !self.in_quotes
                }
                _ if self.in_quotes => {}
                b'{' if is_json => self.braces += 1,
                b'}' if is_json => {
                    self.braces = self.braces.saturating_sub(1);
                    end = if self.braces == 0 { Some(position + 1) } else { end };
                }
                b'[' | b']' | b',' if is_json && self.braces == 0 => *byte = b' ',
                b'\n' if self.braces == 0 => end = Some(position + 1),
                _ => {}
            }
        }
        end
    }
}
