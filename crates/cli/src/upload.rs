//! `ogham ingest FILE…`: sending files to the server, which writes a spec for them.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use encoding_rs_io::DecodeReaderBytesBuilder;
use indicatif::{ProgressBar, ProgressStyle};
use ogham_types::{Error, Result, path_segment, quoted};
use serde_json::{Value as Json, json};
use ureq::SendBody;
use ureq::http::Method;

use crate::client::{Client, read_json};

#[derive(clap::Args)]
#[group(id = "unspecified", multiple = true, conflicts_with = "file")]
pub struct Files {
    /// Files on this machine: CSV, TSV, JSON, Parquet, ORC or Avro, compressed or not
    #[arg(value_name = "FILE", required_unless_present = "file")]
    paths: Vec<PathBuf>,
    /// The datasource to load into [default: the first file's name]
    #[arg(long, short, value_name = "NAME")]
    datasource: Option<String>,
    /// The column that holds each row's time
    #[arg(long, value_name = "NAME")]
    time_column: Option<String>,
    /// How times are written: iso, posix, millis, micro, nano, or a pattern such as d/M/yyyy
    #[arg(long, value_name = "FORMAT")]
    time_format: Option<String>,
    /// The encoding of text files that are neither UTF-8 nor compressed, such as windows-1252
    #[arg(long, value_name = "NAME")]
    encoding: Option<String>,
    /// Replace all that the datasource holds, instead of adding to it
    #[arg(long)]
    replace: bool,
    /// Print the spec, and load nothing
    #[arg(long)]
    pub dry_run: bool,
}

/// The server forgets them when this is dropped.
pub struct Uploaded<'a> {
    client: &'a Client,
    ids: Vec<String>,
}

impl Files {
    /// Returns the task that would load the files, for as long as they stay uploaded.
    pub fn upload<'a>(&self, client: &'a Client) -> Result<(Json, Uploaded<'a>)> {
        let mut uploaded = Uploaded { client, ids: Vec::new() };
        for path in &self.paths {
            uploaded.ids.push(self.send(path, client)?);
        }
        let first = self.paths[0].file_name().unwrap_or_default().to_string_lossy();
        let request = json!({
            "inputSource": {"type": "upload", "ids": uploaded.ids},
            "dataSource": self.datasource.as_deref().or(first.split('.').find(|part| !part.is_empty())),
            "timeColumn": self.time_column,
            "timeFormat": self.time_format,
            "replace": self.replace,
        });
        let mut detected = read_json(client.post("/v1/detect", request.to_string().as_bytes())?)?;
        detected["notes"]
            .as_array()
            .into_iter()
            .flatten()
            .filter_map(Json::as_str)
            .for_each(|note| eprintln!("note: {note}"));
        Ok((detected["spec"].take(), uploaded))
    }

    fn send(&self, path: &Path, client: &Client) -> Result<String> {
        let name = path.to_string_lossy();
        let file =
            File::open(path).map_err(|error| Error::invalid(format!("cannot read {}: {error}", quoted(&name))))?;
        let Some(metadata) = file.metadata().ok().filter(|metadata| !metadata.is_dir()) else {
            return Err(Error::invalid(format!("{} is a folder; name the files in it", quoted(&name))));
        };
        let style =
            ProgressStyle::with_template("sending {wide_bar} {bytes} of {total_bytes}").expect("this is a template");
        let bar = ProgressBar::new(metadata.len()).with_style(style);
        let mut reader: Box<dyn Read> = Box::new(bar.wrap_read(file));
        if let Some(label) = &self.encoding {
            let unknown = || {
                Error::invalid(format!(
                    "the encoding {} is unknown; try windows-1252, utf-16le or shift_jis",
                    quoted(label)
                ))
            };
            let encoding = encoding_rs::Encoding::for_label(label.as_bytes()).ok_or_else(unknown)?;
            reader = Box::new(DecodeReaderBytesBuilder::new().encoding(Some(encoding)).build(reader));
        }
        let reply = client.send(
            Method::POST,
            &format!("/v1/uploads?name={}", path_segment(&name)),
            &[],
            SendBody::from_reader(&mut reader),
        );
        bar.finish_and_clear();
        read_json(reply?)?["id"]
            .as_str()
            .map(str::to_owned)
            .ok_or_else(|| crate::client::cut_short("it names no upload"))
    }
}

impl Drop for Uploaded<'_> {
    fn drop(&mut self) {
        // One that is left behind grows old and goes.
        self.ids.iter().for_each(|id| drop(self.client.send(Method::DELETE, &format!("/v1/uploads/{id}"), &[], ())));
    }
}
