//! Sends answers of any size, with a bound on the memory of those that callers are slow to read.

use std::io::{self, BufWriter, Write};
use std::sync::{Arc, Weak};

use axum::body::{Body, Bytes};
use parking_lot::Mutex;
use tokio::sync::mpsc;

use super::error::{ApiError, Code};
use crate::batch::Answer;

/// A smaller answer is written out at once.
const LARGE_ANSWER_BYTES: usize = 256 << 10;
/// No further large answer is sent while those under way hold this much.
const MAX_DOWNLOAD_BYTES: usize = 256 << 20;
const CHUNK_BYTES: usize = 64 << 10;

/// A large answer that is being sent. All who download the same one share this.
struct AnswerDownload {
    answer: Arc<Answer>,
    bytes: usize,
}

static DOWNLOADS: Mutex<Vec<Weak<AnswerDownload>>> = Mutex::new(Vec::new());

/// A body of what `write` writes, which holds on to `answer`. A large one is written only as fast as it is read.
pub fn body(
    answer: Arc<Answer>,
    write: impl FnOnce(&mut dyn Write) -> io::Result<()> + Send + 'static,
) -> Result<Body, ApiError> {
    let bytes = answer.bytes();
    if bytes < LARGE_ANSWER_BYTES {
        let mut whole = Vec::new();
        write(&mut whole).map_err(anyhow::Error::from)?;
        return Ok(whole.into());
    }
    let download = join(AnswerDownload { answer, bytes })?;
    let (sender, mut receiver) = mpsc::channel(1);
    tokio::task::spawn_blocking(move || {
        let mut out = BufWriter::with_capacity(CHUNK_BYTES, ChunkSender(sender));
        // This fails only when the caller has gone.
        write(&mut out).and_then(|()| out.flush()).ok();
        drop(download);
    });
    Ok(Body::from_stream(futures::stream::poll_fn(move |context| receiver.poll_recv(context))))
}

fn join(new: AnswerDownload) -> Result<Arc<AnswerDownload>, ApiError> {
    let mut all = DOWNLOADS.lock();
    all.retain(|download| download.strong_count() > 0);
    let under_way: Vec<_> = all.iter().filter_map(Weak::upgrade).collect();
    if let Some(same) = under_way.iter().find(|other| Arc::ptr_eq(&other.answer, &new.answer)) {
        return Ok(Arc::clone(same));
    }
    if under_way.iter().map(|other| other.bytes).sum::<usize>() >= MAX_DOWNLOAD_BYTES {
        return Err(Code::Busy.with("Large answers of 256 MiB in all are being downloaded already. Try again shortly."));
    }
    let new = Arc::new(new);
    all.push(Arc::downgrade(&new));
    Ok(new)
}

struct ChunkSender(mpsc::Sender<io::Result<Bytes>>);

impl Write for ChunkSender {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.blocking_send(Ok(Bytes::copy_from_slice(bytes))).map_err(|_| io::ErrorKind::BrokenPipe)?;
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
