//! The `inputSource` of a spec, and the inputs that it stands for.

mod http;
mod local;
mod remote;
mod s3;

use std::fs::File;
use std::path::PathBuf;
use std::sync::Arc;

use bytes::Bytes;
use ogham_types::json::Node;
use ogham_types::time::{Interval, Zone};
use ogham_types::{Cancel, Result};
use serde_json::Value as Json;

pub(crate) use self::http::Download;
use self::local::Location;
pub(crate) use self::remote::{Remote, Resuming};
use self::s3::S3;
use crate::{Access, Part};

const TYPES: [&str; 8] = ["local", "inline", "http", "s3", "druid", "combining", "upload", "static"];

#[derive(Clone)]
pub enum Source {
    /// Inputs that are known without looking anywhere.
    Given(Vec<Input>),
    Local(Vec<Location>),
    S3(Box<S3>),
    Datasource(Stored),
    Combined(Vec<Source>),
}

/// Some rows of a datasource.
#[derive(Clone)]
pub struct Stored {
    pub datasource: String,
    pub interval: Interval,
    pub filter: Option<Json>,
}

/// One file, one body of text, or some rows.
#[derive(Clone)]
pub struct Input {
    pub name: Arc<str>,
    pub(crate) content: Content,
}

#[derive(Clone)]
pub(crate) enum Content {
    File(PathBuf),
    /// A file with no name, which goes when its last user does.
    Scratch(Arc<File>),
    Memory(Bytes),
    Remote(Arc<dyn Remote>, Cancel),
    Rows(Arc<dyn Part>),
}

impl Input {
    /// With an empty name, messages name no file.
    pub fn in_memory(name: &str, bytes: Bytes) -> Self {
        Self { name: name.into(), content: Content::Memory(bytes) }
    }

    pub fn in_scratch_file(name: &str, file: File) -> Self {
        Self { name: name.into(), content: Content::Scratch(file.into()) }
    }

    /// Has a wait for another machine end with `cancel`.
    pub fn until(mut self, cancel: &Cancel) -> Self {
        if let Content::Remote(_, own) = &mut self.content {
            *own = cancel.clone();
        }
        self
    }

    pub fn of_rows(name: &str, rows: Arc<dyn Part>) -> Self {
        Self { name: name.into(), content: Content::Rows(rows) }
    }
}

impl Source {
    pub fn from_json(node: &Node, access: &Access, warnings: &mut Vec<String>) -> Result<Self> {
        node.refuse(&["systemFields"])?;
        match node.required_str("type")? {
            "inline" => {
                node.warn_of_unknown_keys("type data", warnings);
                let bytes = Bytes::copy_from_slice(node.required_str("data")?.as_bytes());
                Ok(Self::Given(vec![Input::in_memory("inline", bytes)]))
            }
            "local" => Location::from_json(node, warnings).map(Self::Local),
            "static" => Location::from_hadoop(node, warnings).map(Self::Local),
            "http" => Download::from_json(node, &access.fetch, warnings).map(Self::Given),
            "s3" | "static-s3" => Ok(Self::S3(S3::from_json(node, &access.fetch, warnings)?.into())),
            "upload" => node
                .require("ids")?
                .items()
                .iter()
                .map(|id| id.parsed(|id| access.uploads.get(id)))
                .collect::<Result<_>>()
                .map(Self::Given),
            "druid" | "ingestSegment" => {
                node.warn_of_unknown_keys(
                    "type dataSource interval filter dimensions metrics maxInputSegmentBytesPerTask",
                    warnings,
                );
                node.refuse(&["segments", "dimensions", "metrics"])?;
                Ok(Self::Datasource(Stored {
                    datasource: node.required_str("dataSource")?.to_owned(),
                    interval: node.require("interval")?.parsed(|text| Interval::parse(text, &Zone::UTC))?,
                    filter: node.get("filter").map(|filter| filter.json.clone()),
                }))
            }
            "combining" => {
                node.warn_of_unknown_keys("type delegates", warnings);
                node.require("delegates")?;
                node.list("delegates", |part| Self::from_json(part, access, warnings)).map(Self::Combined)
            }
            other => Err(node.unknown("input source", other, &TYPES)),
        }
    }

    /// Whether it has bytes, which a format must read.
    pub fn needs_format(&self) -> bool {
        match self {
            Self::Datasource(_) => false,
            Self::Combined(parts) => parts.iter().any(Self::needs_format),
            _ => true,
        }
    }

    /// In the order given, and by name within a folder. `stored` gives the inputs of a datasource.
    pub fn inputs(&self, access: &Access, stored: &dyn Fn(&Stored) -> Result<Vec<Input>>) -> Result<Vec<Input>> {
        match self {
            Self::Given(inputs) => Ok(inputs.clone()),
            Self::Local(locations) => Location::inputs(locations, &access.read),
            Self::S3(s3) => s3.inputs(),
            Self::Datasource(rows) => stored(rows),
            Self::Combined(parts) => {
                Ok(parts.iter().map(|part| part.inputs(access, stored)).collect::<Result<Vec<_>>>()?.concat())
            }
        }
    }
}
