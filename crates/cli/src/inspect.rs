//! `ogham inspect`.

use std::fs::File;
use std::path::PathBuf;

use ogham_segment::{BLOCK_ROWS, ColumnReader, Packed, Rows, Segment, map_file};
use ogham_types::{Budget, Error, Result};

use crate::shell::{print_line, table};

#[derive(clap::Args)]
pub struct Options {
    /// A file below `segments/` in a data folder
    segment: PathBuf,
}

pub fn run(Options { segment: path }: Options) -> Result<()> {
    let bytes = File::open(&path).and_then(|file| map_file(&file));
    let bytes = bytes.map_err(|error| Error::invalid(format!("cannot read {}: {error}", path.display())))?;
    let segment = Segment::open(path.to_string_lossy(), bytes, Budget::new(usize::MAX))?;
    let footer = segment.footer();
    let mut rows = Vec::new();
    for column in &footer.columns {
        let reader = segment.column(&column.name)?.expect("the footer lists it");
        for start in (0..footer.rows).step_by(BLOCK_ROWS) {
            reader.read(&Rows::Range(start..footer.rows.min(start + BLOCK_ROWS)))?;
        }
        let encoding = match reader {
            ColumnReader::Numbers(numbers) => format!("packed in {}", widths(numbers.packed())),
            ColumnReader::Strings(strings) => {
                format!("{} strings, ids in {}", strings.dictionary().id_count() - 1, widths(strings.codes()))
            }
            ColumnReader::Sketches(..) => "bytes".into(),
            ColumnReader::Arrays(_) => "offsets and elements".into(),
            ColumnReader::Json(_) => "documents, and a column for each path".into(),
        };
        let parts = column.encoding.parts();
        let sizes =
            parts.iter().map(|(role, part)| format!("{role} {}", part.size_bytes)).collect::<Vec<_>>().join(", ");
        let total = parts.iter().map(|(_, part)| part.size_bytes).sum::<usize>();
        rows.push(vec![column.name.clone(), column.ty.to_string(), encoding, total.to_string(), sizes]);
    }
    print_line(&format!("{} rows in {} bytes, over {}", footer.rows, segment.size_bytes(), footer.time))?;
    print_line(&table(
        &["column", "type", "encoding", "bytes", "parts"].map(String::from),
        rows,
        &[false, false, false, true, false],
    ))?;
    print_line("Every checksum is right, and every value can be read.")
}

fn widths(packed: &Packed) -> String {
    let widths = packed.blocks().iter().map(|block| block.width);
    match (widths.clone().min().unwrap_or(0), widths.max().unwrap_or(0)) {
        (least, most) if least == most => format!("{most} bits"),
        (least, most) => format!("{least} to {most} bits"),
    }
}
