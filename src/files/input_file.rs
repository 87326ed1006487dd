//! Where files are: paths, folders, globs, standard input, object stores and zip archives.

use std::{
    fmt,
    fs::{self, File},
    io::{self, Read},
    path::{Path, PathBuf},
    sync::{Arc, LazyLock},
    time::SystemTime,
};

use anyhow::{Context, Result, bail, ensure};
use bytes::{Buf, Bytes};
use futures::{StreamExt, TryStreamExt, stream::BoxStream};
use glob::{MatchOptions, Pattern};
use object_store::{GetOptions, ObjectMeta, ObjectStore, ObjectStoreExt};
use tokio::runtime::{Builder, Runtime};
use zip::ZipArchive;

use super::archive::ZipMember;
use crate::store::{self, Objects};

const WILDCARDS: [char; 3] = ['*', '?', '['];
const GLOB: MatchOptions =
    MatchOptions { case_sensitive: true, require_literal_separator: true, require_literal_leading_dot: true };
/// What lies beside exports and is not one.
const NOT_EVENTS: [&str; 8] = ["md", "pdf", "crc", "tmp", "part", "md5", "sha256", "toml"];
const NOTES: [&str; 2] = ["readme", "license"];
/// Stands between the name of an archive and that of a file in it.
const WITHIN: &str = "!/";
/// Each request ends well within the client's time-out, however large the object is.
const RANGE_BYTES: u64 = 8 << 20;

#[derive(Debug, Clone)]
pub struct InputFile {
    name: String,
    location: Location,
    /// 0 for a pipe.
    pub size: u64,
    pub modified: SystemTime,
}

#[derive(Debug, Clone)]
enum Location {
    File(PathBuf),
    Pipe(PathBuf),
    Stdin,
    Object(Arc<dyn ObjectStore>, Box<ObjectMeta>),
    /// With the identity of its archive.
    Member(String, ZipMember),
}

impl InputFile {
    /// The files that the paths name, each once. A folder or glob may hold none.
    pub fn all(paths: &[impl AsRef<Path>]) -> Result<Vec<Self>> {
        let mut files = Vec::new();
        for path in paths.iter().map(AsRef::as_ref) {
            find(path, &mut files).with_context(|| format!("cannot read {}", path.display()))?;
        }
        let mut seen = hashbrown::HashSet::new();
        files.retain(|file| seen.insert(file.identity()));
        Ok(files)
    }

    /// The files in this one, which is `archive`.
    pub(super) fn members(&self, archive: ZipArchive<File>, stored_bytes: u64) -> Result<Vec<Self>> {
        ensure!(!matches!(self.location, Location::Member(..)), "an archive within an archive is not read: unpack it");
        let mut members = ZipMember::all(archive, stored_bytes)?;
        members.retain(|member| member.name.split('/').all(|part| part == "." || may_hold_events(part)));
        members.sort_by(|a, b| a.name.cmp(&b.name));
        let identity = self.identity();
        let file = |member: ZipMember| Self {
            name: format!("{}{WITHIN}{}", self.name, member.name.replace(char::is_control, " ")),
            size: member.size,
            modified: self.modified,
            location: Location::Member(identity.clone(), member),
        };
        Ok(members.into_iter().map(file).collect())
    }

    /// Given a file's identity, that and those of the archives that it may be in.
    pub(super) fn with_archives(identity: &str) -> impl Iterator<Item = &str> {
        identity.match_indices(WITHIN).map(|(at, _)| &identity[..at]).chain([identity])
    }

    /// For a file in an archive, the most bytes that it may expand to.
    pub(super) fn allowance(&self) -> Option<u64> {
        if let Location::Member(_, member) = &self.location { Some(member.allowance) } else { None }
    }

    pub(super) fn is_remote(&self) -> bool {
        matches!(self.location, Location::Object(..))
    }

    /// The same for all the ways to name one file.
    pub fn identity(&self) -> String {
        if let Location::Member(archive, member) = &self.location {
            return format!("{archive}{WITHIN}{}", member.name);
        }
        let real = self.path().and_then(|path| path.canonicalize().ok());
        real.map_or_else(|| self.name.clone(), |path| path.to_string_lossy().into_owned())
    }

    /// The path of a regular file.
    pub fn path(&self) -> Option<&Path> {
        if let Location::File(path) = &self.location { Some(path) } else { None }
    }

    /// Whether it can be read only once.
    pub fn is_pipe(&self) -> bool {
        matches!(self.location, Location::Pipe(_) | Location::Stdin)
    }

    pub(super) fn open(&self) -> io::Result<Box<dyn Read + Send>> {
        Ok(match &self.location {
            Location::File(path) | Location::Pipe(path) => Box::new(File::open(path)?),
            Location::Stdin => Box::new(io::stdin()),
            Location::Member(_, member) => Box::new(member.extract()?),
            Location::Object(store, meta) => Box::new(ObjectDownload::new(Arc::clone(store), (**meta).clone())),
        })
    }
}

impl fmt::Display for InputFile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.name)
    }
}

fn find(path: &Path, files: &mut Vec<InputFile>) -> Result<()> {
    let text = path.to_string_lossy();
    match text.split_once("://") {
        _ if text == "-" => {
            let name = "standard input".to_owned();
            files.push(InputFile { name, location: Location::Stdin, size: 0, modified: SystemTime::UNIX_EPOCH });
        }
        Some(("file", _)) => match url::Url::parse(&text)?.to_file_path() {
            Ok(path) => find(&path, files)?,
            Err(()) => bail!("a file URL has three slashes: file:///path"),
        },
        Some((scheme, rest)) => files.extend(wait_for(objects(scheme, rest))?),
        None if text.contains(WILDCARDS) && !path.exists() => {
            glob::glob_with(&text, GLOB)?.try_for_each(|path| walk(&path?, files))?;
        }
        None => walk(path, files)?,
    }
    Ok(())
}

fn walk(path: &Path, files: &mut Vec<InputFile>) -> Result<()> {
    let metadata = fs::metadata(path)?;
    if metadata.is_dir() {
        let mut entries = fs::read_dir(path)?.map(|entry| Ok(entry?.path())).collect::<io::Result<Vec<_>>>()?;
        entries.retain(|entry| {
            entry.file_name().is_some_and(|name| may_hold_events(&name.to_string_lossy()))
                && (entry.is_file() || entry.is_dir())
        });
        entries.sort();
        return entries.iter().try_for_each(|entry| walk(entry, files));
    }
    let location = if metadata.is_file() { Location::File(path.into()) } else { Location::Pipe(path.into()) };
    let name = path.display().to_string();
    files.push(InputFile { name, location, size: metadata.len(), modified: metadata.modified()? });
    Ok(())
}

/// Spark and its like mark their own files with `_` or `.`.
fn may_hold_events(name: &str) -> bool {
    let (stem, extension) = name.rsplit_once('.').unwrap_or((name, ""));
    let is_one_of = |text: &str, names: &[&str]| names.iter().any(|name| name.eq_ignore_ascii_case(text));
    !name.starts_with(['.', '_']) && !is_one_of(extension, &NOT_EVENTS) && !is_one_of(stem, &NOTES)
}

async fn objects(scheme: &str, rest: &str) -> Result<Vec<InputFile>> {
    let (bucket, key) = rest.split_once('/').unwrap_or((rest, ""));
    let settings = store::Settings { url: Some(format!("{scheme}://{bucket}")), ..store::Settings::default() };
    let store = Objects::connect(&settings, Path::new(""))?.raw();
    let pattern = key.contains(WILDCARDS).then(|| Pattern::new(key)).transpose()?;
    let folder = key.find(WILDCARDS).map_or(key, |at| key[..at].rsplit_once('/').map_or("", |(folder, _)| folder));
    let folder = object_store::path::Path::parse(folder)?;
    let mut found = match store.head(&folder).await {
        Ok(object) if pattern.is_none() && object.size > 0 => vec![object],
        _ => store.list(Some(&folder)).try_collect().await?,
    };
    found.retain(|object| match &pattern {
        Some(pattern) => pattern.matches_with(object.location.as_ref(), GLOB),
        None => object.location.prefix_match(&folder).into_iter().flatten().all(|part| may_hold_events(part.as_ref())),
    });
    found.sort_by(|a, b| a.location.cmp(&b.location));
    let file = |object: ObjectMeta| InputFile {
        name: format!("{scheme}://{bucket}/{}", object.location),
        size: object.size,
        modified: object.last_modified.into(),
        location: Location::Object(Arc::clone(&store), object.into()),
    };
    Ok(found.into_iter().map(file).collect())
}

/// Works on any thread, also on one of another runtime.
fn wait_for<T>(work: impl Future<Output = T>) -> T {
    static RUNTIME: LazyLock<Runtime> =
        LazyLock::new(|| Builder::new_multi_thread().worker_threads(1).enable_all().build().expect("a thread starts"));
    let _entered = RUNTIME.enter();
    futures::executor::block_on(tokio::task::unconstrained(work))
}

/// Reads an object in ranges, a few ahead. It fails if the object is replaced meanwhile.
struct ObjectDownload {
    ranges: BoxStream<'static, io::Result<Bytes>>,
    current: Bytes,
}

impl ObjectDownload {
    fn new(store: Arc<dyn ObjectStore>, object: ObjectMeta) -> Self {
        let starts = (0..object.size).step_by(RANGE_BYTES as usize);
        let fetch = move |start: u64| {
            let store = Arc::clone(&store);
            let location = object.location.clone();
            let range = Some((start..object.size.min(start + RANGE_BYTES)).into());
            let options = GetOptions { range, if_match: object.e_tag.clone(), ..GetOptions::default() };
            let request = tokio::spawn(async move { store.get_opts(&location, options).await?.bytes().await });
            async { Ok(request.await??) }
        };
        Self { ranges: futures::stream::iter(starts).map(fetch).buffered(3).boxed(), current: Bytes::new() }
    }
}

impl Read for ObjectDownload {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.current.is_empty() {
            self.current = wait_for(self.ranges.try_next())?.unwrap_or_default();
        }
        (&mut self.current).reader().read(buffer)
    }
}
