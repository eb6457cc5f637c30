//! Files on the server's own machine.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use globset::{GlobBuilder, GlobMatcher};
use ogham_types::json::Node;
use ogham_types::{Error, Result, quoted};
use walkdir::WalkDir;

use super::Content;
use crate::{Input, ReadPolicy};

#[derive(Clone, Debug)]
pub enum Location {
    File(PathBuf),
    /// The files below a folder whose paths within it match.
    Search {
        folder: PathBuf,
        pattern: GlobMatcher,
    },
}

impl Location {
    pub(super) fn from_json(node: &Node, warnings: &mut Vec<String>) -> Result<Vec<Self>> {
        node.warn_of_unknown_keys("type baseDir filter files systemFields", warnings);
        let mut locations = node.list("files", |file| Ok(Location::File(file.str()?.into())))?;
        if let Some(folder) = node.optional("baseDir", Node::str)? {
            // In Druid's filter only `*` and `?` are special, and it is the file's name that must match.
            let name = |filter: &str| {
                filter
                    .split('*')
                    .map(|part| part.split('?').map(globset::escape).collect::<Vec<_>>().join("?"))
                    .collect::<Vec<_>>()
                    .join("*")
            };
            let pattern = node.require("filter")?.parsed(|filter| glob(&format!("**/{}", name(filter))))?;
            locations.insert(0, Location::Search { folder: folder.into(), pattern });
        }
        if locations.is_empty() {
            return Err(node.error("give [files], or [baseDir] and [filter]"));
        }
        Ok(locations)
    }

    /// Reads Hadoop's `inputSpec`.
    pub(super) fn from_hadoop(node: &Node, warnings: &mut Vec<String>) -> Result<Vec<Self>> {
        node.warn_of_unknown_keys("type paths inputFormat", warnings);
        node.require("paths")?.parsed(|paths| split_outside_braces(paths).map(hadoop_location).collect())
    }

    /// Each file once.
    pub(super) fn inputs(locations: &[Self], policy: &ReadPolicy) -> Result<Vec<Input>> {
        let (mut inputs, mut seen) = (Vec::new(), HashSet::new());
        for location in locations {
            for path in location.paths(policy)? {
                let (resolved, name) = (policy.resolve(&path)?, path.to_string_lossy());
                if !resolved.is_file() {
                    return Err(Error::invalid(format!(
                        "{} is not a regular file; for a folder, use [baseDir] and [filter]",
                        quoted(&name)
                    )));
                }
                inputs.extend(
                    seen.insert(resolved.clone())
                        .then(|| Input { name: name.into(), content: Content::File(resolved) }),
                );
            }
        }
        Ok(inputs)
    }

    fn paths(&self, policy: &ReadPolicy) -> Result<Vec<PathBuf>> {
        let (folder, pattern) = match self {
            Self::File(path) => return Ok(vec![path.clone()]),
            Self::Search { folder, pattern } => (folder, pattern),
        };
        let (root, name) = (policy.resolve(folder)?, quoted(&folder.to_string_lossy()));
        let mut paths = Vec::new();
        for entry in WalkDir::new(&root).follow_links(true).sort_by_file_name().into_iter().filter_entry(|entry| {
            policy.allows(entry.path()) && (!entry.file_type().is_dir() || policy.resolve(entry.path()).is_ok())
        }) {
            let entry = entry.map_err(|error| Error::invalid(format!("cannot list {name}: {error}")))?;
            let inside = entry.path().strip_prefix(&root).expect("the walk stays below its root");
            paths.extend((entry.file_type().is_file() && pattern.is_match(inside)).then(|| folder.join(inside)));
        }
        if paths.is_empty() {
            return Err(Error::invalid(format!(
                "no file in {name} matches {}",
                quoted(pattern.glob().glob().trim_start_matches("**/"))
            )));
        }
        Ok(paths)
    }
}

pub(super) fn glob(pattern: &str) -> Result<GlobMatcher> {
    // In Java `**` crosses folders even within a name, as in `**.json`.
    let parts =
        pattern.split('/').map(|part| if part == "**" { part.into() } else { part.replace("**", "{*,*/**/*}") });
    let glob = GlobBuilder::new(&Vec::from_iter(parts).join("/")).literal_separator(true).build();
    glob.map(|glob| glob.compile_matcher()).map_err(|error| Error::invalid(error.to_string()))
}

fn split_outside_braces(paths: &str) -> impl Iterator<Item = &str> {
    let mut depth = 0;
    let is_separator = move |char| {
        depth += i32::from(char == '{') - i32::from(char == '}');
        char == ',' && depth == 0
    };
    paths.split(is_separator).map(str::trim)
}

/// A file, a glob, or a folder, of which Hadoop reads the files whose names do not start with `_` or `.`.
fn hadoop_location(path: &str) -> Result<Location> {
    let path = crate::policy::local_path(path)?;
    Ok(match path.find(['*', '?', '[', '{']) {
        Some(wild) => {
            let (folder, pattern) = path.split_at(path[..wild].rfind('/').map_or(0, |slash| slash + 1));
            Location::Search { folder: Path::new(".").join(folder), pattern: glob(pattern)? }
        }
        None if Path::new(path).is_dir() => Location::Search { folder: path.into(), pattern: glob("[!_.]*")? },
        None => Location::File(path.into()),
    })
}

#[cfg(test)]
mod tests {
    #[test]
    fn two_stars_cross_folders_and_one_does_not() {
        let paths = ["a.json", "logs/a.json", "logs/2024/a.json", "logs/a.csv"];
        let matches = |pattern| paths.map(|path| u8::from(super::glob(pattern).unwrap().is_match(path)));
        assert_eq!(
            ["**.json", "**/*.json", "logs/**.json", "*.json", "logs/**"].map(matches),
            [[1, 1, 1, 0], [1, 1, 1, 0], [0, 1, 1, 0], [1, 0, 0, 0], [0, 1, 1, 1]]
        );
    }
}
