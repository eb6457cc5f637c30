//! A lookup that is read from a file, the newest file of a folder, or a URL.

use std::io::BufReader;

use ogham_input::{Access, Fields, Format, Input, Records, Splits};
use ogham_storage::Store;
use ogham_types::document::java_print;
use ogham_types::json::Node;
use ogham_types::{Error, Result, did_you_mean, quoted};
use regex::Regex;
use serde_json::{Map, Value as Json};

use crate::feed::Add;

pub(crate) struct File {
    access: Access,
    address: String,
    /// For a folder: which names count.
    pattern: Option<Regex>,
    /// `None` for JSON objects whose every entry is a key and its value.
    format: Option<Format>,
    /// The fields of the key and the value, which by default are the first two.
    fields: [Option<String>; 2],
}

impl File {
    pub fn from_json(node: &Node, access: &Access, warnings: &mut Vec<String>) -> Result<Self> {
        node.warn_of_unknown_keys(
            "type uri uriPrefix fileRegex versionRegex namespaceParseSpec pollPeriod maxHeapPercentage",
            warnings,
        );
        let regex = node.get("fileRegex").or(node.get("versionRegex"));
        let (address, pattern) = match (node.get("uri"), node.get("uriPrefix")) {
            (Some(uri), None) if regex.is_none() => (uri, None),
            (None, Some(prefix)) => {
                let whole = Regex::new(&format!("^(?:{})$", regex.map_or(Ok(".*"), |regex| regex.str())?));
                (prefix, Some(whole.map_err(|error| node.error(format_args!("[fileRegex] is not usable: {error}")))?))
            }
            _ => return Err(node.error("give [uri], or else [uriPrefix] with any [fileRegex]")),
        };
        address.parsed(|address| access.check_address(address))?;

        let parse_spec = node.require("namespaceParseSpec")?;
        parse_spec.warn_of_unknown_keys(
            "format columns keyColumn valueColumn delimiter listDelimiter hasHeaderRow skipHeaderRows keyFieldName valueFieldName",
            warnings,
        );
        let field = |key| parse_spec.optional(key, Node::str).map(|name| name.map(str::to_owned));
        let (format, fields) = match parse_spec.required_str("format")? {
            "simpleJson" => (None, [None, None]),
            "customJson" => {
                let [key, value] =
                    ["keyFieldName", "valueFieldName"].map(|key| parse_spec.required_str(key).map(str::to_owned));
                (Some(Format::Json), [Some(key?), Some(value?)])
            }
            kind @ ("csv" | "tsv") => (
                Some(Format::from_json(&parse_spec, kind, &mut Vec::new())?),
                [field("keyColumn")?, field("valueColumn")?],
            ),
            other => {
                return Err(parse_spec.unknown("lookup format", other, &["csv", "tsv", "customJson", "simpleJson"]));
            }
        };
        if fields[0].is_some() != fields[1].is_some() {
            return Err(parse_spec.error("give both [keyColumn] and [valueColumn], or neither"));
        }
        Ok(Self { access: access.clone(), address: address.str()?.to_owned(), pattern, format, fields })
    }

    /// Returns what tells this version of the file from others, if anything does. If that is `known`, reads nothing.
    pub fn load(&self, known: Option<&str>, store: &Store, add: Add) -> Result<Option<String>> {
        let is_wanted = self.pattern.as_ref().map(|pattern| |name: &str| pattern.is_match(name));
        let (input, stamp) = self.access.newest(&self.address, is_wanted)?;
        if stamp.is_none() || stamp.as_deref() != known {
            match &self.format {
                Some(format) => self.read_records(input, format, store, add)?,
                None => read_objects(&input, add)
                    .map_err(|error| error.within(format_args!("file {}", quoted(&input.name))))?,
            }
        }
        Ok(stamp)
    }

    fn read_records(&self, input: Input, format: &Format, store: &Store, add: Add) -> Result<()> {
        let mut named: Vec<String> = self.fields.iter().flatten().cloned().collect();
        named.dedup();
        let fields = Fields { discovers: named.is_empty(), time: named.iter().take(1).cloned().collect(), named };
        let (mut splits, mut absent) =
            (Splits::new(vec![input], format.clone(), fields.clone(), store.scratch_folder()), None);
        let visit = &mut |records: Records| {
            if let Some(problem) = records.rejected.first() {
                return Err(Error::invalid(problem.to_string()));
            }
            let columns = [0, if fields.named.len() == 1 { 0 } else { 1 }];
            if records.rows() > 0 && absent != Some(None) {
                absent = Some(columns.iter().find(|&&column| records.is_present.get(column) != Some(&true)).map(
                    |&column| {
                        let Some(name) = records.names.get(column) else {
                            return "the file has only one column".to_owned();
                        };
                        format!(
                            "no row has the field {}{}",
                            quoted(name),
                            did_you_mean(name, records.other_names.iter().map(String::as_str))
                        )
                    },
                ));
            }
            let text = |column: usize, row: usize| as_text(&records.json(records.columns.get(column)?[row])?);
            let mut entries = (0..records.rows()).filter_map(|row| text(columns[0], row).zip(text(columns[1], row)));
            entries.try_for_each(|(key, value)| add(&key, &value))
        };
        while let Some(split) = splits.next_split()? {
            split.parse(&fields, visit)?;
        }
        absent.flatten().map_or(Ok(()), |fault| Err(Error::invalid(fault)))
    }
}

fn as_text(json: &Json) -> Option<String> {
    (!json.is_null()).then(|| java_print(json))
}

fn read_objects(input: &Input, add: Add) -> Result<()> {
    for object in serde_json::Deserializer::from_reader(BufReader::new(input.text()?)).into_iter::<Map<String, Json>>()
    {
        let object = object.map_err(|error| Error::invalid(format!("it must hold JSON objects: {error}")))?;
        object
            .iter()
            .filter_map(|(key, value)| Some((key, as_text(value)?)))
            .try_for_each(|(key, value)| add(key, &value))?;
    }
    Ok(())
}
