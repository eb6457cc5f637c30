//! Getting at an input's bytes. Compression is told by its first bytes, whatever the file is called.

use std::fs::File;
use std::io::{self, BufReader, Cursor, Read};
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::Arc;

use encoding_rs_io::DecodeReaderBytesBuilder;
use ogham_types::{Error, ErrorKind, Result};

use crate::Input;
use crate::sources::{Content, Resuming};

const ZIP_MARK: &[u8] = b"PK\x03\x04";
const TAR_MARK_AT: usize = 257;

pub(crate) type Reader = Box<dyn Read + Send>;

pub(crate) struct Opened {
    /// The first few bytes, which `reader` gives too.
    pub start: Vec<u8>,
    pub reader: Reader,
    is_compressed: bool,
}

/// A file that threads read at once, each at a position of its own.
#[derive(Clone)]
pub(crate) struct SharedFile {
    pub file: Arc<File>,
    pub size_bytes: u64,
    pub position: u64,
}

impl SharedFile {
    fn new(file: Arc<File>) -> io::Result<Self> {
        Ok(Self { size_bytes: file.metadata()?.len(), file, position: 0 })
    }

    pub fn reader_at(&self, position: u64) -> BufReader<Self> {
        BufReader::new(Self { position, ..self.clone() })
    }

    pub fn bytes_at(&self, position: u64, length: usize) -> io::Result<bytes::Bytes> {
        // A damaged length must not size the buffer.
        let mut bytes = vec![0; length.min(self.size_bytes as usize + 1)];
        self.file.read_exact_at(&mut bytes, position).map(|()| bytes.into())
    }
}

impl Read for SharedFile {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.file.read_at(buffer, self.position).inspect(|&count| self.position += count as u64)
    }
}

impl io::Seek for SharedFile {
    fn seek(&mut self, to: io::SeekFrom) -> io::Result<u64> {
        let position = match to {
            io::SeekFrom::Start(position) => Some(position),
            io::SeekFrom::End(offset) => self.size_bytes.checked_add_signed(offset),
            io::SeekFrom::Current(offset) => self.position.checked_add_signed(offset),
        };
        self.position = position.ok_or(io::ErrorKind::InvalidInput)?;
        Ok(self.position)
    }
}

fn peeked(mut reader: Reader, is_compressed: bool) -> io::Result<Opened> {
    let mut start = Vec::new();
    reader.by_ref().take(TAR_MARK_AT as u64 + 8).read_to_end(&mut start)?;
    Ok(Opened { reader: Box::new(Cursor::new(start.clone()).chain(reader)), start, is_compressed })
}

fn decoder_for(start: &[u8]) -> Option<fn(Reader) -> io::Result<Reader>> {
    Some(match start {
        [0x1f, 0x8b, ..] => |raw| Ok(Box::new(flate2::read::MultiGzDecoder::new(raw))),
        [b'B', b'Z', b'h', b'1'..=b'9', 0x31 | 0x17, 0x41 | 0x72, 0x59 | 0x45, 0x26 | 0x38, ..] => {
            |raw| Ok(Box::new(bzip2::read::MultiBzDecoder::new(raw)))
        }
        [0xfd, b'7', b'z', b'X', b'Z', 0, ..] => |raw| Ok(Box::new(liblzma::read::XzDecoder::new_multi_decoder(raw))),
        [0x28, 0xb5, 0x2f, 0xfd, ..] | [0x50..=0x5f, 0x2a, 0x4d, 0x18, ..] => {
            |raw| Ok(Box::new(zstd::Decoder::new(raw)?))
        }
        [0xff, 6, 0, 0, b's', b'N', b'a', b'P', b'p', b'Y', ..] => {
            |raw| Ok(Box::new(snap::read::FrameDecoder::new(raw)))
        }
        _ => return None,
    })
}

impl Input {
    pub(crate) fn open(&self) -> Result<Opened> {
        let open = || {
            let reader: Reader = match &self.content {
                Content::File(path) => Box::new(File::open(path)?),
                Content::Scratch(file) => Box::new(SharedFile::new(file.clone())?),
                Content::Memory(bytes) => Box::new(Cursor::new(bytes.clone())),
                Content::Remote(remote, cancel) => Box::new(Resuming::new(remote.clone(), cancel.clone())),
                Content::Rows(_) => Box::new(io::empty()),
            };
            let raw = peeked(reader, false)?;
            match decoder_for(&raw.start) {
                Some(decoder) => peeked(decoder(raw.reader)?, true),
                None => Ok(raw),
            }
        };
        let opened = open().map_err(unreadable)?;
        let packing = match opened.start[..] {
            _ if decoder_for(&opened.start).is_some() => "compressing twice",
            _ if opened
                .start
                .get(TAR_MARK_AT..)
                .is_some_and(|mark| [&b"ustar\x0000"[..], b"ustar  \0"].contains(&mark)) =>
            {
                "a tar archive"
            }
            [0x04, 0x22, 0x4d, 0x18, ..] => "LZ4",
            [b'7', b'z', 0xbc, 0xaf, ..] => "a 7z archive",
            _ => return Ok(opened),
        };
        Err(Error::invalid(format!("{packing} is not implemented; unpack it first")))
    }

    /// Whether bytes that start so would be unpacked to be read.
    pub fn is_packed(start: &[u8]) -> bool {
        decoder_for(start).is_some() || start.starts_with(ZIP_MARK)
    }

    /// Its bytes, for a reader that takes no archive.
    pub fn decompressed(&self) -> Result<impl Read + use<>> {
        Ok(self.open_one()?.reader)
    }

    fn open_one(&self) -> Result<Opened> {
        let opened = Some(self.open()?).filter(|opened| !opened.is_archive());
        opened.ok_or_else(|| Error::invalid("a zip archive is not implemented here; use gzip"))
    }

    /// Its text, as UTF-8.
    pub fn text(&self) -> Result<impl Read + use<>> {
        Ok(self.open_one()?.into_text())
    }

    /// For a format that is read out of order. What is not a plain file is copied into `scratch`.
    pub(crate) fn seekable(&self, mut opened: Opened, scratch: &Path) -> Result<SharedFile> {
        let file = match &self.content {
            Content::File(path) if !opened.is_compressed => File::open(path).map_err(unreadable)?.into(),
            Content::Scratch(file) if !opened.is_compressed => file.clone(),
            _ => copied(&mut opened.reader, scratch)?.into(),
        };
        SharedFile::new(file).map_err(unreadable)
    }

    /// The files in a zip archive, each of which is unpacked into `scratch` when its turn comes.
    pub(crate) fn members(
        &self,
        opened: Opened,
        scratch: &Path,
    ) -> Result<impl Iterator<Item = Result<Input>> + Send + use<>> {
        let malformed =
            |error: zip::result::ZipError| Error::invalid(format!("it cannot be read as a zip archive: {error}"));
        let mut archive = zip::ZipArchive::new(self.seekable(opened, scratch)?.reader_at(0)).map_err(malformed)?;
        if ["[Content_Types].xml", "mimetype"].iter().any(|name| archive.index_for_name(name).is_some()) {
            return Err(Error::invalid("it is a spreadsheet or another office document; save it as CSV"));
        }
        let (archive_name, archive_len, scratch) = (self.name.clone(), archive.len(), scratch.to_owned());
        let mut member = move |index: usize| {
            let mut entry = archive.by_index(index).map_err(malformed)?;
            let name = String::from_utf8_lossy(entry.name_raw()).into_owned();
            let is_data = entry.is_file()
                && !name
                    .split('/')
                    .any(|part| part.starts_with('.') && !matches!(part, "." | "..") || part == "__MACOSX");
            is_data
                .then(|| Ok(Input::in_scratch_file(&format!("{archive_name}/{name}"), copied(&mut entry, &scratch)?)))
                .transpose()
        };
        Ok((0..archive_len).filter_map(move |index| member(index).transpose()))
    }
}

impl Opened {
    pub fn is_archive(&self) -> bool {
        self.start.starts_with(ZIP_MARK)
    }

    /// The `type` of its format, if that is a binary one with a mark of its own.
    pub fn binary_format(&self) -> Option<&'static str> {
        match self.start[..] {
            [b'P', b'A', b'R', b'1', ..b' ', ..] => Some("parquet"),
            [b'O', b'b', b'j', 1, ..] => Some("avro_ocf"),
            [b'O', b'R', b'C', ref rest @ ..]
                if rest.iter().any(|byte| byte.is_ascii_control() && !byte.is_ascii_whitespace()) =>
            {
                Some("orc")
            }
            _ => None,
        }
    }

    pub fn into_text(self) -> Reader {
        Box::new(DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(self.reader))
    }
}

fn copied(reader: &mut dyn Read, scratch: &Path) -> Result<File> {
    let mut copy = tempfile::tempfile_in(scratch).map_err(|error| Error::storage("make a scratch file", error))?;
    io::copy(&mut BufReader::with_capacity(1 << 16, reader), &mut copy).map_err(unreadable)?;
    Ok(copy)
}

pub(crate) fn unreadable(error: io::Error) -> Error {
    match error.get_ref().and_then(|cause| cause.downcast_ref::<Error>()) {
        Some(cause) if matches!(cause.kind, ErrorKind::Cancelled | ErrorKind::Timeout) => cause.clone(),
        _ => Error::invalid(format!("it cannot be read to its end: {error}")),
    }
}
