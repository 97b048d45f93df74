//! Turns a file's bytes into a stream of UTF-8. It decompresses gzip and zstd, converts other encodings, and
//! recognises formats that import cannot read.
//!
//! A small compressed file can inflate to any size, so decompression stops at a limit on the ratio.

use std::borrow::Cow;
use std::cell::Cell;
use std::io::{self, Cursor, Read};
use std::rc::Rc;

use encoding_rs::Encoding;
use encoding_rs_io::DecodeReaderBytesBuilder;
use flate2::read::MultiGzDecoder;

use crate::error::{self, Error, ErrorKind, Result};

const GZIP_MAGIC: &[u8] = b"\x1f\x8b";
const ZSTD_MAGIC: &[u8] = b"\x28\xb5\x2f\xfd";
/// The start of a skippable frame. The parallel compressor `pzstd` begins a file with one.
const ZSTD_SKIPPABLE_MAGIC: &[u8] = b"\x50\x2a\x4d\x18";

/// Real files seldom compress beyond a hundredfold. The allowance lets any small file through.
const INFLATION_RATIO_MAX: u64 = 250;
const INFLATION_ALLOWANCE_BYTES: u64 = 64 << 20;
/// How much of a compressed file is inflated on trial before the import starts.
const TRIAL_BYTES: u64 = 1 << 20;

/// For each format: the offset of its signature, the signature, and the advice for the user.
#[rustfmt::skip]
const UNSUPPORTED_FORMATS: [(usize, &[u8], &str); 17] = [
    (0, b"PK\x03\x04", "a zip archive or an Excel workbook; pipe `unzip -p FILE` into `lastn import KS.TABLE -`, or save the sheet as CSV"),
    (0, b"\xfd7zXZ\0", "compressed with xz; pipe `xz -dc FILE` into `lastn import KS.TABLE -`"),
    (4, b"1AY&SY", "compressed with bzip2; pipe `bzip2 -dc FILE` into `lastn import KS.TABLE -`"),
    (0, b"\x04\x22\x4d\x18", "compressed with lz4; pipe `lz4 -dc FILE` into `lastn import KS.TABLE -`"),
    (0, GZIP_MAGIC, "compressed twice; decompress it once with `gzip -d` or `zstd -d`"),
    (0, ZSTD_MAGIC, "compressed twice; decompress it once with `gzip -d` or `zstd -d`"),
    (0, b"7z\xbc\xaf\x27\x1c", "a 7z archive; pipe `7z x -so FILE` into `lastn import KS.TABLE -`"),
    (257, b"ustar\0", "a tar archive; pipe `tar -xOf FILE` into `lastn import KS.TABLE -`"),
    (257, b"ustar  \0", "a tar archive; pipe `tar -xOf FILE` into `lastn import KS.TABLE -`"),
    (0, b"\xd0\xcf\x11\xe0", "an Excel workbook; save the sheet as CSV"),
    (0, b"PGDMP", PG_DUMP),
    (3, b"-- PostgreSQL database", PG_DUMP),
    (0, b"-- MySQL dump", "SQL from mysqldump; write the table as TSV with `mysql --batch -e 'SELECT * FROM t'`"),
    (0, b"SQLite format 3\0", "an SQLite database; write a table as CSV with `sqlite3 -csv -header FILE 'SELECT * FROM t'`"),
    (0, b"ARROW1\0", "in Arrow's Feather format; write it as Parquet"),
    (0, b"Obj\x01", "in Avro's format; write it as Parquet or JSON"),
    (0, b"<?xml", "XML; write it as CSV or JSON"),
];
const PG_DUMP: &str =
    "a dump from pg_dump; write the table as CSV with `psql -c \"\\copy t TO 't.csv' CSV HEADER\"`";

pub(super) type Stream<'a> = Box<dyn Read + 'a>;

/// Decompresses the input, converts it from the encoding that `label` or a byte order mark names, and drops
/// that mark. Other input passes through unchanged.
pub(super) fn decode<'a>(input: impl Read + 'a, label: Option<&str>) -> Result<Stream<'a>> {
    let unknown =
        |label| error::config(format_args!("{label:?} is not an encoding; one example is windows-1252"));
    let encoding = label.map(|label| Encoding::for_label(label.as_bytes()).ok_or_else(|| unknown(label)));
    let mut decoder = DecodeReaderBytesBuilder::new();
    Ok(Box::new(
        decoder.encoding(encoding.transpose()?).utf8_passthru(true).strip_bom(true).build(decompress(input)?),
    ))
}

fn decompress<'a>(input: impl Read + 'a) -> Result<Stream<'a>> {
    let (magic, input) = peek(input, ZSTD_MAGIC.len(), &|| true)?;
    let counted = |input| CountingReader { input, bytes: Rc::default() };
    Ok(if magic.bytes.starts_with(GZIP_MAGIC) {
        let input = counted(input);
        Box::new(LimitedDecoder {
            compressed: input.bytes.clone(),
            bytes: 0,
            decoder: MultiGzDecoder::new(input),
        })
    } else if [ZSTD_MAGIC, ZSTD_SKIPPABLE_MAGIC].contains(&&magic.bytes[..]) {
        let input = counted(input);
        let compressed = input.bytes.clone();
        Box::new(LimitedDecoder {
            compressed,
            bytes: 0,
            decoder: zstd::Decoder::new(input).map_err(unreadable)?,
        })
    } else {
        input
    })
}

/// Decompresses bytes that are in memory, if they are compressed. `admit` is told the size so far, and may refuse it.
pub fn inflate(bytes: &[u8], mut admit: impl FnMut(usize) -> Result<()>) -> Result<Cow<'_, [u8]>> {
    let is_compressed =
        |bytes: &[u8]| [GZIP_MAGIC, ZSTD_MAGIC, ZSTD_SKIPPABLE_MAGIC].iter().any(|it| bytes.starts_with(it));
    if !is_compressed(bytes) {
        return Ok(bytes.into());
    }
    let (mut stream, mut plain) = (decompress(bytes)?, Vec::new());
    let undecodable = |cause| error::invalid(format_args!("cannot decompress the body: {cause}"));
    while stream.by_ref().take(256 << 10).read_to_end(&mut plain).map_err(undecodable)? > 0 {
        admit(plain.len())?;
    }
    if is_compressed(&plain) { Err(error::invalid("the body is compressed twice")) } else { Ok(plain.into()) }
}

/// Fails if the start of a file inflates past the limit. Reading it would fail there too, but only after
/// millions of rows had been parsed.
pub fn check_trial_inflation(file: impl Read) -> Result<()> {
    match decompress(file.take(TRIAL_BYTES)).map(|mut stream| io::copy(&mut stream, &mut io::sink())) {
        Ok(Err(cause)) if cause.kind() == io::ErrorKind::FileTooLarge => Err(unreadable(cause)),
        _ => Ok(()),
    }
}

/// Fails, with advice, if the prefix has the signature of a format that import cannot read.
pub(super) fn check_supported_format(prefix: &[u8]) -> Result<()> {
    let is_there = |at: usize, magic| prefix.get(at..).is_some_and(|rest| rest.starts_with(magic));
    match UNSUPPORTED_FORMATS.iter().find(|&&(at, magic, _)| is_there(at, magic)) {
        Some((_, _, advice)) => Err(error::invalid(format_args!("the file is {advice}"))),
        None => Ok(()),
    }
}

/// The first bytes of a stream.
pub(super) struct Prefix {
    pub bytes: Vec<u8>,
    /// Whether the stream ends with these bytes.
    pub is_whole: bool,
}

/// Returns a copy of up to `limit` bytes, and a stream that starts again from the first byte. Once it has a
/// whole line, it stops early if `is_idle` returns true. A read error after the first line is deferred until
/// the returned stream gets that far.
pub(super) fn peek<'a>(
    mut input: impl Read + 'a,
    limit: usize,
    is_idle: &dyn Fn() -> bool,
) -> Result<(Prefix, Stream<'a>)> {
    let (mut bytes, mut filled, mut has_line) = (vec![0; limit], 0, false);
    let (rest, is_whole): (Stream, _) = loop {
        if filled == limit || (has_line && is_idle()) {
            break (Box::new(input), false);
        }
        match input.read(&mut bytes[filled..]) {
            Ok(0) => break (Box::new(io::empty()), true),
            Ok(count) => {
                has_line |= memchr::memchr2(b'\n', b'\r', &bytes[filled..filled + count]).is_some();
                filled += count;
            }
            Err(cause) if has_line => break (Box::new(FailingReader(cause)), false),
            Err(cause) => return Err(unreadable(cause)),
        }
    };
    bytes.truncate(filled);
    Ok((Prefix { bytes: bytes.clone(), is_whole }, Box::new(Cursor::new(bytes).chain(rest))))
}

pub(super) fn unreadable(cause: io::Error) -> Error {
    error::new(ErrorKind::Io, format_args!("cannot read the file: {cause}"))
}

/// Fails if the data has grown so much that the file is probably a decompression bomb.
pub(super) fn check_inflation(compressed_bytes: u64, inflated_bytes: u64) -> io::Result<()> {
    if inflated_bytes <= INFLATION_ALLOWANCE_BYTES + compressed_bytes.saturating_mul(INFLATION_RATIO_MAX) {
        return Ok(());
    }
    Err(io::Error::new(
        io::ErrorKind::FileTooLarge,
        format!(
            "it inflates past the limit of {} MiB plus {INFLATION_RATIO_MAX} times its size; if that is meant, \
         import it as plain text",
            INFLATION_ALLOWANCE_BYTES >> 20
        ),
    ))
}

/// Returns the error that `peek` deferred.
struct FailingReader(io::Error);

impl Read for FailingReader {
    fn read(&mut self, _: &mut [u8]) -> io::Result<usize> {
        Err(io::Error::new(self.0.kind(), self.0.to_string()))
    }
}

/// Counts the compressed bytes that a decoder has taken.
struct CountingReader<'a> {
    input: Stream<'a>,
    bytes: Rc<Cell<u64>>,
}

impl Read for CountingReader<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.input.read(buffer).inspect(|&count| self.bytes.set(self.bytes.get() + count as u64))
    }
}

/// A decompressor that fails when its output passes the limit of `check_inflation`.
struct LimitedDecoder<R> {
    decoder: R,
    compressed: Rc<Cell<u64>>,
    bytes: u64,
}

impl<R: Read> Read for LimitedDecoder<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.decoder.read(buffer).map_err(|cause| match cause.kind() {
            io::ErrorKind::UnexpectedEof => io::Error::other("its compressed data is cut short"),
            _ => cause,
        })?;
        self.bytes += count as u64;
        check_inflation(self.compressed.get(), self.bytes).map(|()| count)
    }
}
